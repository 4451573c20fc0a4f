"""Deal items to ranks in turn: at each step, rank r takes the r-th of the next `ranks` items."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, Literal, TypeVar

import attrs

from reprodata.pipeline.copying import snapshot

T = TypeVar("T")
Uneven = Literal["pad", "drop", "keep"]


@attrs.define
class Dealt(Generic[T]):
    """One rank's item of one step."""

    # How many items all ranks together have had after this step.
    end: int
    index: int
    item: T


@attrs.frozen
class Dealer:
    """One rank's view of the deal. `uneven` says what becomes of a last step that is short, as in `Shard`."""

    rank: int
    ranks: int
    uneven: Uneven = "pad"

    def steps(self, size: int) -> int:
        """Return how many of `size` items this rank gets."""
        extra = {"pad": self.ranks - 1, "drop": 0, "keep": self.ranks - 1 - self.rank}[self.uneven]
        return (size + extra) // self.ranks if size > 0 else 0

    def index(self, step: int, start: int, size: int) -> int:
        """Return the index of this rank's item at `step` of a deal that begins at item `start`.

        Past the end, the first items come again.
        """
        return (start + step * self.ranks + self.rank) % size

    def deal_range(self, size: int, start: int, item_at: Callable[[int], T]) -> Iterator[Dealt[T]]:
        """Yield this rank's share of the items from `start` up to `size`."""
        for step in range(self.steps(size - start)):
            index = self.index(step, start, size)
            yield Dealt(start + (step + 1) * self.ranks, index, item_at(index))

    def deal_stream(self, items: Iterable[T], start: int) -> Iterator[Dealt[T]]:
        """Yield this rank's share of a stream of unknown length. A step is dealt once it is complete."""
        padding: list[T] = []
        step: list[T] = []
        size = 0
        for size, item in zip(itertools.count(1), items):
            if self.uneven == "pad" and size < self.ranks:
                # Keep a copy, since a stage or the consumer may write to the original.
                padding.append(snapshot(item))
            if size > start:
                step.append(item)
                if len(step) == self.ranks:
                    yield Dealt(size, size - self.ranks + self.rank, step[self.rank])
                    step = []
        if self.steps(len(step)):
            first = size - len(step)
            index = self.index(0, first, size)
            yield Dealt(
                first + self.ranks, index, step[self.rank] if self.rank < len(step) else padding[index]
            )
