"""Give a worker its own offset in each file that was open before it started.

A fork shares the offset of every inherited descriptor, so one worker's `seek` would move another's `read`. The fork
therefore opens each file again under the same descriptor, at the offset that it had. That is done for every file
that is open for reading only, and for those open for reading and writing that the pipeline's code holds. Any other is
a log, whose writers rely on the shared offset not to overwrite one another.

A worker that is not a fork opens the pipeline's read-only files by name.
"""

import contextlib
import io
import mmap
import os
import pickle
import stat
import sys
import tempfile
from typing import Any, NamedTuple

from reprodata.errors import warn
from reprodata.pipeline.node import Node
from reprodata.scope import reach

if sys.platform != "win32":
    import fcntl

_PYTHON_FILES = io.IOBase | tempfile._TemporaryFileWrapper  # type: ignore[type-arg]  # noqa: SLF001


class OpenFile(NamedTuple):
    """A regular file's descriptor, as it stood just before a fork."""

    descriptor: int
    path: str
    flags: int
    offset: int
    status: os.stat_result


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    # This also opens a file that has been renamed or deleted.
    return f"/proc/self/fd/{descriptor}"


def readable_files() -> list[OpenFile]:
    """The regular files that this process has open for reading, apart from its standard streams."""
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        # One of them was the listing's own.
        with contextlib.suppress(OSError):
            status, flags = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
            if descriptor > 2 and stat.S_ISREG(status.st_mode) and flags & os.O_ACCMODE != os.O_WRONLY:
                offset = os.lseek(descriptor, 0, os.SEEK_CUR)
                found.append(OpenFile(descriptor, _path_of(descriptor), flags, offset, status))
    return found


def _held_descriptors(root: Node) -> set[int]:
    held = set()
    for node in root.walk():
        for _, thing in reach.search(node.user_code(), _PYTHON_FILES, expected=()):
            if issubclass(type(thing), _PYTHON_FILES):
                with contextlib.suppress(Exception):
                    held.add(thing.fileno())
    return held


def separate_offsets(files: list[OpenFile], root: Node) -> None:
    """In a fork: stop sharing offsets with the parent. `files` is what `readable_files` gave there."""
    writable = {file.descriptor for file in files if file.flags & os.O_ACCMODE == os.O_RDWR}
    logs = writable - _held_descriptors(root) if writable else set()
    for file in files:
        if file.descriptor not in logs and _is_still_open(file):
            try:
                _open_again(file)
            except OSError as error:
                warn(
                    f"A worker cannot open an inherited file again ({error}), so all workers share one offset in "
                    "it. If the dataset reads that file, open it in __getitem__."
                )


def _is_still_open(file: OpenFile) -> bool:
    with contextlib.suppress(OSError):
        return os.path.samestat(os.fstat(file.descriptor), file.status)
    return False


def _open_again(file: OpenFile) -> None:
    kept_flags = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | getattr(os, "O_DIRECT", 0)
    own = os.open(file.path, file.flags & kept_flags)
    try:
        os.lseek(own, file.offset, os.SEEK_SET)
        os.dup2(own, file.descriptor, os.get_inheritable(file.descriptor))
    finally:
        os.close(own)


def reduce_file(file: Any) -> tuple[Any, ...] | None:
    """How to pickle a file that `open` gave for reading, or None if `file` is anything else."""
    if type(file) not in (io.TextIOWrapper, io.BufferedReader, io.FileIO) or file.writable():
        return None
    if not (isinstance(file.name, str) and os.path.samestat(os.stat(file.name), os.fstat(file.fileno()))):
        raise pickle.PicklingError(f"the open file {file.name!r} cannot be found by its name")
    options: dict[str, Any] = {"mode": "rb", "buffering": 0 if type(file) is io.FileIO else -1}
    if type(file) is io.TextIOWrapper:
        if type(file.buffer) is not io.BufferedReader or _has_carriage_return(file):
            raise pickle.PicklingError(
                f"{file.name!r} is open as text, and does not say how. Open it as bytes"
            )
        options = {"encoding": file.encoding, "errors": file.errors}
    return _open_at, (os.path.abspath(file.name), options, file.tell())


def _has_carriage_return(file: Any) -> bool:
    """Whether it matters which `newline` the file was opened with, which Python does not tell."""
    if not os.fstat(file.fileno()).st_size:
        return False
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents.find(b"\r") >= 0


def _open_at(path: str, options: dict[str, Any], offset: int) -> Any:
    file = open(path, **options)  # noqa: SIM115
    file.seek(offset)
    return file
