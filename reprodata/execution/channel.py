"""Send objects to another process: large arrays through shared memory, the rest through a pipe.

Each message opens with a head that says which of the other side's segments are free again, which of ours are new,
and where the message's arrays lie. The descriptors of new segments follow it on the same socket. A message that is
half sent or half read leaves the channel useless, so the pool closes a worker that was interrupted in one.
"""

import contextlib
import io
import os
import pickle
import socket
import struct
import sys
import weakref
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from reprodata.execution.memory import SMALL, Borrower, Bytes, Lender, Segment, attach
from reprodata.execution.pickling import dumps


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
        """Pickle and send. An OSError means that the other side is gone."""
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
        """Wait for the next message. Its large arrays are views of the other side's segments."""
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
        """Close our end, which the other side sees as EOFError."""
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
