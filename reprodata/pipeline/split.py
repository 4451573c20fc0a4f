"""Cut a pipeline into parts that never overlap, whichever reader, seed and epoch reads them."""

import functools
import itertools
import numbers
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import attrs

from reprodata.errors import UsageError
from reprodata.keys import Stage, Text
from reprodata.pipeline.combine import choices
from reprodata.pipeline.node import ENDLESS, Evaluator, Job, Node, StreamPath, listed, size_of
from reprodata.pipeline.order import Reorder, Repeat, Take
from reprodata.pipeline.permutation import permute
from reprodata.pipeline.sources.samplers import Sampled
from reprodata.pipeline.stages import Deciding, Map
from reprodata.seed import Seed, seed_text

Count = Callable[[Node], int | None]


@attrs.frozen(eq=False, repr=False, slots=False)
class Part(Reorder):
    """Part number `which` of an input that is cut into `shares`."""

    shares: tuple[Fraction, ...]
    which: int
    seed: Seed | None  # None keeps the order
    total: int | None = None  # the length of a stream, if that has been counted
    word = Stage.SPLIT

    def arguments(self) -> list[str]:
        return [
            Text.PART.format(self.which, listed(self.shares)),
            seed_text(self.seed) if self.seed else Text.IN_ORDER,
        ]

    def span(self, size: int) -> range:
        """Its places among `size` elements, before they are scattered."""
        start = sum(self.shares[: self.which])
        return range(
            *(int(size * edge + Fraction(1, 2)) for edge in (start, start + self.shares[self.which]))
        )

    def measure(self, sizes: Sequence[int]) -> int | None:
        return len(self.span(sizes[0])) if self.indexed or self.total is not None else None

    def _scatter(self, size: int, places: Sequence[int]) -> Sequence[int]:
        return places if self.seed is None else permute(self.seed.path + self.label, size, places)

    def places(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Sequence[int]:
        size = evaluator.size(self.inputs[0])
        span = self.span(size)
        return self._scatter(size, [span[position] for position in positions])

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        jobs = self.inputs[0].jobs(evaluator, path)
        if self.total is None:
            assert self.seed is not None
            owners = choices(self.seed.path + self.label, self.shares)
            yield from itertools.compress(jobs, (owner == self.which for owner in owners))
            return
        span = self.span(self.total)
        for position, job in enumerate(jobs):
            if position >= self.total:
                raise UsageError(
                    f"This stream had {self.total} samples when it was split, and has grown. Split again."
                )
            if self._scatter(self.total, [position])[0] in span:
                yield job


def _steady(root: Node) -> bool:
    """Whether each sample comes once, and at the same position in every epoch."""
    return all(each.keeps_order and not isinstance(each, Repeat | Deciding) for each in root.walk())


def _cut(root: Node, part: Part, count: Count) -> Node:
    """Apply `part` below every stage that could move a sample from one part to another."""
    if isinstance(root, Sampled):
        raise UsageError(
            "A sampler's order may change each epoch, so the parts could overlap. Split its keys."
        )
    if _steady(root) and not isinstance(root, Map):
        total = None if root.indexed else count(root)
        if part.seed is None and not root.indexed and total is None:
            raise UsageError(
                "A stream has no length to cut in order. Let split() shuffle, or use a sequence."
            )
        return attrs.evolve(part, inputs=(root,), total=total)
    inputs = tuple(_cut(child, part, count) for child in root.inputs)
    if isinstance(root, Take):  # each part takes its share
        size = size_of(root)
        return Take(inputs, len(part.span(root.count if size is None else size)), len(part.span(root.start)))
    return attrs.evolve(root, inputs=inputs)


def split(root: Node, sizes: Sequence[float], seed: Seed | None, count: Count = size_of) -> list[Node]:
    """The parts of `root`. `count` gives a node's size: a drop-in may pass one that reads a stream to find out."""
    sizes, count = list(sizes), functools.cache(count)
    if not sizes or not all(isinstance(size, numbers.Real) and 0 <= size < ENDLESS for size in sizes):
        raise UsageError(f"split() needs counts or fractions, such as [0.9, 0.1], not {sizes!r}.")
    counts = all(isinstance(size, numbers.Integral) for size in sizes)
    if counts and (sum(sizes) != (total := count(root)) or not total):
        known = (
            f"this pipeline has {total} elements" if total is not None else "only reading can count a stream"
        )
        raise UsageError(
            f"The counts {sizes} add up to {sum(sizes)}, but {known}. Pass fractions, as in [0.9, 0.1]."
        )
    if not counts and abs(sum(sizes) - 1) > 1e-6:
        raise UsageError(f"The fractions {sizes} add up to {sum(sizes):g}. Make them add up to 1.")
    exact = [
        Fraction(int(size)) if counts else Fraction(float(size)).limit_denominator(10**9) for size in sizes
    ]
    shares = tuple(share / sum(exact) for share in exact)
    parts = [_cut(root, Part((), shares, which, seed), count) for which in range(len(shares))]
    if counts and [count(part) for part in parts] != sizes:
        raise UsageError(
            f"Parts that never overlap cannot have exactly {sizes} here. Split earlier, or by fractions."
        )
    return parts
