"""Stages that call a user's function on each element."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs

from reprodata.pipeline.collate import snapshot
from reprodata.pipeline.node import FILTERED, READY, SKIPPED, Element, Job, Lap, Node
from reprodata.pipeline.run import Run
from reprodata.scope.context import Scope
from reprodata.seed import tag


@attrs.frozen(eq=False, repr=False, slots=False)
class Call(Node):
    function: Callable[..., Any]
    shown: str
    name: str | None = None
    skip_errors: bool = False

    def arguments(self) -> str:
        return self.name or self.shown

    def identity(self) -> tuple[str, ...]:
        return self.kind, self.name or ""

    def user_code(self) -> object:
        return self.function

    def call(self, value: Any) -> Any:
        return self.function(value)

    def apply(self, run: Run, elements: Iterable[Element]) -> Iterator[Element]:
        label, setting, enter = self.label, run.settings[self], run.entrance()
        for key, index, value in elements:
            if value is not SKIPPED:
                enter(Scope(key + label, index, setting))
                try:
                    value = self.call(value)
                except Exception as error:
                    failure = self.failure(None if self.batches else index, error)
                    if not self.skip_errors:
                        raise failure from error
                    run.skips.append(str(failure))
                    value = SKIPPED
            yield key, index, value
            del value

    def deferred(self, run: Run, lap: Lap) -> Iterator[Job]:
        number = run.number[self]
        return ((number, job) for job in self.inputs[0].jobs(run, lap))

    def finish(self, run: Run, payload: Any) -> Element:
        return next(self.apply(run, (run.do(payload),)))


class Map(Call):
    kind = "map"
    defers = True

    def fetch(self, run: Run, lap: Lap, positions: Sequence[int]) -> Iterator[Element]:
        return self.apply(run, self.inputs[0].fetch(run, lap, positions))

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        return self.deferred(run, lap)


class Convert(Map):
    """An adapter's change of format. It draws nothing, and moves no other stage's streams."""

    kind = "convert"

    @property
    def fresh(self) -> bool:
        return self.inputs[0].fresh

    def user_code(self) -> object:
        return None


class Deciding(Call):
    """A stage whose results decide what comes next, so its jobs are done at once and not deferred."""

    indexed = False
    defers = False
    fresh = True

    def measure(self, sizes: Sequence[int]) -> None:
        return None

    def outcomes(self, run: Run, lap: Lap) -> Iterator[Element]:
        return run.engine.results(self, self.deferred(run, lap))


class Filter(Deciding):
    kind = "filter"

    def call(self, value: Any) -> Any:
        return snapshot(value) if self.function(value) else FILTERED

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        return ((READY, element) for element in self.outcomes(run, lap) if element[2] is not FILTERED)


class FlatMap(Deciding):
    kind = "flat_map"

    def call(self, value: Any) -> Any:
        pieces = self.function(value)
        if isinstance(pieces, set | frozenset):
            raise TypeError("it returned a set, whose order changes from run to run. Return it sorted.")
        return [snapshot(piece) for piece in pieces]

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        for key, index, pieces in self.outcomes(run, lap):
            for number, piece in enumerate([SKIPPED] if pieces is SKIPPED else pieces):
                yield READY, (key + self.label + tag("piece", number), index, piece)
