"""Hand tasks to workers, take the replies back in order, and replace a worker that dies or stalls."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import Context
from typing import Any, Protocol

import attrs

from reprodata.errors import WorkerError, warn
from reprodata.pipeline.node import Element, Job, Lap, Node
from reprodata.pipeline.run import Cancelled, Run
from reprodata.workers.inline import Inline
from reprodata.workers.tasks import Do, Forget, Read, Reply, Task

TRIES = 4
MOST_AT_ONCE = 64  # unbatched elements in one task
POLL = 0.05  # seconds between looks at the clock and at whether we were cancelled
START_UP = (
    120.0  # a spawned worker may import a framework first, so `timeout` does not apply until it answers
)


class Worker(Protocol):
    def begin(self, run: Run) -> None:
        """Start on an epoch. This is answered like a task."""

    def send(self, task: Task) -> None: ...

    def stop(self) -> None:
        """Ask it to end."""

    def join(self) -> None: ...

    def abandon(self) -> str:
        """Give it up at once, and say how it ended."""


class Backend(Protocol):
    costly: bool  # whether a message costs so much that elements must always be grouped

    def start(self, number: int) -> Worker: ...

    def receive(self, workers: Sequence[Any], seconds: float) -> Iterator[tuple[Any, Reply | bool]]:
        """Replies as they have arrived. True is a sign of life, and False says that the worker is gone."""


@attrs.define(eq=False)
class Ticket:
    task: Task | None  # None for the start of an epoch
    tries: int = 0
    reply: Reply | None = None


@attrs.define(eq=False)
class Seat:
    """A place in the pool. It outlives the worker that fills it."""

    number: int
    worker: Worker
    tickets: deque[Ticket] = attrs.Factory(deque)
    heard: float = 0.0


class Pool:
    run: Run

    def __init__(self, backend: Backend, size: int, timeout: float | None) -> None:
        self.backend, self.size, self.timeout = backend, size, timeout
        self.seats: list[Seat] = []
        self.seconds: dict[type, float] = {Do: 1.0}  # what each kind of task took last
        self.sound = True  # False while a message may be half sent or half read

    def begin(self, run: Run) -> None:
        self.run = run
        while len(self.seats) < self.size:
            self.seats.append(Seat(len(self.seats), self._start(len(self.seats))))
        for seat in self.seats:
            for ticket in seat.tickets:
                ticket.reply = Reply([])  # left over from a loop that was broken off
            self._post(seat, Ticket(None))

    def _start(self, number: int) -> Worker:
        return Context().run(self.backend.start, number)  # a worker is no child of the caller's scope

    def submit(self, task: Task, seat: Seat | None = None) -> Ticket:
        ticket = Ticket(task)
        self._post(seat or min(self.seats, key=self._load), ticket)
        return ticket

    def _load(self, seat: Seat) -> tuple[float, int, float]:
        seconds = sum(self.seconds.get(type(ticket.task), 0.0) for ticket in seat.tickets)
        return seconds, len(seat.tickets), seat.heard

    def _post(self, seat: Seat, ticket: Ticket) -> None:
        if not seat.tickets:
            seat.heard = time.monotonic()
        self.sound = False
        if ticket.task is None:
            seat.worker.begin(self.run)
        else:
            seat.worker.send(ticket.task)
        seat.tickets.append(ticket)
        self.sound = True

    def wait(self, ticket: Ticket) -> Reply:
        while ticket.reply is None:
            if self.run.cancelled:
                raise Cancelled
            seats = {seat.worker: seat for seat in self.seats}
            self.sound = False
            for worker, news in self.backend.receive(list(seats), POLL):
                seat = seats[worker]
                seat.heard = time.monotonic()
                if news is False:
                    self._replace(seat, None)
                elif news is not True:
                    answered = seat.tickets.popleft()
                    answered.reply, self.seconds[type(answered.task)] = news, news.seconds
            self.sound = True
            for seat in self.seats:
                if self.timeout and seat.tickets:
                    limit = max(self.timeout, START_UP) if seat.tickets[0].task is None else self.timeout
                    if time.monotonic() - seat.heard > limit:
                        self._replace(seat, f"was silent for {limit:g} s")
        return ticket.reply

    def _replace(self, seat: Seat, reason: str | None) -> None:
        ending = seat.worker.abandon()
        reason = reason or ending
        lost = [ticket for ticket in seat.tickets if ticket.reply is None]
        blamed = seat.tickets[0] if seat.tickets else Ticket(None)
        again = [ticket for ticket in lost if ticket.task is not None]
        opening = Ticket(None, blamed.tries + 1 if blamed.task is None else 0)
        if opening.tries >= TRIES:
            self.sound = False
            raise WorkerError(
                f"{TRIES} workers in a row ended before they could start; the last {reason}. With spawn or "
                'forkserver, the main script needs `if __name__ == "__main__":`.'
            )
        blamed.tries += 1
        if blamed in again and blamed.tries >= TRIES:
            again.remove(blamed)
            blamed.reply = Reply([], WorkerError(self._verdict(blamed.task, reason)))
        seat.worker, seat.tickets = self._start(seat.number), deque()
        for ticket in (opening, *again):
            self._post(seat, ticket)
        if blamed.reply is None:
            warn(f"Worker {seat.number} {reason}. A new one does its work again; the data is unchanged.")

    def _verdict(self, task: Task | None, reason: str) -> str:
        if isinstance(task, Do):
            samples = f"samples {self.run.samples(task.jobs)}"
        else:
            assert isinstance(task, Read)
            samples = (
                f"samples {list(range(task.start, task.start + task.amount))} of {self.run.nodes[task.node]}"
            )
        return (
            f"{TRIES} workers in a row were lost on {samples} in epoch {self.run.epoch}; the last {reason}. "
            "Read them with workers=0 to see why, or allow more memory or a longer timeout."
        )

    def close(self) -> None:
        seats, self.seats = self.seats, []
        for seat in seats:
            seat.worker.stop()
        for seat in seats:
            seat.worker.join()


class Parallel(Inline):
    """An engine that keeps `prefetch` tasks ahead for each worker."""

    def __init__(self, run: Run, on_skip: Callable[[str], None], pool: Pool, prefetch: int) -> None:
        super().__init__(run, on_skip)
        self.pool, self.prefetch = pool, prefetch
        self.streams = itertools.count()

    def results(self, node: Node, jobs: Iterable[Job]) -> Iterator[Element]:
        return self._results(iter(jobs), 1 if node.batches else MOST_AT_ONCE)

    def _results(self, jobs: Iterator[Job], most: int) -> Iterator[Element]:
        window: deque[Ticket] = deque()
        amount, more = 1, True

        def fill() -> None:
            nonlocal more
            while more and len(window) < self.prefetch * self.pool.size:
                chunk: list[Job] = []
                failure = []
                try:
                    chunk.extend(itertools.islice(jobs, amount))
                except Exception as error:  # its turn comes after the jobs before it
                    failure.append(Ticket(None, reply=Reply([], error)))
                more = len(chunk) == amount
                window.extend([self.pool.submit(Do(chunk))] if chunk else [])
                window.extend(failure)

        fill()
        while window:
            ticket = window.popleft()
            fill()
            reply = self.pool.wait(ticket)
            amount = _next_amount(amount, reply, most)
            yield from self._unpack(reply)

    def read(self, node: Any, lap: Lap) -> Iterator[Element]:
        if node.local:
            return super().read(node, lap)
        elements = self._read(node, lap)
        next(elements)  # send the first tasks now, so that sibling streams run side by side
        return elements

    def _read(self, node: Node, lap: Lap) -> Iterator[Any]:
        stream = next(self.streams)
        seat = self.pool.seats[stream % self.pool.size]
        window: deque[tuple[int, Ticket]] = deque()
        start, amount = 0, 1
        # A thread that only buffers a stream stays exactly `prefetch` elements ahead.
        most = MOST_AT_ONCE if len(self.run.nodes) > 1 or self.pool.backend.costly else 1

        def fill() -> None:
            nonlocal start
            while len(window) < self.prefetch:
                window.append(
                    (amount, self.pool.submit(Read(stream, self.run.number[node], lap, start, amount), seat))
                )
                start += amount

        try:
            fill()
            yield None
            while True:
                asked, ticket = window.popleft()
                reply = self.pool.wait(ticket)
                if len(reply.results) < asked:
                    yield from self._unpack(reply)
                    return
                amount = _next_amount(amount, reply, most)
                fill()
                yield from self._unpack(reply)
        finally:
            if not self.run.cancelled and self.pool.sound:
                self.pool.submit(Forget(stream), seat)

    def _unpack(self, reply: Reply) -> Iterator[Element]:
        reply.results.reverse()
        while reply.results:  # keep no batch alive longer than the consumer does
            for message in reply.results[-1][1]:
                self.on_skip(message)
            yield reply.results.pop()[0]
        if reply.error is not None:
            raise reply.error


def _next_amount(amount: int, reply: Reply, most: int) -> int:
    """Group cheap elements until a task takes a few milliseconds. Grouping never changes the data."""
    each = reply.seconds / max(len(reply.results), 1)
    return max(1, min(2 * amount, most, int(0.004 / max(each, 1e-6))))
