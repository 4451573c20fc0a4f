"""Read an `IterableDataset` on logical workers, as a framework's own workers read it.

Each worker makes a pass of its own, with its own `get_worker_info()`, and cuts its own batches. The loader takes a
batch from each in turn until all have run out. As in the stock loader, the workers' global generators draw apart, and
the generators that the dataset holds start alike, so that code which shuffles with one and then takes its share loses
nothing. `worker_init_fn` runs in the scope of the pass, so whatever it seeds stays seeded.
"""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import attrs

from reprodata.errors import warn
from reprodata.keys import Step
from reprodata.loaders.spec import Framework, InitFunction
from reprodata.pipeline.batching import Batch
from reprodata.pipeline.node import READY, Evaluator, Job, StreamPath
from reprodata.pipeline.sources.nodes import Stream
from reprodata.scope import held
from reprodata.scope.context import Scope, current
from reprodata.scope.process_wide.generator import small_seed
from reprodata.seed import LEGACY, tag

_END = object()
T = TypeVar("T")


@attrs.define(eq=False)
class LogicalWorker:
    """The logical worker that this process is. It is the reader's initializer, which tells it its number."""

    framework: Framework
    count: int
    worker_init_fn: InitFunction | None
    must_split: bool  # True if the stock loader would read the stream only once
    number: int = 0
    initialized: bool = False
    asked: bool = False  # whether the dataset has read `get_worker_info().id`

    def __call__(self, number: int, seed: int | None) -> None:
        """Set this process up as worker `number`."""
        self.framework.enter_worker()
        self.number = number


class _WorkerInfo:
    """What `get_worker_info()` returns. It notes whether the dataset looks at `id`."""

    def __init__(self, worker: LogicalWorker, stock: Any) -> None:
        self._worker = worker
        self.num_workers, self.dataset, self.seed = stock.num_workers, stock.dataset, stock.seed

    @property
    def id(self) -> int:
        self._worker.asked = True
        return self._worker.number


@attrs.frozen(eq=False, repr=False, slots=False)
class Shares(Stream):
    """A stream that each logical worker reads for itself."""

    worker: LogicalWorker

    def measure(self, sizes: object) -> None:
        """Only reading can tell how the dataset splits itself."""

    def jobs_by_worker(self, evaluator: Evaluator, path: StreamPath) -> list[Iterator[Job]]:
        """The jobs of each worker's pass. The dispatcher gives the n-th read of an epoch to worker n."""

        def jobs(number: int, elements: Iterator[Any]) -> Iterator[Job]:
            key = path.key() + tag(Step.WORKER, number)
            return (Job(READY, (key, index, value)) for _, index, value in elements)

        return [jobs(number, evaluator.read(self, path)) for number in range(self.worker.count)]

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        """A sample of each worker in turn."""
        return _in_turn(self.jobs_by_worker(evaluator, path))

    def open(self, path: StreamPath) -> Iterator[Any]:
        """In a worker: move to a scope of its own, set the dataset up and start the pass."""
        worker, common = self.worker, current.get()
        assert common is not None
        seed = small_seed(common.keyed(common.path(), LEGACY))
        stock = worker.framework.new_worker_info(worker.number, worker.count, seed, self.source)
        worker.framework.set_worker_info(_WorkerInfo(worker, stock))
        held.carry_over(common, Scope(common.path() + tag(Step.WORKER, worker.number), None, common.stage))
        if worker.worker_init_fn is not None and not worker.initialized:
            worker.worker_init_fn(worker.number)
        worker.initialized = True
        return self._checked(super().open(path))

    def _checked(self, samples: Iterator[Any]) -> Iterator[Any]:
        worker = self.worker
        while (sample := next(samples, _END)) is not _END:
            yield sample
        if worker.must_split and not worker.asked and worker.worker_init_fn is None:
            warn(
                f"{self} never asked for get_worker_info().id, so each of the {worker.count} logical workers read "
                "all of it. Make it take its share, or pass logical_workers=1."
            )


class BatchOfShares(Batch):
    """Batches that each hold the samples of one worker."""

    def groups(self, evaluator: Evaluator, path: StreamPath) -> Iterator[list[Job]]:
        """A batch of each worker in turn."""
        (shares,) = self.inputs
        assert isinstance(shares, Shares)
        return _in_turn(self.cut(jobs) for jobs in shares.jobs_by_worker(evaluator, path))


def _in_turn(iterators: Iterable[Iterator[T]]) -> Iterator[T]:
    """One item of each in turn, until all have run out."""
    waiting = list(iterators)
    while waiting:
        for iterator in list(waiting):
            if (item := next(iterator, None)) is None:
                waiting.remove(iterator)
            else:
                yield item
