"""Say how two fields differ."""

from collections.abc import Sequence

import numpy as np

from reprodata.digest import Field


def summary(dtype: str, shape: Sequence[int]) -> str:
    """Such as "float32 of shape (2, 3)"."""
    return f"{dtype} of shape {tuple(shape)}" if shape else dtype


def first_difference(one: Field, other: Field) -> tuple[tuple[int, ...] | None, tuple[str, str]]:
    """The first element that differs and its two values, or else both shapes."""
    a, b = one.array, other.array
    if one.dtype == other.dtype and a.shape == b.shape:
        unequal = np.asarray((a != b) & ((a == a) | (b == b)))  # Two NaNs are not a difference.
        if unequal.any():
            index = tuple(int(n) for n in np.unravel_index(unequal.argmax(), a.shape))
            return index or None, (f"{a[index]!s:.80}", f"{b[index]!s:.80}")
    return None, (summary(one.dtype, a.shape), summary(other.dtype, b.shape))
