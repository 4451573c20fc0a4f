"""Which file each process of a run records to, or is matched against."""

import itertools
import os
from pathlib import Path

from reprodata.errors import UsageError
from reprodata.topology import Topology


def _marked(path: Path, mark: str) -> Path:
    return path.with_name(f"{path.stem}.{mark}{path.suffix}")


def of_rank(path: Path, topology: Topology) -> Path:
    """Return this rank's file."""
    return _marked(path, f"rank{topology.process_rank}") if topology.process_count > 1 else path


def any_of(path: Path) -> Path:
    """Return `path`, or if several ranks recorded there, the first one's file."""
    first = _marked(path, "rank0") if path.name else path
    return first if first.exists() and not path.exists() else path


def has_content(path: Path) -> bool:
    """Return True for a file that is not empty."""
    return path.is_file() and path.stat().st_size > 0


def first_free(path: Path) -> Path:
    """Several processes of one rank may read. Each takes the first name that is free."""
    numbered = (_marked(path, str(number)) for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if not has_content(each))


def checked(path: str | os.PathLike[str], topology: Topology, *, goes_on: bool) -> str:
    """Return the absolute path, if a run can record there and lose nothing. A resumed run `goes_on` in its file."""
    full = Path(path).absolute()
    # A launcher's ranks are not known yet. A rank asks only about itself, since the others may have begun.
    taken = of_rank(full, topology) if topology.process_count > 1 else any_of(full)
    if taken.is_dir() or (has_content(taken) and not goes_on):
        raise UsageError(f"{taken} exists. Remove it, or record to another file.")
    if has_content(taken):
        from reprodata.record.recording import Recording

        with taken.open("rb") as file:
            is_utf_16 = b"\0" in file.read(4)
        if Recording(taken).version == 1 or is_utf_16:
            raise UsageError(
                f"A run cannot go on in {taken}, which this release did not write. Record to another file."
            )
    folder = next(parent for parent in full.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write {full}. Record to another folder.")
    return str(full)
