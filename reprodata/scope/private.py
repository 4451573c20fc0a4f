"""Everything that touches a private name or the memory of numpy or CPython.

No layout is taken on trust. Before the first write, known values are planted in a probe and looked for in its memory.
If they are not where they should be, that is a ReprodataError. Tested with numpy 1.26 to 2.5 and CPython 3.10 to 3.14.
"""

import _thread
import ctypes
import functools
import platform
import random
import struct
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from reprodata.errors import ReprodataError

Drawer = np.random.Generator | np.random.RandomState  # what draws from a bit generator

NUMPY_GLOBAL: np.random.RandomState = np.random.mtrand._rand
PYTHON_GLOBAL: random.Random = random._inst
NORMAL = struct.Struct("id")  # RandomState's has_gauss and gauss, as C lays them out
_POINTER = struct.Struct("P")

RLock: Any = _thread.RLock  # Any, since the stubs forbid subclasses
is_owned = RLock._is_owned


def require_layout(fits: bool, what: str) -> None:
    """Refuse to go on unless a check of how `what` is laid out in memory has passed."""
    if not fits:
        raise ReprodataError(
            f"reprodata does not know the memory layout of {what} in numpy {np.__version__} on "
            f"{platform.python_implementation()} {platform.python_version()}, and has not written to it. Upgrade "
            "reprodata, or use numpy 1.26 to 2.5 on CPython 3.10 to 3.14 with the GIL."
        )


def memory(address: int, size: int) -> memoryview:
    """The bytes at an address, to read and write. The caller keeps their owner alive."""
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def _pointer_at(address: int) -> int:
    """The address that is stored at an address."""
    return int(_POINTER.unpack(memory(address, _POINTER.size))[0])


def _offset_of(content: bytes, probe: object, what: str) -> int:
    # Only in CPython is an id an address, and only under the GIL is a field replaced in one step.
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    require_layout(sys.implementation.name == "cpython" and has_gil, "objects")
    fields = memory(id(probe), type(probe).__basicsize__).tobytes()
    require_layout(fields.count(content) == 1, what)
    return fields.index(content)


def bits_of(drawer: Drawer) -> np.random.BitGenerator:
    """The bit generator that it draws from."""
    return drawer._bit_generator  # type: ignore[union-attr, unused-ignore]


@functools.cache
def _normal_offset() -> int:
    probe, planted = np.random.RandomState(0), 0.123456789
    probe.set_state((*probe.get_state()[:3], 1, planted))  # type: ignore[arg-type, index]
    return _offset_of(NORMAL.pack(1, planted), probe, "RandomState")


def normal_of(generator: np.random.RandomState) -> memoryview:
    """Where a RandomState keeps the second normal of each pair."""
    return memory(id(generator) + _normal_offset(), NORMAL.size)


@functools.cache
def _twister_size() -> int:
    probe = np.random.MT19937(0)
    probe.random_raw(7)
    state = probe.state["state"]
    return _size_of_state(probe, state["key"].astype(np.uint32).tobytes() + struct.pack("i", state["pos"]))


@functools.cache
def _sfc_size() -> int:
    probe = np.random.SFC64(0)
    return _size_of_state(probe, probe.state["state"]["state"].astype("<u8").tobytes())


def _size_of_state(probe: np.random.BitGenerator, expected: bytes) -> int:
    require_layout(memory(probe.ctypes.state_address, len(expected)) == expected, type(probe).__name__)
    return len(expected)


def twister_memory(bits: np.random.BitGenerator) -> memoryview:
    """An MT19937's 624 words, followed by its position as an int."""
    return memory(bits.ctypes.state_address, _twister_size())


def sfc_memory(bits: np.random.SFC64) -> memoryview:
    """An SFC64's four words."""
    return memory(bits.ctypes.state_address, _sfc_size())


def pcg_memory(bits: np.random.BitGenerator) -> tuple[memoryview, memoryview]:
    """A PCG's state and increment, and the unused half of its last draw. Check `has_native_pcg_layout` first."""
    address = bits.ctypes.state_address
    return memory(_pointer_at(address), 32), memory(address + _POINTER.size, 8)


@functools.cache
def has_native_pcg_layout(kind: type[Any]) -> bool:
    """Whether `kind` is a PCG that keeps its state and increment as native 128-bit integers, as under GCC."""
    if kind not in (np.random.PCG64, np.random.PCG64DXSM):
        return False
    probe = kind(0)
    probe.state = probe.state | {"has_uint32": 1, "uinteger": 123456789}
    # The pointer is followed only if it leads into the probe itself, where numpy keeps those integers.
    if not id(probe) < _pointer_at(probe.ctypes.state_address) <= id(probe) + kind.__basicsize__ - 32:
        return False
    numbers, (words, spare) = probe.state["state"], pcg_memory(probe)
    expected = (numbers["state"] | numbers["inc"] << 128).to_bytes(32, "little")
    return bool(words == expected and spare == struct.pack("iI", 1, 123456789))


@functools.cache
def lock_offsets() -> dict[type, int]:
    """Where each of numpy's classes keeps its lock."""
    bits = np.random.SFC64(0)
    probes = {np.random.BitGenerator: bits} | {
        kind: kind(bits) for kind in (np.random.Generator, np.random.RandomState)
    }
    lock = _POINTER.pack(id(bits.lock))
    return {kind: _offset_of(lock, probe, kind.__name__) for kind, probe in probes.items()}


def set_lock(owner: Drawer | np.random.BitGenerator, lock: object) -> None:
    """Replace the lock that `owner` takes for each draw. numpy has the field, but no way to assign to it."""
    field = id(owner) + next(offset for kind, offset in lock_offsets().items() if isinstance(owner, kind))
    old = _pointer_at(field)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(lock))
    memory(field, _POINTER.size)[:] = _POINTER.pack(id(lock))
    ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(old))


def unlock_in_child(lock: Any) -> None:
    """Free a lock that a thread of the parent held at the fork."""
    lock._at_fork_reinit()


def local_variables() -> Iterator[object]:
    """The values of the local variables of every function that is running, on any thread."""
    for innermost in sys._current_frames().values():
        frame: FrameType | None = innermost
        while frame is not None:
            yield from list(frame.f_locals.values())
            frame = frame.f_back


def target_of(thread: threading.Thread) -> object:
    """The function that a thread was given, or else its class."""
    return getattr(thread, "_target", None) or type(thread)
