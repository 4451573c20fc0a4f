"""Stages that take several elements for each one that they give."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import attrs

from reprodata.errors import UsageError
from reprodata.keys import Stage, Text
from reprodata.nested import is_container, leaves
from reprodata.pipeline import collate
from reprodata.pipeline.copying import snapshot
from reprodata.pipeline.node import (
    ENDLESS,
    READY,
    SKIPPED,
    Element,
    Evaluator,
    Fused,
    Group,
    Job,
    StreamPath,
    listed,
)
from reprodata.pipeline.sources.samplers import Sampled
from reprodata.pipeline.stages import Deciding
from reprodata.scope import inner_loop


@attrs.frozen(eq=False, repr=False, slots=False)
class Batch(Group):
    """Stacks `width` samples field by field, or passes their list to `function`."""

    drop_last: bool = False
    function: Callable[..., Any] | None = None
    word = Stage.BATCH
    batches = True

    def arguments(self) -> list[str]:
        return [str(self.width)] + [Text.DROP_LAST] * self.drop_last

    @cached_property
    def defers(self) -> bool:
        return self.inputs[0].defers or self.function not in (None, list)

    @property
    def owns_memory(self) -> bool:
        return self.function in (None, list) or isinstance(self.function, collate.Collator)

    def user_code(self) -> object:
        return self.function

    def measure(self, sizes: Sequence[int]) -> int:
        return sizes[0] // self.width if self.drop_last and sizes[0] != ENDLESS else super().measure(sizes)

    def fetch(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Iterator[Element]:
        child, key, shift = self.inputs[0], path.key(), evaluator.shift(self)
        for position in positions:
            start = position * self.width + shift
            rows = range(start, min(start + self.width, evaluator.size(child)))
            if self.function is None and child.gathers and evaluator.in_bulk:
                evaluator.count(len(rows))
                yield key + self.label, position, child.gather(evaluator, path, rows)
            elif self._fuses(evaluator) and (fused := child.fused(evaluator, path, rows)):
                yield key + self.label, position, self._filled(evaluator, fused)
            else:
                yield self._collate(evaluator, key, position, evaluator.fetch(child, path, rows), len(rows))

    def _fuses(self, evaluator: Evaluator) -> bool:
        """Whether the inner loop may make a batch. A subclass may have a collate of its own."""
        is_plain = (type(self).stack, type(self)._collate) == (Batch.stack, Batch._collate)  # noqa: SLF001
        return (
            is_plain
            and (self.function is None or isinstance(self.function, collate.Collator))
            and evaluator.may_fuse()
        )

    def _filled(self, evaluator: Evaluator, fused: Fused) -> Any:
        sink = _Sink(self, evaluator, fused.indices)
        inner_loop.fill(fused.steps, fused.indices, fused.names, sink)
        self._count(evaluator, len(fused.indices))
        return sink.done(len(fused.indices))

    def groups(self, evaluator: Evaluator, path: StreamPath) -> Iterator[list[Job]]:
        """If not indexed: the jobs of each batch."""
        return self.cut(self.inputs[0].jobs(evaluator, path))

    def cut(self, jobs: Iterator[Job]) -> Iterator[list[Job]]:
        """`jobs` in lists of `width`."""
        while group := list(itertools.islice(jobs, self.width)):
            if len(group) == self.width or not self.drop_last:
                yield group

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        number, key = evaluator.number(self), path.key()
        groups = enumerate(self.groups(evaluator, path), evaluator.first_place() // self.width)
        return (Job(number, (key, position, jobs)) for position, jobs in groups)

    def finish(self, evaluator: Evaluator, payload: tuple[bytes, int, list[Job]]) -> Element:
        key, position, jobs = payload
        return self._collate(evaluator, key, position, evaluator.do_all(jobs), len(jobs))

    def _collate(
        self, evaluator: Evaluator, key: bytes, position: int, elements: Iterable[Element], count: int
    ) -> Element:
        if self.function is None or isinstance(self.function, collate.Collator):
            return key + self.label, position, self.stack(evaluator, elements, count)
        owns_memory = self.inputs[0].owns_memory
        samples = [
            value if owns_memory else snapshot(value) for _, _, value in elements if value is not SKIPPED
        ]
        self._count(evaluator, len(samples))
        if count and not samples:  # a sampler's empty batch is the function's to judge
            return key + self.label, position, SKIPPED
        evaluator.scope_opener(self)(key, position)
        try:
            return key + self.label, position, self.function(samples)
        except Exception as error:
            raise self.failure(None, error) from error

    def stack(self, evaluator: Evaluator, elements: Iterable[Element], count: int) -> Any:
        """The default collate of at most `count` elements."""
        indices: list[int] = []
        sink = _Sink(self, evaluator, indices, count)
        for _, index, value in elements:
            if value is not SKIPPED:
                indices.append(index)
                sink.put(len(indices) - 1, value)
            del value
        self._count(evaluator, len(indices))
        return sink.done(len(indices)) if indices else SKIPPED

    def _count(self, evaluator: Evaluator, elements: int) -> None:
        if not self.inputs[0].batches:
            evaluator.count(elements)


class _Sink:
    """One batch of `node`, for at most `count` samples. `indices` name the rows in an error."""

    def __init__(self, node: Batch, evaluator: Evaluator, indices: Sequence[int], count: int = 0) -> None:
        self._node, self._indices = node, indices
        start = node.function.column if isinstance(node.function, collate.Collator) else collate.column
        self._start: Callable[[Any], collate.Column] = lambda first: start(
            first, count or len(indices), "", evaluator.allocate
        )
        self._column: collate.Column | None = None

    def put(self, row: int, value: Any) -> None:
        try:
            if self._column is None:
                self._column = self._start(value)
            self._column.put(row, value)
        except Exception as error:
            raise self._node.failure(self._indices[row], error) from error

    def targets(self) -> collate.Targets:
        return None if self._column is None else self._column.targets()

    def done(self, count: int) -> Any:
        assert self._column is not None
        try:
            return self._column.done(count)
        except UsageError:
            raise
        except Exception as error:
            raise self._node.failure(None, error) from error


class SamplerBatch(Batch):
    """Batches as a user's batch sampler cuts them."""

    def arguments(self) -> list[str]:
        return [Text.BATCH_SAMPLER]

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        number, key = evaluator.number(self), path.key()
        runs = cast(Sampled, self.inputs[0]).runs(evaluator, path, batches=True)
        return (Job(number, (key, position, run)) for position, run in enumerate(runs))

    def finish(self, evaluator: Evaluator, payload: tuple[bytes, int, Any]) -> Element:
        key, position, run = payload
        source = cast(Sampled, self.inputs[0])
        if run.names and self._fuses(evaluator) and (fused := source.fused_run(evaluator, run)):
            return key + self.label, position, self._filled(evaluator, fused)
        elements = source.look_up(evaluator, run)
        return self._collate(evaluator, key, position, elements, len(run.names))


