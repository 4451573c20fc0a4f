"""Cut a pipeline into parts that never overlap, whichever reader, seed and epoch reads them."""

import itertools
import numbers
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import attrs

from reprodata.errors import UsageError
from reprodata.pipeline.combine import choices
from reprodata.pipeline.node import ENDLESS, Job, Lap, Node, node
from reprodata.pipeline.order import Reorder, Repeat, Take
from reprodata.pipeline.permutation import permute
from reprodata.pipeline.run import Run, measure
from reprodata.pipeline.sources import Sampled
from reprodata.pipeline.stages import Deciding, Map
from reprodata.seed import Seed


@node
class Part(Reorder):
    shares: tuple[Fraction, ...]
    which: int
    seed: Seed | None  # None keeps the order
    kind = "split"

    def arguments(self) -> str:
        return f"part {self.which} of [{', '.join(map(str, self.shares))}], {self.seed or 'in order'}"

    def span(self, size: int) -> range:
        start = sum(self.shares[: self.which])
        return range(*(int(size * edge + Fraction(1, 2)) for edge in (start, start + self.shares[self.which])))

    def measure(self, sizes: Sequence[int]) -> Any:
        return len(self.span(sizes[0])) if self.indexed else None

    def places(self, run: Run, lap: Lap, positions: Sequence[int]) -> Sequence[int]:
        size = run.size(self.inputs[0])
        span = self.span(size)
        places = [span[position] for position in positions]
        return places if self.seed is None else permute(self.seed._path + self.label, size, places)

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        assert self.seed is not None
        mine = (which == self.which for which in choices(self.seed._path + self.label, self.shares))
        return itertools.compress(self.inputs[0].jobs(run, lap), mine)


def _steady(root: Node) -> bool:
    """Whether each sample comes once, and at the same position in every epoch."""
    return all(each.keeps_order and not isinstance(each, Repeat | Deciding) for each in root.walk())


def _cut(root: Node, part: Part) -> Node:
    """Apply `part` below every stage that could move a sample from one part to another."""
    if isinstance(root, Sampled):
        raise UsageError("A sampler's order may change each epoch, so the parts could overlap. Split its keys.")
    if _steady(root) and not isinstance(root, Map):
        if part.seed is None and not root.indexed:
            raise UsageError("A stream has no length to cut in order. Let split() shuffle, or use a sequence.")
        return attrs.evolve(part, inputs=(root,))
    inputs = tuple(_cut(child, part) for child in root.inputs)
    if isinstance(root, Take):  # each part takes its share
        size = measure(root)[root]
        return Take(inputs, len(part.span(root.count if size is None else size)), len(part.span(root.start)))
    return attrs.evolve(root, inputs=inputs)


def split(root: Node, sizes: Sequence[float], seed: Seed | None) -> list[Node]:
    sizes = list(sizes)
    if not sizes or not all(isinstance(size, numbers.Real) and 0 <= size < ENDLESS for size in sizes):
        raise UsageError(f"split() needs counts or fractions, such as [0.9, 0.1], not {sizes!r}.")
    counts = all(isinstance(size, numbers.Integral) for size in sizes)
    total = measure(root)[root]
    if counts and (not root.indexed or sum(sizes) != total or not total):
        known = f"this pipeline has {total} elements" if root.indexed else "only reading can count a stream"
        raise UsageError(f"The counts {sizes} add up to {sum(sizes)}, but {known}. Pass fractions, as in [0.9, 0.1].")
    if not counts and abs(sum(sizes) - 1) > 1e-6:
        raise UsageError(f"The fractions {sizes} add up to {sum(sizes):g}. Make them add up to 1.")
    exact = [Fraction(int(size)) if counts else Fraction(float(size)).limit_denominator(10**9) for size in sizes]
    shares = tuple(share / sum(exact) for share in exact)
    parts = [_cut(root, Part((), shares, which, seed)) for which in range(len(shares))]
    if counts and [measure(part)[part] for part in parts] != sizes:
        raise UsageError(f"Parts that never overlap cannot have exactly {sizes} here. Split earlier, or by fractions.")
    return parts
