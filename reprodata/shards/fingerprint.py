"""Tell whether a shard file is still the one that was indexed, without fetching it a second time.

Only the bytes count, so a copy on another disk or in a bucket has the same fingerprint. The built-in readers get
their bytes from `fetch`, which records the fingerprint for whoever called them, even through a user's function. The
records are in a context variable, so each thread has its own.
"""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import xxhash

from reprodata.shards import remote, storage
from reprodata.shards.urls import Location, is_url

T = TypeVar("T")
# How many bytes the tail has. This is part of the index's format.
TAIL = 1 << 16


class FileFingerprint(NamedTuple):
    """A file's size, and the XXH3-64 digests of its tail and of all of it. `whole` is empty if it was not read."""

    size: int
    tail: str
    whole: str

    @classmethod
    def of_tail(cls, tail: storage.Tail) -> "FileFingerprint":
        """Return the fingerprint of a file of which at least the last TAIL bytes were read."""
        return cls(tail.size, xxhash.xxh3_64_hexdigest(tail.data[-TAIL:]), "")

    @classmethod
    def parse(cls, text: str) -> "FileFingerprint":
        """Return the fingerprint that an index holds as this text."""
        size, tail, whole = text.split(":")
        return cls(int(size), tail, whole)

    def __str__(self) -> str:
        """Return the text that an index holds. A million strings load much faster than a million tuples."""
        return f"{self.size}:{self.tail}:{self.whole}"

    def change_since(self, indexed: "FileFingerprint") -> str | None:
        """Return how the file differs from the one that was indexed, or None if it does not."""
        if self.size != indexed.size:
            return f"it has {self.size} bytes, and had {indexed.size}"
        if self.tail != indexed.tail or (self.whole and indexed.whole and self.whole != indexed.whole):
            return f"it has other bytes, with the digest {self.whole or self.tail}"
        return None


class Fetch(io.RawIOBase):
    """A shard file's bytes from start to end, which are digested as they pass. `size` is None if it is unknown."""

    def __init__(self, location: Location) -> None:
        self.source, self.size = storage.open_stream(location)
        self._digest, self._count, self._tail = xxhash.xxh3_64(), 0, b""

    def readable(self) -> bool:
        """Return True."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the start of `buffer`, and return how many bytes that took. 0 is the end of the file."""
        data = memoryview(buffer)[: self.source.readinto(buffer)]
        self._digest.update(data)
        self._count += len(data)
        self._tail = (self._tail + data[-TAIL:])[-TAIL:]
        return len(data)

    def finish(self) -> FileFingerprint:
        """Read whatever is left, and return the fingerprint of the whole file."""
        buffer = bytearray(TAIL if self._count == self.size else storage.CHUNK)
        while self.readinto(buffer):
            pass
        return FileFingerprint(self._count, xxhash.xxh3_64_hexdigest(self._tail), self._digest.hexdigest())


_fetched: ContextVar[dict[str, FileFingerprint]] = ContextVar("reprodata.fetched")


@contextlib.contextmanager
def fetch(location: Location) -> Iterator[Fetch]:
    """Open a shard file, and record its fingerprint when the block ends."""
    stream = Fetch(location)
    with stream.source:
        yield stream
        _fetched.get({})[os.fspath(location)] = stream.finish()


def with_fingerprint(read: Callable[[Any], T], shard: object) -> tuple[T, FileFingerprint | None]:
    """Return `read(shard)` and the file's fingerprint. A folder, or a name that only `read` knows, has none."""
    fingerprints: dict[str, FileFingerprint] = {}
    token = _fetched.set(fingerprints)
    try:
        result = read(shard)
    finally:
        _fetched.reset(token)
    if not isinstance(shard, str | os.PathLike):
        return result, None
    return result, fingerprints.get(os.fspath(shard)) or _fingerprint_again(shard)


def _fingerprint_again(location: Location) -> FileFingerprint | None:
    """Return the fingerprint of a shard file that the user's own code has just read."""
    if is_url(location):
        if remote.knows_protocol(os.fspath(location)) and storage.is_file(location):
            return FileFingerprint.of_tail(storage.read_tail(location, TAIL))
    elif storage.is_file(location):
        # Reading it again is cheap, since the system's page cache still has it.
        with fetch(location) as stream:
            return stream.finish()
    return None
