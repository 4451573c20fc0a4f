"""MindSpore's rules for rows and columns, as functions that pipeline stages can call."""

from collections.abc import Callable, Sequence, Sized
from typing import Any, TypeVar

import attrs
import mindspore
import numpy as np

from reprodata.errors import UsageError
from reprodata.frameworks.mindspore import private
from reprodata.frameworks.mindspore.generators import in_turn
from reprodata.nested import map_leaves
from reprodata.pipeline.collate import is_array
from reprodata.pipeline.copying import snapshot

T = TypeVar("T")
# A row has one array for each column, or a dict, which MindSpore passes through as one column.
Row = tuple[Any, ...]
Names = str | Sequence[str]

_ONE_COLUMN = (np.ndarray, np.generic, str, bytes, dict, mindspore.Tensor)
_NUMBERS_AND_TEXT = (np.generic, int, float, str)


def listed(names: Names | None) -> list[str]:
    """Return column names as a list. A single name may be given without one."""
    return [names] if isinstance(names, str) else list(names or ())


def places(names: Sequence[str], wanted: Names) -> list[int]:
    """Return where the wanted columns are in a row."""
    if missing := [name for name in listed(wanted) if name not in names]:
        raise UsageError(f"There is no column {missing[0]!r}. Choose from {list(names)}.")
    return [names.index(name) for name in listed(wanted)]


def column(value: Any) -> Any:
    """Convert a value to the array or dict that a row holds."""
    if type(value) is not np.ndarray:
        if isinstance(value, dict):
            return value
        value = value.asnumpy() if isinstance(value, mindspore.Tensor) else np.asarray(value)
    if value.dtype.kind not in "biufSU":
        raise UsageError(
            f"MindSpore takes no {value.dtype} column. Give it numbers, strings or arrays of them."
        )
    return value


def as_numpy(value: Any) -> Any:
    """Return a column as an iterator with `output_numpy=True` gives it."""
    return value if type(value) is np.ndarray else map_leaves(_leaf_as_numpy, value)


def _leaf_as_numpy(leaf: Any) -> Any:
    return np.asarray(leaf) if isinstance(leaf, _NUMBERS_AND_TEXT) else leaf


def as_tensor(value: Any) -> Any:
    """Convert a column to what an iterator gives by default: tensors."""
    return (
        _leaf_as_tensor(value) if type(value) is np.ndarray else map_leaves(_leaf_as_tensor, as_numpy(value))
    )


def _leaf_as_tensor(leaf: Any) -> Any:
    if not isinstance(leaf, np.ndarray) or leaf.dtype.kind not in private.TENSOR_KINDS:
        return leaf
    return mindspore.Tensor.from_numpy(leaf if leaf.flags.c_contiguous else leaf.copy())


def _expect(values: Sized, names: Sequence[str]) -> None:
    if len(values) != len(names):
        raise UsageError(f"Got {len(values)} values for the columns {list(names)}. Name one column for each.")


@attrs.frozen
class ToRow:
    """Turns a source's sample into a row, and checks it. `types` has a dtype's name for each column, or none."""

    names: Sequence[str]
    types: Sequence[str] = ()

    def __call__(self, sample: Any) -> Row:
        """Return the sample as a row."""
        spread = isinstance(sample, tuple | list) or self._has_columns(sample)
        row = tuple(map(column, sample)) if spread else (column(sample),)
        _expect(row, self.names)
        if self.types:
            self._check_types(row)
        return row

    def _has_columns(self, sample: object) -> bool:
        several = len(self.names) > 1 and not isinstance(sample, _ONE_COLUMN)
        return several and (isinstance(sample, Sequence) or is_array(sample))

    def _check_types(self, row: Row) -> None:
        for name, value, wanted in zip(self.names, row, self.types, strict=False):
            dtype = value.dtype if isinstance(value, np.ndarray) else np.dtype(object)
            if (found := {"U": "string", "S": "bytes"}.get(dtype.kind, dtype.name)) != wanted:
                raise UsageError(
                    f"Column {name!r} is {found}, not {wanted}. Change column_types or the schema."
                )


@attrs.frozen
class Pick:
    """Keeps some columns."""

    places: Sequence[int]

    def __call__(self, row: Row) -> Row:
        """Return the chosen columns, in the order of `places`."""
        return tuple([row[place] for place in self.places])


class Columns:
    """Which columns an operation takes, and where its results go.

    As many results as inputs take their places. Any other number go first, and the other columns follow them in
    their own order, or in that of `others`.
    """

    def __init__(
        self, names: Sequence[str], inputs: Names, outputs: Names | None, others: Sequence[str] = ()
    ) -> None:
        self.take = Pick(places(names, inputs))
        self.outputs = listed(outputs or inputs)
        self.in_place = len(self.outputs) == len(self.take.places)
        self.others = Pick(places(names, others or [name for name in names if name not in listed(inputs)]))
        self.names = self.merge(tuple(names), self.outputs)
        if len(set(self.names)) < len(self.names):
            raise UsageError(
                f"The columns would be {list(self.names)}. Give output_columns names that are not in use."
            )

    def merge(self, row: tuple[T, ...], results: Sequence[T]) -> tuple[T, ...]:
        """Return the row with the results in place of the inputs."""
        _expect(results, self.outputs)
        if not self.in_place:
            return (*results, *self.others(row))
        merged = list(row)
        for place, result in zip(self.take.places, results, strict=True):
            merged[place] = result
        return tuple(merged)


class Operations:
    """The function that one `map` applies to each row."""

    def __init__(
        self, operations: Sequence[private.Step], columns: Columns, *, multiprocessing: bool
    ) -> None:
        self.__wrapped__, self.columns = list(operations), columns
        self.steps = private.steps_of(operations, multiprocessing=multiprocessing)
        # MindSpore hands Python a copy, and functions write to it. C++ makes its own.
        self.copies = not isinstance(self.steps[0], private.OnArrays)

    def __call__(self, row: Row) -> Row:
        """Return the row after all the operations."""
        values = self.columns.take(row)
        results = in_turn(self.steps, snapshot(values) if self.copies else values)
        return self.columns.merge(row, [column(value) for value in results])


class OnColumns:
    """Calls a function on copies of some columns, so that what it writes to them reaches no row."""

    def __init__(self, function: Callable[..., Any], places: Sequence[int]) -> None:
        self.__wrapped__, self.take = function, Pick(places)

    def __call__(self, row: Row) -> Any:
        """Call the function, and return its result."""
        return self.__wrapped__(*snapshot(self.take(row)))
