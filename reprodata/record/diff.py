"""Find where two recordings part."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import attrs
import numpy as np

from reprodata.digest import Field, Word
from reprodata.record.keys import DiffKey, Header, Kind, Leaf
from reprodata.record.pairing import Pairs
from reprodata.record.recording import KEPT, RecordedField, RecordedStep, Recording, entry_of
from reprodata.record.values import first_difference, summary

# How far apart the same batches are looked for, and how many batches of an epoch are searched for a pattern.
_SHIFTS, _SEARCHED = 1000, 20_000
_LISTED = re.compile(r"(\[\d+\])*")


@attrs.frozen
class First:
    """The first place at which two runs part."""

    # One of keys.Kind.
    kind: str
    at: RecordedStep
    field: str | None
    detail: str
    element: tuple[int, ...] | None = None
    reordered: bool = False
    # B's step n + shift has A's batch n.
    shift: int | None = None
    # The keys of A's samples and of B's, if both are known.
    samples: tuple[list[Any], list[Any]] | None = None

    def to_json(self) -> dict[str, object]:
        """As `reprodata diff` prints it. A loader with no name has its steps counted in each epoch."""
        return {
            DiffKey.KIND: self.kind,
            DiffKey.EPOCH: self.at.epoch,
            DiffKey.STEP: self.at.step if self.at.loader else self.at.batch,
            DiffKey.FIELD: self.field,
            DiffKey.DETAIL: self.detail,
            DiffKey.ELEMENT: self.element,
            DiffKey.REORDERED: self.reordered,
            DiffKey.SHIFT: self.shift,
            **({DiffKey.LOADER: self.at.loader, DiffKey.BATCH: self.at.batch} if self.at.loader else {}),
        }


@attrs.define
class Comparison:
    """The result of `compare`."""

    first: First | None = None
    # How many steps were equal.
    steps: int = 0
    # The fields of those whose contents could not be read.
    not_compared: set[str] = attrs.Factory(set)


def header_differences(a: Recording, b: Recording) -> dict[str, list[Any]]:
    """The two values of each key that differs. Nested keys are joined with dots."""
    left, right = dict(_flat(a.header)), dict(_flat(b.header))
    left[Header.RESUMED] = right[Header.RESUMED] = None
    return {
        key: [left.get(key), right.get(key)] for key in {**left, **right} if left.get(key) != right.get(key)
    }


def _flat(header: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in header.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def compare(a: Recording, b: Recording, rtol: float, atol: float) -> Comparison:
    """Find where the runs first part, if they do. The tolerances apply to noted numbers alone."""
    pairs, result = Pairs(a, b), Comparison()
    # A run that was killed lacks the notes of its last step. So a missing note counts only if both runs go on.
    unnoted: First | None = None
    for one, other in pairs:
        if one is None or other is None or not _is_same_place(one, other, is_flat=pairs.is_flat):
            present = [(step, name) for step, name in ((one, "A"), (other, "B")) if step is not None]
            step, name = min(present, key=lambda pair: (pair[0].epoch, pair[0].batch))
            is_killed = len(present) == 1 and unnoted is not None and unnoted.detail.endswith(name)
            found = First(Kind.LENGTH, step, None, f"only {name} has this step")
            return attrs.evolve(result, first=found if is_killed else unnoted or found)
        if unnoted is not None:
            break
        if one.data != other.data and (found := _data_difference(one, other)):  # type: ignore[assignment]
            return attrs.evolve(
                result, first=_with_pattern(found, pairs.following(0, one), pairs.following(1, other))
            )
        for name in {**one.notes, **other.notes} if one.notes != other.notes else ():
            x, y = entry_of(one.notes.get(name)), entry_of(other.notes.get(name))
            if x != y and (difference := _note_difference(x, y, rtol, atol)):
                if x is not None and y is not None:
                    return attrs.evolve(result, first=First(Kind.VALUE, one, name, *difference))
                unnoted = unnoted or First(Kind.VALUE, one, name, *difference)
        result.steps += one.epoch is not None
        for name, field in one.data.items():
            if type(field) is not dict or field.get(Leaf.DTYPE) == Word.OPAQUE:
                result.not_compared.add(name)
    return attrs.evolve(result, first=unnoted)


def _is_same_place(one: RecordedStep, other: RecordedStep, *, is_flat: bool) -> bool:
    if one.loader or other.loader:
        return is_flat or one.batch == other.batch
    return (one.epoch, one.batch) == (other.epoch, other.batch)


def _data_difference(one: RecordedStep, other: RecordedStep) -> First | None:
    samples = None if one.samples is None or other.samples is None else (one.samples, other.samples)
    for name, (x, y) in paired_fields(one.data, other.data).items():
        if x != y:
            return First(Kind.DATA, one, name, unlike(x, y) or "has other values", samples=samples)
    return None


def paired_fields(
    one: dict[str, Any], other: dict[str, Any]
) -> dict[str, tuple[RecordedField | None, RecordedField | None]]:
    """Pair the fields by name. Those of a list or a bare array pair with as many named ones, in their order."""
    is_listed = [all(_LISTED.fullmatch(name) for name in data) for data in (one, other)]
    if one.keys() != other.keys() and len(one) == len(other) and any(is_listed):
        return {
            name: (entry_of(one[name]), entry_of(each))
            for name, each in zip(one, other.values(), strict=True)
        }
    return {name: (entry_of(one.get(name)), entry_of(other.get(name))) for name in {**one, **other}}


def unlike(
    one: RecordedField | None, other: RecordedField | None, sides: tuple[str, str] = ("A", "B")
) -> str | None:
    """Say how two fields differ in anything but their values."""
    if one is None or other is None:
        return f"is only in {sides[one is None]}"
    both = f"is {summary(one.dtype, one.shape)} against {summary(other.dtype, other.shape)}"
    sizes = math.prod(one.shape), math.prod(other.shape)
    if sizes[0] != sizes[1]:
        counts = f"has {sizes[0]} elements against {sizes[1]}"
        return counts if len(one.shape) == len(other.shape) == 1 else f"{counts}: it {both}"
    if one.shape != other.shape:
        return f"has another layout: it {both}"
    return f"has another dtype: it {both}" if one.dtype != other.dtype else None


def _note_difference(
    one: RecordedField | None, other: RecordedField | None, rtol: float, atol: float
) -> tuple[str, tuple[int, ...] | None] | None:
    tolerant = bool(rtol or atol)
    if one is None or other is None or one.shape != other.shape:
        return str(unlike(one, other)), None
    a, b = one.values, other.values
    numeric = a is not None and b is not None and object not in (a.dtype, b.dtype)
    if one.dtype != other.dtype and not (tolerant and numeric):
        return str(unlike(one, other)), None
    if a is None or b is None:
        large = tolerant and math.prod(one.shape) > KEPT
        return "has other values" + f" (no tolerance applies: it has over {KEPT} elements)" * large, None
    if tolerant and numeric:
        a, b = (x.astype(np.result_type(x, np.float64)) for x in (a, b))
        with np.errstate(all="ignore"):
            close = np.isclose(a, b, rtol, atol, equal_nan=True) | np.isclose(b, a, rtol, atol)
        if close.all():
            return None
        b = np.where(close, a, b)
    element, values = first_difference(Field("", a), Field("", b))
    if values[0] == values[1]:
        return "differs in its bits", None
    return f"is {values[0]} against {values[1]}" + (f" at {list(element)}" if element else ""), element


def _with_pattern(found: First, *sides: Iterator[RecordedStep]) -> First:
    """Whether the rest of the epoch holds the same batches, in another order or some steps apart."""
    a, b = ([hash(repr(sorted(step.data.items()))) for step in islice(steps, _SEARCHED)] for steps in sides)
    reordered = len(a) < _SEARCHED and Counter(a) == Counter(b)
    a, b = a[: 3 * _SHIFTS], b[: 3 * _SHIFTS]
    for size in range(1, min(_SHIFTS, max(len(a), len(b)))):
        for shift, early, late in ((size, a, b[size:]), (-size, b, a[size:])):
            common = min(len(early), len(late))
            # In a reshuffle a few batches may line up by chance.
            if common >= (max(size + 1, 3) if reordered else 2) and early[:common] == late[:common]:
                return attrs.evolve(found, shift=shift, reordered=reordered)
    return attrs.evolve(found, reordered=reordered)
