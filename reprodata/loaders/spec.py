"""What a DataLoader's attributes ask for, and what a framework has to supply so that we can do it."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

from reprodata.pipeline.node import Node
from reprodata.reading.ranks import topology_of

InitFunction = Callable[[int], object]


class LoaderSpec(NamedTuple):
    """All that decides a DataLoader's Reader.

    With a `sampler`, that gives the order and `shuffle` is not used. With a `batch_sampler`, neither are
    `batch_size` and `drop_last`.
    """

    dataset: Any
    # None stands for `Pipeline.batch`'s own collate, or for no conversion if there are no batches.
    collate: Callable[..., Any] | None = None
    shuffle: bool = False
    sampler: Any = None
    batch_sampler: Any = None
    batch_size: int | None = None
    drop_last: bool = False
    workers: int = 0
    logical_workers: int | None = None
    prefetch: int = 2
    timeout: float = 0
    worker_init_fn: InitFunction | None = None
    persistent: bool = False
    start_method: str | None = None

    @property
    def is_sampled(self) -> bool:
        """True if one of the program's samplers gives the keys."""
        return self.sampler is not None or self.batch_sampler is not None

    def same_as(self, other: "LoaderSpec") -> bool:
        """Return True if nothing has been replaced. Objects go by identity, since a dataset may be an array."""
        return all(
            one is two or (type(one) in (int, float, str) and one == two)
            for one, two in zip(self, other, strict=True)
        )


class Framework(abc.ABC):
    """What the shared DataLoader needs to know of one framework. It has no state, and is pickled for workers."""

    # See `WorkerSpec.managed`.
    managed: frozenset[str] = frozenset()

    @abc.abstractmethod
    def spec_of(self, loader: Any) -> LoaderSpec:
        """Read the loader's attributes as they stand now."""

    @abc.abstractmethod
    def source_of(self, spec: LoaderSpec) -> Node:
        """Return the node that reads the dataset. This is not asked for a dataset that is a Reader."""

    @abc.abstractmethod
    def is_stream(self, dataset: object) -> bool:
        """Return True if `dataset` is the framework's IterableDataset."""

    @abc.abstractmethod
    def enter_worker(self) -> None:
        """Set a new worker process up as the framework sets up its own."""

    @abc.abstractmethod
    def seed(self, value: int) -> None:
        """Seed the framework's own generator, as its workers do before `worker_init_fn`."""

    @abc.abstractmethod
    def new_worker_info(self, number: int, count: int, base_seed: int, dataset: object) -> Any:
        """Return the framework's WorkerInfo for worker `number` of `count`."""

    @abc.abstractmethod
    def set_worker_info(self, info: Any) -> None:
        """Make the framework's `get_worker_info()` return `info`, which may be None, in this process."""

    def stages_of(self, source: Node, spec: LoaderSpec) -> tuple[Node, LoaderSpec]:
        """Return the source and the spec from which the order and the batches are built."""
        return source, spec

    def keys_of(self, sampler: Any) -> Any:
        """Return what is iterated in place of one of the program's samplers."""
        return sampler

    def data_rank(self, sampler: object, *, follows_script: bool) -> int:
        """Return the rank that keys the samples of `sampler`."""
        return topology_of(sampler, follows_script=follows_script).data_rank
