"""A lock that swaps a bit generator's state for the current scope's.

A numpy draw can have any name, and be made from C. But each one takes its bit generator's lock, so the lock is the one
place that sees them all. A Switch is such a lock. When it is taken from another scope than last time, it puts the
state away where it belongs and loads this scope's, or starts one. A draw in the same scope costs one comparison.

The invariant: `store` is where the loaded state belongs, and is None while the state is half written. So an exception
or a fork at any moment loses no stream.
"""

import functools
import weakref
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from reprodata.errors import warn
from reprodata.scope import inner_loop, private
from reprodata.scope.context import Scope, current
from reprodata.scope.private import NORMAL, RLock
from reprodata.seed import LEGACY, TWISTER_WORDS, Entropy

_NOBODY = object()
_NO_NORMAL = bytes(NORMAL.size)
_acquire, _current_scope = RLock.acquire, current.get  # looked up once, as they are on the path of every draw
_switches: "weakref.WeakSet[Switch]" = weakref.WeakSet()


class Switch(RLock):  # type: ignore[misc]
    """The lock of one bit generator. With no `label`, it follows only the scopes that adopted it."""

    __slots__ = ("bits", "label", "normal", "normal_owner", "outside", "owner", "state", "store")

    def __init__(self, bits: np.random.BitGenerator, state: Any) -> None:
        self.bits = bits
        self.state = state  # the class's own `state` descriptor
        self.label: bytes | None = None
        self.outside: dict[object, Any] = {}  # the store of the program's own state
        self.owner: object = None  # the scope that drew last
        self.store: dict[object, Any] | None = self.outside
        self.carry_normal_of(None)
        _switches.add(self)

    def carry_normal_of(self, generator: np.random.RandomState | None) -> None:
        """Swap the normal that `generator` keeps for its next draw together with the bits."""
        self.normal_owner = generator  # keeps the memory alive
        self.normal = (
            memoryview(bytearray(NORMAL.size)) if generator is None else private.normal_of(generator)
        )

    def __enter__(self) -> None:
        try:
            _acquire(self)
            if _current_scope() is not self.owner:
                self.follow(_current_scope())
        except BaseException:
            self.give_up()
            raise

    def give_up(self) -> None:
        """After an error in `__enter__`: release the lock if it was taken, and make the next draw look again."""
        if private.is_owned(self):
            self.owner = _NOBODY
            self.release()

    def label_in(self, scope: Scope) -> bytes | None:
        """What its stream is called in `scope`, if it has one there."""
        return self.label or scope.stage.held.get(id(self))

    def follow(self, scope: Scope | None) -> None:
        """Load the state that is due in `scope`."""
        store, label = self.outside, None
        if scope is not None:
            scope.used = True  # `owner` will remember it
            if label := self.label_in(scope):
                store = scope.streams
        self.owner = scope  # first, since newer numpy's `state` takes this lock again
        if store is not self.store:
            if self.store is not None:
                self.store[self] = self.save(), self.normal.tobytes()
            self.store = None
            if scope is None or label is None or self in store:
                state, self.normal[:] = store[self]
                self.load(state)
            else:
                self.start(scope.keyed(scope.path() + label, label))
                self.normal[:] = _NO_NORMAL
            self.store = store

    def set_normal(self, has_gauss: int = 0, gauss: float = 0.0) -> None:
        self.normal[:] = NORMAL.pack(has_gauss, gauss)

    def save(self) -> Any:
        """The loaded state, in whatever form is quickest."""
        return self.state.__get__(self.bits)

    def load(self, state: Any) -> None:
        self.state.__set__(self.bits, state)

    def start(self, path: bytes) -> None:
        """Load the first state of the stream of `path`."""
        kind: Any = type(self.bits)
        if self.label == LEGACY:
            warn(
                f"np.random runs on {kind.__name__}, so scopes give other numbers than with numpy's default. "
                "Call np.random.set_bit_generator in every process and run, or in none."
            )
        self.state.__set__(self.bits, kind(Entropy(path)).state)

    def unlock_in_child(self) -> None:
        self.owner = _NOBODY  # another thread may have been inside `follow`
        private.unlock_in_child(self)


