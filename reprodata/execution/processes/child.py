"""The life of a worker process.

A thread reads the pipe into a queue while the main thread works. So the parent never blocks on a full pipe, and
the end of the pipe, which is the only order to stop, is seen at once. The process is gone at most GRACE seconds
later, whatever the user's code is doing and however the parent ended.
"""

import contextlib
import gc
import multiprocessing
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

import numpy as np

from reprodata.execution.backend import Heartbeat
from reprodata.execution.processes.channel import Channel, Parcel, lacks_descriptors
from reprodata.execution.remote.open_files import OpenFile, separate_offsets
from reprodata.execution.remote.pickling import TravellingError, cannot_travel
from reprodata.execution.remote.worker import RemoteWorker
from reprodata.execution.spec import WorkerSpec
from reprodata.execution.tasks import Reply
from reprodata.scope.held import inherit_searches

GRACE = 1.0  # seconds that a worker gets to finish its task and close its streams
HEARTBEAT = 0.05  # the least seconds between two
NO_DESCRIPTORS = 224  # the exit status of a worker that has run out, and may not be able to say so


@contextlib.contextmanager
def _until_the_pipe_ends() -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError) as error:
        if lacks_descriptors(error):
            os._exit(NO_DESCRIPTORS)


class _Child:
    def __init__(self, pipe: Connection, spec: WorkerSpec | bytes, number: int) -> None:
        self.channel = Channel(pipe)
        self.worker = RemoteWorker(spec, number, self.heartbeat, self.channel.lender.allocate)
        self.inbox: queue.SimpleQueue[Parcel | None] = queue.SimpleQueue()
        self.last_heartbeat = 0.0

    def listen(self) -> None:
        with _until_the_pipe_ends():
            while True:
                self.inbox.put(self.channel.receive())
        self.worker.cancel()
        self.inbox.put(None)
        time.sleep(GRACE)
        os._exit(0)

    def serve(self) -> None:
        with _until_the_pipe_ends():
            while (parcel := self.inbox.get()) is not None:
                message = parcel.open()
                self.reply(message if isinstance(message, Reply) else self.worker.answer(message))
        self.worker.close()

    def heartbeat(self) -> None:
        if time.monotonic() - self.last_heartbeat > HEARTBEAT:
            self.last_heartbeat = time.monotonic()
            self.channel.send(Heartbeat())

    def reply(self, reply: Reply) -> None:
        try:
            self.channel.send(
                reply if reply.error is None else reply._replace(error=TravellingError(reply.error))
            )
        except Exception as error:
            if isinstance(error, ConnectionError) or lacks_descriptors(error):
                raise
            problem = error if isinstance(error, OSError) else cannot_travel(error)
            self.channel.send(Reply([], error=TravellingError(problem)))


def tune() -> None:
    """Set this process up for making one sample after another."""
    # glibc returns free memory to the system once there is twice as much as the largest block it has unmapped.
    # Batches are not on this heap, so without this block each sample's buffers would be faulted in again.
    np.empty(16 << 20, np.uint8)
    with contextlib.suppress(OSError):
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            # The same share of the CPU, but a task's arrival does not interrupt the consumer that sent it.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def main(
    pipe: Connection,
    spec: WorkerSpec | bytes,
    number: int,
    environment: dict[str, str] | None,
    files: list[OpenFile],
) -> None:
    """Serve the parent at the other end of `pipe` until it closes that. `files` are those that a fork inherits."""
    # Destroying the parent's garbage here, such as an old Paddle loader, would wait for threads that we lack.
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent decides
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # not the trainer's handler, which may save a checkpoint
    multiprocessing.current_process().daemon = False  # lets a source start processes of its own
    if environment is not None:
        os.environ.clear()
        os.environ.update(environment)
    tune()
    child = _Child(pipe, spec, number)
    if isinstance(spec, WorkerSpec):
        separate_offsets(files, spec.root)
        inherit_searches(node.user_code() for node in spec.root.walk())
    threading.Thread(target=child.listen, daemon=True).start()
    child.serve()
