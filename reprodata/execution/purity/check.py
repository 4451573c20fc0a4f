"""Notice user code whose samples depend on what it has read before, and warn.

A call counter, a buffer of recent samples and a write to stored rows all break the guarantee. A cache, a hit count
and a scratch attribute do not, and they look the same from outside. So when one of a reader's first jobs changes
something, or may have where we cannot see, the job is done again after another: pure code gives the same result.

The invariant: the check only looks. User code runs again only in a `sandbox` fork, and nothing is written to the
program's objects. Where that fork gives no answer, nothing is said.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from reprodata.digest import digest
from reprodata.errors import UsageError
from reprodata.execution.executor import Executor
from reprodata.execution.monitor import PurityWarning
from reprodata.execution.purity import sandbox
from reprodata.execution.purity.stores import Stores, path_text
from reprodata.pipeline.copying import snapshot
from reprodata.pipeline.node import READY, Element, Job, Node
from reprodata.pipeline.sources.nodes import Indexed, Stream
from reprodata.pipeline.sources.sharing import StoredRows
from reprodata.scope import held
from reprodata.scope.reach import Reached, is_library

T = TypeVar("T")
Heartbeat = Callable[[], None]
STREAM_SAMPLES = 4  # how much of a stream is read again
_PATIENCE = (
    2.0  # seconds that a fork may take beyond what its work took here, since a lock may have been held
)
_EARLIER = "the job that was checked last"  # a key of `Executor.memo`


class _Look:
    """The stores of some stages, from just before a piece of their work."""

    def __init__(self, nodes: Iterable[Node], rows: Sequence[object]) -> None:
        self.stores = {node: Stores(code, rows) for node in nodes if (code := node.user_code()) is not None}

    def written(self) -> dict[Node, list[str]]:
        """The attributes that each stage has changed since."""
        changes = {node: stores.changes() for node, stores in self.stores.items()}
        return {
            node: list(dict.fromkeys(change.name.partition("[")[0] or "its items" for change in each))
            for node, each in changes.items()
            if each
        }

    def start_again(self) -> None:
        """Compare with the present contents from now on."""
        for stores in self.stores.values():
            stores.note()


def _warn(executor: Executor, stage: Node, names: Sequence[str]) -> None:
    what = ", ".join(f"`{name}`" for name in names[:3]) or "something"
    fix = "Compute each sample from its index alone, and copy stored data before writing to it."
    if not isinstance(stage, Stream):
        fix += " Or pass logical_workers= (--logical-workers), without persistent workers."
    message = (
        f"{stage} changes {what} as it reads, and later samples depend on that. Other worker counts give other "
        f"data, and a resume is not exact. {fix}"
    )
    if _shares_objects(executor, stage):
        message = (
            f"A stage writes to an object that several rows of {stage} share, and later samples depend on that. "
            "Other worker counts give other data, and a resume is not exact. Copy the object before writing to it."
        )
    executor.monitor.warn_once(PurityWarning(message, topic=stage.label))


def _digest(value: Any) -> str | None:
    with contextlib.suppress(UsageError):
        return digest(value)
    return None


def writing_stages(root: Node) -> list[Node]:
    """The stages up to `root` whose code could write to its own objects during a job."""

    def may_write(node: Node) -> bool:
        # A stream has a check of its own, and a list or an array runs no code.
        is_data = isinstance(node, Indexed) and node.stores_rows and is_library(type(node.source))
        return not is_data and not isinstance(node, Stream) and node.user_code() is not None

    return list(filter(may_write, root.walk()))


def _shares_objects(executor: Executor, node: Node) -> bool:
    rows = executor.memo.get((node, StoredRows))
    return rows is not None and rows.shares_objects


def _in_fork(executor: Executor, question: Callable[[], T], seconds: float, heartbeat: Heartbeat) -> T | None:
    def prepared() -> T:
        # A worker's own allocator gives shared memory, which the fork may not write to.
        executor.allocate = np.empty
        return question()

    return sandbox.ask(prepared, _PATIENCE + 4 * seconds, heartbeat)


def inspected_result(executor: Executor, job: Job, heartbeat: Heartbeat = lambda: None) -> Element:
    """`executor.result(job)`, and a check that it is pure."""
    if job.node == READY or not (stages := writing_stages(executor.nodes[job.node])):
        return executor.result(job)
    look, again = _Look(stages, executor.samples([job])), snapshot(job)
    earlier, executor.memo[_EARLIER] = executor.memo.get(_EARLIER), again
    draws, began = executor.draws(), time.monotonic()
    element = executor.result(job)
    seconds, drew, written = time.monotonic() - began, executor.draws() > draws, look.written()
    # What cannot be seen is tried only once, and not while the loop waits for its first batch.
    unseen = [node for node, stores in look.stores.items() if earlier and stores.is_partial]
    # A stage may have written to an object that stored rows share.
    unseen += [node for node in executor.nodes if _shares_objects(executor, node)]
    if not written and not unseen:
        return element

    def culprit() -> tuple[int, list[str]] | None:
        first = _digest(element[2])
        if earlier:
            executor.result(earlier)
        look.start_again()
        before = executor.draws()
        same = _digest(executor.result(again)[2]) == first
        # A result that was kept in place of its draws is equal now, and would be wrong in the next epoch.
        if same and not (earlier and drew and executor.draws() == before):
            return None
        # A cache or a scratch attribute may be as it was. A counter has moved on again.
        stage, names = next(iter((look.written() or written or {unseen[0]: []}).items()))
        return executor.number(stage), names[:3]

    if found := _in_fork(executor, culprit, seconds, heartbeat):
        _warn(executor, executor.nodes[found[0]], found[1])
    return element


def report_late_generators(executor: Executor, last: Job, heartbeat: Heartbeat = lambda: None) -> None:
    """After the `last` job of an epoch: warn of a generator that was made during it, and that later samples share."""

    def unfollowed() -> list[tuple[Node, Reached]]:
        stages = writing_stages(executor.nodes[last.node]) if executor.spec.adopt else []
        return [
            (node, each)
            for node in stages
            for each in held.unfollowed(node.user_code(), executor.stages[node])
        ]

    def first_kept() -> int | None:
        # One that each sample makes anew is only a scratch attribute.
        executor.result(last)
        still_there = {id(each.thing) for _, each in unfollowed()}
        return next((place for place, (_, each) in enumerate(late) if id(each.thing) in still_there), None)

    if (late := unfollowed()) and (place := _in_fork(executor, first_kept, 0, heartbeat)) is not None:
        stage, generator = late[place]
        message = (
            f"{stage} made the generator `{path_text(generator.path)}` during epoch {executor.epoch.epoch}, so its "
            "draws depend on which samples a worker has read. Make it in __init__, or use rd.current_rng()."
        )
        executor.monitor.warn_once(PurityWarning(message, topic=stage.label))


def inspected_stream(
    executor: Executor, node: Node, read: Callable[[], Generator[Any, None, None]]
) -> Iterator[Any]:
    """The values of `read()`. After the last, a check that another pass would begin as this one did."""
    look, values = _Look([node], range(STREAM_SAMPLES)), read()
    digests = []
    for value in itertools.islice(values, STREAM_SAMPLES):
        digests.append(_digest(value))
        yield value
    yield from values
    # A cancelled pass was closed, and has not ended.
    if executor.cancelled:
        return
    if not (written := look.written()) and not any(each.has_iterator for each in look.stores.values()):
        return

    def differs() -> bool:
        return list(map(_digest, itertools.islice(read(), STREAM_SAMPLES))) != digests

    if _in_fork(executor, differs, 0, lambda: None):
        _warn(executor, node, written.get(node, []))
