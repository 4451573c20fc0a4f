"""Lend a framework's generator to the sample that draws from it.

Such a generator belongs to the whole process, and the model draws from it too. It cannot be made private as numpy's
can, and seeding it for every sample would slow down the many samples that never use it.

So each framework's table reports every draw and every seeding call here. At a sample's first one the generator goes
on loan: the program's state is saved, and the generator is seeded from the sample's scope, unless the sample seeds
it itself. The state is put back when the job ends.

The invariant: a generator is on loan only during a job, and only while the program's own thread waits for that job.
Where that cannot be had, the draw warns.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextvars import Context
from threading import get_ident
from typing import Any, NamedTuple, TypeVar

import attrs

from reprodata import keys, registry
from reprodata.errors import warn
from reprodata.patching.callers import internally
from reprodata.patching.imports import when_imported
from reprodata.scope import children
from reprodata.scope.context import InnerScope, Scope, StageContext, alone, current, enclosing
from reprodata.scope.process_wide.generator import ProcessGenerator, small_seed
from reprodata.seed import tag

T = TypeVar("T")


class Gate(NamedTuple):
    """Switches a framework's reports on or off for this thread, where they would slow down the model."""

    is_open: Callable[[], bool]
    set_open: Callable[[bool], None]


@attrs.define(eq=False)
class _Loan:
    generator: ProcessGenerator
    seeder: object  # whose job ends it
    thread: int
    saved: Any  # the state to put back
    sample: Scope | None = None  # whose state the generator has now
    self_seeded: bool = False


_loans: list[_Loan] = []
_gate: Gate | None = None  # PyTorch's is the only one


class FrameworkSeeder:
    """Covers the process-wide generators for the jobs of one reader. `functions` are its `reseed=`."""

    def __init__(self, functions: Sequence[Callable[[int], object]], drop_in: str | None) -> None:
        self.functions = functions
        self.per_sample = bool(functions)  # whether to call begin_sample
        # A reader that reseeds has said itself how its process-wide generators are seeded.
        self.drop_in = None if functions else drop_in
        watch_frameworks()

    def begin_sample(self, scope: Scope) -> None:
        """Apply `reseed=` to the sample whose scope is current. The seeds come from `scope`."""
        if not alone():
            warn(
                "reseed= is not safe on a background thread, where it would disturb the model, and was not "
                'applied. Give this reader workers=1 and backend="process".'
            )
            return
        sample = (current.get() or scope).sample
        # A method of torch.default_generator reports nothing, but leaves a trace.
        traces = {_loan(each, self): each.last_seed() for each in _leaving_traces}
        with _apart(sample):  # MindSpore's set_seed also seeds numpy and `random`
            for number, function in enumerate(self.functions):
                function(small_seed(scope.keyed(scope.path()) + tag(keys.Stream.RESEED, number)))
        for loan, before in traces.items():
            if loan.generator.last_seed() != before:
                _hand_to(loan, sample, self_seeded=True)

    def run(self, context: Context, function: Callable[..., T], *args: Any) -> T:
        """`context.run(function, *args)` as one job, which leaves the process-wide generators as they were."""
        was_open = _gate is not None and (_gate.is_open() or _gate.set_open(True))
        try:
            return context.run(function, *args)
        finally:
            if _loans:
                self._end_loans()
            if _gate is not None and not was_open:
                _gate.set_open(False)

    def _end_loans(self) -> None:
        for loan in [loan for loan in _loans if loan.seeder is self and loan.thread == get_ident()]:
            generator, sample = loan.generator, loan.sample
            # A stream that seeded the generator goes on from there with its next sample.
            if sample and sample.index is None and loan.self_seeded and obeys_seeding(generator, sample):
                sample.streams[generator] = internally(generator.get_state)
            internally(generator.set_state, loan.saved)
            _loans.remove(loan)


# What the tables report.


def before_draw(generator: ProcessGenerator) -> None:
    """Call this before `generator` is drawn from or its state is read, on any thread and in any scope or none."""
    if (scope := _borrower(generator)) is None:
        return
    loan, sample = _loan(generator, scope.stage.seeder), scope.sample
    if loan.sample is not sample:
        if self_seeded := generator in sample.streams:
            internally(generator.set_state, sample.streams[generator])
        else:
            internally(generator.seed, generator.seed_of(scope.next_path(generator.word)))
        _hand_to(loan, sample, self_seeded=self_seeded)


