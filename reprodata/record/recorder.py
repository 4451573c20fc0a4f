"""Write a recording while a run goes on."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

from reprodata.digest import fields
from reprodata.errors import UsageError
from reprodata.record.header import header
from reprodata.record.keys import REPEATED_NOTE, Line
from reprodata.record.recording import describe

T = TypeVar("T")


class Recorder:
    """Records each batch that passes through `watch`, and the results given to `note`.

    Compare two recordings with `reprodata diff`. Each line is written at once, so a killed run can be compared too.

    Args:
        path: The file to make, with its folders. Give each run and each rank its own.
        overwrite: Whether a file that has content may be replaced.

    Raises:
        UsageError: If the file exists and `overwrite` is not set, or if it cannot be written.

    Example:
        >>> with rd.Recorder("run.jsonl") as log:
        ...     for batch in log.watch([np.arange(3), np.arange(4)]):
        ...         log.note(loss=batch.mean())
    """

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"Recorder needs the path of a file, not {path!r}.")
        self._path = Path(path)
        self._passes = 0
        self._place: dict[str, int | None] = {Line.EPOCH: None, Line.STEP: None}
        self._noted: Counter[str] = Counter()
        first = header()
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            blank = self._path.is_file() and not self._path.stat().st_size
            self._file = self._path.open("wb" if overwrite or blank else "xb")
        except OSError as error:
            if self._path.is_file() and not overwrite:
                raise UsageError(
                    f"{path} exists. Give each run and rank its own file, or pass overwrite=True."
                ) from None
            raise UsageError(f"cannot write {path}: {error.strerror}. Choose another path.") from None
        self._write(first)

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file, as leaving the `with` block does."""
        self._file.close()

    def watch(self, loader: Iterable[T] | Callable[[], Iterable[T]]) -> Iterator[T]:
        """Yield the batches of one epoch unchanged, and record each field's digest, shape and dtype.

        Args:
            loader: An iterable, or a reader function. Each pass counts as the next epoch, from 0.

        Raises:
            UsageError: If `loader` is neither, a batch holds what cannot be digested, or the Recorder is closed.

        Example:
            >>> with rd.Recorder("watched.jsonl") as log:
            ...     list(log.watch([{"label": 3}]))
            [{'label': 3}]
        """
        self._require_open()
        if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
            if not callable(loader):
                raise UsageError(
                    f"watch() needs an iterable or a reader function, not {type(loader).__name__}."
                )
            loader = loader()
        return self._watch(cast(Iterable[T], loader))

    def _watch(self, batches: Iterable[T]) -> Iterator[T]:
        epoch = self._passes
        self._passes += 1
        for step, batch in enumerate(batches):
            data = {name: describe(field, keep=False) for name, field in fields(batch).items()}
            self._place, self._noted = {Line.EPOCH: epoch, Line.STEP: step}, Counter()
            self._write({**self._place, Line.DATA: data, Line.NOTES: {}})
            yield batch

    def note(self, /, **values: object) -> None:
        """Record results of the latest batch, or before the first batch such things as the initial weights.

        Args:
            values: Numbers, arrays, tensors or strings, or containers of those. A name that comes again in one
                step gets `#2`, and so on.

        Raises:
            UsageError: If a value cannot be digested, or the Recorder is closed.

        Example:
            >>> with rd.Recorder("noted.jsonl") as log:
            ...     log.note(weights=np.zeros(3), rate=0.1)
        """
        notes = {}
        for name, value in values.items():
            label = REPEATED_NOTE.format(name, self._noted[name] + 1) if self._noted[name] else name
            notes.update({path: describe(field, keep=True) for path, field in fields(value, label).items()})
        self._noted.update(values.keys())
        self._write({**self._place, Line.NOTES: notes})

    def _require_open(self) -> None:
        if self._file.closed:
            raise UsageError(f"the Recorder for {self._path} is closed. Use it inside its `with` block.")

    def _write(self, line: dict[str, Any]) -> None:
        self._require_open()
        self._file.write(json.dumps(line, separators=(",", ":"), allow_nan=False).encode() + b"\n")
        self._file.flush()  # What the system has been given survives a SIGKILL.
