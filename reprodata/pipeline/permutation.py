"""Seeded permutations in constant memory, built from raw bits so that no numpy release can change them."""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from reprodata.seed import hashed, raw_bits

_TABLE = 4096  # a Feistel network is measurably biased on few elements; sorting random keys is not
_BLOCK = 2048
_ROUNDS = 8
_MASK = (1 << 64) - 1


def permute(path: bytes, size: int, positions: Sequence[int]) -> list[int]:
    """Where the permutation of range(size) that `path` names sends each position."""
    if size <= _TABLE:
        order = table(path, size)
        return [order[position] for position in positions]
    if isinstance(positions, range) and len(positions) > 1 and positions.step == 1:
        block, start = divmod(positions.start, _BLOCK)
        if start + len(positions) <= _BLOCK:
            return _block(path, size, block)[start : start + len(positions)]
    return _compute(path, size, positions)


@functools.lru_cache(maxsize=32)
def _block(path: bytes, size: int, block: int) -> list[int]:
    """Batches ask for one run of positions after another, and numpy's calls cost more than its sums."""
    return _compute(path, size, np.arange(block * _BLOCK, min((block + 1) * _BLOCK, size)))


def _compute(path: bytes, size: int, positions: Any) -> list[int]:
    keys = struct.unpack(f"<{_ROUNDS}Q", hashed(path, 8 * _ROUNDS))
    width = math.isqrt(size - 1) + 1
    if len(positions) < 24:  # too few to pay for numpy's calls
        places = [_feistel(position, keys, width) for position in positions]
    else:
        places = _feistel(
            np.array(positions, np.uint64), np.array(keys, np.uint64), np.uint64(width)
        ).tolist()
    for number, place in enumerate(places):
        while place >= size:  # the square is a little too large: walk on until we are back inside
            place = places[number] = _feistel(place, keys, width)
    return places


@functools.lru_cache(maxsize=32)
def table(path: bytes, size: int) -> list[int]:
    """The whole permutation, by sorting random keys."""
    order: list[int] = np.argsort(raw_bits(path).random_raw(size), kind="stable").tolist()
    return order


def _feistel(value: Any, keys: Any, width: Any) -> Any:
    """A permutation of range(width**2), of one int or a uint64 array. The multipliers are SplitMix64's."""
    left, right = divmod(value, width)
    for key in keys:
        mixed = ((right ^ key) * 0xBF58476D1CE4E5B9) & _MASK
        mixed = ((mixed ^ (mixed >> 31)) * 0x94D049BB133111EB) & _MASK
        left, right = right, (left + (mixed >> 8)) % width
    return left * width + right
