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
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, cast

from reprodata import errors, registry
from reprodata.keys import Stream
from reprodata.launch import frames, listings, plugins, report
from reprodata.launch.loader import Loader
from reprodata.launch.options import VARIABLE, Options, inherited
from reprodata.launch.recording import Recording
from reprodata.launch.seeding import children
from reprodata.launch.seeding.defaults import Defaults
from reprodata.launch.seeding.ledger import Ledger, SeedValue
from reprodata.launch.words import Derived, Name
from reprodata.patching.imports import when_imported
from reprodata.topology import Topology, is_scheduler

if TYPE_CHECKING:
    from reprodata.launch.resume.checkpoints import Checkpoints
    from reprodata.launch.seeding.keying import Keying
    from reprodata.seed import Seed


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
        self._pid, self.ledger = os.getpid(), Ledger(self.made_so_far)
        self._defaults = Defaults(options, self.ledger) if options.protect else None
        self.raced = False  # whether timing may have decided this process's path
        self._parts: dict[plugins.Plugin, tuple[int, ...]] = {}  # with the seeds that we gave each framework
        self.restart(options)
        if options.protect:
            listings.sort()
            errors.listeners.append(self._hear)
            atexit.register(self._close)  # the first to be registered, and so the last to run
        for name in registry.WITH_TENSORS:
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
        self._living: list[Loader] = []
        self._made_so_far: dict[str, int] = {}
        self._has_looped = False
        vars(self).pop("checkpoints", None)
        vars(self).pop("keying", None)
        self.ledger.restart()
        if self._defaults is not None:
            self._defaults.restart(options)
        self._parts = {part: part.seeds() for part in self._parts}
        if options.observer is not None:
            self.observers.append(pkgutil.resolve_name(options.observer)(self))

    def _install(self, framework: ModuleType) -> None:
        part = cast(plugins.Plugin, registry.load(framework.__name__, "run"))
        self._parts[part] = part.seeds()
        part.install(self)

    @functools.cached_property
    def checkpoints(self) -> Checkpoints:
        """The positions. They need numpy, so they are made on first use."""
        from reprodata.launch.resume.checkpoints import Checkpoints

        return Checkpoints(self)

    @property
    def counts(self) -> Counter[str]:
        """How many unseeded generators and children each place has made."""
        return self._defaults.counts if self._defaults else Counter()

    @functools.cached_property
    def keying(self) -> Keying:
        """What keys each loop. It needs numpy too."""
        from reprodata.launch.seeding.keying import Keying

        return Keying(self)

    @property
    def process(self) -> str:
        """This process's path among the children of the run."""
        return (self._defaults or self).options.process

    def default_seed(self) -> int | None:
        """The seed that we have given the frameworks."""
        return self._defaults.framework_seed if self._defaults else None

    def topology(self) -> Topology:
        """This process's ranks. They are read each time, since paddle.distributed.spawn sets them after the start."""
        return Topology.from_env()

    def made_so_far(self) -> dict[str, int]:
        """A copy of `made` that nobody changes. Calls between two loaders share one."""
        if self._made_so_far != self.made:
            self._made_so_far = dict(self.made)
        return self._made_so_far

    def living_loaders(self) -> list[Loader]:
        """The loaders that the program may still loop over."""
        self._living = [loader for loader in self._living if not loader.is_dropped()]
        return self._living

    def new_loader(self, kind: str, lead: str = Stream.LEGACY, *, split: bool = False) -> Loader:
        """Name a loader that the program is making.

        `lead` is the generator that the stock loader shuffles by. `split` says that it gives each rank a share.
        """
        if frames.in_reader():
            # Counting would depend on the worker. The reader around it gives it streams of its own anyway.
            return Loader(self, kind, frames.Origin(Name.INNER, ()), 0, self._seed(()), lead)
        origin = frames.origin()
        number = self.checkpoints.number_for(origin.chain)
        if number is None:
            number = self.made[origin.chain]
            self.made[origin.chain] += 1
        # This seed is what a state has to match, and any rank's state must fit the others.
        is_shared = split or self.topology().process_count > 1
        loader = Loader(
            self, kind, origin, number, self._seed(() if is_shared else self.script_seeds()), lead
        )
        self.loaders.append(loader)
        self._living.append(loader)
        self.checkpoints.claim(loader)
        return loader

    def script_seeds(self) -> tuple[int, ...]:
        """The seeds that the script has given its frameworks."""
        # On several ranks only a framework's main seed counts: suites work the number of workers into the others.
        most = 1 if self.topology().process_count > 1 else None
        changed = (
            dict.fromkeys(now for now, given in zip(part.seeds(), ours, strict=False) if now != given)
            for part, ours in self._parts.items()
        )
        return tuple(seed for seeds in changed for seed in list(seeds)[:most])

    def _seed(self, script_seeds: tuple[int, ...]) -> Seed:
        from reprodata.seed import Seed

        seed = Seed(self.options.seed)
        return seed.child(Derived.SCRIPT, *script_seeds) if script_seeds else seed

    def before_loop(self, loader: Loader) -> None:
        """`loader` is about to give an epoch."""
        if self._defaults is not None:
            if not self._has_looped:
                self._has_looped = True
                self._part_from_other_ranks(self._defaults, self.topology())
            self.checkpoints.before_loop(loader)

    def _part_from_other_ranks(self, defaults: Defaults, topology: Topology) -> None:
        if topology.doubt is not None and (topology.process_count > 1 or topology.process_rank):
            errors.warn(f"This process's rank is not certain. {topology.doubt}")
        if topology.process_rank:
            unseeded = {
                part: part.__name__.rpartition(".")[2]
                for part, ours in self._parts.items()
                if ours and part.seeds() == ours
            }
            is_restored = self.checkpoints.is_own()
            defaults.part_from_other_ranks(topology.process_rank, None if is_restored else unseeded.values())
            self._parts |= {part: part.seeds() for part in unseeded}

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

    def _hear(self, warning: str) -> None:
        # Suites often silence all warnings, so the closing lines repeat ours.
        self.gaps[warning] = None
        if self.options.strict:
            raise NotCovered(warning)

    def _close(self) -> None:
        if os.getpid() == self._pid:
            report.write(report.closing_lines(self), self.topology())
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
    if program not in registry.LAUNCHERS:
        start(options).raced = raced
