"""Find the generators that a source or function already holds, and label each by its path."""

import collections
import contextlib
import functools
import itertools
import random
import sys
import types
from collections.abc import Iterator
from contextvars import Context
from typing import Any

import numpy as np

from reprodata.scope import numpy_generators, python_generators
from reprodata.seed import tag

Path = tuple[str, ...]
Members = Iterator[tuple[str, object]]

_LEAVES = (str, bytes, int, float, complex, type(None), np.ndarray, np.generic, range, set, frozenset)
# Their code keeps no generators of its own and is large. Their instances are searched like any other.
_LIBRARIES = sys.stdlib_module_names | {
    *("PIL", "cv2", "matplotlib", "mindspore", "numpy", "paddle", "pandas", "scipy", "sklearn", "torch"),
    *("_pytest", "hypothesis", "pytest", "reprodata"),
}
# Instances from these lead to the whole program.
_MACHINERY = {"_pytest", "asyncio", "concurrent", "logging", "multiprocessing", "tempfile", "threading"}
# A longer container is taken for data, unless one of its first items holds a generator.
_LONG, _SAMPLED = 256, 8


def _package(thing: object) -> str:
    name = thing.__name__ if isinstance(thing, types.ModuleType) else getattr(thing, "__module__", None)
    return str(name).partition(".")[0]


@functools.lru_cache(maxsize=4096)
def _names(code: types.CodeType) -> frozenset[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(code.co_names).union(*inner)


def _globals(namespace: dict[str, Any], names: frozenset[str], depth: int = 3) -> Members:
    """What code that uses `names` can reach in `namespace`, also as `module.name`."""
    for name in names & namespace.keys():
        value = namespace[name]
        if not isinstance(value, types.ModuleType):
            yield name, value
        elif depth and _package(value) not in _LIBRARIES:
            yield from ((f"{name}.{key}", item) for key, item in _globals(vars(value), names, depth - 1))


def _function_members(function: types.FunctionType) -> Members:
    code = function.__code__
    cells = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # not assigned yet
            cells[name] = cell.cell_contents
    yield from _globals(cells, _names(code).union(cells))
    yield from zip(
        code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False
    )
    yield from (function.__kwdefaults__ or {}).items()
    yield from vars(function).items()
    if str(function.__globals__.get("__name__")).partition(".")[0] not in _LIBRARIES:
        yield from _globals(function.__globals__, _names(code))


def _items(container: Any, seen: set[int]) -> Members:
    pairs = dict.items(container) if isinstance(container, dict) else None
    if len(container) > _LONG:
        first = list(itertools.islice(dict.values(container) if pairs else container, _SAMPLED))
        if not any(_search(first, set(seen))):
            return
    for number, item in enumerate(list(pairs or container)):
        key, value = item if pairs else (number, item)
        yield f"[{key if isinstance(key, str | int) else number}]", value


def _members(thing: Any, seen: set[int]) -> Members:
    kind = type(thing)
    if kind is types.FunctionType:
        yield from _function_members(thing)
    elif kind is types.MethodType:
        yield from (("__self__", thing.__self__), ("__func__", thing.__func__))
    elif kind is types.BuiltinMethodType:
        yield "__self__", thing.__self__
    elif kind is types.GeneratorType and thing.gi_frame is not None:
        yield from thing.gi_frame.f_locals.items()
        yield from _globals(thing.gi_frame.f_globals, _names(thing.gi_code))
    elif issubclass(kind, type):
        for cls in thing.__mro__:
            if _package(cls) not in _LIBRARIES:
                yield from list(vars(cls).items())
    elif kind is property:
        yield "fget", thing.fget
    elif kind in (staticmethod, classmethod):
        yield "__func__", thing.__func__
    elif not issubclass(kind, types.ModuleType) and _package(kind) not in _MACHINERY:
        if issubclass(kind, functools.partial):
            yield from (("func", thing.func), ("args", thing.args), ("keywords", thing.keywords))
        elif issubclass(kind, list | tuple | dict | collections.deque):
            yield from _items(thing, seen)
        yield from _attributes(thing)


def _attributes(instance: object) -> Members:
    # Only stored values are read: a property or __getattr__ could do anything.
    with contextlib.suppress(AttributeError):
        yield from list(object.__getattribute__(instance, "__dict__").items())
    for cls in type(instance).__mro__:
        if "__slots__" in vars(cls):
            for name, slot in vars(cls).items():
                if type(slot) is types.MemberDescriptorType:
                    with contextlib.suppress(AttributeError):
                        yield name, slot.__get__(instance)
    yield "__class__", type(instance)


def _search(root: object, seen: set[int]) -> Iterator[tuple[Path, Any]]:
    """Each generator under `root` with its shortest path, the alphabetically first of equals."""
    level: list[tuple[Path, Any]] = [((), root)]
    visited = []  # keeps the ids in `seen` from being reused
    while level:
        below: list[tuple[Path, Any]] = []
        for path, thing in sorted(level, key=lambda found: found[0]):
            # The library's own wrappers add nothing to a path. A nested reader looks after itself.
            while _package(type(thing)) == "reprodata":
                thing = getattr(thing, "__wrapped__", None)
            kind = type(thing)
            if id(thing) in seen or issubclass(kind, _LEAVES):
                continue
            seen.add(id(thing))
            visited.append(thing)
            if issubclass(kind, np.random.Generator | np.random.RandomState | random.Random) or (
                kind is types.BuiltinMethodType
                and type(thing.__self__) is not type
                and _is_python(thing.__self__)
            ):
                yield path, thing
                if kind is not types.BuiltinMethodType:
                    continue
            below += [((*path, str(name)), member) for name, member in _members(thing, seen)]
        level = below


def _is_python(thing: object) -> bool:
    return issubclass(type(thing), random.Random) and not isinstance(thing, random.SystemRandom)


def adopt(root: object) -> tuple[dict[int, bytes], tuple[object, ...]]:
    """Make the generators under `root` able to follow scopes. Returns their labels by id, and those objects."""
    return Context().run(_adopt, root)


def _adopt(root: object) -> tuple[dict[int, bytes], tuple[object, ...]]:
    labels: dict[int, bytes] = {}
    twins: dict[object, bytes] = {}
    alive = []
    for path, generator in list(_search(root, set())):
        if type(generator) is types.BuiltinMethodType:
            python_generators.follow(generator.__self__)
            python_generators.rebind(generator)
            continue
        if _is_python(generator):
            python_generators.follow(generator)
            handle, state = generator, repr(generator.getstate())
        elif isinstance(generator, random.SystemRandom):
            continue
        else:
            handle = numpy_generators.follow(generator)
            with handle:
                state = repr(handle.save())
        if handle is not python_generators.GLOBAL and getattr(handle, "label", None) is None:
            labels[id(handle)] = twins.setdefault(state, tag("held", *path))
            alive.append(handle)
    return labels, tuple(alive)
