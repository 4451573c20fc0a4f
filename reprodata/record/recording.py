"""The file format: one JSON header line, then one line for each step. docs/record.md describes it."""

import base64
import json
import math
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from reprodata.digest import Field, Word
from reprodata.errors import UsageError
from reprodata.record.keys import FORMAT, VERSION, Header, Leaf, Line

KEPT = 65_536  # elements of a noted value that are stored, so that a tolerance can be applied
_READABLE = 16  # up to this many are written as JSON, more as base64


def describe(field: Field, keep: bool) -> dict[str, Any]:
    """What a line says of one field. With `keep`, that includes its values, unless they are too many."""
    array = field.array
    entry: dict[str, Any] = {
        Leaf.DIGEST: field.digest(),
        Leaf.SHAPE: list(array.shape),
        Leaf.DTYPE: field.dtype,
    }
    if keep and array.dtype.kind in "biufc" and array.dtype.char not in "gG" and array.size <= KEPT:
        if array.size <= _READABLE and array.dtype.kind != "c":
            entry[Leaf.VALUES] = [
                value if math.isfinite(value) else str(value) for value in array.ravel().tolist()
            ]
        else:
            entry[Leaf.BASE64] = base64.b64encode(field.content()).decode()
    elif keep and field.dtype == Word.STRING and array.ndim == 0:
        entry[Leaf.TEXT] = array.item()[:200]
    return entry


@attrs.frozen
class Entry:
    """A field as it was read back. Two are equal if their digests are."""

    digest: str
    shape: tuple[int, ...]
    dtype: str
    values: NDArray[Any] | None = attrs.field(eq=False)


@attrs.frozen
class Step:
    """One batch, and what was noted after it, by field name."""

    epoch: int | None  # None for notes made before the first batch
    step: int | None
    data: dict[str, Entry]
    notes: dict[str, Entry]


@attrs.frozen
class Recording:
    """A whole file."""

    header: dict[str, Any]
    steps: list[Step]


def read(path: Path) -> Recording:
    """Read a file up to its last whole line. It is a UsageError if it is no recording, or a newer one."""
    try:
        with path.open("rb") as file:
            wide = file.read(2) in (b"\xff\xfe", b"\xfe\xff")  # PowerShell's `>` writes UTF-16.
        with path.open(encoding="utf-16" if wide else "utf-8-sig", errors="replace") as text:
            lines = ((number, line) for number, line in enumerate(text, 1) if line.strip(" \t\n\0\x1a"))
            header = _header(path, next(lines, (0, ""))[1])
            steps: list[Step] = []
            for number, line in lines:
                try:
                    _add(steps, json.loads(line))
                except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
                    # A killed run leaves part of its last line.
                    cut = not line.endswith("\n") or line.count("{") > line.count("}")
                    if not (cut and isinstance(error, json.JSONDecodeError) and next(lines, None) is None):
                        raise UsageError(
                            f"{path}, line {number} is not a recorded step. Record the run again."
                        ) from None
    except OSError as error:
        raise UsageError(
            f"cannot read {path}: {error.strerror}. Give a file written by rd.Recorder."
        ) from None
    return Recording(header, steps)


def _header(path: Path, line: str) -> dict[str, Any]:
    try:
        header = json.loads(line)
    except ValueError:
        header = None
    if (
        not isinstance(header, dict)
        or header.get(Header.FORMAT) != FORMAT
        or not isinstance(header.get(Header.VERSION), int)
    ):
        raise UsageError(f"{path} is not a recording. Give a file written by rd.Recorder.")
    if header[Header.VERSION] > VERSION:
        raise UsageError(
            f"{path} is a version {header[Header.VERSION]} recording, and this reprodata reads up to version "
            f"{VERSION}. Upgrade reprodata."
        )
    return header


def _add(steps: list[Step], line: dict[str, Any]) -> None:
    epoch, step = (None if line[key] is None else int(line[key]) for key in (Line.EPOCH, Line.STEP))
    notes = {name: _entry(entry) for name, entry in line[Line.NOTES].items()}
    if Line.DATA in line:
        steps.append(
            Step(epoch, step, {name: _entry(entry) for name, entry in line[Line.DATA].items()}, notes)
        )
    elif steps and (steps[-1].epoch, steps[-1].step) == (epoch, step):
        steps[-1].notes.update(notes)
    else:
        steps.append(Step(epoch, step, {}, notes))


def _entry(entry: dict[str, Any]) -> Entry:
    shape, dtype, values = tuple(map(int, entry[Leaf.SHAPE])), str(entry[Leaf.DTYPE]), None
    stored = "float32" if dtype.startswith(("bfloat", "float8")) else dtype
    if Leaf.VALUES in entry:
        values = np.array(
            [float(value) if isinstance(value, str) else value for value in entry[Leaf.VALUES]], stored
        )
    elif Leaf.BASE64 in entry:
        values = np.frombuffer(base64.b64decode(entry[Leaf.BASE64]), np.dtype(stored).newbyteorder("<"))
    elif Leaf.TEXT in entry:
        values = np.array(entry[Leaf.TEXT], object)
    return Entry(str(entry[Leaf.DIGEST]), shape, dtype, None if values is None else values.reshape(shape))
