"""The base of all our MindSpore datasets.

Each is an instance of a stock class, and keeps its arguments as that would.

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
from reprodata.frameworks.mindspore.stages.rows import Names, as_tensor
from reprodata.loaders.base import DropIn
from reprodata.reading.reader import Reader

# The public attributes of a stock dataset that are not arguments: its links, and the answers that it caches.
_NO_ARGUMENTS = {
    "children",
    "dataset_size",
    "estimated_output_shapes",
    "parent",
    "runtime_context",
    "saved_output_shapes",
    "saved_output_types",
}


class _CachedPlan(NamedTuple):
    # Everything that the plan was made from.
    settings: Sequence[object]
    plan: Plan


class Covered(DropIn):
    """A mixin that goes before a stock dataset class, and reads its rows under the guarantee."""

    children: list[stock.Dataset]
    parent: list["weakref.ref[stock.Dataset]"]
    dataset_size: int | None
    _cached: _CachedPlan | None = None
    # The `dataset_size` that we computed. Any other value was set by the program.
    _computed_size: int | None = None

    def reading_plan(self) -> Plan:
        """Return the plan for reading this dataset, as it and its inputs are set up now. This is not public."""
        inputs = [child.reading_plan() for child in self.children]
        settings, cached = [*inputs, *self._settings()], self._cached
        if (
            not cached
            or len(cached.settings) != len(settings)
            or any(map(operator.is_not, cached.settings, settings))
        ):
            cached = self._cached = _CachedPlan(settings, self._make_plan(inputs))
        return cached.plan

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """A block that sets attributes. They are kept only if the dataset can be read with them."""
        before = dict(vars(self))
        try:
            yield
            self.reading_plan()
        except BaseException:
            self.__dict__ = before
            raise

    def _make_plan(self, inputs: Sequence[Plan]) -> Plan:
        raise NotImplementedError

    def _settings(self) -> Iterator[object]:
        for name, value in vars(self).items():
            if not name.startswith("_") and name not in _NO_ARGUMENTS:
                yield value
                # The source's items are left out, since it is read as it stands anyway.
                if type(value) in (list, dict) and name != "source":
                    yield from (*value, *value.values()) if isinstance(value, dict) else value

    @property
    def _reader(self) -> Reader:  # type: ignore[override]
        return self.reading_plan().reader

    def _as_given(self, batch: Any) -> Any:
        return [as_tensor(column) for column in batch]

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
        """Return the consumer's position, as a small dict that JSON can hold.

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
        # No dataset takes the state, so let this one raise its error.
        return self.reading_plan().load(state)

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
        """Iterate over rows as lists, as in MindSpore. `do_copy` has no effect, since rows never share memory."""
        if private.is_scheduler():
            return stock.Dataset.create_tuple_iterator(self, columns, num_epochs, output_numpy, do_copy)
        return TupleIterator(self, columns, num_epochs, output_numpy)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> stock.Iterator:
        """Iterate over rows as dicts, as in MindSpore. `do_copy` has no effect, since rows never share memory."""
        if private.is_scheduler():
            return stock.Dataset.create_dict_iterator(self, num_epochs, output_numpy, do_copy)
        return DictIterator(self, None, num_epochs, output_numpy)

    def get_col_names(self) -> list[str]:
        """Return the column names, as in MindSpore."""
        return list(self.reading_plan().names)

    def get_dataset_size(self) -> int:
        """Return the rows in an epoch. A stream or a filter is read to find out, which uses up no epoch."""
        if self.dataset_size is None or self.dataset_size == self._computed_size:
            self.dataset_size = self._computed_size = self.reading_plan().size()
        return self.dataset_size

    def get_batch_size(self) -> int:
        """Return the size of the last batch operation, or -1 if a function or a sampler decides it."""
        return private.copied_batch_size(self) or self._batch_size_here()

    def _batch_size_here(self) -> int:
        if isinstance(self, stock.BatchDataset | stock.PaddedBatchDataset):
            return -1 if self.batch_size_func else int(self.batch_size)
        return int(self.children[-1].get_batch_size())

    def get_repeat_count(self) -> int:
        """Return the count of the last repeat, as in MindSpore."""
        return int(
            self.count if isinstance(self, stock.RepeatDataset) else self.children[-1].get_repeat_count()
        )

    def num_classes(self) -> int | None:
        """Return the number of classes, or None unless a source knows it."""
        return max(filter(None, (child.num_classes() for child in self.children)), default=None)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Covered":
        """Return a copy of the tree that shares sources, functions and position.

        MindSpore makes one for each pipeline.
        """
        self.reading_plan()
        clone = memo[id(self)] = private.shallow_copy(self)
        clone.parent = copy.copy(self.parent) if isinstance(self.parent, private.Parents) else []
        clone.children = [copy.deepcopy(child, memo) for child in self.children]
        for child in clone.children:
            child.parent.append(weakref.ref(clone))
        return clone

    def parse_tree(self, getter_mode: bool = False) -> object:
        """Return `parse()`. MindSpore calls this on its copy of us, to find shapes or to feed a stock operator."""
        return self.parse()

    def parse(self, children: object = None) -> object:
        """Return this dataset and all below it as one source node of a C++ pipeline."""
        plan = self.reading_plan()
        feed = Feed(plan, *private.consumer_of(self))
        # Keep the feeder alive for as long as the pipeline.
        self._feeder = stock.GeneratorDataset(feed, list(plan.names))
        self._feeder.source_len = feed.length() or -1
        return self._feeder.parse()


def _relatives(dataset: Covered) -> Iterator[Covered]:
    """Return the first dataset of this one's chain, and all of our datasets that read it."""
    tracker = dataset.reading_plan().reader.tracker
    while dataset.children and dataset.children[0].reading_plan().reader.tracker is tracker:
        dataset = dataset.children[0]
    return _with_all_above(dataset)


def _with_all_above(dataset: Covered) -> Iterator[Covered]:
    yield dataset
    for reference in dataset.parent:
        if isinstance(parent := reference(), Covered):
            yield from _with_all_above(parent)
