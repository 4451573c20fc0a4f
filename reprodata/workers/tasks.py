"""What a worker can be asked. Any worker can answer any task, with the same reply."""

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from reprodata.pipeline.node import Element, Job, Lap
from reprodata.pipeline.run import Run


class Do(NamedTuple):
    jobs: list[Job]


class Read(NamedTuple):
    """Part of a stream. A worker that has not read up to `start` replays the stream to get there."""

    stream: int
    node: int
    lap: Lap
    start: int
    amount: int


class Forget(NamedTuple):
    """Close a stream whose rest nobody wants."""

    stream: int


Task = Do | Read | Forget


class Reply(NamedTuple):
    results: list[tuple[Element, list[str]]]  # each element, and the samples skipped in making it
    error: BaseException | None = None  # what came after them
    seconds: float = 0.0


class Server:
    """One worker's side of one epoch."""

    def __init__(self, run: Run, heartbeat: Callable[[], None], *, sends_copies: bool) -> None:
        self.run, self.heartbeat, self.sends_copies = run, heartbeat, sends_copies
        self.streams: dict[int, Iterator[Element]] = {}

    def answer(self, task: Task) -> Reply:
        results: list[tuple[Element, list[str]]] = []
        began = time.perf_counter()
        try:
            for element in self._elements(task):
                results.append((element, self.run.skips))
                self.run.skips = []
        except BaseException as error:
            self.run.skips = []
            return Reply(results, error)
        return Reply(results, None, time.perf_counter() - began)

    def _elements(self, task: Task) -> Iterator[Element]:
        if isinstance(task, Do):
            for job in task.jobs:
                yield self.run.result(job, keep=not self.sends_copies or job is not task.jobs[-1])
        elif isinstance(task, Read):
            if task.stream not in self.streams:
                source: Any = self.run.nodes[task.node]
                stream = self.streams[task.stream] = source.read(self.run, task.lap)
                for _ in itertools.islice(stream, task.start):
                    self.heartbeat()
            yield from itertools.islice(self.streams[task.stream], task.amount)
        else:
            self.streams.pop(task.stream, None)
