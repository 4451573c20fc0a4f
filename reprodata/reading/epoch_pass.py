"""One pass over one epoch: this rank's jobs from some position on, and the batches that come of them.

Making a batch and receiving it are two steps, since a drop-in may put a thread and a queue between them. Iterating
a pass only makes batches. Whoever hands one to the consumer calls `received`, and only that moves the reader's
position. So a state never counts what was read ahead.
"""

import contextlib
import functools
import itertools
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator
from time import perf_counter
from typing import Any

import attrs

from reprodata.errors import SampleError, UsageError, WorkerError, warn
from reprodata.execution import epoch_calls
from reprodata.execution.executor import Dispatcher, Executor
from reprodata.execution.inline import Inline
from reprodata.execution.monitor import LoopTiming
from reprodata.execution.parallel import Parallel
from reprodata.execution.spec import EpochSpec, WorkerSpec
from reprodata.execution.streams import stream_values
from reprodata.execution.workers import Workers
from reprodata.keys import Stage
from reprodata.pipeline.copying import snapshot
from reprodata.pipeline.dealing import Dealt
from reprodata.pipeline.node import SKIPPED, Element, Job, StreamPath
from reprodata.pipeline.order import Stride
from reprodata.pipeline.sources import bookmarks
from reprodata.pipeline.sources.nodes import Stream
from reprodata.pipeline.sources.samplers import Sampled
from reprodata.reading import ranks, replay
from reprodata.reading.cursor import Inside, Tracker
from reprodata.reading.options import ReaderOptions
from reprodata.reading.position import Fingerprint, LastBatch, Position, Start
from reprodata.reading.samples import Delivery
from reprodata.reading.shard import dealer_of
from reprodata.scope.context import enclosing
from reprodata.scope.process_wide.seeding import managed_in


def _epoch_spec(spec: WorkerSpec, start: Start, tracker: Tracker) -> EpochSpec:
    epoch, calls = start.position.epoch, {}
    # A kept worker sees no change that the program makes to a source, so it is told the epoch.
    if spec.persistent:
        targets = epoch_calls.targets(spec.root, tracker.created)
        if spec.tells_sources:
            epoch_calls.tell_sources(targets, epoch, tracker.monitor.warn_once)
        calls = epoch_calls.for_workers(targets, epoch, tell=spec.tells_sources)
    measured = EpochSpec.of(spec.root, epoch, start.shifts)
    return measured._replace(
        source_calls=calls, sampler_epoch=start.sampler_epoch, keys=start.keys, omitted=start.omitted
    )


