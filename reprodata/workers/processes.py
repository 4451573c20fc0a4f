"""Workers that are processes, as the parent sees them. The other side is in child.py."""

import contextlib
import gc
import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from multiprocessing.connection import wait
from typing import Any

from reprodata.pipeline.run import Plan, Run
from reprodata.workers import child
from reprodata.workers.channel import Channel, Unreadable, cannot_travel, dumps
from reprodata.workers.tasks import Reply, Task


class ProcessWorker:
    def __init__(self, context: Any, plan: Plan | bytes, number: int, timeout: float | None) -> None:
        ours, theirs = context.Pipe()
        self.channel, self.parent = Channel(ours, timeout), os.getpid()
        self.process = context.Process(
            target=child.main, args=(theirs, plan, number), name=f"reprodata-worker-{number}", daemon=True
        )
        collecting = gc.isenabled()
        gc.disable()  # until the child has set aside the garbage that it inherits
        try:
            self.process.start()
        finally:
            theirs.close()
            if collecting:
                gc.enable()

    def begin(self, run: Run) -> None:
        self.send(child.Begin(run.epoch, run.sizes, run.shifts))

    def send(self, task: Task | child.Begin) -> None:
        try:
            self.channel.send(task)
        except OSError:
            self.process.kill()  # `receive` reports it, and the pool sends the task again
        except Exception as error:
            raise cannot_travel(error) from error

    def receive(self) -> Reply | bool:
        try:
            news = self.channel.receive()
        except (EOFError, OSError):
            return False
        except Unreadable as error:
            return Reply([], cannot_travel(error))
        if isinstance(news, Reply) and isinstance(news.error, child.Relayed):
            return news._replace(error=news.error.rebuild())
        return news  # type: ignore[no-any-return]

    def stop(self) -> None:
        self.channel.close()

    def join(self) -> None:
        if os.getpid() == self.parent:  # a fork of the consumer holds a copy of this object
            self.process.join(child.GRACE)
            self.abandon()

    def abandon(self) -> str:
        self.channel.close()
        self.process.kill()
        self.process.join()
        code = self.process.exitcode
        with contextlib.suppress(ValueError):
            self.process.close()
        with contextlib.suppress(ValueError, TypeError):
            return f"was killed by {signal.Signals(-code).name}"
        return f"exited with status {code}"


class Processes:
    costly = True

    def __init__(self, plan: Plan, start_method: str | None, timeout: float | None) -> None:
        # get_context(None) would fix the program's start method for good.
        method = (
            start_method
            or multiprocessing.get_start_method(True)
            or multiprocessing.get_all_start_methods()[0]
        )
        self.context, self.timeout = multiprocessing.get_context(method), timeout
        self.plan: Plan | bytes = plan
        if method != "fork":
            try:
                self.plan = dumps(plan)
            except Exception as error:
                raise cannot_travel(error) from error

    def start(self, number: int) -> ProcessWorker:
        return ProcessWorker(self.context, self.plan, number, self.timeout)

    def receive(
        self, workers: Sequence[ProcessWorker], seconds: float
    ) -> Iterator[tuple[ProcessWorker, Reply | bool]]:
        ready = wait([worker.channel.pipe for worker in workers], seconds)
        for worker in workers:
            if worker.channel.pipe in ready:
                yield worker, worker.receive()
            elif not ready and not worker.process.is_alive() and not worker.channel.pipe.poll():
                yield worker, False  # a process that it started holds the pipe open
