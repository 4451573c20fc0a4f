"""Carry the variables of imported modules and classes to a worker that was not forked.

Such a worker has them as the import left them. So the consumer pickles each one that the pipeline's code names, and
the worker takes those whose pickle differs from that of its own. The rest stay the objects that the import made.
A value that cannot be pickled, or is too large, stays behind. If the worker has nothing in its place, and its code
has not made one by the end of the first task, the user is warned.
"""

import argparse
import contextlib
import dataclasses
import inspect
import io
import pickle
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from reprodata.errors import warn
from reprodata.execution.remote.pickling import ProgramPickler, ProgramUnpickler
from reprodata.scope import reach

Imported = type | types.FunctionType
# A module's name or a class, the variable's name, and any keys or attributes below that.
Address = tuple[Any, ...]
# What the worker already has, by the id that it has here: a generator's path, or a variable's address.
References = dict[int, object]

MOST_BYTES = 4_000_000
_ABSENT = object()
_missing: list[Address] = []


class ShippedVariable(NamedTuple):
    """A variable of the consumer. `data` is the pickle of its value, or None if that stays behind."""

    address: Address
    data: bytes | None
    aliases: frozenset[Address]  # as `_aliases` gives them


class _Reference(NamedTuple):
    """Stands in a pickle for another variable's value, so that the two stay one object."""

    address: Address


class _BoundedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MOST_BYTES:
            raise pickle.PicklingError("the value is too large")
        return super().write(data)


class _ValuePickler(ProgramPickler):
    def reducer_override(self, value: Any) -> Any:
        # Pickling a memory map would read all of it before the first write.
        if isinstance(value, np.ndarray) and value.nbytes > MOST_BYTES:
            raise pickle.PicklingError("the array is too large")
        return super().reducer_override(value)


def _pickled(value: object, address: Address, references: References, by_value: list[type]) -> bytes | None:
    pickler = _ValuePickler(file := _BoundedFile())
    is_itself = references.get(id(value)) == _Reference(address)
    pickler.references = references | {id(value): None} if is_itself else references
    with contextlib.suppress(Exception):
        pickler.dump(value)
        by_value += pickler.by_value
        return file.getvalue()
    return None


def _named_by(imported: Iterable[Imported]) -> Iterator[tuple[Address, object]]:
    for each in imported:
        if isinstance(each, type):
            for name, value in vars(each).items():
                if not name.startswith("__") and not hasattr(type(value), "__get__"):
                    yield (each, name), value
        else:
            for _, namespace, name in reach.globals_of(each):
                if namespace.get("__name__") in sys.modules and not name.startswith("__"):
                    yield (namespace["__name__"], name), namespace[name]


def _has_identity(value: object) -> bool:
    return type(value).__eq__ is object.__eq__ and not _is_empty(value) and not callable(value)


def _references(values: Mapping[Address, object], generators: Mapping[reach.Path, object]) -> References:
    """An object that equals only itself may be a key in another variable, where a copy would not be found."""
    references: References = {
        id(value): _Reference(address) for address, value in values.items() if _has_identity(value)
    }
    return references | {id(generator): path for path, generator in generators.items()}


def _aliases(values: Mapping[Address, object]) -> dict[Address, frozenset[Address]]:
    """For each variable whose value equals only itself: all variables that have this very object."""
    groups: dict[int, set[Address]] = {}
    for address, value in values.items():
        if _has_identity(value):
            groups.setdefault(id(value), set()).add(address)
    return {address: frozenset(group) for group in groups.values() for address in group}


def _settings_in(value: object) -> Mapping[Any, object]:
    """The entries of a dict, namespace or dataclass, which can travel one by one if the whole cannot."""
    if isinstance(value, argparse.Namespace | types.SimpleNamespace) or dataclasses.is_dataclass(type(value)):
        value = dict(reach.attributes_of(value))
    if not isinstance(value, dict) or len(value) > reach.LONG:
        return {}
    return {key: each for key, each in value.items() if isinstance(key, str | int)}


