"""Compare which pieces of a script's data are equal to each other, in its own runs and under `reprodata run`.

A script's seeding says that some things are equal, such as two evaluations, and that others differ, such as two
members of an ensemble. The values may all change under `reprodata run`. Those relations may not.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from reprodata.audit import compare
from reprodata.audit.messages import TrialResult

# Two shuffles of this many items agree by chance once in 720 times.
_ENOUGH_ITEMS = 6


class SeriesKey(NamedTuple):
    """Names one field through one loop over one loader."""

    loader: str
    column: str
    loop: int
    rank: int | None = None

    def __str__(self) -> str:
        rank = "" if self.rank is None else f" on rank {self.rank}"
        return f"{f'field {self.column}' if self.column else 'the data'} of epoch {self.loop}{rank}"


class Series(NamedTuple):
    """The digests of one field's rows, and whether its values have too many digits to be equal by chance."""

    rows: list[str]
    precise: bool


class ChangedRelation(NamedTuple):
    """Two series that are equal only with `reprodata run`, or only without it."""

    one: SeriesKey
    other: SeriesKey
    were_equal: bool


Run = dict[SeriesKey, Series]


def series_of(trial: TrialResult, rank: int | None = None) -> Run:
    """Return every series that the trial's loaders delivered."""
    found = {}
    for name, loader in trial.training.loaders.items():
        for (number, batches), column in itertools.product(enumerate(loader.passes), loader.columns):
            if fields := compare.fields(batches, column):
                rows = [row for field in fields for row in field.rows]
                found[SeriesKey(name, column, number, rank)] = Series(
                    rows, any(each.precise for each in fields)
                )
    return found


def broken(own: Sequence[Run], protected: Run) -> Iterator[ChangedRelation]:
    """Yield the pairs that are equal in all of the script's `own` runs and not in `protected`, or the other way
    round.
    """
    runs = [*own, protected]
    keys = [key for key in protected if all(key in run for run in own)]
    for one, other in itertools.combinations(keys, 2):
        # The bounds may have cut one of the loops short.
        length = min(len(run[key].rows) for run in runs for key in (one, other))
        *before, after = ((run[one].rows[:length], run[other].rows[:length]) for run in runs)
        were_equal = after[0] != after[1]
        if all((left == right) == were_equal for left, right in before):
            equal, unequal = (before[0], after) if were_equal else (after, before[0])
            is_reordered = sorted(unequal[0]) == sorted(unequal[1])
            if len(set(equal[0])) >= _ENOUGH_ITEMS or (protected[one].precise and not is_reordered):
                yield ChangedRelation(one, other, were_equal)
