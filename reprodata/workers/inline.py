"""Do every job in the caller, at the moment that it is asked for."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from reprodata.pipeline.node import Element, Job, Lap, Node
from reprodata.pipeline.run import Run


class Inline:
    def __init__(self, run: Run, on_skip: Callable[[str], None]) -> None:
        self.run, self.on_skip = run, on_skip

    def results(self, node: Node, jobs: Iterable[Job]) -> Iterator[Element]:
        run = self.run
        for job in jobs:
            element = run.result(job)
            while run.skips:
                self.on_skip(run.skips.pop(0))
            yield element

    def read(self, node: Any, lap: Lap) -> Iterator[Element]:
        return node.read(self.run, lap)  # type: ignore[no-any-return]
