"""Derive streams from a path. Every byte here is a stored format: see docs/guarantee.md."""

import random
import struct
from typing import Any

import numpy as np
from numpy.random import PCG64DXSM, Generator
from numpy.random.bit_generator import ISpawnableSeedSequence
from xxhash import xxh3_128_digest

from reprodata.errors import UsageError, whole

Part = int | str | bytes
TWISTER_WORDS = 624

_WORD = np.dtype(np.uint64)
_header = struct.Struct("<cI").pack
pack_index = struct.Struct("<cIq").pack  # pack_index(b"i", 8, n) is encode(n) for the hot paths


def encode(*parts: Part) -> bytes:
    """Give each part a type byte and a length, so that no two paths read alike."""
    path = b""
    for part in parts:
        if isinstance(part, int):
            if part.bit_length() < 64:
                path += pack_index(b"i", 8, part)
                continue
            kind, payload = b"i", part.to_bytes(8 * (part.bit_length() // 64 + 1), "little", signed=True)
        elif isinstance(part, str):
            kind, payload = b"s", part.encode("utf-8", "surrogatepass")
        else:
            kind, payload = b"b", part
        path += _header(kind, len(payload)) + payload
    return path


def tag(word: str, *parts: Part) -> bytes:
    """A step that the library adds to a path. Its type byte keeps it apart from any `Seed.child`."""
    return _header(b"t", len(word)) + word.encode() + encode(*parts)


GENERATOR, LEGACY, PYTHON, INTEGER = tag("generator"), tag("legacy"), tag("python"), tag("integer")


def hashed(path: bytes, size: int) -> bytes:
    """`size` bytes that stand for `path`: its hash, then the hash of that, and so on."""
    data = block = xxh3_128_digest(path)
    while len(data) < size:
        block = xxh3_128_digest(block)
        data += block
    return data[:size]


def integer(path: bytes, bits: int) -> int:
    return int.from_bytes(hashed(path, (bits + 7) // 8), "little") & ((1 << bits) - 1)


class Entropy(ISpawnableSeedSequence):
    """Seeds a numpy bit generator from a path, without the cost of a SeedSequence."""

    spawned = 0

    def __init__(self, path: bytes) -> None:
        self.path = path

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray[Any, Any]:
        if n_words == 4 and dtype is np.uint64:  # each sample's Generator: hashed(path, 32), without its loop
            block = xxh3_128_digest(self.path)
            return np.frombuffer(block + xxh3_128_digest(block), _WORD)
        return np.frombuffer(hashed(self.path, n_words * np.dtype(dtype).itemsize), dtype)

    def spawn(self, n_children: int) -> list[Any]:
        first, self.spawned = self.spawned, self.spawned + n_children
        return [Entropy(self.path + tag("spawn", n)) for n in range(first, self.spawned)]


def generator(path: bytes) -> np.random.Generator:
    return Generator(PCG64DXSM(Entropy(path + GENERATOR)))  # type: ignore[arg-type]


def raw_bits(path: bytes) -> np.random.SFC64:
    """The SFC64 whose four state words are the hash of `path`. Shuffles and twisters draw on it."""
    bits = np.random.SFC64(Entropy(path))  # type: ignore[arg-type]
    state = bits.state
    state["state"]["state"] = np.frombuffer(hashed(path, 32), "<u8")
    bits.state = state
    return bits


def _part(part: object) -> Part:
    if isinstance(part, str | bytes):
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return int(part)
    raise UsageError(f"A seed's child is named by ints, strings or bytes, not {part!r}. Try str({part!r}).")


class Seed:
    """A root seed and a path below it. Different paths give unrelated streams."""

    __slots__ = ("_parts", "_path")

    def __init__(self, seed: "int | np.integer[Any] | Seed") -> None:
        self._parts: tuple[Part, ...] = seed._parts if isinstance(seed, Seed) else (whole("seed", seed),)
        self._path: bytes = seed._path if isinstance(seed, Seed) else encode(*self._parts)

    def child(self, *parts: "int | np.integer[Any] | str | bytes") -> "Seed":
        """The seed at `parts` below this one. `child(a, b)` equals `child(a).child(b)`."""
        child = object.__new__(Seed)
        child._parts, child._path = self._parts, self._path
        for part in parts:
            part = part if type(part) is int else _part(part)
            child._parts += (part,)
            child._path += encode(part)
        return child

    def generator(self) -> np.random.Generator:
        """A new numpy Generator at the start of this seed's stream."""
        return generator(self._path)

    def random_state(self) -> np.random.RandomState:
        """A new numpy RandomState, whose methods numpy never changes."""
        path = self._path + LEGACY
        bits = np.random.MT19937(Entropy(path))  # type: ignore[arg-type]
        key = raw_bits(path).random_raw(TWISTER_WORDS // 2).view(np.uint32)
        bits.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": 0}}
        return np.random.RandomState(bits)

    def python(self) -> random.Random:
        """A new generator of the standard library."""
        return random.Random(integer(self._path + PYTHON, 256))

    def integer(self, bits: int = 32) -> int:
        """A number below 2**bits, to seed what takes only a number."""
        return integer(self._path + INTEGER, whole("bits", bits, 1))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Seed) and self._path == other._path

    def __hash__(self) -> int:
        return hash(self._path)

    def __repr__(self) -> str:
        root, *below = self._parts
        return f"Seed({root!r})" + (f".child({', '.join(map(repr, below))})" if below else "")


SeedLike = int | np.integer[Any] | Seed
