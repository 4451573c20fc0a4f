"""A plan is what a dataset's arguments come to: the Reader of its rows, and the names of its columns.

Datasets that are chained from one source share its position, as views of one Reader do. A concat or a zip has several
sources, each of which counts its own epochs and can be read alone. So a joint plan keeps no count: it takes the epoch
from its *parts* when a loop begins, and moves them on when the first row is received. Its own tracker holds only the
position inside that epoch.
"""

import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from reprodata.errors import StateError, UsageError, warn, whole
from reprodata.frameworks.mindspore import private
from reprodata.frameworks.mindspore.generators import Transform
from reprodata.frameworks.mindspore.stages import counting, joins
from reprodata.keys import State
from reprodata.pipeline.node import Node
from reprodata.reading.cursor import Between, Inside, Restored, Tracker
from reprodata.reading.reader import Reader
from reprodata.reading.shard import Shard, dealer_of

# The readers whose loops have moved each tracker, for close().
_readers: "weakref.WeakKeyDictionary[Tracker, weakref.WeakSet[Reader]]" = weakref.WeakKeyDictionary()


class SourceCount(NamedTuple):
    """The count of one source under a joint plan, and how many of its epochs one loop reads."""

    tracker: Tracker
    passes: int = 1


class ReadAhead:
    """Owns a tracker while MindSpore's own pipeline reads the rows."""

    hides_position = False  # whether rows have been taken that nobody counted

    def counted_state(self) -> dict[str, Any] | None:
        """The consumer's state, if something else counts the rows."""
        return None


