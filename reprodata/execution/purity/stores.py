"""Note what a source's or function's objects hold, and tell what has changed since.

A *store* is one thing that can be written to: an object's attributes, a closure, a container or an array. Copies
are shallow and their total size is bounded. Of a large list or array only the rows that are about to be read are
noted, so a write elsewhere in it goes unseen. Only the audit puts contents back, in processes of its own.
"""

import collections
import contextlib
import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from reprodata.scope import reach
from reprodata.scope.held import is_generator

_MOST_OBJECTS = 5000
_MOST_ITEMS = 200_000  # a longer container is not copied
_WHOLE_BYTES = 1 << 22  # a larger array is noted by rows
_MOST_BYTES = 1 << 26
_ABSENT = object()


class Store(NamedTuple):
    """`read` gives a copy of its contents. `write` puts such a copy back, where that is possible."""

    path: reach.Path
    read: Callable[[], Any]
    write: Callable[[Any], None] | None
    named: bool = False  # whether its contents are a dict of variables


class Write(NamedTuple):
    """A variable, container or array that differs from what was noted."""

    path: reach.Path
    contents: Any  # as they are now

    @property
    def name(self) -> str:
        """As an expression in the program, such as `transforms[2].calls`."""
        return path_text(self.path)


def path_text(path: reach.Path) -> str:
    """A path as the program would write it."""
    steps = list(itertools.dropwhile(lambda step: step.startswith("__"), path))
    if path[:1] == ("__class__",) and len(steps) > 1:
        steps = list(path[2:])
    return "".join(step if step.startswith("[") else f".{step}" for step in steps).lstrip(".") or "itself"


class Stores:
    """The stores that `root` can reach. `rows` are the indices or keys of the samples that matter.

    With `light`, only variables and small containers count, so that a comparison is quick enough for each batch.
    """

    def __init__(self, root: object, rows: Sequence[object] = (), *, light: bool = False) -> None:
        self._rows, self._bytes = rows, 0
        self._most_items, self._whole_bytes = (reach.LONG, 4096) if light else (_MOST_ITEMS, _WHOLE_BYTES)
        self.is_partial = (
            False  # whether something could change unseen, such as a large array or a file's offset
        )
        self.has_iterator = False
        self._stores = list(self._find(root, (), _MOST_OBJECTS))
        self.note()

    def note(self) -> None:
        """Take the present contents as the ones to compare with."""
        self._noted = [store.read() for store in self._stores]

    def changes(self) -> list[Write]:
        """What differs from the noted contents."""
        changes = []
        for store, then in zip(self._stores, self._noted, strict=True):
            now = store.read()
            if not _same(then, now):
                names = (
                    [
                        name
                        for name in {**then, **now}
                        if not _same(then.get(name, _ABSENT), now.get(name, _ABSENT))
                    ]
                    if store.named
                    else []
                )
                written = {(*store.path, str(name)): now.get(name) for name in names} or {store.path: now}
                changes += [Write(path, value) for path, value in written.items()]
        return changes

    def restore(self) -> None:
        """Put the noted contents back."""
        for store, then in zip(self._stores, self._noted, strict=True):
            if store.write is not None and not _same(then, store.read()):
                store.write(then)

    def _find(self, root: object, above: reach.Path, most: int) -> Iterator[Store]:
        for below, thing in itertools.islice(reach.reachable(root, _is_opaque), most):
            path, kind = above + below, type(thing)
            if is_generator(thing) or issubclass(kind, types.ModuleType):
                continue
            if issubclass(kind, np.ndarray):
                yield from self._of_array(path, thing)
            elif (
                issubclass(kind, list | dict | set | collections.deque | bytearray)
                and len(thing) <= self._most_items
            ):
                yield _of_container(path, thing)
            elif issubclass(kind, np.random.BitGenerator):
                yield _variable(path, thing, "state")
            elif hasattr(kind, "__next__"):
                self.is_partial = self.has_iterator = True
                yield Store(path, functools.partial(_progress, thing), None)
            self.is_partial |= _is_long(thing) and _has_mutable_items(thing)
            if _is_long(thing) and not above:
                for row, item in self._items(thing):
                    yield from self._find(item, (*path, f"[{row}]"), reach.LONG)
            if not reach.is_machinery(thing):
                yield from _of_variables(path, thing)

    def _items(self, container: Any) -> Iterator[tuple[object, object]]:
        for row in self._rows:
            with contextlib.suppress(LookupError, TypeError):
                yield row, dict.get(container, row) if isinstance(container, dict) else container[row]

    def _of_array(self, path: reach.Path, array: np.ndarray[Any, Any]) -> Iterator[Store]:
        array, where = np.asarray(array), ...
        if not array.flags.writeable or not array.size:
            return
        size = array.nbytes
        if size > self._whole_bytes:
            self.is_partial = True
            rows = [row for row in self._rows if isinstance(row, int | np.integer) and 0 <= row < len(array)]
            where, size = np.array(rows, np.intp), len(rows) * size // len(array)  # type: ignore[assignment]
        if size and self._bytes + size <= _MOST_BYTES:
            self._bytes += size
            yield Store(path, lambda: np.array(array[where]), lambda values: array.__setitem__(where, values))


