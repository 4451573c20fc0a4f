"""Stand-ins for a framework's communication, in a trial that runs one rank of two with no other beside it."""

from collections.abc import Callable
from typing import TypeVar

from reprodata.audit.script.probe.loops import Loops

T = TypeVar("T")


def joining(loops: Loops) -> Callable[..., None]:
    """For a call that would wait for the other ranks to start."""

    def join(*args: object, **kwargs: object) -> None:
        loops.result.training.joined = True

    return join


def nothing(*args: object, **kwargs: object) -> None:
    """For a collective."""


def unchanged(thing: T, *args: object, **kwargs: object) -> T:
    """For a call that makes a model or an optimizer distributed."""
    return thing
