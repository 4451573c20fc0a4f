"""Notice user code whose samples depend on what it has read before, and warn.

A call counter, a buffer of recent samples and a write to stored rows all break the guarantee. A cache, a hit count
and a scratch attribute do not, and they look the same from outside. So when one of a reader's first jobs changes
something, the job is done once more with the same draws: pure code gives the same result. What the second run wrote
is then undone, so that the check itself changes no data. Code that changes nothing never runs twice.

Thread workers share the user's objects, so the second run waits until the others are between tasks.
"""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

from reprodata.digest import digest
from reprodata.errors import UsageError
from reprodata.execution.executor import Executor
from reprodata.execution.stores import Change, Stores
from reprodata.execution.timing import Profile
from reprodata.pipeline.copying import snapshot
from reprodata.pipeline.node import READY, Element, Job, Node
from reprodata.pipeline.sources import Indexed, Stream
from reprodata.reach import is_library

STREAM_SAMPLES = 4  # how much of a stream is read again


class Inspection:
    """The stores of some stages, from just before a piece of their work."""

    def __init__(self, executor: Executor, nodes: Iterable[Node], rows: Sequence[object]) -> None:
        self.executor = executor
        self.stores = {node: Stores(code, rows) for node in nodes if (code := node.user_code()) is not None}

    def changes(self) -> list[tuple[Node, Change]]:
        """What has been written since."""
        return [(node, change) for node, stores in self.stores.items() for change in stores.changes()]

    def judge(self, gives_the_same: Callable[[], bool] | None) -> None:
        """If the work wrote anything, have it done again if we may, undo that, and warn unless it gave the same."""
        if not (first := self.changes()):
            return
        if lasting := [(node, change) for node, change in first if not change.reversible]:
            return self._warn(lasting)
        if gives_the_same is None:
            return
        with self.executor.turnstile.alone() as paused:
            if not paused:
                return
            for stores in self.stores.values():
                stores.note()
            counted, self.executor.skips, self.executor.profile = (
                (self.executor.skips, self.executor.profile),
                [],
                Profile(),
            )
            try:
                same = gives_the_same()
            except Exception:
                same = True  # the real run will meet this error, or nobody will
            finally:
                again, (self.executor.skips, self.executor.profile) = self.changes(), counted
                for stores in self.stores.values():
                    stores.restore()
        if not same:
            # A cache or a scratch attribute is as it was after the second run. A counter has moved on again.
            self._warn(again or first)

    def _warn(self, changes: list[tuple[Node, Change]]) -> None:
        stage = changes[0][0]
        names = dict.fromkeys(
            change.name.partition("[")[0] or "its items" for node, change in changes if node is stage
        )
        self.executor.monitor.warn_once(
            f"{stage} changes {', '.join(f'`{name}`' for name in list(names)[:3])} as it reads, and later samples "
            "depend on that. Other worker counts give other data, and a resume is not exact. Compute each sample "
            "from its index alone, and copy stored data before writing to it.",
            topic=stage.label,
        )


def _digest(value: Any) -> str | None:
    with contextlib.suppress(UsageError):
        return digest(value)
    return None


def _may_write(node: Node) -> bool:
    if isinstance(node, Stream) or (
        isinstance(node, Indexed) and node.stores_rows and is_library(type(node.source))
    ):
        return False  # a stream has a check of its own, and a list or an array runs no code
    return node.user_code() is not None


def inspected_result(executor: Executor, job: Job) -> Element:
    """`executor.result(job)`, and a check that it is pure."""
    stages = [] if job.node == READY else list(filter(_may_write, executor.nodes[job.node].walk()))
    if not stages:
        return executor.result(job)
    inspection, twin = Inspection(executor, stages, executor.samples([job])), snapshot(job)
    warmed_up, executor.warmed_up, draws = executor.warmed_up, True, executor.draws()
    element = executor.result(job)
    drawn = executor.draws() - draws

    def gives_the_same() -> bool:
        before = executor.draws()
        same = _digest(executor.result(twin)[2]) == _digest(element[2])
        # A result that was kept in place of its draws is equal now, and would be wrong in the next epoch.
        return same and not (warmed_up and drawn and executor.draws() == before)

    inspection.judge(gives_the_same)
    return element


def inspected_stream(
    executor: Executor, node: Node, read: Callable[[], Generator[Any, None, None]]
) -> Iterator[Any]:
    """The values of `read()`. After the last, a check that another pass would begin as this one did."""
    inspection, values = Inspection(executor, [node], range(STREAM_SAMPLES)), read()
    digests = []
    for value in itertools.islice(values, STREAM_SAMPLES):
        digests.append(_digest(value))
        yield value
    yield from values
    if executor.cancelled:  # the pass was closed, and has not ended
        return

    def gives_the_same() -> bool:
        with contextlib.closing(read()) as again:
            return list(map(_digest, itertools.islice(again, STREAM_SAMPLES))) == digests

    # To read from a queue or an iterator again would take samples away from the next epoch.
    consumes = any(stores.holds_resources for stores in inspection.stores.values())
    inspection.judge(None if consumes else gives_the_same)
