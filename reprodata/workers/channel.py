"""Send objects to another process: large arrays through shared memory, the rest through a pipe."""

import contextlib
import io
import marshal
import os
import pickle
import socket
import struct
import sys
import types
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from reprodata.errors import UsageError
from reprodata.scope import numpy_generators, python_generators
from reprodata.workers.memory import SMALL, Borrower, Bytes, Lender, Segment, attach


def _global_generator(name: str) -> object:
    return numpy_generators.GLOBAL if name == "numpy" else python_generators.GLOBAL


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):  # cloudpickle drops the file name, which tracebacks need
            return marshal.loads, (marshal.dumps(value),)
        if (paddle := sys.modules.get("paddle")) and isinstance(value, paddle.Tensor):  # not picklable in 2.6
            return paddle.to_tensor, (value.numpy(),)
        # A copy of a global generator, as `from numpy.random import rand` would drag along, is no longer global.
        if value is numpy_generators.GLOBAL or value is python_generators.GLOBAL:
            return _global_generator, ("numpy" if value is numpy_generators.GLOBAL else "python",)
        return super().reducer_override(value)


def dumps(value: object, in_band: Callable[[pickle.PickleBuffer], bool] | None = None) -> bytes:
    """Pickle code and data for a process that was not forked."""
    file = io.BytesIO()
    _Pickler(file, 5, in_band).dump(value)
    return file.getvalue()


def _dumps_message(message: object) -> tuple[bytes, list[Bytes]]:
    buffers: list[Bytes] = []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        if len(raw := buffer.raw()) >= SMALL:
            buffers.append(np.frombuffer(raw, np.uint8))
        return len(raw) < SMALL

    try:
        return pickle.dumps(message, 5, buffer_callback=in_band), buffers
    except (pickle.PicklingError, AttributeError, TypeError):  # an instance of a local class, say
        buffers.clear()
        return dumps(message, in_band), buffers


def cannot_travel(error: BaseException) -> UsageError:
    problem = UsageError(
        f"A value cannot be pickled for another process ({error}). Make it a plain array, string or "
        'container, or use backend="thread".'
    )
    problem.__cause__ = error
    return problem


class Unreadable(Exception):
    """A message arrived whole, but its objects could not be rebuilt."""


class Channel:
    """One end of a pipe. One thread may send while another receives."""

    def __init__(self, pipe: Connection, timeout: float | None = None) -> None:
        self.pipe, self.lender, self.borrower = pipe, Lender(), Borrower()
        if sys.platform != "win32":
            self.socket = socket.socket(fileno=os.dup(pipe.fileno()))
            self.socket.setblocking(True)
            if timeout:  # the other side may stall in the middle of a message
                interval = struct.pack("ll", int(timeout) + 30, 0)
                for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
                    self.socket.setsockopt(socket.SOL_SOCKET, option, interval)
        _open.add(self)

    def send(self, message: object) -> None:
        data, buffers = _dumps_message(message)
        places = self.lender.lend(buffers)
        new: list[Segment] = list({each: None for each, _, _ in places if each.handle is not None})
        returned = [self.borrower.returned.popleft() for _ in range(len(self.borrower.returned))]
        head = (
            returned,
            [(segment.number, segment.handle, segment.size) for segment in new],
            [(segment.number, start, size) for segment, start, size in places],
        )
        self.pipe.send_bytes(pickle.dumps(head) + data)
        for segment in new:
            if isinstance(segment.handle, int):
                socket.send_fds(self.socket, [b"f"], [segment.handle])
            segment.forget_handle()

    def receive(self) -> Any:
        file = io.BytesIO(self.pipe.recv_bytes())
        returned, new, places = pickle.load(file)
        for number in returned:
            self.lender.segments[number].lent = False
        for number, handle, size in new:
            with contextlib.ExitStack() as closing:
                if isinstance(handle, int):
                    descriptors = socket.recv_fds(self.socket, 1, 1)[1]
                    if not descriptors:
                        raise EOFError
                    closing.callback(os.close, handle := descriptors[0])
                self.borrower.maps[number] = attach(handle, size)
        try:
            return pickle.load(file, buffers=self.borrower.borrow(places))
        except Exception as error:
            raise Unreadable(f"{type(error).__name__}: {error}") from error

    def close(self) -> None:
        _open.discard(self)
        self.pipe.close()
        if sys.platform != "win32":
            self.socket.close()
        for segment in self.lender.segments:
            segment.forget_handle()
        self.lender, self.borrower = Lender(), Borrower()  # arrays that are still in use keep their maps


_open: "weakref.WeakSet[Channel]" = weakref.WeakSet()


def _close_inherited() -> None:
    # A worker learns that its parent is gone when the pipe ends, and a copy in any other child would hide that.
    for channel in list(_open):
        channel.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
