"""Make a numpy Generator or RandomState follow scopes, in place. The global one is the first of them."""

import functools
import gc
import sys
import threading
import time
from collections.abc import Callable
from contextvars import Context
from typing import Any

import numpy as np

from reprodata import keys
from reprodata.errors import UsageError, warn
from reprodata.scope import switch as switches
from reprodata.scope.context import current
from reprodata.scope.switch import Switch
from reprodata.seed import LEGACY, Entropy, tag

Numpy = np.random.Generator | np.random.RandomState
GLOBAL: Any = np.random.mtrand._rand


class _Following:
    """Mixed into a bit generator's class, so that what bypasses the lock takes it after all."""

    lock: Any = None
    kind: Any

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.kind(*args, **kwargs)  # jumped() and spawn() make ordinary generators

    @property
    def state(self) -> Any:
        with self.lock:
            return self.kind.state.__get__(self)

    @state.setter
    def state(self, state: Any) -> None:
        with self.lock:
            self.kind.state.__set__(self, state)
            if isinstance(state, dict) and "has_gauss" in state:
                self.lock.set_normal(state["has_gauss"], state.get("gauss", 0.0))

    def _legacy_seeding(self, seed: Any) -> None:
        with self.lock:
            self.kind._legacy_seeding(self, seed)
            self.lock.set_normal()

    def random_raw(self, *args: Any, **kwargs: Any) -> Any:
        with self.lock:
            return self.kind.random_raw(self, *args, **kwargs)

    def spawn(self, n_children: int) -> Any:
        scope = current.get()
        label = scope and (self.lock.label or scope.stage.held.get(id(self.lock)))
        if scope is None or not label:
            return self.kind.spawn(self, n_children)
        return [self.kind(Entropy(scope.next_path(keys.Stream.SPAWN, label))) for _ in range(n_children)]

    def __reduce__(self) -> Any:
        return _clone(self, self.kind).__reduce__()


@functools.cache
def _following(kind: Any) -> Any:
    return type(kind.__name__, (_Following, kind), {"kind": kind})  # numpy checks the name in set_state


def _clone(bits: Any, cls: Any) -> Any:
    kind = getattr(cls, "kind", cls)
    clone = kind.__new__(cls)
    kind.__init__(clone, bits._seed_seq or 0)
    if bits._seed_seq is None and isinstance(clone, np.random.MT19937):
        kind._legacy_seeding(clone, 0)  # forgets the seed sequence, as the original has
    kind.state.__set__(clone, bits.state)
    return clone


def follow(generator: Any) -> Switch:
    """Rebind `generator` to a bit generator that follows scopes, and return that one's lock."""
    if not isinstance(generator._bit_generator, _Following):
        Context().run(_rebind, generator)
    lock: Switch = generator._bit_generator.lock
    return lock


def _rebind(generator: Any) -> None:
    old, kind = generator._bit_generator, generator._bit_generator.__class__
    users = [generator]
    if sys.getrefcount(old) > 3:  # others that draw from these bits must go on sharing them
        users += [user for user in gc.get_referrers(old) if isinstance(user, Numpy) and user is not generator]
    lock_class = Switch
    if issubclass(kind, np.random.MT19937):
        careful = not switches.state_calls_take_the_lock()
        lock_class = switches.EarlyWriteSwitch if careful else switches.TwisterSwitch
    with old.lock:
        if generator._bit_generator is not old:  # another thread was quicker
            return
        bits = _clone(old, _following(kind))
        bits.lock = lock = lock_class(bits, kind)
        lock.acquire()
        for user in users:
            if isinstance(user, np.random.RandomState):
                lock.carry_normal_of(user)
            normal = lock.normal.tobytes()
            (
                np.random.RandomState if isinstance(user, np.random.RandomState) else np.random.Generator
            ).__init__(user, bits)
            lock.normal[:] = normal
    try:
        if threading.active_count() > 1:
            # A thread that was queueing for the old lock will draw once without the new one. Let it, first.
            time.sleep(0.001)
            with old.lock:
                pass
    finally:
        lock.__exit__(None, None, None)


def follow_global() -> None:
    """Make `np.random.*` follow scopes, also after the program has given it another bit generator."""
    if not isinstance(GLOBAL._bit_generator, _Following) or GLOBAL._bit_generator.lock.label != LEGACY:
        lock = follow(GLOBAL)
        lock.label = LEGACY
        if lock.kind is not np.random.MT19937:
            warn(
                f"np.random runs on {lock.kind.__name__}, so scopes give other numbers than with numpy's "
                "default. Call np.random.set_bit_generator in every process and run, or in none."
            )


@functools.cache
def scoped_random_state() -> np.random.RandomState:
    """The RandomState for `random_state` parameters. A new one for each sample would take 150 µs."""
    generator = np.random.RandomState(0)
    follow(generator).label = tag(keys.Stream.RANDOM_STATE)
    return generator


def _locked(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        follow_global()
        with GLOBAL._bit_generator.lock:
            return function(*args, **kwargs)

    call.__module__, call.__qualname__ = "numpy.random", call.__name__  # pickles by name
    return call


def patch() -> None:
    switches.survive_forks()
    module: Any = np.random
    set_bit_generator = module.set_bit_generator

    @functools.wraps(set_bit_generator)
    def set_and_follow(bitgen: Any) -> None:
        if current.get() is not None:
            raise UsageError(
                "A scope cannot keep np.random.set_bit_generator private. Use np.random.seed here."
            )
        set_bit_generator(bitgen)
        follow_global()

    module.set_bit_generator = set_and_follow
    if not switches.state_calls_take_the_lock():
        for name in ("seed", "get_state", "set_state"):
            setattr(np.random, name, _locked(getattr(np.random, name)))
