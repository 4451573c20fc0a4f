"""The file format: one JSON header line, then lines for loops, batches and notes. docs/formats.md describes it."""

import base64
import functools
import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import numpy as np
from numpy.typing import NDArray

from reprodata.digest import Field, Word
from reprodata.errors import UsageError
from reprodata.record.keys import FORMAT, VERSION, Header, Leaf, Line

KEPT = 65_536  # elements of a noted value that are stored, so that a tolerance can be applied
_READABLE = 16  # up to this many are written as JSON, more as base64
_LONGEST_LINE = 1 << 27
_GIVE_ONE = "Give a file written by rd.Recorder or `reprodata run --record`."


class NotARecording(UsageError):
    """A file that does not begin as a recording does."""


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
class RecordedField:
    """A field as it was read back. Two are equal if their digests are."""

    digest: str
    shape: tuple[int, ...]
    dtype: str
    values: NDArray[Any] | None = attrs.field(eq=False)


class RecordedStep(NamedTuple):
    """One batch, and what was noted after it. The fields are as the file has them: see `entry_of`."""

    loader: str
    # All three are None for notes that were made before the first batch.
    epoch: int | None
    batch: int | None
    step: int | None
    data: dict[str, Any]
    notes: dict[str, Any]
    line: dict[str, Any]

    @property
    def samples(self) -> list[Any] | None:
        """The key of each sample, if the loader knew them."""
        return self.line.get(Line.SAMPLES)

    @property
    def files(self) -> list[str] | None:
        """The file of each sample, if the source knew them."""
        return self.line.get(Line.FILES)

    @property
    def place(self) -> str:
        """Where it lies, for a message."""
        if self.epoch is None:
            return "before the first batch"
        if not self.loader:
            return f"at epoch {self.epoch}, step {self.batch}"
        return f"at step {self.step} of {self.loader} (epoch {self.epoch}, batch {self.batch})"


class Recording:
    """A file of either version. It is read up to its last whole line, and never held in memory.

    Raises:
        UsageError: If it is no recording or a newer one, and from its methods if a line is damaged.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.header = _header(path, next(self._lines(), (0, ""))[1])
        self.version: int = self.header[Header.VERSION]

    def _lines(self) -> Iterator[tuple[int, str]]:
        try:
            with self.path.open("rb") as file:
                # PowerShell's `>` writes UTF-16.
                is_wide = file.read(2) in (b"\xff\xfe", b"\xfe\xff")
            with self.path.open(encoding="utf-16" if is_wide else "utf-8-sig", errors="replace") as text:
                lines = iter(functools.partial(text.readline, _LONGEST_LINE), "")
                yield from (
                    (number, line) for number, line in enumerate(lines, 1) if line.strip(" \t\n\0\x1a")
                )
        except OSError as error:
            raise UsageError(f"cannot read {self.path}: {error.strerror}. {_GIVE_ONE}") from None

    def _parsed(self, containing: str = "") -> Iterator[tuple[int, Any]]:
        lines = itertools.islice(self._lines(), 1, None)
        for number, line in lines:
            try:
                if containing in line:
                    yield number, _parse(line)
            except (ValueError, RecursionError):
                # A killed run leaves part of its last line.
                is_cut = not line.endswith("\n") or line.count("{") > line.count("}")
                if not is_cut or next(lines, None) is not None:
                    raise self._damaged(number) from None

    def _damaged(self, number: int) -> UsageError:
        return UsageError(f"{self.path}, line {number} is not a recorded step. Record the run again.")

    def steps(self) -> Iterator[RecordedStep]:
        """Yield each batch with its notes, in the order of the run."""
        latest: RecordedStep | None = None
        count = itertools.count()
        for number, line in self._parsed():
            try:
                if Line.DATA in line:
                    step = (
                        _batch_of(line) if self.version > 1 else _batch_of(_as_version_2(line, next(count)))
                    )
                elif Line.STREAMS in line:
                    continue
                else:
                    latest = latest or RecordedStep("", None, None, None, {}, {}, line)
                    if line[Line.STEP] != (latest.step if self.version > 1 else latest.batch):
                        raise self._damaged(number)
                    latest = latest._replace(notes=latest.notes | line[Line.NOTES])
                    continue
            except (ValueError, KeyError, TypeError):
                raise self._damaged(number) from None
            if latest is not None:
                yield latest
            latest = step
        if latest is not None:
            yield latest

    def loops(self) -> dict[str, list[dict[str, Any]]]:
        """Return the line of each loop by its loader, in the order of first use. Only `reprodata run` writes them."""
        loops: dict[str, list[dict[str, Any]]] = {}
        for number, line in self._parsed(f'"{Line.STREAMS}"'):
            if not isinstance(line, dict) or Line.LOADER not in line or type(line.get(Line.STEP)) is not int:
                raise self._damaged(number)
            if Line.STREAMS in line:
                loops.setdefault(line[Line.LOADER], []).append(line)
        return loops


# Two runs that agree have the same lines, and `diff` reads them side by side.
_parse = functools.lru_cache(maxsize=16)(json.loads)


def _as_version_2(line: dict[str, Any], step: int) -> dict[str, Any]:
    return line | {Line.LOADER: "", Line.BATCH: line[Line.STEP], Line.STEP: step}


def _batch_of(line: dict[str, Any]) -> RecordedStep:
    loader, data, notes = line[Line.LOADER], line[Line.DATA], line.get(Line.NOTES, {})
    epoch, batch, step = line[Line.EPOCH], line[Line.BATCH], line[Line.STEP]
    if not (
        type(loader) is str
        and type(data) is type(notes) is dict
        and type(epoch) is type(batch) is type(step) is int
    ):
        raise TypeError
    return RecordedStep(loader, epoch, batch, step, data, notes, line)


def _header(path: Path, line: str) -> dict[str, Any]:
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        header = None
    if (
        not isinstance(header, dict)
        or header.get(Header.FORMAT) != FORMAT
        or not isinstance(header.get(Header.VERSION), int)
    ):
        raise NotARecording(f"{path} is not a recording. {_GIVE_ONE}")
    if header[Header.VERSION] > VERSION:
        raise UsageError(
            f"{path} is a version {header[Header.VERSION]} recording, and this reprodata reads up to version "
            f"{VERSION}. Upgrade reprodata."
        )
    return header


def entry_of(entry: dict[str, Any] | None) -> RecordedField | None:
    """Return what a line says of one field, or None for a field that it lacks."""
    try:
        return None if entry is None else _entry(entry)
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError):
        raise UsageError(
            "A recording has a field that is not as it was written. Record the run again."
        ) from None


def _entry(entry: dict[str, Any]) -> RecordedField:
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
    return RecordedField(
        str(entry[Leaf.DIGEST]), shape, dtype, None if values is None else values.reshape(shape)
    )
