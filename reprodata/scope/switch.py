"""A lock that swaps a bit generator's state to the current scope's.

Every numpy draw takes its bit generator's lock, whatever the call was named when it was imported. So the
lock is the one place that sees them all.
"""

import _thread
import ctypes
import functools
import os
import struct
import sys
import weakref
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from reprodata.scope.context import current
from reprodata.seed import TWISTER_WORDS, Entropy

_NOBODY = object()
_NORMAL = struct.Struct("id")  # RandomState's has_gauss and gauss, as C lays them out
_NO_NORMAL = bytes(_NORMAL.size)
_KEY_BYTES = TWISTER_WORDS * 4
_switches: "weakref.WeakSet[Switch]" = weakref.WeakSet()


def _memory(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


@functools.cache
def _normal_offset() -> int:
    """Where a RandomState keeps the second normal of each pair: plant one, and look for it."""
    probe, planted = np.random.RandomState(0), 0.123456789
    probe.set_state((*probe.get_state()[:3], 1, planted))  # type: ignore[arg-type, index]
    return _memory(id(probe), type(probe).__basicsize__).tobytes().index(_NORMAL.pack(1, planted))


class Switch(_thread.RLock):  # type: ignore[misc]
    """The lock of one bit generator. With no `label`, it follows only the scopes that adopted it."""

    __slots__ = ("bits", "generator", "kind", "label", "normal", "outside", "owner", "store")

    def __init__(self, bits: Any, kind: Any) -> None:
        self.bits, self.kind = bits, kind
        self.label: bytes | None = None
        self.outside: dict[object, Any] = {}
        self.owner: object = None  # the scope that drew last
        self.store: dict[object, Any] | None = self.outside  # where the loaded state belongs
        self.normal = memoryview(bytearray(_NORMAL.size))
        _switches.add(self)

    def carry_normal_of(self, generator: np.random.RandomState) -> None:
        self.generator = generator  # keeps the memory alive
        self.normal = _memory(id(generator) + _normal_offset(), _NORMAL.size)

    def __enter__(self) -> None:  # type: ignore[override]
        try:
            self.acquire()
            if current.get() is not self.owner:
                self.follow()
        except BaseException:
            if self._is_owned():  # type: ignore[attr-defined]
                self.release()
            raise

    def follow(self) -> None:
        scope = current.get()
        label = scope and (self.label or scope.stage.held.get(id(self)))
        store = scope.streams if scope and label else self.outside
        if store is not self.store:
            # In this order an exception or a fork may come after any line and lose no state.
            self.owner = _NOBODY
            if self.store is not None and sys.getrefcount(self.store) > 2:  # else its scope is gone
                self.store[self] = self.save(), self.normal.tobytes()
            self.store = None
            if self in store:
                state, self.normal[:] = store[self]
                self.load(state)
            else:
                self.start(scope.path() + label)  # type: ignore[union-attr, operator]
                self.normal[:] = _NO_NORMAL
            self.store = store
        self.owner = scope

    def set_normal(self, has_gauss: int = 0, gauss: float = 0.0) -> None:
        self.normal[:] = _NORMAL.pack(has_gauss, gauss)

    def save(self) -> Any:
        return self.kind.state.__get__(self.bits)

    def load(self, state: Any) -> None:
        self.kind.state.__set__(self.bits, state)

    def start(self, path: bytes) -> None:
        self.load(self.kind(Entropy(path)).state)

    def unlock_after_fork(self) -> None:
        for lock in (self, self.kind.lock.__get__(self.bits)):
            lock._at_fork_reinit()  # type: ignore[union-attr]


class TwisterSwitch(Switch):  # type: ignore[misc]
    """MT19937's `state` property takes 100 µs, so its words are moved as memory."""

    __slots__ = ("filler", "filler_state", "key", "memory", "position")

    def __init__(self, bits: Any, kind: Any) -> None:
        super().__init__(bits, kind)
        self.memory = _memory(bits.ctypes.state_address, _KEY_BYTES + 4)
        self.key = np.frombuffer(self.memory[:_KEY_BYTES], np.uint64)
        self.position = self.memory[_KEY_BYTES:].cast("i")
        self.filler = np.random.SFC64(0)
        self.filler_state = _memory(self.filler.ctypes.state_address, 32)

    def save(self) -> Any:
        return self.memory.tobytes()

    def load(self, state: Any) -> None:
        self.memory[:] = state

    def start(self, path: bytes) -> None:
        # The same state as Seed.random_state() builds.
        block = xxh3_128_digest(path)
        self.filler_state[:] = block + xxh3_128_digest(block)
        self.key[...] = self.filler.random_raw(TWISTER_WORDS // 2)
        self.position[0] = 0

    def unlock_after_fork(self) -> None:
        super().unlock_after_fork()
        self.filler.lock._at_fork_reinit()  # type: ignore[attr-defined]


class EarlyWriteSwitch(TwisterSwitch):  # type: ignore[misc]
    """For numpy whose `set_state` writes the cached normal before it takes the lock.

    That write lands in the state of whichever scope drew last, so the true value is noted at each release.
    """

    noted: bytes | None = None

    def __exit__(self, *error: object) -> None:
        self.noted = self.normal.tobytes()
        self.release()

    def follow(self) -> None:
        if self.noted is not None:
            self.normal[:] = self.noted
        super().follow()
        self.noted = self.normal.tobytes()


@functools.cache
def state_calls_take_the_lock() -> bool:
    """Whether RandomState's seed, get_state and set_state hold the lock throughout, as newer numpy does."""
    entered = []

    class Spy(_thread.RLock):  # type: ignore[misc]
        def __enter__(self) -> None:  # type: ignore[override]
            entered.append(self.acquire())

    probe = np.random.RandomState(type("MT19937", (np.random.MT19937,), {"lock": Spy()})(0))
    entered.clear()
    probe.set_state(probe.get_state())
    return len(entered) == 2


def _unlock_all() -> None:
    for switch in list(_switches):
        switch.unlock_after_fork()


@functools.cache
def survive_forks() -> None:
    """A child inherits locks that other threads held, but not the threads that would release them."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_unlock_all)
