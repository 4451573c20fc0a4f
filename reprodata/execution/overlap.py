"""Make the next batches on a thread while the model trains, for a drop-in that was given no workers.

The stock loaders do that, at the price of a race. Here the result has to be what `Inline` gives. So the thread starts
only once the purity check has seen that the code writes nothing, and a batch made ahead is used only if nothing came
in between: no variable that the code can reach has changed, no framework's generator was wanted, nothing was raised.
Otherwise it is dropped, and it and all later ones are made in the caller. Such code is pure, so nobody can tell.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from time import perf_counter
from typing import NamedTuple

from reprodata import reach
from reprodata.execution.epoch_calls import wrapped_in
from reprodata.execution.executor import Cancelled, Executor
from reprodata.execution.inline import Inline
from reprodata.execution.settings import Settings
from reprodata.execution.stores import Stores
from reprodata.execution.timing import Profile
from reprodata.pipeline.node import Element, Job, Node
from reprodata.pipeline.samplers import Sampler
from reprodata.pipeline.sources import Stream
from reprodata.pipeline.stages import Deciding
from reprodata.scope.context import background, enclosing, when_not_alone

AHEAD = 2  # batches
WORTHWHILE = 0.001  # seconds of a training step, and a tenth as many of a batch, from which a thread pays


def can_overlap(executor: Executor) -> bool:
    """Whether its jobs can be listed early and done twice without any effect."""
    if executor.spec.drop_in is None or executor.spec.reseed or background.get() or enclosing() is not None:
        return False
    sources = [node.user_code() for node in executor.nodes if not node.inputs and node.indexed]
    for node in executor.nodes:
        if isinstance(
            node, Sampler
        ):  # a user's own may choose by what the loop has told it since the last batch
            parts = (
                each for each in wrapped_in(node.source) if not any(each is source for source in sources)
            )
            if not all(reach.is_library(type(each)) for each in parts if hasattr(each, "__iter__")):
                return False
        elif isinstance(node, Stream | Deciding):
            return False
    return True


class _Made(NamedTuple):
    element: Element
    skips: list[str]
    profile: Profile


class Overlapping(Inline):
    """A `Dispatcher` that begins inline, and reads ahead once the consumer proves to have work of its own."""

    thread: ThreadPoolExecutor | None = None

    def results(self, node: Node, jobs: Iterable[Job]) -> Iterator[Element]:
        waiting, monitor, asked = iter(jobs), self.executor.monitor, perf_counter()
        for element in super().results(node, waiting):
            given = perf_counter()
            yield element
            del element
            load, step = given - asked, (asked := perf_counter()) - given
            if (
                step > WORTHWHILE
                and load > WORTHWHILE / 10
                and monitor.has_inspected(node)
                and not monitor.writes
            ):
                yield from self._ahead(node, waiting)
                return

    def _ahead(self, node: Node, jobs: Iterator[Job]) -> Iterator[Element]:
        executor = self.executor
        code = [each.user_code() for each in executor.nodes if not isinstance(each, Sampler)]
        self.stores = Stores(code, light=True)
        window: deque[tuple[Job, Future[_Made | None]]] = deque()
        self.twin, self.context = executor.for_thread(), Context()
        self.context.run(self._enter_background, Settings.of_caller())
        self.thread = ThreadPoolExecutor(1, "reprodata-ahead")
        failure = None
        while not self.stores.holds_resources:
            try:
                for job in itertools.islice(jobs, 0 if failure else AHEAD + 1 - len(window)):
                    window.append((job, self.thread.submit(self.context.run, self._make, job)))
            except Exception as error:  # its turn comes after the jobs before it
                failure = error
            if not window or (made := window[0][1].result()) is None or self.stores.changes():
                break
            window.popleft()
            executor.profile.add(made.profile.report())
            for reason in made.skips:
                self.on_skip(reason)
            yield made.element
            del made
        self.close()
        executor.monitor.writes |= bool(window)  # do not try again in the next epoch
        yield from super().results(node, itertools.chain((job for job, _ in window), () if failure else jobs))
        if failure:
            raise failure

    def _enter_background(self, settings: Settings) -> None:
        settings.apply()
        background.set(True)
        when_not_alone.set(self._give_up)

    def _give_up(self) -> None:
        self.twin.cancelled = True
        raise Cancelled

    def _make(self, job: Job) -> _Made | None:
        twin = self.twin
        try:
            twin.cancelled |= bool(self.stores.changes())
            twin.skips, twin.profile = [], Profile()
            element = twin.result(job)
        except BaseException:  # the caller will meet it again, with a traceback of its own
            twin.cancelled = True
        return None if twin.cancelled or self.stores.changes() else _Made(element, twin.skips, twin.profile)

    def close(self) -> None:
        if self.thread is not None:
            self.twin.cancelled = True
            self.thread.shutdown(cancel_futures=True)
