"""Pickle what crosses to and from a worker process: pipelines, samples and exceptions."""

import contextlib
import io
import marshal
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import cloudpickle
from tblib import pickling_support

from reprodata.errors import SampleError, UsageError
from reprodata.scope import numpy_generators, python_generators

InBand = Callable[[pickle.PickleBuffer], bool]


def _global_generator(name: str) -> object:
    return numpy_generators.GLOBAL if name == "numpy" else python_generators.GLOBAL


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):  # cloudpickle drops the file name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, BaseException):  # with its cause and traceback, and whatever its __init__ takes
            return pickling_support.pickle_exception(value)
        if isinstance(value, types.TracebackType):
            return pickling_support.pickle_traceback(value)
        if (paddle := sys.modules.get("paddle")) and isinstance(value, paddle.Tensor):  # not picklable in 2.6
            return paddle.to_tensor, (value.numpy(),)
        # A copy of a global generator, as `from numpy.random import rand` would drag along, is no longer global.
        if value is numpy_generators.GLOBAL or value is python_generators.GLOBAL:
            return _global_generator, ("numpy" if value is numpy_generators.GLOBAL else "python",)
        return super().reducer_override(value)


def dumps(value: object, in_band: InBand | None = None) -> bytes:
    """Pickle code and data for a process that was not forked."""
    file = io.BytesIO()
    _Pickler(file, 5, in_band).dump(value)
    return file.getvalue()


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
        return pickle.loads, (_pickled(self.args[0]),)


def _pickled(error: BaseException) -> bytes:
    with contextlib.suppress(Exception):
        data = dumps(error)
        if str(pickle.loads(data)) == str(error):
            return data
    # Something in it cannot travel. Its message and traceback still can.
    if isinstance(error, SampleError) and error.__cause__ is not None:
        error.__cause__, error.__context__ = pickle.loads(_pickled(error.__cause__)), None
        return dumps(error)
    return dumps(RuntimeError(f"{type(error).__name__}: {error}").with_traceback(error.__traceback__))
