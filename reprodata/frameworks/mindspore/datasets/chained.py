"""MindSpore's chained operations. Each makes the stock operator, as a subclass that is read under the guarantee."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mindspore.dataset as ds

from reprodata.errors import UsageError
from reprodata.frameworks.mindspore import private, stock
from reprodata.frameworks.mindspore.datasets import splitting
from reprodata.frameworks.mindspore.datasets.base import Covered
from reprodata.frameworks.mindspore.stages import operators
from reprodata.frameworks.mindspore.stages.batches import BatchInfo, PadInfo
from reprodata.frameworks.mindspore.stages.plan import Plan, can_join
from reprodata.frameworks.mindspore.stages.rows import Names, listed

Function = Callable[..., Any]
BatchSize = int | Callable[[BatchInfo], int]

# Arguments of map() that need MindSpore's own pipeline.
_STOCK_ONLY = ("cache", "callbacks", "offload")
_TRANSPORT = ("python_multiprocessing", "max_rowsize")


def _known(method: str, arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    if unknown := [name for name, value in arguments.items() if name not in names and value is not None]:
        raise UsageError(f"{method}() has no argument {unknown[0]}. Leave it out.")
    lists = {name: listed(value) for name, value in arguments.items() if name.endswith("_columns")}
    return {name: value for name, value in (arguments | lists).items() if name in names}


class Chained(Covered):
    """The operations that keep the guarantee. Their arguments are MindSpore's, and a wrong one is a UsageError.

    Example:
        >>> data = GeneratorDataset(range(6), "n", shuffle=False, seed=0)
        >>> data = (data.map(lambda n: 2 * n) + GeneratorDataset([7], "n", seed=1)).batch(4)
        >>> [batch.tolist() for (batch,) in data.create_tuple_iterator(output_numpy=True)]
        [[0, 2, 4, 6], [8, 10, 7]]
    """

    # The plan of its rows, if it is a subset from `split`. This is not public.
    rows_of_split: Plan | None = None

    def _make_plan(self, inputs: Sequence[Plan]) -> Plan:
        return self.rows_of_split or operators.plan_of(self, *inputs)

    def map(
        self,
        operations: Function | Sequence[Function],
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        num_parallel_workers: int | None = None,
        **kwargs: Any,
    ) -> stock.Dataset:
        """Apply functions and transforms to some columns. With a cache, callbacks or offload, MindSpore runs it."""
        operations = list(operations) if isinstance(operations, list | tuple) else [operations]  # type: ignore[list-item]
        if not operations or not all(map(callable, operations)):
            raise UsageError(f"map() needs a transform, a function or a list of them, not {operations!r}.")
        options = _known("map", kwargs, *_TRANSPORT, *_STOCK_ONLY)
        columns = listed(input_columns), listed(output_columns)
        mapped = stock.MapDataset(self, None, *columns, num_parallel_workers, **options)
        # The operations are set afterwards, since MindSpore would refuse a class such as `int`.
        mapped.operations = operations
        return mapped if any(map(options.get, _STOCK_ONLY)) else _covered(mapped)

    def filter(
        self, predicate: Function, input_columns: Names | None = None, num_parallel_workers: int | None = None
    ) -> stock.Dataset:
        """Keep the rows for whose columns `predicate` is true."""
        if not callable(predicate):
            raise UsageError(f"filter() needs a function, not {predicate!r}.")
        filtered = stock.FilterDataset(self, predicate, listed(input_columns), num_parallel_workers)
        # MindSpore's wrapper would hide the predicate's name and the generators that it holds.
        filtered.predicate = predicate
        return _covered(filtered)

    def batch(
        self,
        batch_size: BatchSize,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        **kwargs: Any,
    ) -> stock.Dataset:
        """Stack rows, or pass them through `per_batch_map`."""
        if batch_size == -1 and getattr(self, "has_batch_sampler", False):
            # MindSpore asks for the sampler's batches in this way, and we give them anyway.
            return self
        options = _known("batch", kwargs, "per_batch_map", "input_columns", "output_columns", *_TRANSPORT)
        return _covered(stock.BatchDataset(self, batch_size, drop_remainder, num_parallel_workers, **options))

    def padded_batch(
        self,
        batch_size: BatchSize,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        pad_info: PadInfo | None = None,
    ) -> stock.Dataset:
        """Stack rows, with the columns that `pad_info` names cut or filled to one shape."""
        return _covered(
            stock.PaddedBatchDataset(self, batch_size, drop_remainder, num_parallel_workers, pad_info)
        )

    def bucket_batch_by_length(
        self,
        column_names: Names,
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        element_length_function: Function | None = None,
        pad_info: PadInfo | None = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> stock.Dataset:
        """Make padded batches of rows of similar length."""
        buckets = listed(column_names), bucket_boundaries, bucket_batch_sizes, element_length_function
        return _covered(
            stock.BucketBatchByLengthDataset(self, *buckets, pad_info, pad_to_bucket_boundary, drop_remainder)
        )

    def shuffle(self, buffer_size: int) -> stock.Dataset:
        """Pick rows at random from a buffer, anew each epoch."""
        return _covered(stock.ShuffleDataset(self, buffer_size))

    def repeat(self, count: int | None = None) -> stock.Dataset:
        """Read `count` epochs in each loop, or endless ones."""
        return _covered(stock.RepeatDataset(self, count))

    def take(self, count: int = -1) -> stock.Dataset:
        """Keep the first `count` rows, or all."""
        return _covered(stock.TakeDataset(self, count))

    def skip(self, count: int) -> stock.Dataset:
        """Leave out the first `count` rows."""
        return _covered(stock.SkipDataset(self, count))

    def project(self, columns: Names) -> stock.Dataset:
        """Keep these columns, in this order."""
        return _covered(stock.ProjectDataset(self, listed(columns)))

    def rename(self, input_columns: Names, output_columns: Names) -> stock.Dataset:
        """Give columns other names."""
        return _covered(stock.RenameDataset(self, listed(input_columns), listed(output_columns)))

    def concat(self, datasets: stock.Dataset | list[stock.Dataset]) -> stock.Dataset:
        """Append these datasets' rows to ours. Each gives what it would give alone."""
        joined = stock.Dataset.concat(self, datasets)
        return _covered(joined) if _can_cover(joined) else joined

    def zip(self, datasets: stock.Dataset | tuple[stock.Dataset, ...]) -> stock.Dataset:
        """Put these datasets' columns beside ours. Each gives what it would give alone."""
        joined = stock.Dataset.zip(self, datasets)
        return _covered(joined) if _can_cover(joined) else joined

    def split(self, sizes: Sequence[float], randomize: bool = True) -> tuple[stock.Dataset, ...]:
        """Return subsets that never overlap, and have the same members in every epoch. Each counts its own epochs."""
        return tuple(map(self._subset, splitting.split(self, sizes, randomize)))

    def _subset(self, plan: Plan) -> stock.Dataset:
        subset = stock.TakeDataset(copy.deepcopy(self), -1)
        subset.rows_of_split = plan
        return _covered(subset)


