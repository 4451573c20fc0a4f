"""Inspect the call stack to tell who is using a generator. This file does not need numpy."""

import sys
from collections.abc import Callable, Iterator
from contextvars import Context, ContextVar
from types import FrameType
from typing import NamedTuple, TypeVar

T = TypeVar("T")
_KEEP_REAL_ENTROPY = ("tempfile", "uuid", "secrets")

is_internal: ContextVar[bool] = ContextVar("reprodata.internal", default=False)


def internally(function: Callable[..., T], /, *args: object, **kwargs: object) -> T:
    """Call `function` outside any scope, and mark it as ours so that no hook takes it for the program's doing."""
    context = Context()
    context.run(is_internal.set, True)
    return context.run(function, *args, **kwargs)


def stack(start: FrameType | None = None) -> Iterator[FrameType]:
    """Return the frames from `start`, or else from the caller's, outwards."""
    return _outwards(start or sys._getframe(1))  # noqa: SLF001 (documented, despite its name)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def module_of(frame: FrameType) -> str:
    """Return the name of the module whose code a frame is running."""
    return str(frame.f_globals.get("__name__", ""))


class Caller(NamedTuple):
    """A function that asked for entropy. Both names enter the key of its stream."""

    module: str
    function: str


def seeking_entropy() -> Caller | None:
    """Return the nearest function outside `random` and this package, or None if it must get real entropy."""
    module = function = ""
    for frame in stack():
        module, function = module_of(frame), frame.f_code.co_name
        # Python 3.12 runs comprehensions in their function's frame; earlier versions must agree.
        if module != "random" and not module.startswith("reprodata.") and not function.endswith("comp>"):
            break
    return (
        None if module in _KEEP_REAL_ENTROPY else Caller(module.replace("__mp_main__", "__main__"), function)
    )
