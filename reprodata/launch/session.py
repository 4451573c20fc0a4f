"""What one process of a run knows: its options, its loaders, and what was not covered.

There is one session in a process, because the patches that lead to it cannot be taken back. Starting again, as a
notebook does when a cell is run twice, resets that session. Its methods run on the program's own threads, and
what `saving` returns may run on the one that writes a checkpoint.
"""

from __future__ import annotations

import atexit
import functools
import os
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Protocol, cast

from reprodata import errors, registry
from reprodata.keys import Stream
from reprodata.launch import frames, listings, report
from reprodata.launch.keys import Name
from reprodata.launch.loader import Loader, Loaders, Observer
from reprodata.launch.options import VARIABLE, Options, inherited
from reprodata.launch.recording import Recording
from reprodata.launch.seeding import children
from reprodata.launch.seeding.ledger import Ledger, SeedValue
from reprodata.launch.seeding.seeds import Seeds
from reprodata.patching.imports import when_imported
from reprodata.topology import Topology, is_scheduler

if TYPE_CHECKING:
    from reprodata.launch.resume.checkpoints import Checkpoints
    from reprodata.launch.seeding.keying import Keying


class NotCovered(errors.ReprodataError):
    """Under --strict, what would otherwise be a warning."""


class Plugin(Protocol):
    """What the `run` module in a framework's folder has. `launch/__init__.py` says how to write one."""

    def install(self, session: Session) -> None:
        """Put stand-ins behind the framework's loaders and checkpoint functions. Called once in a process."""

    def seeds(self) -> tuple[int, ...]:
        """Return the seeds that the framework has now, the main one first."""


class Session:
    """What the frameworks' plugins report to. `start` makes it."""

    def __init__(self, options: Options) -> None:
        self._pid = os.getpid()
        self.seeds = Seeds(options, lambda: self.loaders.made_so_far())
        self.ledger = self.seeds.ledger
        self.restart(options)
        if options.protect:
            listings.sort()
            errors.listeners.append(self._on_warning)
            # The first to be registered is the last to run.
            atexit.register(self._close)
        for name in registry.WITH_TENSORS:
            when_imported(name, self._install)

    def restart(self, options: Options) -> None:
        """Forget all loaders, and seed again."""
        self.options = options
        # Each thing that was not covered, in order.
        self.gaps: dict[str, None] = {}
        self.recording = Recording(options.record) if options.record and not is_scheduler() else None
        self.observers: list[Observer] = [self.recording] if self.recording else []
        self.loaders: Loaders = Loaders(options.protect, self.ledger.tick, self.observers, self._before_loop)
        self._said: set[str] = set()
        self._has_looped = False
        vars(self).pop("checkpoints", None)
        vars(self).pop("keying", None)
        self.seeds.restart(options)
        if options.observer is not None:
            self.observers.append(pkgutil.resolve_name(options.observer)(self))

    def _install(self, framework: ModuleType) -> None:
        plugin = cast(Plugin, registry.load(framework.__name__, "run"))
        self.seeds.add_framework(framework.__name__, plugin.seeds)
        plugin.install(self)

    @functools.cached_property
    def checkpoints(self) -> Checkpoints:
        """The positions. They need numpy, so they are made on first use."""
        from reprodata.launch.resume.checkpoints import Checkpoints

        return Checkpoints(self.options, self.loaders, self.seeds, self.keying.memory, self.say)

    @functools.cached_property
    def keying(self) -> Keying:
        """What keys each loop. It needs numpy too."""
        from reprodata.launch.seeding.keying import Keying

        return Keying(self.seeds, self.loaders)

    def topology(self) -> Topology:
        """Return this process's ranks. paddle.distributed.spawn sets them after the start, so they are not kept."""
        return Topology.from_env()

    def new_loader(self, kind: str, lead: str = Stream.LEGACY, *, split: bool = False) -> Loader:
        """Name a loader that the program is making.

        `lead` is the generator that the stock loader shuffles by. `split` says that it gives each rank a share.
        """
        if frames.in_reader():
            # Counting would depend on the worker. The reader around it gives it streams of its own anyway.
            return Loader(self.loaders, kind, frames.Origin(Name.INNER, ()), 0, self.seeds.of_run(), lead)
        origin = frames.origin()
        number = self.checkpoints.number_for(origin.chain)
        if number is None:
            number = self.loaders.next_number(origin.chain)
        seed = self.seeds.of_loader(is_shared=split or self.topology().process_count > 1)
        loader = Loader(self.loaders, kind, origin, number, seed, lead)
        self.loaders.add(loader)
        self.checkpoints.claim(loader)
        return loader

    def _before_loop(self, loader: Loader) -> None:
        if self.options.protect:
            if not self._has_looped:
                self._has_looped = True
                self.seeds.diverge_by_rank(is_restored=self.checkpoints.is_own())
            self.checkpoints.before_loop(loader)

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
            report.write([line], self.topology())

    def _on_warning(self, warning: str) -> None:
        # Suites often silence all warnings, so the closing lines repeat ours.
        self.gaps[warning] = None
        if self.options.strict:
            raise NotCovered(warning)

    def _closing_lines(self) -> list[str]:
        lines = report.of_loaders(self.loaders.all, self.seeds.of_run)
        if not lines and self.options.first_pid == os.getpid():
            lines.append(
                "This process read no loader that reprodata knows. Its global generators were seeded."
            )
        if self.recording and lines:
            path = self.recording.path
            lines.append(f"Recorded to {path}." if path else "There were no batches to record.")
        if "checkpoints" in vars(self):
            lines += self.checkpoints.closing_lines()
        return lines + report.of_gaps(list(self.gaps))

    def _close(self) -> None:
        if os.getpid() == self._pid:
            report.write(self._closing_lines(), self.topology())
            if self.options.strict and self.gaps:  # the program may have caught the error
                sys.stdout.flush()
                os._exit(1)


class ReportingSeeds:
    """A script's worker_init_fn, which returns the seed that it has given each global generator."""

    def __init__(self, function: Callable[[int], object]) -> None:
        self.__wrapped__ = function

    def __call__(self, worker: int) -> dict[str, SeedValue]:
        """Call the function in a worker."""
        ledger = _session.ledger if _session else Ledger(dict)
        began = ledger.tick()
        self.__wrapped__(worker)
        seeded = ((name, each) for name, each in ledger.now.items() if each.serial > began)
        return {name: each.seed for name, each in seeded if isinstance(name, str) and each.seed is not None}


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
    if (options := inherited()) is None:
        return
    program = os.path.basename(before_arguments[-1])
    options, raced = children.register(options, program)
    os.environ[VARIABLE] = options.encoded()
    if not registry.is_launcher(program):
        start(options).seeds.raced = raced
