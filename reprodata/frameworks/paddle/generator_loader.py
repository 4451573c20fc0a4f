"""`DataLoader.from_generator`: Paddle's own loader and queue, fed by a Reader.

Paddle's thread outlives a loop that is left early, and loses the queued batches when its reader raises. So each epoch
is a `_Feed`, which makes batches on that thread and keeps their positions and any error for the consumer's thread.
A feed is always stopped and its thread joined: when its loop ends, on `close()`, or at exit.
"""

import atexit
import copy
import functools
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

import paddle

from reprodata.api import Pipeline
from reprodata.errors import UsageError
from reprodata.execution.executor import Cancelled
from reprodata.execution.threads.backend import join_or_warn
from reprodata.frameworks.paddle import generators, private
from reprodata.loaders.base import DropIn, reader_for
from reprodata.reading.epoch_pass import EpochPass
from reprodata.reading.position import Position
from reprodata.reading.reader import Reader
from reprodata.scope.context import background
from reprodata.seed import Seed, SeedLike

Setter = Callable[[Any, Callable[[], Iterable[Any]]], object]
_running: "weakref.WeakSet[_Feed]" = weakref.WeakSet()


class _Feed:
    """One epoch on its way through Paddle's thread and queue."""

    def __init__(self, epoch_pass: EpochPass, loader: Any, setter: Setter) -> None:
        self.epoch_pass, self.loader = epoch_pass, loader
        self.positions: deque[Position] = deque()  # of the batches that are in the queue
        self.error: BaseException | None = None
        _running.add(self)
        try:
            setter(loader, self._batches)
        except BaseException:
            epoch_pass.close()
            raise
        private.guard_feed(loader, lambda read: functools.partial(self._guarded, read))

    def _batches(self) -> Iterator[Any]:
        for position, batch in self.epoch_pass:
            self.positions.append(position)
            yield batch

    def _guarded(self, read: Callable[[], Iterable[Any]]) -> Iterator[list[Any]]:
        # An exception on Paddle's thread kills the queue with the batches in it, so it is kept for later.
        background.set(True)
        try:
            for batch in read():
                if isinstance(batch, dict):
                    raise UsageError(
                        "from_generator takes tuples or lists of arrays. For dicts, use DataLoader(...)."
                    )
                yield [private.dense(field) for field in batch]
        except (Cancelled, GeneratorExit):
            pass
        except BaseException as error:
            self.error = error

    def stop(self) -> None:
        if self in _running:
            _running.discard(self)
            self.epoch_pass.cancel()
            try:
                if thread := private.release_thread(self.loader):
                    join_or_warn(thread)
            finally:
                self.epoch_pass.close()

    def raise_error(self) -> None:
        error, self.error = self.error, None
        if error is not None:
            raise error


@atexit.register
def _stop_all() -> None:
    # Paddle aborts the process if its thread is still feeding when the interpreter ends.
    for feed in list(_running):
        feed.stop()


