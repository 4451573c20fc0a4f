"""Replace the lock of a bit generator that may be shared, and that other threads may be drawing from.

Each Generator or RandomState keeps its own reference to the lock of its bit generator, so all of them need the new one.
A thread that is already waiting for the old lock will still draw once under it. So the change has three steps:

1. Every holder gets a `_Relay`, which takes the old lock too. From then on, nobody new waits for the old lock alone.
2. The draws that began before that are waited for.
3. Every holder gets the new lock. A thread that still waits for the relay is passed on to it.

Most often the old lock is freed in step 1, which proves that nothing else held it, and no search is needed.

The invariant: any two draws from one bit generator exclude each other, and none bypasses the new lock once it is there.
"""

import contextlib
import gc
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from reprodata.scope import private
from reprodata.scope.private import Drawer

Lock = TypeVar("Lock")


@contextlib.contextmanager
def holding(lock: Any) -> Iterator[None]:
    """`with lock:`, which a Switch or an observer would take for a draw."""
    lock.acquire()
    try:
        yield
    finally:
        lock.release()


class _Relay(private.RLock):  # type: ignore[misc]
    """A lock that also takes its predecessor while that exists, and its successor once there is one."""

    def __init__(self, predecessor: object) -> None:
        self.predecessor = weakref.ref(predecessor)
        self.successor: Any = contextlib.nullcontext()
        self.entries: list[contextlib.ExitStack] = []

    def __enter__(self) -> None:
        with contextlib.ExitStack() as taken:
            if (predecessor := self.predecessor()) is not None:
                taken.enter_context(holding(predecessor))
            taken.enter_context(holding(self))
            taken.enter_context(self.successor)
            self.entries.append(taken.pop_all())

    def __exit__(self, *error: object) -> None:
        self.entries.pop().close()


def replace_lock(
    bits: np.random.BitGenerator, known: Sequence[Drawer], make: Callable[[list[Drawer]], Lock]
) -> Lock:
    """Give `bits`, and everything that draws from it, the lock that `make(drawers)` returns.

    `make` is called while no thread draws. The `known` drawers need no search, and come last in its argument.
    """
    relay, drawers = _Relay(bits.lock), list(known)
    for holder in (bits, *drawers):
        private.set_lock(holder, relay)
    for search in (gc.get_referrers, _frozen_objects):
        if relay.predecessor() is not None:
            drawers[:0] = _drawers_among(search(relay.predecessor()), bits)
            for drawer in drawers:
                private.set_lock(drawer, relay)
            _wait_for_draws_under(relay.predecessor())
    with relay:
        relay.successor = lock = make(drawers)
        with holding(lock):
            for holder in (*drawers, bits):
                private.set_lock(holder, lock)
    return lock


def _drawers_among(things: Sequence[Any], bits: np.random.BitGenerator) -> list[Drawer]:
    return [each for each in things if issubclass(type(each), Drawer) and private.bits_of(each) is bits]


def _frozen_objects(_lock: object) -> list[object]:
    """A list that includes what `gc.freeze()` hides from `gc.get_referrers`, found by following references."""
    if not gc.get_freeze_count():
        return []
    level: list[object] = [sys.modules, *gc.get_objects(), *private.local_variables()]
    found: dict[int, object] = {}
    while level:
        new = {id(each): each for each in filter(gc.is_tracked, level) if id(each) not in found}
        found |= new
        level = gc.get_referents(*new.values())
    return list(found.values())


def _wait_for_draws_under(lock: Any) -> None:
    """Wait for each `with lock:` of another thread. It keeps a bound `__exit__` from its start to its end."""
    is_ours = isinstance(lock, private.RLock) and private.is_owned(lock)
    if lock is None or is_ours or threading.active_count() == 1:
        return
    for ended in [_when_freed(each) for each in gc.get_referrers(lock) if _is_exit_method(each)]:
        ended.wait()


def _is_exit_method(thing: Any) -> bool:
    return (
        issubclass(type(thing), types.BuiltinMethodType | types.MethodType) and thing.__name__ == "__exit__"
    )


def _when_freed(thing: object) -> threading.Event:
    freed = threading.Event()
    weakref.finalize(thing, freed.set)
    return freed
