"""Intercept the calls of a framework's functions, in one namespace or under every name."""

import functools
import types
from collections.abc import Callable
from typing import Any


def precede(owner: object, name: str, report: Callable[[], object]) -> None:
    """Call `report()` before each call of `owner.name`, which callers look up there each time."""
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def call(*args: Any, **kwargs: Any) -> Any:
        report()
        return stock(*args, **kwargs)

    setattr(owner, name, call)


def _trampoline(*args: Any, _wrapper: Any, _stock: Any, **kwargs: Any) -> Any:
    return _wrapper(_stock, *args, **kwargs)


def surround_everywhere(function: types.FunctionType, wrapper: Callable[..., Any]) -> None:
    """Make `function(...)` call `wrapper(stock, ...)`, under whatever name it was imported.

    `function` must have no closure. It keeps its identity, signature and source, by which the frameworks' compilers
    know it.
    """
    stock = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    stock.__kwdefaults__, stock.__annotations__ = function.__kwdefaults__, function.__annotations__
    function.__wrapped__ = getattr(function, "__wrapped__", stock)  # type: ignore[attr-defined]
    function.__kwdefaults__ = {"_wrapper": wrapper, "_stock": stock}
    function.__code__ = _trampoline.__code__.replace(co_name=function.__name__)


def precede_everywhere(function: types.FunctionType, report: Callable[[], object]) -> None:
    """Call `report()` before each call of `function`, under whatever name it was imported."""

    def call(stock: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        report()
        return stock(*args, **kwargs)

    surround_everywhere(function, call)
