"""Everything that touches a private name or the memory of numpy or CPython.

No layout is taken on trust: each offset is found by planting a value in a probe and looking for it.
Checked against numpy 1.26 to 2.5 and CPython 3.10 to 3.13.
"""

import _thread
import ctypes
import functools
import gc
import random
import struct
import threading
from typing import Any

import numpy as np

Drawer = np.random.Generator | np.random.RandomState  # what draws from a bit generator

NUMPY_GLOBAL: np.random.RandomState = np.random.mtrand._rand
PYTHON_GLOBAL: random.Random = random._inst
NORMAL = struct.Struct("id")  # RandomState's has_gauss and gauss, as C lays them out
_POINTER = struct.Struct("P")

RLock: Any = _thread.RLock  # Any, since the stubs forbid subclasses
is_owned = RLock._is_owned


def memory(address: int, size: int) -> memoryview:
    """The bytes at an address, to read and write. The caller keeps their owner alive."""
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def pointer_at(address: int) -> int:
    """The address that is stored at an address."""
    return int(_POINTER.unpack(memory(address, _POINTER.size))[0])


def _offset_of(content: bytes, probe: object) -> int:
    return memory(id(probe), type(probe).__basicsize__).tobytes().index(content)


def bits_of(drawer: Drawer) -> np.random.BitGenerator:
    """The bit generator that it draws from."""
    return drawer._bit_generator  # type: ignore[union-attr, unused-ignore]


@functools.cache
def _normal_offset() -> int:
    probe, planted = np.random.RandomState(0), 0.123456789
    probe.set_state((*probe.get_state()[:3], 1, planted))  # type: ignore[arg-type, index]
    return _offset_of(NORMAL.pack(1, planted), probe)


def normal_of(generator: np.random.RandomState) -> memoryview:
    """Where a RandomState keeps the second normal of each pair."""
    return memory(id(generator) + _normal_offset(), NORMAL.size)


def _find_lock_offsets() -> dict[type, int]:
    bits = np.random.SFC64(0)
    probes = {np.random.BitGenerator: bits} | {kind: kind(bits) for kind in Drawer.__args__}
    return {kind: _offset_of(_POINTER.pack(id(bits.lock)), probe) for kind, probe in probes.items()}


_LOCK_OFFSETS = _find_lock_offsets()  # now, since an observer sets the lock of each new bit generator


def set_lock(owner: Drawer | np.random.BitGenerator, lock: object) -> None:
    """Replace the lock that `owner` takes for each draw. numpy has the field, but no way to assign to it."""
    field = id(owner) + next(offset for kind, offset in _LOCK_OFFSETS.items() if isinstance(owner, kind))
    old = pointer_at(field)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(lock))
    memory(field, _POINTER.size)[:] = _POINTER.pack(id(lock))
    ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(old))


def set_on_class(cls: type, name: str, value: object) -> None:
    """`setattr` for a class that is written in C. Its instances keep their type, as a subclass's would not."""
    (namespace,) = gc.get_referents(vars(cls))
    namespace[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def unlock_in_child(lock: Any) -> None:
    """Free a lock that a thread of the parent held at the fork."""
    lock._at_fork_reinit()


def target_of(thread: threading.Thread) -> object:
    """The function that a thread was given, or else its class."""
    return getattr(thread, "_target", None) or type(thread)
