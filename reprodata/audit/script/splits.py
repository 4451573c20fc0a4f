"""Find a split of the dataset that each rank makes in its own way, so that one validates on what another trains on."""

from typing import NamedTuple

from attrs import evolve

from reprodata.audit.checks import ranks
from reprodata.audit.messages import Difference, TrialResult
from reprodata.audit.report import Finding
from reprodata.audit.script.trials import ScriptTrials
from reprodata.audit.trials import finding

# Ranks are right to hold the same items, or shares with at most some padding in common.
_LEAST_COMMON = 0.25
_FIX = (
    "Split with a seed that is the same on all ranks, and add the rank to the seeds only after the split. "
    "Or save the split in a file."
)


class DifferingSplit(NamedTuple):
    """A split that differs between two ranks."""

    detail: str
    values: tuple[str, str]
    # Its key in `Training.collections`, or else the line that makes it.
    collection: tuple[int, str] | None = None
    where: str | None = None


def differing(first: TrialResult, second: TrialResult) -> DifferingSplit | None:
    """Return the first split that ranks 0 and 1 make differently."""
    for where, seed in first.training.split_seeds.items():
        if (other := second.training.split_seeds.get(where, seed)) != seed:
            return DifferingSplit(
                "They split it with different seeds.", (f"seed {seed}", f"seed {other}"), where=where
            )
    for key, ours in first.training.collections.items():
        theirs = second.training.collections.get(key, frozenset())
        common = len(ours & theirs)
        if len(ours) == len(theirs) and _LEAST_COMMON * len(ours) <= common < len(ours):
            values = f"{len(ours)} items on rank 0", f"{common} of those on rank 1"
            return DifferingSplit(f"{key[1]} holds other items on each.", values, key)
    return None


def rank_split(trials: ScriptTrials) -> Finding | None:
    """Compare what the datasets of two ranks hold."""
    trials.require_distributed()
    if (split := differing(trials.run(ranks.FIRST), trials.run(ranks.SECOND))) is None:
        return None
    detail = (
        "Ranks 0 and 1 split the dataset differently, so one trains on samples that the other holds out. "
        f"{split.detail}"
    )
    where = _last_line_that_decides(trials, split.collection) if split.collection else split.where
    found = finding("rank-split", detail, Difference(0, 0, None, None, split.values))
    return evolve(found, where=where, thread=where and "MainThread", fix=_FIX)


def _last_line_that_decides(trials: ScriptTrials, collection: tuple[int, str]) -> str | None:
    """Bisect for the last line whose draws change the collection. Earlier lines only advance its generator."""
    first = trials.run(ranks.FIRST)
    draws = (draw for draw in first.did("draw") if draw.epoch is None and not draw.in_step)
    lines = tuple(dict.fromkeys(draw.where for draw in draws if draw.where))

    def matters(only: tuple[str, ...]) -> bool:
        nudged = trials.attempt(evolve(ranks.FIRST, nudge="building", only=only))
        usual = first.training.collections[collection]
        return nudged is not None and nudged.training.collections.get(collection) != usual

    while len(lines) > 1:
        half = len(lines) // 2
        lines = lines[half:] if matters(lines[half:]) else lines[:half]
    return lines[0] if lines and matters(lines) else None
