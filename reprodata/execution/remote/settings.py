"""The caller's settings that user code obeys without being passed them: `np.seterr`, `decimal`, context variables.

A new thread or a spawned process starts without them, and the same sample would then raise in the caller and give
-inf in a worker. So they are read when a loop begins, and each worker sets them before its first task.
"""

import contextlib
import decimal
import functools
import importlib
import sys
from contextvars import Context, ContextVar, copy_context
from typing import Any, NamedTuple

import numpy as np

_made_here: dict[int, ContextVar[Any]] = {}


class Settings(NamedTuple):
    """The settings of one thread at one moment."""

    float_errors: dict[str, Any]
    float_callback: Any
    print_options: dict[str, Any]
    decimals: decimal.Context
    variables: dict[ContextVar[Any], Any]

    @classmethod
    def of_caller(cls) -> "Settings":
        """The calling thread's."""
        variables = {
            key: value
            for key, value in copy_context().items()
            if key not in _carried_apart() and not key.name.startswith("reprodata.")
        }
        return cls(
            {**np.geterr()},
            np.geterrcall(),
            {**np.get_printoptions()},
            decimal.getcontext().copy(),
            variables,
        )

    def apply(self) -> None:
        """Make them the calling thread's."""
        np.seterr(**self.float_errors)
        if self.float_callback is not None:
            np.seterrcall(self.float_callback)
        np.set_printoptions(**self.print_options)
        decimal.setcontext(self.decimals.copy())
        for variable, value in self.variables.items():
            variable.set(value)


@functools.cache
def _carried_apart() -> frozenset[ContextVar[Any]]:
    """The variables behind numpy's and decimal's settings, which `apply` sets through their own functions."""

    def variables_set() -> frozenset[ContextVar[Any]]:
        decimal.getcontext()
        with np.errstate(all="ignore"), np.printoptions():
            return frozenset(copy_context())

    return Context().run(variables_set)


class _Home(NamedTuple):
    module: str
    name: str


@functools.cache
def _home_of(variable: ContextVar[Any]) -> _Home | None:
    for module_name, module in list(sys.modules.items()):
        for name, value in list(getattr(module, "__dict__", {}).items()):
            if value is variable:
                return _Home(module_name, name)
    return None


def reduce_variable(variable: ContextVar[Any]) -> tuple[Any, ...]:
    """Pickle a context variable as the one that a module of the other process has under the same name."""
    default = {}
    with contextlib.suppress(LookupError):
        default["default"] = Context().run(variable.get)
    return _variable, (_home_of(variable), id(variable), variable.name, default)


def _variable(home: _Home | None, token: int, name: str, default: dict[str, Any]) -> ContextVar[Any]:
    if home is not None and isinstance(
        found := getattr(importlib.import_module(home.module), home.name, None), ContextVar
    ):
        return found
    return _made_here.setdefault(token, ContextVar(name, **default))
