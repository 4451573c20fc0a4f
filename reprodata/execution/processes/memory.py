"""Shared memory that is reused, has no name to leak, and does not count against /dev/shm on Linux.

Copying a batch of images costs as much as making it, so the sender collates straight into a segment and the
receiver's arrays are views of that. A segment is written to only while nobody else can see it: it is lent with a
message, and comes back when the receiver's last view of it is gone.

A fork would share such a view, and see a later batch in it. So before any fork, the segments in use are mapped
privately, like ordinary memory, and their sender never writes to them again.
"""

import ctypes
import itertools
import math
import mmap
import os
import sys
import tempfile
import uuid
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

SMALL = 64 * 1024  # fewer bytes than this are cheaper to send through the pipe
MOST_IN_PLACE = 8  # fields of one batch; any more share one segment
MOST_KEPT = 80  # each mapping holds two file descriptors, so arrays kept beyond this many are copied out
Bytes = NDArray[np.uint8]
_kept: "weakref.WeakValueDictionary[tuple[Mapping, int], Bytes]" = (
    weakref.WeakValueDictionary()
)  # and address
_MAP_FIXED = 0x10  # on Linux and macOS
_MFD_CLOEXEC = 1


def address(array: NDArray[Any]) -> int:
    """Where its data begins."""
    return array.__array_interface__["data"][0]  # type: ignore[no-any-return]


def attach(handle: int | str, size: int) -> mmap.mmap:
    """Map the segment that has this descriptor, or on Windows this name."""
    if sys.platform == "win32":
        return mmap.mmap(-1, size, tagname=handle)
    return mmap.mmap(int(handle), size)


def _anonymous_file() -> int:
    """The descriptor of a new file with no name, which on Linux lies in memory."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("reprodata")
    # A Python that was built for an older C library, as conda-forge's is, lacks what the running one has.
    if create := getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None):
        if (descriptor := int(create(b"reprodata", _MFD_CLOEXEC))) < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return descriptor
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Segment:
    """`handle` is a file descriptor, or a name on Windows, until the other side has been sent it."""

    def __init__(self, number: int, size: int) -> None:
        self.number, self.size, self.lent = number, size, False
        self.handle: int | str | None
        if sys.platform == "win32":
            self.handle = f"reprodata-{uuid.uuid4().hex}"
        else:
            self.handle = _anonymous_file()
            os.ftruncate(self.handle, size)
        self.map = attach(self.handle, size)
        self.user: weakref.ref[Bytes] | None = None

    def free(self) -> bool:
        """Whether neither side has an array on it."""
        return not self.lent and (self.user is None or self.user() is None)

    def use(self) -> Bytes:
        """The whole segment. It is taken for as long as any view of this array lives."""
        array = np.frombuffer(self.map, np.uint8)
        self.user = weakref.ref(array)
        return array

    def forget_handle(self) -> None:
        """Close the descriptor. The mapping stays."""
        if isinstance(self.handle, int):
            os.close(self.handle)
        self.handle = None


class Lender:
    """The segments that this side writes."""

    def __init__(self) -> None:
        self.segments: dict[int, Segment] = {}
        self.numbers = itertools.count()
        self.in_task: list[tuple[Segment, Bytes]] = []  # may be sent in place

    def take(self, size: int) -> tuple[Segment, Bytes]:
        """The smallest free segment of at least `size` bytes, or a new one."""
        fitting = [segment for segment in self.segments.values() if segment.size >= size and segment.free()]
        if not fitting:
            # Rounding up lets changing shapes share a segment. Pages that are never touched cost nothing.
            fitting.append(Segment(next(self.numbers), 1 << (size - 1).bit_length()))
            self.segments[fitting[0].number] = fitting[0]
        segment = min(fitting, key=lambda each: each.size)
        return segment, segment.use()

    def take_back(self, number: int, reusable: bool) -> None:
        """The other side has no array on this segment any more."""
        if reusable:
            self.segments[number].lent = False
        else:
            del self.segments[number]

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        """np.empty, in memory that the other side can read without a copy."""
        size = math.prod(shape) * dtype.itemsize
        if size < SMALL or dtype.hasobject or len(self.in_task) >= MOST_IN_PLACE:
            return np.empty(shape, dtype)
        self.in_task.append(self.take(size))
        return self.in_task[-1][1][:size].view(dtype).reshape(shape)

    def lend(self, buffers: list[Bytes]) -> list[tuple[Segment, int, int]]:
        """Where each buffer can be read: in place if it was allocated here, else in a copy."""
        places: dict[int, tuple[Segment, int, int]] = {}
        for (number, buffer), (segment, whole) in itertools.product(enumerate(buffers), self.in_task):
            if 0 <= (start := address(buffer) - address(whole)) < segment.size:
                places[number] = segment, start, len(buffer)
        if rest := [number for number in range(len(buffers)) if number not in places]:
            ends = list(
                itertools.accumulate((-(-len(buffers[number]) // 64) * 64 for number in rest), initial=0)
            )
            segment, whole = self.take(ends[-1])
            for number, start in zip(rest, ends, strict=False):
                whole[start : start + len(buffers[number])] = buffers[number]
                places[number] = segment, start, len(buffers[number])
        for segment, _, _ in places.values():
            segment.lent = True
        self.in_task = []
        return [places[number] for number in range(len(buffers))]


class Mapping:
    """Our view of one of the other side's segments. It takes over the descriptor."""

    def __init__(self, handle: int | str, size: int) -> None:
        self.handle, self.map, self.shared = handle, attach(handle, size), True
        if isinstance(handle, int):
            weakref.finalize(self.map, os.close, handle).atexit = False

    def make_private(self, start: int) -> None:
        """Map the same pages at the same address, `start`, so that a write to one copies it first."""
        if self.shared:
            self.shared = False
            access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | _MAP_FIXED
            place, size = ctypes.c_void_p(start), ctypes.c_size_t(len(self.map))
            ctypes.CDLL(None).mmap(place, size, access, flags, self.handle, ctypes.c_int64(0))


class Borrower:
    """The segments that the other side writes. One is handed back when its last array is gone."""

    def __init__(self) -> None:
        self.mappings: dict[int, Mapping] = {}
        self.returned: deque[int] = deque()

    def borrow(self, places: list[tuple[int, int, int]]) -> list[Bytes]:
        """The buffers at these places: a segment's number, a start and a size."""
        wholes = {number: np.frombuffer(self.mappings[number].map, np.uint8) for number, _, _ in places}
        for number, whole in wholes.items():
            _kept[self.mappings[number], address(whole)] = whole
            weakref.finalize(whole, self.returned.append, number).atexit = False
        buffers = [wholes[number][start : start + size] for number, start, size in places]
        return [buffer.copy() for buffer in buffers] if len(_kept) > MOST_KEPT else buffers

    def collect_returned(self) -> list[tuple[int, bool]]:
        """The segments that are done with, each with whether it may be written to again."""
        numbers = [self.returned.popleft() for _ in range(len(self.returned))]
        news = [(number, self.mappings[number].shared) for number in numbers]
        for number, shared in news:
            if not shared:
                del self.mappings[number]
        return news


def _keep_from_forks() -> None:
    for mapping, start in list(_kept):
        mapping.make_private(start)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_keep_from_forks)