class EpochPass:
    """An epoch that has been started. `Reader.begin` makes one, and closing it gives up its workers."""

    def __init__(
        self,
        spec: WorkerSpec,
        options: ReaderOptions,
        workers: Workers,
        tracker: Tracker,
        path: bytes,
        start: Start,
        *,
        tracked: bool,
    ) -> None:
        if (outer := enclosing()) is not None and not spec.in_loader:
            spec = attrs.evolve(spec, managed=managed_in(outer))
        self._root, self._start, self._tracker = spec.root, start.position, tracker
        self._path, self._dealer = StreamPath(path, start.position.epoch), dealer_of(options.shard)
        self._skips = 0  # since the last batch
        self._closed, self._logical = False, options.logical_workers is not None
        self._progress = LoopTiming()
        self._latest_job: Job
        for node in spec.root.walk():
            node.review(spec.root, options.shard.world_size, options.logical_workers or options.workers)
        self._width = 0 if self._logical else replay.bookmark_width(spec.root)
        spacing = self._width and -(-bookmarks.SPACING // self._width) * self._width
        epoch = _epoch_spec(spec, start, tracker)._replace(bookmark_spacing=spacing)
        self._executor = Executor(spec, epoch, tracker.monitor)
        self._rank_unseen = tracked and ranks.is_unseen(spec, options)
        self._executor.dispatcher = workers.dispatcher(self._executor, self._on_skip)
        self._after_worker_init, tracker.after_worker_init = tracker.after_worker_init, None
        self._batches = self._read()
        # Where ranks read different things before the shard, another rank could not check a batch's digest.
        by_rank = any(isinstance(node, Sampled | Stride) for node in spec.root.walk())
        self._remembers = tracked and not spec.root.indexed and not by_rank
        self._loop: Inside | None = None
        if tracked:
            self._loop = Inside(Fingerprint.of(spec.root, options, start.shifts), start.position)
            tracker.begin(self._loop)
        self._progress.waited = perf_counter() - self._progress.began
        tracker.monitor.begin_loop(self._progress)

    def __enter__(self) -> "EpochPass":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[tuple[Position, Any]]:
        """Each batch, with the position that the reader is at once the consumer has it."""
        return self._batches

    def deliver(self) -> Iterator[Any]:
        """The batches, for a consumer that takes them straight from here. The pass is closed when it stops."""
        with self:
            alone = (
                type(self._executor.dispatcher) is Inline
                and self._dealer.ranks == 1
                and not self._rank_unseen
            )
            if isinstance(self._root, Stream) and alone and not self._start.batches:
                yield from self._deliver_stream()
            else:
                tracker, loop = self._tracker, self._loop
                for position, batch in self._batches:
                    if loop is not None:
                        tracker.advance(loop, position)
                        for received in tracker.followers.values():
                            received.append(self.delivery(batch))
                    yield batch
                    del batch
            self.require_open()
            self.finished()

    def _deliver_stream(self) -> Iterator[Any]:
        """`rd.wrap(reader)`: the same as the general way, without a job and a position for each sample.

        The consumer gets a copy, so the source's own object is still as it was when a state asks for its digest.
        """
        executor, progress, epoch = self._executor, self._progress, self._path.epoch
        values = stream_values(
            executor, self._root, self._path, inspect=executor.monitor.inspects_next(self._root)
        )
        value: Any = None
        intact, totals, is_finalizing = True, executor.profile.totals, sys.is_finalizing
        progress.waited, progress.reading = progress.waited - totals[0], lambda: totals[0]

        def position() -> Position:
            running = values.gi_running  # type: ignore[attr-defined]  # a signal handler may ask
            digest = replay.digest_or_none(value) if progress.delivered and intact and not running else None
            last = LastBatch(progress.delivered - 1, functools.partial(str, digest)) if digest else None
            return Position(epoch, progress.delivered, self._with_bookmark(last))

        if self._loop is not None:
            self._loop.reached = position
        try:
            for progress.delivered, value in enumerate(values, 1):
                yield snapshot(value)
        except GeneratorExit:
            raise
        except BaseException as error:
            intact = False
            if isinstance(error, SampleError):
                error.locate(epoch, progress.delivered, self._advice(error, progress.delivered))
            raise
        finally:
            # Take the digest before the source's own `finally` can change the last value.
            if self._loop is not None and not is_finalizing():
                self._loop.reached = position()

    def delivery(self, batch: Any) -> Delivery:
        """Return the latest batch with what tells its samples."""
        return Delivery(batch, self._executor, self._latest_job)

    def keys(self) -> Iterator[list[Any]]:
        """In place of the batches: the keys of each one's samples. Only samplers and streams are run."""
        return (self._executor.samples([dealt.item]) for dealt in self._our_jobs(self._start))

    def received(self, position: Position) -> None:
        """The consumer has the batch that came with `position`."""
        if self._loop is not None:
            self._tracker.advance(self._loop, position)

    def finished(self) -> None:
        """The consumer has reached the end."""
        if self._loop is not None:
            self._tracker.finish(self._loop)

    def require_open(self) -> None:
        """Raise if the batches ended early because the pass was closed."""
        if self._closed:
            raise UsageError("The reader was closed in the middle of this epoch. Start a new loop.")

    def cancel(self) -> None:
        """From any thread: make the thread that is reading raise Cancelled."""
        self._executor.cancelled = True

    def close(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """End the open streams and give up the workers. When Python is taking its modules apart, it is too late."""
        if is_finalizing():
            return
        was_closed, self._closed = self._closed, True
        self.cancel()
        if self._loop is not None:
            self._loop.is_open = False
        try:
            if not self._batches.gi_running:  # type: ignore[attr-defined]
                self._batches.close()
                self._executor.close()
        finally:
            if not was_closed:
                self._tracker.monitor.end_loop(self._progress)
                self._executor.dispatcher.close()

    def _on_skip(self, reason: str) -> None:
        self._tracker.monitor.skipped += 1
        self._skips += 1
        replay.log.warning(f"Skipped in epoch {self._path.epoch}: {reason}")

    def _dispatcher(self) -> Dispatcher:
        return self._executor.dispatcher if self._root.defers else Inline(self._executor, self._on_skip)

    def _read(self) -> Generator[tuple[Position, Any], None, None]:
        epoch, dealer = self._path.epoch, self._dealer
        step, progress, asked = self._start.batches // dealer.ranks, self._progress, perf_counter()
        try:
            if self._after_worker_init is not None and isinstance(self._executor.dispatcher, Parallel):
                self._executor.dispatcher.follow_initializer(self._after_worker_init)
            for dealt, batch in self._made():
                if self._rank_unseen:
                    self._check_rank()
                if batch is not SKIPPED:
                    last = self._remember(dealt.index, batch) if self._remembers else None
                    self._latest_job = dealt.item
                    progress.delivered += 1
                    progress.waited += perf_counter() - asked
                    yield Position(epoch, dealt.end, last), batch
                    asked = perf_counter()
                elif dealer.ranks > 1 and dealer.uneven != "keep":
                    warn(
                        f"Every sample of batch {step} was skipped, so this rank has one step fewer than the "
                        "others. Mend those samples, or remove them with filter()."
                    )
                step += 1
                del batch  # its memory may serve the next
        except SampleError as error:
            error.locate(epoch, step, self._advice(error, step))
            raise
        except WorkerError as error:
            raise WorkerError(f"Batch {step}: {error}") from None

    def _check_rank(self) -> None:
        if self._tracker.monitor.drew or self._executor.draws():
            self._rank_unseen = False
            self._tracker.monitor.warn_once(ranks.SAME_DRAWS)

    def _made(self) -> Iterator[tuple[Dealt[Job], Any]]:
        """This rank's batches from the start of the pass on, each with its place."""
        start, root, ranks = self._start, self._root, self._dealer.ranks
        at_end = root.indexed and start.batches >= self._executor.size(root)
        if self._logical and root.defers and start.batches >= ranks and not at_end:
            # Only a position from another world size leaves a remainder.
            return replay.after_replay(
                self._made_from(Position(start.epoch, start.batches % ranks)), start, ranks
            )
        return self._made_from(start)

    def _made_from(self, start: Position) -> Iterator[tuple[Dealt[Job], Any]]:
        under_way: deque[Dealt[Job]] = deque()

        def jobs() -> Iterator[Job]:
            for dealt in self._our_jobs(start):
                under_way.append(dealt)
                yield dealt.item

        def with_place(element: Element) -> tuple[Dealt[Job], Any]:
            return under_way.popleft(), element[2]

        return map(with_place, self._dispatcher().results(self._root, jobs()))

    def _our_jobs(self, start: Position) -> Iterator[Dealt[Job]]:
        executor, root = self._executor, self._root
        if not root.indexed:
            jobs = self._from_bookmark(start) or replay.replayed(
                root.jobs(executor, self._path), start, self._matches
            )
            return self._dealer.deal_stream(jobs, start.batches)
        number, path = executor.number(root), self._path
        return self._dealer.deal_range(
            executor.size(root), start.batches, lambda index: Job(number, (path, index))
        )

    def _from_bookmark(self, start: Position) -> Iterator[Job] | None:
        """The jobs of the whole epoch, if the stream's bookmark leads to the last batch. The first are blanks."""
        executor, last = self._executor, start.last
        if not (self._width and last and last.bookmark) or last.bookmark.place % self._width:
            return None
        # The last step of several ranks may be padded with the epoch's first batches.
        first = (
            list(itertools.islice(self._root.jobs(executor, self._path), self._dealer.ranks - 1))
            if self._dealer.ranks > 1
            else []
        )
        executor.opened_at, skipped = last.bookmark, last.bookmark.place // self._width
        jobs = self._root.jobs(executor, self._path)
        with contextlib.suppress(SampleError):
            read = list(itertools.islice(jobs, max(last.number + 1 - skipped, 0)))
            if read and skipped + len(read) == last.number + 1 and self._matches(snapshot(read[-1]), last):
                executor.bookmarks.appendleft(last.bookmark)
                blanks = itertools.chain(first, itertools.repeat(read[0]))
                return itertools.chain(itertools.islice(blanks, skipped), read, jobs)
        executor.opened_at = None
        executor.bookmarks.clear()
        return None

    def _matches(self, job: Job, last: LastBatch) -> bool:
        skips = self._skips
        ((_, _, batch),) = self._dispatcher().results(self._root, [job])
        return skips != self._skips or replay.digest_or_none(batch) == last.digest()

    def _remember(self, number: int, batch: Any) -> LastBatch | None:
        # A skip may be a passing I/O error, which a replay need not meet again.
        skips, self._skips = self._skips, 0
        return None if skips else self._with_bookmark(replay.remember(number, batch))

    def _with_bookmark(self, last: LastBatch | None) -> LastBatch | None:
        if last is None or not self._executor.bookmarks:
            return last
        # On several ranks, each has to come by its own batch of the last step.
        first = (last.number - self._dealer.rank) * self._width
        earlier = (each for each in reversed(list(self._executor.bookmarks)) if each.place <= first)
        return last._replace(bookmark=next(earlier, None))

    def _advice(self, error: SampleError, step: int) -> str:
        epoch = self._path.epoch
        if self._executor.spec.in_loader:
            return f"Replay it with set_epoch({epoch}) and a new loop. With no workers, a debugger can follow it."
        can_skip = error.kind in (Stage.MAP, Stage.FLAT_MAP, Stage.BLOCKS)
        skip = f', or pass on_error="skip" to {error.kind}()' if can_skip else ""
        return f"Replay it with reader.at(epoch={epoch}, step={step}){skip}."
