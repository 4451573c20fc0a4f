"""A Reader runs a pipeline, and knows which epoch and position come next."""

import itertools
import mmap
import os
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal

import attrs

from reprodata import state as states
from reprodata.epoch import Epoch, log
from reprodata.errors import StateError, UsageError, one_of, warn, whole
from reprodata.pipeline.node import ENDLESS, Lap, Node, describe
from reprodata.pipeline.run import Plan, Run, measure, size_of
from reprodata.scope.context import enclosing
from reprodata.seed import Seed, tag
from reprodata.shard import Shard
from reprodata.state import Cursor, Layout, Place
from reprodata.workers.inline import Inline

if TYPE_CHECKING:
    from reprodata.workers.pool import Pool


def _fixed_epoch(value: int | None) -> int | None:
    return None if value is None else whole("fixed_epoch", value)


@attrs.frozen
class Options:
    """The arguments of `Pipeline.reader` that its workers need not know."""

    seed: Seed = attrs.field(converter=Seed)
    name: str = ""
    workers: int = 0
    backend: Literal["process", "thread"] = "process"
    prefetch: int = 2
    start_method: str | None = None
    timeout: float | None = None
    fixed_epoch: int | None = attrs.field(default=None, converter=_fixed_epoch)
    shard: Shard = attrs.Factory(lambda: Shard(0, 1))

    def __attrs_post_init__(self) -> None:
        whole("workers", self.workers)
        whole("prefetch", self.prefetch, 1)
        one_of("backend", self.backend, "process", "thread")
        one_of("start_method", self.start_method, None, "fork", "spawn", "forkserver")
        if not isinstance(self.name, str):
            raise UsageError(f'name must be a string, such as "train", not {self.name!r}.')
        if not isinstance(self.shard, Shard):
            raise UsageError(f"shard must be rd.Shard(rank, world_size), not {self.shard!r}.")
        seconds = self.timeout
        if seconds is not None and (type(seconds) not in (int, float) or not 0 < seconds < 1e9):
            raise UsageError(f"timeout must be a positive number of seconds or None, not {seconds!r}.")


