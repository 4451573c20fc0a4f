"""A worker's side of things in another process, whatever carries the messages."""

import pickle
from collections.abc import Callable

import numpy as np

from reprodata.execution.executor import Executor
from reprodata.execution.spec import EpochSpec, WorkerSpec
from reprodata.execution.tasks import Reply, Server, Task
from reprodata.pipeline.collate import Allocate


class RemoteWorker:
    """Answers the start of each epoch and each task. `spec` is pickled unless this process is a fork."""

    def __init__(
        self,
        spec: WorkerSpec | bytes,
        number: int,
        heartbeat: Callable[[], None],
        allocate: Allocate = np.empty,
    ) -> None:
        self.spec, self.number, self.heartbeat, self.allocate = spec, number, heartbeat, allocate
        self.server: Server | None = None
        self.failure: BaseException | None = None  # of the set-up, and so the answer to every task
        self.initialized = False

    def answer(self, message: EpochSpec | Task) -> Reply:
        """The one reply to a message. It never raises."""
        if isinstance(message, EpochSpec):
            self.server = self.failure = None
            try:
                self.server = self._begin(message)
            except Exception as error:
                self.failure = error
            return Reply([])
        return Reply([], error=self.failure) if self.server is None else self.server.answer(message)

    def _begin(self, epoch: EpochSpec) -> Server:
        spec = self.spec = pickle.loads(self.spec) if isinstance(self.spec, bytes) else self.spec
        if spec.initializer is not None and not self.initialized:
            spec.initializer(self.number)
        self.initialized = True
        spec.tell_epoch(epoch.epoch)
        executor = Executor(spec, epoch)
        executor.allocate = self.allocate
        return Server(executor, self.heartbeat, sends_copies=True)

    def cancel(self) -> None:
        """From any thread: start no more user code in this epoch."""
        if self.server is not None:
            self.server.executor.cancelled = True

    def close(self) -> None:
        """Let each open stream run its `finally`."""
        if self.server is not None:
            self.server.executor.close()
