"""Choose the checkpoint to resume from, among all that the program loads.

Programs also load pretrained weights and their best model, and those may have positions too. Each position lists the
checkpoints that its run started from, and those are set aside. Of one run's positions the furthest wins.
"""

import contextlib
import re
import sys
from pathlib import Path

from reprodata.errors import StateError
from reprodata.launch.options import Options
from reprodata.launch.resume import files, positions
from reprodata.launch.resume.files import FoundPosition
from reprodata.launch.resume.positions import OR_START_AFRESH
from reprodata.topology import Topology

# Launchers add this argument, and the ranks have to agree on the digest.
_RANK_ARGUMENT = re.compile(r"--local[-_]rank=\d+")


class Choice:
    """The checkpoints that one session has loaded.

    Attributes:
        command: A digest of the command line and the seed. The line itself may hold secrets.
        chosen: The position to resume from.
        unused: A checkpoint with a position that is not resumed from, and that position.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        arguments = [each for each in sys.argv if not _RANK_ARGUMENT.fullmatch(each)]
        self.command = positions.digest_of_json([options.seed, Path(*arguments[:1]).name, *arguments[1:]])
        self.chosen: FoundPosition | None = None
        self.unused: tuple[Path, FoundPosition] | None = None
        self._offered: list[FoundPosition] = []
        self._passed_over: list[FoundPosition] = []
        self._missing: list[Path] = []
        self._problem: StateError | None = None

    def offer(self, checkpoint: Path) -> None:
        """The program has loaded `checkpoint`. A position that is damaged or stale is a StateError."""
        rank, options = Topology.from_env().process_rank, self._options
        if not options.resume:
            with contextlib.suppress(StateError):
                if files.may_have_position(checkpoint) and (found := files.find(checkpoint, rank)):
                    self._pass_over(checkpoint, found)
        elif (found := files.find(checkpoint, rank)) is None:
            self._missing.append(files.beside(checkpoint))
        elif options.auto_resume and found.saved.command != self.command:
            self._pass_over(checkpoint, found)
        else:
            self._offered.append(found)
            self._choose()

    def insist_on(self, checkpoint: Path) -> None:
        """The program itself asks for the position of `checkpoint`."""
        if (found := files.find(checkpoint, Topology.from_env().process_rank)) is None:
            raise StateError(f"There is no {files.beside(checkpoint)}. Call save_position when you save.")
        self._offered = [found]
        self._choose()
        self.check()

    def _pass_over(self, checkpoint: Path, found: FoundPosition) -> None:
        self.unused = checkpoint, found
        self._passed_over.append(found)

    def _choose(self) -> None:
        left = [
            each
            for each in self._offered
            if not any(
                each.digest in other.saved.started_from and other.path != each.path for other in self._offered
            )
        ] or self._offered
        best = max(left, key=lambda each: each.saved.batches)
        rival = next(
            (each for each in left if each.saved.run != best.saved.run and _differ(each, best)), None
        )
        self._problem, self.chosen = None, best
        if rival is not None:
            self._problem = StateError(
                f"{best.path} and {rival.path} are from two runs, and the program has loaded both checkpoints. Remove "
                "the position of the one that is not resumed, or call reprodata.load_position on the one that is."
            )
        elif (seed := best.saved.seed) != self._options.seed:
            self.chosen = None
            self._problem = StateError(
                f"{best.path} is from a run with seed {seed}. Pass --seed {seed}, {OR_START_AFRESH}"
            )

    def check(self) -> None:
        """Raise unless it is clear what to resume from. Until the first loop, another load may mend that."""
        if self._problem is not None:
            raise self._problem
        if self.chosen is None and self._missing and not self._options.auto_resume:
            names = " or ".join(map(str, dict.fromkeys(self._missing)))
            raise StateError(
                f"--resume found no {names}. Load a checkpoint that was saved under `reprodata run`, with the hidden "
                "files of its folder. For one command that both starts and resumes, pass --auto-resume."
            )

    def is_empty(self) -> bool:
        """Return True if the program has loaded nothing."""
        return not self._offered and not self._missing

    def started_from(self) -> tuple[str, ...]:
        """Return the digests of the checkpoints that this run did not save, and loaded to start from."""
        before = self.chosen.saved.started_from if self.chosen else ()
        return tuple(sorted({*before, *(each.digest for each in self._passed_over if each.digest)}))


def _differ(one: FoundPosition, other: FoundPosition) -> bool:
    """Ranks that are started by hand have command lines of their own, and yet stand at one place."""
    return one.saved.batches != other.saved.batches or one.saved.rank == other.saved.rank