class Reader:
    """Each loop over a reader is its next epoch. Make one with `Pipeline.reader` or `wrap`."""

    def __init__(self, plan: Plan, options: Options, cursor: Cursor | None = None) -> None:
        self._plan, self._options, self._cursor = plan, options, cursor or Cursor()
        self._path = options.seed._path + tag("reader", options.name)
        self._pid = os.getpid()
        self._warned = mmap.mmap(-1, 1)  # one byte that all forks share
        self._loops: weakref.WeakSet[Loop] = weakref.WeakSet()
        self._idle: list[Pool] = []  # at most one, kept for the next epoch
        weakref.finalize(self, _close_pools, self._idle)

    @property
    def skipped(self) -> int:
        """How many samples on_error="skip" has dropped."""
        return self._cursor.skipped

    def __reduce__(self) -> tuple[Any, ...]:
        cursor = Cursor()
        vars(cursor).update(vars(self._cursor), owner=None)
        return Reader, (self._plan, self._options, cursor)

    def __repr__(self) -> str:
        return f"{describe(self._plan.root)}.reader(seed={self._options.seed}, name={self._options.name!r})"

    def __iter__(self) -> Iterator[Any]:
        return self._batches(self._claim)

    def __call__(self) -> Iterator[Any]:
        """The same as `iter(reader)`, which makes this a Paddle reader too."""
        return iter(self)

    def __len__(self) -> int:
        """This rank's steps in one epoch."""
        size = size_of(self._plan.root)
        if size is None or size == ENDLESS:
            why = "Only reading can tell its length" if size is None else "It never ends"
            raise UsageError(
                f"{describe(self._plan.root)} has no len(). {why}; count the batches as they come."
            )
        return self._options.shard._steps(size)

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def epoch(self, epoch: int) -> Iterator[Any]:
        """An iterator over one epoch, which leaves the reader's position alone."""
        place = Place(whole("epoch", epoch))
        return self._batches(lambda: Loop(self, place))

    def at(self, *, epoch: int, step: int) -> Any:
        """One batch again. It is computed in the caller, where a debugger can follow it."""
        world = self._options.shard.world_size
        place = Place(whole("epoch", epoch), whole("step", step) * world)
        try:
            with Loop(self._view(workers=0), place) as loop:
                for reached, batch in itertools.islice(loop.epoch, 1):
                    if reached.position == place.position + world:
                        return batch
        finally:
            if self._cursor.layout is not None:
                self._plan.tell_epoch(self._cursor.place.epoch)
        raise UsageError(f"Epoch {epoch} has no batch at step {step}. Steps count from 0.")

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop. A loaded position inside that epoch is kept."""
        epoch, fixed = whole("epoch", epoch), self._options.fixed_epoch
        self._cursor.set_epoch(epoch if fixed is None else fixed)

    def state_dict(self) -> dict[str, Any]:
        """Where the consumer stands, as a small dict that JSON can hold."""
        cursor, fixed = self._cursor, self._options.fixed_epoch
        place = cursor.place if fixed is None else cursor.place._replace(epoch=fixed)
        return states.dump(cursor.layout or self._present_layout(), place)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on where `state` was taken, on any workers and any world size."""
        layout, place = states.parse(state)
        self._translate(layout, place)
        if place.position and self._options.fixed_epoch not in (None, place.epoch):
            raise StateError(
                f"The state is inside epoch {place.epoch}, and this reader has "
                f"fixed_epoch={self._options.fixed_epoch}. Build the reader as it was."
            )
        states.warn_of_numpy(state)
        self._cursor.load(layout, place)

    def close(self) -> None:
        """Stop all loops and workers. The reader can be used again afterwards."""
        for loop in list(self._loops):
            loop.close()
        _close_pools(self._idle)

    def _view(self, root: Node | None = None, *, plan: Mapping[str, Any] = {}, **options: Any) -> "Reader":
        """A reader with this one's position, and other stages or options."""
        changed = attrs.evolve(self._plan, root=root or self._plan.root, **plan)
        return Reader(changed, attrs.evolve(self._options, **options), self._cursor)

    def _layout(self, sizes: Mapping[Node, Any], shifts: Mapping[Node, int]) -> Layout:
        return Layout.of(self._plan.root, repr(self._options.seed), self._options.name, sizes, shifts)

    def _present_layout(self) -> Layout:
        return self._layout(measure(self._plan.root), {})

    def _translate(self, layout: Layout, place: Place) -> tuple[Place, dict[Node, int]]:
        return states.translate(layout, place, self._present_layout(), self._plan.root)

    def _batches(self, begin: Callable[[], "Loop"]) -> Generator[Any, None, None]:
        with begin() as loop:
            for place, batch in loop:
                loop.received(place)
                yield batch
            loop.finished()

    def _claim(self) -> "Loop":
        """Start the next epoch."""
        cursor, fixed, outer = self._cursor, self._options.fixed_epoch, enclosing()
        if outer is not None:
            if fixed is not None:
                return Loop(self, Place(fixed))
            return Loop(
                self, Place(outer.setting.epoch or 0), path=tag("in", outer.next_path("reader", self._path))
            )
        if os.getpid() != self._pid and fixed is None and not cursor.chosen and not self._warned[0]:
            self._warned[0] = 1
            warn(
                "This reader is being read in a forked child, so its epoch does not advance in the parent and "
                "the next fork will repeat it. Call set_epoch() before each fork, or use reprodata's own loaders."
            )
        place, shifts = self._next_place()
        return Loop(self, place, shifts=shifts, cursor=cursor)

    def _next_place(self) -> tuple[Place, dict[Node, int]]:
        cursor, fixed = self._cursor, self._options.fixed_epoch
        if cursor.loaded and cursor.layout and cursor.place.position:
            return self._translate(cursor.layout, cursor.place)
        return Place(cursor.upcoming if fixed is None else fixed), {}

    def _seek(self, place: Place) -> None:
        self._cursor.load(self._present_layout(), place)

    def _take_pool(self, run: Run) -> "Pool":
        # Imported here, so that a reader without workers starts without multiprocessing.
        from reprodata.workers import pool, processes, threads

        options = self._options
        if self._idle and (self._idle[0].run.sizes, self._idle[0].run.plan) != (run.sizes, run.plan):
            _close_pools(self._idle)  # its workers hold a source of another length
        if self._idle and os.getpid() == self._pid:
            return self._idle.pop()
        backend: pool.Backend = threads.Threads()
        if options.backend == "process":
            backend = processes.Processes(run.plan, options.start_method, options.timeout)
        return pool.Pool(backend, options.workers, options.timeout)

    def _give_back(self, pool: "Pool") -> None:
        if self._plan.persistent and pool.sound and not self._idle:
            self._idle.append(pool)
        else:
            pool.close()


