"""MindSpore's ways to batch: stacked, through `per_batch_map`, padded, by a function's sizes and in buckets."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from reprodata.errors import UsageError, whole
from reprodata.frameworks.mindspore.generators import in_turn
from reprodata.frameworks.mindspore.stages.rows import Columns, Row, ToRow, column, places
from reprodata.keys import Text
from reprodata.nested import map_leaves
from reprodata.pipeline import collate
from reprodata.pipeline.batching import Batch, Bucket
from reprodata.pipeline.node import Element, Evaluator, Job, StreamPath, listed
from reprodata.scope.context import Scope, current

PadInfo = Mapping[str, tuple[Sequence[int | None] | None, object] | None]


def _stackable(value: Any) -> Any:
    """In a dict column, MindSpore stacks a list or a string as it does an array."""
    return map_leaves(
        lambda leaf: np.asarray(leaf) if isinstance(leaf, list | tuple | str | bytes) else leaf,
        value,
        lambda each: isinstance(each, dict),
    )


def _stack(values: Iterable[Any]) -> Any:
    return collate.stack([_stackable(each) if isinstance(each, dict) else column(each) for each in values])


class RowBatch(Batch):
    """Stacks rows column by column."""

    def stack(self, evaluator: Evaluator, elements: Iterable[Element], count: int) -> Any:
        """Stack as `Batch` does, after turning the members of dict columns into arrays."""
        return super().stack(evaluator, _with_stackable_dicts(elements), count)


def _with_stackable_dicts(elements: Iterable[Element]) -> Iterator[Element]:
    elements = iter(elements)
    for key, index, row in elements:
        if type(row) is tuple and not any(isinstance(value, dict) for value in row):
            yield key, index, row
            del row
            # The rows of a batch are alike, so the rest have no dict either.
            yield from elements
        else:
            yield key, index, tuple(map(_stackable, row)) if type(row) is tuple else row


@attrs.frozen
class BatchInfo:
    """What `per_batch_map` gets as its last argument, and a function as `batch_size` as its only one."""

    batch: int
    epoch: int

    def get_batch_num(self) -> int:
        """Return the batch's number in its pass, from 0."""
        return self.batch

    def get_epoch_num(self) -> int:
        """Return the dataset's epoch, from 0."""
        return self.epoch


def _scope() -> Scope:
    scope = current.get()
    assert scope is not None, "only a stage calls this"
    return scope


def _info(batch: int | None) -> BatchInfo:
    return BatchInfo(batch or 0, _scope().stage.epoch or 0)


def unchanged(*lists: list[Any]) -> Row:
    """Return the columns as they are. This is the `collate_fn` when none is given."""
    return lists


class PerBatch:
    """Collates rows with a `per_batch_map`, or with `to_row` a batch sampler's samples with a `collate_fn`."""

    def __init__(self, function: Callable[..., Any], columns: Columns, to_row: ToRow | None = None) -> None:
        self.__wrapped__, self.columns, self.to_row = function, columns, to_row

    def __call__(self, samples: list[Any]) -> Row:
        """Make the batch. The function gets a list for each of its columns, and returns lists or whole arrays."""
        rows = samples if self.to_row is None else map(self.to_row, samples)
        lists = tuple(map(list, zip(*rows, strict=True)))
        info = () if self.to_row else (_info(_scope().index),)
        merged = self.columns.merge(lists, in_turn([self.__wrapped__], (*self.columns.take(lists), *info)))
        return tuple(_stack(values) if isinstance(values, list) else column(values) for values in merged)


