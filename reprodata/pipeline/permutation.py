"""Seeded permutations in little memory, built from raw bits so that no numpy release can change them.

A small one is made whole, by sorting random keys. A large one is a Feistel network over the smallest square that
holds it: a position that lands outside is sent through again until it is inside (cycle walking).
"""

import functools
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reprodata.seed import hashed, raw_bits

Positions = Sequence[int] | NDArray[np.int64]

# A Feistel network is measurably biased on few elements, and sorting random keys is not.
_LARGEST_SORTED = 4096
_ROUNDS = 8
_MASK = (1 << 64) - 1
# Positions are permuted in blocks of this many. Batches ask for one range after another, and numpy's calls cost more
# than its arithmetic.
_BLOCK = 8192
# Fewer positions than this are quicker without numpy.
_FEW = 24
# Up to this width, each round's function is worked out beforehand.
_WIDEST_PRECOMPUTED = 1 << 14


def permute(path: bytes, size: int, positions: Positions) -> list[int]:
    """Return where the permutation of range(size) that `path` names sends each position."""
    if size <= _LARGEST_SORTED:
        order = whole_permutation(path, size)
        return [order[position] for position in positions]
    if len(positions) < _FEW and not _is_run(positions):
        network = _network(path, size)
        return [network.one(int(position)) for position in positions]
    return permute_array(path, size, positions).tolist()  # type: ignore[no-any-return]


def permute_array(path: bytes, size: int, positions: Positions) -> NDArray[np.int64]:
    """Return the result of `permute` as an array, which must not be written to."""
    if isinstance(positions, range) and _is_run(positions):
        block, start = divmod(positions.start, _BLOCK)
        places = _block(path, size, block)[start : start + len(positions)]
        if len(places) < len(positions):
            return np.concatenate([places, permute_array(path, size, positions[len(places) :])])
        return places
    indices = np.asarray(positions, np.int64)
    return _block(path, size, 0)[indices] if size <= _BLOCK else _network(path, size).many(indices)


def _is_run(positions: Positions) -> bool:
    return type(positions) is range and positions.step == 1


@functools.lru_cache(maxsize=32)
def _block(path: bytes, size: int, block: int) -> NDArray[np.int64]:
    if size <= _LARGEST_SORTED:
        return np.array(whole_permutation(path, size), np.int64)
    return _network(path, size).many(
        np.arange(block * _BLOCK, min((block + 1) * _BLOCK, size), dtype=np.int64)
    )


@functools.lru_cache(maxsize=32)
def whole_permutation(path: bytes, size: int) -> list[int]:
    """Return the whole permutation, by sorting random keys."""
    order: list[int] = np.argsort(raw_bits(path).random_raw(size), kind="stable").tolist()
    return order


def _mix(right: Any, key: Any, width: Any) -> Any:
    """One round's function, of an int or a uint64 array. The multipliers are SplitMix64's."""
    mixed = ((right ^ key) * 0xBF58476D1CE4E5B9) & _MASK
    mixed = ((mixed ^ (mixed >> 31)) * 0x94D049BB133111EB) & _MASK
    return (mixed >> 8) % width


class _Network:
    def __init__(self, path: bytes, size: int) -> None:
        self.size, self.width = size, math.isqrt(size - 1) + 1
        self.keys = struct.unpack(f"<{_ROUNDS}Q", hashed(path, 8 * _ROUNDS))

    def one(self, place: int) -> int:
        while True:
            left, right = divmod(place, self.width)
            for key in self.keys:
                left, right = right, (left + _mix(right, key, self.width)) % self.width
            if (place := left * self.width + right) < self.size:
                return place

    @functools.cached_property
    def _round_outputs(self) -> NDArray[np.uint32]:
        rights, keys = np.arange(self.width, dtype=np.uint64), np.array(self.keys, np.uint64)
        return _mix(rights, keys[:, None], np.uint64(self.width)).astype(np.uint32)  # type: ignore[no-any-return]

    def many(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        precomputed = self.width <= _WIDEST_PRECOMPUTED
        dtype: Any = np.uint32 if precomputed else np.uint64
        width, values = dtype(self.width), positions.astype(dtype)
        left = values // width
        right = values - left * width
        for number, key in enumerate(self.keys):
            left += self._round_outputs[number].take(right) if precomputed else _mix(right, dtype(key), width)
            # The minimum is `left % width`, since the unsigned difference wraps round when left < width.
            left, right = right, np.minimum(left, left - width)
        places: NDArray[np.int64] = (left * width + right).astype(np.int64)
        if len(outside := np.flatnonzero(places >= self.size)) >= _FEW // 4:
            places[outside] = self.many(places[outside])
        else:
            places[outside] = [self.one(place) for place in places[outside].tolist()]
        return places


_network = functools.lru_cache(maxsize=16)(_Network)
