"""A worker's side of things in another process, whatever carries the messages."""

from collections.abc import Callable
from contextvars import copy_context

import numpy as np

from reprodata.errors import divert_warnings
from reprodata.execution import epoch_calls
from reprodata.execution.executor import Executor
from reprodata.execution.monitor import Monitor
from reprodata.execution.remote import variables
from reprodata.execution.remote.shipping import unship
from reprodata.execution.spec import EpochSpec, WorkerSpec
from reprodata.execution.tasks import Reply, Server, Task
from reprodata.pipeline.collate import Allocate


class RemoteWorker:
    """Answers the start of each epoch and each task. Unless this process is a fork, `spec` is what `ship` gave."""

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
        self.initializer_result: object = None  # goes to the consumer as the one element of a reply
        self.context, self.monitor, self.warnings = copy_context(), Monitor(), divert_warnings()

    def answer(self, message: EpochSpec | Task) -> Reply:
        """The one reply to a message. It never raises."""
        if isinstance(message, EpochSpec):
            self.server = self.failure = self.initializer_result = None
            try:
                self.server = self._begin(message)
            except Exception as error:
                self.failure = error
            return Reply([] if self.initializer_result is None else [(b"", 0, self.initializer_result)])
        reply = (
            Reply([], error=self.failure)
            if self.server is None
            else self.context.run(self.server.answer, message)
        )
        variables.warn_of_missing()
        if self.warnings:
            reply, self.warnings[:] = reply._replace(warnings=tuple(self.warnings)), []
        return reply

    def _begin(self, epoch: EpochSpec) -> Server:
        spec = self.spec = unship(self.spec) if isinstance(self.spec, bytes) else self.spec
        if epoch.settings is not None:
            self.context.run(epoch.settings.apply)
        if spec.initializer is not None and not self.initialized:
            seed = epoch.keys and epoch.keys.worker_seed
            self.initializer_result = self.context.run(spec.initializer, self.number, seed)
        self.initialized = True
        epoch_calls.repeat(spec.root, epoch.source_calls)
        executor = Executor(spec, epoch, self.monitor)
        executor.allocate = self.allocate
        return Server(executor, self.heartbeat)

    def cancel(self) -> None:
        """From any thread: start no more user code in this epoch."""
        if self.server is not None:
            self.server.executor.cancelled = True

    def close(self) -> None:
        """Let each open stream run its `finally`."""
        if self.server is not None:
            self.server.executor.close()
