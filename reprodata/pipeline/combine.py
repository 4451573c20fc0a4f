"""Stages with several inputs, which are also called children. Each has random streams of its own."""

import bisect
import functools
import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import attrs

from reprodata.keys import Stage, Step, Text
from reprodata.pipeline.copying import snapshot
from reprodata.pipeline.node import ENDLESS, SKIPPED, Element, Evaluator, Job, Node, StreamPath, listed
from reprodata.pipeline.permutation import Positions, whole_permutation
from reprodata.seed import tag

# A mix meets its shares exactly after each block of this many draws.
BLOCK = 256


class Combine(Node):
    """Takes each element from one of its inputs. `locate` says from which."""

    combines = True

    @property
    def owns_memory(self) -> bool:
        return all(child.owns_memory for child in self.inputs)

    def measure(self, sizes: Sequence[int]) -> int | None:
        return min(sum(sizes), ENDLESS)

    def path_of(self, path: StreamPath, which: int) -> StreamPath:
        """Return the path that one of its inputs is read under."""
        return path.child(self.label, which)

    def locate(self, evaluator: Evaluator, path: StreamPath, position: int) -> tuple[int, int]:
        """Return which child has the element at this position, and its position in that child."""
        raise NotImplementedError

    def fetch(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Iterator[Element]:
        places = [self.locate(evaluator, path, position) for position in positions]
        fetched = {
            which: evaluator.fetch(
                self.inputs[which],
                self.path_of(path, which),
                [place for child, place in places if child == which],
            )
            for which in {child for child, _ in places}
        }
        return (next(fetched[which]) for which, _ in places)

    def children(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Iterator[Job]]:
        """Return the jobs of each input."""
        return (child.jobs(evaluator, self.path_of(path, which)) for which, child in enumerate(self.inputs))


class Chain(Combine):
    """All of each child, one after another."""

    word = Stage.CHAIN

    def locate(self, evaluator: Evaluator, path: StreamPath, position: int) -> tuple[int, int]:
        which = 0
        while position >= (size := evaluator.size(self.inputs[which])):
            which += 1
            position -= size
        return which, position

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        return itertools.chain.from_iterable(self.children(evaluator, path))


class Interleave(Combine):
    """One from each child in turn, until all have run out."""

    word = Stage.INTERLEAVE

    def locate(self, evaluator: Evaluator, path: StreamPath, position: int) -> tuple[int, int]:
        sizes, turns = [evaluator.size(child) for child in self.inputs], 0
        while True:
            left = [which for which, size in enumerate(sizes) if size > turns]
            more = min(sizes[which] for which in left) - turns
            if position < more * len(left):
                return left[position % len(left)], turns + position // len(left)
            position -= more * len(left)
            turns += more

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        waiting = deque(self.children(evaluator, path))
        while waiting:
            jobs = waiting.popleft()
            if (job := next(jobs, None)) is not None:
                waiting.append(jobs)
                yield job


def _counts(weights: Sequence[Fraction], total: int) -> list[int]:
    """Return how many of the first `total` draws go to each weight. No count ever falls as `total` grows."""
    counts, rest = [], sum(weights)
    for weight in weights:
        counts.append(int(total * weight / rest + Fraction(1, 2)) if weight else 0)
        total -= counts[-1]
        rest -= weight
    return counts


@functools.lru_cache(maxsize=64)
def schedule(
    key: bytes, weights: tuple[Fraction, ...], block: int, total: int = ENDLESS
) -> list[tuple[int, int]]:
    """Return one block of draws in a seeded order: for each, its weight's index and that weight's count so far."""
    before, after = (_counts(weights, min(edge * BLOCK, total)) for edge in (block, block + 1))
    draws = [which for which, count in enumerate(after) for _ in range(count - before[which])]
    counters = [itertools.count(count) for count in before]
    order = whole_permutation.__wrapped__(key + tag(Step.BLOCK, block), len(draws))
    return [(draws[place], next(counters[draws[place]])) for place in order]


def choices(key: bytes, weights: tuple[Fraction, ...]) -> Iterator[int]:
    """Return the index of the weight that each draw goes to, without end."""
    return (which for block in itertools.count() for which, _ in schedule(key, weights, block))


@attrs.frozen(eq=False, repr=False, slots=False)
class Mix(Combine):
    """Children in a seeded order and in proportion to their weights, until one runs out."""

    weights: tuple[Fraction, ...]
    word = Stage.MIX
    keeps_order = False

    def arguments(self) -> list[str]:
        return [Text.WEIGHTS.format(listed(Text.WEIGHT.format(float(weight)) for weight in self.weights))]

    def measure(self, sizes: Sequence[int]) -> int | None:
        def too_many(total: int) -> bool:
            return any(count > size for count, size in zip(_counts(self.weights, total), sizes, strict=True))

        # A stream ends wherever in its last block the child runs out.
        return bisect.bisect(range(ENDLESS + 1), False, key=too_many) - 1 if self.indexed else None

    def locate(self, evaluator: Evaluator, path: StreamPath, position: int) -> tuple[int, int]:
        block, place = divmod(position, BLOCK)
        return schedule(path.key() + self.label, self.weights, block, evaluator.size(self))[place]

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        children = list(self.children(evaluator, path))
        for which in choices(path.key() + self.label, self.weights):
            if (job := next(children[which], None)) is None:
                return
            yield job


@functools.lru_cache(maxsize=64)
def _paths_of_inputs(path: StreamPath, label: bytes, count: int) -> list[StreamPath]:
    return [path.child(label, which) for which in range(count)]


class Zip(Combine):
    """Tuples of one element from each child, until one runs out."""

    word = Stage.ZIP
    owns_memory = True

    def measure(self, sizes: Sequence[int]) -> int:
        return min(sizes)

    @cached_property
    def gathers(self) -> bool:
        return all(child.gathers for child in self.inputs)

    def gather(self, evaluator: Evaluator, path: StreamPath, positions: Positions) -> tuple[Any, ...]:
        paths = _paths_of_inputs(path, self.label, len(self.inputs))
        return tuple(
            [
                child.gather(evaluator, below, positions)
                for child, below in zip(self.inputs, paths, strict=True)
            ]
        )

    def fetch(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Iterator[Element]:
        key = path.key() + self.label
        fetched = [
            evaluator.fetch(child, self.path_of(path, n), positions) for n, child in enumerate(self.inputs)
        ]
        return (self._join(key, position, map(next, fetched)) for position in positions)

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        number, key = evaluator.number(self), path.key() + self.label
        rows = zip(*self.children(evaluator, path), strict=False)
        return (Job(number, (key, position, jobs)) for position, jobs in enumerate(rows))

    def finish(self, evaluator: Evaluator, payload: tuple[bytes, int, tuple[Job, ...]]) -> Element:
        key, position, jobs = payload
        return self._join(key, position, map(evaluator.do, jobs))

    def _join(self, key: bytes, position: int, elements: Iterator[Element]) -> Element:
        pairs = zip(self.inputs, elements, strict=True)
        values = tuple(value if child.owns_memory else snapshot(value) for child, (_, _, value) in pairs)
        return key, position, SKIPPED if any(value is SKIPPED for value in values) else values
