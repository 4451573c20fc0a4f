"""Workers that are threads."""

import queue
import threading
from collections.abc import Iterator, Sequence

from reprodata.errors import warn
from reprodata.pipeline.collate import snapshot
from reprodata.pipeline.run import Run
from reprodata.scope.context import background
from reprodata.workers.tasks import Reply, Server, Task

PATIENCE = 5.0  # seconds that a thread gets to finish its sample


def join_or_warn(thread: threading.Thread) -> None:
    if thread is not threading.current_thread():
        thread.join(PATIENCE)
        if thread.is_alive():
            warn(
                f"A reader thread is still inside one sample after {PATIENCE:g} s and was left to end by itself. "
                "A worker process can always be stopped."
            )


class ThreadWorker:
    def __init__(self, number: int, replies: "queue.SimpleQueue[tuple[ThreadWorker, Reply | bool]]") -> None:
        self.tasks: queue.SimpleQueue[Run | Task | None] = queue.SimpleQueue()
        self.replies = replies
        self.run: Run | None = None
        self.thread = threading.Thread(target=self._serve, name=f"reprodata-worker-{number}", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        background.set(True)
        server = None
        while (task := self.tasks.get()) is not None:
            if isinstance(task, Run):
                server = Server(task, lambda: self.replies.put((self, True)), sends_copies=False)
                self.replies.put((self, Reply([])))
            elif server is not None:
                self.replies.put((self, server.answer(task)))
        if server is not None:
            server.run.close()

    def _cancel(self) -> None:
        if self.run is not None:
            self.run.cancelled = True

    def begin(self, run: Run) -> None:
        self._cancel()
        self.run = run.for_thread()
        self.tasks.put(self.run)

    def send(self, task: Task) -> None:
        # The pool keeps the task for a retry, so stages must not write to its arrays.
        self.tasks.put(snapshot(task))

    def stop(self) -> None:
        self._cancel()
        self.tasks.put(None)

    def join(self) -> None:
        join_or_warn(self.thread)

    def abandon(self) -> str:
        self.stop()
        return "was given up"


class Threads:
    costly = False

    def __init__(self) -> None:
        self.replies: queue.SimpleQueue[tuple[ThreadWorker, Reply | bool]] = queue.SimpleQueue()

    def start(self, number: int) -> ThreadWorker:
        return ThreadWorker(number, self.replies)

    def receive(
        self, workers: Sequence[ThreadWorker], seconds: float
    ) -> Iterator[tuple[ThreadWorker, Reply | bool]]:
        try:
            while True:
                worker, news = self.replies.get(timeout=seconds)
                if worker in workers:
                    yield worker, news
                seconds = 0
        except queue.Empty:
            return
