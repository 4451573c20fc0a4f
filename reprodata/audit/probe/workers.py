"""Log the target's threads and processes, upset their timing, and watch what its code yields.

A race shows only when timing changes, and the user's code is not ours to edit. So a trace function, as a debugger
would set, sleeps between the lines that workers run. In a trial that watches, another one looks at what is
yielded and which library functions are called.

The invariant: a trace function only delays or logs. It changes no value.
"""

import inspect
import itertools
import multiprocessing.process
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from reprodata import nested
from reprodata.audit.probe import calls
from reprodata.audit.probe.trace import Trace, is_user, place, user_line

_HANDOFFS = ("put", "set_result")
# How many delays each worker gets.
_DELAYS = 40
# How many yields are watched for each function and worker.
_YIELDS = 16
# The attribute that numbers a thread or process, in the order of starting.
_ORDINAL = "_audit_ordinal"

Tracer = Callable[[FrameType, str, Any], "Tracer | None"]


def install(trace: Trace) -> None:
    """Log each start of a worker, and set the trace function that the conditions ask for."""
    ordinals = itertools.count()
    for kind in (threading.Thread, multiprocessing.process.BaseProcess):
        _count_starts(trace, kind, ordinals)
    tracer = _jitter(trace) if trace.conditions.jitter else _watch(trace) if trace.conditions.watch else None
    if tracer is not None:
        threading.settrace(tracer)
        sys.settrace(tracer)


def _count_starts(trace: Trace, kind: Any, ordinals: Iterator[int]) -> None:
    start = kind.start

    def counted(self: Any) -> None:
        setattr(self, _ORDINAL, next(ordinals))
        if not trace.forked and (where := user_line()) is not None:
            trace.log("start", where, state=str(getattr(self, _ORDINAL)))
        start(self)

    kind.start = counted


def _jitter(trace: Trace) -> Tracer:
    """Return a trace function that delays workers: all at random with setting 1, and every other one with 2 and 3."""
    setting = trace.conditions.jitter

    def delay() -> None:
        if (count := trace.count("delay")) < _DELAYS:
            worker = multiprocessing.current_process() if trace.forked else threading.current_thread()
            ordinal = getattr(worker, _ORDINAL, trace.ordinal)
            chance = xxhash.xxh3_64_intdigest(f"{ordinal} {count}".encode()) % 100 / 100
            slow = setting > 1 and (ordinal + setting) % 2 == 1 and count < 8
            time.sleep(0.03 if slow else 0.012 * chance**3)

    def on_line(frame: FrameType, event: str, argument: object) -> Tracer | None:
        delay()
        return on_line

    def on_call(frame: FrameType, event: str, argument: object) -> Tracer | None:
        is_users = is_user(frame.f_code.co_filename)
        if not (is_users or frame.f_code.co_name in _HANDOFFS) or not trace.worker():
            return None
        if is_users:
            trace.log("work", f"{frame.f_code.co_filename}:{frame.f_code.co_firstlineno}")
            return on_line
        delay()
        return None

    return on_call


class _Yielded(NamedTuple):
    arrays: list[NDArray[Any]]
    # The digest of the arrays when they were yielded.
    content: str


def _arrays(value: object) -> list[NDArray[Any]]:
    members = nested.members(value) if nested.is_container(value) else [value]
    return [
        member for member in itertools.islice(members, 16) if isinstance(member, np.ndarray) and member.size
    ]


def _content(value: object) -> str:
    text = repr(value) if isinstance(value, int | float | str | tuple | list | dict) else ""
    return xxhash.xxh3_64_hexdigest(b"".join(array.tobytes() for array in _arrays(value)) or text.encode())


def _is_reused(earlier: _Yielded, arrays: list[NDArray[Any]]) -> bool:
    """Return True if `arrays` share memory with an earlier sample that has changed since.

    A later transform may also write to a sample, but then the next sample has memory of its own.
    """
    shared = any(np.may_share_memory(old, new) for old in earlier.arrays for new in arrays)
    return shared and _content(earlier.arrays) != earlier.content


def _watch(trace: Trace) -> Tracer:
    """Return a trace function that inspects samples where they are made, since batching hides reuse and replay."""
    earlier: dict[object, _Yielded] = {}

    def on_return(frame: FrameType, event: str, value: object) -> Tracer | None:
        if event == "return" and value is not None:
            where, key = place(frame), (frame.f_code, trace.worker())
            arrays = _arrays(value)
            if key in earlier and _is_reused(earlier[key], arrays):
                trace.log("reuse", where)
            earlier[key] = _Yielded(arrays, _content(arrays))
            if frame.f_code.co_flags & inspect.CO_GENERATOR:
                trace.log("yield", where, state=_content(value))
        return on_return

    def on_call(frame: FrameType, event: str, argument: object) -> Tracer | None:
        code = frame.f_code
        if code.co_name in calls.NAMES and not is_user(code.co_filename):
            calls.log_call(trace, frame)
        makes_samples = code.co_flags & inspect.CO_GENERATOR or code.co_name in ("__getitem__", "__next__")
        if not makes_samples or trace.epoch is None or not is_user(code.co_filename):
            return None
        frame.f_trace_lines = False
        frame.f_trace = on_return if trace.count("yield", code) < _YIELDS else None
        return frame.f_trace

    return on_call
