"""What a run says on standard error."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from reprodata.launch.seeding.history import SHUFFLE
from reprodata.topology import Topology

if TYPE_CHECKING:
    from reprodata.launch.loader import Loader
    from reprodata.seed import Seed

_MOST_GAPS = 10


def write(lines: Iterable[str], topology: Topology) -> None:
    """Print them, unless the program has closed its standard error."""
    prefix = f"reprodata, rank {topology.process_rank}" if topology.process_count > 1 else "reprodata"
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write("".join(f"{prefix}: {line}\n" for line in lines))
        sys.stderr.flush()


def counted(number: int, one: str, several: str) -> str:
    """Return the number with its noun, as in `2 files`."""
    return f"{number} {one if number == 1 else several}"


def _describe(loaders: list[Loader], run_seed: Seed) -> str:
    first, last = loaders[0], loaders[-1]
    names = first.name if first is last else f"{first.name} to #{last.number}"
    batches = counted(sum(loader.batches for loader in loaders), "batch", "batches")
    if last.joined and not any(loader.batches for loader in loaders):
        batches = f"read with {last.joined.name}"
    how = _seed_of(last, run_seed) if all(loader.covered for loader in loaders) else "not covered"
    return f"{first.kind} {names}: {batches}, {how}."


def _seed_of(loader: Loader, run_seed: Seed) -> object:
    """The seed of its latest loop's order."""
    key = loader.streams.keys.get(SHUFFLE)
    return loader.seed if key is None else run_seed.child(*key.seed)


def _repeats(loaders: list[Loader]) -> list[str]:
    return [
        f"{loader.name} repeated its order in {counted(loader.repeats, 'loop', 'loops')}, as it does under `python`, "
        f"since its shuffle starts again at {loader.repeated_at}."
        for loader in loaders
        if loader.repeated_at
    ]


def of_loaders(loaders: list[Loader], run_seed: Callable[[], Seed]) -> list[str]:
    """Return a closing line for the loaders of each place that were read, and for those that repeated an epoch."""
    groups: dict[object, list[Loader]] = {}
    for loader in loaders:
        if loader.loops:
            groups.setdefault((loader.kind, loader.origin), []).append(loader)
    return [_describe(group, run_seed()) for group in groups.values()] + _repeats(loaders)[:_MOST_GAPS]


def of_positions(written: int, advice: str | None) -> list[str]:
    """Return the closing lines for checkpoints."""
    saved = f"Saved the position beside {counted(written, 'file', 'files')}." if written else None
    return [line for line in (saved, advice) if line]


def of_gaps(gaps: list[str]) -> list[str]:
    """Return the closing lines for what was not covered."""
    lines = [f"Not covered: {gap}" for gap in gaps[:_MOST_GAPS]]
    if len(gaps) > _MOST_GAPS:
        lines.append(f"Not covered: {len(gaps) - _MOST_GAPS} more.")
    return lines
