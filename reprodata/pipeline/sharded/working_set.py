"""What one worker keeps between jobs: the few shard files that it is using, and what it has computed from them.

A source cannot see the stages above it, and a worker is not told which lanes are its own. So those stages report
here what passes through them, and the room grows to fit: two windows for each lane that the worker has been asked
for. The second is for the batches that reach from one window into the next. Whatever is kept can be made again, with
the same result, so none of this touches the data.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from reprodata.pipeline.node import Evaluator, Node, StreamPath
from reprodata.shards.access import Prefetcher

T = TypeVar("T")
WINDOWS_KEPT = 2


class WorkingSet:
    """For each node, the values that it used most recently."""

    def __init__(self) -> None:
        self._lanes: dict[Node, tuple[StreamPath, set[int]]] = {}
        self._windows: defaultdict[Node, dict[Node, int]] = defaultdict(dict)
        self._kept: defaultdict[tuple[Node, str], OrderedDict[Hashable, Any]] = defaultdict(OrderedDict)
        self._entered: set[Hashable] = set()
        self.prefetcher = Prefetcher()

    @classmethod
    def of(cls, evaluator: Evaluator) -> "WorkingSet":
        """Return the working set of this worker and epoch."""
        if cls not in evaluator.memo:
            evaluator.memo[cls] = cls()
        return evaluator.memo[cls]  # type: ignore[no-any-return]

    def note_lanes(self, stage: Node, path: StreamPath, lanes: Iterable[int]) -> None:
        """Record that this worker reads these lanes of `stage`. In another pass, it may get others instead."""
        if stage not in self._lanes or self._lanes[stage][0] != path:
            self._lanes[stage] = path, set()
        self._lanes[stage][1].update(lanes)

    def note_window(self, stage: Node, width: int) -> None:
        """Record that the nodes below `stage` are asked for the samples of `width` shard files at once."""
        for node in stage.inputs[0].walk():
            self._windows[node][stage] = width

    def enters_window(self, stage: Node, window: Hashable) -> bool:
        """Return True the first time that this worker is asked for a sample of this window of `stage`."""
        is_new = (stage, window) not in self._entered
        self._entered.add((stage, window))
        return is_new

    def has_window(self, node: Node) -> bool:
        """Return True if a stage above `node` chooses the order of its shard files."""
        return bool(self._windows[node])

    def get(self, node: Node, key: Hashable, make: Callable[[], T], category: str = "") -> T:
        """Return what `node` keeps under `key`, and make it if it is not there. Each `category` has its own room."""
        kept = self._kept[node, category]
        if key in kept:
            kept.move_to_end(key)
        else:
            lanes = sum(len(lanes) for _, lanes in self._lanes.values()) or 1
            while len(kept) >= WINDOWS_KEPT * lanes * (sum(self._windows[node].values()) or 1):
                kept.popitem(last=False)
            kept[key] = make()
        return kept[key]  # type: ignore[no-any-return]
