"""Open a shard file as a stream of decompressed bytes, and refuse one that memory cannot hold.

Readers consume the stream piece by piece, so the file's bytes are never in memory beside what is made of them.
"""

import contextlib
import functools
import importlib
import io
import os
import pathlib
import re
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeVar

from reprodata.errors import optional
from reprodata.shards import storage, urls
from reprodata.shards.faults import StorageError, retrying
from reprodata.shards.fingerprint import fetch
from reprodata.shards.urls import Location

T = TypeVar("T")

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
# Each format's first bytes. No tar file and no JSON text begins with any of them.
_CODECS = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "lzma": re.compile(rb"\xfd7zXZ\x00"),
    _ZSTD: re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
}
_SUFFIXES = {".gz": "gzip", ".tgz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": _ZSTD, ".zstd": _ZSTD}
_HEAD = 16
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Rows(Sequence[Any]):
    """Samples that are made only when asked for, as Python objects take many times the memory of their file."""

    def __init__(self, count: int, make: Callable[[int], Any]) -> None:
        self._numbers, self._make = range(count), make

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self._make(number) for number in self._numbers[index]]
        return self._make(self._numbers[index])


@functools.cache
def largest_size() -> int:
    """Return the most bytes that an open shard file may take: half of the memory, since a worker keeps at least two."""
    limits = [sys.maxsize]
    if sys.platform != "win32":
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(pathlib.Path(path).read_text()))
    return min(limits) // 2


def check_size(size: int) -> None:
    """Refuse a shard file that is known to need this many bytes, if that is too many."""
    if size > largest_size():
        raise too_large(
            f"it needs over {largest_size() / 1e6:,.0f} MB, which is half of this machine's memory"
        )


def too_large(reason: str) -> StorageError:
    """Return the error for a shard file that does not fit in memory."""
    return StorageError(
        f"{reason}. A shard file is held whole, so split it into files of 10 to 200 MB. Or read it as a stream, "
        "with rd.Pipeline and a generator function."
    )


class _Decoded(io.RawIOBase):
    """A stream that has peeked at its first bytes, and that raises once it has given more than memory may hold."""

    def __init__(self, source: Any) -> None:
        self._source, self._count = source, 0
        self.head = b""
        while len(self.head) < _HEAD and (more := source.read(_HEAD - len(self.head))):
            self.head += more

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._count < len(self.head):
            data = self.head[self._count :][: len(buffer)]
            buffer[: len(data)] = data
            count = len(data)
        else:
            count = self._source.readinto(memoryview(buffer)[: storage.CHUNK])
        self._count += count
        check_size(self._count)
        return count


def _codec(stream: _Decoded, suffix: str) -> ModuleType | None:
    """Return the module that decompresses a stream, by its first bytes or else by `suffix`. None if it is plain."""
    found = (name for name, start in _CODECS.items() if start.match(stream.head))
    name = next(found, _SUFFIXES.get(suffix) if stream.head else None)
    if name == _ZSTD:
        return optional(name, "zstd", "A .zst file")
    return importlib.import_module(name) if name else None


def read_decoded(location: Location, parse: Callable[[io.BufferedReader], T]) -> T:
    """Return `parse` of a shard file's decompressed bytes. A transient fault starts it again.

    The first bytes say whether the file is compressed, since webdataset writes gzip into `.tar` files. The name is
    believed only of a local file, since a web server may decompress a `.gz` file on the way.
    """
    suffix = "" if urls.is_url(str(location)) else os.path.splitext(location)[1].lower()

    def attempt() -> T:
        with fetch(location) as source:
            check_size(source.size or 0)
            stream = _Decoded(source)
            # A server may put its own compression round a compressed file.
            for hint in (suffix, ""):
                if codec := _codec(stream, hint):
                    stream = _Decoded(codec.open(io.BufferedReader(stream, storage.CHUNK)))
            return parse(io.BufferedReader(stream, storage.CHUNK))

    return retrying(attempt)
