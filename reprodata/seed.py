"""Derive streams from a path. Every byte here is a stored format: see docs/guarantee.md."""

import random
import struct
from typing import Any

import numpy as np
from numpy.random import PCG64DXSM, Generator
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import DTypeLike, NDArray
from xxhash import xxh3_128_digest

from reprodata.errors import UsageError, whole
from reprodata.keys import PartType, Stream, Text

Part = int | str | bytes
TWISTER_WORDS = 624

_WORD = np.dtype(np.uint64)
_header = struct.Struct("<cI").pack
pack_index = struct.Struct("<cIq").pack  # pack_index(PartType.INTEGER, 8, n) is encode(n) for the hot paths


def encode(*parts: Part) -> bytes:
    """Give each part a type byte and a length, so that no two paths read alike."""
    path = b""
    for part in parts:
        if isinstance(part, int):
            if part.bit_length() < 64:
                path += pack_index(PartType.INTEGER, 8, part)
                continue
            kind, payload = (
                PartType.INTEGER,
                part.to_bytes(8 * (part.bit_length() // 64 + 1), "little", signed=True),
            )
        elif isinstance(part, str):
            kind, payload = PartType.STRING, part.encode("utf-8", "surrogatepass")
        else:
            kind, payload = PartType.BYTES, part
        path += _header(kind, len(payload)) + payload
    return path


def tag(word: str, *parts: Part) -> bytes:
    """A step that the library adds to a path. Its type byte keeps it apart from any `Seed.child`."""
    return _header(PartType.WORD, len(word)) + word.encode() + encode(*parts)


GENERATOR, LEGACY, PYTHON, INTEGER = map(
    tag, (Stream.GENERATOR, Stream.LEGACY, Stream.PYTHON, Stream.INTEGER)
)


def hashed(path: bytes, size: int) -> bytes:
    """`size` bytes that stand for `path`: its hash, then the hash of that, and so on."""
    data = block = xxh3_128_digest(path)
    while len(data) < size:
        block = xxh3_128_digest(block)
        data += block
    return data[:size]


def integer(path: bytes, bits: int) -> int:
    """The number below 2**bits that stands for `path`."""
    return int.from_bytes(hashed(path, (bits + 7) // 8), "little") & ((1 << bits) - 1)


class Entropy(ISpawnableSeedSequence):
    """Seeds a numpy bit generator from a path, without the cost of a SeedSequence."""

    spawned = 0

    def __init__(self, path: bytes) -> None:
        self.path = path

    def generate_state(self, n_words: int, dtype: DTypeLike = np.uint32) -> NDArray[np.unsignedinteger[Any]]:
        """The words that a bit generator starts from."""
        if n_words == 4 and dtype is np.uint64:  # each sample's Generator: hashed(path, 32), without its loop
            block = xxh3_128_digest(self.path)
            return np.frombuffer(block + xxh3_128_digest(block), _WORD)
        return np.frombuffer(hashed(self.path, n_words * np.dtype(dtype).itemsize), dtype)

    def spawn(self, n_children: int) -> list[Any]:
        """The entropy of the next children."""
        first, self.spawned = self.spawned, self.spawned + n_children
        return [Entropy(self.path + tag(Stream.SPAWN, n)) for n in range(first, self.spawned)]


def generator(path: bytes) -> np.random.Generator:
    """A new Generator at the start of the stream of `path`."""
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
    """A root seed and a path below it. Different paths give unrelated streams.

    Args:
        seed: Any integer from 0, or another Seed.

    Raises:
        UsageError: If `seed` is anything else.

    Example:
        >>> seed = rd.Seed(2020)
        >>> seed.child("init").generator().random() == seed.child("init").generator().random()
        True
    """

    __slots__ = ("parts", "path")

    def __init__(self, seed: "int | np.integer[Any] | Seed") -> None:
        self.parts: tuple[Part, ...] = seed.parts if isinstance(seed, Seed) else (whole("seed", seed),)
        self.path: bytes = seed.path if isinstance(seed, Seed) else encode(*self.parts)

    def child(self, *parts: "int | np.integer[Any] | str | bytes") -> "Seed":
        """The seed at `parts` below this one. `child(a, b)` equals `child(a).child(b)`.

        Args:
            parts: Integers, strings or bytes that name the child.

        Raises:
            UsageError: If a part has another type.

        Example:
            >>> rd.Seed(2020).child("fold", 3)
            Seed(2020).child('fold', 3)
        """
        child = object.__new__(Seed)
        child.parts, child.path = self.parts, self.path
        for part in parts:
            part = part if type(part) is int else _part(part)
            child.parts += (part,)
            child.path += encode(part)
        return child

    def generator(self) -> np.random.Generator:
        """A new numpy Generator at the start of this seed's stream."""
        return generator(self.path)

    def random_state(self) -> np.random.RandomState:
        """A new numpy RandomState, whose methods numpy never changes."""
        path = self.path + LEGACY
        bits = np.random.MT19937(Entropy(path))  # type: ignore[arg-type]
        key = raw_bits(path).random_raw(TWISTER_WORDS // 2).view(np.uint32)
        bits.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": 0}}
        return np.random.RandomState(bits)

    def python(self) -> random.Random:
        """A new generator of the standard library."""
        return random.Random(integer(self.path + PYTHON, 256))

    def integer(self, bits: int = 32) -> int:
        """A number below 2**bits, to seed what takes only a number.

        Args:
            bits: Its greatest width, at least 1.

        Example:
            >>> rd.Seed(2020).integer(8) < 256
            True
        """
        return integer(self.path + INTEGER, whole("bits", bits, 1))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Seed) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)

    def __repr__(self) -> str:
        return seed_text(self)


SeedLike = int | np.integer[Any] | Seed


def seed_text(seed: Seed) -> str:
    """`seed` as a state holds it."""
    root, *below = map(repr, seed.parts)
    return Text.SEED.format(root) + (Text.SEED_CHILD.format(Text.COMMA.join(below)) if below else "")
