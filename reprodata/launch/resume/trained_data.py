"""A digest of all the data that a run has had, so that two checkpoints can be compared.

Each loader has a running digest of its batches. Those of one chain are added up, as numbers. A loader that a resumed
program makes again carries its own, and the sum of all others is carried in the position.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reprodata.errors import UsageError
from reprodata.launch.progress import Mark
from reprodata.launch.resume import files, positions
from reprodata.launch.resume.positions import Saved


class Total(NamedTuple):
    """The batches of some loaders."""

    batches: int = 0
    digest: int = 0
    is_complete: bool = True
    # Whether optimizer steps were seen to use them.
    was_trained_on: bool = False

    @classmethod
    def of(cls, mark: Mark, was_trained_on: bool) -> "Total":
        """Return that of one loader."""
        return cls(mark.step, int(mark.data or "0", 16), mark.is_data_complete, was_trained_on)

    def plus(self, other: "Total") -> "Total":
        """Return that of the loaders of both."""
        return Total(
            self.batches + other.batches,
            (self.digest + other.digest) % (1 << 64),
            self.is_complete and other.is_complete,
            self.was_trained_on or other.was_trained_on,
        )


def added(totals: Mapping[str, Any], more: Iterable[tuple[str, Total]]) -> dict[str, Total]:
    """Return `totals` by chain, with `more`. What is trained on is kept apart from the rest of its chain."""
    result = {key: Total(*each) for key, each in totals.items()}
    for chain, total in more:
        key = f"{chain} trained" if total.was_trained_on else chain
        result[key] = result.get(key, Total()).plus(total)
    return result


def position_of(checkpoint: Path) -> Saved | None:
    """Return the position of a checkpoint, which may be a folder with positions in it."""
    if (found := files.find(checkpoint, 0)) is not None:
        return found.saved
    inside = map(positions.read, sorted(checkpoint.glob(files.beside(Path("*")).name)))
    return max(inside, key=lambda saved: saved.batches, default=None)


def of_checkpoint(checkpoint: Path, saved: Saved) -> Total:
    """Return what the model was trained on. Where no optimizer step was seen, that is the longest loader's data."""
    entries = [entry for entry in saved.loaders if entry.state is not None]
    if not saved.run:
        raise UsageError(
            f"The position of {checkpoint} is from an earlier release, and has no digest of the data."
        )
    marks = ((each, each.trained[0] if each.trained else each.given or Mark()) for each in entries)
    totals = added(
        saved.retired, ((each.chain, Total.of(mark, each.gaps.most > 0)) for each, mark in marks)
    ).values()
    result = Total()
    for total in [each for each in totals if each.was_trained_on] or sorted(totals)[-1:]:
        result = result.plus(total)
    return result
