"""Stages that choose and reorder elements, and never look at them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

import attrs

from reprodata.pipeline.batching import Group
from reprodata.pipeline.collate import snapshot
from reprodata.pipeline.combine import Mix, Zip
from reprodata.pipeline.node import ENDLESS, Element, Job, Lap, Node
from reprodata.pipeline.permutation import permute
from reprodata.pipeline.run import Run
from reprodata.seed import raw_bits

T = TypeVar("T")


class Reorder(Node):
    """Maps positions to positions of its input."""

    @property
    def fresh(self) -> bool:
        return self.inputs[0].fresh

    def places(self, run: Run, lap: Lap, positions: Sequence[int]) -> Sequence[int]:
        raise NotImplementedError

    def fetch(self, run: Run, lap: Lap, positions: Sequence[int]) -> Iterator[Element]:
        return self.inputs[0].fetch(run, lap, self.places(run, lap, positions))


@attrs.frozen(eq=False, repr=False, slots=False)
class Shuffle(Reorder):
    buffer: int | None = None
    kind = "shuffle"
    keeps_order = False

    def arguments(self) -> str:
        return "" if self.buffer is None else f"buffer={self.buffer}"

    @cached_property
    def indexed(self) -> bool:
        return self.buffer is None and self.inputs[0].indexed

    def places(self, run: Run, lap: Lap, positions: Sequence[int]) -> Sequence[int]:
        return permute(lap.key() + self.label, run.size(self), positions)

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        bits = raw_bits(lap.key() + self.label)
        words = itertools.chain.from_iterable(bits.random_raw(256).tolist() for _ in itertools.count())
        held: list[Job] = []

        def pop() -> Job:
            place = next(words) * len(held) >> 64
            held[place], held[-1] = held[-1], held[place]
            return held.pop()

        for job in self.inputs[0].jobs(run, lap):
            held.append(job)
            if len(held) == self.buffer:
                yield pop()
        while held:
            yield pop()


@attrs.frozen(eq=False, repr=False, slots=False)
class Take(Reorder):
    count: int
    start: int = 0
    kind = "take"

    def arguments(self) -> str:
        return f"{self.count}" + (f", start={self.start}" if self.start else "")

    def measure(self, sizes: Sequence[int]) -> int:
        return self.count if sizes[0] == ENDLESS else min(max(sizes[0] - self.start, 0), self.count)

    def places(self, run: Run, lap: Lap, positions: Sequence[int]) -> Sequence[int]:
        return [self.start + position for position in positions]

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        return itertools.islice(self.inputs[0].jobs(run, lap), self.start, self.start + self.count)


@attrs.frozen(eq=False, repr=False, slots=False)
class Repeat(Reorder):
    count: int | None
    as_epochs: bool = False  # pass p of epoch e is the input's epoch e * count + p, as MindSpore counts
    kind = "repeat"

    def arguments(self) -> str:
        return "" if self.count is None else str(self.count)

    def measure(self, sizes: Sequence[int]) -> int:
        return min(sizes[0] * (ENDLESS if self.count is None else self.count), ENDLESS)

    def lap(self, lap: Lap, number: int) -> Lap:
        if self.as_epochs and self.count:
            return Lap(lap.path, lap.epoch * self.count + number)
        return lap.child(self.label, number) if number else lap

    def fetch(self, run: Run, lap: Lap, positions: Sequence[int]) -> Iterator[Element]:
        child = self.inputs[0]
        size = run.size(child)
        for number, same in itertools.groupby(positions, lambda position: position // size):
            yield from child.fetch(run, self.lap(lap, number), [position % size for position in same])

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        for number in range(ENDLESS if self.count is None else self.count):
            job = None
            for job in self.inputs[0].jobs(run, self.lap(lap, number)):
                yield job
            if job is None and self.count is None:  # repeating nothing for ever would hang
                return


@attrs.frozen(eq=False, repr=False, slots=False)
class Stride(Group, Reorder):
    """One rank's rows, as MindSpore shards them: before batching, and padded with the first rows."""

    rank: int
    kind = "shard"

    def arguments(self) -> str:
        return f"num_shards={self.width}"

    def places(self, run: Run, lap: Lap, positions: Sequence[int]) -> Sequence[int]:
        size, first = run.size(self.inputs[0]), run.shifts[run.number[self]] + self.rank
        return [(first + position * self.width) % size for position in positions]

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        return (job for _, _, job in deal(self.inputs[0].jobs(run, lap), self.rank, self.width, "pad", 0))


def is_endless(root: Node) -> bool:
    """Whether the stages alone make it so. A stream may be endless too."""
    if isinstance(root, Repeat) and root.count is None:
        return True
    if not root.inputs or (isinstance(root, Take) and root.count < ENDLESS):
        return False
    return (all if isinstance(root, Zip | Mix) else any)(map(is_endless, root.inputs))


def deal(items: Iterable[T], rank: int, ranks: int, uneven: str, start: int) -> Iterator[tuple[int, int, T]]:
    """This rank's share of the items from `start` on: how many all ranks have had by then, its index, and it."""
    first: list[tuple[int, T]] = []
    step: list[tuple[int, T]] = []
    for index, item in enumerate(items):
        if uneven == "pad" and index < ranks - 1:
            first.append((index, snapshot(item)))  # a stage or the consumer may write to the original
        if index >= start:
            step.append((index, item))
            if len(step) == ranks:
                yield index + 1, *step[rank]
                step = []
    if step and uneven != "drop":
        end = step[0][0] + ranks
        step += itertools.islice(itertools.cycle(first), ranks - len(step))
        if rank < len(step):
            yield end, *step[rank]
