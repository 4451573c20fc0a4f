"""Read many rows of a source in one call, where that gives exactly what single reads give."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reprodata import reach
from reprodata.digest import digest
from reprodata.pipeline.collate import Allocate
from reprodata.pipeline.permutation import Positions

_COMPARED = 4  # rows of a worker's first bulk read that are read singly too


def is_plain_array(source: object) -> bool:
    """Whether stacking rows of `source` gives an array of its own dtype."""
    if type(source) is not np.ndarray and type(source) is not np.memmap:
        return False
    # A row of one dimension is a scalar, and those are collated by their Python type.
    return (
        source.dtype.kind in "biufc" and source.dtype.isnative
        if source.ndim == 1
        else not source.dtype.hasobject
    )


def take_rows(array: NDArray[Any], positions: Positions, allocate: Allocate) -> NDArray[Any]:
    """A new array in C order that has these rows."""
    if type(positions) is range:
        out = allocate((len(positions), *array.shape[1:]), array.dtype)
        out[...] = array[positions.start : positions.stop : positions.step]
        return out
    if type(array) is np.memmap:
        array = np.asarray(array)
    if not (array.flags.c_contiguous and array.flags.aligned):  # take() would copy all of it first
        return np.ascontiguousarray(array[positions])
    if allocate is np.empty:
        return array.take(positions, 0)
    # With its default mode, take() fills a buffer of its own before `out`.
    return array.take(positions, 0, allocate((len(positions), *array.shape[1:]), array.dtype), "clip")


def offers_getitems(source: object) -> bool:
    """Whether `source` has a `__getitems__` that stands for its `__getitem__`."""
    for cls in type(source).__mro__:
        if "__getitem__" in vars(cls) or "__getitems__" in vars(cls):
            if not callable(vars(cls).get("__getitems__")):
                return False  # a subclass has changed single reads alone
            break
    else:
        return False
    attributes = dict(reach.attributes_of(source))
    # Hugging Face formats or transforms a batch as a whole: it may pad to the longest row, or widen a dtype.
    if attributes.get("_format_type") is not None:
        return False
    inner = attributes.get("dataset")
    return not reach.ask(inner, "__getitems__") or offers_getitems(inner)


def agree(rows: Sequence[Any], names: Sequence[Any], source: Any) -> bool:
    """Whether the first `rows` are what `source` gives for their names one by one."""
    with contextlib.suppress(Exception):
        in_bulk = [
            (type(row), digest(row)) for row in rows[:_COMPARED]
        ]  # before a reused buffer is written again
        return in_bulk == [(type(row), digest(row)) for row in map(source.__getitem__, names[:_COMPARED])]
    return False
