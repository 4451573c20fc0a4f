"""Build the target's loader, and read it by the trial's plan."""

import datetime
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from reprodata.audit.messages import Script, Traits, TrialResult
from reprodata.audit.probe import draws, frameworks, stored, target, writes
from reprodata.audit.probe.batches import EpochDigests
from reprodata.audit.probe.process import TrialProcess
from reprodata.audit.probe.trace import user_globals

_END = object()
# How many batches the "break" plan reads before it leaves epoch 0.
_BEFORE_BREAK = 3


def read_factory(process: TrialProcess) -> TrialResult:
    """Import the target, build its loader and read that."""
    process.enter("being imported")
    assert not isinstance(process.spec.target, Script)
    thing = target.load(process.spec.target, process.spec.conditions)
    process.enter("building the loader")
    process.trace.building = True
    loader, arguments = target.build(thing, process.spec.conditions, process.trace)
    process.trace.building = False
    return Reading(process, loader, arguments).run()


class Reading:
    """The audit's own loop over a loader, which may be of any kind."""

    def __init__(self, process: TrialProcess, loader: Any, arguments: dict[str, int]) -> None:
        self.process, self.loader = process, loader
        self.spec, self.conditions, self.trace = process.spec, process.spec.conditions, process.trace
        self.result = TrialResult(arguments=arguments, traits=traits_of(loader))
        self._undo: writes.Undo | None = None

    def run(self) -> TrialResult:
        if self.conditions.alter:
            stored.alter(self.loader, self.conditions.alter)
        if self.conditions.writes is not None:
            writes.log_writes(self.trace, self.loader, self.conditions.writes)
        if self.conditions.undo is not None:
            self._undo = writes.Undo(self.loader, self.conditions.undo)
        if self.conditions.plan in ("forward", "backward", "twice"):
            self._read_by_index()
        else:
            self._read_epochs()
        return self.result

    def _read_epochs(self) -> None:
        plan, result = self.conditions.plan, self.result
        count = 1 if result.traits.one_epoch else self.conditions.epochs or self.spec.epochs
        snapshot = stored.Snapshot(self.loader) if self.conditions.watch else None
        rewind = self._rewinder(held=True) if plan in ("rewind", "break") else None
        first = None
        for number in range(count):
            if plan == "resume" and number == 0:
                result.epochs.append([])
                continue
            self.process.enter(f"starting epoch {number}")
            self.trace.epoch = number
            if rewind is not None:
                rewind()
            self._disturb()
            if result.traits.set_epoch:
                self.loader.set_epoch(number)
            limit = _BEFORE_BREAK if plan == "break" and number == 0 else self.spec.batches
            epoch = self._read(number, target.iterate(self.loader), limit)
            first = first or epoch
            if snapshot is not None and number == 0:
                result.changes = snapshot.changes()
        if snapshot is not None and first is not None:
            result.overwritten_later = first.overwritten()

    def _read_by_index(self) -> None:
        inner = frameworks.source(self.loader)
        dataset = self.loader if inner is None else inner
        self.trace.epoch = 0
        if not self.result.traits.indexed:
            self._read(0, target.iterate(dataset), self.spec.batches)
            return
        # A stock loader fixes the order in which its dataset's own generator is used.
        rewind = self._rewinder(held=inner is not None)
        indices = range(min(len(dataset), self.spec.batches))
        order = -1 if self.conditions.plan == "backward" else 1
        if self.conditions.plan == "twice":
            for index in indices[: len(indices) // 2]:
                dataset[index]
                self._after_sample()

        def samples() -> Iterator[object]:
            for index in indices[::order]:
                rewind()
                yield dataset[index]

        self._read(0, samples(), len(indices))
        self.result.epochs[0] = self.result.epochs[0][::order]

    def _read(self, number: int, batches: Iterator[object], limit: int) -> EpochDigests:
        epoch = EpochDigests(number, self.spec.folder.parent)
        for step in itertools.count():
            if step == limit:
                self.result.complete &= number > 0
                if self.result.traits.graph:
                    _abandoned.append(batches)
                break
            self.process.enter(f"reading epoch {number}, step {step}")
            if (batch := next(batches, _END)) is _END:
                break
            epoch.add(batch)
            self._after_sample()
            self._disturb()
        self.result.epochs.append(epoch.batches)
        if self.conditions.watch:
            self.result.overwritten += epoch.overwritten()
        return epoch

    def _after_sample(self) -> None:
        if self._undo is not None:
            self._undo.after_sample()

    def _rewinder(self, held: bool) -> Callable[[], None]:
        """Return a function that puts the global generators, and with `held` all others, back as they are now."""
        with self.trace.quiet():
            restore = draws.rewinder(held)

        def rewind() -> None:
            with self.trace.quiet():
                restore()
                frameworks.rewind()

        return rewind

    def _disturb(self) -> None:
        if self.conditions.disturb:
            with self.trace.quiet():
                np.random.random(3)
                random.getrandbits(96)
                frameworks.draw()


# Unfinished iterators of dataset graphs are kept here, since dropping one takes seconds.
_abandoned: list[object] = []


def traits_of(loader: object) -> Traits:
    """Return what can be told of a loader without reading it."""
    inner, hidden = frameworks.source(loader), frameworks.has_hidden_draws(loader)
    graphs = frameworks.graphs_of(loader)
    calendars = (datetime, datetime.datetime, datetime.date)
    return Traits(
        one_epoch=target.has_one_epoch(loader),
        set_epoch=callable(getattr(loader, "set_epoch", None)),
        indexed=target.is_sequence(loader if inner is None else inner),
        stock=inner is not None,
        graph=graphs is not None,
        reprodata=len(stored.roots(loader)) > 1,
        calendar=any(
            value is kind for space in user_globals() for value in space.values() for kind in calendars
        ),
        hidden_draws=hidden,
        hidden_entropy=hidden and graphs is not None and not graphs.is_seeded(),
    )
