"""Bytes at a path or a URL. Only a URL needs fsspec."""

import contextlib
import fnmatch
import glob
import os
import pathlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from reprodata.atomic import atomic_write
from reprodata.errors import UsageError, optional

Location = str | os.PathLike[str]


class Tail(NamedTuple):
    """The size of a file, and its last bytes."""

    size: int
    data: bytes


def is_url(location: Location) -> bool:
    """Whether it has a protocol, as in `s3://`."""
    return "://" in os.fspath(location)


def without_query(location: Location) -> str:
    """The location as text, less the query of a web address, which may be a signature that changes daily."""
    text = os.fspath(location)
    return text.partition("?")[0] if text.startswith(("http://", "https://")) else text


def _remote(url: Location) -> tuple[Any, str]:
    """The file system of a URL, and the path in it. It is looked up anew each time, as it may not cross a fork."""
    return optional("fsspec", "fsspec", "A URL").url_to_fs(os.fspath(url))  # type: ignore[no-any-return]


def matching(pattern: Location) -> list[str]:
    """The files that match a glob pattern, sorted alike on every platform."""
    text = os.fspath(pattern)
    if not (paths := _matching_urls(text) if is_url(text) else _matching_paths(text)):
        raise UsageError(f"No file matches {text!r}. Check the folder and pattern, as in 'data/**/*.jpg'.")
    return sorted(paths, key=lambda path: path.replace(os.sep, "/"))


def _matching_paths(pattern: str) -> set[str]:
    folder, wanted = os.path.split(pattern)
    if glob.has_magic(folder) or not glob.has_magic(wanted) or wanted == "**":
        return {path for path in glob.glob(pattern, recursive=True) if os.path.isfile(path)}
    # One folder's listing says which entries are files. To ask for each would take five times as long.
    with contextlib.suppress(OSError), os.scandir(folder or os.curdir) as entries:
        names = [
            each.name for each in entries if _is_file(each) and (each.name[0] != "." or wanted[0] == ".")
        ]
        prefix = os.path.join(folder, "")
        return {prefix + name for name in fnmatch.filter(names, wanted)}
    return set()


def _is_file(entry: os.DirEntry[str]) -> bool:
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()  # a bad link must not raise


def _matching_urls(pattern: str) -> set[str]:
    system, path = _remote(pattern)
    names = [name for name, details in system.glob(path, detail=True).items() if details["type"] == "file"]
    # In a chain such as simplecache::s3://bucket/*.tar, the first link with a path is the one that was listed.
    links = pattern.split("::")
    listed = next(number for number, link in enumerate(links) if is_url(link))
    protocol = links[listed].partition("://")[0]
    urls = (name if is_url(name) else f"{protocol}://{name}" for name in names)
    return {"::".join([*links[:listed], url, *links[listed + 1 :]]) for url in urls}


def is_file(location: Location) -> bool:
    """Whether a file lies there."""
    if not is_url(location):
        return os.path.isfile(location)
    system, path = _remote(location)
    return bool(system.isfile(path))


def read_bytes(location: Location) -> bytes:
    """The whole file, in one request."""
    if not is_url(location):
        return pathlib.Path(location).read_bytes()
    system, path = _remote(location)
    return bytes(system.cat_file(path))


def read_tail(location: Location, amount: int) -> Tail:
    """At most the last `amount` bytes."""
    if is_url(location):
        system, path = _remote(location)
        size = system.size(path)
        if not size:  # the server does not say
            data = read_bytes(location)
            return Tail(len(data), data[-amount:])
        # A web server that knows no ranges sends it all.
        return Tail(size, system.cat_file(path, start=max(size - amount, 0), end=size)[-amount:])
    with open(location, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - amount, 0))
        return Tail(size, file.read())


def write_whole(location: Location, data: bytes) -> None:
    """Write a file so that nobody ever sees half of it."""
    if is_url(location):  # an object store shows an object only once it is complete
        system, path = _remote(location)
        system.pipe_file(path, data)
        return
    with atomic_write(location) as file:
        file.write(data)


@contextlib.contextmanager
def only_writer(location: Location) -> Iterator[None]:
    """Wait until no other process is about to write this file. An object store has no locks."""
    from filelock import FileLock  # here, since it imports asyncio

    with contextlib.nullcontext() if is_url(location) else FileLock(_beside(location, "lock")):
        yield


def _beside(location: Location, suffix: str) -> pathlib.Path:
    """A hidden name, so that no `*` takes it for a part."""
    path = pathlib.Path(location)
    return path.with_name(f".{path.name}.{suffix}")