def collect(
    imported: Iterable[Imported], generators: Mapping[reach.Path, object], by_value: list[type]
) -> list[ShippedVariable]:
    """The variables that this code names. Classes that had to be pickled by value are added to `by_value`."""
    values = dict(_named_by(imported))
    references, variables, opened = _references(values, generators), [], set()
    aliases, pending = _aliases(values), list(values.items())
    for address, value in pending:
        data = _pickled(value, address, references, by_value)
        variables.append(ShippedVariable(address, data, aliases.get(address, frozenset())))
        if data is None and id(value) not in opened:
            opened.add(id(value))
            pending += [((*address, key), each) for key, each in _settings_in(value).items()]
    return variables


def _look_up(address: Address) -> Any:
    found = sys.modules[address[0]] if isinstance(address[0], str) else address[0]
    for key in address[1:]:
        found = (
            found.get(key, _ABSENT)
            if isinstance(found, dict)
            else inspect.getattr_static(found, key, _ABSENT)
        )
    return found


def _is_empty(value: object) -> bool:
    return value is None or value is _ABSENT or (type(value) in (dict, list) and not value)


class _Update:
    """Brings the worker's variables up to date, each once, and those that it refers to before it."""

    def __init__(self, variables: list[ShippedVariable], generators: Mapping[reach.Path, object]) -> None:
        self.due, self.generators = {variable.address: variable for variable in variables}, generators
        # Holding the values keeps their ids from being used again.
        self.own = {address: _look_up(address) for address in self.due if len(address) == 2}
        self.references, self.aliases = _references(self.own, generators), _aliases(self.own)

    def resolve(self, reference: Any) -> object:
        if not isinstance(reference, _Reference):
            return self.generators[reference]
        self.update(reference.address)
        if _is_empty(value := _look_up(reference.address)):
            raise pickle.UnpicklingError("it refers to a variable that stayed behind")
        return value

    def update(self, address: Address) -> None:
        if address not in self.due:
            return
        variable, present = self.due.pop(address), _look_up(address)
        with contextlib.suppress(Exception):
            if variable.data is not None:
                value = ProgramUnpickler(io.BytesIO(variable.data), self.resolve).load()
                if not self._is_unchanged(variable, present, value):
                    _assign(address, value)
                return
        if _is_empty(present):
            _missing.append(address)

    def _is_unchanged(self, variable: ShippedVariable, present: object, value: object) -> bool:
        # After `MODE = TRAIN`, a sentinel has taken the place of another that pickles alike.
        if present is _ABSENT or variable.aliases != self.aliases.get(variable.address, frozenset()):
            return False
        # Pickling both here shows a reference to a variable that has been replaced.
        ours, theirs = (_pickled(each, variable.address, self.references, []) for each in (present, value))
        return ours is not None and ours == theirs


def _assign(address: Address, value: object) -> None:
    if isinstance(holder := _look_up(address[:-1]), dict):
        holder[address[-1]] = value
    else:
        setattr(holder, address[-1], value)


def restore(variables: list[ShippedVariable], generators: Mapping[reach.Path, object]) -> None:
    """In the worker: take the consumer's values. `generators` are the worker's own, by path."""
    updating = _Update(variables, generators)
    for variable in variables:
        updating.update(variable.address)


def warn_of_missing() -> None:
    """In the worker, after a task: name each variable that stayed behind and that the code has not made again."""
    while _missing:
        owner, *names = address = _missing.pop()
        if _is_empty(_look_up(address)):
            name = ".".join(map(str, [getattr(owner, "__qualname__", owner), *names]))
            warn(
                f"{name} was set after its module was imported, and is too large or cannot be pickled, so a spawned "
                'worker lacks it. Make it on first use, whenever it is None, or use start_method="fork".'
            )
