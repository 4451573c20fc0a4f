"""Compare what runs delivered."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from reprodata.audit.job import Batch, Cell, Difference, Run
from reprodata.audit.probe.batches import load_values
from reprodata.record.values import first_difference

LENGTH = "<length>"  # stands for an epoch's number of batches among the columns
Epochs = Sequence[list[Batch]]


def _mismatches(
    one: Epochs, other: Epochs
) -> Iterator[tuple[str, int, int, str | None, Cell | None, Cell | None]]:
    for epoch, (left, right) in enumerate(zip(one, other, strict=False)):
        for step, (a, b) in enumerate(zip_longest(left, right)):
            if a is None or b is None:
                yield LENGTH, epoch, step, None, None, None
                break
            for name, cell in {**b, **a}.items():
                if name not in a or name not in b or a[name].digest != b[name].digest:
                    yield cell.column, epoch, step, name, a.get(name), b.get(name)


def differing(one: Epochs, other: Epochs) -> set[str]:
    return {column for column, *_ in _mismatches(one, other)}


def first(one: Epochs, other: Epochs, values: Path, ignored: Collection[str] = ()) -> Difference | None:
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
            f"{cell.summary}, digest {cell.digest}" if cell else "nothing" for cell in (a, b)
        )
        return Difference(epoch, step, name, None, (left_text, right_text))
    return None


def columns(run: Run) -> list[str]:
    return list(dict.fromkeys(cell.column for batch in run.epochs[0] for cell in batch.values()))


def cells(epoch: list[Batch], column: str) -> list[Cell]:
    return [cell for batch in epoch for cell in batch.values() if cell.column == column]


def views(epoch: list[Batch], column: str) -> tuple[list[str], list[str]]:
    """A column's items, both ways: nothing tells whether the loader yields samples or batches of them."""
    found = cells(epoch, column)
    return [cell.digest for cell in found], [row for cell in found for row in cell.rows]


def overlap(one: list[str], other: list[str]) -> float:
    return (Counter(one) & Counter(other)).total() / max(len(one), len(other), 1)


def same_items(one: list[Batch], other: list[Batch], column: str) -> bool:
    """Whether the column holds the same items in both, in whatever order."""
    return any(overlap(a, b) == 1 for a, b in zip(views(one, column), views(other, column), strict=True))


def is_varied(epoch: list[Batch], column: str) -> bool:
    """Whether the column has too many different items to be equal in two runs by chance."""
    return any(len(set(items)) >= 8 for items in views(epoch, column))


def start_of(run: Run, column: str, epoch: int = 0) -> Difference:
    names = (name for batch in run.epochs[0] for name, cell in batch.items() if cell.column == column)
    return Difference(epoch, 0, next(names, None))


def first_repeat(run: Run, column: str) -> Difference:
    """Where an item of the column comes for the second time."""
    found = [
        (step, name, cell)
        for step, batch in enumerate(run.epochs[0])
        for name, cell in batch.items()
        if cell.column == column
    ]
    for whole in (True, False):
        seen: dict[str, int] = {}
        for step, name, cell in found:
            for row, item in enumerate([cell.digest] if whole else cell.rows):
                if item in seen:
                    values = f"the value of step {seen[item]}", "the same again"
                    return Difference(0, step, name, None if whole else (row,), values)
                seen[item] = step
    return start_of(run, column)
