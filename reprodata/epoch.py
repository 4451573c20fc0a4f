"""One pass over one epoch: this rank's jobs from some position on, done by an engine."""

import functools
import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from reprodata.digest import digest
from reprodata.errors import SampleError, StateError, UsageError, WorkerError, warn
from reprodata.pipeline.collate import snapshot
from reprodata.pipeline.node import SKIPPED, Job, Lap
from reprodata.pipeline.order import Stride, deal
from reprodata.pipeline.run import Run
from reprodata.pipeline.sources import Sampled
from reprodata.shard import Shard
from reprodata.state import Place
from reprodata.workers.inline import Inline

PROGRESS_SECONDS = 5.0


def log(message: str) -> None:
    logging.getLogger("reprodata").warning(message)


class Epoch:
    """Iterating gives each batch with the place that the reader is at once the consumer has it."""

    def __init__(self, run: Run, lap: Lap, shard: Shard, start: Place, digests: bool) -> None:
        self.run, self.lap, self.shard, self.start = run, lap, shard, start
        self.root = run.plan.root
        # Where ranks read different things before the shard, another rank could not check the digest.
        ranked = any(isinstance(node, Sampled | Stride) for node in run.nodes)
        self.digests = digests and not self.root.indexed and not ranked
        self.skips = 0
        self._batches = self._read()

    def __iter__(self) -> Iterator[tuple[Place, Any]]:
        return self._batches

    def cancel(self) -> None:
        """From any thread: make the thread that is reading raise Cancelled."""
        self.run.cancelled = True

    def close(self) -> None:
        self.cancel()
        if not self._batches.gi_running:  # type: ignore[attr-defined]
            self._batches.close()
            self.run.close()

    def _engine(self) -> Any:
        return self.run.engine if self.root.defers else Inline(self.run, self.run.engine.on_skip)  # type: ignore[attr-defined]

    def _read(self) -> Generator[tuple[Place, Any], None, None]:
        marks: deque[tuple[int, int]] = deque()

        def jobs() -> Iterator[Job]:
            for end, index, job in self._dealt():
                marks.append((end, index))
                yield job

        step = self.start.position // self.shard.world_size
        try:
            for _, _, batch in self._engine().results(self.root, jobs()):
                end, index = marks.popleft()
                if batch is not SKIPPED:
                    yield Place(self.lap.epoch, end, self._last(index, batch)), batch
                elif self.shard.world_size > 1 and self.shard.uneven != "keep":
                    warn(
                        f"Every sample of batch {step} was skipped, so this rank has one step fewer than the "
                        "others. Mend those samples, or remove them with filter()."
                    )
                step += 1
        except SampleError as error:
            error.epoch, error.step = self.lap.epoch, step
            error._in_adapter = self.run.plan.cover is not None
            raise
        except WorkerError as error:
            raise WorkerError(f"Batch {step}: {error}") from None

    def _dealt(self) -> Iterator[tuple[int, int, Job]]:
        shard, start = self.shard, self.start.position
        if not self.root.indexed:
            return deal(self._replayed(), shard.rank, shard.world_size, shard.uneven, start)
        number = self.run.number[self.root]
        places = shard._deal(self.run.size(self.root), start)
        return ((end, index, (number, (self.lap, index))) for end, index in places)

    def _replayed(self) -> Iterator[Job]:
        """The jobs of a stream, checked against the state on the way to its position."""
        jobs, last, said = self.root.jobs(self.run, self.lap), self.start.last, time.monotonic()
        for index, job in zip(range(self.start.position), jobs, strict=False):
            if last and index == last[0]:
                skips = self.skips
                ((_, _, batch),) = self._engine().results(self.root, [snapshot(job)])
                if skips != self.skips or _digest(batch) == last[1]():
                    last = None
                else:
                    break
            if time.monotonic() - said > PROGRESS_SECONDS:
                said = time.monotonic()
                log(f"Replaying epoch {self.lap.epoch}: batch {index} of {self.start.position}.")
            yield job
        if last:
            raise StateError(
                f"Replaying epoch {self.lap.epoch} did not give the batch {last[0]} that the state was saved at: "
                "the source or its data has changed. Restore it, or start an epoch with set_epoch()."
            )
        yield from jobs

    def _last(self, index: int, batch: Any) -> tuple[int, Callable[[], str | None]] | None:
        # A skip may be a passing I/O error, which a replay need not meet again.
        skips, self.skips = self.skips, 0
        if not self.digests or skips:
            return None
        # The consumer may write to the batch. A light one is quicker to copy now and digest only if asked.
        if _is_light(batch):
            return index, functools.partial(_digest, snapshot(batch))
        known = _digest(batch)
        return None if known is None else (index, functools.partial(str, known))


def _is_light(value: Any) -> bool:
    kind = type(value)
    if kind is np.ndarray:
        return bool(value.nbytes <= 100_000 and not value.dtype.hasobject)
    if kind in (tuple, list, dict):
        return all(map(_is_light, value.values() if kind is dict else value))
    return value is None or isinstance(value, (int, float, str, bytes, np.number))


def _digest(batch: Any) -> str | None:
    try:
        return digest(batch)
    except UsageError:
        return None
