"""Find where two recordings part."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import attrs
import numpy as np

from reprodata.digest import Field
from reprodata.record.keys import Kind, Report
from reprodata.record.recording import KEPT, Entry, Recording, Step
from reprodata.record.values import first_difference, summary

_SHIFTS = 1000  # how far apart the same batches are looked for


@attrs.frozen
class First:
    """The first place at which two runs part."""

    kind: str  # one of keys.Kind
    epoch: int | None
    step: int | None
    field: str | None
    detail: str
    element: tuple[int, ...] | None = None
    reordered: bool = False
    shift: int | None = None  # B's step n + shift has A's batch n

    def to_json(self) -> dict[str, object]:
        """As `reprodata diff` prints it."""
        return {
            Report.KIND: self.kind,
            Report.EPOCH: self.epoch,
            Report.STEP: self.step,
            Report.FIELD: self.field,
            Report.DETAIL: self.detail,
            Report.ELEMENT: self.element,
            Report.REORDERED: self.reordered,
            Report.SHIFT: self.shift,
        }


def header_differences(a: Recording, b: Recording) -> dict[str, list[Any]]:
    """The two values of each key that differs. Nested keys are joined with dots."""
    left, right = dict(_flat(a.header)), dict(_flat(b.header))
    return {
        key: [left.get(key), right.get(key)] for key in {**left, **right} if left.get(key) != right.get(key)
    }


def _flat(header: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in header.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def first(a: Recording, b: Recording, rtol: float, atol: float) -> First | None:
    """Where the runs first part, if they do. The tolerances apply to noted numbers alone."""
    left, right = list(a.steps), list(b.steps)
    # Notes made before the first batch have a step of their own, which the other run may lack.
    if any(steps and steps[0].epoch is None for steps in (left, right)):
        for steps in (left, right):
            if not steps or steps[0].epoch is not None:
                steps.insert(0, Step(None, None, {}, {}))
    for index, (one, other) in enumerate(zip_longest(left, right)):
        if one is None or other is None or (one.epoch, one.step) != (other.epoch, other.step):
            present = [(step, name) for step, name in ((one, "A"), (other, "B")) if step is not None]
            step, name = min(present, key=lambda pair: (pair[0].epoch, pair[0].step))
            return First(Kind.LENGTH, step.epoch, step.step, None, f"only {name} has this step")
        for name in {**one.data, **other.data}:
            if one.data.get(name) != other.data.get(name):
                detail = _unlike(one.data.get(name), other.data.get(name)) or "has other values"
                found = First(Kind.DATA, one.epoch, one.step, name, detail)
                return _with_pattern(found, left[index:], right[index:])
        for name in {**one.notes, **other.notes}:
            x, y = one.notes.get(name), other.notes.get(name)
            # A run that was killed lacks the notes of its last step.
            if (x is None and one is left[-1] and len(right) > len(left)) or (
                y is None and other is right[-1] and len(left) > len(right)
            ):
                continue
            if x != y and (difference := _note_difference(x, y, rtol, atol)):
                return First(Kind.VALUE, one.epoch, one.step, name, *difference)
    return None


def _unlike(one: Entry | None, other: Entry | None) -> str | None:
    if one is None or other is None:
        return f"is only in {'B' if one is None else 'A'}"
    if one.shape != other.shape and len(one.shape) == len(other.shape) == 1:
        return f"has {one.shape[0]} elements against {other.shape[0]}"
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        sizes = math.prod(one.shape), math.prod(other.shape)
        counts = f"has {sizes[0]} elements against {sizes[1]}: it " if sizes[0] != sizes[1] else ""
        return f"{counts}is {summary(one.dtype, one.shape)} against {summary(other.dtype, other.shape)}"
    return None


def _note_difference(
    one: Entry | None, other: Entry | None, rtol: float, atol: float
) -> tuple[str, tuple[int, ...] | None] | None:
    tolerant = bool(rtol or atol)
    if one is None or other is None or one.shape != other.shape:
        return str(_unlike(one, other)), None
    a, b = one.values, other.values
    numeric = a is not None and b is not None and object not in (a.dtype, b.dtype)
    if one.dtype != other.dtype and not (tolerant and numeric):
        return str(_unlike(one, other)), None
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


def _with_pattern(found: First, left: list[Step], right: list[Step]) -> First:
    """Whether the rest of the epoch holds the same batches, in another order or some steps apart."""
    a, b = (
        [frozenset(step.data.items()) for step in steps if step.epoch == found.epoch]
        for steps in (left, right)
    )
    reordered = Counter(a) == Counter(b)
    for size in range(1, min(_SHIFTS, max(len(a), len(b)))):
        for shift, early, late in ((size, a, b[size:]), (-size, b, a[size:])):
            common = min(len(early), len(late))
            # In a reshuffle a few batches may line up by chance.
            if common >= (max(size + 1, 3) if reordered else 2) and early[:common] == late[:common]:
                return attrs.evolve(found, shift=shift, reordered=reordered)
    return attrs.evolve(found, reordered=reordered)
