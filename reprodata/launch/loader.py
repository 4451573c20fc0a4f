"""What a session knows of the program's loaders."""

from __future__ import annotations

import contextlib
import weakref
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from reprodata.errors import StateError, UsageError, warn
from reprodata.launch import frames
from reprodata.launch.keys import Name
from reprodata.launch.seeding.history import SHUFFLE, StreamKey, Streams

if TYPE_CHECKING:
    from reprodata.launch.resume.positions import SavedLoader
    from reprodata.reading.reader import Reader
    from reprodata.seed import Seed

Epoch = Callable[[], Iterable[Any]]


class Observer(Protocol):
    """Watches a program's loaders and checkpoints."""

    def loop(self, loader: Loader, batches: Iterable[Any]) -> Iterable[Any]:
        """Return what the program gets in place of `batches`, which are one epoch."""

    def saved(self, checkpoint: Path) -> None:
        """Called when the program has written a checkpoint."""

    def loaded(self, checkpoint: Path) -> None:
        """Called when the program has read a checkpoint."""


class Loaders:
    """The loaders that one session has named, and what each of them reports its loops to."""

    def __init__(
        self,
        protect: bool,
        tick: Callable[[], int],
        observers: Sequence[Observer],
        before_loop: Callable[[Loader], None],
    ) -> None:
        self.protect, self.tick, self.observers, self.before_loop = protect, tick, observers, before_loop
        self.all: list[Loader] = []
        # How many loaders each chain has made.
        self.made: Counter[str] = Counter()
        self._living: list[Loader] = []
        self._made_so_far: dict[str, int] = {}

    def next_number(self, chain: str) -> int:
        """Count a new loader of this chain, and return its number."""
        self.made[chain] += 1
        return self.made[chain] - 1

    def add(self, loader: Loader) -> None:
        """Register a loader that the program has made."""
        self.all.append(loader)
        self._living.append(loader)

    def made_so_far(self) -> dict[str, int]:
        """Return a copy of `made` that nobody changes. Calls between two loaders share one."""
        if self._made_so_far != self.made:
            self._made_so_far = dict(self.made)
        return self._made_so_far

    def living(self) -> list[Loader]:
        """Return the loaders that the program may still loop over."""
        self._living = [loader for loader in self._living if not loader.is_dropped()]
        return self._living


