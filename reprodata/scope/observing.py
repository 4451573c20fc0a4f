"""Let a tool, such as the audit, see what is drawn outside any scope.

Scopes touch only the global generators and those that a reader holds. An observer needs every generator, so these
patches go further and cost more: each new bit generator gets a lock that reports to the observer, and
`random.Random` itself reports its draws. They work with or without the scopes' own, whichever come first.

The invariant: an observer is told of nothing that happens inside a scope. There is one at most, and it stays for good.
"""

import functools
import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from reprodata.patching.cpython import set_on_class
from reprodata.scope import private
from reprodata.scope.context import current
from reprodata.scope.switch import Switch

Watcher = AbstractContextManager[None]


class DrawObserver(Protocol):
    """Each method is called on the thread that draws."""

    def watch_bits(self, bits: np.random.BitGenerator) -> Watcher:
        """`bits` is being made. The result is entered for each use of it, under its lock."""

    def numpy_entropy(self, bits: int) -> int | None:
        """What an unseeded numpy generator starts from, or None for the system's entropy."""

    def numpy_seeding(self, function: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        """Call `function`, which is `np.random.seed` or `np.random.set_state`."""

    def python_draw(self, generator: random.Random, core: random.Random) -> None:
        """`generator` is about to draw. The methods of `core` work on its state unobserved."""

    def python_seed(self, generator: random.Random, seed: Any) -> Any:
        """`generator` is being seeded. Returns the seed to use."""


class _Reporting:
    """Mixed into a lock that has a `watcher`."""

    watcher: Watcher
    switching = False

    def follow(self, scope: object) -> None:
        self.switching = True  # a Switch's own reads and writes of the state are no draws
        try:
            super().follow(scope)  # type: ignore[misc]
        finally:
            self.switching = False

    def __enter__(self) -> None:
        super().__enter__()  # type: ignore[misc]
        if current.get() is None and not self.switching:
            self.watcher.__enter__()

    def __exit__(self, *error: Any) -> None:
        try:
            if current.get() is None and not self.switching:
                self.watcher.__exit__(*error)
        finally:
            super().__exit__(*error)  # type: ignore[misc]


class _ReportingLock(_Reporting, private.RLock):  # type: ignore[misc]
    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher


def watcher_of(lock: object) -> Watcher | None:
    """What a bit generator's lock reports to, if it does."""
    return lock.watcher if isinstance(lock, _Reporting) else None


@functools.cache
def reporting(kind: type[Switch]) -> Callable[[np.random.BitGenerator, Any, Watcher], Switch]:
    """A subclass of `kind` that takes a watcher as well, and reports to it."""

    def initialize(switch: Any, bits: np.random.BitGenerator, state: Any, watcher: Watcher) -> None:
        kind.__init__(switch, bits, state)
        switch.watcher = watcher

    return type(kind.__name__, (_Reporting, kind), {"__init__": initialize})


def observe(observer: DrawObserver) -> None:
    """Report to `observer` from now on. Of numpy's bit generators, only those made later are seen."""
    _observe_numpy(observer)
    _observe_python(observer)


def _observe_numpy(observer: DrawObserver) -> None:
    module: Any = np.random.bit_generator
    initialize, randbits = np.random.BitGenerator.__init__, module.randbits

    def observed_init(bits: np.random.BitGenerator, /, *args: Any, **kwargs: Any) -> None:
        initialize(bits, *args, **kwargs)
        private.set_lock(bits, _ReportingLock(observer.watch_bits(bits)))

    def observed_randbits(bits: int) -> Any:
        given = None if current.get() else observer.numpy_entropy(bits)
        return randbits(bits) if given is None else given

    def seeding(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> None:
            (function if current.get() else functools.partial(observer.numpy_seeding, function))(
                *args, **kwargs
            )

        call.__module__, call.__qualname__ = "numpy.random", function.__name__  # pickles by name
        return call

    # The offsets are found on a new bit generator, whose `__init__` is about to need them.
    private.lock_offsets()
    set_on_class(np.random.BitGenerator, "__init__", observed_init)
    module.randbits = observed_randbits
    np.random.seed, np.random.set_state = seeding(np.random.seed), seeding(np.random.set_state)


def _observe_python(observer: DrawObserver) -> None:
    seed = random.Random.seed

    def drawing(name: str) -> Callable[..., Any]:
        def draw(self: random.Random, *args: int) -> Any:
            core: Any = super(random.Random, self)  # a scope puts its own class below Random
            if current.get() is None:
                observer.python_draw(self, core)
            return getattr(core, name)(*args)

        draw.__name__ = name
        return draw

    @functools.wraps(seed)
    def observed_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, a if current.get() else observer.python_seed(self, a), version)

    for name, method in {
        "random": drawing("random"),
        "getrandbits": drawing("getrandbits"),
        "seed": observed_seed,
    }.items():
        setattr(random.Random, name, method)
        setattr(random, name, getattr(private.PYTHON_GLOBAL, name))
