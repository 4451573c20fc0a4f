"""A Reader runs a pipeline, and knows which epoch and position come next."""

import copy
import itertools
import mmap
import os
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

import attrs

from reprodata.errors import StateError, UsageError, warn, whole
from reprodata.execution import epoch_calls
from reprodata.execution.spec import WorkerSpec
from reprodata.execution.workers import Workers
from reprodata.keys import Step
from reprodata.pipeline.node import ENDLESS, describe, size_of
from reprodata.reading import resume
from reprodata.reading import state as states
from reprodata.reading.cursor import Between, Restored, Tracker
from reprodata.reading.epoch_pass import EpochPass
from reprodata.reading.options import ReaderOptions
from reprodata.reading.position import Fingerprint, Position, Start
from reprodata.reading.shard import dealer_of
from reprodata.reading.stats import Stats, stats_of
from reprodata.scope.context import enclosing
from reprodata.seed import Seed, tag


def head_of(seed: Seed, name: str) -> bytes:
    """The start of every path of a reader with this seed and name."""
    return seed.path + tag(Step.READER, name)


class Reader:
    """Each loop over a reader is its next epoch. Make one with `Pipeline.reader` or `wrap`.

    Example:
        >>> with rd.Pipeline(range(100)).shuffle().batch(32).reader(seed=2020) as reader:
        ...     first, second = list(reader), list(reader)
        >>> np.array_equal(first[0], second[0])
        False
    """

    def __init__(self, spec: WorkerSpec, options: ReaderOptions, tracker: Tracker | None = None) -> None:
        self.spec, self.options, self.tracker = spec, options, tracker or Tracker()
        self.head = head_of(options.seed, options.name)
        self._workers = Workers(options)
        self._passes: weakref.WeakSet[EpochPass] = weakref.WeakSet()
        self._pid = os.getpid()
        epoch_calls.listen(spec.root)
        self._warned_of_fork = mmap.mmap(-1, 1)  # one byte that all forks share

    @property
    def skipped(self) -> int:
        """How many samples on_error="skip" has dropped."""
        return self.tracker.monitor.skipped

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.spec, self.options, copy.copy(self.tracker))

    def __repr__(self) -> str:
        return f"{describe(self.spec.root)}.reader(seed={self.options.seed}, name={self.options.name!r})"

    def __iter__(self) -> Iterator[Any]:
        """The next epoch. It is claimed at the first `next()`."""
        return _delivered(self.begin_next)

    def __call__(self) -> Iterator[Any]:
        """The same as `iter(reader)`, which makes this a Paddle reader too."""
        return iter(self)

    def __len__(self) -> int:
        """This rank's steps in one epoch. It is a UsageError if only reading can tell, or if it never ends."""
        size = size_of(self.spec.root)
        if size is None or size == ENDLESS:
            why = "Only reading can tell its length" if size is None else "It never ends"
            raise UsageError(
                f"{describe(self.spec.root)} has no len(). {why}; count the batches as they come."
            )
        return dealer_of(self.options.shard).steps(size)

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> "Reader":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def epoch(self, epoch: int) -> Iterator[Any]:
        """An iterator over one epoch, which leaves the reader's position alone.

        Args:
            epoch: Which one, from 0.

        Raises:
            UsageError: If `epoch` is negative or not an integer.

        Example:
            >>> reader = rd.Pipeline(range(10)).shuffle().reader(seed=0)
            >>> list(reader.epoch(0)) == list(reader)
            True
        """
        start = Start(Position(whole("epoch", epoch)))
        return _delivered(lambda: self.begin(start))

    def at(self, *, epoch: int, step: int, keys: bool = False) -> Any:
        """One batch again. It is computed in the caller, where a debugger can follow it.

        Args:
            epoch: Its epoch, from 0.
            step: This rank's step in that epoch, from 0.
            keys: Return the batch and a list with each sample's index or key. The list is None after `bucket`.

        Raises:
            UsageError: If the epoch has no such step.
            SampleError: If a source or stage raises.

        Example:
            >>> rd.Pipeline(range(10)).batch(2).reader(seed=0).at(epoch=5, step=3)
            array([6, 7])
        """
        world = self.options.shard.world_size
        before = Position(whole("epoch", epoch), whole("step", step) * world)
        try:
            with self.view(workers=0).begin(Start(before)) as batches:
                for reached, batch in itertools.islice(batches, 1):
                    if reached.batches == before.batches + world:
                        return (batch, batches.delivery(batch).keys()) if keys else batch
        finally:
            if self.spec.tells_sources and not isinstance(self.tracker.cursor, Between):
                targets = epoch_calls.targets(self.spec.root, self.tracker.created)
                for _, source, _ in epoch_calls.uncalled_sources(targets):
                    epoch_calls.call_as_reader(source, self.tracker.cursor.position.epoch)
        raise UsageError(f"Epoch {epoch} has no batch at step {step}. Steps count from 0.")

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop. A loaded position inside that epoch is kept.

        Args:
            epoch: Which one, from 0. A reader with `fixed_epoch` keeps to that.

        Raises:
            UsageError: If `epoch` is negative or not an integer.

        Example:
            >>> reader = rd.Pipeline(range(10)).shuffle().reader(seed=0)
            >>> reader.set_epoch(5)
            >>> list(reader) == list(reader.epoch(5))
            True
        """
        epoch, fixed = whole("epoch", epoch), self.options.fixed_epoch
        self.tracker.set_epoch(epoch if fixed is None else fixed)

    def state_dict(self) -> dict[str, Any]:
        """Where the consumer stands, as a small dict that JSON can hold. What was read ahead does not count.

        Example:
            >>> reader = rd.wrap(range(10), seed=0)
            >>> first = next(iter(reader))
            >>> reader.state_dict()["position"]
            1
        """
        cursor, fixed = self.tracker.cursor, self.options.fixed_epoch
        position = cursor.position if fixed is None else cursor.position._replace(epoch=fixed)
        return states.dump(
            self._fingerprint() if isinstance(cursor, Between) else cursor.fingerprint, position
        )

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on where `state` was taken, on any workers and any world size.

        Args:
            state: What `state_dict` returned, on any rank.

        Raises:
            StateError: If it is damaged, or does not fit this reader. The reader then stays as it was.

        Example:
            >>> reader, resumed = rd.wrap(range(3), seed=0), rd.wrap(range(3), seed=0)
            >>> first = next(iter(reader))
            >>> resumed.load_state_dict(reader.state_dict())
            >>> list(resumed)
            [1, 2]
        """
        fingerprint, position = states.parse(state)
        self._translate(fingerprint, position)
        if position.batches and self.options.fixed_epoch not in (None, position.epoch):
            raise StateError(
                f"The state is inside epoch {position.epoch}, and this reader has "
                f"fixed_epoch={self.options.fixed_epoch}. Build the reader as it was."
            )
        states.warn_of_numpy(state)
        self.tracker.restore(fingerprint, position)

    def stats(self) -> Stats:
        """Where the time has gone in all loops so far. Printing it gives a table that names the bottleneck.

        Example:
            >>> reader = rd.Pipeline(range(10)).batch(4).reader(seed=0)
            >>> batches = list(reader)
            >>> reader.stats().samples, list(reader.stats().stages)
            (10, ['Pipeline(range)', 'batch(4)'])
        """
        return stats_of(self.tracker.monitor)

    def close(self) -> None:
        """Stop all loops and workers, as leaving `with reader:` does. The reader can be used again afterwards."""
        for epoch_pass in list(self._passes):
            epoch_pass.close()
        self._workers.close()

    # What follows, with `spec`, `options` and `tracker`, is what the drop-ins build on. It is not public.

    def view(self, **changes: Any) -> "Reader":
        """A reader that shares this one's position, with other fields in its WorkerSpec or its Options."""
        of_spec = {name: changes.pop(name) for name in attrs.fields_dict(WorkerSpec).keys() & changes}
        return Reader(attrs.evolve(self.spec, **of_spec), attrs.evolve(self.options, **changes), self.tracker)

    def next_start(self) -> Start:
        """Where the next loop would begin."""
        tracker, fixed = self.tracker, self.options.fixed_epoch
        tracker.follow_epoch_calls(self.spec.root, fixed=fixed is not None)
        cursor = tracker.cursor
        if isinstance(cursor, Restored) and cursor.position.batches:
            start = self._translate(cursor.fingerprint, cursor.position)
        else:
            start = Start(Position(cursor.next_epoch if fixed is None else fixed))
        return start._replace(sampler_epoch=tracker.sampler_epoch, keys=tracker.keys, omitted=tracker.omitted)

    def seek(self, position: Position) -> None:
        """Make the next loop go on from `position`, as if it had been loaded."""
        self.tracker.restore(self._fingerprint(), position)

    def begin(self, start: Start) -> EpochPass:
        """A pass that leaves the reader's position alone."""
        return self._begin(self.head, start, tracked=False)

    def begin_next(self) -> EpochPass:
        """The pass of the next loop, which moves the reader's position."""
        fixed, outer = self.options.fixed_epoch, enclosing()
        if outer is not None and fixed is not None:
            return self.begin(Start(Position(fixed)))
        if outer is not None:  # inside another reader, each start derives from that one's sample
            where, keys = outer.next_below(tag(Step.READER, self.head)), outer.stage.keys
            start = Start(Position(outer.stage.epoch or 0), keys=keys and keys.inside(self.head, where))
            return self._begin(self.head + tag(Step.NESTED, where), start, tracked=False)
        if (
            os.getpid() != self._pid
            and fixed is None
            and not self.tracker.cursor.is_chosen
            and not self._warned_of_fork[0]
        ):
            self._warned_of_fork[0] = 1
            warn(
                "This reader is being read in a forked child, so its epoch does not advance in the parent and "
                "the next fork will repeat it. Call set_epoch() before each fork, or use reprodata's own loaders."
            )
        return self._begin(self.head, self.next_start(), tracked=True)

    def _begin(self, path: bytes, start: Start, *, tracked: bool) -> EpochPass:
        epoch_pass = EpochPass(
            self.spec, self.options, self._workers, self.tracker, path, start, tracked=tracked
        )
        self._passes.add(epoch_pass)
        return epoch_pass

    def _fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.spec.root, self.options)

    def _translate(self, saved: Fingerprint, position: Position) -> Start:
        return resume.translate(saved, position, self._fingerprint(), self.spec.root)


def _delivered(begin: Callable[[], EpochPass]) -> Generator[Any, None, None]:
    yield from begin().deliver()
