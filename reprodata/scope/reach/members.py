"""What one object holds: its attributes and class, or a function's closure, defaults and globals.

Each member comes with its step on a path. A held generator's path keys its stream, so the steps are a stored format.
Only stored values are read, since a property or `__getattr__` could do anything.
"""

import collections
import contextlib
import functools
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from reprodata.keys import Member

Members = Iterator[tuple[str, object]]
Container = list | tuple | dict | collections.deque  # type: ignore[type-arg]

ATOMS = (str, bytes, int, float, complex, type(None), np.generic, range, frozenset)
# Their code keeps no generators of its own and is large. Their instances are walked like any other.
_LIBRARIES = {
    *("PIL", "cv2", "matplotlib", "mindspore", "numpy", "paddle", "pandas", "scipy", "sklearn", "torch"),
    *("_pytest", "huggingface_hub", "hypothesis", "pydantic", "pydantic_core", "pytest", "reprodata", "yaml"),
}
_STANDARD_LIBRARY = os.path.dirname(collections.__path__[0]) + os.sep
# Instances from these lead to the whole program.
_MACHINERY = {"_pytest", "asyncio", "concurrent", "logging", "multiprocessing", "tempfile", "threading"}


class Variable(NamedTuple):
    """A module's or a closure's variable that some code names. Its value is `namespace[name]`."""

    step: str  # on a path: its name, or `module.name`
    namespace: dict[str, Any]
    name: str


def ask(thing: object, name: str, default: Any = None) -> Any:
    """An optional attribute of the program's object, whose `__getattr__` may raise a KeyError or anything else."""
    try:
        return getattr(thing, name)
    except Exception:
        return default


def package_of(thing: object) -> str:
    """The top-level package that defines a module, class or function."""
    name = thing.__name__ if isinstance(thing, types.ModuleType) else getattr(thing, "__module__", None)
    return str(name).partition(".")[0]


def is_library(thing: object) -> bool:
    """Whether a module or class belongs to a library whose code is not walked."""
    return _is_library_package(package_of(thing))


def _is_library_package(name: str) -> bool:
    if name not in sys.stdlib_module_names:
        return name in _LIBRARIES
    # The program's own module may have such a name, as `code` or, since Python 3.14, `compression`.
    file = str(getattr(sys.modules.get(name), "__file__", None))
    return not file.endswith(".py") or file.startswith(_STANDARD_LIBRARY)


def is_machinery(instance: object) -> bool:
    """Whether `instance` is a lock, logger, thread or the like, whose attributes are not walked."""
    return package_of(type(instance)) in _MACHINERY


@functools.lru_cache(maxsize=4096)
def _names(code: types.CodeType) -> frozenset[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(code.co_names).union(*inner)


def _variables(namespace: dict[str, Any], names: frozenset[str], depth: int = 3) -> Iterator[Variable]:
    """What code that uses `names` can reach in `namespace`, also as `module.name`."""
    for name in names & namespace.keys():
        value = namespace[name]
        if not isinstance(value, types.ModuleType):
            yield Variable(name, namespace, name)
        elif depth and not is_library(value):
            for inner in _variables(vars(value), names, depth - 1):
                yield inner._replace(step=Member.IN_MODULE.format(name, inner.step))


def _values(variables: Iterator[Variable]) -> Members:
    return ((step, namespace[name]) for step, namespace, name in variables)


def globals_of(function: types.FunctionType) -> Iterator[Variable]:
    """The module variables that `function` names, unless it is a library's."""
    if not _is_library_package(str(function.__globals__.get("__name__")).partition(".")[0]):
        yield from _variables(function.__globals__, _names(function.__code__))


def cells_of(function: types.FunctionType) -> dict[str, types.CellType]:
    """The variables of its closure that have been assigned."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell for name, cell in cells if _is_assigned(cell)}


def _is_assigned(cell: types.CellType) -> bool:
    with contextlib.suppress(ValueError):
        return cell.cell_contents is cell.cell_contents
    return False


def _function_members(function: types.FunctionType) -> Members:
    code = function.__code__
    closure = {name: cell.cell_contents for name, cell in cells_of(function).items()}
    yield from _values(_variables(closure, _names(code).union(closure)))
    parameters, defaults = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
    yield from zip(reversed(parameters), reversed(defaults), strict=False)
    yield from (function.__kwdefaults__ or {}).items()
    yield from vars(function).items()
    yield from _values(globals_of(function))


def attributes_of(instance: object) -> Members:
    """What it stores in its `__dict__` and its slots."""
    # A proxy's `__dict__` is a property, which raises while it is unbound.
    with contextlib.suppress(Exception):
        yield from list(object.__getattribute__(instance, "__dict__").items())
    for cls in type(instance).__mro__:
        if "__slots__" in vars(cls):
            for name, slot in vars(cls).items():
                if type(slot) is types.MemberDescriptorType:
                    with contextlib.suppress(AttributeError):
                        yield name, slot.__get__(instance)


def unwrapped(thing: object) -> object:
    """`thing` without our own wrappers. A nested reader gives None, since it looks after its own generators."""
    while package_of(type(thing)) == "reprodata":
        thing = getattr(thing, "__wrapped__", None)
    return thing


def stored_items(container: Any) -> list[object]:
    """The items of a sequence or the values of a dict, read without running any method of a subclass."""
    if issubclass(type(container), dict):
        return list(dict.values(container))
    base: Any = next(base for base in (list, tuple, collections.deque) if issubclass(type(container), base))
    return list(base.__iter__(container))


def is_opaque(kind: type) -> bool:
    """Whether instances of `kind` count as having no members."""
    return issubclass(kind, (*ATOMS, types.ModuleType, np.ndarray, set)) or package_of(kind) in _MACHINERY


def members_of(thing: Any, items_of: Callable[[Any], Members]) -> Members:
    """What `thing` holds. If it is a container, `items_of(thing)` says which of its items count."""
    kind = type(thing)
    if kind is types.FunctionType:
        yield from _function_members(thing)
    elif kind is types.MethodType:
        yield from ((Member.SELF, thing.__self__), (Member.METHOD_FUNCTION, thing.__func__))
    elif kind is types.BuiltinMethodType:
        yield Member.SELF, thing.__self__
    elif kind is types.GeneratorType and thing.gi_frame is not None:
        yield from thing.gi_frame.f_locals.items()
        yield from _values(_variables(thing.gi_frame.f_globals, _names(thing.gi_code)))
    elif issubclass(kind, type):
        for cls in thing.__mro__:
            if not is_library(cls):
                yield from list(vars(cls).items())
    elif kind is property:
        yield Member.GETTER, thing.fget
    elif kind in (staticmethod, classmethod):
        yield Member.METHOD_FUNCTION, thing.__func__
    elif not is_opaque(kind):
        if issubclass(kind, functools.partial):
            yield Member.PARTIAL_FUNCTION, thing.func
            yield Member.PARTIAL_ARGUMENTS, thing.args
            yield Member.PARTIAL_KEYWORDS, thing.keywords
        elif issubclass(kind, Container):
            # A subclass may refuse to be listed.
            with contextlib.suppress(Exception):
                yield from items_of(thing)
        yield from attributes_of(thing)
        yield Member.CLASS, kind
