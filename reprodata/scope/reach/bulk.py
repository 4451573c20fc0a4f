"""Prove quickly that a million records hold no instance of some classes.

The walk spends microseconds on each object, to name and order it. Here nothing is named, and the garbage collector's
own traversal lists what hundreds of objects refer to in one call. For a container or a plain instance that is all of
its members, and sometimes more. Functions and classes are few, and are opened as the walk opens them.

The invariant: False is a proof, and True is only a reason to walk. So every short cut here decides speed alone.
"""

import enum
import gc
import inspect
import itertools
import types
from collections.abc import Sequence
from typing import Any

from reprodata.scope.inner_loop import without_records
from reprodata.scope.reach.members import (
    Container,
    Members,
    is_opaque,
    members_of,
    package_of,
    stored_items,
    unwrapped,
)

Kinds = type | types.UnionType

_BATCH = 512  # so many objects stay in the processor's cache from one pass over them to the next
_STRIDE = 31  # a prime, so that a sample meets every field of equal records
FIRST = 8  # the items of a long container that are looked at in any case
_HUGE = 1024  # more than the attributes of an instance, whose `__dict__` looks like any other dict here
_CODE = (
    *(type, property, staticmethod, classmethod, types.GeneratorType),
    *(types.FunctionType, types.MethodType, types.BuiltinMethodType),
)


class _Role(enum.Enum):
    DATA = enum.auto()  # the garbage collector knows its members
    CODE = enum.auto()  # only `members_of` does
    OPAQUE = enum.auto()


def is_method_of(thing: Any, kinds: Kinds) -> bool:
    """Whether `thing` is a built-in method that is bound to an instance of `kinds`."""
    return type(thing) is types.BuiltinMethodType and issubclass(type(thing.__self__), kinds)


def _all_items(container: Any) -> Members:
    """What a subclass with an `__iter__` of its own stores, and as much of what it lists as decides a walk."""
    return (("", each) for each in (stored_items(container), list(itertools.islice(container, _BATCH))))


class Sieve:
    """Tells one walk which objects it can skip. `seen` has the ids of those that the walk has dealt with.

    Unless it is `thorough`, it looks only at the first items of a huge container, as the first part of a walk does.
    """

    def __init__(self, kinds: Kinds, seen: dict[int, object], *, thorough: bool) -> None:
        self._kinds, self._seen, self._thorough = kinds, seen, thorough
        self._roles: dict[type, _Role] = {}
        self._opaque: set[type] = set()
        self._cleared: dict[int, object] = {}  # some of the objects that lead to nothing
        # In batches: the work of the latest scan, of all that ended in True, and of the longest of those.
        self._work = self._wasted = self._most_wasted = 0

    def may_hold(self, things: list[object]) -> bool:
        """Whether `things` may lead to an instance that the walk has not seen, or to a built-in method of any."""
        # Each level above an instance finds it again. Along a chain, that would take quadratic time.
        if self._wasted > 8 * self._most_wasted + len(self._seen):
            return True
        self._work = 0
        met: dict[int, object] = {}
        try:
            found = self._scan(things, met)
        except TypeError:
            # A metaclass has made its classes unhashable.
            found = True
        if found:
            self._wasted += self._work
            self._most_wasted = max(self._most_wasted, self._work)
        else:
            self._cleared |= met
        return found

    def _scan(self, things: list[object], met: dict[int, object]) -> bool:
        pending = [(things, 0)]
        # The classes that this scan has met. Their own attributes are looked at with their first instances.
        plain: set[type] = set()
        while pending:
            things, start = pending.pop()
            if start + _BATCH < len(things):
                pending.append((things, start + _BATCH))
            batch = without_records(things[start : start + _BATCH], plain, self._opaque)
            self._work += 1
            data, code = self._split(batch)
            data = self._mostly_new(data, met)
            plain.update(map(type, data))
            below = gc.get_referents(*(data if self._thorough else _shortened(data)))
            for thing in self._new(list(map(unwrapped, self._new(code, {}))), met):
                if issubclass(type(thing), self._kinds) or is_method_of(thing, self._kinds):
                    return True
                below += [member for _, member in members_of(thing, _all_items)]
            if not _are_leaves(below):
                pending.append((below, 0))
        return False

    def _split(self, batch: list[object]) -> tuple[list[object], list[object]]:
        """The data and the code among `batch`."""
        kinds = list(map(type, batch))
        distinct = set(kinds)
        for kind in distinct - self._roles.keys():
            self._roles[kind] = self._role_of(kind)
            if self._roles[kind] is _Role.OPAQUE:
                self._opaque.add(kind)

        def having(role: _Role) -> list[object]:
            chosen = {kind for kind in distinct if self._roles[kind] is role}
            if chosen == distinct:
                return batch
            return list(itertools.compress(batch, map(chosen.__contains__, kinds))) if chosen else []

        return having(_Role.DATA), having(_Role.CODE)

    def _role_of(self, kind: type) -> _Role:
        if issubclass(kind, (self._kinds, *_CODE)) or package_of(kind) == "reprodata":
            return _Role.CODE
        if is_opaque(kind):
            return _Role.OPAQUE
        attributes = {name: value for cls in reversed(kind.__mro__) for name, value in vars(cls).items()}
        is_proxy = isinstance(attributes.get("__dict__"), property)
        lists_itself = issubclass(kind, Container) and inspect.isfunction(attributes.get("__iter__"))
        return _Role.CODE if is_proxy or lists_itself else _Role.DATA

    def _new(self, things: Sequence[object], met: dict[int, object]) -> list[object]:
        """Those of `things` that must be searched, once each. They are added to `met`."""
        by_id = dict(zip(map(id, things), things, strict=True))
        seen, cleared = self._seen, self._cleared
        new = {key: each for key, each in by_id.items() if not (key in met or key in seen or key in cleared)}
        met |= new
        return list(new.values())

    def _mostly_new(self, things: list[object], met: dict[int, object]) -> list[object]:
        """Like `_new`, but if a sample of many things is all new, only the sample is recorded and all are returned.

        To record each would double the time. An object that comes again and again soon falls into a sample.
        """
        if len(things) < 2 * _STRIDE:
            return self._new(things, met)
        sample = things[::_STRIDE]
        new = self._new(sample, met)
        return things if len(new) == len(sample) else new + self._new(things, met)


def _shortened(things: list[Any]) -> list[object]:
    """`things`, with a list of its first items in place of each huge list, tuple or dict."""
    return [
        list(itertools.islice(each.values() if type(each) is dict else each, FIRST))
        if type(each) in (list, tuple, dict) and len(each) > _HUGE
        else each
        for each in things
    ]


def _are_leaves(things: list[object]) -> bool:
    """Whether none of `things` refers to anything. For numbers and strings, this is the quickest way to know."""
    return not any(map(gc.is_tracked, things[::_STRIDE])) and not gc.get_referents(*things)
