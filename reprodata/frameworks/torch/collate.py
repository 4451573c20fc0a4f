"""PyTorch's default collate, with each array copied once: from its sample into the memory that the batch travels in."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from reprodata.frameworks.torch import private
from reprodata.pipeline.collate import Allocate, Collator
from reprodata.pipeline.copying import IMMUTABLE, snapshot

# The dtypes that both libraries have.
_DTYPES = {
    np.dtype(name): getattr(torch, name)
    for name in ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
}
_OF_TENSORS = frozenset(_DTYPES.values())


class _Column:
    """One field of the batch. It stands in each sample for that sample's array, once it has a copy of it."""

    def __init__(self, first: NDArray[Any], count: int, allocate: Allocate) -> None:
        self.shape, self.dtype = first.shape, first.dtype
        self.rows, self.filled = allocate((count, *first.shape), first.dtype), 0

    @staticmethod
    def collate(values: Any, *, collate_fn_map: object) -> Any:
        """PyTorch calls this for the field. If some arrays did not fit, it gets them all, and promotes or raises."""
        column = values[0]
        rows = torch.from_numpy(column.rows[: column.filled])
        if column.filled == len(values):
            return rows
        copies = iter(rows)
        return torch.stack([next(copies) if each is column else torch.as_tensor(each) for each in values])


def _array_of(value: Any) -> NDArray[Any] | None:
    if type(value) is np.ndarray:
        return value if value.dtype in _DTYPES else None
    if type(value) is not torch.Tensor or value.requires_grad or value.dtype not in _OF_TENSORS:
        return None
    is_plain = value.is_cpu and value.layout is torch.strided and not (value.is_nested or value.is_neg())
    return value.numpy() if is_plain else None


def _stacked(tensors: Any, *, collate_fn_map: object) -> Any:
    """In a worker PyTorch would stack into shared memory of its own."""
    if tensors[0].is_nested or tensors[0].layout is not torch.strided:
        return private.STOCK_FUNCTIONS[0](tensors)
    return torch.stack(tensors)


class _Batch:
    """The samples so far, with a `_Column` in place of each array at their top level."""

    def __init__(self, count: int, allocate: Allocate) -> None:
        self._count, self._allocate = count, allocate
        self._columns: dict[object, _Column] = {}
        self._samples: list[Any] = []
        functions = private.collate_functions
        # The program may have registered a collate of its own for arrays.
        self._stacks = (functions[torch.Tensor], functions[np.ndarray]) == private.STOCK_FUNCTIONS

    def _kept(self, key: object, value: Any) -> Any:
        if type(value) in IMMUTABLE:
            return value
        if self._stacks and (array := _array_of(value)) is not None:
            if not self._samples:
                self._columns[key] = _Column(array, self._count, self._allocate)
            if (
                (column := self._columns.get(key))
                and array.shape == column.shape
                and array.dtype == column.dtype
            ):
                column.rows[column.filled] = array
                column.filled += 1
                return column
        return snapshot(value)

    def put(self, row: int, value: Any) -> None:
        if type(value) is tuple or type(value) is list:
            self._samples.append(type(value)([self._kept(key, each) for key, each in enumerate(value)]))
        elif type(value) is dict:
            self._samples.append({key: self._kept(key, each) for key, each in value.items()})
        else:
            self._samples.append(self._kept(..., value))

    def targets(self) -> None:
        return None

    def done(self, count: int) -> Any:
        ours = {torch.Tensor: _stacked, _Column: _Column.collate} if self._stacks else {}
        return private.collate_by(self._samples, collate_fn_map=private.collate_functions | ours)


class DefaultCollate(Collator):
    """Gives what `default_collate` gives. That still builds the batch, and finds the arrays already stacked."""

    def column(self, first: Any, count: int, field: str, allocate: Allocate) -> _Batch:
        """Return room for `count` samples."""
        return _Batch(count, allocate)
