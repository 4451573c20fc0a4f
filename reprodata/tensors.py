"""Handle the tensors of whichever frameworks the program has imported, through their `generators.py`."""

import functools
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from reprodata.registry import WITH_TENSORS, Generators, Reduced, generators, imported


@functools.lru_cache(maxsize=1024)
def _framework_of_class(kind: type) -> Generators | None:
    packages = {str(base.__module__).partition(".")[0] for base in kind.__mro__}
    frameworks = (generators(name) for name in WITH_TENSORS if name in packages)
    return next((each for each in frameworks if issubclass(kind, each.Tensor)), None)


def _framework_of(tensor: object) -> Generators:
    found = _framework_of_class(type(tensor))  # type: ignore[arg-type]
    assert found is not None, "ask is_tensor first"
    return found


def is_tensor(value: object) -> bool:
    """Return True if `value` is a framework's tensor or parameter."""
    return _framework_of_class(type(value)) is not None  # type: ignore[arg-type]


def to_numpy(tensor: object) -> NDArray[Any]:
    """Return a tensor's values, which may share its memory. bfloat16, which numpy lacks, becomes float32."""
    return _framework_of(tensor).to_numpy(tensor)


def is_bfloat16(tensor: object) -> bool:
    """Return True for a bfloat16 tensor, which `to_numpy` widens."""
    return _framework_of(tensor).is_bfloat16(tensor)


def copy_tensor(tensor: object) -> object:
    """Return a tensor with the same values, dtype, place and need for a gradient, in memory of its own.

    On the CPU this uses none of the framework's threads, which a forked child would wait for in vain.
    """
    return _framework_of(tensor).copy_tensor(tensor)


def reduce_tensor(value: object) -> Reduced | None:
    """Return how to pickle `value`, or None if it needs no help. This serves a pickler's `reducer_override`."""
    return _framework_of(value).reduce_tensor(value) if is_tensor(value) else None


def reducers() -> dict[type, Callable[[Any], Any]]:
    """Return a pickler's `dispatch_table` for the imported frameworks' tensors. It is quicker than an override."""
    return {each.Tensor: _reduced for each in imported(WITH_TENSORS).values()}


def _reduced(tensor: object) -> Any:
    return reduce_tensor(tensor) or tensor.__reduce_ex__(5)
