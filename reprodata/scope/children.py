"""A thread or fork that starts inside a scope gets a child scope, by start order.

A new thread starts with no context variables, so its draws would leave the scope. A fork starts with its parent's, so
both would draw the same numbers. `Thread.start` is patched and forks are counted, to give each a path of its own.

The invariant: no two threads or processes share a Scope, so a Scope needs no lock.
"""

import functools
import os
import threading
from collections.abc import Callable

from reprodata import keys, registry
from reprodata.errors import warn
from reprodata.scope.context import Scope, background, current
from reprodata.scope.private import target_of
from reprodata.seed import tag

# The thread functions of pools that give each piece of work to whichever thread is free.
_POOLS = {
    ("concurrent.futures.thread", "_worker"),
    ("multiprocessing.pool", "worker"),
    *(function for each in registry.facts().values() for function in each.pool_functions),
}
_FORK = tag(keys.Step.FORK)

on_reader_thread: list[Callable[[], object]] = []  # called first on each thread that a source or stage starts


class _PoolScope(Scope):
    __slots__ = ()

    def path(self) -> bytes:
        warn(
            "A thread pool inside a scope draws random numbers, and timing decides which thread gets which "
            "sample. Use Pipeline.map with workers, or reprodata.paddle.xmap_readers."
        )
        return super().path()


def _adopt_thread(thread: threading.Thread, scope: Scope) -> None:
    target = target_of(thread)
    # Counting by name keeps a helper that starts only once, such as tqdm's monitor, from shifting the others.
    name = getattr(target, "__name__", "")
    number = scope.count(tag(keys.Step.THREAD, name))
    pooled = number > 0 and (getattr(target, "__module__", ""), name) in _POOLS
    child = (_PoolScope if pooled else Scope)(
        scope.path() + tag(keys.Step.THREAD, name, number), None, scope.stage
    )
    run = thread.run

    def run_in_scope() -> None:
        del thread.run
        current.set(child)
        if child.stage.epoch is not None:
            background.set(True)
            for prepare in on_reader_thread:
                prepare()
        run()

    thread.run = run_in_scope  # type: ignore[method-assign]


def _count_fork() -> None:
    if scope := current.get():
        scope.count(_FORK)


def _enter_fork() -> None:
    if scope := current.get():
        current.set(Scope(scope.path() + tag(keys.Step.FORK, scope.count(_FORK)), None, scope.stage))


def patch() -> None:
    """Watch each thread and fork that starts from now on."""
    start = threading.Thread.start

    @functools.wraps(start)
    def start_in_scope(self: threading.Thread) -> None:
        scope = current.get()
        if scope is not None and self.ident is None:
            _adopt_thread(self, scope)
        start(self)

    threading.Thread.start = start_in_scope  # type: ignore[method-assign]
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_count_fork, after_in_child=_enter_fork)
