"""Keep a pool's workers busy a few tasks ahead of the consumer.

Tickets wait in a window in the order of their jobs, and the consumer only ever takes the oldest. So results and
errors arrive in the order of `Inline`, whichever worker finishes first.

Pure code cannot tell which worker it runs on, so a task goes to the least busy. Code under a drop-in may well
remember what it has read. There the workers take turns, and tasks have sizes that no clock decides, so that the same
command gives the same bytes, as it does with the stock loader.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from reprodata.execution.executor import Executor
from reprodata.execution.inline import Inline
from reprodata.execution.pool import Pool, Ticket
from reprodata.execution.tasks import Do, Forget, Read, Reply
from reprodata.pipeline.node import Element, Job, Node, StreamPath
from reprodata.pipeline.sources import Local

MOST_AT_ONCE = 64  # unbatched elements in one task
MOST_IN_TURN = 8  # the same, where they are not timed
TASK_SECONDS = 0.004  # cheap elements are grouped until a task takes this long


class Parallel(Inline):
    """The `Dispatcher` of a reader with workers. It calls `release` with the pool when it is done with it."""

    def __init__(
        self,
        executor: Executor,
        on_skip: Callable[[str], None],
        pool: Pool,
        prefetch: int,
        release: Callable[[Pool], None],
    ) -> None:
        super().__init__(executor, on_skip)
        self.pool, self.prefetch, self.release = pool, prefetch, release
        self.streams = itertools.count()
        self.in_turn = executor.spec.drop_in is not None or any(node.takes_turns for node in executor.nodes)

    def results(self, node: Node, jobs: Iterable[Job]) -> Iterator[Element]:
        waiting, most = iter(jobs), 1 if node.batches else MOST_AT_ONCE
        window: deque[Ticket] = deque()
        amount, more, monitor = 1, True, self.executor.monitor
        slots = itertools.cycle(self.pool.slots if self.in_turn else [None])

        def fill() -> None:
            nonlocal more
            while more and len(window) < self.prefetch * self.pool.size:
                chunk: list[Job] = []
                failure = []
                try:
                    chunk.extend(itertools.islice(waiting, amount))
                except Exception as error:  # its turn comes after the jobs before it
                    failure.append(Ticket(None, reply=Reply([], error=error)))
                more = len(chunk) == amount
                if chunk:
                    window.append(self.pool.submit(Do(chunk, monitor.inspects_next(node)), next(slots)))
                window.extend(failure)

        fill()
        while window:
            ticket = window.popleft()
            fill()
            reply = self.pool.wait(ticket)
            amount = self._next_amount(amount, reply, most)
            yield from self._unpack(reply)

    def read(self, node: Node, path: StreamPath) -> Iterator[Element]:
        if isinstance(node, Local):
            return super().read(node, path)
        elements = self._read(node, path)
        next(elements)  # send the first tasks now, so that sibling streams run side by side
        return elements

    def _read(self, node: Node, path: StreamPath) -> Iterator[Any]:
        stream, number = next(self.streams), self.executor.number(node)
        slot = self.pool.slots[stream % self.pool.size]
        window: deque[tuple[Read, Ticket]] = deque()
        start, amount, inspect = 0, 1, self.executor.monitor.inspects_next(node)
        # A thread that only buffers a stream stays exactly `prefetch` elements ahead.
        most = MOST_AT_ONCE if len(self.executor.nodes) > 1 or self.pool.backend.costly_messages else 1

        def fill() -> None:
            nonlocal start
            while len(window) < self.prefetch:
                task = Read(stream, number, path, start, amount, inspect)
                window.append((task, self.pool.submit(task, slot)))
                start += amount

        try:
            fill()
            yield None
            while True:
                task, ticket = window.popleft()
                reply = self.pool.wait(ticket)
                if len(reply.elements) < task.amount:
                    yield from self._unpack(reply)
                    return
                amount = self._next_amount(amount, reply, most)
                fill()
                yield from self._unpack(reply)
        finally:
            if not self.executor.cancelled and self.pool.reusable:
                self.pool.submit(Forget(stream), slot)

    def _next_amount(self, amount: int, reply: Reply, most: int) -> int:
        """How many elements the next task gets. Grouping never changes pure code's data."""
        if self.in_turn:
            return min(2 * amount, most, MOST_IN_TURN)
        each = reply.seconds / max(len(reply.elements), 1)
        return max(1, min(2 * amount, most, int(TASK_SECONDS / max(each, 1e-6))))

    def _unpack(self, reply: Reply) -> Iterator[Element]:
        self.executor.monitor.drew |= reply.drew
        if reply.report is not None:
            self.executor.profile.add(reply.report)
        for message in reply.warnings:
            self.executor.monitor.warn_once(message)
        reply.elements.reverse()
        for place in range(len(reply.elements)):
            if reply.skips:
                for reason in reply.skips.get(place, ()):
                    self.on_skip(reason)
            yield reply.elements.pop()  # keeps no batch alive longer than the consumer does
        if reply.error is not None:
            raise reply.error

    def close(self) -> None:
        self.release(self.pool)
