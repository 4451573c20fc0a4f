"""What a worker is told: once about its reader, and then about each epoch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from reprodata.errors import UsageError, one_of, whole
from reprodata.execution.epoch_calls import EpochCall
from reprodata.execution.remote.settings import Settings
from reprodata.pipeline.node import Node, Omitted, measure
from reprodata.scope.loop_keys import LoopKeys


@attrs.frozen
class WorkerSpec:
    """A pipeline, and the options that its workers have to know."""

    root: Node
    adopt: bool = True
    reseed: tuple[Callable[[int], object], ...] = ()
    persistent: bool = False
    # Called in each new worker process, with its number and `LoopKeys.worker_seed`. The consumer gets its result.
    initializer: Callable[[int, int | None], Any] | None = None
    # The words of the process-wide generators that we seed for each sample, even where the source has seeded them.
    managed: frozenset[str] = frozenset()
    in_loader: bool = False  # whether the program has a drop-in, and so no Reader to call
    # Under `reprodata run`: seeds, ranks and set_epoch are the script's to decide.
    follows_script: bool = False
    # Whether a resume brings back what a sampler remembers, so that remembering needs no warning.
    resumes_samplers: bool = False

    @property
    def tells_sources(self) -> bool:
        """Whether we call `set_epoch` on the sources for which the program does not. Kept workers need that."""
        return self.persistent and not self.follows_script


class EpochSpec(NamedTuple):
    """One epoch, as the consumer measured it when its loop began. The lists go by node number."""

    epoch: int
    sizes: Sequence[int | None]
    shifts: Sequence[int]
    settings: Settings | None = None  # for workers
    source_calls: Mapping[int, EpochCall] = {}  # for kept workers: see epoch_calls.for_workers
    sampler_epoch: int | None = None  # what the program has told its sampler, if anything
    keys: LoopKeys | None = None
    omitted: Omitted = Omitted()
    bookmark_spacing: int = 0  # in samples, or 0 for no bookmarks

    @classmethod
    def of(cls, root: Node, epoch: int, shifts: Mapping[Node, int]) -> "EpochSpec":
        """Measure the pipeline as its sources stand now."""
        sizes, nodes = measure(root, shifts), list(root.walk())
        return cls(epoch, [sizes[node] for node in nodes], [shifts.get(node, 0) for node in nodes])


@attrs.frozen(kw_only=True)
class WorkerOptions:
    """Where the work is done. Of all this, only `logical_workers` can change the data."""

    workers: int = 0
    logical_workers: int | None = None  # this many processes, of which `workers`, or 1, run at once
    backend: str = "process"
    prefetch: int = 2
    start_method: str | None = None
    timeout: float | None = None
    ray_options: Mapping[str, Any] | None = None

    def __attrs_post_init__(self) -> None:
        whole("workers", self.workers)
        if self.logical_workers is not None:
            whole("logical_workers", self.logical_workers, 1)
        whole("prefetch", self.prefetch, 1)
        one_of("backend", self.backend, *BACKENDS)
        one_of("start_method", self.start_method, None, "fork", "spawn", "forkserver")
        seconds = self.timeout
        if seconds is not None and (type(seconds) not in (int, float) or not 0 < seconds < 1e9):
            raise UsageError(f"timeout must be a positive number of seconds or None, not {seconds!r}.")


# The class of each back end. Its module is imported on first use, so a reader without workers starts quickly.
BACKENDS = {
    "process": "reprodata.execution.processes.backend:Processes",
    "thread": "reprodata.execution.threads.backend:Threads",
    "ray": "reprodata.execution.ray.backend:Cluster",
}
