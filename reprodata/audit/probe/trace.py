"""Tell the user's code from everyone else's, and log what it does from any thread or process."""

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

from reprodata.audit.job import Event, Job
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
_LIMIT = 200  # events of one kind from one line, worker and epoch
target_files: list[str] = []  # these are the user's even when they are installed


@functools.cache
def is_user(filename: str) -> bool:
    return filename.startswith(tuple(target_files)) or not filename.startswith(_LIBRARIES)


def place(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def caller() -> str | None:
    """The line that called the calling instrument, if it is the user's."""
    frame = sys._getframe(2)
    return place(frame) if is_user(frame.f_code.co_filename) else None


def user_line() -> str | None:
    """The user's innermost line: "" when a library acts alone, None when it has nothing to do with data."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        filename = frame.f_code.co_filename
        if is_user(filename):
            return place(frame)
        if frame.f_code.co_name == "_find_and_load" or filename.endswith("tempfile.py"):
            return None
        frame = frame.f_back
    return ""


def user_globals() -> list[dict[str, Any]]:
    spaces = (vars(module) for module in list(sys.modules.values()) if type(module) is type(sys))
    return [space for space in spaces if isinstance(file := space.get("__file__"), str) and is_user(file)]


def in_scope() -> bool:
    return current.get() is not None


class _Local(threading.local):
    quiet = False


class Trace:
    def __init__(self, job: Job, spawned: bool) -> None:
        self.conditions = job.conditions
        self.epoch: int | None = 0 if spawned else None
        self.building = False
        self.forked = spawned
        self.ordinal = 0  # of this process among its parent's forks
        self.local = _Local()
        self.pid: Callable[[], int] = os.getpid
        self._consumer = threading.get_ident()
        self._forks = 0
        self._counts: Counter[object] = Counter()
        self._file = os.open(job.folder / "events", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._count_fork, after_in_child=self._enter_fork)

    def _count_fork(self) -> None:
        self._forks += 1

    def _enter_fork(self) -> None:
        self.forked, self.ordinal = True, self.ordinal * 1001 + self._forks

    def worker(self) -> str:
        here = threading.get_ident()
        return f"{self.pid()}/{threading.get_native_id()}" if self.forked or here != self._consumer else ""

    def entropy_at(self, where: str | None) -> int:
        return self.conditions.entropy if self.conditions.only in (None, where) else 0

    @contextlib.contextmanager
    def quiet(self) -> Iterator[None]:
        """A block whose draws are the audit's own."""
        before, self.local.quiet = self.local.quiet, True
        try:
            yield
        finally:
            self.local.quiet = before

    def count(self, *key: object) -> int:
        """How often this worker has counted `key` before, in this epoch."""
        key = (*key, self.worker(), self.epoch)
        self._counts[key] += 1
        return self._counts[key] - 1

    def log(self, kind: str, where: str | None, **facts: Any) -> None:
        limit = _LIMIT if facts.get("state") else 1
        if self.count(kind, where, limit, facts.get("shared"), facts.get("unseeded")) < limit:
            thread = threading.current_thread().name + (" of a worker process" if self.forked else "")
            event = Event(kind, where or None, thread, self.worker(), self.forked, self.epoch, **facts)
            os.write(self._file, json.dumps(event).encode() + b"\n")
