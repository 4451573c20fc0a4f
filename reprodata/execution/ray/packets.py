"""The messages to and from a Ray actor, and how a reply's large arrays become the consumer's own.

From another node they come through Ray's object store. There they are read-only and take room that others need, so
they are copied out. An actor on the consumer's node saves both copies: it collates into shared memory, as a worker
process does, and the consumer opens each segment through /proc. The rules of memory.py hold for those segments.
"""

import io
import os
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from reprodata.execution.processes.channel import Parcel, pickled
from reprodata.execution.processes.memory import Borrower, Bytes, Lender, Mapping
from reprodata.pipeline.collate import Allocate

_SPARE = 4  # blocks of memory that are kept for an actor's later batches
Returned = Sequence[tuple[int, bool]]  # as Borrower.collect_returned gives them


class Place(NamedTuple):
    """Where an array lies in an actor's shared memory."""

    segment: int
    start: int
    size: int
    path: str  # of the segment


class Packet(NamedTuple):
    """A pickled message. Its large arrays are beside it, or else in shared memory."""

    data: bytes
    buffers: Sequence[Bytes]
    places: Sequence[Place] = ()

    def open(self, buffers: list[Bytes]) -> Any:
        """The message, with its large arrays on these buffers."""
        return Parcel(io.BytesIO(self.data), buffers).open()


def view_of(pid: int) -> tuple[int, str] | None:
    """Our user, and the namespace of process `pid`. Two processes of a node that agree can open each other's files."""
    try:
        return os.stat("/proc/self").st_uid, os.readlink(f"/proc/{pid}/ns/pid")
    except OSError:
        return None


class Outbox:
    """An actor's side."""

    def __init__(self, *, shares_memory: bool) -> None:
        self.lender = Lender() if shares_memory else None
        self.allocate: Allocate = self.lender.allocate if self.lender else np.empty

    def take_back(self, returned: Returned) -> None:
        for number, reusable in returned:
            assert self.lender is not None
            if not reusable:
                self.lender.segments[number].forget_handle()
            self.lender.take_back(number, reusable)

    def pack(self, message: object) -> Packet:
        data, buffers = pickled(message)
        if self.lender is None:
            return Packet(data, buffers)
        places = [
            Place(segment.number, start, size, f"/proc/{os.getpid()}/fd/{segment.handle}")
            for segment, start, size in self.lender.lend(buffers)
        ]
        return Packet(data, (), places)


class Inbox:
    """The consumer's side, for one actor."""

    def __init__(self) -> None:
        self.borrower = Borrower()
        self.spare: deque[memoryview] = deque(maxlen=_SPARE)  # memory whose arrays are gone

    def open(self, packet: Packet) -> Any:
        """The message. An OSError means that the actor is gone."""
        if not packet.places:
            return packet.open(list(map(self._copy, packet.buffers)))
        for place in packet.places:
            if place.segment not in self.borrower.mappings:
                handle = os.open(place.path, os.O_RDWR)
                self.borrower.mappings[place.segment] = Mapping(handle, os.fstat(handle).st_size)
        return packet.open(
            self.borrower.borrow([(each.segment, each.start, each.size) for each in packet.places])
        )

    def _copy(self, buffer: Bytes) -> Bytes:
        """A copy, in the memory of an earlier batch if that fits: new pages cost as much as the copying."""
        for _ in range(len(self.spare)):
            if len(buffer) <= len(memory := self.spare.popleft()) <= 2 * len(buffer):
                break
            self.spare.append(memory)
        else:
            memory = np.empty_like(buffer).data
        copy = np.frombuffer(memory, np.uint8, len(buffer))  # every view of it keeps it alive
        copy[:] = buffer
        weakref.finalize(copy, self.spare.append, memory).atexit = False
        return copy
