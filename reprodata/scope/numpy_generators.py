"""Make a numpy Generator or RandomState follow scopes, in place. The global one is the first of them.

The program may hold the generator, its bound methods and its bit generator under any names, so none of them is
replaced. Only their lock is: it becomes a Switch. The few methods of a bit generator that take no lock are wrapped on
its class, so that they take it after all.

The invariant: outside a scope every object keeps its identity, its type and the numbers that it gives.
"""

import contextlib
import functools
import gc
import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from reprodata import keys
from reprodata.errors import UsageError
from reprodata.scope import observing, private, twins
from reprodata.scope.context import current
from reprodata.scope.private import Drawer, bits_of
from reprodata.scope.switch import Switch, state_calls_take_the_lock, survive_forks, switch_class
from reprodata.seed import LEGACY, Entropy, tag

GLOBAL = private.NUMPY_GLOBAL


def follow(generator: Drawer) -> Switch:
    """Give `generator`, and all that shares its bits, a Switch for a lock. Returns that."""
    bits = bits_of(generator)
    if not isinstance(bits.lock, Switch):
        shared = sys.getrefcount(bits) > 3  # the generator, `bits` and the argument
        _give_switch(bits, _drawers_from(bits) if shared else [], generator)
    switch: Any = bits.lock
    return switch  # type: ignore[no-any-return]


def _drawers_from(bits: np.random.BitGenerator) -> list[Drawer]:
    holders = gc.get_referrers(bits, bits.lock)
    if gc.get_freeze_count() and not any(each is bits for each in holders):  # gc.freeze() has hidden them
        gc.unfreeze()
        holders = gc.get_referrers(bits)
        gc.freeze()
    return [each for each in holders if issubclass(type(each), Drawer)]


def _give_switch(bits: np.random.BitGenerator, others: list[Drawer], generator: Drawer) -> None:
    survive_forks()
    state, stock_lock = _wrap_class(type(bits)), bits.lock
    with _held(stock_lock):
        if isinstance(stock_lock, Switch) or bits.lock is not stock_lock:  # another thread was quicker
            return
        switch = observing.switch_class(switch_class(bits), stock_lock)(bits, state)
        switch.acquire()
        for drawer in (*others, generator):
            private.set_lock(drawer, switch)
            if isinstance(drawer, np.random.RandomState):
                switch.carry_normal_of(drawer)
        private.set_lock(bits, switch)
    try:
        if threading.active_count() > 1:
            # A thread that was queueing for the old lock will draw once without the new one. Let it, first.
            time.sleep(0.001)
            with _held(stock_lock):
                switch.carry_normal_of(switch.normal_owner)  # that draw may have left another
    finally:
        switch.release()


@contextlib.contextmanager
def _held(lock: Any) -> Iterator[None]:
    """`with lock:`, which a Switch or an observer would take for a draw."""
    lock.acquire()
    try:
        yield
    finally:
        lock.release()


# What bypasses the lock.


class _State(property):
    """A bit generator's `state`, read and written under its Switch if it has one."""

    def __init__(self, stock: Any) -> None:
        super().__init__(_under_switch(stock.__get__), _under_switch(stock.__set__, _after_set_state))
        self.stock, self.__doc__ = stock, stock.__doc__


def _after_set_state(switch: Switch, state: object) -> None:
    if isinstance(state, dict) and "has_gauss" in state:  # from RandomState.set_state
        switch.set_normal(state["has_gauss"], state.get("gauss", 0.0))


def _under_switch(stock: Callable[..., Any], after: Callable[..., None] | None = None) -> Callable[..., Any]:
    """With `after`, the method is one that starts another stream."""

    @functools.wraps(stock)
    def call(bits: np.random.BitGenerator, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(switch := bits.lock, Switch):
            return stock(bits, *args, **kwargs)
        with switch:
            result = stock(bits, *args, **kwargs)
            if after is not None:
                after(switch, *args, *kwargs.values())
                if switch.store is switch.outside:
                    twins.note_seeding(switch, switch.save)
            return result

    return call


def _spawning_by_scope(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def spawn(self: Any, n_children: int) -> Any:
        scope, switch = current.get(), self.lock
        if scope is None or not isinstance(switch, Switch) or not (label := switch.label_in(scope)):
            return stock(self, n_children)
        return [type(self)(Entropy(scope.next_path(keys.Stream.SPAWN, label))) for _ in range(n_children)]

    return spawn


_WRAPPERS: dict[str, Callable[[Any], object]] = {
    "state": _State,
    "_legacy_seeding": lambda stock: _under_switch(stock, lambda switch, _: switch.set_normal()),
    "advance": lambda stock: _under_switch(stock, lambda switch, _: None),
    "spawn": _spawning_by_scope,
    # numba asks for the state's address at each call, and then draws with no lock.
    **dict.fromkeys(
        ["ctypes", "cffi"], lambda stock: property(_under_switch(stock.__get__), doc=stock.__doc__)
    ),
}
_wrapped: set[tuple[type, str]] = set()


def _wrap_class(kind: type) -> object:
    """Wrap those methods where `kind` gets them from. Returns its own descriptor of `state`."""
    for name, wrap in _WRAPPERS.items():
        home = next((base for base in kind.__mro__ if name in vars(base)), None)
        if home is not None and (home, name) not in _wrapped:
            _wrapped.add((home, name))
            private.set_on_class(home, name, wrap(vars(home)[name]))
    return inspect.getattr_static(kind, "state").stock


# The generators that every scope has.


def follow_global() -> None:
    """Make `np.random.*` follow scopes, also after the program has given it another bit generator."""
    if getattr(bits_of(GLOBAL).lock, "label", None) is not LEGACY:
        switch = follow(GLOBAL)
        with _held(switch):
            if switch.normal_owner is not GLOBAL:
                switch.carry_normal_of(GLOBAL)
            switch.label = LEGACY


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
        with bits_of(GLOBAL).lock:
            return function(*args, **kwargs)

    call.__module__, call.__qualname__ = "numpy.random", call.__name__  # pickles by name
    return call


def patch() -> None:
    """Keep up with `set_bit_generator`, and on older numpy make the state functions atomic."""
    module: Any = np.random
    set_bit_generator = module.set_bit_generator

    @functools.wraps(set_bit_generator)
    def set_and_follow(bitgen: np.random.BitGenerator) -> None:
        if current.get() is not None:
            raise UsageError(
                "A scope cannot keep np.random.set_bit_generator private. Use np.random.seed here."
            )
        switch = follow(GLOBAL)
        with switch:  # loads the program's own state, which the bits take with them
            set_bit_generator(bitgen)
            switch.label = None
            switch.carry_normal_of(None)
        follow_global()

    set_and_follow.__module__ = "numpy.random"
    module.set_bit_generator = set_and_follow
    if not state_calls_take_the_lock():
        for name in ("seed", "get_state", "set_state"):
            setattr(np.random, name, _locked(getattr(np.random, name)))
