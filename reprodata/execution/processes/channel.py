"""Send objects to another process: large arrays through shared memory, the rest through a pipe.

Each message opens with a head that says which of the other side's segments are free again, which of ours are new,
and where the message's arrays lie. The descriptors of new segments follow it on the same socket. A message that is
half sent or half read leaves the channel useless, so the pool closes a worker that was interrupted in one.
"""

import copyreg
import errno
import io
import os
import pickle
import socket
import struct
import sys
import weakref
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from reprodata.errors import WorkerError
from reprodata.execution.processes.memory import SMALL, Borrower, Bytes, Lender, Mapping, Segment
from reprodata.execution.remote.pickling import cannot_travel, dumps_message
from reprodata.execution.tasks import Reply
from reprodata.tensors import reducers

OUT_OF_DESCRIPTORS = "ran out of open files. Raise the limit, as with `ulimit -n 4096`, or use fewer workers"


def lacks_descriptors(error: BaseException) -> bool:
    """Whether `error` says that no further file descriptor can be opened or sent."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ETOOMANYREFS)


def raise_if_out_of_descriptors(error: BaseException) -> None:
    """In the consumer, where any other OSError means that a worker is gone. A new one would not help with this."""
    if lacks_descriptors(error):
        raise WorkerError(f"This process {OUT_OF_DESCRIPTORS}.") from error


def pickled(message: object) -> tuple[bytes, list[Bytes]]:
    """The pickle of a message, and the bytes of its large arrays, which are left out of that."""
    buffers: list[Bytes] = []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        if len(raw := buffer.raw()) >= SMALL:
            buffers.append(np.frombuffer(raw, np.uint8))
        return len(raw) < SMALL

    try:
        pickler = pickle.Pickler(file := io.BytesIO(), 5, buffer_callback=in_band)
        pickler.dispatch_table = copyreg.dispatch_table | reducers()
        pickler.dump(message)
        return file.getvalue(), buffers
    except (pickle.PicklingError, AttributeError, TypeError):  # an instance of a local class, say
        buffers.clear()
        return dumps_message(message, in_band), buffers


class Parcel(NamedTuple):
    """A message that has arrived. Unpickling may need the classes that an earlier one brings, so it is a step apart."""

    data: io.BytesIO
    buffers: list[Bytes]

    def open(self) -> Any:
        """The message, or a Reply that says why it cannot be rebuilt. Its large arrays lie in shared memory."""
        try:
            return pickle.load(self.data, buffers=self.buffers)
        except Exception as error:
            return Reply([], error=cannot_travel(error))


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
        """Pickle and send. An OSError means that the other side is gone, or that descriptors have run out."""
        data, buffers = pickled(message)
        places = self.lender.lend(buffers) if buffers or self.lender.in_task else []
        new: list[Segment] = list({each: None for each, _, _ in places if each.handle is not None})
        returned = self.borrower.collect_returned()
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

    def receive(self) -> "Parcel":
        """Wait for the next message. EOFError means that the other side is gone, and OSError is as in `send`."""
        file = io.BytesIO(self.pipe.recv_bytes())
        returned, new, places = pickle.load(file)
        for number, reusable in returned:
            self.lender.take_back(number, reusable)
        for number, handle, size in new:
            if isinstance(handle, int):
                marker, descriptors, _, _ = socket.recv_fds(self.socket, 1, 1)
                if not marker:
                    raise EOFError
                if not descriptors:
                    # The kernel drops a descriptor that we have no room for.
                    raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
                handle = descriptors[0]
            self.borrower.mappings[number] = Mapping(handle, size)
        return Parcel(file, self.borrower.borrow(places) if places else [])

    def close(self) -> None:
        """Close our end, which the other side sees as EOFError."""
        _open.discard(self)
        self.pipe.close()
        if sys.platform != "win32":
            self.socket.close()
        for segment in self.lender.segments.values():
            segment.forget_handle()
        self.lender, self.borrower = Lender(), Borrower()  # arrays that are still in use keep their maps


_open: "weakref.WeakSet[Channel]" = weakref.WeakSet()


def _close_inherited() -> None:
    # A worker learns that its parent is gone when the pipe ends, and a copy in any other child would hide that.
    for channel in list(_open):
        channel.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
