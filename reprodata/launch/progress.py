"""How far the program has got with one loader, and how many of those batches it has trained on."""

from __future__ import annotations

import enum
from collections import deque
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from reprodata.reading.position import Position

# How many batches may lie between two optimizer steps, for a position to go back to the first of them.
_MARKS = 1024


class LoopState(enum.Enum):
    """What has become of a loader's latest loop."""

    NONE = enum.auto()
    # It is taking a batch from the loader.
    LOADING = enum.auto()
    # The program has a batch in hand.
    WAITING = enum.auto()
    # By `break` or an exception.
    LEFT = enum.auto()
    FINISHED = enum.auto()


class Mark(NamedTuple):
    """Where a loader stood after a batch, or when a loop began. A position file holds all but `position`."""

    # How many batches it had given in the whole run, and of this epoch.
    step: int = 0
    batch: int = 0
    # A running digest of all those batches, and whether nothing in them was left out of it.
    data: str = ""
    is_data_complete: bool = True
    # If a sampler chooses: a running digest of this epoch's keys, or None if some were not seen, and their number.
    keys: str | None = ""
    samples: int = 0
    position: Position | None = None

    def to_json(self) -> list[Any]:
        """Return it as a position file holds it."""
        return list(self[:-1])


class Gaps(NamedTuple):
    """The most batches that a loader has given for one optimizer step. All are 0 if it is not trained on."""

    # For the first step of a loop, and for a later one.
    first: int = 0
    later: int = 0

    @property
    def most(self) -> int:
        """For any step."""
        return max(self)


class Progress:
    """The facts about one loader that a position is made of.

    A signal handler may read them at any moment. So each batch changes them in one operation, which adds a `Mark`.
    """

    def __init__(self) -> None:
        self.loop = LoopState.NONE
        self.epoch: int | None = None
        self.marks = deque([Mark()], _MARKS)
        # The steps that `Mark.data` covers. A resumed script that skips by itself is given some of them again.
        self.digested = 0
        # After how many batches each of the latest two loops was left, or 0 if it was finished.
        self.left_at: list[int] = []
        # The thread that takes the batches.
        self.thread = 0
        # How many batches a trainer is known to take before it needs them.
        self.read_ahead = 0
        # Whether a trainer is known to evaluate in the latest loop.
        self.evaluates = False
        self.gaps = Gaps()
        # The step up to which the optimizer has had the batches.
        self.trained_to = 0
        # How many batches have come since the latest optimizer step, and whether that step was in this loop.
        self.untrained = 0
        self._has_stepped = False
        self._opened_at = 0

    @property
    def now(self) -> Mark:
        """The latest mark."""
        return self.marks[-1]

    @property
    def is_open(self) -> bool:
        """True while the latest loop has been neither left nor finished."""
        return self.loop in (LoopState.LOADING, LoopState.WAITING)

    @property
    def in_loop(self) -> int:
        """How many batches the latest loop has given."""
        return self.now.step - self._opened_at

    def open(self, epoch: int, batch: int, position: Position | None) -> None:
        """A loop begins with this batch of this epoch."""
        now = self.now
        # In the middle of the same epoch a resume goes on, or back.
        goes_on = epoch == self.epoch and (batch > 0 or self.loop is LoopState.NONE)
        mark = now._replace(step=now.step + batch - now.batch * goes_on, batch=batch, position=position)
        if not goes_on or batch != now.batch:
            mark = mark._replace(keys=None if batch else "", samples=0)
        if not self._has_stepped or self.loop is LoopState.NONE:
            # The loop before was a peek or an evaluation.
            self.trained_to, self.untrained = mark.step, 0
        self.epoch, self._opened_at, self._has_stepped = epoch, mark.step, False
        self.marks = deque([mark], _MARKS)

    def add(self, contents: object, keys: list[Any] | None, position: Position | None) -> None:
        """The loader has given a batch. `keys` are those that a sampler chose for it."""
        from reprodata.digest import RunningDigest

        now = self.now
        data = RunningDigest(now.data, now.is_data_complete)
        if now.step >= self.digested:
            data = data.after(contents)
        so_far = None if keys is None or now.keys is None else RunningDigest(now.keys).after(keys).value
        self.untrained += 1
        self.marks.append(
            Mark(now.step + 1, now.batch + 1, *data, so_far, now.samples + len(keys or ()), position)
        )

    def close(self, loop: LoopState) -> None:
        """The loop has been left or finished."""
        self.left_at = [*self.left_at[-1:], self.now.batch if loop is LoopState.LEFT else 0]
        self.loop = loop

    def step(self) -> None:
        """An optimizer step has used the batches that were given."""
        first, later = self.gaps
        if self._has_stepped:
            self.gaps = Gaps(first, max(later, self.untrained))
        else:
            self.gaps = Gaps(max(first, min(self.untrained, self.in_loop)), later)
        self.trained_to = self.now.step - (self.read_ahead if self.is_open else 0)
        self.untrained, self._has_stepped = 0, True

    def mark_at(self, step: int) -> Mark | None:
        """Return the mark of this step, if it lies in the latest loop."""
        back = self.now.step - step
        return self.marks[-1 - back] if 0 <= back < len(self.marks) else None
