"""Give a framework's public names to our stand-ins, or wrap what is behind them."""

import abc
import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any

from reprodata.launch.words import Name


class StandIn(abc.ABCMeta):
    """The metaclass of a class that takes the name of `stock`. Whatever is an instance of that is one of ours too.

    It derives from ABCMeta so that a script's subclass may have abstract bases as well.
    """

    def __subclasscheck__(cls, subclass: type) -> bool:
        stock = vars(cls).get("stock")  # the script's subclasses have none of their own
        return issubclass(subclass, stock) if stock else super().__subclasscheck__(subclass)


def rebind(stand_ins: Mapping[object, object], public: Iterable[ModuleType]) -> None:
    """Replace each key by its value in the framework's `public` modules, and where the program has imported it."""
    by_id = {id(stock): ours for stock, ours in stand_ins.items()}
    others = (
        module for name, module in list(sys.modules.items()) if name.partition(".")[0] not in Name.LIBRARIES
    )
    for module in (*public, *others):
        if type(module) is ModuleType:  # looking into a lazy module would import it
            names = vars(module)
            names.update({name: by_id[id(value)] for name, value in names.items() if id(value) in by_id})


def wrapped(stock: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """A function that looks like `stock`, and calls `wrapper` with `stock` before its own arguments."""

    @functools.wraps(stock)
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    return call


def wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a class's method or a module's function by the `wrapped` one."""
    setattr(owner, name, wrapped(getattr(owner, name), wrapper))
