"""Describe each loader that a resumed program will make again, by what the program has been seen to do with it.

A resumed program runs its set-up again, and then goes on in the middle of its loop. So it makes the loaders that are
in use once more, and they must get their old names and positions. It does not make those that the loop has used up,
such as one for each evaluation, and their successors must get the next names.
"""

import threading
from typing import Any

from reprodata.execution import epoch_calls
from reprodata.keys import State
from reprodata.launch.loader import Loader, Loaders
from reprodata.launch.progress import LoopState, Mark
from reprodata.launch.resume import samplers
from reprodata.launch.resume.positions import Doubt, PositionField, ResumeAt, SavedLoader, Unsettled
from reprodata.launch.training import OptimizerSteps
from reprodata.pipeline.sources.nodes import length_of
from reprodata.reading import state as states
from reprodata.reading.reader import Reader


def expected(loaders: Loaders, training: OptimizerSteps) -> tuple[list[SavedLoader], dict[str, int]]:
    """Return the loaders that will be made again, and for each chain that replaces its loader, after how many loops."""
    readers = {loader: reader for loader in loaders.living() if (reader := loader.reader()) is not None}
    lifetimes, saved = {}, {}
    for origin, made in loaders.by_origin.items():
        if len(made) == 1 and made[0] not in readers:
            saved[made[0]] = SavedLoader(origin.chain, made[0].number, lifetime=made[0].lifetime)
        elif replaced := next((each for each in made[:-4:-1] if each not in readers and each.loops), None):
            lifetimes[origin] = replaced.loops
    moment = _Moment(training, max(readers, key=lambda each: each.progress.now.step, default=None))
    for loader, reader in readers.items():
        if loader.saved is not None and loader.saved.state is not None:
            saved[loader] = loader.saved
            continue
        entry = moment.entry(loader, reader)._replace(lifetime=lifetimes.get(loader.origin, loader.lifetime))
        if loader.loops != entry.lifetime or (entry.has_begun and entry.at is not ResumeAt.EPOCH):
            saved[loader] = entry
    entries = [saved[loader] for loader in sorted(saved, key=lambda each: each.serial)]
    # What was made after all that are in use was no part of the set-up.
    while entries and entries[-1].state is None:
        entries.pop()
    return entries, {origin.chain: loops for origin, loops in lifetimes.items()}


def sampler_epochs(loader: Loader, reader: Reader) -> list[int | None] | None:
    """Return where the loader's samplers will stand when its next loop begins."""
    if loader.resumed is not None:
        return loader.resumed.sampler_epochs(inside=False)
    return epoch_calls.epochs_of(samplers.of(reader))


