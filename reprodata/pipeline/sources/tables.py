"""Tables as sources. Indexing one gives a column, so its rows have to be asked for in another way.

Rows are read by position, whatever their labels. A row is a dict of the columns' values.
The libraries are never imported: whoever has a table has done that.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reprodata.errors import UsageError
from reprodata.pipeline.node import Evaluator, StreamPath
from reprodata.pipeline.permutation import Positions
from reprodata.pipeline.sources.bulk import take_rows
from reprodata.pipeline.sources.nodes import Indexed


class _PandasRows(Indexed):
    stores_rows = True  # a cell may hold an array

    def getter(self) -> Callable[[int], dict[Any, Any]]:
        columns = self._columns
        return lambda index: {name: column[index] for name, column in columns.items()}

    def list_rows(self) -> Iterable[object]:
        return zip(*(column for _, column in self.source.items() if column.dtype == object), strict=True)

    @property
    def _columns(self) -> dict[Any, Any]:
        # Column by column, since a row of the frame would give integers and floats one dtype.
        return {
            name: column.to_numpy() if _is_numeric(column.dtype) else column.array
            for name, column in self.source.items()
        }

    @cached_property
    def gathers(self) -> bool:
        return all(map(_is_numeric, self.source.dtypes))

    def gather(self, evaluator: Evaluator, path: StreamPath, positions: Positions) -> dict[Any, Any]:
        if (columns := evaluator.memo.get((self, "columns"))) is None:
            columns = evaluator.memo[self, "columns"] = self._columns
        return {name: take_rows(column, positions, evaluator.allocate) for name, column in columns.items()}


def _is_numeric(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biufc" and dtype.isnative


class _PandasValues(Indexed):
    stores_rows = True

    def getter(self) -> Callable[[int], Any]:
        return self.source.iloc.__getitem__  # type: ignore[no-any-return]


class _ArrowRows(Indexed):
    """A number in a column without nulls keeps its dtype. Any other value is a Python object."""

    owns_memory = True

    @cached_property
    def _batches(self) -> tuple[list[Any], NDArray[np.int64]]:
        """The table's pieces and where each begins. To take rows from all at once, Arrow would join them first."""
        batches = self.source.to_batches() if hasattr(self.source, "to_batches") else [self.source]
        return batches, np.cumsum([0, *map(len, batches)])

    @cached_property
    def _numeric(self) -> list[bool]:
        types = sys.modules["pyarrow"].types
        kinds = (types.is_integer, types.is_floating, types.is_boolean)
        return [
            not column.null_count and any(kind(column.type) for kind in kinds)
            for column in self.source.columns
        ]

    @cached_property
    def gathers(self) -> bool:
        return all(self._numeric)

    def gather(self, evaluator: Evaluator, path: StreamPath, positions: Positions) -> dict[str, Any]:
        return self._take(positions)

    def _take(self, positions: Positions) -> dict[str, Any]:
        (batches, starts), places = self._batches, np.asarray(positions, np.int64)
        if len(batches) == 1:
            taken = batches[0].take(places)
        else:
            pieces = np.searchsorted(starts, places, "right") - 1
            parts = [
                batches[piece].take(places[pieces == piece] - starts[piece]) for piece in np.unique(pieces)
            ]
            back = np.argsort(np.argsort(pieces, kind="stable"))
            taken = sys.modules["pyarrow"].Table.from_batches(parts).take(back)
        columns = zip(taken.column_names, taken.columns, self._numeric, strict=True)
        return {
            name: np.asarray(column).copy() if numeric else column.to_pylist()
            for name, column, numeric in columns
        }

    def _rows(self, positions: Sequence[int]) -> list[dict[str, Any]]:
        columns = self._take(positions)
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def getter(self) -> Callable[[int], dict[str, Any]]:
        return lambda index: self._rows([range(len(self.source))[index]])[0]

    def read_in_bulk(
        self, evaluator: Evaluator, key: bytes, names: Sequence[int]
    ) -> list[dict[str, Any]] | None:
        return self._rows(names) if 0 <= min(names) <= max(names) < len(self.source) else None


class _PolarsRows(Indexed):
    owns_memory = True

    def getter(self) -> Callable[[int], dict[str, Any]]:
        return lambda index: self.source.row(index, named=True)


# Each table's module and class, the attribute that names its columns, and its node.
_TABLES: tuple[tuple[str, str, str | None, type[Indexed]], ...] = (
    ("pandas", "DataFrame", "columns", _PandasRows),
    ("pandas", "Series", None, _PandasValues),
    ("pyarrow", "Table", "column_names", _ArrowRows),
    ("pyarrow", "RecordBatch", "column_names", _ArrowRows),
    ("polars", "DataFrame", "columns", _PolarsRows),
)


def table_node(source: Any) -> Indexed | None:
    """The node that reads the rows of `source`, or None if that is no table."""
    for module, name, names, node in _TABLES:
        if isinstance(source, getattr(sys.modules.get(module), name, ())):
            columns = list(getattr(source, names)) if names else []
            if len(set(columns)) < len(columns):
                raise UsageError(
                    f"The table's columns are {columns}, and a row is a dict. Rename the repeated ones."
                )
            return node((), source)
    return None
