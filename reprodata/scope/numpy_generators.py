"""Make a numpy Generator or RandomState follow scopes, in place. The global one is the first of them.

The program may hold the generator, its bound methods and its bit generator under any names, so none of them is
replaced. Only their lock is: it becomes a Switch. The few methods of a bit generator that take no lock are wrapped on
its class, so that they take it after all.

The invariant: outside a scope every object keeps its identity, its type and the numbers that it gives.
"""

import functools
import inspect
import os
from collections.abc import Callable
from contextvars import Context
from typing import Any

import numpy as np

from reprodata import keys
from reprodata.errors import UsageError
from reprodata.patching.cpython import set_on_class
from reprodata.scope import observing, private, twins
from reprodata.scope.context import current
from reprodata.scope.locks import holding, replace_lock
from reprodata.scope.private import Drawer, bits_of
from reprodata.scope.switch import Switch, state_calls_take_the_lock, switch_class, unlock_switches
from reprodata.seed import LEGACY, Entropy, tag

GLOBAL = private.NUMPY_GLOBAL
_replacing = private.RLock()  # held while a bit generator gets its Switch


def follow(generator: Drawer, *siblings: Drawer) -> Switch:
    """Give `generator`, and all that shares its bits, a Switch for a lock. Returns that.

    Naming the `siblings` that share them only saves a search.
    """
    bits = bits_of(generator)
    with _replacing:
        if not isinstance(bits.lock, Switch):
            _survive_forks()
            make = functools.partial(_new_switch, bits, observing.watcher_of(bits.lock))
            replace_lock(bits, [*siblings, generator], make)
        switch: Any = bits.lock
        # A RandomState may have been made from bits that had their Switch already.
        if switch.normal_owner is None and isinstance(generator, np.random.RandomState):
            with holding(switch):
                Context().run(switch.follow, None)
                switch.carry_normal_of(generator)
    return switch  # type: ignore[no-any-return]


def _new_switch(
    bits: np.random.BitGenerator, watcher: observing.Watcher | None, drawers: list[Drawer]
) -> Switch:
    kind: Any = switch_class(bits)
    state = _wrap_class(type(bits))
    switch: Switch = kind(bits, state) if watcher is None else observing.reporting(kind)(bits, state, watcher)
    for drawer in drawers:
        if isinstance(drawer, np.random.RandomState):
            switch.carry_normal_of(drawer)
    return switch


@functools.cache
def _survive_forks() -> None:
    """A child inherits locks that other threads held, but not the threads that would release them."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=unlock_switches)
        os.register_at_fork(after_in_child=functools.partial(private.unlock_in_child, _replacing))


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
        paths = [scope.next_below(tag(keys.Stream.SPAWN, label)) for _ in range(n_children)]
        return [type(self)(Entropy(scope.keyed(path, label))) for path in paths]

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
            set_on_class(home, name, wrap(vars(home)[name]))
    state = inspect.getattr_static(kind, "state")
    # `reprodata run` puts a property of its own above or beneath ours.
    while hasattr(state, "stock"):
        state = state.stock
    return state


# The generators that every scope has.


def follow_global() -> None:
    """Make `np.random.*` follow scopes, also after the program has given it another bit generator."""
    if getattr(bits_of(GLOBAL).lock, "label", None) is not LEGACY:
        switch = follow(GLOBAL)
        with holding(switch):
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
