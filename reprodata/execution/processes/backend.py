"""Workers that are processes, as the parent sees them. The other side is in child.py.

Each has a pipe of its own, so a worker that is killed takes no lock or queue of the others with it. A forked worker
inherits the pipeline, and any other is sent it pickled. Closing the pipe ends the worker.
"""

import contextlib
import gc
import multiprocessing
import os
import select
import signal
import sys
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from reprodata.errors import WorkerError
from reprodata.execution.backend import Died, Event, News
from reprodata.execution.executor import Executor
from reprodata.execution.processes import child
from reprodata.execution.processes.channel import OUT_OF_DESCRIPTORS, Channel, raise_if_out_of_descriptors
from reprodata.execution.remote.open_files import readable_files
from reprodata.execution.remote.pickling import cannot_travel
from reprodata.execution.remote.shipping import portable, ship
from reprodata.execution.spec import EpochSpec, WorkerOptions, WorkerSpec
from reprodata.execution.tasks import Task


class _ProcessWorker:
    def __init__(self, context: Any, spec: WorkerSpec | bytes, number: int, timeout: float | None) -> None:
        files = readable_files() if isinstance(spec, WorkerSpec) else []
        ours, theirs = context.Pipe()
        self.channel, self.parent = Channel(ours, timeout), os.getpid()
        # A fork server's children would get the environment that the program had when that was started.
        environment = dict(os.environ) if context.get_start_method() == "forkserver" else None
        self.process = context.Process(
            target=child.main,
            args=(theirs, spec, number, environment, files),
            name=f"reprodata-worker-{number}",
            daemon=True,
        )
        self.ending: str | None = None  # how the process ended, once it is closed
        collecting, chosen = gc.isenabled(), multiprocessing.get_start_method(allow_none=True)
        gc.disable()  # until the child has set aside the garbage that it inherits
        try:
            self.process.start()
        except (ConnectionError, EOFError) as error:
            raise WorkerError(
                "The fork server ended before it could start a worker. With it, the main script needs "
                '`if __name__ == "__main__":`. Or pass start_method="fork".'
            ) from error
        finally:
            theirs.close()
            # Spawning fixes the program's start method as the default, which on Python 3.14 is the fork server.
            if chosen is None:
                multiprocessing.set_start_method(None, force=True)
            if collecting:
                gc.enable()

    def begin(self, executor: Executor) -> None:
        self.send(portable(executor.epoch))

    def send(self, task: Task | EpochSpec) -> None:
        try:
            self.channel.send(task)
        except OSError as error:
            raise_if_out_of_descriptors(error)
            self.process.kill()  # `receive` reports it, and the pool sends the task again
        except Exception as error:
            raise cannot_travel(error) from error

    def receive(self) -> Event:
        try:
            return self.channel.receive().open()  # type: ignore[no-any-return]
        except (EOFError, OSError) as error:
            raise_if_out_of_descriptors(error)
            return Died()

    def stop(self) -> None:
        self.channel.close()

    def join(self) -> None:
        # A fork of the consumer holds a copy of this object.
        if os.getpid() == self.parent and self.ending is None:
            self.process.join(child.GRACE)
            self.abandon()

    def abandon(self) -> str:
        if self.ending is None:
            self.ending = self._kill()
        return self.ending

    def _kill(self) -> str:
        self.channel.close()
        self.process.kill()
        self.process.join()
        code = self.process.exitcode
        with contextlib.suppress(ValueError):
            self.process.close()
        if code == child.NO_DESCRIPTORS:
            return OUT_OF_DESCRIPTORS
        with contextlib.suppress(ValueError, TypeError):
            return f"was killed by {signal.Signals(-code).name}"
        return f"exited with status {code}"


def _default_start_method() -> str:
    """The method that the program has set, or else the platform's default up to Python 3.13.

    Python 3.14 put a fork server in place of fork. Its workers would run a script with no `__main__` guard again.
    """
    # get_context(None) would fix the program's start method for good.
    if chosen := multiprocessing.get_start_method(allow_none=True):
        return chosen
    default = multiprocessing.get_all_start_methods()[0]
    return "fork" if default == "forkserver" else default


class Processes:
    """The `Backend` for backend="process"."""

    costly_messages = True

    def __init__(self, spec: WorkerSpec, options: WorkerOptions) -> None:
        method = options.start_method or _default_start_method()
        self.context, self.timeout = multiprocessing.get_context(method), options.timeout
        self.spec = spec if method == "fork" else ship(spec)

    def start(self, number: int) -> _ProcessWorker:
        try:
            return _ProcessWorker(self.context, self.spec, number, self.timeout)
        except OSError as error:
            raise_if_out_of_descriptors(error)
            raise

    def receive(self, workers: Sequence[_ProcessWorker], seconds: float) -> Iterator[News]:
        ready = _readable([worker.channel.pipe for worker in workers], seconds)
        for worker in workers:
            if worker.channel.pipe in ready:
                yield News(worker, worker.receive())
            elif not ready and not worker.process.is_alive() and not worker.channel.pipe.poll():
                yield News(worker, Died())  # a process that it started holds the pipe open


def _readable(pipes: list[Connection], seconds: float) -> Sequence[object]:
    if sys.platform != "linux":
        return wait(pipes, seconds)
    poll, by_descriptor = (
        select.poll(),
        {pipe.fileno(): pipe for pipe in pipes},
    )  # a fifth of what `wait` costs
    for descriptor in by_descriptor:
        poll.register(descriptor, select.POLLIN)
    return [by_descriptor[descriptor] for descriptor, _ in poll.poll(seconds * 1000)]