class GeneratorLoader(DropIn, private.GeneratorLoaderBase):  # type: ignore[misc]
    """What `DataLoader.from_generator` returns. Give it a reader with one of the three setters.

    Each setter takes a reader function, any other source of `rd.Pipeline`, or a Reader, and returns the loader.
    It raises a UsageError if there is no seed. `places` is as in Paddle.
    """

    def __init__(
        self,
        feed_list: Any,
        capacity: int | None,
        use_double_buffer: bool,
        iterable: bool,
        return_list: bool,
        use_multiprocess: bool,
        drop_last: bool,
        seed: SeedLike | None,
        name: str,
        fixed_epoch: int | None,
    ) -> None:
        return_list = return_list or paddle.in_dynamic_mode()  # dygraph warns of its own default
        stock = private.from_generator(
            feed_list, capacity, use_double_buffer, iterable, return_list, False, drop_last
        )
        self._stock, self._process = stock, bool(use_multiprocess)
        self._feeding = stock  # the stock loader, or the copy of it that the latest loop has
        self._identity = None if seed is None else Seed(seed), name, fixed_epoch
        self._feeds: weakref.WeakSet[_Feed] = weakref.WeakSet()
        self._started: _Feed | None = None
        self._own_loop: Iterator[Any] | None = None

    def __getattr__(self, name: str) -> Any:
        if name in ("_reader", "_setter"):
            raise UsageError(
                "This loader has no reader yet. Call set_batch_generator or another setter first."
            )
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property
    def iterable(self) -> bool:
        """Whether it is read with a loop, and not with `start()` and `reset()`."""
        return bool(self._stock.iterable)

    @property
    def queue(self) -> Any:
        """Paddle's queue of the latest epoch."""
        return self._feeding.queue

    def set_sample_generator(
        self, reader: Any, batch_size: int, drop_last: bool = True, places: Any = None
    ) -> "GeneratorLoader":
        """Read tuples of fields, and stack `batch_size` of them. `drop_last` leaves out a short last batch."""
        samples = self._read(reader)
        batches = Pipeline(samples.spec.root).batch(batch_size, drop_last, collate=list)
        return self._set(samples.view(root=batches.root), "set_sample_list_generator", places)

    def set_sample_list_generator(self, reader: Any, places: Any = None) -> "GeneratorLoader":
        """Read lists of samples, as `paddle.batch` gives them, and stack each list."""
        return self._set(self._read(reader), "set_sample_list_generator", places)

    def set_batch_generator(self, reader: Any, places: Any = None) -> "GeneratorLoader":
        """Read whole batches: tuples or lists of arrays."""
        return self._set(self._read(reader), "set_batch_generator", places)

    def _read(self, source: Any) -> Reader:
        reader = reader_for(private.copying_samples(source), generators.WORDS, *self._identity)
        if self._process or reader.spec.reseed:  # reseeding is not safe on Paddle's thread
            return reader.view(workers=reader.options.workers or 1, backend="process")
        return reader

    def _set(self, reader: Reader, setter: str, places: Any) -> "GeneratorLoader":
        self._setter: Setter = lambda loader, read: getattr(loader, setter)(read, places)
        self._setter(self._stock, list)  # lets Paddle check `places` now
        self._reader = reader
        return self

    def __iter__(self) -> Iterator[Any]:
        if not self.iterable:
            raise UsageError(
                "This loader has iterable=False. Call start(), run the program, then call reset()."
            )
        self._own_loop = None
        return self._batches(self._reader)

    def __next__(self) -> Any:
        """Paddle's loader is its own iterator."""
        if self._own_loop is None:
            self._own_loop = iter(self)
        return next(self._own_loop)

    def _batches(self, reader: Reader) -> Generator[Any, None, None]:
        # A loader for each loop: one that is reused would let an old thread write to its new queue.
        loader = self._feeding = copy.copy(self._stock)
        private.end_quietly(loader)
        feed = _Feed(reader.begin_next(), loader, self._setter)
        self._feeds.add(feed)
        try:
            for batch in loader:
                for _ in range(min(private.places_of(loader), len(feed.positions))):
                    feed.epoch_pass.received(feed.positions.popleft())
                yield batch
                feed.epoch_pass.require_open()
            feed.raise_error()
            feed.epoch_pass.finished()
        finally:
            feed.stop()

    def start(self) -> None:
        """With iterable=False: begin to feed the next epoch."""
        if self.iterable:
            raise UsageError("start() is for loaders with iterable=False. Loop over this one.")
        self.reset()
        self._started = _Feed(self._reader.begin_next(), self._stock, self._setter)
        self._stock.start()

    def reset(self) -> None:
        """With iterable=False: stop feeding. This raises the reader's exception, if one ended the epoch."""
        if self.iterable:
            raise UsageError("reset() is for loaders with iterable=False. Leave the loop over this one.")
        feed, self._started = self._started, None
        if feed is not None:
            feed.stop()
            self._stock.reset()
            feed.epoch_pass.finished()
            feed.raise_error()

    def state_dict(self) -> dict[str, Any]:
        """Where the consumer stands. With iterable=False it is a UsageError between `start()` and `reset()`."""
        if self._started is not None:
            raise UsageError(
                "With iterable=False the program takes batches where they cannot be counted. Take the state "
                "after reset(), or use iterable=True."
            )
        return super().state_dict()

    def close(self) -> None:
        """Stop all loops, threads and workers. The loader can be used again afterwards."""
        for feed in list(self._feeds):
            feed.stop()
        if self._started is not None:
            self.reset()
        if "_reader" in vars(self):
            super().close()
