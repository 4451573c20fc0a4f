"""Take a position for each checkpoint, and amend it when the program's next move settles what it left open.

All runs on the program's own threads. What `begin` returns may also run on one that writes a checkpoint, or in
a fork. A position that cannot be written is a warning: the checkpoint comes first.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from reprodata.atomic import atomic_write
from reprodata.errors import ReprodataError, StateError, warn
from reprodata.launch.loader import Loader, Loaders
from reprodata.launch.progress import LoopState
from reprodata.launch.resume import entries, files, generators, positions, samplers, trained_data
from reprodata.launch.resume.positions import PositionField, ResumeAt, Saved, SavedLoader, Unsettled
from reprodata.launch.resume.restoring import Restorer
from reprodata.launch.resume.trained_data import Total
from reprodata.launch.training import OptimizerSteps, was_stopped
from reprodata.topology import Topology

# How many files of one save share a position.
_MOST_FILES = 64


class _Latest(NamedTuple):
    """The latest save, which more files may join."""

    # Stands for all that the program had read and trained on.
    moment: tuple[int, ...]
    checkpoint: Path
    files: dict[str, tuple[str, int]]


class Saver:
    """The positions that one session writes."""

    def __init__(self, loaders: Loaders, training: OptimizerSteps, restorer: Restorer) -> None:
        self._loaders, self._training, self._restorer = loaders, training, restorer
        self.written = 0
        self._latest: _Latest | None = None
        # For each loader that has given no batch since a save: those saves' position files, with their `batches`.
        self._open: dict[Loader, dict[Path, int]] = {}
        self._retired: dict[str, Total] = {}
        self._lock = threading.RLock()

    def begin(self, checkpoint: Path) -> Callable[[Path], None]:
        """Take the position before `checkpoint` is written. Returns what to call with its path once it is whole."""
        rank, ledger = Topology.from_env().process_rank, self._restorer.seeds.ledger
        try:
            saved = self._present()
        except ReprodataError as error:
            problem = error
            return lambda path: _warn_of(files.beside(path, rank), problem)
        moment = self._loaders.batches, self._training.steps, ledger.loops
        draft = files.provisional(checkpoint, rank)
        with contextlib.suppress(OSError):
            draft.parent.mkdir(parents=True, exist_ok=True)
            files.write(draft, saved._replace(replaces=files.changed_at(checkpoint)))
        marks = {loader: (loader.loops, loader.batches) for loader in self._awaiting_next_move(saved)}

        def commit(path: Path) -> None:
            try:
                with self._lock:
                    position = self._write(path, saved, moment)
                    for loader, mark in marks.items():
                        self._open.setdefault(loader, {})[position] = saved.batches
                        self._catch_up(loader, *mark)
            except OSError as error:
                _warn_of(files.beside(path, rank), error)
            finally:
                with contextlib.suppress(OSError):
                    draft.unlink()

        return commit

    def _present(self) -> Saved:
        restorer, before = self._restorer, self._restorer.saved
        loaders, lifetimes = entries.expected(self._loaders, self._training)
        if any(loader.is_being_keyed for loader in self._loaders.living()):
            raise StateError("A loop was just beginning.")
        now, earlier = generators.GlobalStates.take(restorer.seeds.counts), self._training.generators
        is_back = self._training.is_interrupted or any(entry.trained for entry in loaders)
        return Saved(
            restorer.options.seed,
            *Topology.from_env()[:2],
            self._loaders.batches + (before.batches if before else 0),
            loaders + list(restorer.awaited.values()),
            dict(self._loaders.made),
            (before.lifetimes if before else {}) | lifetimes,
            now.to_json() | restorer.generators_due,
            before.first_generators if before else restorer.first_generators,
            restorer.memory.to_json(now.digests()),
            command=restorer.choice.command,
            run=before.run if before and before.run else restorer.choice.command,
            started_from=restorer.choice.started_from(),
            generators_when_trained=earlier.to_json() if earlier and is_back else None,
            retired=self._retired_with(loaders),
            held=generators.held(),
        )

    def _retired_with(self, saved: list[SavedLoader]) -> dict[str, Total]:
        """The data of all loaders but the `saved` ones. A set-up that a resume has repeated is counted once."""

        def totals(loaders: Iterable[Loader]) -> Iterator[tuple[str, Total]]:
            for each in loaders:
                if each.batches and each not in self._restorer.repeated:
                    progress = each.progress
                    mark = (progress.gaps.most and progress.mark_at(progress.trained_to)) or progress.now
                    yield each.origin.chain, Total.of(mark, progress.gaps.most > 0)

        before, names = self._restorer.saved, {entry.name for entry in saved if entry.state is not None}
        living = [loader for loader in self._loaders.living() if loader.name not in names]
        self._retired, self._loaders.dropped = (
            trained_data.added(self._retired, totals(self._loaders.dropped)),
            [],
        )
        retired = trained_data.added(self._retired, totals(living))
        earlier = (
            (key.removesuffix(" trained"), Total(*each))
            for key, each in (before.retired if before else {}).items()
        )
        return trained_data.added(retired, earlier)

    def _write(self, checkpoint: Path, saved: Saved, moment: tuple[int, ...]) -> Path:
        """Write the position of a whole checkpoint, or add it to that of the save that it is a part of."""
        digest, latest, rank = files.digest_of_file(checkpoint), self._latest, saved.rank
        own = {checkpoint.name: (digest, files.changed_at(checkpoint))} if digest else {}
        files.vacate(checkpoint, rank)
        if digest and latest is not None and _can_join(latest, moment, checkpoint, digest, rank):
            latest = latest._replace(files=latest.files | own)
        else:
            latest = _Latest(moment, checkpoint, own)
        first = latest.files.get(latest.checkpoint.name, (None,))[0]
        files.write(
            path := files.beside(latest.checkpoint, rank),
            saved._replace(checkpoint=first, files=latest.files),
        )
        if latest.checkpoint != checkpoint:
            files.beside(checkpoint, rank).unlink(missing_ok=True)
        self._latest = latest
        self.written += 1
        return path

    # What the program does next.

    def _awaiting_next_move(self, saved: Saved) -> list[Loader]:
        names = {entry.name for entry in saved.loaders if entry.has_begun or entry.sampler}
        return [loader for loader in self._loaders.living() if loader.name in names and loader.saved is None]

    def _catch_up(self, loader: Loader, loops: int, batches: int) -> None:
        """The program may have gone on while a thread wrote the checkpoint."""
        if loader.loops > loops and loader.batches - loader.progress.in_loop == batches:
            self._amend(loader, functools.partial(_next_epoch, loader))
        if loader.batches > batches:
            del self._open[loader]

    def before_loop(self, loader: Loader) -> None:
        """A new loop begins, so the program was done with the epoch that it saved in."""
        if loader in self._open and (reader := loader.reader()) is not None:
            epochs = {PositionField.SAMPLERS_AT_SAVE: entries.sampler_epochs(loader, reader)}
            self._amend(
                loader,
                lambda entry: _next_epoch(loader, entry)._replace(streams=(entry.streams or {}) | epochs),
            )

    def after_batch(self, loader: Loader) -> None:
        """The loader has given the batch that was due, or has none left."""
        if loader not in self._open:
            return
        if loader.progress.loop is LoopState.FINISHED:
            self._amend(loader, lambda entry: entry if entry.trained else _next_epoch(loader, entry))
            return
        if loader.progress.now.keys and loader.delivery is not None:
            due = samplers.digest_of([loader.delivery.keys() or []])
            self._amend(
                loader,
                lambda entry: entry._replace(sampler=entry.sampler and entry.sampler._replace(due=due)),
            )
        self._open.pop(loader, None)

    def at_exit(self) -> None:
        """The program ends, so it left its loop to stop, unless it has left one there before and gone on."""
        for loader in list(self._open):
            if not was_stopped() and not entries.repeats_exit(loader):
                self._amend(loader, _stopped)

    def _amend(self, loader: Loader, change: Callable[[SavedLoader], SavedLoader]) -> None:
        with self._lock:
            for path, batches in self._open.get(loader, {}).items():
                # The program may have removed the checkpoint, or saved another over it.
                with contextlib.suppress(OSError, StateError):
                    saved = positions.read(path)
                    changed = [change(each) if each.name == loader.name else each for each in saved.loaders]
                    if saved.batches == batches and changed != saved.loaders:
                        files.write(path, saved._replace(loaders=changed))

    # What the program does to its checkpoints.

    @contextlib.contextmanager
    def moving(self, source: Path, target: Path, *, is_copy: bool) -> Iterator[None]:
        """Surround the rename or the copy of a file or folder, and take its position along."""
        rank = Topology.from_env().process_rank
        position = self._position_of(source, rank) if source != target else None
        draft = files.provisional(target, rank)
        with contextlib.suppress(OSError):
            if position is not None:
                with atomic_write(draft) as copy:
                    copy.write(position.read_bytes())
        try:
            yield
            with self._lock, contextlib.suppress(OSError):
                if position is not None:
                    files.vacate(target, rank)
                    self._follow(position, draft.replace(files.beside(target, rank)))
                if position is not None and not is_copy:
                    self._follow(position, files.vacate(source, rank))
                    files.beside(source, rank).unlink(missing_ok=True)
                if target.is_dir():
                    self._follow(source, target)
        finally:
            with contextlib.suppress(OSError):
                if position is not None:
                    draft.unlink()

    def _position_of(self, checkpoint: Path, rank: int) -> Path | None:
        """The position beside it, or if it is a file of the latest save, beside another of those."""
        names, latest = [checkpoint.name], self._latest
        if (
            latest is not None
            and checkpoint.parent == latest.checkpoint.parent
            and checkpoint.name in latest.files
        ):
            names += latest.files
        paths = (files.beside(checkpoint.parent / name, rank) for name in names)
        return next(filter(Path.exists, paths), None)

    def _follow(self, old: Path, new: Path | None) -> None:
        """Amend what is now at or below `new` as well as what was at `old`."""
        if new is not None:
            for paths in self._open.values():
                moved = [path for path in paths if path.is_relative_to(old)]
                paths |= {new / path.relative_to(old): paths[path] for path in moved}


def _can_join(latest: _Latest, moment: tuple[int, ...], checkpoint: Path, digest: str, rank: int) -> bool:
    """Return True for another file of the latest save. A second copy of a file is a checkpoint of its own."""
    is_same_save = latest.moment == moment and latest.checkpoint.parent == checkpoint.parent
    is_new = checkpoint.name not in latest.files and all(digest != each for each, _ in latest.files.values())
    has_room = 0 < len(latest.files) < _MOST_FILES
    return is_same_save and is_new and has_room and files.beside(latest.checkpoint, rank).exists()


def _next_epoch(loader: Loader, entry: SavedLoader) -> SavedLoader:
    """The program is done with the epoch. If it has trained on a batch that it had in hand, it was not at the save."""
    is_open = entry.has_begun and entry.at in (ResumeAt.BATCH, Unsettled.LEFT)
    has_gone_on = entry.trained is not None and loader.progress.trained_to > entry.trained[0].step
    return entry._replace(at=ResumeAt.EPOCH) if is_open and not has_gone_on else entry


def _stopped(entry: SavedLoader) -> SavedLoader:
    return entry._replace(at=ResumeAt.BATCH) if entry.at is Unsettled.LEFT and entry.trains else entry


def _warn_of(path: Path, problem: Exception) -> None:
    warn(f"{path} could not be written, so --resume will not work from that checkpoint: {problem}")