def before_possible_draw(generator: ProcessGenerator) -> None:
    """Call this before code that may draw, and mostly does not. So it gets no warning where it cannot be covered."""
    if (scope := enclosing()) is not None and alone():
        with scope.stage.not_counting():
            before_draw(generator)


def before_seeding(generator: ProcessGenerator) -> None:
    """Call this before `generator` is seeded or its state is set."""
    if (scope := _borrower(generator)) is not None:
        _hand_to(_loan(generator, scope.stage.seeder), scope.sample, self_seeded=True)


def has_seeded(generator: ProcessGenerator, scope: Scope) -> bool:
    """Whether the sample of `scope` has seeded `generator` itself, or `reseed=` has for it."""
    sample = scope.sample
    return generator in sample.streams or any(
        loan.generator is generator and loan.sample is sample and loan.self_seeded for loan in _loans
    )


def obeys_seeding(generator: ProcessGenerator, scope: Scope) -> bool:
    """Whether a seeding by the sample's own code lasts. Behind a drop-in with its own seed, fixed data says no."""
    return scope.stage.keys is not None or drop_in_of(scope) != generator.framework


def drop_in_of(scope: Scope) -> str | None:
    """The framework whose loader the scope's reader stands in for, unless that reader has a `reseed=`."""
    seeder = scope.stage.seeder
    return seeder.drop_in if isinstance(seeder, FrameworkSeeder) else None


def add_gate(gate: Gate) -> None:
    """Have `gate` open during each job, and on each thread that a job starts."""
    global _gate
    _gate = gate
    children.on_reader_thread.append(functools.partial(gate.set_open, True))
    gate.set_open(enclosing() is not None)


def _borrower(generator: ProcessGenerator) -> Scope | None:
    """The current scope, if it is a sample's and may have the generator."""
    scope = enclosing()
    if scope is not None and not alone():
        warn(
            f"A reader uses {generator.title} on a background thread. The model shares that generator, so neither "
            "can be repeated. Use worker processes, or pass use_multiprocess=True to from_generator."
        )
        return None
    if _loans and any(loan.generator is generator and loan.thread != get_ident() for loan in tuple(_loans)):
        warn(
            f"A reader and another thread use {generator.title} at the same time, so neither can be repeated. "
            "Give the reader worker processes."
        )
        return None
    return scope


def _loan(generator: ProcessGenerator, seeder: object) -> _Loan:
    for loan in tuple(_loans):
        if loan.generator is generator and loan.seeder is seeder:
            return loan
    _loans.append(loan := _Loan(generator, seeder, get_ident(), internally(generator.get_state)))
    return loan


def _hand_to(loan: _Loan, sample: Scope, *, self_seeded: bool) -> None:
    sample.used = True
    loan.sample, loan.self_seeded = sample, self_seeded


@contextlib.contextmanager
def _apart(sample: Scope | None = None) -> Iterator[None]:
    """A block whose draws from numpy and `random` move no stream that is in use."""
    token = current.set(InnerScope(b"", sample) if sample else Scope(b"", None, StageContext()))
    try:
        yield
    finally:
        current.reset(token)


# Getting the tables to report.

_watched: set[str] = set()
_leaving_traces: list[ProcessGenerator] = []


def watch_frameworks() -> None:
    """From now on, hear of each use of a framework's generator, also of one that is imported later."""
    _await_imports()
    for name in registry.imported():  # in case another import hook went ahead of ours
        _watch(name)


def _watch(name: str) -> None:
    table = registry.generators(name)
    if name not in _watched:
        _watched.add(name)
        table.watch()
        _leaving_traces.extend(each for each in table.GENERATORS if each.last_seed() is not None)


@functools.cache
def _await_imports() -> None:
    def shield() -> contextlib.AbstractContextManager[None]:
        # What an import draws would shift only the sample that happens to come first in each worker.
        return contextlib.nullcontext() if enclosing() is None else _apart()

    for name in registry.NAMES:
        when_imported(name, lambda module: _watch(module.__name__), around=shield)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forget_other_threads)


def _forget_other_threads() -> None:
    _loans[:] = [loan for loan in _loans if loan.thread == get_ident()]
