"""Make a `random.Random` follow scopes, in place. The module's hidden instance is the first of them."""

import _random
import contextlib
import functools
import gc
import random
import types
from typing import Any

from reprodata.scope.context import current
from reprodata.scope.entropy import entropy
from reprodata.seed import PYTHON, integer

GLOBAL: random.Random = random._inst
_Core: Any = _random.Random


class _Stream(_random.Random):
    gauss_next = None


def _stream(generator: Any) -> Any:
    """The object whose state `generator` draws from here: a scope's stream, or itself."""
    scope = current.get()
    if scope is None:
        return generator
    stream = scope.streams.get(id(generator))
    if stream is None:
        label = PYTHON if generator is GLOBAL else scope.stage.held.get(id(generator))
        if label is None:
            return generator
        stream = scope.streams[id(generator)] = _Stream(integer(scope.path() + label, 256))
    return stream


class _Following(_random.Random):
    """Sits below random.Random in the MRO, so that methods bound earlier reach it through super()."""

    __slots__ = ()

    def random(self) -> Any:
        return _Core.random(_stream(self))

    def getrandbits(self, k: int, /) -> Any:
        return _Core.getrandbits(_stream(self), k)

    def seed(self, a: Any = None, /) -> None:
        _Core.seed(_stream(self), entropy(256) if a is None else a)

    def getstate(self) -> Any:
        return _Core.getstate(_stream(self))

    def setstate(self, state: Any, /) -> None:
        _Core.setstate(_stream(self), state)

    @property
    def gauss_next(self) -> Any:
        return vars(_stream(self)).get("gauss_next")

    @gauss_next.setter
    def gauss_next(self, value: float | None) -> None:
        vars(_stream(self))["gauss_next"] = value


@functools.cache
def _following(kind: Any) -> Any:
    def reduce(self: Any) -> Any:  # a copy is an ordinary generator
        make, *rest = kind.__reduce__(self)
        return kind if make is type(self) else make, *rest

    return type(kind.__name__, (kind, _Following), {"__reduce__": reduce, "__module__": kind.__module__})


def follow(generator: Any) -> None:
    if not isinstance(generator, _Following):
        generator.__class__ = _following(generator.__class__)


def rebind(method: Any) -> None:
    """Replace a saved `generator.random` or `.getrandbits` wherever it is stored.

    These two are bound C functions, which no change of class reaches.
    """
    _replace(method, getattr(method.__self__, method.__name__))


def _replace(old: object, new: object) -> None:
    wanted = id(old)  # a closure over `old` would itself be found and changed
    holder: Any
    for holder in gc.get_referrers(old):
        if isinstance(holder, dict):
            # A class caches its attributes, so it has to hear of the change.
            classes = gc.get_referrers(holder) if "__module__" in holder else ()
            for name in [name for name, value in list(holder.items()) if id(value) == wanted]:
                holder[name] = new
                for cls in classes:
                    if isinstance(cls, type):
                        setattr(cls, name, new)
        elif isinstance(holder, list):
            holder[:] = [new if id(item) == wanted else item for item in holder]
        elif isinstance(holder, types.CellType):
            holder.cell_contents = new
        elif isinstance(holder, functools.partial):
            function, args = (new if id(part) == wanted else part for part in (holder.func, holder.args))
            holder.__setstate__((function, args, holder.keywords, vars(holder)))  # type: ignore[attr-defined]
        elif isinstance(holder, types.FunctionType) and holder.__defaults__ is old:
            holder.__defaults__ = new  # type: ignore[assignment]
        elif type(holder) is tuple and callable(old):
            _replace(holder, tuple(new if id(item) == wanted else item for item in holder))
        else:
            for name in (*getattr(holder, "__dict__", ()), *getattr(type(holder), "__slots__", ())):
                with contextlib.suppress(AttributeError):
                    if getattr(holder, name) is old:
                        object.__setattr__(holder, name, new)


def patch() -> None:
    follow(GLOBAL)
    for name in ("random", "getrandbits"):
        if isinstance(method := getattr(random, name), types.BuiltinMethodType):
            rebind(method)
            setattr(random, name, getattr(GLOBAL, name))