class Padding(NamedTuple):
    """How one column is padded. A size of None, like a shape of None, stands for the largest in the batch."""

    shape: Sequence[int | None] | None = None
    fill: object = None

    def apply(self, arrays: Sequence[NDArray[Any]], open_size: int | None) -> NDArray[Any]:
        """Stack the arrays, each cut or filled at its end. `open_size` replaces the sizes that `shape` leaves open."""
        if len(ranks := {array.ndim for array in arrays} | {len(self.shape or arrays[0].shape)}) > 1:
            raise UsageError(
                f"A padded column and its shape in pad_info have {sorted(ranks)} axes. Give them the same number."
            )
        sizes = [max(axis) for axis in zip(*(array.shape for array in arrays), strict=True)]
        for axis, size in enumerate(self.shape or ()):
            sizes[axis] = size if size is not None and size != -1 else open_size or sizes[axis]
        # An empty list is float64, whatever the column is.
        dtypes = dict.fromkeys(array.dtype for array in arrays if array.size) or [arrays[0].dtype]
        batch = np.full((len(arrays), *sizes), self._fill_as(np.result_type(*dtypes)))
        for row, array in enumerate(arrays):
            kept = tuple(map(slice, map(min, sizes, array.shape)))
            batch[row, ...][kept] = array[kept]
        return batch

    def _fill_as(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        if self.fill is None:
            return np.zeros((), dtype)
        fill = np.asarray(self.fill)
        if {fill.dtype.kind, dtype.kind} & {"S", "U"}:
            if fill.dtype.kind != dtype.kind:
                raise UsageError(f"A column of {dtype} cannot be padded with {self.fill!r}. Change pad_info.")
            dtype = np.promote_types(dtype, fill.dtype)
        # The cast is C's: 1.5 becomes 1, and -1 the largest unsigned number.
        return fill.astype(dtype)


class Padded:
    """Collates as `padded_batch` does. An empty `pad_info` pads every column, and None pads none."""

    def __init__(self, names: Sequence[str], pad_info: PadInfo | None) -> None:
        rules = dict.fromkeys(names) if pad_info == {} else pad_info or {}
        self.paddings = {
            place: Padding(*rule or ())
            for place, rule in zip(places(names, list(rules)), rules.values(), strict=True)
        }

    def __call__(self, rows: list[Row], open_size: int | None = None) -> Row:
        """Make a padded batch of the rows."""
        return tuple(
            self.paddings[place].apply(values, open_size)
            if place in self.paddings and not isinstance(values[0], dict)
            else _stack(values)
            for place, values in enumerate(zip(*rows, strict=True))
        )

    def leaves_sizes_open(self) -> bool:
        """Return True if a shape in `pad_info` has an open size, for which `open_size` is used."""
        return any(size in (None, -1) for shape, _ in self.paddings.values() for size in shape or ())


class Sizes:
    """The endless sizes that a function as `batch_size` gives. It is read as a sampler is, so it may draw."""

    def __init__(self, function: Callable[[BatchInfo], int]) -> None:
        # The name is for error messages.
        self.__wrapped__, self.__name__ = function, "batch_size"

    def __iter__(self) -> Iterator[int]:
        return (whole("batch_size", self.__wrapped__(_info(batch)), 1) for batch in itertools.count())


class SizedBatch(RowBatch):
    """Batches of its first input, with the sizes that its second input gives."""

    def arguments(self) -> list[str]:
        """Return the stage's arguments for a state, without a batch size, since it has no single one."""
        return super().arguments()[1:]

    def measure(self, sizes: Sequence[int]) -> None:  # type: ignore[override]
        """Return None, since only reading can tell the number of batches."""

    def groups(self, evaluator: Evaluator, path: StreamPath) -> Iterator[list[Job]]:
        """Yield the jobs of each batch. The function is not asked for the size of a batch that has no rows."""
        jobs, sizes = self.inputs[0].jobs(evaluator, path), evaluator.read(self.inputs[1], path)
        for first, (_, _, size) in zip(jobs, sizes, strict=False):
            group = [first, *itertools.islice(jobs, size - 1)]
            if len(group) == size or not self.drop_last:
                yield group


def first_length(row: Row) -> int:
    """Return the length that MindSpore takes when it is given no function: the first column's, whichever was named."""
    return len(row[0])


@attrs.frozen(eq=False, repr=False, slots=False)
class RowBucket(Bucket):
    """`bucket_batch_by_length`: each bucket has a batch size of its own, and may be padded to its boundary."""

    widths: tuple[int, ...] = attrs.field(kw_only=True)
    padded: Padded = attrs.field(kw_only=True)
    to_boundary: bool = attrs.field(kw_only=True)

    def arguments(self) -> list[str]:
        """Return the stage's arguments as a state holds them."""
        return [listed(self.boundaries), listed(self.widths), *([Text.DROP_LAST] if self.drop_last else [])]

    def width_of(self, bucket: int) -> int:
        """Return a bucket's batch size."""
        return self.widths[bucket]

    def pad(self, bucket: int, samples: list[Row]) -> Row:
        """Make a padded batch of one bucket's rows."""
        if not (self.to_boundary and self.padded.leaves_sizes_open()):
            return self.padded(samples)
        if bucket == len(self.boundaries):
            raise UsageError(
                f"A row is at least {self.boundaries[-1]} long, so pad_to_bucket_boundary has no boundary for it. "
                "Add a larger one."
            )
        return self.padded(samples, self.boundaries[bucket] - 1)
