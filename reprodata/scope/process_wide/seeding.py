"""Give a sample its own stream of a framework's generator, and restore the program's afterwards.

Such a generator belongs to the whole process, and the model draws from it too. It cannot be made private as numpy's
can, and seeding it for every sample would slow down the many samples that never use it.

So each framework's `generators.py` reports every draw and every seeding call here. At a job's first one, the
generator is overridden: the program's state is saved, and the generator is seeded from the sample's scope, unless the
sample seeds it itself. The saved state is restored when the job ends.

The invariant: a generator is overridden only during a job, and only while the program's own thread waits for that
job. Where that cannot be had, the draw warns.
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
class _Override:
    generator: ProcessGenerator
    # The FrameworkSeeder whose job ends the override.
    seeder: object
    thread: int
    # The program's state, to be restored.
    saved: Any
    # The sample whose stream the generator has now.
    sample: Scope | None = None
    self_seeded: bool = False


_overrides: list[_Override] = []
# Only PyTorch has a gate.
_gate: Gate | None = None


class FrameworkSeeder:
    """Covers the process-wide generators for the jobs of one reader. `functions` are its `reseed=`."""

    def __init__(self, functions: Sequence[Callable[[int], object]], managed: frozenset[str]) -> None:
        self.functions = functions
        # Whether `begin_sample` has to be called.
        self.per_sample = bool(functions)
        # A reader that reseeds has said itself how its process-wide generators are seeded.
        self.managed = frozenset() if functions else managed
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
        # The methods of torch.default_generator cannot be intercepted, so compare its seed before and after.
        last_seeds = {_override(each, self): each.last_seed() for each in _seeded_unseen}
        # MindSpore's set_seed also seeds numpy and `random`.
        with _throwaway_streams(sample):
            for number, function in enumerate(self.functions):
                function(small_seed(scope.keyed(scope.path()) + tag(keys.Stream.RESEED, number)))
        for override, before in last_seeds.items():
            if override.generator.last_seed() != before:
                _hand_to(override, sample, self_seeded=True)

    def run(self, context: Context, function: Callable[..., T], *args: Any) -> T:
        """`context.run(function, *args)` as one job, which leaves the process-wide generators as they were."""
        was_open = _gate is not None and (_gate.is_open() or _gate.set_open(True))
        try:
            return context.run(function, *args)
        finally:
            if _overrides:
                self._end_overrides()
            if _gate is not None and not was_open:
                _gate.set_open(False)

    def _end_overrides(self) -> None:
        for override in [
            override for override in _overrides if override.seeder is self and override.thread == get_ident()
        ]:
            generator, sample = override.generator, override.sample
            # A stream that seeded the generator goes on from there with its next sample.
            if sample and sample.index is None and override.self_seeded and obeys_seeding(generator, sample):
                sample.streams[generator] = internally(generator.get_state)
            internally(generator.set_state, override.saved)
            _overrides.remove(override)


# The calls by which a framework's `generators.py` reports.


def before_draw(generator: ProcessGenerator) -> None:
    """Call this before `generator` is drawn from or its state is read, on any thread and in any scope or none."""
    if (scope := _overriding_scope(generator)) is None:
        return
    override, sample = _override(generator, scope.stage.seeder), scope.sample
    scope.stage.frameworks.add(generator.framework)
    if override.sample is not sample:
        if self_seeded := generator in sample.streams:
            internally(generator.set_state, sample.streams[generator])
        else:
            internally(generator.seed, generator.seed_of(scope.next_path(generator.word)))
        _hand_to(override, sample, self_seeded=self_seeded)


def before_possible_draw(generator: ProcessGenerator) -> None:
    """Call this before code that may draw but mostly does not. It gives no warning where it cannot be covered."""
    if (scope := enclosing()) is not None and alone():
        with scope.stage.not_counting():
            before_draw(generator)


def before_seeding(generator: ProcessGenerator) -> None:
    """Call this before `generator` is seeded or its state is set."""
    if (scope := _overriding_scope(generator)) is not None:
        _hand_to(_override(generator, scope.stage.seeder), scope.sample, self_seeded=True)


def has_seeded(generator: ProcessGenerator, scope: Scope) -> bool:
    """Return True if the sample of `scope` has seeded `generator` itself, or `reseed=` has done so for it."""
    sample = scope.sample
    return generator in sample.streams or any(
        override.generator is generator and override.sample is sample and override.self_seeded
        for override in _overrides
    )


def obeys_seeding(generator: ProcessGenerator, scope: Scope) -> bool:
    """Return True if a seeding by the sample's own code takes effect.

    Behind a drop-in with its own seed it does not, since that loader's data is a stored format.
    """
    return scope.stage.keys is not None or generator.word not in managed_in(scope)


def managed_in(scope: Scope) -> frozenset[str]:
    """Return the `WorkerSpec.managed` of the scope's reader, or nothing if that reader has a `reseed=`."""
    seeder = scope.stage.seeder
    return seeder.managed if isinstance(seeder, FrameworkSeeder) else frozenset()


