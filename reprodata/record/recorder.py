"""Write a recording while a run goes on."""

import contextlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar, cast

from reprodata.digest import fields
from reprodata.errors import UsageError
from reprodata.loaders.base import DropIn
from reprodata.reading.reader import Reader
from reprodata.record.keys import REPEATED_NOTE, Line
from reprodata.record.recording import describe
from reprodata.record.writing import Writer, contents_of, fields_of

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
        self._writer = Writer(Path(path), {}, overwrite=overwrite)
        # How many passes and batches each loader has had.
        self._passes: Counter[str] = Counter()
        self._steps: Counter[str] = Counter()
        self._place: dict[str, str | int | None] = {Line.LOADER: "", Line.STEP: None}
        self._noted: Counter[str] = Counter()

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file, as leaving the `with` block does."""
        self._writer.close()

    def watch(self, loader: Iterable[T] | Callable[[], Iterable[T]], name: str = "") -> Iterator[T]:
        """Yield the batches of one epoch unchanged, and record each field's digest, shape and dtype.

        Args:
            loader: An iterable, or a reader function. Of reprodata's own, the samples' keys are recorded too.
            name: Tells loaders apart. Each pass under one name counts as its next epoch, from 0.

        Raises:
            UsageError: If `loader` is neither, `name` is no string, or the Recorder is closed.

        Example:
            >>> with rd.Recorder("watched.jsonl") as log:
            ...     list(log.watch([{"label": 3}]))
            [{'label': 3}]
        """
        self._writer.require_open()
        if not isinstance(name, str):
            raise UsageError(f"A loader's name must be a string, not {name!r}.")
        if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
            if not callable(loader):
                raise UsageError(
                    f"watch() needs an iterable or a reader function, not {type(loader).__name__}."
                )
            loader = loader()
        return self._watch(cast(Iterable[T], loader), name)

    def _watch(self, batches: Iterable[T], name: str) -> Iterator[T]:
        epoch = self._passes[name]
        self._passes[name] += 1
        reader = (
            batches
            if isinstance(batches, Reader)
            else batches.as_reader()
            if isinstance(batches, DropIn)
            else None
        )
        with contextlib.nullcontext(lambda: None) if reader is None else reader.tracker.following() as latest:
            for number, batch in enumerate(batches):
                contents = contents_of(fields_of(batch), latest())
                self._place, self._noted = {Line.LOADER: name, Line.STEP: self._steps[name]}, Counter()
                self._steps[name] += 1
                self._writer.write({**self._place, Line.EPOCH: epoch, Line.BATCH: number, **contents})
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
        self._writer.write({**self._place, Line.NOTES: notes})
