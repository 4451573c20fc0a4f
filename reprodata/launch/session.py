"""What one process of a run knows: its options, its loaders, and what was not covered.

There is one session in a process, because the patches that lead to it cannot be taken back. Starting again, as a
notebook does when a cell is run twice, resets that session. Its methods run on the program's own threads, and
what `saving` returns may run on the one that writes a checkpoint.
"""

from __future__ import annotations

import atexit
import functools
import importlib
import os
import pkgutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, cast

from reprodata import errors
from reprodata.frameworks.imports import when_imported
from reprodata.frameworks.launchers import Rank, launched_or_alone
from reprodata.launch import frames, listings, parts, report
from reprodata.launch.loader import Identity, Loader
from reprodata.launch.options import Options, inherited
from reprodata.launch.recording import Recording, is_scheduler
from reprodata.launch.seeds import Seeds
from reprodata.launch.words import Derived, Name

if TYPE_CHECKING:
    from reprodata.launch.checkpoints import Checkpoints


class NotCovered(errors.ReprodataError):
    """Under --strict, what would otherwise be a warning."""


class Observer(Protocol):
    """Watches a program's loaders and checkpoints."""

    def loop(self, loader: Loader, batches: Iterable[Any]) -> Iterable[Any]:
        """What the program gets in place of `batches`, which are one epoch."""

    def saved(self, checkpoint: Path) -> None:
        """The program has written this."""

    def loaded(self, checkpoint: Path) -> None:
        """The program has read this."""


