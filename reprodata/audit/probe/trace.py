"""Tell the user's code from everyone else's, and log what it does from any thread or process.

Workers are killed without notice, and can send nothing back. So each event is one write to a file that all of a
trial's threads and processes append to. No lock is taken, which a fork could inherit held.

The invariant: what the instruments count, they count for each worker, so timing never changes what a worker is told.
"""

import contextlib
import functools
import json
import os
import site
import sys
import sysconfig
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from reprodata.audit.messages import Event, EventKind, TrialSpec
from reprodata.patching.callers import stack
from reprodata.scope.context import current

_OURS = str(Path(__file__).parents[2]) + os.sep
_LIBRARIES = (
    _OURS,
    str(Path(os.__file__).parent) + os.sep,
    str(Path(np.__file__).parents[1]) + os.sep,
    *(path + os.sep for path in (sysconfig.get_path("purelib"), *site.getsitepackages())),
    site.getusersitepackages() + os.sep,
    "<frozen",
    "<attrs",
)
# The most events of one kind that are logged for one line, worker and epoch.
_LIMIT = 200
# Paths that count as the user's code even when they are installed.
target_files: list[str] = []


@functools.cache
def is_user(filename: str) -> bool:
    """Return True if the file is the user's code, which a finding may point into."""
    return filename.startswith(tuple(target_files)) or not filename.startswith(_LIBRARIES)


def place(frame: FrameType) -> str:
    """Return a frame's position as `file:line`."""
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def caller() -> str | None:
    """Return the line that called the calling instrument, or None if that is not the user's code."""
    frame = sys._getframe(2)  # noqa: SLF001 (documented, despite its name)
    return place(frame) if is_user(frame.f_code.co_filename) else None


def user_line(start: FrameType | None = None) -> str | None:
    """Return the innermost line of the user's code on the stack.

    Return "" if a library is acting alone, and None inside an import or `tempfile`, which have nothing to do with
    data.
    """
    for frame in stack(start):
        filename = frame.f_code.co_filename
        if is_user(filename):
            return place(frame)
        if frame.f_code.co_name == "_find_and_load" or filename.endswith("tempfile.py"):
            return None
        # Above a forked worker are its parent's frames.
        if frame.f_code.co_name == "_bootstrap":
            break
    return ""


def user_globals() -> list[dict[str, Any]]:
    """Return the global variables of each of the user's modules."""
    spaces = (vars(module) for module in list(sys.modules.values()) if type(module) is type(sys))
    return [space for space in spaces if isinstance(file := space.get("__file__"), str) and is_user(file)]


def in_scope() -> bool:
    """Return True inside a reprodata scope, where draws are safe."""
    return current.get() is not None


class _ThreadFlags(threading.local):
    quiet = False


class Trace:
    """How far one process has got in its trial, and its handle on the trial's event log."""

    def __init__(self, spec: TrialSpec, spawned: bool) -> None:
        self.conditions = spec.conditions
        self._epoch: int | None = 0 if spawned else None
        # True while a script is not waiting for its loader.
        self.between_batches = False
        self.building = False
        # Whether a script has had its first batch.
        self.has_batch = False
        # The number of the script's loop that is reading, or that read last.
        self.loop = 0
        self.forked = spawned
        # Numbers this process among its parent's forks.
        self.ordinal = 0
        self.local = _ThreadFlags()
        # The real `getpid`, whose calls are not logged.
        self._pid: Callable[[], int] = os.getpid
        self._consumer = threading.get_ident()
        self._forks = 0
        self._counts: Counter[object] = Counter()
        self._file = os.open(spec.folder / "events", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._count_fork, after_in_child=self._enter_fork)

    @property
    def epoch(self) -> int | None:
        """The epoch that this thread is reading. None until reading begins, and while it does something else."""
        return None if self.between_batches and not self.worker() else self._epoch

    @epoch.setter
    def epoch(self, number: int) -> None:
        self._epoch = number

    def _count_fork(self) -> None:
        self._forks += 1

    def _enter_fork(self) -> None:
        self.forked, self.ordinal = True, self.ordinal * 1001 + self._forks

    def worker(self) -> str:
        """Return a name for the current thread, or an empty string for the consumer's."""
        here = threading.get_ident()
        return f"{self._pid()}/{threading.get_native_id()}" if self.forked or here != self._consumer else ""

    def varies(self, where: str | None) -> bool:
        """Return True if the trial's conditions apply to this line."""
        return self.conditions.only is None or where in self.conditions.only

    def entropy_at(self, where: str | None) -> int:
        """Return the number that stands for the system's entropy and the time on one line."""
        return self.conditions.entropy if self.varies(where) else 0

    @contextlib.contextmanager
    def quiet(self) -> Iterator[None]:
        """Do not log the draws in this block, which are the audit's own."""
        before, self.local.quiet = self.local.quiet, True
        try:
            yield
        finally:
            self.local.quiet = before

    def count(self, *key: object) -> int:
        """Count `key` for this worker and epoch, and return how often it was counted before."""
        key = (*key, self.worker(), self.epoch)
        self._counts[key] += 1
        return self._counts[key] - 1

    def log(self, kind: EventKind, where: str | None, **facts: Any) -> None:
        """Add an event, unless this worker has logged enough like it. `facts` are further fields of `Event`."""
        limit = _LIMIT if facts.get("state") else 1
        in_step = self.has_batch and self.epoch is None
        if self.count(kind, where, limit, in_step, facts.get("shared"), facts.get("unseeded")) < limit:
            thread = threading.current_thread().name + (" of a worker process" if self.forked else "")
            event = Event(
                kind,
                where or None,
                thread,
                self.worker(),
                self.forked,
                self.epoch,
                in_step,
                loop=self.loop,
                **facts,
            )
            os.write(self._file, json.dumps(event).encode() + b"\n")
