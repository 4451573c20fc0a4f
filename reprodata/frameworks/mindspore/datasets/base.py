"""What all our datasets share. Each is an instance of a stock class, and keeps its arguments as that would.

So `children`, `sampler`, `batch_size` and the rest are MindSpore's own, and a program may change them. Only the reading
is ours: whenever a loop begins, the tree is turned into a `Plan`, which is kept for as long as nothing has changed.
"""

import contextlib
import copy
import operator
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from reprodata.errors import UsageError
from reprodata.frameworks.mindspore import private, stock
from reprodata.frameworks.mindspore.datasets.feed import Feed
from reprodata.frameworks.mindspore.datasets.iterators import DictIterator, TupleIterator
from reprodata.frameworks.mindspore.stages.plan import Plan
from reprodata.frameworks.mindspore.stages.rows import Names
from reprodata.loaders.base import DropIn
from reprodata.reading.reader import Reader

# The public attributes of a stock dataset that are no arguments: its links, and the answers that it remembers.
_NO_ARGUMENTS = {
    "children",
    "dataset_size",
    "estimated_output_shapes",
    "parent",
    "runtime_context",
    "saved_output_shapes",
    "saved_output_types",
}


class _Kept(NamedTuple):
    settings: Sequence[object]  # all that the plan was made from
    plan: Plan