class Loader:
    """`Session.new_loader` makes one for each stand-in. It outlives that, and does not keep it alive."""

    def __init__(
        self, loaders: Loaders, kind: str, origin: frames.Origin, number: int, seed: Seed, lead: str
    ) -> None:
        self._loaders, self.kind, self.origin, self.number = loaders, kind, origin, number
        self.seed = seed  # of its Reader. What it draws follows the script's seeds, unless it has its own.
        self.lead, self.serial = lead, loaders.tick()
        self.follows_script = loaders.protect
        self.named_after = self  # a part of a split is keyed by the name of the whole
        self.own_name = ""  # that the program gave it
        self.can_nest = False  # whether it may be read inside another loader
        self.has_worker_init = False  # whether a worker_init_fn may pin its draws
        self.streams, self.previous_keys = Streams(), dict[str, StreamKey]()
        self.resumed: SavedLoader | None = None  # the position that its next loop is the first to go on from
        self.repeated_at = ""  # the line that made its latest loop repeat the order of the one before
        self.repeats = 0  # how many of its loops have
        self._order: StreamKey | None = None  # of its latest loop
        self._batches_before = 0
        self.name = Name.NUMBERED.format(origin.chain, number)
        self.covered = loaders.protect
        self.loops = self.batches = 0  # in all
        self.reading = False  # whether the latest loop is still open
        self.left_at: list[
            int
        ] = []  # the positions at which the latest two loops were left, or 0 at their end
        self.lifetime: int | None = (
            None  # the loops after which the program replaces it, if an earlier run saw that
        )
        self.joined: Loader | None = None  # the loader that its latest loop was a part of
        self.saved: SavedLoader | None = None  # a restored position that no loop has begun from yet
        self.at_saved = False  # whether the Reader has been given that position
        self._reader: Callable[[], Callable[[], Reader | None] | None] = lambda: None
        self._was_held = False

    def name_since(self, made: Mapping[str, int]) -> str:
        """Its name, with loaders counted from the moment at which the chains had made so many."""
        whole = self.named_after
        number = max(whole.number - made.get(whole.origin.chain, 0), 0)
        return whole.own_name or Name.NUMBERED.format(whole.origin.chain, number)

    def head(self) -> bytes:
        """The start of its Reader's paths."""
        from reprodata.reading.reader import head_of

        return head_of(self.seed, self.name_since({}))

    def note_order(self, line: str) -> None:
        """Its loop that begins is shuffled. If it repeats the one before, `line` is what made it."""
        order = self.streams.keys[SHUFFLE]
        # A loop of one batch was a peek.
        self.repeated_at = line if order == self._order and self.batches > self._batches_before + 1 else ""
        self.repeats += bool(self.repeated_at)
        self._order, self._batches_before = order, self.batches

    def is_dropped(self) -> bool:
        """Whether the program has let go of it, or it never had a Reader."""
        return self._reader() is None if self._was_held else not self.covered

    def keep_own(self, seed: Seed) -> None:
        """The program has made one of our loaders itself, with this seed. There is no stock loader behind it."""
        self.seed, self.follows_script, self.covered = seed, False, True

    def hold(self, get_reader: Callable[[], Reader | None]) -> None:
        """Let checkpoints reach the position. `get_reader` is a method of the stand-in, which is held weakly."""
        self._reader, self._was_held = weakref.WeakMethod(get_reader), True
        self.go_to_saved()

    def reader(self) -> Reader | None:
        """The Reader behind it. None if it runs as stock, has none yet, or has been dropped by the program."""
        get_reader = self._reader()
        return get_reader() if get_reader and self.covered else None

    def go_to_saved(self) -> None:
        """Restore early, so that the program's own `set_epoch` can still win. `begin` reports a misfit."""
        if self.saved is not None and not self.at_saved and (reader := self.reader()) is not None:
            with contextlib.suppress(StateError):  # the program may not have finished the dataset yet
                self.saved.apply(reader)
                self.at_saved = True

    def leave_to_stock(self, why: str) -> None:
        """Say that the stock loader does the work from now on. Under --strict this raises."""
        if self.covered:
            warn(f"{self.kind} {self.name} runs as the stock loader, and is not covered. {why}")
            self.covered = False

    def loop(self, ours: Epoch, stock: Epoch | None = None) -> Generator[Any, None, None]:
        """The batches of the drop-in's next epoch. If it refuses before the first, or has, those of `stock`."""
        if stock is not None and not self.covered:
            yield from stock() if frames.in_reader() else self.watch(stock())
            return
        if (
            frames.in_reader()
        ):  # the loader around it has the position, and its batches are the ones that count
            yield from ours()
            return
        before = self.batches
        try:
            yield from self.watch(_lazily(ours))
            return
        except UsageError as error:
            if stock is None or isinstance(error, StateError) or self.batches > before:
                raise
            self.leave_to_stock(str(error))
        yield from self.watch(stock())

    def watch(self, batches: Iterable[Any]) -> Generator[Any, None, None]:
        """`batches`, which are one epoch, as the session and its observers see them go by."""
        self.begin()
        loop, left_at = self.loops, self._position()
        try:
            for observer in self._loaders.observers:
                batches = observer.loop(self, batches)
            for batch in batches:
                self.batches += 1
                left_at += 1
                yield batch
            left_at = 0
        finally:
            if loop == self.loops:
                self.reading, self.left_at = False, [*self.left_at[-1:], left_at]

    def begin(self) -> None:
        """An epoch begins. `loop` and `watch` call this, so only a loader whose batches are out of sight needs to."""
        self._loaders.before_loop(self)
        self.loops, self.reading = self.loops + 1, True

    def join(self, leader: Loader) -> None:
        """An epoch begins whose batches go through `leader`, as when datasets are concatenated."""
        self.begin()
        self.reading, self.joined = False, leader

    def _position(self) -> int:
        reader = self.reader()
        return 0 if reader is None else reader.next_start().position.batches


def _lazily(epoch: Epoch) -> Generator[Any, None, None]:
    yield from epoch()