class _PcgSwitch(Switch):
    """For `default_rng`'s bits. Making a new PCG64 and moving its `state` dict would take 7 µs."""

    __slots__ = ("spare", "words")
    _MULTIPLIER, _MASK = 0x2360ED051FC65DA44385DF649FCCF645, 2**128 - 1
    _NO_SPARE = bytes(8)

    def __init__(self, bits: np.random.BitGenerator, state: Any) -> None:
        super().__init__(bits, state)
        self.words, self.spare = private.pcg_memory(bits)

    def save(self) -> tuple[type, bytes, bytes]:
        return type(self.bits), self.words.tobytes(), self.spare.tobytes()

    def load(self, state: tuple[type, bytes, bytes]) -> None:
        _, self.words[:], self.spare[:] = state

    def start(self, path: bytes) -> None:
        if self.label == LEGACY:
            return super().start(path)
        # PCG's own seeding, from the four words that Entropy gives: a seed and a sequence, high word first.
        first = xxh3_128_digest(path)
        second = xxh3_128_digest(first)
        seed = int.from_bytes(first[8:] + first[:8], "little")
        increment = (int.from_bytes(second[8:] + second[:8], "little") << 1 | 1) & self._MASK
        state = ((seed + increment) * self._MULTIPLIER + increment) & self._MASK
        self.words[:] = (state | increment << 128).to_bytes(32, "little")
        self.spare[:] = self._NO_SPARE


class _TwisterSwitch(Switch):
    """MT19937's `state` property takes 100 µs, so its words are moved as memory."""

    __slots__ = ("fill", "filler", "filler_state", "key", "position", "words")

    def __init__(self, bits: np.random.BitGenerator, state: Any) -> None:
        super().__init__(bits, state)
        key_bytes = TWISTER_WORDS * 4
        self.words = private.twister_memory(bits)
        self.key = np.frombuffer(self.words[:key_bytes], np.uint64).data
        self.position = self.words[key_bytes:].cast("i")
        self.filler = np.random.SFC64(0)
        self.fill: Any = functools.partial(self.filler.random_raw, TWISTER_WORDS // 2)
        self.filler_state = private.sfc_memory(self.filler)

    def save(self) -> bytes:
        return self.words.tobytes()

    def load(self, state: bytes) -> None:
        self.words[:] = state

    def start(self, path: bytes) -> None:
        # The same state as Seed.random_state() builds.
        block = xxh3_128_digest(path)
        self.filler_state[:] = block + xxh3_128_digest(block)
        self.key[:] = self.fill()
        self.position[0] = 0

    def unlock_in_child(self) -> None:
        super().unlock_in_child()
        private.unlock_in_child(self.filler.lock)


class _QuickTwisterSwitch(*inner_loop.lock_mixins(Switch, _TwisterSwitch, _acquire), _TwisterSwitch):  # type: ignore[misc]
    """The same, with `__enter__` and a sample's first `follow` in C if that is in use."""

    __slots__ = ()


class _EarlyWriteSwitch(_TwisterSwitch):
    """For numpy whose `set_state` writes the cached normal before it takes the lock.

    That write lands in the state of whichever scope drew last, so the true value is noted at each release.
    """

    __slots__ = ("noted",)

    def carry_normal_of(self, generator: np.random.RandomState | None) -> None:
        super().carry_normal_of(generator)
        self.noted = self.normal.tobytes()

    def __exit__(self, *error: object) -> None:
        self.noted = self.normal.tobytes()
        self.release()

    def follow(self, scope: Scope | None) -> None:
        self.normal[:] = self.noted
        super().follow(scope)
        self.noted = self.normal.tobytes()


def switch_class(bits: np.random.BitGenerator) -> type[Switch]:
    """The quickest kind of Switch that is right for `bits`."""
    if isinstance(bits, np.random.MT19937):
        return _QuickTwisterSwitch if state_calls_take_the_lock() else _EarlyWriteSwitch
    return _PcgSwitch if private.has_native_pcg_layout(type(bits)) else Switch


@functools.cache
def state_calls_take_the_lock() -> bool:
    """Whether RandomState's seed, get_state and set_state hold the lock throughout, as newer numpy does."""
    entered = []

    class Spy(RLock):  # type: ignore[misc]
        def __enter__(self) -> None:
            entered.append(self.acquire())

    probe = np.random.RandomState(0)
    private.set_lock(probe, Spy())
    probe.set_state(probe.get_state())
    return len(entered) == 2


def unlock_switches() -> None:
    """In the child of a fork: free every Switch."""
    for switch in list(_switches):
        switch.unlock_in_child()
