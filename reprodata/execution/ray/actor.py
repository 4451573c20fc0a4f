"""A worker that is a Ray actor. The consumer's side is in cluster.py.

Such a worker is like a spawned process, but has not run the main script, starts in another folder, and may have
other libraries. One thread answers messages in order. Another may call `heartbeats` and `cancel`, which touch
nothing else.
"""

import contextlib
import io
import os
import pickle
import sys
from typing import Any, NamedTuple

import numpy as np

from reprodata.errors import UsageError, optional, warn
from reprodata.execution.processes.child import tune
from reprodata.execution.ray.packets import Outbox, Packet, Returned, view_of
from reprodata.execution.remote.pickling import CodePickler, TravellingError, cannot_travel, dumps, meet_class
from reprodata.execution.remote.worker import RemoteWorker
from reprodata.execution.tasks import Reply

ray = optional("ray", "ray", 'backend="ray"')


class Definition(NamedTuple):
    """A class of the main script, by value, and its id in the consumer."""

    name: str
    token: int
    data: bytes


class _ClassFinder(CodePickler):
    def __init__(self) -> None:
        super().__init__(io.BytesIO(), lambda _: False)
        self.found: list[type] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value.__module__ == "__main__" and "." not in value.__qualname__:
            self.found.append(value)
            return NotImplemented
        return super().reducer_override(value)


def script_classes(message: object, packet: Packet) -> list[type]:
    """The classes of the main script that `message` refers to by name."""
    finder = _ClassFinder()
    if b"__main__" in packet.data:
        with contextlib.suppress(pickle.PicklingError):
            finder.dump(message)
    return finder.found


def define(cls: type) -> Definition:
    """What a worker needs of a class that its pipeline has not brought."""
    return Definition(cls.__name__, id(cls), dumps(cls))


class ActorOrigin(NamedTuple):
    """Where the consumer runs and finds its files and modules, and which numpy it has."""

    folder: str | None  # None if the cluster gives the worker a folder of its own
    paths: list[str]
    numpy: str
    node: str
    pid: int
    view: tuple[int, str] | None

    @classmethod
    def here(cls, folder: str | None) -> "ActorOrigin":
        node, pid = ray.get_runtime_context().get_node_id(), os.getpid()
        return cls(folder, list(sys.path), np.__version__, node, pid, view_of(pid))

    def is_near(self) -> bool:
        """In an actor: whether the consumer can open our shared memory."""
        on_our_node = self.node == ray.get_runtime_context().get_node_id()
        return on_our_node and self.view is not None and self.view == view_of(self.pid)


class Actor:
    """Answers each packet with one that holds a Reply."""

    def __init__(self, spec: bytes, number: int, origin: ActorOrigin) -> None:
        if origin.folder is not None and os.path.isdir(origin.folder):
            os.chdir(origin.folder)
        sys.path += [path for path in origin.paths if path not in sys.path]
        tune()
        self.beats = 0
        self.outbox = Outbox(shares_memory=origin.is_near())
        self.worker = RemoteWorker(spec, number, self._beat, self.outbox.allocate)
        if origin.numpy != np.__version__:
            warn(
                f"A Ray worker has numpy {np.__version__}, and this program has {origin.numpy}, so its draws and "
                "sums may differ. Install the same version on every node."
            )

    def _beat(self) -> None:
        self.beats += 1

    def answer(self, packet: Packet, classes: list[Definition], returned: Returned) -> Packet:
        """Start an epoch, or do a task."""
        self.outbox.take_back(returned)
        for name, token, data in classes:
            if not hasattr(sys.modules["__main__"], name):
                meet_class(pickle.loads(data), token)
        message = packet.open([buffer.copy() for buffer in packet.buffers])
        reply = message if isinstance(message, Reply) else self.worker.answer(message)
        if isinstance(reply.error, ModuleNotFoundError):  # from the pipeline's arrival; a stage's is wrapped
            problem = UsageError(
                f"A Ray worker cannot load the pipeline: {reply.error}. Install that on every node, or send your "
                'own code with ray.init(runtime_env={"working_dir": "."}).'
            )
            reply = reply._replace(error=problem)
        try:
            return self.outbox.pack(
                reply._replace(error=TravellingError(reply.error)) if reply.error else reply
            )
        except Exception as error:
            return self.outbox.pack(Reply([], error=TravellingError(cannot_travel(error))))

    def heartbeats(self) -> int:
        """A count that rises for as long as a replay makes progress."""
        return self.beats

    def cancel(self) -> None:
        """Start no more user code."""
        self.worker.cancel()

    def close(self) -> None:
        """Let each open stream run its `finally`."""
        self.worker.close()
