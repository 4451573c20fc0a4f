"""Take one loader to its saved position, and check up to its first optimizer step that the script goes on there."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reprodata.errors import StateError, warn
from reprodata.keys import State
from reprodata.launch.loader import Loader
from reprodata.launch.progress import LoopState, Mark, Progress
from reprodata.launch.resume import samplers
from reprodata.launch.resume.positions import Doubt, ResumeAt, SavedLoader, Unsettled
from reprodata.launch.seeding.history import Streams
from reprodata.launch.trainers import Habits
from reprodata.pipeline.sources.nodes import length_of
from reprodata.reading.position import Position
from reprodata.reading.reader import Reader
from reprodata.scope.loop_keys import LoopKeys
from reprodata.topology import Topology

_UNSETTLED = {
    Unsettled.LEFT: (
        "was saved after the loop over {} was left, and the run did not show why. If that was to stop, pass "
        "--resume-at batch. If it was to end the epoch, pass --resume-at epoch."
    ),
    Unsettled.INTERRUPTED: (
        "was saved on a signal or an exception, and no optimizer step shows whether the batch of {} that was in hand "
        "had been trained on. Pass --resume-at batch to repeat it."
    ),
    Unsettled.TORN: (
        "was saved in the middle of an optimizer step, so the weights have a part of the update from a batch of {}. "
        "Load an earlier checkpoint, or pass --resume-at batch to go on with these weights."
    ),
}
_DOUBTS = {
    Doubt.THREAD: (
        "One thread took the batches of {} and another saved, so those that were under way are lost. Take batches and "
        "save on one thread, and leave reading ahead to the loader's workers."
    ),
    Doubt.READ_AHEAD: (
        "The script takes more batches of {} for an epoch's first step than for later ones. If it reads ahead, those "
        "batches are lost. Save between epochs, or leave reading ahead to the loader's workers."
    ),
    Doubt.IMPURE: (
        "The dataset of {} remembers what it has read, which a resume inside an epoch cannot bring back. Resume from "
        "between two epochs, or train with --logical-workers N."
    ),
    Doubt.GRADIENTS: (
        "The checkpoint was saved after batches of {} that no optimizer step had used yet, so their gradients are "
        "lost. Save straight after a step."
    ),
}


class GoingOn:
    """The resume of one loader from `entry`, which is in the position file `source`."""

    def __init__(self, loader: Loader, entry: SavedLoader, source: Path, *, is_own: bool) -> None:
        self._loader, self._entry, self._source, self._is_own = loader, entry, source, is_own
        self._at = entry.at
        self._loops_before, self._batches_before = loader.loops, loader.batches
        self._is_moved = self._has_begun = False
        # Whether to look out for a script that skips.
        self._is_checked = False
        loader.loops, loader.resumed = entry.loops, entry
        loader.streams = Streams.from_json(entry.streams) if entry.streams else Streams()
        # Now, since under --strict it would end only the script's thread, and leave the script waiting for batches.
        if Doubt.THREAD in entry.doubts and entry.at is not ResumeAt.SCRIPT:
            warn(_DOUBTS[Doubt.THREAD].format(loader.name))

    def undo(self) -> None:
        """Another checkpoint has been chosen."""
        loader = self._loader
        loader.loops, loader.resumed, loader.streams = self._loops_before, None, Streams()
        loader.on_hold = lambda: None
        if self._is_moved and (reader := loader.reader()) is not None:
            reader.seek(Position(self._loops_before))

    def _place(self) -> tuple[Mark, dict[str, Any]]:
        """Where the saved run stood, as far as the resumed one is concerned."""
        entry = self._entry
        assert entry.state is not None
        if entry.trained is not None and self._at is not ResumeAt.EPOCH:
            return entry.trained
        return entry.given or Mark(
            batch=entry.state[State.POSITION], keys=None, is_data_complete=False
        ), entry.state

    def move_early(self) -> None:
        """Move the Reader at once, so that the program's own `set_epoch` can still win."""
        if not self._is_moved and (reader := self._loader.reader()) is not None:
            # The program may not have finished the dataset yet. `before_loop` reports what still does not fit.
            with contextlib.suppress(StateError):
                self._move(reader)

    def _move(self, reader: Reader) -> None:
        state = self._place()[1]
        reader.load_state_dict(state)
        if self._at is ResumeAt.EPOCH and (self._entry.has_begun or state[State.POSITION]):
            reader.seek(Position(state[State.EPOCH] + 1))
        self._is_moved = True

    def before_loop(self, habits: Habits | None, world_size: int, say: Callable[[str], None]) -> None:
        """A loop begins. `habits` is None if --resume-at has said where, and `world_size` is that of the saved run."""
        loader, reader = self._loader, self._loader.reader()
        if self._has_begun:
            self._warn_of_a_peek()
        elif reader is not None:
            self._has_begun = True
            try:
                self._begin(reader, habits)
            except StateError as error:
                is_resized = world_size != Topology.from_env().process_count
                ranks = f" It was saved on {world_size} rank(s)." if is_resized else ""
                raise StateError(f"{self._source} does not fit {loader.name}.{ranks} {error}") from None
            if isinstance(self._at, Unsettled):
                raise StateError(f"{self._source} {_UNSETTLED[self._at].format(loader.name)}")
            self._report(reader.next_start().position, say)

    def _begin(self, reader: Reader, habits: Habits | None) -> None:
        loader, entry = self._loader, self._entry
        if not self._is_moved:
            self._move(reader)
        has_ended, start = self._at is ResumeAt.EPOCH, reader.next_start().position
        if habits is not None and habits.skips and entry.trains and self._at is not Unsettled.TORN:
            self._at = ResumeAt.SCRIPT
        self._is_checked = habits is not None and self._at is not ResumeAt.SCRIPT
        mark, state = self._place()
        has_begun = entry.has_begun or entry.trained is not None or state[State.POSITION] > 0
        is_same_epoch = start.epoch == state[State.EPOCH] and not (
            has_ended and reader.options.fixed_epoch is not None
        )
        if has_begun and is_same_epoch:
            loader.repeats_until = start.epoch if entry.streams else None
            if has_ended:
                # By its set_epoch, the program asks for the rest of the epoch.
                reader.load_state_dict(state)
            if self._at is ResumeAt.SCRIPT:
                reader.seek(Position(start.epoch))
        elif self._at is Unsettled.LEFT:
            # Its set_epoch has settled it.
            self._at = ResumeAt.EPOCH
        self._restore_progress(mark, state[State.EPOCH] if has_begun else None)
        if self._at is ResumeAt.SCRIPT and habits and habits.skips_epochs and length_of(reader) is None:
            self._go_to_first_epoch(reader)
        if entry.sampler and mark.keys and start.epoch - entry.sampler.epoch in (0, 1):
            is_inside = start.epoch == entry.sampler.epoch
            if is_inside or habits is not None or self._at is not ResumeAt.SCRIPT:
                loader.restore_sampler = lambda reader, keys: self._restore_sampler(reader, keys, is_inside)

    def _restore_progress(self, mark: Mark, epoch: int | None) -> None:
        progress = self._loader.progress = Progress()
        progress.marks.append(mark)
        progress.epoch, progress.digested = epoch, mark.step
        progress.gaps, progress.left_at = self._entry.gaps, list(self._entry.left_at)
        self._batches_before = self._loader.batches

    def _go_to_first_epoch(self, reader: Reader) -> None:
        streams, progress = self._loader.streams, self._loader.progress
        if streams.epoch is not None:
            reader.seek(Position(min(streams.epochs)))
            self._loader.repeats_until, progress.epoch = streams.epoch, None
            progress.marks.append(progress.now._replace(step=0, batch=0))

    def _restore_sampler(self, reader: Reader, keys: LoopKeys, is_inside: bool) -> None:
        loader, entry, (mark, state) = self._loader, self._entry, self._place()
        assert entry.sampler is not None
        earlier = sorted(epoch for epoch in loader.streams.epochs if epoch < entry.sampler.epoch)
        restorer = samplers.SamplerRestorer(reader, keys, entry, mark, is_own=self._is_own)
        try:
            omitted = restorer.restore(earlier[self._loops_before :], inside=is_inside)
            if omitted.batches and reader.options.logical_workers:
                raise StateError(
                    "The script has moved its sampler, so logical workers cannot read their batches again."
                )
        except StateError as error:
            raise StateError(f"{self._source} does not fit {loader.name}. {error}") from None
        if omitted.batches:
            reader.load_state_dict(state)
            reader.tracker.omitted = omitted
            self._restore_progress(mark, state[State.EPOCH])
            loader.open()

    def _report(self, start: Position, say: Callable[[str], None]) -> None:
        name = self._loader.name
        if self._entry.loops:
            skips = ", and the script skips what it has had" if self._at is ResumeAt.SCRIPT else ""
            say(f"{name} goes on at epoch {start.epoch}, batch {start.batches}{skips}.")
        for doubt in self._entry.doubts if self._at is ResumeAt.BATCH else ():
            if doubt is not Doubt.THREAD:
                warn(_DOUBTS[doubt].format(name))

    def _warn_of_a_peek(self) -> None:
        """A program that takes one batch as it sets up, to print its shape, uses up the restored position."""
        loader, entry = self._loader, self._entry
        assert entry.state is not None
        if loader.batches != self._batches_before + 1 or loader.loops != entry.loops + 1:
            return
        left_at = 0 if loader.progress.loop is LoopState.FINISHED else loader.progress.now.batch
        has_ended = entry.at is ResumeAt.EPOCH and entry.state[State.POSITION] == 1
        if left_at and not (left_at in entry.left_at if left_at > 1 else has_ended):
            warn(
                f"The first loop over {loader.name} took one batch, and has used up the position of {self._source}. "
                "If that was only a peek at the data, the resume is not exact. Load the checkpoint after it."
            )

    def after_batch(self) -> None:
        """Raise if the script has taken more batches than any step has had, and so skips by itself."""
        loader, most = self._loader, self._entry.gaps.most
        if self._is_checked and 0 < most < loader.progress.now.step - loader.progress.digested:
            raise StateError(
                f"The script has taken more batches of {loader.name} than it ever did for one step, so it skips by "
                "itself, and would skip twice. Pass --resume-at script. If it does not skip, pass --resume-at batch."
            )

    def is_done_at_step(self) -> bool:
        """An optimizer step begins. Return True if it is the loader's first, and raise if that is a wrong one."""
        loader, mark = self._loader, self._place()[0]
        if not self._has_begun or loader.batches == self._batches_before:
            return False
        progress, most = loader.progress, self._entry.gaps.most
        if self._at is ResumeAt.SCRIPT and most:
            if not 0 < progress.now.step - mark.step <= most:
                raise StateError(
                    f"The script was to skip {loader.name} up to step {mark.step}, and it begins to train after step "
                    f"{progress.now.step - 1}. If it does not skip by itself, pass --resume-at batch."
                )
            # What it has skipped is no gap between steps.
            progress.untrained = progress.now.step - mark.step
        return True
