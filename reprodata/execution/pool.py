"""Hand tasks to workers, take the replies back, and replace a worker that dies or stalls.

A worker answers in the order in which it was asked, so its oldest unanswered ticket is the one that it is working
on. Tasks are pure: when a worker is lost, its tickets go to a new one and the data is unchanged. The pool has no
thread of its own. It listens only while the consumer waits for a ticket.

Logical workers may remember what they have read. So one that takes the place of another first does again the tasks
that were answered in this epoch. If fewer may run at once than there are, tickets wait in their slots, and the oldest
is sent whenever a worker has finished.
"""

import itertools
import pickle
import time
from collections import deque
from contextvars import copy_context
from typing import NoReturn

import attrs

from reprodata.errors import WorkerError, warn
from reprodata.execution.backend import Backend, Died, Worker
from reprodata.execution.executor import Cancelled, Executor
from reprodata.execution.remote.pickling import dumps_message
from reprodata.execution.spec import WorkerOptions
from reprodata.execution.tasks import Do, Read, Reply, Task
from reprodata.scope.context import background, current

TRIES = 4
POLL = 0.05  # seconds between looks at the clock and at whether we were cancelled
START_UP = 120.0  # a new worker may import a framework first, so `timeout` does not apply until it answers
HISTORY_BYTES = (
    1 << 26
)  # of the tasks that are kept for one logical worker. Those of a stream hold its samples.


@attrs.define(eq=False)
class Ticket:
    """A task that has been submitted, and its reply once that has come."""

    task: Task | None  # None for the start of an epoch
    tries: int = 0
    reply: Reply | None = None
    replayed: bool = False  # whether nobody waits for the reply
    serial: int = attrs.Factory(itertools.count().__next__)


@attrs.define
class TaskLog:
    """The tasks that a logical worker has done in this epoch, pickled. They are given up if they grow too large."""

    tasks: list[bytes] | None = attrs.Factory(list)
    size: int = 0

    def add(self, task: Do) -> None:
        """Keep one more task."""
        if self.tasks is not None:
            self.tasks.append(dumps_message(task))
            self.size += len(self.tasks[-1])
            if self.size > HISTORY_BYTES:
                self.tasks = None


@attrs.define(eq=False)
class WorkerSlot:
    """A place in the pool. It outlives the worker that fills it."""

    number: int
    worker: Worker
    tickets: deque[Ticket] = attrs.Factory(deque)  # sent and unanswered, oldest first
    unsent: deque[Ticket] = attrs.Factory(deque)
    history: TaskLog = attrs.Factory(TaskLog)
    last_heard: float = 0.0


