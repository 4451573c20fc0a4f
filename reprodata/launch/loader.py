"""What a session knows of the program's loaders."""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from reprodata.errors import warn
from reprodata.launch import frames
from reprodata.launch.keys import Name
from reprodata.launch.progress import LoopState, Progress
from reprodata.launch.seeding.history import SHUFFLE, StreamKey, Streams

if TYPE_CHECKING:
    from reprodata.launch.resume.positions import SavedLoader
    from reprodata.reading.position import Position
    from reprodata.reading.reader import Reader
    from reprodata.reading.samples import Delivery
    from reprodata.scope.loop_keys import LoopKeys
    from reprodata.seed import Seed

Epoch = Callable[[], Iterable[Any]]
_END = object()


class Observer(Protocol):
    """Watches a program's loaders and checkpoints."""

    def loop(self, loader: Loader, batches: Iterable[Any]) -> Iterable[Any]:
        """Return what the program gets in place of `batches`, which are one epoch."""

    def saved(self, checkpoint: Path) -> None:
        """Called when the program has written a checkpoint."""

    def loaded(self, checkpoint: Path) -> None:
        """Called when the program has read a checkpoint."""


class Listener(Protocol):
    """What each loader reports to. The session is the one implementation."""

    observers: list[Observer]

    def before_loop(self, loader: Loader) -> None:
        """A loop over `loader` begins."""

    def before_batch(self, loader: Loader) -> None:
        """The program asks for a batch."""

    def after_batch(self, loader: Loader) -> None:
        """The loader has made that batch, or has found that its loop is finished."""


class OwnGenerator(NamedTuple):
    """The `generator` that the script has given a DataLoader, and the seed that it stands at."""

    generator: object
    seed: int | str


class Loaders:
    """The loaders that one session has named."""

    def __init__(self, protect: bool, tick: Callable[[], int], listener: Listener) -> None:
        self.protect, self.tick, self.listener = protect, tick, listener
        self.all: list[Loader] = []
        # How many loaders each chain has made, and the loaders that each place in the program has made.
        self.made: Counter[str] = Counter()
        self.by_origin: dict[frames.Origin, list[Loader]] = {}
        # How many batches they have given in all.
        self.batches = 0
        # Those that `living` has found gone, until a save takes them from here.
        self.dropped: list[Loader] = []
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
        self.by_origin.setdefault(loader.origin, []).append(loader)

    def made_so_far(self) -> dict[str, int]:
        """Return a copy of `made` that nobody changes. Calls between two loaders share one."""
        if self._made_so_far != self.made:
            self._made_so_far = dict(self.made)
        return self._made_so_far

    def living(self) -> list[Loader]:
        """Return the loaders that the program may still loop over."""
        if dropped := {loader for loader in self._living if loader.is_dropped()}:
            self._living = [loader for loader in self._living if loader not in dropped]
            self.dropped += dropped
        return self._living


