"""Tell whether a part is still the file that was indexed, without fetching it a second time.

Only the bytes count, so a copy on another disk or in a bucket has the same fingerprint. The built-in readers get
their bytes from `fetch`, which notes the fingerprint for whoever called them, even through a user's function. The
notes lie in a context variable, so each thread has its own.
"""

import os
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import xxhash

from reprodata.shards import storage
from reprodata.shards.storage import Location

T = TypeVar("T")
TAIL = 1 << 16  # bytes; a stored format


class Fingerprint(NamedTuple):
    """A file's size, and the XXH3-64 digests of its tail and of all of it."""

    size: int
    tail: str
    whole: str  # empty where only the tail was read

    @classmethod
    def of_tail(cls, tail: storage.Tail) -> "Fingerprint":
        """That of a file of which at least the last TAIL bytes were read."""
        return cls(tail.size, xxhash.xxh3_64_hexdigest(tail.data[-TAIL:]), "")

    def __str__(self) -> str:
        """As an index holds it. A million strings load much faster than a million tuples."""
        return f"{self.size}:{self.tail}:{self.whole}"

    def change_since(self, indexed: str) -> str | None:
        """How the file differs from the one whose fingerprint is in the index, if it does."""
        size, tail, whole = indexed.split(":")
        if self.size != int(size):
            return f"it has {self.size} bytes, and had {size}"
        if self.tail != tail or (self.whole and whole and self.whole != whole):
            return "it has other bytes"
        return None


_fetched: ContextVar[dict[str, Fingerprint]] = ContextVar("reprodata.fetched")


def fetch(location: Location) -> bytes:
    """The bytes of a part."""
    data = storage.read_bytes(location)
    if (notes := _fetched.get(None)) is not None:
        of_tail = Fingerprint.of_tail(storage.Tail(len(data), data))
        notes[os.fspath(location)] = of_tail._replace(whole=xxhash.xxh3_64_hexdigest(data))
    return data


def with_fingerprint(read: Callable[[Any], T], part: object) -> tuple[T, Fingerprint | None]:
    """`read(part)`, and the part's fingerprint. A folder, or a name that only `read` understands, has none."""
    notes: dict[str, Fingerprint] = {}
    token = _fetched.set(notes)
    try:
        result = read(part)
    finally:
        _fetched.reset(token)
    if not isinstance(part, str | os.PathLike):
        return result, None
    return result, notes.get(os.fspath(part)) or _look_at(part)


def _look_at(location: Location) -> Fingerprint | None:
    """The fingerprint of a part that the user's own code has just read."""
    try:
        if not storage.is_file(location):
            return None
    except ValueError:  # a protocol of the user's own
        return None
    fingerprint = Fingerprint.of_tail(storage.read_tail(location, TAIL))
    if storage.is_url(location):
        return fingerprint
    whole = xxhash.xxh3_64()
    with open(location, "rb") as file:  # from the system's cache
        while chunk := file.read(1 << 20):
            whole.update(chunk)
    return fingerprint._replace(whole=whole.hexdigest())
