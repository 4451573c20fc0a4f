"""Pickle the messages between the consumer and a worker process: jobs, samples and exceptions.

Both sides have the program's classes, so a class travels as a reference and an instance comes back as what it was.
cloudpickle would send a class of the main script or of a function by value, and unpickling that overwrites the
real one's methods. A class that has no importable name is referred to by its id in the consumer instead, which a
fork inherits and a spawned worker is told.
"""

import contextlib
import functools
import io
import marshal
import pickle
import sys
import types
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import cloudpickle
from tblib import pickling_support

from reprodata.errors import UsageError
from reprodata.execution.remote.open_files import reduce_file
from reprodata.execution.remote.settings import reduce_variable
from reprodata.scope import numpy_generators, python_generators
from reprodata.tensors import reduce_tensor

InBand = Callable[[pickle.PickleBuffer], bool]

_class_by_token: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
_token_of_class: "weakref.WeakKeyDictionary[type, int]" = weakref.WeakKeyDictionary()


def _global_generator(name: str) -> object:
    return numpy_generators.GLOBAL if name == "numpy" else python_generators.GLOBAL


class CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles lambdas and the main script's functions and classes by value, for a process that lacks them."""

    def __init__(self, file: io.BytesIO, in_band: InBand | None = None) -> None:
        super().__init__(file, 5, in_band)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):  # cloudpickle drops the file name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, BaseException):  # with its cause and traceback, and whatever its __init__ takes
            return pickling_support.pickle_exception(value)
        if isinstance(value, types.TracebackType):
            return pickling_support.pickle_traceback(value)
        if isinstance(value, ContextVar):
            return reduce_variable(value)
        if reduced := reduce_tensor(value):
            return reduced
        # A copy of a global generator, as `from numpy.random import rand` would drag along, is no longer global.
        if value is numpy_generators.GLOBAL or value is python_generators.GLOBAL:
            return _global_generator, ("numpy" if value is numpy_generators.GLOBAL else "python",)
        return super().reducer_override(value)


class ProgramPickler(CodePickler):
    """Pickles a pipeline, or a variable that it uses, for a new worker."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        # By id: what to write in place of an object that the worker has already.
        self.references: dict[int, object] = {}
        # The classes that have been pickled by value.
        self.by_value: list[type] = []

    def persistent_id(self, value: object) -> object:
        return self.references.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        reduced = reduce_file(value) or super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and value.__module__ != "builtins":
            self.by_value.append(value)
        return reduced


class ProgramUnpickler(pickle.Unpickler):
    """Reads what a `ProgramPickler` wrote. `resolve` gives the object for each reference."""

    def __init__(self, file: io.BytesIO, resolve: Callable[[Any], object]) -> None:
        super().__init__(file)
        self.resolve = resolve

    def persistent_load(self, reference: Any) -> object:
        return self.resolve(reference)


class _MessagePickler(CodePickler):
    defining: type | None = None  # the one class that goes by value

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value is not self.defining and value.__module__ != "builtins":
            if has_importable_name(value):
                return NotImplemented
            if value in _token_of_class:
                return _class, (_token_of_class[value], value.__qualname__, None)
            return _class, (id(value), value.__qualname__, _definition(value))
        return super().reducer_override(value)


def has_importable_name(thing: type | types.FunctionType) -> bool:
    """Whether its module, which may be the main script, has it under its own name."""
    found: object = sys.modules.get(thing.__module__)
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is thing


def meet_class(cls: type, token: int) -> None:
    """In a spawned worker: `cls` is our copy of the consumer's class whose id is `token`."""
    _class_by_token[token], _token_of_class[cls] = cls, token
    if cls.__module__ == "__main__" and cls.__qualname__ == cls.__name__:
        setattr(
            sys.modules["__main__"], cls.__name__, cls
        )  # in place of the one that importing the script made


@functools.lru_cache(maxsize=64)
def _definition(cls: type) -> bytes | None:
    """The class by value, in case it was made after the fork and the other side has never seen it."""
    pickler = _MessagePickler(file := io.BytesIO())
    pickler.defining = cls
    with contextlib.suppress(Exception):
        pickler.dump(cls)
        return file.getvalue()
    return None


def _class(token: int, name: str, definition: bytes | None) -> type:
    if (cls := _class_by_token.get(token)) and cls.__qualname__ == name:
        return cls
    unseen: list[type] = [object]
    while unseen:
        cls = unseen.pop()
        if id(cls) == token and cls.__qualname__ == name:
            _class_by_token[token] = cls
            return cls
        below: list[type] = type.__subclasses__(cls)
        unseen += [each for each in below if each.__base__ is cls]
    if definition is None:
        raise pickle.UnpicklingError(f"the class {name} exists in only one of the two processes")
    return pickle.loads(definition)  # type: ignore[no-any-return]


def dumps(value: object) -> bytes:
    """Pickle code and data for a process that has none of the program's main script."""
    CodePickler(file := io.BytesIO()).dump(value)
    return file.getvalue()


def dumps_message(message: object, in_band: InBand | None = None) -> bytes:
    """Pickle any message between the consumer and its worker. Plain `pickle` is quicker where it succeeds."""
    _MessagePickler(file := io.BytesIO(), in_band).dump(message)
    return file.getvalue()


def can_travel(value: object) -> bool:
    """Whether `value` survives being a message."""
    with contextlib.suppress(Exception):
        pickle.loads(dumps_message(value))
        return True
    return False


def cannot_travel(error: BaseException) -> UsageError:
    """The error to raise when pickling or unpickling has raised `error`."""
    problem = UsageError(
        f"A value cannot be pickled for another process ({error}). Make it a plain array, string or "
        'container, or use backend="thread".'
    )
    problem.__cause__ = error
    return problem


class TravellingError(Exception):
    """Pickles as the exception that it is given, with its causes and their tracebacks."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (dumps_message(_portable(_without_loops(self.args[0]))),)


def _without_loops(
    error: BaseException | None, later: tuple[BaseException, ...] = ()
) -> BaseException | None:
    """MindSpore's transforms `raise error from error`, and pickle would follow that for ever."""
    if error is None or any(error is each for each in later):
        return None
    if error.__cause__ is not None:
        error.__cause__ = _without_loops(error.__cause__, (*later, error))
    return error


def _portable(error: BaseException | None) -> BaseException | None:
    """`error`, with text in place of whatever it holds that cannot be pickled."""
    if error is None or can_travel(error):
        return error
    error.__cause__, error.__context__ = _portable(error.__cause__), _portable(error.__context__)
    error.args = tuple(each if can_travel(each) else str(each) for each in error.args)
    vars(error).update({name: repr(each) for name, each in vars(error).items() if not can_travel(each)})
    if can_travel(error):
        return error
    return RuntimeError(f"{type(error).__name__}: {error}").with_traceback(error.__traceback__)