class Loader:
    """One of the program's loaders. It outlives the program's object, and does not keep that alive.

    Attributes:
        seed: Of its Reader. What it draws follows the script's seeds, unless it has a seed of its own.
        lead: The name of the generator that the stock loader shuffles by, in its latest loop.
        own_generator: Returns the generator that takes the place of `default_lead`, if the script has given it one.
        serial: When it was made, on the ledger's clock.
        named_after: The loader whose name keys it. For a subset from a split, that is the whole.
        own_name: The name that the program gave it.
        can_nest: Whether it may be read inside another loader.
        has_worker_init: Whether a `worker_init_fn` may pin its draws.
        streams: What keyed its latest loop. `previous_keys` are those of the loop before.
        given_keys: Keys from a recording, which its next loop takes in place of the script's.
        repeats: How many of its loops have repeated the order of the one before. `repeated_at` is the line to blame.
        joined: The loader that its latest loop was a part of.
        first_batch: Where its next loop is to begin, if the program has said so.
        delivery: Its latest batch as the Reader made it, while observers look at that.
        lifetime: After how many loops the program replaces it, if an earlier run saw that.
        saved: A restored position that no loop has begun from yet.
        resumed: The position that the loop which is beginning goes on from.
        repeats_until: The loops up to this epoch had begun before the save, and keep the streams that they had.
        restore_sampler: Is called once, with the Reader and keys of the saved epoch, before the resumed loop.
    """

    def __init__(
        self, loaders: Loaders, kind: str, origin: frames.Origin, number: int, seed: Seed, lead: str
    ) -> None:
        self._loaders, self.kind, self.origin, self.number = loaders, kind, origin, number
        self.name = Name.NUMBERED.format(origin.chain, number)
        self.seed, self.lead, self.serial = seed, lead, loaders.tick()
        self.default_lead = lead
        self.own_generator: Callable[[], OwnGenerator | None] = lambda: None
        self.follows_script = self.covered = loaders.protect
        self.named_after, self.own_name = self, ""
        self.can_nest = self.has_worker_init = False
        self.streams, self.previous_keys = Streams(), dict[str, StreamKey]()
        self.given_keys: dict[str, StreamKey] | None = None
        self.repeats, self.repeated_at = 0, ""
        self._order: StreamKey | None = None
        self._batches_before = 0
        self.loops = self.batches = 0
        self.progress = Progress()
        self.joined: Loader | None = None
        self.first_batch = 0
        self.delivery: Delivery | None = None
        self.lifetime: int | None = None
        self.saved: SavedLoader | None = None
        self.resumed: SavedLoader | None = None
        self.repeats_until: int | None = None
        # True while its streams are half set, and no position can be taken.
        self.is_being_keyed = False
        self.restore_sampler: Callable[[Reader, LoopKeys], None] | None = None
        # Is called when the loader gets a Reader.
        self.on_hold: Callable[[], None] = lambda: None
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
        """Whether the program has let go of it. One that never had a Reader is gone once it has been replaced."""
        if self._was_held:
            return self._reader() is None
        return (
            not self.covered
            and not self.progress.is_open
            and self._loaders.by_origin[self.origin][-1] is not self
        )

    def keep_own(self, seed: Seed) -> None:
        """The program has made one of our loaders itself, with this seed. There is no stock loader behind it."""
        self.seed, self.follows_script, self.covered = seed, False, True

    def hold(self, get_reader: Callable[[], Reader | None]) -> None:
        """Let checkpoints reach the position. `get_reader` is a method of the stand-in, which is held weakly."""
        self._reader, self._was_held = weakref.WeakMethod(get_reader), True
        self.on_hold()

    def reader(self) -> Reader | None:
        """The Reader behind it. None if it runs as stock, has none yet, or has been dropped by the program."""
        get_reader = self._reader()
        return get_reader() if get_reader and self.covered else None

    def leave_to_stock(self, why: str) -> None:
        """Say that the stock loader does the work from now on. Under --strict this raises."""
        if self.covered:
            warn(f"{self.kind} {self.name} runs as the stock loader, and is not covered. {why}")
            self.covered = False

    def loop(self, ours: Epoch) -> Generator[Any, None, None]:
        """The batches of the drop-in's next epoch. Inside another loader, only that one's batches count."""
        yield from ours() if frames.in_reader() else self.watch(_lazily(ours))

    def watch(self, batches: Iterable[Any]) -> Generator[Any, None, None]:
        """`batches`, which are one epoch, as the session and its observers see them go by."""
        self.begin()
        loop, listener, is_finalizing = self.loops, self._loaders.listener, sys.is_finalizing
        try:
            if self._loaders.protect:
                batches = self._counted(iter(batches), loop)
            for observer in listener.observers:
                batches = observer.loop(self, batches)
            for batch in batches:
                self.batches += 1
                self.delivery = None
                yield batch
                del batch
        finally:
            if not is_finalizing() and loop == self.loops and self.progress.is_open:
                self.progress.close(LoopState.LEFT)

    def _counted(self, batches: Iterator[Any], loop: int) -> Generator[Any, None, None]:
        """`batches`, each of which is added to the progress unless a later loop has begun."""
        from reprodata.pipeline.sources.samplers import Sampled

        listener, reader = self._loaders.listener, self.reader()
        tracker = reader.tracker if reader else None
        is_sampled = reader is not None and any(isinstance(node, Sampled) for node in reader.spec.root.walk())
        del reader
        with tracker.following() if tracker else contextlib.nullcontext(lambda: None) as latest:
            while loop == self.loops:
                self.progress.loop, self.progress.thread = LoopState.LOADING, threading.get_ident()
                listener.before_batch(self)
                if (batch := next(batches, _END)) is _END:
                    self.progress.close(LoopState.FINISHED)
                    listener.after_batch(self)
                    return
                self.delivery = latest()
                self._count(batch, tracker.cursor.position if tracker else None, is_sampled=is_sampled)
                yield batch
                del batch
        yield from batches

    def _count(self, batch: Any, position: Position | None, *, is_sampled: bool) -> None:
        # The Reader's own arrays are digested, so that no tensor is copied from a device.
        delivery = self.delivery
        keys = delivery.keys() if is_sampled and delivery else None
        self.progress.add(delivery.batch if delivery else batch, keys, position)
        self.progress.loop = LoopState.WAITING
        self._loaders.batches += 1
        self._loaders.listener.after_batch(self)

    def begin(self) -> None:
        """An epoch begins. `loop` and `watch` call this, so only a loader whose batches are out of sight needs to."""
        self._loaders.listener.before_loop(self)
        self.loops += 1
        self.open(self.first_batch)
        self.first_batch, self.progress.loop = 0, LoopState.LOADING

    def open(self, batch: int = 0) -> None:
        """Note where the loop begins. With a `batch`, make it begin there."""
        if (reader := self.reader()) is None:
            self.progress.open(self.loops - 1, 0, None)
            return
        start, ranks = reader.next_start().position, reader.options.shard.world_size
        if batch and batch * ranks != start.batches:
            reader.seek(start := start._replace(batches=batch * ranks, last=None))
        self.progress.open(start.epoch, start.batches // ranks, start)

    def join(self, leader: Loader) -> None:
        """An epoch begins whose batches go through `leader`, as when datasets are concatenated."""
        self.begin()
        self.progress.loop, self.joined = LoopState.FINISHED, leader


def _lazily(epoch: Epoch) -> Generator[Any, None, None]:
    yield from epoch()
