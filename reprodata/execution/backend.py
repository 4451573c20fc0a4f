"""The protocol of a back end: start workers, pass them messages, and report what comes back.

Order, retries, timeouts and read-ahead are the pool's business. A back end has only to keep one promise: a worker
answers every `begin` and `send` with exactly one Reply, in the order in which it was asked, or else it is reported
as Died.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import attrs

from reprodata.execution.executor import Executor
from reprodata.execution.spec import WorkerOptions, WorkerSpec
from reprodata.execution.tasks import Reply, Task


@attrs.frozen
class Heartbeat:
    """The worker is busy and alive, so `timeout` starts anew."""


@attrs.frozen
class Died:
    """The worker is gone. The pool abandons it, starts another and sends the unanswered tasks again."""


Event = Reply | Heartbeat | Died


class Worker(Protocol):
    """One thread, process or actor. None of its methods waits for a task to be done, except `join`."""

    def begin(self, executor: Executor) -> None:
        """Start on the epoch of the consumer's `executor`. This is answered like a task."""

    def send(self, task: Task) -> None:
        """Queue a task. The pool keeps it for a retry, so the worker must not write to it."""

    def stop(self) -> None:
        """Ask it to end."""

    def join(self) -> None:
        """Wait until it has ended."""

    def abandon(self) -> str:
        """Give it up at once, and say how it ended, as in "was killed by SIGKILL"."""


class News(NamedTuple):
    """What a worker has sent."""

    worker: Worker
    event: Event


class Backend(Protocol):
    """Makes the workers of one pool. `spec.BACKENDS` lists the implementations."""

    costly_messages: bool  # whether elements must always travel in groups

    def __init__(self, spec: WorkerSpec, options: WorkerOptions) -> None: ...

    def start(self, number: int) -> Worker:
        """A new worker for slot `number`."""

    def receive(self, workers: Sequence[Any], seconds: float) -> Iterator[News]:
        """All that these workers have said. If there is nothing yet, wait for up to `seconds`."""
