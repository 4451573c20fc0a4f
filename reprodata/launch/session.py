"""What one process of a run knows: its options, its loaders, and what was not covered.

There is one session in a process, because the patches that lead to it cannot be taken back. Starting again, as a
notebook does when a cell is run twice, resets that session. Its methods run on the program's own threads, and
what `saving` returns may run on the one that writes a checkpoint.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import io
import os
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, cast

from reprodata import errors, registry
from reprodata.keys import Stream
from reprodata.launch import frames, listings, report, training
from reprodata.launch.keys import Derived, Name
from reprodata.launch.loader import Loader, Loaders, Observer
from reprodata.launch.options import VARIABLE, Options, inherited
from reprodata.launch.recording.observer import RunRecorder
from reprodata.launch.resume import files
from reprodata.launch.seeding import children
from reprodata.launch.seeding.seeds import Seeds
from reprodata.launch.trainers import Habits
from reprodata.patching.functions import surround_everywhere
from reprodata.patching.imports import when_imported
from reprodata.topology import Topology, is_scheduler

if TYPE_CHECKING:
    from reprodata.launch.resume.generators import GlobalStates
    from reprodata.launch.resume.restoring import Restorer
    from reprodata.launch.resume.saving import Saver
    from reprodata.launch.seeding.keying import Keying


class NotCovered(errors.ReprodataError):
    """Under --strict, what would otherwise be a warning."""


class RunPlugin(Protocol):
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
        # Each says what the code that is beginning a loop is known to do, if it knows that code.
        self.trainers: list[Callable[[], Habits | None]] = []
        self.restart(options)
        if options.protect:
            listings.sort()
            training.watch_signals()
            self._watch_moves()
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
        is_recorded = (options.record or options.match) and not is_scheduler()
        self.recording = RunRecorder(options, self._fail) if is_recorded else None
        self.observers: list[Observer] = [self.recording] if self.recording else []
        self.loaders: Loaders = Loaders(options.protect, self.ledger.tick, self)
        self.training = training.OptimizerSteps(self._snapshot, lambda: self.restorer.before_step())
        self._said: set[str] = set()
        self._has_looped = self._has_failed = False
        for name in ("saver", "restorer", "keying"):
            vars(self).pop(name, None)
        self.seeds.restart(options)
        if options.observer is not None:
            self.observers.append(pkgutil.resolve_name(options.observer)(self))

    def _install(self, framework: ModuleType) -> None:
        plugin = cast(RunPlugin, registry.load(framework.__name__, "run"))
        self.seeds.add_framework(framework.__name__, plugin.seeds)
        plugin.install(self)

    @functools.cached_property
    def restorer(self) -> Restorer:
        """What resumes. It needs numpy, so it is made on first use."""
        from reprodata.launch.resume.restoring import Restorer

        return Restorer(self.options, self.loaders, self.seeds, self.keying.memory, self.say)

    @functools.cached_property
    def saver(self) -> Saver:
        """What writes positions. It needs numpy too."""
        from reprodata.launch.resume.saving import Saver

        return Saver(self.loaders, self.training, self.restorer)

    @functools.cached_property
    def keying(self) -> Keying:
        """What keys each loop. It needs numpy too."""
        from reprodata.launch.seeding.keying import Keying

        return Keying(self.seeds, self.loaders)

    def topology(self) -> Topology:
        """Return this process's ranks. paddle.distributed.spawn sets them after the start, so they are not kept."""
        return Topology.from_env()

    def new_loader(
        self, kind: str, lead: str = Stream.LEGACY, *, split: bool = False, suffix: str = ""
    ) -> Loader:
        """Name a loader that the program is making.

        `lead` is the generator that the stock loader shuffles by. `split` says that it gives each rank a share.
        A `suffix` ends its chain.
        """
        if frames.in_reader():
            # Counting would depend on the worker. The reader around it gives it streams of its own anyway.
            return Loader(self.loaders, kind, frames.Origin(Name.INNER, ()), 0, self.seeds.of_run(), lead)
        origin = frames.origin()
        if suffix:
            origin = origin._replace(chain=origin.chain + Name.THEN + suffix)
        number = self.restorer.number_for(origin.chain)
        if number is None:
            number = self.loaders.next_number(origin.chain)
        seed = self.seeds.of_loader(is_shared=split or self.topology().process_count > 1)
        loader = Loader(self.loaders, kind, origin, number, seed, lead)
        self.loaders.add(loader)
        self.restorer.claim(loader)
        return loader

    # What loaders report: see `loader.Listener`.

    def before_loop(self, loader: Loader) -> None:
        """Settle where the loop begins."""
        if not self.options.protect:
            return
        if not self._has_looped:
            self._has_looped = True
            self.seeds.diverge_by_rank(is_restored=self.restorer.is_own())
        habits = next(filter(None, (known() for known in self.trainers)), Habits())
        self.saver.before_loop(loader)
        self.restorer.before_loop(loader, habits)
        loader.progress.read_ahead, loader.progress.evaluates = habits.read_ahead, habits.evaluates

    def before_batch(self, loader: Loader) -> None:
        """Note where the generators stand."""
        self.training.before_batch(loader)

    def after_batch(self, loader: Loader) -> None:
        """Check the resume, and amend the positions that waited for this."""
        if loader.progress.is_open:
            self.training.after_batch(loader)
            self.restorer.after_batch(loader)
        self.saver.after_batch(loader)

    def _snapshot(self) -> GlobalStates:
        from reprodata.launch.resume.generators import GlobalStates

        return GlobalStates.take(self.seeds.counts)

    # What plugins report.

    def saving(self, checkpoint: object) -> Callable[..., None]:
        """The program is about to write a checkpoint. Call the result once that is whole.

        The result takes the path, if that has changed. A checkpoint in a file object with no name is passed over.
        """
        planned = _path_of(checkpoint)
        # A child that reads no data only writes for its parent, which has taken the position.
        is_helper = bool(self.seeds.process) and not self.loaders.all
        commit = self.saver.begin(planned) if planned and self.options.protect and not is_helper else None

        def saved(written: object = None) -> None:
            if planned is not None:
                path = _path_of(written) or planned
                if commit is not None:
                    commit(path)
                for observer in self.observers:
                    observer.saved(path)

        return saved

    def loaded(self, checkpoint: object) -> None:
        """The program has read a checkpoint. Under --resume a position that is damaged is a StateError."""
        if (path := _path_of(checkpoint)) is not None:
            # After that it loads only to evaluate or to average.
            if self.options.protect and not self.training.steps and not self.saver.written:
                self.restorer.offer(path)
            for observer in self.observers:
                observer.loaded(path)

    def removed(self, checkpoint: object) -> None:
        """A trainer has removed an old checkpoint, so its position goes too."""
        path, rank = _path_of(checkpoint), self.topology().process_rank
        if self.options.protect and path is not None and not path.exists():
            with contextlib.suppress(OSError):
                files.vacate(path, rank)
                files.beside(path, rank).unlink()

    def _watch_moves(self) -> None:
        for name in ("rename", "replace"):
            listings.replace_in_os(name, self._move, False)
        when_imported(
            "shutil", lambda module: surround_everywhere(module.copyfile, functools.partial(self._move, True))
        )

    def _move(
        self, is_copy: bool, stock: Callable[..., object], /, src: Any, dst: Any, **options: Any
    ) -> object:
        """In place of a rename or a copy, which takes a checkpoint's position along."""
        source, target = _path_of(src), _path_of(dst)
        is_plain = "saver" in vars(self) and not any(name.endswith("dir_fd") for name in options)
        if source is None or target is None or not is_plain or source.name.startswith(".reprodata-"):
            return stock(src, dst, **options)
        with self.saver.moving(source, target, is_copy=is_copy):
            return stock(src, dst, **options)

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

    def _fail(self, message: str) -> NoReturn:
        """Stop the program. The exit status is 1 even if it catches the error."""
        self._has_failed = True
        raise errors.StateError(message)

    def _closing_lines(self) -> list[str]:
        lines = report.of_loaders(self.loaders.all, self.seeds.of_run)
        if not lines and self.options.first_pid == os.getpid():
            lines.append(
                "This process read no loader that reprodata knows. Its global generators were seeded."
            )
        if self.recording and lines:
            lines += self.recording.closing_lines()
        if "saver" in vars(self):
            lines += report.of_positions(self.saver.written, self.restorer.advice())
        return lines + report.of_gaps(list(self.gaps))

    def _has_matched_nothing(self) -> bool:
        """A run that reads no data must not pass for one that matches. Its children may be the ones that read."""
        has_children = any(key.startswith((Derived.PROCESS, Derived.COMMAND)) for key in self.seeds.counts)
        is_reader = self._has_looped or (self.options.first_pid == self._pid and not has_children)
        match = self.recording and self.recording.match
        return (
            self.options.match is not None
            and is_reader
            and not (match and match.checked)
            and not self._has_failed
        )

    def _close(self) -> None:
        if os.getpid() == self._pid:
            if "saver" in vars(self):
                self.saver.at_exit()
            report.write(self._closing_lines(), self.topology())
            if self._has_matched_nothing():
                report.write(
                    [f"No batch of this run was compared with {self.options.match}."], self.topology()
                )
                self._has_failed = True
            # The program may have caught the error.
            if self._has_failed or (self.options.strict and self.gaps):
                sys.stdout.flush()
                os._exit(1)


def _path_of(checkpoint: object) -> Path | None:
    """None also for what a dataset saves or loads, which is data."""
    if isinstance(checkpoint, io.IOBase):
        name = getattr(checkpoint, "name", None)
        checkpoint = name if isinstance(name, str) and os.path.isfile(name) else None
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
