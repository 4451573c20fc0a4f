"""Pin or vary what the machine tells the target: the clock and the order of directory listings.

The functions of `time`, `os` and `uuid` are replaced for the rest of the trial's process. Libraries need the real
clock for their timeouts, so only the user's own lines are told the pinned time.

The invariant: under equal conditions, a line of the user's is told the same in each trial, or else its call is logged.
"""

import functools
import os
import time
import uuid
from collections.abc import Callable
from typing import Any

import xxhash

from reprodata.audit.messages import EventKind
from reprodata.audit.probe import private
from reprodata.audit.probe.trace import Trace, caller, user_line
from reprodata.launch import listings

START = 1_700_000_000.0
# The clock advances with each reading, so that a loop which waits for it ends.
_TICK = 1e-4


def install(trace: Trace, start: float) -> None:
    """Replace the clocks, which begin at `start`, and the listings. Log the readings that cannot be pinned."""
    for name in ("time", "monotonic", "perf_counter"):
        _pin_clock(trace, name, start, float)
        _pin_clock(trace, f"{name}_ns", start, lambda seconds: int(seconds * 1e9))
    # A made-up pid or uuid could make the target signal or overwrite something real.
    for module, name in ((os, "getpid"), (os, "urandom"), (uuid, "uuid4"), (uuid, "uuid1")):
        setattr(module, name, _logged(trace, "outside", getattr(module, name)))
    system = private.system_entropy()

    def urandom(size: int) -> bytes:
        if where := user_line():
            trace.log("outside", where)
        return system(size)

    private.replace_system_entropy(urandom)
    listings.arrange(functools.partial(_arranged, trace))


def _logged(trace: Trace, kind: EventKind, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if where := caller():
            trace.log(kind, where)
        return function(*args, **kwargs)

    return call


def _pin_clock(trace: Trace, name: str, start: float, unit: Callable[[float], float]) -> None:
    real: Callable[[], float] = getattr(time, name)

    @functools.wraps(real)
    def clock() -> float:
        if (where := caller()) is None:
            return real()
        trace.log("clock", where)
        return unit(start + trace.entropy_at(where) * 3_333_331.777 + trace.count("tick") * _TICK)

    setattr(time, name, clock)


def _arranged(trace: Trace, names: list[Any]) -> list[Any]:
    """Return a directory's names in the order that the trial's conditions ask for on the calling line."""
    names = sorted(names)
    if (where := user_line()) is not None and len(names) > 1:
        trace.log("listing", where)
        order = trace.conditions.listing if trace.varies(where) else 0
        if order == 1:
            names.reverse()
        elif order:
            names.sort(key=lambda name: xxhash.xxh3_64_intdigest(os.fsencode(name)))
    return names