def _close_pools(pools: "list[Pool]") -> None:
    while pools:
        pools.pop().close()


class Loop:
    """An epoch that has been started. Whoever hands its batches to the consumer reports each with `received`."""

    def __init__(
        self,
        reader: Reader,
        start: Place,
        *,
        path: bytes = b"",
        shifts: Mapping[Node, int] = {},
        cursor: Cursor | None = None,
    ) -> None:
        plan, options, outer = reader._plan, reader._options, enclosing()
        if outer is not None and plan.cover is None and not plan.reseed:
            plan = attrs.evolve(plan, cover=outer.setting.cover)
        plan.tell_epoch(start.epoch)
        sizes, nodes = measure(plan.root, shifts), list(plan.root.walk())
        run = Run(plan, start.epoch, [sizes[node] for node in nodes], [shifts.get(node, 0) for node in nodes])
        self.reader, self.cursor, self.closed = reader, cursor, False
        self.pool = reader._take_pool(run) if options.workers else None
        self.epoch = Epoch(
            run, Lap(reader._path + path, start.epoch), options.shard, start, cursor is not None
        )
        run.engine = Inline(run, self._on_skip)
        if self.pool is not None:
            from reprodata.workers.pool import Parallel

            run.engine = Parallel(run, self._on_skip, self.pool, options.prefetch)
            try:
                self.pool.begin(run)
            except BaseException:
                self.pool.close()
                raise
        reader._loops.add(self)
        if cursor is not None:
            cursor.owner = self.token = object()
            cursor.place, cursor.layout = start, reader._layout(sizes, shifts)
            if not (cursor.loaded and start.position):  # a loaded position stays until its replay has worked
                self._commit()

    def __enter__(self) -> "Loop":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[tuple[Place, Any]]:
        yield from self.epoch
        self.require_open()

    def require_open(self) -> None:
        if self.closed:
            raise UsageError("The reader was closed in the middle of this epoch. Start a new loop.")

    def _on_skip(self, message: str) -> None:
        self.reader._cursor.skipped += 1
        self.epoch.skips += 1
        log(f"Skipped in epoch {self.epoch.lap.epoch}: {message}")

    def _commit(self) -> None:
        assert self.cursor is not None
        self.cursor.upcoming, self.cursor.loaded, self.cursor.chosen = self.epoch.lap.epoch + 1, False, False

    def moves_cursor(self) -> bool:
        return self.cursor is not None and self.cursor.owner is self.token

    def received(self, place: Place) -> None:
        if self.cursor is not None and self.moves_cursor():
            self.cursor.place = place
            self._commit()

    def finished(self) -> None:
        if self.cursor is not None and self.moves_cursor():
            self.cursor.pass_to(self.epoch.lap.epoch + 1)

    def close(self) -> None:
        self.closed, pool, self.pool = True, self.pool, None
        try:
            self.epoch.close()
        finally:
            if pool is not None:
                self.reader._give_back(pool)
