"""Tell who is using a generator. This file does not need numpy."""

import inspect
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import NamedTuple, TypeVar

T = TypeVar("T")
_KEEP_REAL_ENTROPY = ("tempfile", "uuid", "secrets")

is_internal: ContextVar[bool] = ContextVar("reprodata.internal", default=False)


def internally(function: Callable[..., T], /, *args: object, **kwargs: object) -> T:
    """Call `function` outside any scope, and so that no hook takes what it does for the program's doing."""
    context = Context()
    context.run(is_internal.set, True)
    return context.run(function, *args, **kwargs)


class Caller(NamedTuple):
    """Both words reach the key of a stream."""

    module: str
    function: str


def seeking_entropy() -> Caller | None:
    """The nearest function outside `random` and this package, or None if it has to get real entropy."""
    module = function = ""
    frame = inspect.currentframe()
    while frame is not None:
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        # Python 3.12 runs comprehensions in their function's frame; earlier versions must agree.
        if module != "random" and not module.startswith("reprodata.") and not function.endswith("comp>"):
            break
        frame = frame.f_back
    return (
        None if module in _KEEP_REAL_ENTROPY else Caller(module.replace("__mp_main__", "__main__"), function)
    )