class Session:
    """The parts report to this. `start` makes it."""

    def __init__(self, options: Options) -> None:
        self._pid, self._seeds = os.getpid(), Seeds(options) if options.protect else None
        self._parts: dict[parts.Part, tuple[int, ...]] = {}  # with the seeds that we gave each framework
        self.restart(options)
        if options.protect:
            listings.sort()
            errors.listeners.append(self._hear)
            atexit.register(self._close)  # the first to be registered, and so the last to run
        for name in parts.NAMES:
            when_imported(name, self._install)

    def restart(self, options: Options) -> None:
        """Forget all loaders, and seed again."""
        self.options = options
        self.loaders: list[Loader] = []
        self.made: Counter[str] = Counter()  # how many loaders each chain has made
        self.gaps: dict[str, None] = {}  # each thing that was not covered, in order
        self.recording = Recording(self, options.record) if options.record and not is_scheduler() else None
        self.observers: list[Observer] = [self.recording] if self.recording else []
        self._said: set[str] = set()
        vars(self).pop("checkpoints", None)
        if self._seeds is not None:
            self._seeds.restart(options)
        self._parts = {part: part.seeds() for part in self._parts}
        if options.observer is not None:
            self.observers.append(pkgutil.resolve_name(options.observer)(self))

    def _install(self, framework: ModuleType) -> None:
        part = cast(parts.Part, importlib.import_module(f"{parts.__name__}.{framework.__name__}"))
        self._parts[part] = part.seeds()
        part.install(self)

    @functools.cached_property
    def checkpoints(self) -> Checkpoints:
        """The positions. They need numpy, so they are made on first use."""
        from reprodata.launch.checkpoints import Checkpoints

        return Checkpoints(self)

    @property
    def counts(self) -> Counter[str]:
        """How many unseeded generators and children each place has made."""
        return self._seeds.counts if self._seeds else Counter()

    def rank(self) -> Rank:
        """This process's. It is asked each time, since paddle.distributed.spawn sets it after the start."""
        return launched_or_alone()

    def new_loader(self, kind: str, *, split: bool = False) -> Loader:
        """Name and seed a loader that the program is making. `split` says that it gives each rank a share."""
        if frames.in_reader():
            # Counting would depend on the worker. The reader around it gives it streams of its own anyway.
            return Loader(self, kind, frames.Origin(Name.INNER, ()), 0, self._identity((), split=False))
        origin = frames.origin()
        number = self.checkpoints.number_for(origin.chain)
        if number is None:
            number = self.made[origin.chain]
            self.made[origin.chain] += 1
        loader = Loader(self, kind, origin, number, self._identity(self._script_seeds(), split=split))
        self.loaders.append(loader)
        self.checkpoints.claim(loader)
        return loader

    def _script_seeds(self) -> tuple[int, ...]:
        # On several ranks only a framework's main seed counts: suites work the number of workers into the others.
        most = 1 if self.rank().world_size > 1 else None
        changed = (
            dict.fromkeys(now for now, given in zip(part.seeds(), ours, strict=False) if now != given)
            for part, ours in self._parts.items()
        )
        return tuple(seed for seeds in changed for seed in list(seeds)[:most])

    def _identity(self, script_seeds: tuple[int, ...], *, split: bool) -> Identity:
        from reprodata.seed import Seed, tag

        seed, (rank, world_size) = Seed(self.options.seed), self.rank()
        if world_size > 1 or split:  # the script's seeds may differ by rank, and the order must not
            return Identity(seed, tag(Derived.RANK, rank, *script_seeds))
        return Identity(seed.child(Derived.SCRIPT, *script_seeds) if script_seeds else seed, b"")

    def before_loop(self, loader: Loader) -> None:
        """`loader` is about to give an epoch."""
        if self.options.protect:
            self.checkpoints.before_loop(loader)
            if not loader.loops and (note := report.of_ranks(loader, self.rank())):
                self.say(note)

    def saved(self, checkpoint: object) -> None:
        """The program has written a checkpoint. One in a file object has no place beside it, and is passed over."""
        if _path_of(checkpoint) is not None:
            self.saving()(checkpoint)

    def saving(self) -> Callable[[object], None]:
        """`saved` in two steps: take the position now, and call the result once the checkpoint is written."""
        if frames.in_reader():
            return lambda checkpoint: None
        write = self.checkpoints.take() if self.options.protect else None

        def saved(checkpoint: object) -> None:
            if (path := _path_of(checkpoint)) is not None:
                if write is not None:
                    write(path)
                for observer in self.observers:
                    observer.saved(path)

        return saved

    def loaded(self, checkpoint: object) -> None:
        """The program has read a checkpoint. Under --resume a position that does not fit is a StateError."""
        if (path := _path_of(checkpoint)) is not None:
            if self.options.protect:
                self.checkpoints.offer(path)
            for observer in self.observers:
                observer.loaded(path)

    def say(self, line: str) -> None:
        """Tell the user something that cannot wait for the closing lines, once."""
        if line not in self._said:
            self._said.add(line)
            report.write([line], self.rank())

    def _hear(self, warning: str) -> None:
        # Suites often silence all warnings, so the closing lines repeat ours.
        self.gaps[warning] = None
        if self.options.strict:
            raise NotCovered(warning)

    def _close(self) -> None:
        if os.getpid() == self._pid:
            report.write(report.closing_lines(self), self.rank())
            if self.options.strict and self.gaps:  # the program may have caught the error
                sys.stdout.flush()
                os._exit(1)


def _path_of(checkpoint: object) -> Path | None:
    """None also for what a dataset saves or loads, which is data."""
    is_path = isinstance(checkpoint, str | bytes | os.PathLike) and not frames.in_reader()
    return Path(os.path.abspath(os.fsdecode(checkpoint))) if is_path else None  # type: ignore[arg-type]


_session: Session | None = None


def current() -> Session | None:
    """This process's session, if it has one."""
    return _session


def start(options: Options) -> Session:
    """Make this process's session, or start it again with other options."""
    global _session
    if _session is None:
        _session = Session(options)
    else:
        _session.restart(options)
    return _session


def start_inherited() -> None:
    """In a Python that is starting: join the run that the environment tells of, unless this is a launcher."""
    before_arguments = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    options = inherited()
    if options is not None and os.path.basename(before_arguments[-1]) not in parts.LAUNCHERS:
        start(options)
