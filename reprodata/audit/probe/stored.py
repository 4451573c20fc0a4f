"""Find the data that a loader stores, tell what reading changed in it, and alter it to see if it matters."""

import collections
import contextlib
import functools
import itertools
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from reprodata.audit.job import Change
from reprodata.audit.probe.trace import is_user, user_globals
from reprodata.digest import Field
from reprodata.record.values import first_difference

_NODES = 100_000
_COPIED = 2**26  # bytes kept to show values; beyond them only digests are kept
_ATOMS = (str, bytes, int, float, type(None), np.generic, types.ModuleType)
_GONE = object()


def _members(thing: Any) -> Iterator[tuple[str, Any]]:
    kind = type(thing)
    if issubclass(kind, dict):
        for number, (key, value) in enumerate(list(itertools.islice(dict.items(thing), _NODES // 10))):
            yield f"[{key if isinstance(key, str | int) else number!r}]", value
    elif issubclass(kind, list | tuple):
        yield from ((f"[{index}]", value) for index, value in enumerate(thing[: _NODES // 10]))
    elif kind is types.FunctionType:
        for name, cell in zip(thing.__code__.co_freevars, thing.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                yield f".{name}", cell.cell_contents
        yield ".defaults", thing.__defaults__
        if is_user(thing.__code__.co_filename):
            yield from ((f".{name}", thing.__globals__.get(name)) for name in thing.__code__.co_names)
    elif kind is types.MethodType:
        yield ".self", thing.__self__
    elif kind is functools.partial:
        yield from ((".func", thing.func), (".args", thing.args), (".keywords", thing.keywords))
    elif kind is types.GeneratorType:
        yield from ((f".{name}", value) for name, value in getattr(thing.gi_frame, "f_locals", {}).items())
    elif not issubclass(kind, type) and kind.__module__.partition(".")[0] not in sys.stdlib_module_names - {
        "types"
    }:
        with contextlib.suppress(AttributeError):
            for name, value in list(object.__getattribute__(thing, "__dict__").items()):
                yield f".{name}", value
        yield from ((f".{name}", value) for name, value in vars(kind).items() if not name.startswith("_"))


def _stores(loader: object) -> Iterator[tuple[str, Any]]:
    """Each array, list and dict within reach, by its shortest path."""
    named = (item for space in user_globals() for item in space.items() if not item[0].startswith("__"))
    queue: collections.deque[tuple[str, Any]] = collections.deque([("loader", loader), *named])
    seen: dict[int, object] = {}
    while queue and len(seen) < _NODES:
        path, thing = queue.popleft()
        if issubclass(type(thing), _ATOMS) or id(thing) in seen:
            continue
        seen[id(thing)] = thing
        if type(thing).__module__ == "torch" and type(thing).__name__ == "Tensor":
            with contextlib.suppress(TypeError, RuntimeError):  # Only plain ones share memory with numpy.
                thing = thing.numpy()
        if issubclass(type(thing), np.ndarray):
            if thing.dtype.kind in "iufc" and thing.size > 1 and thing.flags.writeable:
                yield path, thing
            continue
        if issubclass(type(thing), list | dict):
            yield path, thing
        queue.extend((path + step, member) for step, member in _members(thing))


def _slots(container: Any) -> dict[Any, Any]:
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


def _digest(array: Any) -> str:
    return Field("", np.asarray(array)).digest()


class Snapshot:
    def __init__(self, loader: object) -> None:
        self._arrays, self._containers = [], []
        room = _COPIED
        for path, store in _stores(loader):
            if isinstance(store, np.ndarray):
                room -= store.nbytes
                self._arrays.append((path, store, _digest(store), np.array(store) if room > 0 else None))
            else:
                self._containers.append((path, store, _slots(store)))

    def changes(self) -> list[Change]:
        return [*self._array_changes(), *self._container_changes()]

    def _array_changes(self) -> Iterator[Change]:
        for path, array, before, copy in self._arrays:
            if _digest(array) == before:
                continue
            if copy is None:
                yield Change(path, False, None, None)
            else:
                reordered = sorted(row.tobytes() for row in copy) == sorted(row.tobytes() for row in array)
                yield Change(
                    path, reordered, *first_difference(Field("", copy), Field("", np.asarray(array)))
                )

    def _container_changes(self) -> Iterator[Change]:
        replaced: dict[object, list[Change]] = collections.defaultdict(list)
        for path, container, before in self._containers:
            now = _slots(container)
            # A slot that held None is a cache being filled.
            keys = [key for key, old in before.items() if old is not None and now.get(key, _GONE) is not old]
            if keys and sorted(map(id, before.values())) == sorted(map(id, now.values())):
                yield Change(path, True, None, None)
                continue
            siblings = re.sub(r"\[\d+\]", "[]", path)
            if isinstance(container, list) and 0 < len(before) < len(now):  # An empty one is a cache too.
                values = f"{len(before)} items", f"{len(now)} items"
                replaced[siblings, None].append(Change(path, False, None, values))
            for key in keys:
                values = f"{before[key]!r:.60}", f"{now[key]!r:.60}" if key in now else "nothing"
                named = key if isinstance(before[key], int | float) and isinstance(key, str) else None
                replaced[siblings, named].append(Change(path, False, None, values))
        # One or two replaced values are counters. More are data.
        yield from (change for family in replaced.values() if len(family) > 2 for change in family)


def poke(loader: object, paths: tuple[str, ...]) -> None:
    """Alter the stores at `paths`. Scratch space is overwritten before use, so it shows no effect."""
    for path, store in list(_stores(loader)):
        if path not in paths:
            continue
        if isinstance(store, np.ndarray):
            store += 1
        elif isinstance(store, list):
            store[:] = [_altered(value) for value in reversed(store)]
        else:
            store.update({key: _altered(value) for key, value in store.items()})


def _altered(value: Any) -> Any:
    if isinstance(value, list | tuple | str):
        return value[::-1]
    numeric = (
        isinstance(value, int | float | np.number | np.ndarray) and np.asarray(value).dtype.kind in "iufc"
    )
    return value + 1 if numeric else value
