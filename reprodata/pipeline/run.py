"""What one worker knows while it does the jobs of one epoch."""

import contextlib
import copy
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextvars import Context, copy_context
from typing import Any, Protocol, TypeVar

import attrs
import numpy as np

from reprodata.pipeline.collate import snapshot
from reprodata.pipeline.node import READY, SKIPPED, Element, Job, Lap, Node
from reprodata.scope import held, install, process_wide
from reprodata.scope.context import Scope, Setting, current

T = TypeVar("T")


class Cancelled(BaseException):
    """Unwinds work that nobody waits for any more. User code that catches Exception lets it through."""


class Engine(Protocol):
    """Where jobs are done and streams are read."""

    def results(self, node: Node, jobs: Iterable[Job]) -> Iterator[Element]:
        """The element of each of `node`'s jobs, in order."""

    def read(self, node: Any, lap: Lap) -> Iterator[Element]:
        """The elements of a stream source."""


@attrs.frozen
class Plan:
    """A pipeline, and the options that its workers have to know."""

    root: Node
    adopt: bool = True
    reseed: tuple[Callable[[int], object], ...] = ()
    cover: process_wide.Cover | None = None
    persistent: bool = False
    initializer: Callable[[int], object] | None = None

    def tell_epoch(self, epoch: int) -> None:
        """A kept worker sees no change that the program makes to a source, so it is told the epoch."""
        if self.persistent:
            for node in self.root.walk():
                if hasattr(getattr(node, "source", None), "set_epoch") and not node.inputs:
                    Context().run(node.source.set_epoch, epoch)  # type: ignore[attr-defined]


def measure(root: Node, shifts: Mapping[Node, int] | None = None) -> dict[Node, int | None]:
    """The size of every node, as the sources stand now."""
    sizes: dict[Node, Any] = {}
    for node in root.walk():
        below = [sizes[child] for child in node.inputs]
        if shifts and node in shifts and below[0] is not None:
            below[0] = node.after_shift(below[0], shifts[node])  # type: ignore[attr-defined]
        sizes[node] = None if None in below else node.measure(below)
    return sizes


def size_of(root: Node) -> int | None:
    return measure(root)[root]


class Run:
    """`sizes` and `shifts` go by node number, which is the same in every process."""

    engine: Engine

    def __init__(self, plan: Plan, epoch: int, sizes: Sequence[int | None], shifts: Sequence[int]) -> None:
        install()
        self.plan, self.epoch, self.sizes, self.shifts = plan, epoch, sizes, shifts
        self.nodes = list(plan.root.walk())
        self.number = {node: number for number, node in enumerate(self.nodes)}
        self.settings = {node: self._setting(node) for node in self.number}
        self.reseeds = bool(plan.reseed or (plan.cover and plan.cover.begin_sample))
        self.restores = self.reseeds  # a worker process has no model whose generators need restoring
        self.allocate: Callable[..., Any] = np.empty
        self.dry: list[object] | None = None  # while a list, jobs only name their samples in it
        self._start()

    def _start(self) -> None:
        self.skips: list[str] = []
        self.streams: weakref.WeakSet[Generator[Element, None, None]] = weakref.WeakSet()
        self.cancelled = False

    def for_thread(self) -> "Run":
        run = copy.copy(self)
        run._start()
        return run

    def _setting(self, node: Node) -> Setting:
        code = node.user_code() if self.plan.adopt else None
        labels, alive = ({}, ()) if code is None else held.adopt(code)
        return Setting(self.epoch, labels, alive, self.plan.cover)

    def size(self, node: Node) -> int:
        """The size of an indexed node."""
        return self.sizes[self.number[node]] or 0

    def entrance(self) -> Callable[[Scope], object]:
        """The function that makes a scope current. Nothing need undo it: each job has a context of its own."""
        if not self.reseeds:
            return current.set
        functions = self.plan.reseed

        def enter(scope: Scope) -> None:
            current.set(scope)
            process_wide.reseed(functions, scope)

        return enter

    def call(self, context: Context, function: Callable[..., T], *args: Any) -> T:
        """Run user code so that the caller's random state stays as it is."""
        if self.cancelled:
            raise Cancelled
        if not self.restores:
            return context.run(function, *args)
        with process_wide.preserved():
            return context.run(function, *args)

    def do(self, job: Job) -> Element:
        number, payload = job
        if number == READY:
            if self.dry is not None:
                self.dry.append(payload[1])
                return payload[0], payload[1], SKIPPED
            return payload  # type: ignore[no-any-return]
        node = self.nodes[number]
        if node.indexed:
            lap, position = payload
            return next(node.fetch(self, lap, (position,)))
        return node.finish(self, payload)

    def result(self, job: Job, *, keep: bool = True) -> Element:
        """Do a job. Unless told that it will not be kept, detach its value from buffers that may be reused."""
        if job[0] == READY:
            return self.do(job)
        key, index, value = self.call(copy_context(), self.do, job)
        return key, index, snapshot(value) if keep and not self.nodes[job[0]].fresh else value

    def samples(self, jobs: Iterable[Job]) -> list[object]:
        """Which samples these jobs read, found without running any user code."""
        run = self.for_thread()
        run.dry = []
        for job in jobs:
            copy_context().run(run.do, job)
        return run.dry

    def close(self) -> None:
        """Let each open stream run its `finally`."""
        with contextlib.ExitStack() as closing:
            for stream in list(self.streams):
                closing.callback(stream.close)
