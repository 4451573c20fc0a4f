"""Take the program's loaders and generators back to the position of the checkpoint that it has loaded.

Programs load checkpoints before or after they make their loaders. So loading only chooses a position, and moves what
exists. The choice is final when the next loop begins: what does not fit by then is an error, and later loads change
nothing. An error is kept and raised again at each batch and step, since programs catch errors and go on.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from reprodata.errors import StateError, warn
from reprodata.keys import State
from reprodata.launch.loader import Loader, Loaders
from reprodata.launch.options import Options
from reprodata.launch.resume import generators, positions
from reprodata.launch.resume.choosing import Choice
from reprodata.launch.resume.going_on import GoingOn
from reprodata.launch.resume.positions import OR_START_AFRESH, PositionField, ResumeAt, Saved, SavedLoader
from reprodata.launch.seeding.resuming import Memory
from reprodata.launch.seeding.seeds import Seeds
from reprodata.launch.trainers import Habits
from reprodata.topology import Topology


class Restorer:
    """The resume of one session.

    Attributes:
        saved: The position that is resumed from, and `source` its file.
        awaited: Those of its loaders that the program has not made yet, by chain and number.
        repeated: The loaders that the saved run had used up in its set-up, and that this one has made again.
        generators_due: Those of its generators that are restored when the first loop begins.
        first_generators: The digests of this process's generators at its first loop.
    """

    def __init__(
        self, options: Options, loaders: Loaders, seeds: Seeds, memory: Memory, say: Callable[[str], None]
    ) -> None:
        self.options, self.seeds, self.memory = options, seeds, memory
        self._loaders, self._say = loaders, say
        self.choice = Choice(options)
        self.source: Path | None = None
        self.saved: Saved | None = None
        self.awaited: dict[tuple[str, int], SavedLoader] = {}
        self.generators_due: dict[str, Any] = {}
        self.first_generators: dict[str, str] = {}
        self.repeated: set[Loader] = set()
        self._going_on: dict[Loader, GoingOn] = {}
        self._held_due: Mapping[str, str] = {}
        self._failure: StateError | None = None
        self._is_final = self._has_looped = False

    @contextlib.contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        if self._failure is not None:
            raise self._failure
        try:
            yield
        except StateError as error:
            self._failure = error
            raise

    def advice(self) -> str | None:
        """Return what to say at the end of a run that has loaded a checkpoint and not used its position."""
        if self.options.resume or self.saved is not None or self.choice.unused is None:
            return None
        checkpoint, found = self.choice.unused
        gaps = {entry.name: entry.gaps.most for entry in found.saved.loaders}
        if any(0 < gaps.get(loader.name, 0) < loader.progress.gaps.most for loader in self._loaders.all):
            return (
                "The script skipped batches by itself. Its loaders go on with `--resume --resume-at script`."
            )
        return (
            f"The data started afresh. Pass --resume to go on from {checkpoint}, with --resume-at script if the script "
            "skips the batches that it has had."
        )

    def offer(self, checkpoint: Path) -> None:
        """The program has loaded `checkpoint` before it has trained or saved."""
        if not self._is_final:
            with self._keeping_errors():
                self.choice.offer(checkpoint)
            self._follow_choice()

    def load(self, checkpoint: Path) -> None:
        """The program itself asks for the position of `checkpoint`."""
        self.choice.insist_on(checkpoint)
        self.source = None
        self._follow_choice()

    def _follow_choice(self) -> None:
        if (chosen := self.choice.chosen) is None or chosen.path == self.source:
            return
        saved = self._at_option(chosen.saved)
        self.source, self.saved, self._is_final = chosen.path, saved, False
        self.awaited = {(entry.chain, entry.number): entry for entry in saved.loaders}
        if saved.seedings is not None:
            self.memory.load(saved.seedings, of_another_rank=not self.is_own())
        self._loaders.made.clear()
        self._loaders.made.update(saved.made)
        for loader in self._loaders.all:
            self._loaders.made[loader.origin.chain] = max(
                self._loaders.made[loader.origin.chain], loader.number + 1
            )
            self.claim(loader)
        is_back = saved.generators_when_trained and not any(
            entry.trains and entry.at is ResumeAt.EPOCH for entry in saved.loaders
        )
        self.generators_due = (is_back and saved.generators_when_trained) or saved.generators
        self._held_due = saved.held if self.is_own() else {}
        # A program that has loaders left to make is still setting up, and must draw what it drew the first time.
        if not self.awaited and self.is_own():
            generators.restore(self.generators_due, self.seeds.counts)
            # The model may be built later.
            self.generators_due = generators.of_frameworks(self.generators_due)

    def _at_option(self, saved: Saved) -> Saved:
        """`saved`, with what --resume-at says of the training data and of whatever else is unsettled."""
        if self.options.resume_at is None:
            return saved
        at = ResumeAt(self.options.resume_at)
        chosen = (
            each._replace(at=at) if each.trains or each.at not in tuple(ResumeAt) else each
            for each in saved.loaders
        )
        return saved._replace(loaders=list(chosen))

    def is_own(self) -> bool:
        """Return True if a position has been loaded that this rank saved."""
        return self.saved is not None and self.saved.rank == Topology.from_env().process_rank

    def number_for(self, chain: str) -> int | None:
        """Return the number of the saved loader that this chain is to make next, if there is one."""
        return next((number for each, number in self.awaited if each == chain), None)

    def claim(self, loader: Loader) -> None:
        """Give `loader` the position that was saved under its name."""
        if (earlier := self._going_on.pop(loader, None)) is not None:
            earlier.undo()
        loader.saved = entry = self.awaited.pop((loader.origin.chain, loader.number), None)
        if entry is not None:
            loader.lifetime = entry.lifetime
            if entry.state is None:
                self.repeated.add(loader)
            else:
                assert self.source is not None
                going_on = self._going_on[loader] = GoingOn(loader, entry, self.source, is_own=self.is_own())
                loader.on_hold = going_on.move_early
                going_on.move_early()
        elif self.saved is not None:
            loader.lifetime = self.saved.lifetimes.get(loader.origin.chain)
            if self._follows_a_revived(loader, self.saved):
                warn(
                    f"The program makes a new {loader.kind} for each epoch, which {self.source} was saved too "
                    "early to show. The data is not that of an unbroken run. Resume from a later checkpoint."
                )

    def _follows_a_revived(self, loader: Loader, saved: Saved) -> bool:
        """Whether a loader that had done its one epoch was taken for one that goes on, and is now replaced."""
        alike = self._loaders.by_origin[loader.origin]
        if len(alike) != 2 or alike[0].loops != 2:
            return False
        entry = next((each for each in saved.loaders if each.name == alike[0].name), None)
        if entry is None or entry.state is None or entry.loops != 1:
            return False
        return entry.at is ResumeAt.EPOCH or not entry.state[State.POSITION]

    def before_loop(self, loader: Loader, habits: Habits) -> None:
        """Settle the position, and raise if `loader` cannot go on from it."""
        with self._keeping_errors():
            if not self._has_looped:
                self._begin_first_loop()
            if self.saved is None or not self._is_final:
                self.choice.check()
            if self.saved is None:
                return
            if not self._is_final:
                self._require_own(loader, self.saved)
            if (going_on := self._going_on.get(loader)) is not None:
                going_on.before_loop(
                    habits if self.options.resume_at is None else None, self.saved.world_size, self._say
                )
            loader.saved = None
            if not self._is_final:
                self._restore_generators(self.saved)
                self._is_final = True

    def _begin_first_loop(self) -> None:
        self._has_looped = True
        now = generators.GlobalStates.take(self.seeds.counts).to_json()
        self.first_generators = {name: positions.digest_of_json(now[name]) for name in now}
        if self.options.auto_resume and self.saved is None:
            unused = self.choice.unused
            why = (
                f"{unused[0]} was saved by another command line"
                if unused
                else "no loaded checkpoint has a position"
            )
            self._say(f"The data starts from the beginning, since {why}.")
        elif self.options.resume and self.choice.is_empty():
            self._say("--resume has no effect yet, since the program has loaded no checkpoint.")

    def after_batch(self, loader: Loader) -> None:
        """Raise if the batch that `loader` has made shows that the resume is not exact."""
        if loader in self._going_on or self._failure is not None:
            with self._keeping_errors():
                self._going_on[loader].after_batch()

    def before_step(self) -> None:
        """Raise if the optimizer step that is about to be taken is not the one that was due."""
        with self._keeping_errors():
            for loader, going_on in list(self._going_on.items()) if self._going_on else ():
                if going_on.is_done_at_step():
                    del self._going_on[loader]

    def _require_own(self, loader: Loader, saved: Saved) -> None:
        chain, awaited = loader.origin.chain, [each for each in self.awaited.values() if each.state]
        unknown = chain not in saved.made and not self._going_on
        if loader.saved is None and awaited and (unknown or any(each.chain == chain for each in awaited)):
            raise StateError(
                f"{self.source} has the position of {', '.join(each.name for each in awaited)}, and the program reads "
                f"{loader.name}. Run the program that saved it, and load the checkpoint before making that loader, "
                f"{OR_START_AFRESH}"
            )

    def _restore_generators(self, saved: Saved) -> None:
        due, self.generators_due = self.generators_due, {}
        if not self.is_own():
            # The saving rank's generators are ours too if they stood where ours do when training began.
            ours = self.first_generators
            apart = {name for name in due if saved.first_generators.get(name) != ours.get(name)}
            due = {name: due[name] for name in due.keys() - apart}
            if apart := apart - {PositionField.COUNTS}:
                warn(
                    f"Only rank {saved.rank} saved {self.source}, and this rank has a seed of its own for "
                    f"{' and '.join(sorted(apart))}. Its data resumes exactly, but not what the model and the loop "
                    "draw. Call reprodata.save_position on every rank."
                )
        generators.restore(due, self.seeds.counts)
        now = generators.held() if self._held_due else {}
        if behind := [name for name, digest in self._held_due.items() if now.get(name, digest) != digest]:
            warn(
                f"The generator {behind[0]} is not where it was at the save, so the loop will draw other numbers from "
                "it. Save its state in the checkpoint, or draw from a global generator."
            )
