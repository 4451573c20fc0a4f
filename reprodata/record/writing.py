"""Write the lines of a recording. Each is handed to the system at once, and so survives a SIGKILL."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from reprodata.digest import Field, Word, fields
from reprodata.errors import UsageError, warn
from reprodata.reading.samples import Delivery, files_of
from reprodata.record.header import header
from reprodata.record.keys import Line
from reprodata.record.recording import describe
from reprodata.shards.urls import is_url, public


class Writer:
    """One file. Pass `about` to begin it with a header that has those keys too, or None to go on at its end."""

    def __init__(self, path: Path, about: dict[str, Any] | None, *, overwrite: bool = False) -> None:
        self.path = path
        first = None if about is None else header() | about
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            is_blank = path.is_file() and not path.stat().st_size
            self._file = path.open("r+b" if first is None else "wb" if overwrite or is_blank else "xb")
        except OSError as error:
            if isinstance(error, FileExistsError) and path.is_file():
                raise UsageError(
                    f"{path} exists. Give each run and rank its own file, or pass overwrite=True."
                ) from None
            raise UsageError(f"cannot write {path}: {error.strerror}. Choose another path.") from None
        if first is None:
            # A killed run leaves part of its last line.
            self._file.seek(sum(len(line) for line in self._file if line.endswith(b"\n")))
            self._file.truncate()
        else:
            self.write(first)

    def require_open(self) -> None:
        """Raise if it has been closed."""
        if self._file.closed:
            raise UsageError(f"the Recorder for {self.path} is closed. Use it inside its `with` block.")

    def write(self, line: dict[str, Any]) -> None:
        """Add one line."""
        self.require_open()
        self._file.write(json.dumps(line, separators=(",", ":"), allow_nan=False).encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        """Close the file."""
        self._file.close()


def fields_of(batch: object) -> dict[str, Field]:
    """Return the fields of a batch, and warn of each whose contents cannot be read."""
    found = fields(batch, open_objects=True)
    for name, field in found.items():
        if field.dtype == Word.OPAQUE:
            warn(
                f"The contents of type {field.array.item()} cannot be read, so the field `{name}` is not compared. "
                "Give the batch arrays, tensors, numbers or strings in its place."
            )
    return found


def contents_of(found: dict[str, Field], delivery: Delivery | None) -> dict[str, Any]:
    """Return what a batch's line says of its fields, and of its samples if `delivery` tells them."""
    line: dict[str, Any] = {}
    if delivery is not None and (keys := delivery.keys()) is not None:
        line[Line.SAMPLES] = [key if type(key) is int else _plain(key) for key in keys]
        if (files := files_of(delivery.executor.spec.root, keys)) is not None:
            line[Line.FILES] = files
    if delivery is not None and (frameworks := delivery.frameworks()):
        line[Line.DRAWS] = frameworks
    return line | {Line.DATA: {name: describe(field, keep=False) for name, field in found.items()}}


def _plain(key: Any) -> Any:
    """A sample's key in types that JSON has. Of any other object only the type is kept."""
    if isinstance(key, np.generic | np.ndarray) or hasattr(type(key), "tolist"):
        key = key.tolist()
    if isinstance(key, list | tuple):
        return [_plain(each) for each in key]
    if isinstance(key, str):
        # A URL may hold a secret.
        return public(key) if is_url(key) else key
    return key if isinstance(key, int) else str(key) if isinstance(key, float) else type(key).__name__
