"""Paddle's, MindSpore's and PyTorch's tensors, whichever of them the program has imported."""

import functools
from typing import Any

from numpy.typing import NDArray

from reprodata.registry import WITH_TENSORS, Generators, Reduced, generators


@functools.lru_cache(maxsize=1024)
def _table_of(kind: type) -> Generators | None:
    packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    tables = (generators(name) for name in WITH_TENSORS if name in packages)
    return next((each for each in tables if issubclass(kind, each.Tensor)), None)


def _table(tensor: object) -> Generators:
    found = _table_of(type(tensor))  # type: ignore[arg-type]
    assert found is not None, "ask is_tensor first"
    return found


def is_tensor(value: object) -> bool:
    """Whether `value` is a framework's tensor or parameter."""
    return _table_of(type(value)) is not None  # type: ignore[arg-type]


def to_numpy(tensor: object) -> NDArray[Any]:
    """Its values, which may share its memory. bfloat16, which numpy lacks, becomes float32 with no loss."""
    return _table(tensor).to_numpy(tensor)


def is_bfloat16(tensor: object) -> bool:
    """Whether `to_numpy` widens it."""
    return _table(tensor).is_bfloat16(tensor)


def copy_tensor(tensor: object) -> object:
    """A tensor with the same values, dtype, place and need for a gradient, in memory of its own.

    On the CPU this uses none of the framework's threads, which a forked child would wait for in vain.
    """
    return _table(tensor).copy_tensor(tensor)


def reduce_tensor(value: object) -> Reduced | None:
    """For a pickler's `reducer_override`: how to pickle `value`, or None if it needs no help."""
    return _table(value).reduce_tensor(value) if is_tensor(value) else None
