"""Find the data that a loader stores, tell what reading changed in it, and alter it to see if it matters.

`execution.stores` looks at the rows that are about to be read, within a budget fit for training. A trial does not know
which rows those are and can afford to look at all, and it has to tell a shuffle or a cache from a write.
"""

import collections
import contextlib
import gc
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from reprodata import nested
from reprodata.audit.messages import Change
from reprodata.audit.probe.trace import user_globals
from reprodata.digest import Field
from reprodata.pipeline.node import Node
from reprodata.record.values import first_difference
from reprodata.registry import is_instance
from reprodata.scope import reach

_MOST_OBJECTS = 100_000
_MOST_ITEMS = 10_000  # of one container
_COPIED = 2**26  # bytes kept to show values; beyond them only digests are kept
_GONE = object()

Container = list[Any] | dict[Any, Any]


class AuditedStore(NamedTuple):
    """An array, list or dict, and the expression that leads to it."""

    path: str
    content: NDArray[Any] | Container


def roots(loader: object) -> dict[str, object]:
    """Where the user's objects are found, by name. `reach` stops at a Reader, so its stages are listed too."""
    nodes = (thing for thing in gc.get_objects() if issubclass(type(thing), Node))
    stages = {str(node): code for node in nodes if (code := node.user_code()) is not None}
    return {"loader": loader, **dict(sorted(stages.items(), key=lambda stage: stage[0]))}


def _stores(loader: object) -> Iterator[AuditedStore]:
    for path, thing in within_reach(loader):
        if (content := _writable(thing)) is not None:
            yield AuditedStore(path, content)


def within_reach(loader: object) -> Iterator[tuple[str, Any]]:
    """Each object that the loader or the user's globals reach, with its path.

    Containers are opened here, since `reach` passes over long ones.
    """
    variables = (item for space in user_globals() for item in space.items() if not item[0].startswith("__"))
    queue = collections.deque([*roots(loader).items(), *variables])
    seen: dict[int, object] = {}

    def is_end(thing: object) -> bool:
        return issubclass(type(thing), list | tuple | dict) or id(thing) in seen

    while queue and len(seen) < _MOST_OBJECTS:
        above, root = queue.popleft()
        if issubclass(type(root), reach.ATOMS):
            continue
        for steps, thing in [each for each in reach.reachable(root, is_end) if id(each.thing) not in seen]:
            seen[id(thing)], path = thing, ".".join((above, *steps))
            if issubclass(type(thing), list | tuple | dict):
                items = itertools.islice(_slots(thing).items(), _MOST_ITEMS)
                for number, (key, item) in enumerate(items):
                    queue.append((f"{path}[{key if isinstance(key, str | int) else number!r}]", item))
            yield path, thing


def _writable(thing: Any) -> NDArray[Any] | Container | None:
    if type(thing).__module__ == "torch" and is_instance(thing, "torch", "Tensor"):
        with contextlib.suppress(TypeError, RuntimeError):  # Only plain ones share memory with numpy.
            thing = thing.numpy()
    if issubclass(type(thing), np.ndarray):
        return thing if thing.dtype.kind in "iufc" and thing.size > 1 and thing.flags.writeable else None
    return thing if issubclass(type(thing), list | dict) else None


def _slots(container: nested.Container) -> dict[Any, Any]:
    return dict(zip(nested.keys_of(container), nested.members(container), strict=False))


def _digest(array: NDArray[Any]) -> str:
    return Field("", np.asarray(array)).digest()


class _NotedArray(NamedTuple):
    path: str
    array: NDArray[Any]
    digest: str
    copy: NDArray[Any] | None


class _NotedContainer(NamedTuple):
    path: str
    container: Container
    slots: dict[Any, Any]


class Snapshot:
    """What a loader's stores held when this was made."""

    def __init__(self, loader: object) -> None:
        self._arrays: list[_NotedArray] = []
        self._containers: list[_NotedContainer] = []
        room = _COPIED
        for path, store in _stores(loader):
            if isinstance(store, np.ndarray):
                room -= store.nbytes
                copy = np.array(store) if room > 0 else None
                self._arrays.append(_NotedArray(path, store, _digest(store), copy))
            else:
                self._containers.append(_NotedContainer(path, store, _slots(store)))

    def changes(self) -> list[Change]:
        return [*self._array_changes(), *self._container_changes()]

    def _array_changes(self) -> Iterator[Change]:
        for path, array, before, copy in self._arrays:
            if _digest(array) == before:
                continue
            if copy is None:
                yield Change(path)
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
                yield Change(path, reordered=True)
                continue
            siblings = Change(path).family
            if isinstance(container, list) and 0 < len(before) < len(now):  # An empty one is a cache too.
                values = f"{len(before)} items", f"{len(now)} items"
                replaced[siblings, None].append(Change(path, values=values))
            for key in keys:
                values = f"{before[key]!r:.60}", f"{now[key]!r:.60}" if key in now else "nothing"
                named = key if isinstance(before[key], int | float) and isinstance(key, str) else None
                replaced[siblings, named].append(Change(path, values=values))
        # One or two replaced values are counters. More are data.
        yield from (change for family in replaced.values() if len(family) > 2 for change in family)


class Fingerprints:
    """The stores at some paths, for a comparison that is quick enough to make after each line."""

    class Written(NamedTuple):
        """A store that differs from what was noted."""

        name: str

    def __init__(self, loader: object, paths: tuple[str, ...]) -> None:
        wanted = set(paths)
        self._stores = [store for store in _stores(loader) if store.path in wanted]
        self.note()

    def _read(self) -> list[object]:
        return [
            _digest(content) if isinstance(content, np.ndarray) else list(map(id, nested.members(content)))
            for _, content in self._stores
        ]

    def note(self) -> None:
        self._noted = self._read()

    def changes(self) -> list[Written]:
        pairs = zip(self._stores, self._noted, self._read(), strict=True)
        return [self.Written(store.path) for store, then, now in pairs if then != now]


def alter(loader: object, paths: tuple[str, ...]) -> None:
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
