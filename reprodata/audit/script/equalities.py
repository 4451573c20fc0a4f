"""Compare which parts of a script's data are equal to each other, in its own runs and under `reprodata run`.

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


class Place(NamedTuple):
    """One field through one loop over one loader."""

    loader: str
    column: str
    loop: int
    rank: int | None = None

    def __str__(self) -> str:
        rank = "" if self.rank is None else f" on rank {self.rank}"
        return f"{f'field {self.column}' if self.column else 'the data'} of epoch {self.loop}{rank}"


class Series(NamedTuple):
    """The digests of a place's rows, and whether its values are too fine to be drawn twice by chance."""

    rows: list[str]
    precise: bool


class Broken(NamedTuple):
    """Two places whose relation `reprodata run` changes."""

    one: Place
    other: Place
    were_equal: bool


Run = dict[Place, Series]


def series_of(trial: TrialResult, rank: int | None = None) -> Run:
    """All that the trial's loaders delivered."""
    found = {}
    for name, loader in trial.training.loaders.items():
        for (number, batches), column in itertools.product(enumerate(loader.passes), loader.columns):
            if fields := compare.fields(batches, column):
                rows = [row for field in fields for row in field.rows]
                found[Place(name, column, number, rank)] = Series(rows, any(each.precise for each in fields))
    return found


def broken(own: Sequence[Run], protected: Run) -> Iterator[Broken]:
    """The pairs that are equal in all of the script's `own` runs and not in `protected`, or the other way round."""
    runs = [*own, protected]
    places = [place for place in protected if all(place in run for run in own)]
    for one, other in itertools.combinations(places, 2):
        # The bounds may have cut one of the loops short.
        length = min(len(run[place].rows) for run in runs for place in (one, other))
        *before, after = ((run[one].rows[:length], run[other].rows[:length]) for run in runs)
        were_equal = after[0] != after[1]
        if all((left == right) == were_equal for left, right in before):
            equal, unequal = (before[0], after) if were_equal else (after, before[0])
            is_reordered = sorted(unequal[0]) == sorted(unequal[1])
            if len(set(equal[0])) >= _ENOUGH_ITEMS or (protected[one].precise and not is_reordered):
                yield Broken(one, other, were_equal)
