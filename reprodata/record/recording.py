"""The file format: one JSON header line, then one line for each step. docs/record.md describes it."""

import base64
import json
import math
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from reprodata.digest import Field
from reprodata.errors import UsageError

FORMAT, VERSION = "reprodata-recording", 1
KEPT = 65_536  # elements of a noted value that are stored, so that a tolerance can be applied
_READABLE = 16  # up to this many are written as JSON, more as base64


def describe(field: Field, keep: bool) -> dict[str, Any]:
    array = field.array
    entry: dict[str, Any] = {"digest": field.digest(), "shape": list(array.shape), "dtype": field.dtype}
    if keep and array.dtype.kind in "biufc" and array.dtype.char not in "gG" and array.size <= KEPT:
        if array.size <= _READABLE and array.dtype.kind != "c":
            entry["values"] = [
                value if math.isfinite(value) else str(value) for value in array.ravel().tolist()
            ]
        else:
            entry["base64"] = base64.b64encode(field.content()).decode()
    elif keep and field.dtype == "str" and array.ndim == 0:
        entry["text"] = array.item()[:200]
    return entry


@attrs.frozen
class Entry:
    digest: str
    shape: tuple[int, ...]
    dtype: str
    values: NDArray[Any] | None = attrs.field(eq=False)


@attrs.frozen
class Step:
    epoch: int | None  # None for notes made before the first batch
    step: int | None
    data: dict[str, Entry]
    notes: dict[str, Entry]


@attrs.frozen
class Recording:
    header: dict[str, Any]
    steps: list[Step]


def read(path: Path) -> Recording:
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
        or header.get("format") != FORMAT
        or not isinstance(header.get("version"), int)
    ):
        raise UsageError(f"{path} is not a recording. Give a file written by rd.Recorder.")
    if header["version"] > VERSION:
        raise UsageError(
            f"{path} is a version {header['version']} recording, and this reprodata reads up to version "
            f"{VERSION}. Upgrade reprodata."
        )
    return header


def _add(steps: list[Step], line: dict[str, Any]) -> None:
    epoch, step = (None if line[key] is None else int(line[key]) for key in ("epoch", "step"))
    notes = {name: _entry(entry) for name, entry in line["notes"].items()}
    if "data" in line:
        steps.append(Step(epoch, step, {name: _entry(entry) for name, entry in line["data"].items()}, notes))
    elif steps and (steps[-1].epoch, steps[-1].step) == (epoch, step):
        steps[-1].notes.update(notes)
    else:
        steps.append(Step(epoch, step, {}, notes))


def _entry(entry: dict[str, Any]) -> Entry:
    shape, dtype, values = tuple(map(int, entry["shape"])), str(entry["dtype"]), None
    stored = "float32" if dtype.startswith(("bfloat", "float8")) else dtype
    if "values" in entry:
        values = np.array(
            [float(value) if isinstance(value, str) else value for value in entry["values"]], stored
        )
    elif "base64" in entry:
        values = np.frombuffer(base64.b64decode(entry["base64"]), np.dtype(stored).newbyteorder("<"))
    elif "text" in entry:
        values = np.array(entry["text"], object)
    return Entry(str(entry["digest"]), shape, dtype, None if values is None else values.reshape(shape))