def first_length(sample: Any) -> int:
    """The length of the sample's first array or list of numbers."""
    for field in leaves(sample, lambda value: is_container(value) and not collate.is_sequence(value)):
        if collate.is_sequence(field):
            return len(field)
    raise UsageError("the sample holds no array to take a length from. Pass length= to bucket().")


@attrs.frozen(eq=False, repr=False, slots=False)
class Bucket(Deciding):
    """Padded batches of samples whose lengths, by `function`, lie between the same two boundaries."""

    boundaries: tuple[int, ...] = attrs.field(kw_only=True)
    width: int = attrs.field(kw_only=True)
    fill: object = attrs.field(kw_only=True)
    drop_last: bool = attrs.field(kw_only=True)
    word = Stage.BUCKET
    batches = True

    def arguments(self) -> list[str]:
        return [listed(self.boundaries), str(self.width)] + [Text.DROP_LAST] * self.drop_last

    def call(self, value: Any) -> Any:
        return bisect.bisect_right(self.boundaries, self.function(value)), snapshot(value)

    def width_of(self, bucket: int) -> int:
        """How many samples fill a batch of this bucket."""
        return self.width

    def pad(self, bucket: int, samples: list[Any]) -> Any:
        """The batch of one bucket's samples."""
        return collate.pad(samples, self.fill)

    def _groups(self, evaluator: Evaluator, path: StreamPath) -> Iterator[tuple[int, list[Any]]]:
        buckets: list[list[Any]] = [[] for _ in range(len(self.boundaries) + 1)]
        for _, _, outcome in self.outcomes(evaluator, path):
            if outcome is not SKIPPED:
                which, sample = outcome
                buckets[which].append(sample)
                if len(buckets[which]) == self.width_of(which):
                    yield which, buckets[which]
                    buckets[which] = []
        if not self.drop_last:
            yield from ((which, samples) for which, samples in enumerate(buckets) if samples)

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        key = path.key() + self.label
        for position, (bucket, samples) in enumerate(self._groups(evaluator, path)):
            try:
                batch = self.pad(bucket, samples)
            except Exception as error:
                raise self.failure(None, error) from error
            evaluator.count(len(samples))
            yield Job(READY, (key, position, batch))