@attrs.frozen(eq=False, slots=False)
class Plan:
    """How one dataset is read."""

    reader: Reader
    names: tuple[str, ...]
    code: tuple[object, ...] = ()  # the sources and functions that its workers run
    parts: tuple[SourceCount, ...] = ()
    must_not_fork: bool = False

    @property
    def root(self) -> Node:
        """The last stage of the dataset's pipeline."""
        return self.reader.spec.root

    def then(
        self, root: Node, names: Sequence[str] = (), workers: int | None = None, code: Sequence[object] = ()
    ) -> "Plan":
        """The plan with other stages, which run `code`. It has as many workers as any operation asked for."""
        options, everything, must_not_fork = self.reader.options, (*self.code, *code), self.must_not_fork
        asked = 1 if workers is None else whole("num_parallel_workers", workers, 1)
        count = max(options.workers, asked if asked > 1 else 0)
        # Threads would share the seed of MindSpore's transforms.
        forks = options.backend == "process" or any(isinstance(each, Transform) for each in code)
        unchecked = code if options.workers and options.backend == "process" else everything
        start_method = options.start_method or private.start_method()
        if options.logical_workers:
            # Logical workers cannot be threads, so they are spawned where a fork would hang.
            must_not_fork = must_not_fork or any(map(private.runs_operators, everything))
            method = "spawn" if must_not_fork else start_method
            reader = self.reader.view(root=root, workers=count, start_method=method)
            return Plan(reader, tuple(names or self.names), everything, self.parts, must_not_fork)
        if (
            count
            and forks
            and start_method is None
            and not must_not_fork
            and any(map(private.runs_operators, unchecked))
        ):
            warn(
                "MindSpore's network operators hang in a forked worker, so threads are used. Use numpy instead."
            )
            must_not_fork = True
        backend = "thread" if must_not_fork else "process" if forks else options.backend
        reader = self.reader.view(root=root, workers=count, backend=backend, start_method=start_method)
        return Plan(reader, tuple(names or self.names), everything, self.parts, must_not_fork)

    def repeated(self, root: Node, passes: int) -> "Plan":
        """The plan with stages that read `passes` epochs of ours in each loop."""
        parts = tuple(part._replace(passes=part.passes * passes) for part in self.parts)
        return attrs.evolve(self.then(root), parts=parts)

    def apart(self, root: Node) -> "Plan":
        """The plan with other stages, which counts its own epochs."""
        spec = attrs.evolve(self.reader.spec, root=root)
        return attrs.evolve(self, reader=Reader(spec, self.reader.options), parts=())

    def count(self, root: Node) -> int:
        """How many rows one pass over `root` has in the coming epoch. A stream or a filter is read to find out."""
        return counting.count(self.reader, root)

    @functools.cached_property
    def _counted(self) -> int:
        return self.count(self.root)

    def size(self) -> int:
        """This rank's rows in one epoch. If they had to be counted, that is done only once."""
        known = counting.known_size(self.root)
        return dealer_of(self.reader.options.shard).steps(self._counted if known is None else known)

    def begin(self) -> "PlanLoop":
        """Get ready for the next loop."""
        leads = self._align()
        reader = (
            self.reader.view(root=joins.with_leads(self.root, iter(leads))) if any(leads) else self.reader
        )
        for tracker in (reader.tracker, *(part.tracker for part in self.parts)):
            _readers.setdefault(tracker, weakref.WeakSet()).add(reader)
        return PlanLoop(self, reader, leads)

    def _align(self) -> list[int]:
        """Take the next epoch from the first part, and say by how many epochs each part is ahead of it."""
        if not self.parts:
            return []
        tracker, (first, passes) = self.reader.tracker, self.parts[0]
        owners = (part.tracker.owner for part in self.parts)
        others = {part.tracker for part in self.parts} | {
            each.reader.tracker for each in owners if isinstance(each, Plan)
        }
        cursors = (other.cursor for other in others - {tracker})
        if any(isinstance(cursor, Restored) and cursor.position.batches for cursor in cursors):
            raise StateError(
                "The loaded state is from inside an epoch of one dataset, which is now read as part of another. "
                "Take and load the state on the dataset that you loop over."
            )
        epoch = first.cursor.next_epoch // passes
        if any(part.tracker.cursor.is_chosen for part in self.parts):
            tracker.choose_epoch(epoch)
        elif tracker.cursor.is_chosen or tracker.cursor.next_epoch != epoch:
            tracker.pass_to(epoch)
        return [part.tracker.cursor.next_epoch - epoch * part.passes for part in self.parts]

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next loop."""
        self.reader.set_epoch(epoch)
        # A restored position that is kept has put the sources where they belong.
        if not isinstance(self.reader.tracker.cursor, Restored):
            for tracker, passes in self.parts:
                tracker.choose_epoch(epoch * passes)

    def state(self) -> dict[str, Any]:
        """Where the consumer stands: of this plan, or of the joint one that is in the middle of reading it."""
        owner = (self.parts[0].tracker if self.parts else self.reader.tracker).owner
        plan = owner if isinstance(owner, Plan) else self
        tracker = plan.reader.tracker
        if isinstance(tracker.owner, ReadAhead) and tracker.owner.hides_position:
            if (counted := tracker.owner.counted_state()) is not None:
                return counted
            raise UsageError(
                "Rows that go through a stock operator or a device queue cannot be counted. Take the state between "
                "epochs."
            )
        if plan is not owner or isinstance(tracker.cursor, Between):
            plan = self
            self._align()
            epochs = [part.tracker.cursor.next_epoch for part in self.parts]
        elif isinstance(tracker.cursor, Inside):
            # The first row of this epoch has already moved the sources on to their next.
            epochs = [part.tracker.cursor.next_epoch - part.passes for part in plan.parts]
        else:
            epochs = [part.tracker.cursor.next_epoch for part in plan.parts]
        return plan.reader.state_dict() | ({State.EPOCHS: epochs} if epochs else {})

    def load(self, state: Mapping[str, Any]) -> None:
        """Make the next loop go on where `state` was taken."""
        epochs = state.get(State.EPOCHS, []) if isinstance(state, Mapping) else []
        fits = isinstance(epochs, list) and all(type(each) is int and each >= 0 for each in epochs)
        if self.parts and isinstance(state, Mapping) and not (fits and len(epochs) == len(self.parts)):
            raise StateError(
                f"The state does not have the epochs of {len(self.parts)} sources. Build the dataset as it was, "
                "or start an epoch with set_epoch()."
            )
        self.reader.load_state_dict(state)
        for (tracker, _), epoch in zip(self.parts, epochs, strict=False):
            tracker.pass_to(epoch, self, is_chosen=True)

    def close(self) -> None:
        """Stop the loops and workers of all that is read from its sources."""
        for tracker in (self.reader.tracker, *(part.tracker for part in self.parts)):
            for reader in list(_readers.get(tracker, ())):
                reader.close()


class PlanLoop(NamedTuple):
    """One loop over a plan."""

    plan: Plan
    reader: Reader
    leads: Sequence[int]

    def move_parts(self) -> None:
        """Call this when the reader has used up an epoch, so that its sources have too."""
        for (tracker, passes), lead in zip(self.plan.parts, self.leads, strict=True):
            tracker.pass_to(self.reader.tracker.cursor.next_epoch * passes + lead, self.plan)


def can_join(plans: Sequence[Plan]) -> bool:
    """Whether one reader can run them all as each would run alone."""
    return len({(plan.reader.spec.adopt, plan.reader.spec.reseed) for plan in plans}) == 1


def join(plans: Sequence[Plan]) -> tuple[Plan, tuple[Node, ...]]:
    """A joint plan with the first one's seed, name and columns, and a branch for each. Give it stages with `then`."""
    every = [plan.reader.options for plan in plans]
    options = attrs.evolve(
        max(every, key=lambda each: each.workers),
        seed=every[0].seed,
        name=every[0].name,
        shard=Shard(0, 1),
        logical_workers=max(each.logical_workers or 0 for each in every) or None,
        fixed_epoch=None if any(each.fixed_epoch is None for each in every) else every[0].fixed_epoch,
        backend="process" if any(each.backend == "process" for each in every) else every[0].backend,
    )
    branches: list[Node] = []
    parts: list[SourceCount] = []
    for which, (plan, own) in enumerate(zip(plans, every, strict=True)):
        root, shard = plan.root, own.shard
        if shard.world_size > 1:
            root = joins.Share((root,), shard.world_size, shard.rank, shard.uneven)
        counts = not plan.parts and own.fixed_epoch is None
        branches.append(joins.Branch((root,), which, own, options, 0 if counts else None))
        parts += [SourceCount(plan.reader.tracker)] if counts else plan.parts
    # Unless the options say otherwise, `then` looks for network operators in all the code.
    reader = Reader(plans[0].reader.spec, attrs.evolve(options, workers=0))
    code = tuple(each for plan in plans for each in plan.code)
    joint = Plan(reader, plans[0].names, code, tuple(parts), any(plan.must_not_fork for plan in plans))
    joint = joint.then(joint.root, workers=options.workers or None)
    return attrs.evolve(joint, reader=joint.reader.view(workers=options.workers)), tuple(branches)
