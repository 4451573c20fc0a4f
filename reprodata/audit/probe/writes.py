"""Find the lines that write to what a loader stores.

A write may be an assignment, a method such as `append`, or `out=` deep in a library, so no patch would see them all.
Instead a trace function compares the stores before and after each line of the user's. Which write matters is found by
another trial, that takes back after each sample what was written from one line on.

The invariant: without `undo`, comparing changes nothing. It is slow, so it is rationed, and a write may be missed.
"""

import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple, Protocol

from reprodata.audit.probe import stored
from reprodata.audit.probe.trace import Trace, is_user, place, user_line
from reprodata.audit.probe.workers import Tracer
from reprodata.execution.purity.stores import Stores

# Which rows of a long list or array are compared: those that are read first.
_ROWS = range(2)
# Stores are compared on every line at first, and then only on lines that are still new, until the total is spent.
_EVERY_LINE_SECONDS, _TOTAL_SECONDS = 1.0, 15.0
# How many visits a line stays new for.
_NEW_VISITS = 3


class _Written(Protocol):
    @property
    def name(self) -> str: ...


class _Watched(Protocol):
    def note(self) -> None: ...

    def changes(self) -> Sequence[_Written]: ...


class _RunningLine(NamedTuple):
    where: str
    thread: int


def _variables(loader: object) -> Stores:
    return Stores(tuple(stored.roots(loader).values()), _ROWS, light=True)


def _trace_with(tracer: Tracer) -> None:
    threading.settrace(tracer)
    sys.settrace(tracer)


def log_writes(trace: Trace, loader: object, paths: tuple[str, ...]) -> None:
    """Log each line that writes to the stores at `paths`, or if that is empty, to any variable in reach of `loader`."""
    watched: _Watched = stored.Fingerprints(loader, paths) if paths else _variables(loader)
    visits: Counter[str] = Counter()
    # The line at whose start `watched` took its snapshot.
    running: _RunningLine | None = None
    spent = 0.0

    def on_event(frame: FrameType, event: str, argument: object) -> Tracer | None:
        nonlocal running, spent
        if not is_user(frame.f_code.co_filename) or trace.forked or spent > _TOTAL_SECONDS:
            return None
        if running is not None and running.thread != threading.get_ident():
            return on_event
        start, up_to_date = time.perf_counter(), False
        if running is not None:
            changes = watched.changes()
            up_to_date = not changes
            for change in changes[:1]:
                trace.log("write", running.where, state=change.name)
        where = user_line(frame.f_back) if event == "return" else place(frame)
        running = None
        if where and (spent < _EVERY_LINE_SECONDS or visits[where] < _NEW_VISITS):
            if event == "line":
                visits[where] += 1
            running = _RunningLine(where, threading.get_ident())
            if not up_to_date:
                watched.note()
        spent += time.perf_counter() - start
        return on_event

    _trace_with(on_event)


class Undo:
    """Undoes, after each sample, what was written from the line `where` on."""

    def __init__(self, loader: object, where: str) -> None:
        self._stores, self._where, self._reached = _variables(loader), where, False
        _trace_with(self._on_event)

    def _on_event(self, frame: FrameType, event: str, argument: object) -> Tracer | None:
        if not self._where.startswith(frame.f_code.co_filename):
            return None
        if event == "line" and not self._reached and place(frame) == self._where:
            self._stores.note()
            self._reached = True
        return self._on_event

    def after_sample(self) -> None:
        if self._reached:
            self._stores.restore()
        self._reached = False