class Pool:
    """The workers of one back end. It may serve one epoch after another."""

    executor: Executor  # the consumer's, for the present epoch

    def __init__(self, backend: Backend, options: WorkerOptions) -> None:
        self.backend, self.timeout = backend, options.timeout
        self.logical = options.logical_workers is not None
        self.size, self.at_once = options.logical_workers or options.workers, max(options.workers, 1)
        self.slots: list[WorkerSlot] = []
        self._opening = Ticket(None)  # that tells the first worker of the present epoch
        self.reusable = True  # False while a message may be half sent or half read

    def begin(self, executor: Executor) -> None:
        """Start any workers that are missing, and tell all of them of a new epoch."""
        self.executor = executor
        while len(self.slots) < self.size:
            self.slots.append(WorkerSlot(len(self.slots), self._start(len(self.slots))))
        for slot in self.slots:
            slot.history = TaskLog()
            for ticket in (*slot.tickets, *slot.unsent):
                ticket.reply = Reply([])  # left over from a loop that was broken off
        self._opening = Ticket(None)
        for slot in self.slots:
            self._post(slot, Ticket(None) if slot.number else self._opening)

    def _start(self, number: int) -> Worker:
        context = copy_context()  # a fork inherits it
        context.run(current.set, None)  # a worker is no child of the caller's scope
        context.run(background.set, False)
        return context.run(self.backend.start, number)

    def submit(self, task: Task, slot: WorkerSlot) -> Ticket:
        """Queue a task in `slot`."""
        ticket = Ticket(task)
        self._post(slot, ticket)
        return ticket

    def _post(self, slot: WorkerSlot, ticket: Ticket) -> None:
        if self.at_once >= self.size:
            self._send(slot, ticket)
        else:
            slot.unsent.append(ticket)
            self._send_oldest()

    def _send_oldest(self) -> None:
        free = self.at_once - sum(1 for slot in self.slots if slot.tickets)
        ready = [slot for slot in self.slots if slot.unsent and not slot.tickets]
        for slot in sorted(ready, key=lambda slot: slot.unsent[0].serial)[:free]:
            self._send(slot, slot.unsent.popleft())

    def _send(self, slot: WorkerSlot, ticket: Ticket) -> None:
        if not slot.tickets:
            slot.last_heard = time.monotonic()
        self.reusable = False
        if ticket.task is None:
            slot.worker.begin(self.executor)
        else:
            slot.worker.send(ticket.task)
        slot.tickets.append(ticket)
        self.reusable = True

    def initialized(self) -> object:
        """Wait for the first worker to begin the epoch, and return what its initializer gave, if that ran."""
        # A worker that dies is replaced, and so is its ticket.
        while (reply := self._opening.reply) is None:
            self._attend()
        return next((value for _, _, value in reply.elements), None)

    def wait(self, ticket: Ticket) -> Reply:
        """Look after all workers until `ticket` has its reply."""
        if ticket.reply is not None and self.at_once < self.size:
            self._listen(0)  # lets the next workers start
        while ticket.reply is None:
            self._attend()
        return ticket.reply

    def _attend(self) -> None:
        if self.executor.cancelled:
            raise Cancelled
        self._listen(POLL)
        if self.timeout:
            self._replace_silent(self.timeout)

    def _listen(self, seconds: float) -> None:
        slots = {slot.worker: slot for slot in self.slots}
        self.reusable = False
        for worker, event in self.backend.receive(list(slots), seconds):
            slot = slots[worker]
            slot.last_heard = time.monotonic()
            match event:
                case Died():
                    self._replace(slot)
                case Reply():
                    answered = slot.tickets.popleft()
                    if self.logical and answered.reply is None and isinstance(answered.task, Do):
                        slot.history.add(answered.task)
                    answered.reply = event
        self.reusable = True
        if self.at_once < self.size:
            self._send_oldest()

    def _replace_silent(self, timeout: float) -> None:
        for slot in self.slots:
            if slot.tickets:
                limit = max(timeout, START_UP) if slot.tickets[0].task is None else timeout
                if time.monotonic() - slot.last_heard > limit:
                    self._replace(slot, f"was silent for {limit:g} s")

    def _replace(self, slot: WorkerSlot, reason: str | None = None) -> None:
        ending = slot.worker.abandon()
        reason = reason or ending
        blamed = slot.tickets[0] if slot.tickets else Ticket(None)
        again = [
            each for each in (*slot.tickets, *slot.unsent) if each.reply is None and each.task is not None
        ]
        opening = Ticket(None, blamed.tries + 1 if blamed.task is None else 0)
        if opening.tries >= TRIES:
            self._give_up(
                slot,
                f"{TRIES} workers in a row ended before they could start; the last {reason}. With spawn or "
                'forkserver, the main script needs `if __name__ == "__main__":`.',
            )
        if slot.history.tasks is None:
            self._give_up(
                slot,
                f"Logical worker {slot.number} {reason}, and what it had read is too large to keep for a replay. "
                "Resume from a state, which reads it again.",
            )
        blamed.tries += 1
        if blamed in again and blamed.tries >= TRIES:
            again.remove(blamed)
            blamed.reply = Reply([], error=WorkerError(self._verdict(blamed.task, reason)))
            if blamed.replayed:
                self._give_up(slot, self._verdict(blamed.task, reason))
        replay = [Ticket(pickle.loads(task), replayed=True) for task in slot.history.tasks]
        slot.worker = self._start(slot.number)
        if not slot.number:
            self._opening = opening
        slot.tickets, slot.unsent, slot.history = deque(), deque(), TaskLog()
        for ticket in (opening, *replay, *again):
            self._post(slot, ticket)
        if blamed.reply is None:
            warn(f"Worker {slot.number} {reason}. A new one does its work again; the data is unchanged.")

    def _give_up(self, slot: WorkerSlot, message: str) -> NoReturn:
        """End the epoch, since the abandoned worker of `slot` cannot be replaced."""
        self.slots.remove(slot)
        self.reusable = False
        raise WorkerError(message)

    def _verdict(self, task: Task | None, reason: str) -> str:
        if isinstance(task, Do):
            samples = f"samples {self.executor.samples(task.jobs)}"
        elif isinstance(task, Read):
            indices = list(range(task.start, task.start + task.amount))
            samples = f"samples {indices} of {self.executor.nodes[task.node]}"
        else:
            samples = "the end of their work"
        return (
            f"{TRIES} workers in a row were lost on {samples} in epoch {self.executor.epoch.epoch}; the last "
            f"{reason}. Read them with workers=0 to see why, or allow more memory or a longer timeout."
        )

    def close(self) -> None:
        """End all workers."""
        slots, self.slots = self.slots, []
        for slot in slots:
            slot.worker.stop()
        for slot in slots:
            slot.worker.join()
