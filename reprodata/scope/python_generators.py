"""Make a `random.Random` follow scopes, in place. The module's hidden instance is the first of them.

Python's generator takes no lock that could swap its state, as numpy's does. So the instance gets a subclass of its own
class, whose five primitive methods work on a separate generator for each scope. Everything else in `random` is built
on those.

The invariant: the instance's own state is only ever touched from outside a scope, or from one that has not adopted it.
"""

import _random
import functools
import random
import types
from typing import Any

from xxhash import xxh3_128_digest

from reprodata.scope import private, twins
from reprodata.scope.context import current
from reprodata.scope.entropy import entropy
from reprodata.scope.redirect import redirect_method
from reprodata.seed import PYTHON

GLOBAL = private.PYTHON_GLOBAL
_Core: Any = _random.Random
_core_random, _core_getrandbits, _current_scope = _Core.random, _Core.getrandbits, current.get


class _Stream(_random.Random):
    gauss_next = None


def _stream(generator: object) -> Any:
    """The object whose state `generator` draws from here: a scope's stream, or itself."""
    scope = _current_scope()
    if scope is None:
        return generator
    stream = scope.streams.get(id(generator))
    if stream is None:
        label = PYTHON if generator is GLOBAL else scope.stage.held.get(id(generator))
        if label is None:
            return generator
        # This is seed.integer(path, 256), without its loop.
        block = xxh3_128_digest(scope.keyed(scope.path() + label, label))
        stream = scope.streams[id(generator)] = _Stream(
            int.from_bytes(block + xxh3_128_digest(block), "little")
        )
    return stream


def own_state(generator: object) -> object:
    """The state that `generator` has outside any scope."""
    return _Core.getstate(generator)


class _Following(_random.Random):
    """Sits below random.Random in the MRO, so that methods bound earlier reach it through super()."""

    __slots__ = ()

    # These two are on the path of every draw, and so repeat the first lines of `_stream`.

    def random(self) -> Any:
        scope = _current_scope()
        return _core_random(self if scope is None else scope.streams.get(id(self)) or _stream(self))

    def getrandbits(self, k: int, /) -> Any:
        scope = _current_scope()
        return _core_getrandbits(self if scope is None else scope.streams.get(id(self)) or _stream(self), k)

    __invert__, __lshift__ = (
        random,
        getrandbits,
    )  # where `redirect_method` sends those that were bound earlier

    def seed(self, a: Any = None, /) -> None:
        self._restart(_Core.seed, entropy(256) if a is None else a)

    def getstate(self) -> Any:
        return _Core.getstate(_stream(self))

    def setstate(self, state: Any, /) -> None:
        self._restart(_Core.setstate, state)

    def _restart(self, method: Any, argument: object) -> None:
        method(stream := _stream(self), argument)
        if stream is self:
            twins.note_seeding(self, functools.partial(own_state, self))

    @property
    def gauss_next(self) -> Any:
        return vars(_stream(self)).get("gauss_next")

    @gauss_next.setter
    def gauss_next(self, value: float | None) -> None:
        vars(_stream(self))["gauss_next"] = value


@functools.cache
def _following(kind: Any) -> Any:
    def reduce(self: object) -> tuple[object, ...]:  # a copy is an ordinary generator
        make, *rest = kind.__reduce__(self)
        return kind if make is type(self) else make, *rest

    names = {name: getattr(kind, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(kind.__name__, (kind, _Following), {"__reduce__": reduce, **names})


def follow(generator: Any) -> None:
    """From now on `generator` draws from the stream of any scope that has a label for it."""
    if not isinstance(generator, _Following):
        generator.__class__ = _following(generator.__class__)


def follow_method(method: object) -> None:
    """The same for a saved `generator.random` or `.getrandbits`. No change of class reaches a bound C function."""
    if type(method) is types.BuiltinMethodType and method.__name__ in ("random", "getrandbits"):
        owner = method.__self__
        if issubclass(type(owner), random.Random) and not isinstance(owner, random.SystemRandom):
            follow(owner)
            redirect_method(method)


def patch() -> None:
    """Make the functions of `random` follow scopes, under whatever names they have been imported."""
    follow(GLOBAL)
    follow_method(random.random)
    follow_method(random.getrandbits)