class ConcatDataset(Chained, stock.ConcatDataset):  # type: ignore[misc]
    """The dataset that `concat` and `+` return."""

    def _settings(self) -> Iterator[object]:
        sampler = private.sampler_of_concat(self)
        return iter([sampler, *vars(sampler).values()])

    def use_sampler(self, sampler: stock.BuiltinSampler) -> None:
        """Mix the datasets with a RandomSampler, or shard their rows with an unshuffled DistributedSampler."""
        mingles = isinstance(sampler, ds.RandomSampler) and not sampler.replacement
        deals = isinstance(sampler, ds.DistributedSampler) and not sampler.is_shuffled()
        if not (mingles or deals) or sampler.get_num_samples() is not None:
            raise UsageError(
                "A concat takes RandomSampler() or DistributedSampler(num_shards, shard_id, shuffle=False). "
                "Give any other sampler to its datasets."
            )
        for child in self.children:
            if mingles:
                _mingle_beneath(child, sampler)
            elif _loses_its_sampler(child):
                child.use_sampler(ds.SequentialSampler())
        with self._changing():
            private.set_sampler_of_concat(self, sampler)


def _loses_its_sampler(dataset: stock.Dataset) -> bool:
    """Return True if MindSpore would replace this source's sampler when it shards a concat directly above."""
    indexed = isinstance(dataset, stock.MappableDataset) and hasattr(
        getattr(dataset, "source", []), "__getitem__"
    )
    # MindSpore refuses to replace a sampler that has a count.
    return indexed and not dataset.sampler.num_samples


def _mingle_beneath(dataset: stock.Dataset, sampler: ds.RandomSampler) -> None:
    if isinstance(dataset, stock.ConcatDataset):
        dataset.use_sampler(sampler)
    else:
        for child in dataset.children:
            _mingle_beneath(child, sampler)


@functools.cache
def _covering(cls: type) -> type:
    if cls is stock.ConcatDataset:
        return ConcatDataset
    return cls if issubclass(cls, Chained) else type(cls.__name__, (Chained, cls), {"__module__": __name__})


def _covered(operator: stock.Dataset) -> stock.Dataset:
    """Take a new stock operator over, and refuse it now if it cannot be read."""
    _take_over(operator)
    operator.reading_plan()
    return operator


def _take_over(operator: stock.Dataset) -> None:
    operator.__class__ = _covering(operator.__class__)
    listen(operator)


def listen(dataset: Chained) -> None:
    """Intercept the stock operators that are built on `dataset` from now on."""
    dataset.parent = private.Parents(_adopt_zip)


def _can_cover(operator: stock.Dataset) -> bool:
    ours = all(isinstance(child, Covered) for child in operator.children)
    return ours and can_join([child.reading_plan() for child in operator.children])


def _adopt_zip(operator: stock.Dataset) -> None:
    """Take over the operator of `ds.zip` while it is being built, since that function is no method of ours."""
    if type(operator) is stock.ZipDataset and _can_cover(operator):
        _take_over(operator)
