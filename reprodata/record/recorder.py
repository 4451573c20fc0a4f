"""Write a recording while a run goes on."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from reprodata.digest import fields
from reprodata.errors import UsageError
from reprodata.record.header import header
from reprodata.record.recording import describe


class Recorder:
    """Records each batch that passes through `watch`, and the results given to `note`.

    An existing file is kept unless `overwrite` is set. Compare two recordings with `reprodata diff`.
    """

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"Recorder needs the path of a file, not {path!r}.")
        self._path = Path(path)
        self._passes = 0
        self._place: dict[str, int | None] = {"epoch": None, "step": None}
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
        self._file.close()

    def watch(self, loader: Any) -> Iterator[Any]:
        """Yield the batches of one epoch of `loader`, an iterable or a reader function, and record each."""
        self._require_open()
        if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
            if not callable(loader):
                raise UsageError(
                    f"watch() needs an iterable or a reader function, not {type(loader).__name__}."
                )
            loader = loader()
        return self._watch(loader)

    def _watch(self, batches: Iterable[Any]) -> Iterator[Any]:
        epoch = self._passes
        self._passes += 1
        for step, batch in enumerate(batches):
            data = {name: describe(field, keep=False) for name, field in fields(batch).items()}
            self._place, self._noted = {"epoch": epoch, "step": step}, Counter()
            self._write({**self._place, "data": data, "notes": {}})
            yield batch

    def note(self, /, **values: object) -> None:
        """Record results of the latest batch. A name that comes again in one step gets `#2`, and so on."""
        notes = {}
        for name, value in values.items():
            label = f"{name}#{self._noted[name] + 1}" if self._noted[name] else name
            notes.update({path: describe(field, keep=True) for path, field in fields(value, label).items()})
        self._noted.update(values.keys())
        self._write({**self._place, "notes": notes})

    def _require_open(self) -> None:
        if self._file.closed:
            raise UsageError(f"the Recorder for {self._path} is closed. Use it inside its `with` block.")

    def _write(self, line: dict[str, Any]) -> None:
        self._require_open()
        self._file.write(json.dumps(line, separators=(",", ":"), allow_nan=False).encode() + b"\n")
        self._file.flush()  # What the system has been given survives a SIGKILL.