def add_gate(gate: Gate) -> None:
    """Have `gate` open during each job, and on each thread that a job starts."""
    global _gate
    _gate = gate
    children.on_reader_thread.append(functools.partial(gate.set_open, True))
    gate.set_open(enclosing() is not None)


def _overriding_scope(generator: ProcessGenerator) -> Scope | None:
    """Return the current scope if its sample may override the generator. If it may not, warn and return None."""
    scope = enclosing()
    if scope is not None and not alone():
        warn(
            f"A reader uses {generator.title} on a background thread. The model shares that generator, so neither "
            "can be repeated. Use worker processes, or pass use_multiprocess=True to from_generator."
        )
        return None
    if _overrides and any(
        override.generator is generator and override.thread != get_ident() for override in tuple(_overrides)
    ):
        warn(
            f"A reader and another thread use {generator.title} at the same time, so neither can be repeated. "
            "Give the reader worker processes."
        )
        return None
    return scope


def _override(generator: ProcessGenerator, seeder: object) -> _Override:
    for override in tuple(_overrides):
        if override.generator is generator and override.seeder is seeder:
            return override
    _overrides.append(override := _Override(generator, seeder, get_ident(), internally(generator.get_state)))
    return override


def _hand_to(override: _Override, sample: Scope, *, self_seeded: bool) -> None:
    sample.used = True
    override.sample = sample
    override.self_seeded = self_seeded


@contextlib.contextmanager
def _throwaway_streams(sample: Scope | None = None) -> Iterator[None]:
    """Keep the block's draws from numpy and `random` from moving any stream that is in use."""
    token = current.set(InnerScope(b"", sample) if sample else Scope(b"", None, StageContext()))
    try:
        yield
    finally:
        current.reset(token)


# Installing those calls.

_watched: set[str] = set()
_seeded_unseen: list[ProcessGenerator] = []


def watch_frameworks() -> None:
    """From now on, intercept each use of a framework's generator, also of one that is imported later."""
    _await_imports()
    # Another import hook may have gone ahead of ours.
    for name in registry.imported():
        _watch(name)


def _watch(name: str) -> None:
    module = registry.generators(name)
    if name not in _watched:
        _watched.add(name)
        module.watch()
        _seeded_unseen.extend(each for each in module.GENERATORS if each.last_seed() is not None)


@functools.cache
def _await_imports() -> None:
    def shield() -> contextlib.AbstractContextManager[None]:
        # What an import draws would shift only the sample that happens to come first in each worker.
        return contextlib.nullcontext() if enclosing() is None else _throwaway_streams()

    for name in registry.NAMES:
        when_imported(name, lambda module: _watch(module.__name__), around=shield)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_forget_other_threads)


def _forget_other_threads() -> None:
    _overrides[:] = [override for override in _overrides if override.thread == get_ident()]
