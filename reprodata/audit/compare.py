"""Compare what trials delivered. A column is one field, followed through all batches."""

import operator
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from reprodata.audit.messages import Batch, Difference, FieldDigest, TrialResult
from reprodata.audit.probe.batches import load_values
from reprodata.record.values import first_difference

# A pseudo-column that stands for the number of batches in an epoch.
LENGTH = "<length>"
Epochs = Sequence[list[Batch]]


class _Mismatch(NamedTuple):
    column: str
    epoch: int
    step: int
    # The field's name, or None if one of the two epochs has ended.
    name: str | None = None
    left: FieldDigest | None = None
    right: FieldDigest | None = None


class ItemDigests(NamedTuple):
    """A column's digests by batch and by row, since nothing tells whether a loader yields samples or batches."""

    batches: list[str]
    rows: list[str]


def _mismatches(one: Epochs, other: Epochs) -> Iterator[_Mismatch]:
    for epoch, (left, right) in enumerate(zip(one, other, strict=False)):
        for step, (a, b) in enumerate(zip_longest(left, right)):
            if a is None or b is None:
                yield _Mismatch(LENGTH, epoch, step)
                break
            for name, field in {**b, **a}.items():
                if name not in a or name not in b or a[name].digest != b[name].digest:
                    yield _Mismatch(field.column, epoch, step, name, a.get(name), b.get(name))


def differing(one: Epochs, other: Epochs) -> set[str]:
    """Return the columns that differ."""
    return {mismatch.column for mismatch in _mismatches(one, other)}


def first(one: Epochs, other: Epochs, values: Path, ignored: Collection[str] = ()) -> Difference | None:
    """Return the first difference outside the `ignored` columns. `values` is the folder of the batches' values."""
    for column, epoch, step, name, a, b in _mismatches(one, other):
        if column in ignored or (ignored and column == LENGTH):
            continue
        if name is None:
            return Difference(
                epoch, step, None, None, (f"{len(one[epoch])} steps", f"{len(other[epoch])} steps")
            )
        if a and b and (left := load_values(values, a.digest)) and (right := load_values(values, b.digest)):
            return Difference(epoch, step, name, *first_difference(left, right))
        left_text, right_text = (
            f"{field.summary}, digest {field.digest}" if field else "nothing" for field in (a, b)
        )
        return Difference(epoch, step, name, None, (left_text, right_text))
    return None


def columns(trial: TrialResult) -> list[str]:
    """Return the columns of epoch 0, in the order in which they first appear."""
    return list(dict.fromkeys(field.column for batch in trial.epochs[0] for field in batch.values()))


def fields(epoch: list[Batch], column: str) -> list[FieldDigest]:
    """Return the column's field from each batch."""
    return [field for batch in epoch for field in batch.values() if field.column == column]


def views(epoch: list[Batch], column: str) -> ItemDigests:
    """Return the digests of the column's items in one epoch."""
    found = fields(epoch, column)
    return ItemDigests([field.digest for field in found], [row for field in found for row in field.rows])


def overlap(one: list[str], other: list[str]) -> float:
    """Return the fraction of items that both lists have, from 0 to 1."""
    return (Counter(one) & Counter(other)).total() / max(len(one), len(other), 1)


def same_items(one: list[Batch], other: list[Batch], column: str) -> bool:
    """Return True if the column holds the same items in both epochs, in any order."""
    return any(overlap(a, b) == 1 for a, b in zip(views(one, column), views(other, column), strict=True))


def are_moved(one: list[Batch], other: list[Batch], column: str) -> bool:
    """Return True if a quarter or more of the column's items are in both epochs, but at other positions."""
    pairs = zip(views(one, column), views(other, column), strict=True)
    return any(overlap(a, b) - sum(map(operator.eq, a, b)) / max(len(a), 1) >= 0.25 for a, b in pairs)


def is_varied(epoch: list[Batch], column: str) -> bool:
    """Return True if the column has too many distinct items to be equal in two trials by chance."""
    return any(len(set(items)) >= 8 for items in views(epoch, column))


def start_of(trial: TrialResult, column: str, epoch: int = 0) -> Difference:
    """Return the position of the column's first field in an epoch."""
    names = (name for batch in trial.epochs[0] for name, field in batch.items() if field.column == column)
    return Difference(epoch, 0, next(names, None))


def first_repeat(trial: TrialResult, column: str) -> Difference:
    """Return the position at which an item of the column first comes again."""
    found = [
        (step, name, field)
        for step, batch in enumerate(trial.epochs[0])
        for name, field in batch.items()
        if field.column == column
    ]
    for whole in (True, False):
        seen: dict[str, int] = {}
        for step, name, field in found:
            for row, item in enumerate([field.digest] if whole else field.rows):
                if item in seen:
                    values = f"the value of step {seen[item]}", "the same again"
                    return Difference(0, step, name, None if whole else (row,), values)
                seen[item] = step
    return start_of(trial, column)
