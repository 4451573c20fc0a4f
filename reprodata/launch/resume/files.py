"""Keep each position with its checkpoint, through kills, renames and copies. This file does not need numpy.

A position lies in a hidden file beside its checkpoint, and holds the digest of that checkpoint's bytes. The other files
of the same save share it, and find it by their bytes.

The invariant: whenever the process is killed, every whole checkpoint has a position. So one is written before the
checkpoint, under a provisional name and with no digest, and an old one goes only after the new one is in place.
"""

import contextlib
import fnmatch
import inspect
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import xxhash

from reprodata.atomic import atomic_write
from reprodata.errors import StateError
from reprodata.launch.keys import PositionFile
from reprodata.launch.resume import positions
from reprodata.launch.resume.positions import OR_START_AFRESH, Saved

# How much is searched for the position of a checkpoint that another program has moved.
_NEARBY_FOLDERS, _ENTRIES = 200, 50_000


class FoundPosition(NamedTuple):
    """A checkpoint's position."""

    path: Path
    saved: Saved
    # Of the checkpoint.
    digest: str | None


def beside(checkpoint: Path, rank: int = 0) -> Path:
    """Return where a rank's position file for `checkpoint` goes."""
    pattern = PositionFile.NAME_OF_RANK if rank else PositionFile.NAME
    return checkpoint.parent / pattern.format(checkpoint.name, rank)


def provisional(checkpoint: Path, rank: int) -> Path:
    """Return where that position lies while the checkpoint is being written or renamed."""
    return beside(checkpoint.with_name(PositionFile.PROVISIONAL.format(checkpoint.name)), rank)


def is_position_file(name: str) -> bool:
    """Return True for the name of a position file."""
    patterns = (each.format("*", "*") for each in (PositionFile.NAME, PositionFile.NAME_OF_RANK))
    return name.startswith(".") and any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def digest_of_file(path: Path) -> str | None:
    """Return what ties a position to its checkpoint, or None for a folder."""
    if not path.is_file():
        return None
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def changed_at(path: Path) -> int:
    """Return the time of a file's last change, or 0 if there is no such file."""
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0


def write(path: Path, saved: Saved) -> None:
    """Write the whole file or, with an OSError, none of it."""
    with atomic_write(path) as file:
        file.write(positions.encoded(saved))


def vacate(checkpoint: Path, rank: int) -> Path | None:
    """Before the position beside `checkpoint` goes: if another file still needs it, copy it there and return that."""
    with contextlib.suppress(StateError):
        saved = positions.read(beside(checkpoint, rank))
        for name, (digest, time) in saved.files.items():
            other = checkpoint.parent / name
            if other != checkpoint and changed_at(other) == time and not beside(other, rank).exists():
                write(beside(other, rank), saved._replace(checkpoint=digest))
                return beside(other, rank)
    return None


def find(checkpoint: Path, rank: int) -> FoundPosition | None:
    """Return the position that was saved with these very bytes: this rank's if it saved one, or else another's.

    Raises:
        StateError: If the file beside the checkpoint is damaged, or belongs to other bytes.
    """
    digest, stale = digest_of_file(checkpoint), None
    for path in dict.fromkeys((beside(checkpoint, rank), beside(checkpoint))):
        if path.exists():
            if (saved := positions.read(path)).has(digest):
                return _of_rank(FoundPosition(path, saved, digest), rank)
            stale = path
    folder = checkpoint.resolve().parent
    found = (
        _by_bytes(checkpoint, digest, _positions_in(folder))
        or _unfinished(checkpoint, digest, rank)
        or _by_bytes(checkpoint, digest, itertools.chain.from_iterable(map(_positions_in, _nearby(folder))))
    )
    if found is None and stale is not None:
        raise StateError(
            f"{stale} belongs to another checkpoint: {checkpoint.name} has been replaced since. Load another "
            f"checkpoint, {OR_START_AFRESH}"
        )
    return found and _of_rank(found, rank)


def may_have_position(checkpoint: Path) -> bool:
    """Return False if `checkpoint` is plainly none of ours, without reading it."""
    return beside(checkpoint).exists() or any(_positions_in(checkpoint.parent))


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    # The program's own listings are sorted, and so read whole.
    with contextlib.suppress(OSError), inspect.unwrap(os.scandir)(folder) as entries:
        yield from itertools.islice(entries, _ENTRIES)


def _positions_in(folder: Path) -> Iterator[Path]:
    return (Path(entry.path) for entry in _entries(folder) if is_position_file(entry.name))


def _nearby(folder: Path) -> Iterator[Path]:
    """The folders below this one, and unless it is the working folder, its parent and its siblings."""
    tops = [folder] if folder == Path.cwd().resolve() else [folder, folder.parent]
    below = (Path(each.path) for top in tops for each in _entries(top) if each.is_dir(follow_symlinks=False))
    return itertools.islice(itertools.chain(tops[1:], below), _NEARBY_FOLDERS)


def _holding(paths: Iterable[Path], text: str) -> Iterator[tuple[Path, Saved]]:
    for path in paths:
        with contextlib.suppress(OSError, StateError):
            if text.encode() in path.read_bytes():
                yield path, positions.read(path)


def _by_bytes(checkpoint: Path, digest: str | None, paths: Iterable[Path]) -> FoundPosition | None:
    """The lowest rank's position of these bytes. Where several saves wrote them, the file's name has to tell."""
    if digest is None:
        paths = (path for path in paths if path.name.startswith(f".{checkpoint.name}.reprodata-rank"))
    found = [FoundPosition(*each, digest) for each in _holding(paths, digest or "") if each[1].has(digest)]
    found = [each for each in found if checkpoint.name in each.saved.files] or found
    is_one_save = len({each.saved.batches for each in found}) == 1
    return min(found, key=lambda each: (each.saved.rank, each.path)) if is_one_save else None


def _unfinished(checkpoint: Path, digest: str | None, rank: int) -> FoundPosition | None:
    """The position of a checkpoint that was whole when the process was killed, but not digested yet."""
    for path in (provisional(checkpoint, rank), provisional(checkpoint, 0)):
        if path.exists() and (saved := positions.read(path)).replaces not in (None, changed_at(checkpoint)):
            return FoundPosition(path, saved, digest)
    return None


def _of_rank(found: FoundPosition, rank: int) -> FoundPosition:
    """This rank's own position of the same save, if it wrote one beside any file."""
    if found.saved.rank != rank:
        own = (path for path in _positions_in(found.path.parent) if path.name.endswith(f"-rank{rank}.json"))
        for path, saved in _holding(own, found.saved.run):
            is_same_save = (saved.run, saved.batches) == (found.saved.run, found.saved.batches)
            if is_same_save and (saved.run or saved.has(found.digest)):
                return found._replace(path=path, saved=saved)
    return found
