"""What a run says on standard error."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from reprodata.launch.seeding.streams import SHUFFLE
from reprodata.topology import Topology

if TYPE_CHECKING:
    from reprodata.launch.loader import Loader
    from reprodata.launch.session import Session

_MOST_GAPS = 10


def write(lines: Iterable[str], topology: Topology) -> None:
    """Print them, unless the program has closed its standard error."""
    prefix = f"reprodata, rank {topology.process_rank}" if topology.process_count > 1 else "reprodata"
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write("".join(f"{prefix}: {line}\n" for line in lines))
        sys.stderr.flush()


def _count(number: int, one: str, several: str) -> str:
    return f"{number} {one if number == 1 else several}"


def _describe(loaders: list[Loader]) -> str:
    first, last = loaders[0], loaders[-1]
    names = first.name if first is last else f"{first.name} to #{last.number}"
    batches = _count(sum(loader.batches for loader in loaders), "batch", "batches")
    if last.joined and not any(loader.batches for loader in loaders):
        batches = f"read with {last.joined.name}"
    how = _seed_of(last) if all(loader.covered for loader in loaders) else "not covered"
    return f"{first.kind} {names}: {batches}, {how}."


def _seed_of(loader: Loader) -> object:
    """The seed of its latest loop's order."""
    key = loader.streams.keys.get(SHUFFLE)
    return loader.seed if key is None else loader.session.keying.seed_of(key)


def _repeats(loaders: list[Loader]) -> list[str]:
    return [
        f"{loader.name} repeated its order in {_count(loader.repeats, 'loop', 'loops')}, as it does under `python`, "
        f"since its shuffle starts again at {loader.repeated_at}."
        for loader in loaders
        if loader.repeated_at
    ]


def closing_lines(session: Session) -> list[str]:
    """Each loader that was read, the files, and whatever was not covered."""
    groups: dict[object, list[Loader]] = {}
    for loader in session.loaders:
        if loader.loops:
            groups.setdefault((loader.kind, loader.origin), []).append(loader)
    lines = [_describe(loaders) for loaders in groups.values()]
    lines += _repeats(session.loaders)[:_MOST_GAPS]
    if not lines and session.options.first_pid == os.getpid():
        lines.append("This process read no loader that reprodata knows. Its global generators were seeded.")
    if session.recording and lines:
        path = session.recording.path
        lines.append(f"Recorded to {path}." if path else "There were no batches to record.")
    if checkpoints := vars(session).get("checkpoints"):
        if checkpoints.written:
            lines.append(f"Saved the position beside {_count(checkpoints.written, 'file', 'files')}.")
        if checkpoints.unused:
            lines.append(f"The data started afresh. Pass --resume to go on from {checkpoints.unused}.")
    gaps = list(session.gaps)
    lines += [f"Not covered: {gap}" for gap in gaps[:_MOST_GAPS]]
    return lines + [f"Not covered: {len(gaps) - _MOST_GAPS} more."] * (len(gaps) > _MOST_GAPS)
