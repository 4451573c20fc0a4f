"""Where in the program we are: which of its functions are running, and whether a reader is."""

import itertools
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

from reprodata.launch import swap
from reprodata.launch.keys import Name
from reprodata.patching.callers import module_of, stack


class Origin(NamedTuple):
    """Where something was made. Only `chain` is ever stored, since editing the script moves a site."""

    chain: str  # the names of the program's functions, the outermost first
    site: tuple[tuple[CodeType, int], ...]  # the very calls within them


def origin() -> Origin:
    """That of the current call. It ends at the nearest module's top level, so no debugger or importer shows."""
    names, site = [], []
    for frame in stack():
        package, name = module_of(frame).partition(".")[0], frame.f_code.co_name
        if package not in Name.LIBRARIES and package not in sys.stdlib_module_names:
            site.append((frame.f_code, frame.f_lineno))
            if name == "<module>":
                break
            if not name.startswith("<"):  # comprehensions have frames only before Python 3.12
                names.append(name)
    return Origin(Name.THEN.join(reversed(names)) or Name.TOP_LEVEL, tuple(site))


def _outside(*packages: str) -> Iterator[FrameType]:
    """The frames that belong neither to the standard library nor to these packages, the innermost first."""
    known = sys.stdlib_module_names
    return (
        each
        for each in stack()
        if (name := module_of(each).partition(".")[0]) not in known and name not in packages
    )


def of_program() -> Iterator[FrameType]:
    """The frames of the program's own code, the innermost first."""
    return _outside(*Name.LIBRARIES, "torch")


def running(function: str, *modules: str) -> FrameType | None:
    """The innermost frame of a function with this name in one of these modules, if there is one."""
    return next(
        (each for each in stack() if each.f_code.co_name == function and module_of(each) in modules), None
    )


def line() -> str:
    """The file and line of the program's innermost call."""
    frame = next(_outside(*Name.LIBRARIES, "numpy", "torch"), None)
    return "" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def in_framework() -> bool:
    """Whether the innermost code outside reprodata and the standard library is a framework's."""
    frame = next(_outside("reprodata"), None)
    return frame is None or module_of(frame).partition(".")[0] in Name.LIBRARIES


def caller() -> str:
    """The package that has called the innermost `swap.wrapped` function."""
    calls = itertools.pairwise(map(module_of, stack()))
    return next(outer for inner, outer in calls if inner == swap.__name__).partition(".")[0]


def starting_a_worker() -> bool:
    """Whether the process that is being started is one of a reader's."""
    return any(module_of(frame).startswith("reprodata.execution.") for frame in stack())


def in_main_thread() -> bool:
    """Whether this is the thread that runs signal handlers."""
    return threading.current_thread() is threading.main_thread()


def in_scope() -> bool:
    """Whether a scope is current. Asking imports nothing, as there is none before its module is loaded."""
    # That module imports numpy, whose seeding asks this while the module is only half there.
    current = getattr(sys.modules.get("reprodata.scope.context"), "current", None)
    return current is not None and current.get() is not None


def in_reader() -> bool:
    """Whether a reader's source or stage is running."""
    return in_scope() and sys.modules["reprodata.scope.context"].enclosing() is not None
