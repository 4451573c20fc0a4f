"""Stages that choose and reorder elements without reading their values."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import attrs
import numpy as np

from reprodata.keys import Stage, Text
from reprodata.pipeline.collate import concatenate
from reprodata.pipeline.combine import Mix, Zip
from reprodata.pipeline.dealing import Dealer
from reprodata.pipeline.node import ENDLESS, Element, Evaluator, Fused, Group, Job, Node, StreamPath
from reprodata.pipeline.permutation import Positions, permute, permute_array
from reprodata.seed import raw_bits


class Reorder(Node):
    """Maps positions to positions of its input."""

    @property
    def owns_memory(self) -> bool:
        return self.inputs[0].owns_memory

    def places(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Sequence[int]:
        """Return the positions in the input that these positions stand for. Only an indexed stage is asked."""
        raise NotImplementedError

    def fetch(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Iterator[Element]:
        return evaluator.fetch(self.inputs[0], path, self.places(evaluator, path, positions))

    def fused(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Fused | None:
        if type(self).fetch is not Reorder.fetch:
            return None
        return self.inputs[0].fused(evaluator, path, self.places(evaluator, path, positions))

    @cached_property
    def gathers(self) -> bool:
        return self.indexed and self.inputs[0].gathers

    def gather(self, evaluator: Evaluator, path: StreamPath, positions: Positions) -> Any:
        listed = positions.tolist() if isinstance(positions, np.ndarray) else positions
        return self.inputs[0].gather(evaluator, path, self.places(evaluator, path, listed))


@attrs.frozen(eq=False, repr=False, slots=False)
class Shuffle(Reorder):
    """A permutation of an indexed input, or random picks from a buffer of jobs."""

    buffer: int | None = None
    word = Stage.SHUFFLE
    keeps_order = False

    def arguments(self) -> list[str]:
        return [] if self.buffer is None else [Text.BUFFER.format(self.buffer)]

    @cached_property
    def indexed(self) -> bool:
        return self.buffer is None and self.inputs[0].indexed

    def places(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Sequence[int]:
        return permute(evaluator.order_key(self, path), evaluator.size(self), positions)

    def gather(self, evaluator: Evaluator, path: StreamPath, positions: Positions) -> Any:
        places = permute_array(evaluator.order_key(self, path), evaluator.size(self), positions)
        return self.inputs[0].gather(evaluator, path, places)

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        bits = raw_bits(evaluator.order_key(self, path))
        randoms = itertools.chain.from_iterable(bits.random_raw(256).tolist() for _ in itertools.count())
        held: list[Job] = []

        def pop() -> Job:
            place = next(randoms) * len(held) >> 64
            held[place], held[-1] = held[-1], held[place]
            return held.pop()

        for job in self.inputs[0].jobs(evaluator, path):
            held.append(job)
            if len(held) == self.buffer:
                yield pop()
        while held:
            yield pop()


@attrs.frozen(eq=False, repr=False, slots=False)
class Take(Reorder):
    """At most `count` elements, from `start` on."""

    count: int
    start: int = 0
    word = Stage.TAKE

    def arguments(self) -> list[str]:
        return [str(self.count)] + ([Text.START.format(self.start)] if self.start else [])

    def measure(self, sizes: Sequence[int]) -> int:
        return self.count if sizes[0] == ENDLESS else min(max(sizes[0] - self.start, 0), self.count)

    def places(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Sequence[int]:
        # A range of positions is quicker to permute and to read than a list.
        if isinstance(positions, range):
            return range(self.start + positions.start, self.start + positions.stop, positions.step)
        return [self.start + position for position in positions]

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        return itertools.islice(self.inputs[0].jobs(evaluator, path), self.start, self.start + self.count)


@attrs.frozen(eq=False, repr=False, slots=False)
class Repeat(Reorder):
    """`count` passes over the input, or endless ones, each with a path of its own."""

    count: int | None
    # Pass p of epoch e is the input's epoch e * count + p, as MindSpore counts.
    as_epochs: bool = False
    word = Stage.REPEAT

    def arguments(self) -> list[str]:
        return [] if self.count is None else [str(self.count)]

    def measure(self, sizes: Sequence[int]) -> int:
        return min(sizes[0] * (ENDLESS if self.count is None else self.count), ENDLESS)

    def path_of_pass(self, path: StreamPath, number: int) -> StreamPath:
        """Return the path that one pass is read under."""
        if self.as_epochs and self.count:
            return StreamPath(path.path, path.epoch * self.count + number)
        return path.child(self.label, number) if number else path

    def fetch(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Iterator[Element]:
        for pass_path, places in self._passes(evaluator, path, positions):
            yield from evaluator.fetch(self.inputs[0], pass_path, places)

    def fused(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Fused | None:
        (pass_path, places), *others = self._passes(evaluator, path, positions)
        return None if others else self.inputs[0].fused(evaluator, pass_path, places)

    def gather(self, evaluator: Evaluator, path: StreamPath, positions: Positions) -> Any:
        passes = self._passes(
            evaluator, path, positions.tolist() if isinstance(positions, np.ndarray) else positions
        )
        return concatenate(
            [self.inputs[0].gather(evaluator, pass_path, places) for pass_path, places in passes]
        )

    def _passes(
        self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]
    ) -> Iterator[tuple[StreamPath, Sequence[int]]]:
        """Yield the positions in groups, one for each pass that they fall in, with the path of that pass."""
        size = evaluator.size(self.inputs[0])
        if isinstance(positions, range) and positions.step == 1 and positions:
            for number in range(positions[0] // size, positions[-1] // size + 1):
                start = number * size
                yield (
                    self.path_of_pass(path, number),
                    range(max(positions.start - start, 0), min(positions.stop - start, size)),
                )
            return
        for number, same in itertools.groupby(positions, lambda position: position // size):
            yield self.path_of_pass(path, number), [position % size for position in same]

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        for number in range(ENDLESS if self.count is None else self.count):
            job = None
            for job in self.inputs[0].jobs(evaluator, self.path_of_pass(path, number)):
                yield job
            # Repeating an empty input for ever would hang.
            if job is None and self.count is None:
                return


@attrs.frozen(eq=False, repr=False, slots=False)
class Stride(Group, Reorder):
    """One rank's rows, as MindSpore shards them: before batching, and padded with the first rows."""

    rank: int
    word = Stage.SHARD

    def arguments(self) -> list[str]:
        return [Text.SHARDS.format(self.width)]

    def places(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Sequence[int]:
        dealer = Dealer(self.rank, self.width)
        start, size = evaluator.shift(self), evaluator.size(self.inputs[0])
        return [dealer.index(position, start, size) for position in positions]

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        jobs = self.inputs[0].jobs(evaluator, path)
        return (dealt.item for dealt in Dealer(self.rank, self.width).deal_stream(jobs, 0))


def is_endless(root: Node) -> bool:
    """Return True if the stages alone make a pipeline endless. A stream may be endless without that."""
    if isinstance(root, Repeat) and root.count is None:
        return True
    if not root.inputs or (isinstance(root, Take) and root.count < ENDLESS):
        return False
    return (all if isinstance(root, Zip | Mix) else any)(map(is_endless, root.inputs))
