"""Save the position beside each checkpoint, and go back to it when a resumed program loads that checkpoint.

Programs load checkpoints before or after they make their loaders, and load others besides, such as pretrained
weights. So loading only chooses a position, the furthest of those offered. It is final when the next loop begins:
what does not fit by then is an error, and later loads change nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from reprodata.errors import ReprodataError, StateError, warn
from reprodata.keys import State
from reprodata.launch import report
from reprodata.launch.keys import Name
from reprodata.launch.loader import Loader, Loaders
from reprodata.launch.options import Options
from reprodata.launch.resume import generators, positions, saving
from reprodata.launch.resume.positions import Field, Saved, SavedLoader
from reprodata.launch.seeding.history import Streams
from reprodata.launch.seeding.resuming import Memory
from reprodata.launch.seeding.seeds import Seeds
from reprodata.topology import Topology

_OR_START_AFRESH = "or leave out --resume."


class Checkpoints:
    """The positions of one session."""

    def __init__(
        self, options: Options, loaders: Loaders, seeds: Seeds, memory: Memory, say: Callable[[str], None]
    ) -> None:
        self.options, self.loaders, self.seeds, self.memory, self.say = options, loaders, seeds, memory, say
        self.written = 0
        self.unused: Path | None = None  # a checkpoint with a position, loaded without --resume
        self.source: Path | None = None  # the position file that we resume from
        self._saved: Saved | None = None  # its content
        self._awaited: list[SavedLoader] = []  # those of its loaders that the program has not made yet
        self._missing: list[Path] = []  # the files that loaded checkpoints should have had
        self._failure: StateError | None = None  # kept, since programs catch errors and go on
        self._generators_due: dict[str, Any] = {}
        self._first_generators: dict[str, str] = {}
        self._final = self._looped = False
        self._resumed: dict[
            Loader, tuple[SavedLoader, int]
        ] = {}  # in their first loop, with their batches before it

    def closing_lines(self) -> list[str]:
        """Return what the run says of its positions when it ends."""
        lines = []
        if self.written:
            lines.append(f"Saved the position beside {report.counted(self.written, 'file', 'files')}.")
        if self.unused:
            lines.append(f"The data started afresh. Pass --resume to go on from {self.unused}.")
        return lines

    def take(self) -> Callable[[Path], None]:
        """A function that writes the present position beside a checkpoint. A failure is a warning, given then."""
        rank, taken, problems = Topology.from_env().process_rank, None, []
        try:
            taken = self._present()
        except (OSError, ReprodataError) as error:  # the checkpoint comes first
            problems.append(str(error))

        def write(checkpoint: Path) -> None:
            path = positions.beside(checkpoint, rank)
            try:
                if taken is not None:
                    positions.write(path, taken._replace(checkpoint=positions.digest_of_file(checkpoint)))
                    self.written += 1
            except OSError as error:
                problems.append(str(error))
            for problem in problems:
                warn(
                    f"{path} could not be written, so --resume will not work from that checkpoint: {problem}"
                )

        return write

    def _present(self) -> Saved:
        before = self._saved
        loaders, lifetimes = saving.expected(self.loaders.all)
        return Saved(
            None,
            self.options.seed,
            *Topology.from_env()[:2],
            sum(loader.batches for loader in self.loaders.all) + (before.batches if before else 0),
            loaders + self._awaited,
            dict(self.loaders.made),
            (before.lifetimes if before else {}) | lifetimes,
            generators.save(self.seeds.counts) | self._generators_due,
            before.first_generators if before else self._first_generators,
            self.memory.to_json(generators.digests()),
        )

    def offer(self, checkpoint: Path) -> None:
        """The program has loaded `checkpoint`."""
        if not self.options.resume:
            if positions.beside(checkpoint).exists() and not self.written:
                self.unused = checkpoint
        elif not self._final:
            try:
                if not self._choose(checkpoint, furthest=True):
                    self._missing.append(positions.beside(checkpoint))
            except StateError as error:
                self._failure = error
                raise

    def load(self, checkpoint: Path) -> None:
        """The program itself asks for the position of `checkpoint`."""
        if not self._choose(checkpoint, furthest=False):
            raise StateError(f"There is no {positions.beside(checkpoint)}. Call save_position when you save.")

    def _choose(self, checkpoint: Path, *, furthest: bool) -> bool:
        if (found := positions.find(checkpoint, Topology.from_env().process_rank)) is None:
            return False
        path, saved = found
        if furthest and self._saved is not None and saved.batches <= self._saved.batches:
            return True
        if saved.seed != self.options.seed:
            raise StateError(
                f"{path} is from a run with seed {saved.seed}. Pass --seed {saved.seed}, {_OR_START_AFRESH}"
            )
        self.source, self._saved, self._awaited, self._final = path, saved, list(saved.loaders), False
        if saved.seedings is not None:
            self.memory.load(saved.seedings, of_another_rank=not self.is_own())
        for loader in self.loaders.all:
            self.claim(loader)
        for chain, count in saved.made.items():
            self.loaders.made[chain] = max(self.loaders.made[chain], count)
        self._generators_due = saved.generators
        # A program that has loaders left to make is still setting up, and must draw what it drew the first time.
        if not self._awaited and self.is_own():
            generators.restore(saved.generators, self.seeds.counts)
            self._generators_due = generators.of_frameworks(saved.generators)  # the model may be built later
        return True

    def is_own(self) -> bool:
        """Whether a position has been loaded that this rank saved."""
        return self._saved is not None and self._saved.rank == Topology.from_env().process_rank

    def number_for(self, chain: str) -> int | None:
        """The number of the saved loader that this chain is to make next, if there is one."""
        return next((each.number for each in self._awaited if each.chain == chain), None)

    def claim(self, loader: Loader) -> None:
        """Give `loader` the position that was saved under its name."""
        key = loader.origin.chain, loader.number
        loader.saved = next((each for each in self._awaited if (each.chain, each.number) == key), None)
        if loader.saved is not None:
            self._awaited.remove(loader.saved)
            loader.loops, loader.left_at = loader.saved.loops, loader.saved.left_at
            loader.lifetime, loader.at_saved = loader.saved.lifetime, False
            if loader.saved.state is not None:
                loader.resumed = loader.saved
                loader.streams = (
                    Streams.from_json(loader.saved.streams) if loader.saved.streams else Streams()
                )
            loader.go_to_saved()
        elif self._saved is not None:
            loader.lifetime = self._saved.lifetimes.get(loader.origin.chain)
            if self._follows_a_revived(loader, self._saved):
                warn(
                    f"The program makes a new {loader.kind} for each epoch, which {self.source} was saved too "
                    "early to show. The data is not that of an unbroken run. Resume from a later checkpoint."
                )

    def _follows_a_revived(self, loader: Loader, saved: Saved) -> bool:
        """Whether a loader that had done its one epoch was taken for one that goes on, and is now replaced."""
        done = {
            (each.chain, each.number)
            for each in saved.loaders
            if each.state and each.loops == 1 and (each.ended or not each.state[State.POSITION])
        }
        alike = [each for each in self.loaders.all if each.origin == loader.origin]
        return len(alike) == 2 and alike[0].loops == 2 and (loader.origin.chain, alike[0].number) in done

    def before_loop(self, loader: Loader) -> None:
        """Settle the position, and raise if `loader` cannot go on from it."""
        if self._failure is not None:
            raise self._failure
        if not self._looped:
            self._looped = True
            now = generators.save(self.seeds.counts)
            self._first_generators = {name: positions.digest_of_json(now[name]) for name in now}
            if self.options.resume and self._saved is None and not self._missing:
                self.say("--resume has no effect yet, since the program has loaded no checkpoint.")
        if self._saved is None and self._missing:
            names = " or ".join(map(str, dict.fromkeys(self._missing)))
            raise StateError(
                f"--resume found no {names}. Load a checkpoint that was saved under `reprodata run`, with the "
                f"hidden file beside it, {_OR_START_AFRESH}"
            )
        if self._saved is not None:
            if not self._final:
                self._require_own(loader, self._saved)
            self._warn_of_a_look(loader)
            self._go_on(loader, self._saved)
            if not self._final:
                self._restore_generators(self._saved)
                self._final = True

    def _require_own(self, loader: Loader, saved: Saved) -> None:
        chain, awaited = loader.origin.chain, [each for each in self._awaited if each.state]
        unknown = chain not in saved.made and not any(each.saved for each in self.loaders.all)
        if loader.saved is None and awaited and (unknown or any(each.chain == chain for each in awaited)):
            names = ", ".join(Name.NUMBERED.format(each.chain, each.number) for each in awaited)
            raise StateError(
                f"{self.source} has the position of {names}, and the program reads {loader.name}. Run the "
                f"program that saved it, and load the checkpoint before making that loader, {_OR_START_AFRESH}"
            )

    def _warn_of_a_look(self, loader: Loader) -> None:
        """A program that takes one batch as it sets up, to print its shape, uses up the restored position."""
        entry, before = self._resumed.pop(loader, (None, 0))
        if entry is None or entry.state is None or loader.batches != before + 1:
            return
        left_at = 1 if loader.reading else loader.left_at[-1]
        as_ever = (
            left_at in entry.left_at if left_at > 1 else entry.ended and entry.state[State.POSITION] == 1
        )
        if left_at and not as_ever:
            warn(
                f"The first loop over {loader.name} took one batch, and has used up the position of {self.source}. "
                "If that was only a look at the data, the resume is not exact. Load the checkpoint after it."
            )

    def _go_on(self, loader: Loader, saved: Saved) -> None:
        entry, reader = loader.saved, loader.reader()
        if entry is not None and entry.state is not None and reader is not None:
            try:
                if not loader.at_saved:
                    entry.apply(reader)
                asked_again = reader.next_start().position.epoch == entry.state[State.EPOCH]
                if entry.ended and asked_again and reader.options.fixed_epoch is None:
                    reader.load_state_dict(entry.state)  # by its set_epoch, the program wants the rest of it
            except StateError as error:
                ranks = f" It was saved on {saved.world_size} rank(s)."
                ranks *= saved.world_size != Topology.from_env().process_count
                raise StateError(f"{self.source} does not fit {loader.name}.{ranks} {error}") from None
            start = reader.next_start().position
            if entry.loops:
                self._resumed[loader] = entry, loader.batches
                self.say(f"{loader.name} goes on at epoch {start.epoch}, batch {start.batches}.")
        loader.saved = None

    def _restore_generators(self, saved: Saved) -> None:
        due, self._generators_due = self._generators_due, {}
        if not self.is_own():
            # Rank 0's generators are ours too if they stood where ours do when training began.
            ours = self._first_generators
            apart = {name for name in due if saved.first_generators.get(name) != ours.get(name)}
            due = {name: due[name] for name in due.keys() - apart}
            if apart := apart - {Field.COUNTS}:
                warn(
                    f"Only rank 0 saved {self.source}, and this rank has a seed of its own for "
                    f"{' and '.join(sorted(apart))}. Its data resumes exactly, but not what the model and the loop "
                    "draw. Call reprodata.save_position on every rank."
                )
        generators.restore(due, self.seeds.counts)
