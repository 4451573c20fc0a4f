"""Stages that take several elements for each one that they give."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import attrs

from reprodata.errors import UsageError
from reprodata.pipeline import collate
from reprodata.pipeline.node import ENDLESS, READY, SKIPPED, Element, Job, Lap, Node
from reprodata.pipeline.run import Run
from reprodata.pipeline.stages import Deciding
from reprodata.scope.context import Scope


@attrs.frozen(eq=False, repr=False, slots=False)
class Group(Node):
    """Uses up `width` elements a step. After a resume at another width, its steps begin a `shift` later."""

    width: int

    def after_shift(self, size: int, shift: int) -> int:
        return size if size == ENDLESS else max(size - shift, 0)

    def measure(self, sizes: Sequence[int]) -> int:
        return ENDLESS if sizes[0] == ENDLESS else -(-sizes[0] // self.width)


@attrs.frozen(eq=False, repr=False, slots=False)
class Batch(Group):
    drop_last: bool = False
    function: Callable[[list[Any]], Any] | None = None
    kind = "batch"
    batches = True

    def arguments(self) -> str:
        return f"{self.width}" + (", drop_last=True" if self.drop_last else "")

    @cached_property
    def defers(self) -> bool:
        return self.inputs[0].defers or self.function not in (None, list)

    @property
    def fresh(self) -> bool:
        return self.function in (None, list)

    def user_code(self) -> object:
        return self.function

    def measure(self, sizes: Sequence[int]) -> int:
        return sizes[0] // self.width if self.drop_last and sizes[0] != ENDLESS else super().measure(sizes)

    def fetch(self, run: Run, lap: Lap, positions: Sequence[int]) -> Iterator[Element]:
        child, key, shift = self.inputs[0], lap.key() + self.label, run.shifts[run.number[self]]
        for position in positions:
            start = position * self.width + shift
            rows = range(start, min(start + self.width, run.size(child)))
            yield self.gather(run, key, position, child.fetch(run, lap, rows), len(rows))

    def groups(self, run: Run, lap: Lap) -> Iterator[list[Job]]:
        jobs = self.inputs[0].jobs(run, lap)
        while group := list(itertools.islice(jobs, self.width)):
            if len(group) == self.width or not self.drop_last:
                yield group

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        number, key = run.number[self], lap.key() + self.label
        return ((number, (key, position, jobs)) for position, jobs in enumerate(self.groups(run, lap)))

    def finish(self, run: Run, payload: Any) -> Element:
        key, position, jobs = payload
        return self.gather(run, key, position, map(run.do, jobs), len(jobs))

    def gather(self, run: Run, key: bytes, position: int, elements: Iterable[Element], count: int) -> Element:
        if self.function is None:
            return key, position, self._stack(run, elements, count)
        fresh = self.inputs[0].fresh
        samples = [
            value if fresh else collate.snapshot(value) for _, _, value in elements if value is not SKIPPED
        ]
        if not samples:
            return key, position, SKIPPED
        run.entrance()(Scope(key, position, run.settings[self]))
        try:
            return key, position, self.function(samples)
        except Exception as error:
            raise self.failure(None, error) from error

    def _stack(self, run: Run, elements: Iterable[Element], count: int) -> Any:
        batch, row = None, 0
        for _, index, value in elements:
            if value is not SKIPPED:
                try:
                    if batch is None:
                        batch = collate.column(value, count, "", run.allocate)
                    batch.put(row, value)
                except Exception as error:
                    raise self.failure(index, error) from error
                row += 1
            del value
        return SKIPPED if batch is None else batch.done(row)


class SamplerBatch(Batch):
    """Batches as a user's batch sampler cuts them."""

    def arguments(self) -> str:
        return "batch_sampler"

    def groups(self, run: Run, lap: Lap) -> Iterator[list[Job]]:
        return self.inputs[0].groups(run, lap)  # type: ignore[attr-defined, no-any-return]


def _sequences(sample: Any) -> Iterator[Any]:
    if collate.is_sequence(sample):
        yield sample
    elif isinstance(sample, tuple | list | Mapping):
        for field in sample.values() if isinstance(sample, Mapping) else sample:
            yield from _sequences(field)


def first_length(sample: Any) -> int:
    """The length of the sample's first array or list of numbers."""
    for field in _sequences(sample):
        return len(field)
    raise UsageError("the sample holds no array to take a length from. Pass length= to bucket().")


@attrs.frozen(eq=False, repr=False, slots=False)
class Bucket(Deciding):
    boundaries: tuple[int, ...] = attrs.field(kw_only=True)
    width: int = attrs.field(kw_only=True)
    fill: object = attrs.field(kw_only=True)
    drop_last: bool = attrs.field(kw_only=True)
    kind = "bucket"
    batches = True

    def arguments(self) -> str:
        return f"{list(self.boundaries)}, {self.width}" + (", drop_last=True" if self.drop_last else "")

    def call(self, value: Any) -> Any:
        return bisect.bisect_right(self.boundaries, self.function(value)), collate.snapshot(value)

    def groups(self, run: Run, lap: Lap) -> Iterator[list[Any]]:
        buckets: list[list[Any]] = [[] for _ in range(len(self.boundaries) + 1)]
        for _, _, outcome in self.outcomes(run, lap):
            if outcome is not SKIPPED:
                which, sample = outcome
                buckets[which].append(sample)
                if len(buckets[which]) == self.width:
                    yield buckets[which]
                    buckets[which] = []
        if not self.drop_last:
            yield from filter(None, buckets)

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        key = lap.key() + self.label
        for position, samples in enumerate(self.groups(run, lap)):
            try:
                batch = collate.pad(samples, self.fill)
            except Exception as error:
                raise self.failure(None, error) from error
            yield READY, (key, position, batch)
