"""Read many rows of a source in one call, where that gives exactly what single reads give."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reprodata.pipeline.collate import Allocate
from reprodata.pipeline.permutation import Positions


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


def has_known_getitems(source: Any) -> bool:
    """Whether `source` is of a library's class whose `__getitems__` gives exactly what single reads give."""
    if type(source) is getattr(sys.modules.get("torch.utils.data"), "Subset", None):
        return has_known_getitems(source.dataset)
    # Hugging Face formats or transforms a batch as a whole: it may pad to the longest row, or widen a dtype.
    return (
        type(source) is getattr(sys.modules.get("datasets"), "Dataset", None)
        and source.format["type"] is None
    )
