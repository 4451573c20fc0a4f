"""Stand-ins for a framework's communication, in a trial that runs one of two ranks by itself."""

from collections.abc import Callable
from typing import TypeVar

from reprodata.audit.script.probe.loops import Loops

T = TypeVar("T")


def joining(loops: Loops) -> Callable[..., None]:
    """Return a stand-in for a call that would wait for the other ranks to start."""

    def join(*args: object, **kwargs: object) -> None:
        loops.result.training.joined = True

    return join


def nothing(*args: object, **kwargs: object) -> None:
    """Stand in for a collective operation."""


def unchanged(thing: T, *args: object, **kwargs: object) -> T:
    """Stand in for a call that makes a model or an optimizer distributed."""
    return thing