class _Moment:
    """The moment of a save. If no optimizer step is seen, the `busiest` loader stands for the training data."""

    def __init__(self, training: OptimizerSteps, busiest: Loader | None) -> None:
        self._training, self._busiest = training, busiest
        self._is_interrupted = training.is_interrupted
        leader = training.leader and training.leader.progress
        # The script saves before it trains on the batch in hand, as after `if step == last: break`.
        self._is_before_step = bool(
            leader and leader.untrained == 1 and (leader.gaps.later or leader.gaps.first) == 1
        )

    def entry(self, loader: Loader, reader: Reader) -> SavedLoader:
        """Describe a loader that the program can still read."""
        progress, state = loader.progress, reader.state_dict()
        streams = loader.streams.to_json() | {PositionField.SAMPLERS_AT_SAVE: sampler_epochs(loader, reader)}
        is_inside = progress.is_open or progress.loop is LoopState.LEFT
        entry = SavedLoader(
            loader.origin.chain,
            loader.number,
            state,
            loader.loops,
            tuple(progress.left_at),
            streams=streams,
            trains=progress.gaps.most > 0 if self._training.leader else loader is self._busiest,
            gaps=progress.gaps,
            given=progress.now,
            has_begun=state[State.POSITION] > 0 or (is_inside and state[State.EPOCH] == loader.streams.epoch),
            sampler=samplers.describe(loader, reader),
        )
        if entry.has_begun and self._is_interrupted and progress.epoch == state[State.EPOCH]:
            # The Reader may have moved on to a batch that never reached the program.
            entry = entry._replace(state=_state_at(state, progress.now))
        if entry.trains and (mark := self._trained(loader)) not in (None, progress.now):
            assert mark is not None
            entry = entry._replace(trained=(mark, _state_at(state, mark)))
        return entry._replace(at=self._at(loader, reader, entry), doubts=self._doubts(loader, reader, entry))

    def _trained(self, loader: Loader) -> Mark | None:
        """Where the loader stood after the last batch that was trained on."""
        progress = loader.progress
        if not progress.gaps.most:
            in_hand = (
                self._is_interrupted
                and progress.loop in (LoopState.WAITING, LoopState.LEFT)
                and progress.in_loop > 0
            )
            return progress.mark_at(progress.now.step - in_hand)
        if self._is_interrupted or self._is_before_step or not progress.untrained:
            return progress.mark_at(progress.trained_to) or progress.marks[0]
        return progress.mark_at(progress.now.step - progress.read_ahead)

    def _at(self, loader: Loader, reader: Reader, entry: SavedLoader) -> ResumeAt | Unsettled:
        progress = loader.progress
        if entry.trains and self._training.is_torn:
            return Unsettled.TORN
        if entry.trains and self._is_interrupted and (entry.has_begun or entry.trained):
            is_known = progress.gaps.most > 0 and progress.untrained <= progress.gaps.most
            if not is_known:
                return Unsettled.INTERRUPTED
        if not entry.has_begun and entry.trained is None:
            return ResumeAt.BATCH
        assert entry.state is not None
        steps = length_of(reader)
        is_whole = (
            steps is not None and entry.state[State.POSITION] >= steps * reader.options.shard.world_size
        )
        if is_whole and entry.trained is None:
            return ResumeAt.EPOCH
        if not entry.trains:
            return self._of_other_loader(loader)
        return (
            Unsettled.LEFT if progress.loop is LoopState.LEFT and not self._is_interrupted else ResumeAt.BATCH
        )

    def _of_other_loader(self, loader: Loader) -> ResumeAt | Unsettled:
        """A loader for evaluation. Nobody leaves its loop to stop training, and an interrupted loop is run anew."""
        progress = loader.progress
        if progress.is_open:
            return ResumeAt.EPOCH if self._is_interrupted or progress.evaluates else ResumeAt.BATCH
        is_training = self._busiest is not None and self._busiest.progress.is_open
        is_known = (
            self._training.leader is not None or is_training or progress.in_loop == 1 or repeats_exit(loader)
        )
        return ResumeAt.EPOCH if is_known else Unsettled.LEFT

    def _doubts(self, loader: Loader, reader: Reader, entry: SavedLoader) -> tuple[Doubt, ...]:
        progress = loader.progress
        step = (entry.trained[0] if entry.trained else progress.now).step
        doubts = {
            Doubt.THREAD: progress.thread not in (0, threading.get_ident()),
            Doubt.READ_AHEAD: entry.has_begun
            and 0 < progress.gaps.later < progress.gaps.first - progress.read_ahead,
            Doubt.IMPURE: entry.has_begun and reader.tracker.monitor.has_findings,
            Doubt.GRADIENTS: entry.has_begun and 0 < step - progress.trained_to < progress.gaps.later,
        }
        return tuple(doubt for doubt, holds in doubts.items() if holds and entry.trains)


def repeats_exit(loader: Loader) -> bool:
    """Return True if its latest loop was left where the one before was, after which the program went on."""
    return len(set(loader.progress.left_at)) == 1 and len(loader.progress.left_at) == 2


def _state_at(state: dict[str, Any], mark: Mark) -> dict[str, Any]:
    return state if mark.position is None else state | states.place(mark.position)
