"""Read and write bytes at a path or a URL. Only a URL needs fsspec. All but `open_stream` retry transient faults."""

import contextlib
import io
import os
import pathlib
from collections.abc import Iterator
from typing import NamedTuple

from reprodata.atomic import atomic_write
from reprodata.shards import remote
from reprodata.shards.faults import retrying
from reprodata.shards.urls import Location, is_url

CHUNK = 1 << 20


class Tail(NamedTuple):
    """The size of a file, and its last bytes."""

    size: int
    data: bytes


def open_stream(location: Location) -> tuple[io.RawIOBase, int | None]:
    """Open a file for reading from start to end. Return it with its size, if that is known."""
    if is_url(location):
        download = remote.Download(os.fspath(location))
        return download, download.size
    file = io.FileIO(os.fspath(location))
    return file, os.fstat(file.fileno()).st_size


def is_file(location: Location) -> bool:
    """Return True if there is a file at `location`. Raise if the storage gives no answer."""
    if not is_url(location):
        return os.path.isfile(location)
    try:
        return bool(retrying(lambda: remote.details(os.fspath(location)))["type"] == "file")
    except FileNotFoundError:
        return False


def read_bytes(location: Location) -> bytes:
    """Return the whole file."""

    def read() -> bytes:
        with open_stream(location)[0] as stream:
            return b"".join(iter(lambda: stream.read(CHUNK), b""))

    return retrying(read)


def read_tail(location: Location, amount: int) -> Tail:
    """Return a file's size and at most its last `amount` bytes."""
    if not is_url(location):
        with open(location, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - amount, 0))
            return Tail(size, file.read())
    url = os.fspath(location)
    if size := retrying(lambda: remote.details(url))["size"]:
        return Tail(size, retrying(lambda: remote.read_range(url, max(size - amount, 0), size))[-amount:])
    data = read_bytes(url)
    return Tail(len(data), data[-amount:])


def write_whole(location: Location, data: bytes) -> None:
    """Write a file so that nobody ever sees half of it."""
    if is_url(location):
        retrying(lambda: remote.write(os.fspath(location), data))
        return
    with atomic_write(location) as file:
        file.write(data)


@contextlib.contextmanager
def only_writer(location: Location) -> Iterator[None]:
    """Hold a lock against other writers of a local file. An object store has no locks."""
    # Imported here, since it imports asyncio.
    from filelock import FileLock

    # A hidden name, so that no `*` takes it for a shard file.
    path = pathlib.Path(location)
    with contextlib.nullcontext() if is_url(location) else FileLock(path.with_name(f".{path.name}.lock")):
        yield
