"""Orders in which a worker needs only a few shard files at a time, and each rank needs files of its own.

Both stages only map positions to positions, so no sample's draws depend on them. docs/large-datasets.md gives their
arithmetic, which is a stored format.
"""

import itertools
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from reprodata.errors import UsageError, warn
from reprodata.keys import Stage, Step, Text
from reprodata.pipeline.batching import Batch
from reprodata.pipeline.combine import Chain
from reprodata.pipeline.node import Evaluator, Node, StreamPath, size_of
from reprodata.pipeline.order import Reorder, Repeat, Take
from reprodata.pipeline.permutation import permute
from reprodata.pipeline.sharded.blocks import Blocks, Edges, edges_of, run_at, stages_after
from reprodata.pipeline.sharded.packing import Pack
from reprodata.pipeline.sharded.working_set import WorkingSet
from reprodata.pipeline.split import Part
from reprodata.pipeline.stages import Map
from reprodata.seed import raw_bits, tag


def shard_edges(node: Node) -> Edges | None:
    """Return where each shard file's elements begin among `node`'s, or None unless they come file after file."""
    if isinstance(node, Blocks):
        return node.edges
    below = [edges for child in node.inputs if (edges := shard_edges(child)) is not None]
    if not below or len(below) < len(node.inputs):
        return None
    match node:
        case Map():
            return below[0]
        case Chain():
            return edges_of(np.concatenate([np.diff(edges) for edges in below]))
        case Take():
            return np.clip(below[0] - node.start, 0, node.count)
        case Part(seed=None):
            span = node.span(int(below[0][-1]))
            return np.clip(below[0] - span.start, 0, len(span))
        case Pack():
            return node.row_edges()
    return None


class _FileOrder(NamedTuple):
    """The shard files in the order of one pass, and their edges in that order."""

    files: NDArray[np.intp]
    edges: Edges


@attrs.frozen(eq=False, repr=False, slots=False)
class Window(Reorder):
    """The shard files in a random order, and then the elements of each `width` of them shuffled together."""

    width: int
    word = Stage.SHUFFLE
    keeps_order = False

    def __attrs_post_init__(self) -> None:
        if shard_edges(self.inputs[0]) is None:
            raise UsageError(
                "shuffle(window=) needs the samples of rd.blocks() in the order of their files. Put it before any "
                "other shuffle, lanes, batch, repeat or mix, and pass shuffle=False to split(). For a source "
                "that has no shard files, use shuffle() or shuffle(buffer=)."
            )

    def arguments(self) -> list[str]:
        return [Text.WINDOW.format(self.width)]

    @cached_property
    def edges(self) -> Edges:
        """The edges of the input's shard files. An empty file takes no place in a window."""
        edges = shard_edges(self.inputs[0])
        assert edges is not None
        return np.unique(edges)

    def _order(self, key: bytes) -> _FileOrder:
        files = np.argsort(raw_bits(key).random_raw(len(self.edges) - 1), kind="stable")
        return _FileOrder(files, edges_of(np.diff(self.edges)[files]))

    @cached_property
    def _sources(self) -> list[Blocks]:
        return [node for node in self.inputs[0].walk() if isinstance(node, Blocks)]

    @cached_property
    def _has_cache(self) -> bool:
        return any(source.access.cache for source in self._sources)

    @cached_property
    def _numbers(self) -> NDArray[np.intp]:
        """For each file that has a place in a window, its number among the files of all sources."""
        edges = shard_edges(self.inputs[0])
        assert edges is not None
        return np.flatnonzero(np.diff(edges))

    def _prefetch(self, evaluator: Evaluator, key: bytes, files: NDArray[np.intp], window: int) -> None:
        """When a worker enters a window, start to fetch that window's shard files and the next one's."""
        if not WorkingSet.of(evaluator).enters_window(self, (key, window)):
            return
        firsts = edges_of([len(source.shards) for source in self._sources])
        for number in self._numbers[files[window * self.width : (window + 2) * self.width]].tolist():
            source = run_at(firsts, number)
            self._sources[source].prefetch(evaluator, [number - int(firsts[source])])

    def places(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Sequence[int]:
        key, kept = path.key() + self.label, WorkingSet.of(evaluator)
        kept.note_window(self, self.width)
        files, edges = kept.get(self, key, lambda: self._order(key))
        scattered: list[int] = []
        for window, same in itertools.groupby(
            positions, lambda position: run_at(edges, position) // self.width
        ):
            if evaluator.named_samples is None and self._has_cache:
                self._prefetch(evaluator, key, files, window)
            start, end = (int(edges[min(each * self.width, len(files))]) for each in (window, window + 1))
            inside = permute(key + tag(Step.WINDOW, window), end - start, [each - start for each in same])
            scattered += [start + each for each in inside]
        slots = edges.searchsorted(scattered, "right") - 1
        return (self.edges[files[slots]] - edges[slots] + scattered).tolist()  # type: ignore[no-any-return]


@attrs.frozen(eq=False, repr=False, slots=False)
class Lanes(Reorder):
    """The input cut into `count` stretches, which take turns to give `run` elements.

    What does not fill a round of turns lengthens the first lanes. If it came last, every rank would read its files.
    """

    count: int
    run: int
    word = Stage.LANES

    def arguments(self) -> list[str]:
        return [str(self.count), Text.RUN.format(self.run)]

    def places(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Sequence[int]:
        rounds, extra = divmod(evaluator.size(self), self.count * self.run)
        places, lanes = [], set()
        for position in positions:
            turn, offset = divmod(position, self.run)
            done, lane = divmod(turn, self.count)
            places.append((lane * rounds + done) * self.run + min(lane * self.run, extra) + offset)
            lanes.add(lane)
        WorkingSet.of(evaluator).note_lanes(self, path, lanes)
        return places

    def review(self, root: Node, ranks: int, workers: int) -> None:
        if ranks * max(workers, 1) > 1:
            for fix in itertools.islice(self._fixes(root, ranks, workers), 1):
                warn(
                    f"{self} does not give each of {ranks} ranks with workers={workers} lanes of its own, so "
                    f"shard files are read several times. The data is the same. {fix}"
                )

    def _fixes(self, root: Node, ranks: int, workers: int) -> Iterator[str]:
        """Yield a fix for each thing that keeps a lane from going to just one worker."""
        readers, batch_size, batched = ranks * max(workers, 1), 1, self.batches
        for stage in stages_after(self, root):
            if isinstance(stage, Batch):
                batch_size, batched = batch_size * stage.width, True
            elif isinstance(stage, Repeat) and not batched and (size_of(self) or 0) % self.run:
                yield "Put repeat() after batch(), so that each pass begins with a batch."
            elif not isinstance(stage, Map | Take | Repeat):
                yield f"Put {stage.word}() before lanes(), or do its work in the function that reads a shard file."
        if batch_size % self.run or self.count * self.run % (batch_size * readers):
            yield (
                "The batch size has to be a multiple of run, and count * run a multiple of the batch size times "
                f"the ranks and the workers, as in lanes({readers}, run={batch_size})."
            )
