"""`--record`: write every loader's batches to one recording for each process."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprodata.errors import UsageError, warn
from reprodata.topology import Topology

if TYPE_CHECKING:
    from reprodata.launch.loader import Loader
    from reprodata.record import Recorder


def _marked(path: Path, mark: str) -> Path:
    return path.with_name(f"{path.stem}.{mark}{path.suffix}")


def _of_rank(path: Path, topology: Topology) -> Path:
    return _marked(path, f"rank{topology.process_rank}") if topology.process_count > 1 else path


def checked(path: str | os.PathLike[str], topology: Topology) -> str:
    """The absolute path, if a run can record there and lose nothing. Otherwise a UsageError, before it starts."""
    full = Path(path).absolute()
    # A launcher's ranks are not known yet. A rank asks only about itself, since the others may have begun.
    for taken in (
        _of_rank(full, topology),
        *[_marked(full, "rank0")] * (topology.process_count == 1 and bool(full.name)),
    ):
        if taken.is_dir() or (taken.exists() and taken.stat().st_size):
            raise UsageError(f"{taken} exists. Remove it, or record to another file.")
    folder = next(parent for parent in full.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write {full}. Record to another folder.")
    return str(full)


class Recording:
    """The `Observer` behind --record. Its file is opened at the first loop, when the rank is known."""

    def __init__(self, path: str) -> None:
        self.wanted = Path(path)
        self.path: Path | None = None
        self._recorders: dict[int, Recorder] = {}  # by process id, so that a fork opens its own

    @classmethod
    def of(cls, options, fail):
        return cls(options.record) if options.record else None

    def closing_lines(self):
        return [f"Recorded to {self.path}." if self.path else "There were no batches to record."]

    def _recorder(self) -> Recorder:
        from reprodata.record import Recorder

        if os.getpid() not in self._recorders:
            own = _of_rank(self.wanted, Topology.from_env())
            own.parent.mkdir(parents=True, exist_ok=True)
            # Several processes of one rank may read. Each takes the first name that is free.
            for path in itertools.chain([own], (_marked(own, str(number)) for number in itertools.count(2))):
                if not path.exists() or not path.stat().st_size:
                    self.path, self._recorders[os.getpid()] = path, Recorder(path)
                    break
        return self._recorders[os.getpid()]

    def loop(self, loader: Loader, batches: Iterable[Any]) -> Iterator[Any]:
        """Record each batch before the program can write to it. A full disk costs only the recording."""
        latest: list[Any] = []
        steps: Iterator[Any] | None = None
        for batch in batches:
            try:
                steps = steps or self._recorder().watch(latest.pop() for _ in itertools.count())
                latest.append(digestible(batch))
                next(steps, None)
            except (OSError, UsageError) as error:
                warn(f"{self.wanted} lacks batches of {loader.name}: {error}")
            latest.clear()
            yield batch

    def saved(self, checkpoint: Path) -> None:
        """A recording has no place for checkpoints."""

    loaded = saved


def digestible(value: Any) -> Any:
    """`value`, with the name of its type for each object that only an address would identify."""
    from reprodata import digest, nested

    try:
        digest.fields(value)
    except UsageError:
        if nested.is_container(value):
            return nested.rebuild(value, [digestible(member) for member in nested.members(value)])
        return type(value).__qualname__
    return value
