"""Pin or vary what the machine tells the target: the clock and the order of directory listings.

The functions of `time`, `os` and `uuid` are replaced for the rest of the trial's process. Libraries need the real
clock for their timeouts, so only the user's own lines are told the pinned time.

The invariant: under equal conditions, a line of the user's is told the same in each trial, or else its call is logged.
"""

import functools
import glob
import os
import pathlib
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import xxhash

from reprodata.audit.messages import EventKind
from reprodata.audit.probe import private
from reprodata.audit.probe.trace import Trace, caller, user_line

START = 1_700_000_000.0
_TICK = 1e-4  # The clock moves with each reading, so that waiting for it ends.


def install(trace: Trace, start: float) -> None:
    """Replace the clocks, which begin at `start`, the listings, and the readings that can only be logged."""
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
    _order_listings(trace)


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


class _Entries:
    """Stands in for the iterator that os.scandir returns."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _order_listings(trace: Trace) -> None:
    real_listdir, real_scandir = os.listdir, os.scandir

    def arranged(entries: list[Any], name: Callable[[Any], Any]) -> list[Any]:
        entries.sort(key=name)
        if (where := user_line()) is not None and len(entries) > 1:
            trace.log("listing", where)
            order = trace.conditions.listing if trace.varies(where) else 0
            if order == 1:
                entries.reverse()
            elif order:
                entries.sort(key=lambda entry: xxhash.xxh3_64_intdigest(os.fsencode(name(entry))))
        return entries

    @functools.wraps(real_listdir)
    def listdir(path: Any = None) -> list[Any]:
        return arranged(real_listdir(path), lambda name: name)

    @functools.wraps(real_scandir)
    def scandir(path: Any = None) -> _Entries:
        with real_scandir(path) as entries:
            return _Entries(arranged(list(entries), lambda entry: entry.name))

    os.listdir, os.scandir = listdir, scandir  # type: ignore[assignment]
    # Python 3.10's pathlib and 3.13's glob keep references of their own.
    for holder in (getattr(pathlib, "_NormalAccessor", None), getattr(glob, "_StringGlobber", None)):
        for name, real in (("listdir", real_listdir), ("scandir", real_scandir)):
            if getattr(holder, name, None) is real:
                setattr(holder, name, staticmethod(getattr(os, name)))