class Covered(DropIn):
    """Stands before a stock class, and reads its rows under the guarantee."""

    children: list[stock.Dataset]
    parent: list["weakref.ref[stock.Dataset]"]
    dataset_size: int | None
    _kept: _Kept | None = None
    _size_told: int | None = None  # any other `dataset_size` is the program's

    def reading_plan(self) -> Plan:
        """How it is read, as its attributes and its inputs' stand now. This is not public."""
        inputs = [child.reading_plan() for child in self.children]
        settings, kept = [*inputs, *self._settings()], self._kept
        if (
            not kept
            or len(kept.settings) != len(settings)
            or any(map(operator.is_not, kept.settings, settings))
        ):
            kept = self._kept = _Kept(settings, self._make_plan(inputs))
        return kept.plan

    def _make_plan(self, inputs: Sequence[Plan]) -> Plan:
        raise NotImplementedError

    def _settings(self) -> Iterator[object]:
        for name, value in vars(self).items():
            if not name.startswith("_") and name not in _NO_ARGUMENTS:
                yield value
                if type(value) in (list, dict) and name != "source":  # which is read as it stands anyway
                    yield from (*value, *value.values()) if isinstance(value, dict) else value

    @property
    def _reader(self) -> Reader:  # type: ignore[override]
        return self.reading_plan().reader

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop, for this dataset and all that share its sources.

        Args:
            epoch: Which one, from 0. A loaded position inside it is kept.

        Raises:
            UsageError: If `epoch` is negative or not an integer.

        Example:
            >>> data = GeneratorDataset(range(9), "n", seed=0)
            >>> data.set_epoch(5)
            >>> data.state_dict()["epoch"]
            5
        """
        self.reading_plan().set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the consumer stands, as a small dict that JSON can hold.

        Raises:
            UsageError: Inside an epoch that a stock operator or a device queue is reading.

        Example:
            >>> data = GeneratorDataset(range(9), "n", seed=0).batch(2)
            >>> first = next(iter(data))
            >>> data.state_dict()["position"]
            1
        """
        return self.reading_plan().state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on where `state` was taken.

        Args:
            state: What `state_dict` returned, of this dataset, of one in its chain or of one that reads it.

        Raises:
            StateError: If it is damaged, or fits none of those.

        Example:
            >>> data, resumed = (GeneratorDataset(range(9), "n", seed=0) for _ in range(2))
            >>> first = next(iter(data))
            >>> resumed.load_state_dict(data.state_dict())
            >>> len(list(iter(resumed)))
            8
        """
        for dataset in (self, *_relatives(self)):
            with contextlib.suppress(UsageError):
                return dataset.reading_plan().load(state)
        return self.reading_plan().load(state)  # for its error

    def close(self) -> None:
        """Stop all loops and workers that read its sources. The dataset can be used again afterwards.

        Example:
            >>> GeneratorDataset(range(9), "n", num_parallel_workers=2, seed=0).close()
        """
        self.reading_plan().close()

    # MindSpore's own methods, which would ask its C++ pipeline.

    def create_tuple_iterator(
        self,
        columns: Names | None = None,
        num_epochs: int = -1,
        output_numpy: bool = False,
        do_copy: bool = False,
    ) -> stock.Iterator:
        """As in MindSpore. Rows never share memory with later ones, so `do_copy` cannot matter."""
        if private.is_scheduler():
            return stock.Dataset.create_tuple_iterator(self, columns, num_epochs, output_numpy, do_copy)
        return TupleIterator(self, columns, num_epochs, output_numpy)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> stock.Iterator:
        """As in MindSpore. Rows never share memory with later ones, so `do_copy` cannot matter."""
        if private.is_scheduler():
            return stock.Dataset.create_dict_iterator(self, num_epochs, output_numpy, do_copy)
        return DictIterator(self, None, num_epochs, output_numpy)

    def get_col_names(self) -> list[str]:
        """As in MindSpore."""
        return list(self.reading_plan().names)

    def get_dataset_size(self) -> int:
        """As in MindSpore. A stream or a filter is read to find out, which uses up no epoch."""
        if self.dataset_size is None or self.dataset_size == self._size_told:
            self.dataset_size = self._size_told = self.reading_plan().size()
        return self.dataset_size

    def get_batch_size(self) -> int:
        """As in MindSpore: that of the last batch operation, or -1 if a function or a sampler decides it."""
        return private.copied_batch_size(self) or self._batch_size_here()

    def _batch_size_here(self) -> int:
        if isinstance(self, stock.BatchDataset | stock.PaddedBatchDataset):
            return -1 if self.batch_size_func else int(self.batch_size)
        return int(self.children[-1].get_batch_size())

    def get_repeat_count(self) -> int:
        """As in MindSpore: that of the last repeat."""
        return int(
            self.count if isinstance(self, stock.RepeatDataset) else self.children[-1].get_repeat_count()
        )

    def num_classes(self) -> int | None:
        """As in MindSpore: None unless a source knows its classes."""
        return max(filter(None, (child.num_classes() for child in self.children)), default=None)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Covered":
        """A copy of the tree that shares sources, functions and position. MindSpore makes one for each pipeline."""
        self.reading_plan()
        twin = memo[id(self)] = private.shallow_copy(self)
        twin.parent = copy.copy(self.parent) if isinstance(self.parent, private.Parents) else []
        twin.children = [copy.deepcopy(child, memo) for child in self.children]
        for child in twin.children:
            child.parent.append(weakref.ref(twin))
        return twin

    def parse_tree(self, getter_mode: bool = False) -> object:
        """MindSpore calls this on its copy of us, for a probe or for a stock operator above."""
        return self.parse()

    def parse(self, children: object = None) -> object:
        """This dataset and all beneath it, as one source of a C++ pipeline."""
        plan = self.reading_plan()
        feed = Feed(plan, *private.consumer_of(self))
        self._feeder = stock.GeneratorDataset(feed, list(plan.names))  # lives as long as the pipeline
        self._feeder.source_len = feed.length() or -1
        return self._feeder.parse()


def _relatives(dataset: Covered) -> Iterator[Covered]:
    """The first dataset of its chain, and all of ours that read that one."""
    tracker = dataset.reading_plan().reader.tracker
    while dataset.children and dataset.children[0].reading_plan().reader.tracker is tracker:
        dataset = dataset.children[0]
    return _with_all_above(dataset)


def _with_all_above(dataset: Covered) -> Iterator[Covered]:
    yield dataset
    for reference in dataset.parent:
        if isinstance(parent := reference(), Covered):
            yield from _with_all_above(parent)