def _is_opaque(thing: object) -> bool:
    """Random generators follow scopes by themselves, and a Python generator's frame is not looked into."""
    return is_generator(thing) or type(thing) is types.GeneratorType


def _is_long(thing: Any) -> bool:
    if type(thing) is np.ndarray:
        return bool(thing.dtype.hasobject and thing.ndim)
    return issubclass(type(thing), list | tuple | dict) and len(thing) > reach.LONG


def _has_mutable_items(container: Any) -> bool:
    """Whether the first item is more than a plain value or a tuple of them. The others are taken to be alike."""
    if isinstance(container, np.ndarray):
        return True
    stock: Any = next(kind for kind in (dict, list, tuple) if isinstance(container, kind))
    first = next(iter(dict.values(container)) if stock is dict else stock.__iter__(container), None)
    return not all(
        issubclass(type(each), reach.ATOMS) for each in (first if type(first) is tuple else [first])
    )


def _of_container(path: reach.Path, container: Any) -> Store:
    if isinstance(container, dict):
        ordered = collections.OrderedDict if isinstance(container, collections.OrderedDict) else dict

        def refill(items: dict[Any, Any]) -> None:
            ordered.clear(container)
            for key, value in items.items():
                ordered.__setitem__(container, key, value)

        return Store(path, lambda: dict(ordered.items(container)), refill)

    def replace(items: Iterable[Any]) -> None:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)

    stock = next(kind for kind in (list, set, collections.deque, bytearray) if isinstance(container, kind))
    return Store(path, lambda: list(stock.__iter__(container)), replace)  # a subclass's own may do anything


def _of_variables(path: reach.Path, thing: Any) -> Iterator[Store]:
    if type(thing) is types.FunctionType:
        for name, cell in reach.cells_of(thing).items():
            yield _variable((*path, name), cell, "cell_contents")
        for step, namespace, name in reach.globals_of(thing):
            yield _global((*path, step), namespace, name)
    elif issubclass(type(thing), type):
        for cls in itertools.filterfalse(reach.is_library, thing.__mro__):
            yield _attributes(
                path,
                cls,
                lambda cls: {name: value for name, value in vars(cls).items() if name[:2] != "__"},
                type,
            )
    elif type(thing).__dictoffset__ or hasattr(type(thing), "__slots__"):
        yield _attributes(path, thing, lambda instance: dict(reach.attributes_of(instance)), object)


def _variable(path: reach.Path, holder: object, name: str) -> Store:
    return Store(path, lambda: [getattr(holder, name)], lambda noted: setattr(holder, name, noted[0]))


def _global(path: reach.Path, namespace: dict[str, Any], name: str) -> Store:
    return Store(path, lambda: [namespace.get(name)], lambda noted: namespace.update({name: noted[0]}))


def _attributes(path: reach.Path, holder: Any, read: Callable[[Any], dict[str, Any]], base: Any) -> Store:
    def write(noted: dict[str, Any]) -> None:
        now = read(holder)
        for name in now.keys() - noted.keys():
            base.__delattr__(holder, name)
        for name, value in noted.items():
            if now.get(name, _ABSENT) is not value:
                base.__setattr__(holder, name, value)

    return Store(path, lambda: read(holder), write, named=True)


def _progress(iterator: Any) -> object:
    """Something that changes when a counter or an iterator over a built-in container advances."""
    if type(iterator) is itertools.count:
        return repr(iterator)
    return operator.length_hint(iterator) if type(iterator).__module__ == "builtins" else None


def _same(then: Any, now: Any, depth: int = 4) -> bool:
    """Whether two contents are the same objects, or equal plain values."""
    if then is now:
        return True
    kind = type(then)
    if kind is not type(now) or not depth:
        return False
    if kind is np.ndarray:
        return bool((then.shape, then.dtype) == (now.shape, now.dtype) and then.tobytes() == now.tobytes())
    if kind is dict:
        return list(then) == list(now) and _same(list(then.values()), list(now.values()), depth)
    if kind is list or kind is tuple:
        if len(then) != len(now):
            return False
        return all(map(operator.is_, then, now)) or all(map(_same, then, now, itertools.repeat(depth - 1)))
    return issubclass(kind, reach.ATOMS) and bool(then == now)
