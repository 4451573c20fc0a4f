"""Workers that are threads.

They share the program's objects, and each has an Executor of its own. A thread cannot be interrupted, so one that
is stopped or abandoned finishes its sample first, and whatever it still says is ignored.
"""

import queue
import threading
from collections.abc import Iterator, Sequence
from contextvars import Context

from reprodata.errors import warn
from reprodata.execution.backend import Heartbeat, News
from reprodata.execution.executor import Executor
from reprodata.execution.spec import WorkerOptions, WorkerSpec
from reprodata.execution.tasks import Reply, Server, Task
from reprodata.pipeline.copying import snapshot
from reprodata.scope.context import background

PATIENCE = 5.0  # seconds that a thread gets to finish its sample


def join_or_warn(thread: threading.Thread) -> None:
    """Wait for a reader thread that has been told to end, but not for ever."""
    if thread is not threading.current_thread():
        thread.join(PATIENCE)
        if thread.is_alive():
            warn(
                f"A reader thread is still inside one sample after {PATIENCE:g} s and was left to end by itself. "
                "A worker process can always be stopped."
            )


class _ThreadWorker:
    def __init__(self, number: int, news: "queue.SimpleQueue[News]") -> None:
        self.inbox: queue.SimpleQueue[Executor | Task | None] = queue.SimpleQueue()  # None ends the thread
        self.news = news
        self.executor: Executor | None = None
        self.thread = threading.Thread(target=self._serve, name=f"reprodata-worker-{number}", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        server, context = None, Context()
        while (message := self.inbox.get()) is not None:
            if isinstance(message, Executor):
                server = Server(message, lambda: self.news.put(News(self, Heartbeat())))
                context = Context()
                context.run(background.set, True)
                if message.epoch.settings is not None:
                    context.run(message.epoch.settings.apply)
                self.news.put(News(self, Reply([])))
            elif server is not None:
                reply = context.run(server.answer, message)
                self.news.put(News(self, reply))
                del reply  # keeps no batch alive longer than the consumer does
        if server is not None:
            server.executor.close()

    def _cancel(self) -> None:
        if self.executor is not None:
            self.executor.cancelled = True

    def begin(self, executor: Executor) -> None:
        self._cancel()
        self.executor = executor.for_thread()
        self.inbox.put(self.executor)

    def send(self, task: Task) -> None:
        self.inbox.put(snapshot(task))

    def stop(self) -> None:
        self._cancel()
        self.inbox.put(None)

    def join(self) -> None:
        join_or_warn(self.thread)

    def abandon(self) -> str:
        self.stop()
        return "was given up"


class Threads:
    """The `Backend` for backend="thread"."""

    costly_messages = False

    def __init__(self, spec: WorkerSpec, options: WorkerOptions) -> None:
        self.news: queue.SimpleQueue[News] = queue.SimpleQueue()

    def start(self, number: int) -> _ThreadWorker:
        return _ThreadWorker(number, self.news)

    def receive(self, workers: Sequence[_ThreadWorker], seconds: float) -> Iterator[News]:
        try:
            while True:
                news = self.news.get(timeout=seconds)
                if news.worker in workers:
                    yield news
                seconds = 0
        except queue.Empty:
            return
