"""Give a framework's public names to our stand-ins, or wrap what is behind them."""

import abc
import copyreg
import functools
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

from reprodata.launch.keys import Name


class StandIn(abc.ABCMeta):
    """The metaclass of a class that takes the name of `stock`. Whatever is an instance of that is one of ours too.

    It derives from ABCMeta so that a script's subclass may have abstract bases as well.
    """

    def __subclasscheck__(cls, subclass: type) -> bool:
        stock = vars(cls).get("stock")  # the script's subclasses have none of their own
        return issubclass(subclass, stock) if stock else super().__subclasscheck__(subclass)


def _reduce_class(cls: type) -> Any:
    """A stand-in is pickled by the public name that it has taken, which is the stock class's in a plain Python."""
    name = vars(cls).get("public_name")
    return cls.__qualname__ if name is None else (pkgutil.resolve_name, (name,))


copyreg.pickle(StandIn, _reduce_class)


def rebind(stand_ins: Mapping[object, object], public: Sequence[ModuleType]) -> None:
    """Replace each key by its value in the framework's `public` modules, and where the program has imported it."""
    by_id = {id(stock): ours for stock, ours in stand_ins.items()}
    others = (
        module for name, module in list(sys.modules.items()) if name.partition(".")[0] not in Name.LIBRARIES
    )
    # Pickle looks a function up in the module that defines it.
    homes = (sys.modules.get(ours.__module__) for ours in stand_ins.values() if type(ours) is FunctionType)
    for module in (*public, *homes, *others):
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


class _Builtin(functools.partial[Any]):
    """Like a built-in function, it does not become a method when a class holds it, and it is pickled by name."""

    public_name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self.public_name,)


def replace_builtin(module: ModuleType, name: str, wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """`wrap` for a function that is written in C. Returns what now has its name."""
    stock = getattr(module, name)
    ours = _Builtin(wrapper, stock)
    ours.public_name = f"{module.__name__}:{name}"
    setattr(module, name, functools.update_wrapper(ours, stock))
    return ours
