"""The life of a worker process."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from reprodata.errors import SampleError
from reprodata.pipeline.run import Plan, Run
from reprodata.workers.channel import Channel, Unreadable, cannot_travel
from reprodata.workers.tasks import Reply, Server

GRACE = 1.0  # seconds that a worker gets to finish its task and close its streams


class Begin(NamedTuple):
    epoch: int
    sizes: Sequence[int | None]
    shifts: Sequence[int]


class RemoteTraceback(Exception):
    """The text of a traceback in a worker process."""


class Relayed(Exception):
    """An exception on its way to the parent. Pickling alone would lose its cause and traceback."""

    @classmethod
    def of(cls, error: BaseException) -> "Relayed":
        cause = error.__cause__ if isinstance(error, SampleError) else None
        text = "".join(traceback.format_exception(cause or error))
        return cls(_pickled(error), cause and _pickled(cause), text)

    def rebuild(self) -> BaseException:
        error, cause = (data and pickle.loads(data) for data in self.args[:2])
        error.__cause__ = cause
        (cause or error).__cause__ = RemoteTraceback(f"\n{self.args[2]}")
        return error  # type: ignore[no-any-return]


class _Unconstructed:
    """Pickles as an exception whose own __init__ cannot be called again with its `args`."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _construct, (type(self.error), self.error.args), vars(self.error)


def _construct(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    return kind.__new__(kind, *args)


def _pickled(error: BaseException) -> bytes:
    for candidate in (error, _Unconstructed(error)):
        with contextlib.suppress(Exception):
            data: bytes = cloudpickle.dumps(candidate)
            if str(pickle.loads(data)) == str(error):
                return data
    return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))


class _Child:
    def __init__(self, pipe: Connection, plan: Plan | bytes, number: int) -> None:
        self.channel, self.plan, self.number = Channel(pipe), plan, number
        self.tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.server: Server | None = None
        self.failure: BaseException | None = None  # of the set-up, and so the answer to every task
        self.initialized = False
        self.heard = 0.0

    def listen(self) -> None:
        """Reading on a thread of its own means that the parent never blocks, and that its end is seen at once."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                try:
                    self.tasks.put(self.channel.receive())
                except Unreadable as error:
                    self.tasks.put(cannot_travel(error))
        if self.server is not None:
            self.server.run.cancelled = True
        self.tasks.put(None)
        time.sleep(GRACE)
        os._exit(0)

    def serve(self) -> None:
        with contextlib.suppress(OSError):
            while (task := self.tasks.get()) is not None:
                self.reply(self.answer(task))
        if self.server is not None:
            self.server.run.close()

    def answer(self, task: Any) -> Reply:
        if isinstance(task, Begin):
            try:
                self.begin(task)
            except Exception as error:
                self.failure = error
            return Reply([])
        if self.server is None or isinstance(task, Exception):
            return Reply([], self.failure or task)
        return self.server.answer(task)

    def begin(self, task: Begin) -> None:
        self.server = self.failure = None
        plan = self.plan = pickle.loads(self.plan) if isinstance(self.plan, bytes) else self.plan
        if plan.initializer is not None and not self.initialized:
            plan.initializer(self.number)
        self.initialized = True
        plan.tell_epoch(task.epoch)
        run = Run(plan, *task)
        run.restores, run.allocate = False, self.channel.lender.allocate
        self.server = Server(run, self.heartbeat, sends_copies=True)

    def heartbeat(self) -> None:
        if time.monotonic() - self.heard > 0.05:
            self.heard = time.monotonic()
            self.channel.send(True)

    def reply(self, reply: Reply) -> None:
        try:
            self.channel.send(reply._replace(error=reply.error and Relayed.of(reply.error)))
        except (BrokenPipeError, ConnectionError):
            raise
        except Exception as error:
            self.channel.send(
                Reply([], Relayed.of(error if isinstance(error, OSError) else cannot_travel(error)))
            )


def _tune() -> None:
    # glibc returns free memory to the system once there is twice as much as the largest block it has unmapped.
    # Batches are not on this heap, so without this block each sample's buffers would be faulted in again.
    np.empty(16 << 20, np.uint8)
    with contextlib.suppress(OSError):
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            # The same share of the CPU, but a task's arrival does not interrupt the consumer that sent it.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def main(pipe: Connection, plan: Plan | bytes, number: int) -> None:
    # Destroying the parent's garbage here, such as an old Paddle loader, would wait for threads that we lack.
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent decides
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # not the trainer's handler, which may save a checkpoint
    multiprocessing.current_process().daemon = False  # lets a source start processes of its own
    _tune()
    child = _Child(pipe, plan, number)
    threading.Thread(target=child.listen, daemon=True).start()
    child.serve()
