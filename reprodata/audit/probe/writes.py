"""Find the lines that write to what a loader stores.

A write may be an assignment, a method such as `append`, or `out=` deep in a library, so no patch would see them all.
Instead a trace function compares the stores before and after each line of the user's. Which write matters is found by
another trial, that takes back after each sample what was written from one line on.

The invariant: without `undo`, looking changes nothing. Comparing is slow, so it is rationed, and a write may be missed.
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

_ROWS = range(2)  # of a long list or array: those that are read first
_FREELY, _AT_MOST = 1.0, 15.0  # seconds of comparing: on every line, and then on lines that are still new
_NEW = 3  # visits


class _Written(Protocol):
    @property
    def name(self) -> str: ...


class _Watched(Protocol):
    def note(self) -> None: ...

    def changes(self) -> Sequence[_Written]: ...


class _Line(NamedTuple):
    where: str
    thread: int


def _variables(loader: object) -> Stores:
    return Stores(tuple(stored.roots(loader).values()), _ROWS, light=True)


def _trace_with(tracer: Tracer) -> None:
    threading.settrace(tracer)
    sys.settrace(tracer)


def log_writes(trace: Trace, loader: object, paths: tuple[str, ...]) -> None:
    """Log each line that writes to the stores at `paths`, or with none, to any variable that `loader` can reach."""
    watched: _Watched = stored.Fingerprints(loader, paths) if paths else _variables(loader)
    visits: Counter[str] = Counter()
    running: _Line | None = None  # the line since whose start `watched` is comparing
    spent = 0.0

    def on_event(frame: FrameType, event: str, argument: object) -> Tracer | None:
        nonlocal running, spent
        if not is_user(frame.f_code.co_filename) or trace.forked or spent > _AT_MOST:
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
        if where and (spent < _FREELY or visits[where] < _NEW):
            visits[where] += event == "line"
            running = _Line(where, threading.get_ident())
            if not up_to_date:
                watched.note()
        spent += time.perf_counter() - start
        return on_event

    _trace_with(on_event)


class Undo:
    """Takes back what a sample writes from the line `where` on."""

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
