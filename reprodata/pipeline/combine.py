"""Stages with several inputs. Each child has streams of its own."""

import bisect
import functools
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import attrs

from reprodata.pipeline.collate import snapshot
from reprodata.pipeline.node import ENDLESS, SKIPPED, Element, Job, Lap, Node
from reprodata.pipeline.permutation import table
from reprodata.pipeline.run import Run
from reprodata.seed import tag

BLOCK = 256  # shares are met exactly after each block of this many draws


class Combine(Node):
    combines = True

    @property
    def fresh(self) -> bool:
        return all(child.fresh for child in self.inputs)

    def measure(self, sizes: Sequence[int]) -> int:
        return min(sum(sizes), ENDLESS)

    def locate(self, run: Run, lap: Lap, position: int) -> tuple[int, int]:
        """Which child has this position's element, and where."""
        raise NotImplementedError

    def fetch(self, run: Run, lap: Lap, positions: Sequence[int]) -> Iterator[Element]:
        places = [self.locate(run, lap, position) for position in positions]
        parts = {
            which: self.inputs[which].fetch(
                run, lap.child(self.label, which), [place for child, place in places if child == which]
            )
            for which in {child for child, _ in places}
        }
        return (next(parts[which]) for which, _ in places)

    def children(self, run: Run, lap: Lap) -> Iterator[Iterator[Job]]:
        return (child.jobs(run, lap.child(self.label, which)) for which, child in enumerate(self.inputs))


class Chain(Combine):
    kind = "chain"

    def locate(self, run: Run, lap: Lap, position: int) -> tuple[int, int]:
        which = 0
        while position >= (size := run.size(self.inputs[which])):
            which, position = which + 1, position - size
        return which, position

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        return itertools.chain.from_iterable(self.children(run, lap))


class Interleave(Combine):
    """One from each child in turn, until all have run out."""

    kind = "interleave"

    def locate(self, run: Run, lap: Lap, position: int) -> tuple[int, int]:
        sizes, turns = [run.size(child) for child in self.inputs], 0
        while True:
            left = [which for which, size in enumerate(sizes) if size > turns]
            more = min(sizes[which] for which in left) - turns
            if position < more * len(left):
                return left[position % len(left)], turns + position // len(left)
            position, turns = position - more * len(left), turns + more

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        waiting = deque(self.children(run, lap))
        while waiting:
            jobs = waiting.popleft()
            if (job := next(jobs, None)) is not None:
                waiting.append(jobs)
                yield job


def _counts(weights: Sequence[Fraction], total: int) -> list[int]:
    """How many of the first `total` draws go to each weight. No count ever falls as `total` grows."""
    counts, rest = [], sum(weights)
    for weight in weights:
        counts.append(int(total * weight / rest + Fraction(1, 2)) if weight else 0)
        total, rest = total - counts[-1], rest - weight
    return counts


@functools.lru_cache(maxsize=64)
def schedule(
    path: bytes, weights: tuple[Fraction, ...], block: int, total: int = ENDLESS
) -> list[tuple[int, int]]:
    """One block of draws in a seeded order: for each, the weight that it goes to and that weight's count so far."""
    before, after = (_counts(weights, min(edge * BLOCK, total)) for edge in (block, block + 1))
    draws = [which for which, count in enumerate(after) for _ in range(count - before[which])]
    counters = [itertools.count(count) for count in before]
    order = table.__wrapped__(path + tag("block", block), len(draws))
    return [(draws[place], next(counters[draws[place]])) for place in order]


def choices(path: bytes, weights: tuple[Fraction, ...]) -> Iterator[int]:
    """The whole endless schedule."""
    return (which for block in itertools.count() for which, _ in schedule(path, weights, block))


@attrs.frozen(eq=False, repr=False, slots=False)
class Mix(Combine):
    """Children in a seeded order and in proportion to their weights, until one runs out."""

    weights: tuple[Fraction, ...]
    kind = "mix"
    keeps_order = False

    def arguments(self) -> str:
        return f"weights=[{', '.join(f'{float(weight):g}' for weight in self.weights)}]"

    def measure(self, sizes: Sequence[int]) -> Any:
        def too_many(total: int) -> bool:
            return any(count > size for count, size in zip(_counts(self.weights, total), sizes, strict=True))

        # A stream ends wherever in its last block the child runs out.
        return bisect.bisect(range(ENDLESS + 1), False, key=too_many) - 1 if self.indexed else None

    def locate(self, run: Run, lap: Lap, position: int) -> tuple[int, int]:
        block, place = divmod(position, BLOCK)
        return schedule(lap.key() + self.label, self.weights, block, run.size(self))[place]

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        children = list(self.children(run, lap))
        for which in choices(lap.key() + self.label, self.weights):
            if (job := next(children[which], None)) is None:
                return
            yield job


class Zip(Combine):
    """Tuples of one element from each child, until one runs out."""

    kind = "zip"
    fresh = True

    def measure(self, sizes: Sequence[int]) -> int:
        return min(sizes)

    def fetch(self, run: Run, lap: Lap, positions: Sequence[int]) -> Iterator[Element]:
        key = lap.key() + self.label
        parts = [child.fetch(run, lap.child(self.label, n), positions) for n, child in enumerate(self.inputs)]
        return (self._join(key, position, map(next, parts)) for position in positions)

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        number, key, rows = (
            run.number[self],
            lap.key() + self.label,
            zip(*self.children(run, lap), strict=False),
        )
        return ((number, (key, position, jobs)) for position, jobs in enumerate(rows))

    def finish(self, run: Run, payload: Any) -> Element:
        key, position, jobs = payload
        return self._join(key, position, map(run.do, jobs))

    def _join(self, key: bytes, position: int, elements: Iterator[Element]) -> Element:
        pairs = zip(self.inputs, elements, strict=True)
        values = tuple(value if child.fresh else snapshot(value) for child, (_, _, value) in pairs)
        return key, position, SKIPPED if any(value is SKIPPED for value in values) else values
