"""MindSpore's rules for rows and columns, as functions that pipeline stages can call."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import mindspore
import numpy as np

from reprodata.errors import UsageError
from reprodata.frameworks.tables.mindspore import Transform, in_turn
from reprodata.pipeline import collate
from reprodata.pipeline.copying import snapshot
from reprodata.scope.context import current

Row = tuple[Any, ...]


def column(value: Any) -> Any:
    """An array, or a dict, which MindSpore passes through as one column."""
    if not isinstance(value, dict):
        value = value.asnumpy() if isinstance(value, mindspore.Tensor) else np.asarray(value)
        if value.dtype.kind not in "biufSU":
            raise UsageError(
                f"MindSpore takes no {value.dtype} column. Give it numbers, strings or arrays of them."
            )
    return value


def output(value: Any, as_numpy: bool) -> Any:
    if isinstance(value, dict):
        return {key: output(item, as_numpy) for key, item in value.items()}
    if as_numpy or not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        return value
    return mindspore.Tensor.from_numpy(value if value.flags.c_contiguous else value.copy())


def _expect(values: Sequence[Any], names: Sequence[str]) -> None:
    if len(values) != len(names):
        raise UsageError(f"Got {len(values)} values for the columns {list(names)}. Name one column for each.")


def places(names: Sequence[str], wanted: str | Sequence[str]) -> list[int]:
    wanted = [wanted] if isinstance(wanted, str) else wanted
    if missing := [name for name in wanted if name not in names]:
        raise UsageError(f"There is no column {missing[0]!r}. Choose from {list(names)}.")
    return [names.index(name) for name in wanted]


@attrs.frozen
class ToRow:
    names: Sequence[str]
    types: Sequence[Any]

    def __call__(self, sample: Any) -> Row:
        row = tuple(map(column, sample)) if isinstance(sample, tuple | list) else (column(sample),)
        _expect(row, self.names)
        for name, value, dtype in zip(self.names, row, self.types, strict=False):
            if value.dtype.type is not np.dtype(dtype).type:
                raise UsageError(
                    f"Column {name!r} is {value.dtype}, not {np.dtype(dtype)}. Change column_types."
                )
        return row


@attrs.frozen
class Pick:
    places: Sequence[int]

    def __call__(self, row: Row) -> Row:
        return tuple(row[place] for place in self.places)


class Columns:
    """Which columns an operation takes, and where its results go."""

    def __init__(self, names: Sequence[str], inputs: Any, outputs: Any) -> None:
        self.places = places(names, inputs)
        taken = [names[place] for place in self.places]
        self.outputs = [outputs] if isinstance(outputs, str) else list(outputs or taken)
        self.names = list(self.merge(names, self.outputs))
        if len(set(self.names)) < len(self.names):
            raise UsageError(
                f"The columns would be {self.names}. Give output_columns names that are not in use."
            )

    def merge(self, row: Sequence[Any], results: Sequence[Any]) -> Row:
        """As many results as inputs take their places. Any other number go first."""
        _expect(results, self.outputs)
        if len(results) != len(self.places):
            return (*results, *(value for place, value in enumerate(row) if place not in self.places))
        replaced = dict(zip(self.places, results, strict=True))
        return tuple(replaced.get(place, value) for place, value in enumerate(row))


class Operations:
    def __init__(self, operations: list[Any], columns: Columns) -> None:
        self.__wrapped__, self.columns = operations, columns

    def __call__(self, row: Row) -> Row:
        values = tuple(row[place] for place in self.columns.places)
        if not isinstance(self.__wrapped__[0], Transform):
            values = snapshot(values)  # MindSpore hands functions a copy, and they write to it
        return self.columns.merge(row, [column(value) for value in in_turn(self.__wrapped__, values)])


class Predicate:
    def __init__(self, predicate: Callable[..., Any], places: Sequence[int]) -> None:
        self.__wrapped__, self.pick = predicate, Pick(places)

    def __call__(self, row: Row) -> Any:
        return self.__wrapped__(*self.pick(row))


@attrs.frozen
class BatchInfo:
    """What `per_batch_map` gets as its last argument."""

    batch: int
    epoch: int

    def get_batch_num(self) -> int:
        return self.batch

    def get_epoch_num(self) -> int:
        return self.epoch


def unchanged(*lists: list[Any]) -> Row:
    return lists


class PerBatch:
    """Collates rows with a `per_batch_map`, or with `to_row` raw samples with a `collate_fn`."""

    def __init__(self, function: Callable[..., Any], columns: Columns, to_row: ToRow | None = None) -> None:
        self.__wrapped__, self.columns, self.to_row = function, columns, to_row

    def __call__(self, samples: list[Any]) -> Row:
        rows = samples if self.to_row is None else map(self.to_row, samples)
        lists = [list(values) for values in zip(*rows, strict=True)]
        arguments: list[Any] = [lists[place] for place in self.columns.places]
        if self.to_row is None:
            scope: Any = current.get()
            arguments.append(BatchInfo(scope.index, scope.stage.epoch))
        merged = self.columns.merge(lists, in_turn([self.__wrapped__], tuple(arguments)))
        return tuple(
            collate.stack([column(value) for value in values]) if isinstance(values, list) else column(values)
            for values in merged
        )


@attrs.frozen
class Padded:
    """Collates as `padded_batch` does. `rules` holds a shape and a fill value for each padded column."""

    rules: dict[int, tuple[Sequence[int | None] | None, Any]]

    def __call__(self, rows: list[Row]) -> Row:
        return tuple(self._column(place, values) for place, values in enumerate(zip(*rows, strict=True)))

    def _column(self, place: int, values: Sequence[Any]) -> Any:
        if place not in self.rules:
            return collate.stack(values)
        shape, fill = self.rules[place]
        fill = values[0].dtype.type() if fill is None else fill
        batch = collate.pad(values, fill)
        if not shape:
            return batch
        sizes = [
            has if size in (None, -1) else size for size, has in zip(shape, batch.shape[1:], strict=True)
        ]
        batch = batch[(slice(None), *map(slice, sizes))]
        margins = [(0, size - has) for size, has in zip(sizes, batch.shape[1:], strict=True)]
        return np.pad(batch, [(0, 0), *margins], constant_values=fill)
