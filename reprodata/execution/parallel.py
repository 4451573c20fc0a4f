"""Keep a pool's workers busy a few tasks ahead of the consumer.

Tickets wait in a window in the order of their jobs, and the consumer only ever takes the oldest. So results and
errors arrive in the order of `Inline`, whichever worker finishes first.

Job k of a stage always goes to worker k % workers, however the jobs are grouped into tasks. So even code that
remembers what it has read gives the same bytes on the same number of workers.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from reprodata.execution.executor import Executor
from reprodata.execution.grouping import MOST_ELEMENTS, TaskSize
from reprodata.execution.inline import Inline
from reprodata.execution.pool import Pool, Ticket, WorkerSlot
from reprodata.execution.purity.check import writing_stages
from reprodata.execution.tasks import Do, Forget, Read, Reply, Review
from reprodata.pipeline.node import READY, Element, Job, Node, StreamPath
from reprodata.pipeline.sources.nodes import Local
from reprodata.scope.loop_keys import LoopKeys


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
        # Logical workers may remember, as long as each epoch has new ones.
        self.checks_purity = not pool.logical or executor.spec.persistent

    def results(self, node: Node, jobs: Iterable[Job]) -> Iterator[Element]:
        size = TaskSize(1 if node.batches else MOST_ELEMENTS)
        tickets = self._submitted(node, iter(jobs), size)
        window = deque(itertools.islice(tickets, self.prefetch * self.pool.size))

        def from_one_worker() -> Iterator[Element]:
            # Tickets lie in the order of their first jobs, so the oldest is that of the worker whose turn it is.
            while window:
                ticket = window.popleft()
                window.extend(itertools.islice(tickets, 1))
                reply = self.pool.wait(ticket)
                size.note(reply)
                yield from self._unpack(reply)

        # This ends when the worker whose turn it is has nothing left.
        yield from map(next, itertools.cycle([from_one_worker() for _ in self.pool.slots]))

    def _submitted(self, node: Node, jobs: Iterator[Job], size: TaskSize) -> Iterator[Ticket]:
        """Deal the jobs to the workers, one task for each ticket that is asked for."""
        failures: list[Exception] = []
        latest: dict[WorkerSlot, Job] = {}
        jobs, slots = _until_failure(jobs, failures), self.pool.slots
        while True:
            # Single jobs are listed one by one, so that a sampler is asked no further ahead than it has to be.
            amount = size.next()
            dealt = list(itertools.islice(jobs, amount * len(slots))) if amount > 1 else None
            for slot in slots:
                share = list(itertools.islice(jobs, 1)) if dealt is None else dealt[slot.number :: len(slots)]
                if not share:
                    yield from (Ticket(None, reply=Reply([], error=error)) for error in failures)
                    if self.checks_purity and writing_stages(node):
                        yield from (
                            self.pool.submit(Review(job), each)
                            for each, job in latest.items()
                            if job.node != READY
                        )
                    return
                # The check compares with an earlier job of the same worker.
                inspect = self.checks_purity and not slot.number and self.executor.monitor.inspects_next(node)
                latest[slot] = share[-1]
                yield self.pool.submit(Do(share, inspect), slot)

    def read(self, node: Node, path: StreamPath) -> Iterator[Element]:
        if isinstance(node, Local):
            return super().read(node, path)
        elements = self._read(node, path)
        next(elements)  # send the first tasks now, so that sibling streams run side by side
        return elements

    def _read(self, node: Node, path: StreamPath) -> Iterator[Any]:
        stream, number = next(self.streams), self.executor.number(node)
        slot = self.pool.slots[stream % self.pool.size]
        at = self.executor.opened_at
        window: deque[tuple[Read, Ticket]] = deque()
        start, inspect = 0, self.checks_purity and self.executor.monitor.inspects_next(node)
        # A thread that only buffers a stream stays exactly `prefetch` elements ahead.
        size = TaskSize(
            MOST_ELEMENTS if len(self.executor.nodes) > 1 or self.pool.backend.costly_messages else 1
        )

        def fill() -> None:
            nonlocal start
            while len(window) < self.prefetch:
                task = Read(stream, number, path, start, size.next(), inspect, at)
                window.append((task, self.pool.submit(task, slot)))
                start += task.amount

        try:
            fill()
            yield None
            while True:
                task, ticket = window.popleft()
                reply = self.pool.wait(ticket)
                if len(reply.elements) < task.amount:
                    yield from self._unpack(reply)
                    return
                size.note(reply)
                fill()
                yield from self._unpack(reply)
        finally:
            if not self.executor.cancelled and self.pool.reusable:
                self.pool.submit(Forget(stream), slot)

    def _unpack(self, reply: Reply) -> Iterator[Element]:
        self.executor.monitor.drew |= reply.drew
        self.executor.bookmarks.extend(reply.bookmarks)
        self.executor.monitor.frameworks.update(reply.frameworks)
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

    def follow_initializer(self, rekey: Callable[[Any], LoopKeys | None]) -> None:
        """Wait for the first worker to start. If `rekey` makes new keys of its initializer's result, start again."""
        result = self.pool.initialized()
        if result is not None and (keys := rekey(result)) is not None:
            self.executor.rekey(keys._replace(worker_seed=self.executor.epoch.keys.worker_seed))  # type: ignore[union-attr]
            self.pool.begin(self.executor)

    def close(self) -> None:
        self.release(self.pool)


def _until_failure(jobs: Iterator[Job], failures: list[Exception]) -> Iterator[Job]:
    """The jobs that can be listed. An error is set aside, since its turn comes after the jobs before it."""
    try:
        yield from jobs
    except Exception as error:
        failures.append(error)
