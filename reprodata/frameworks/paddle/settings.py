"""Read what a `DataLoader`'s attributes ask for, and make the Reader that does it."""

import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import attrs
import numpy as np
import paddle

from reprodata.api import Pipeline
from reprodata.errors import whole
from reprodata.frameworks.paddle import private, streams
from reprodata.loaders.sources import Keyed, OneShot
from reprodata.patching.callers import internally
from reprodata.pipeline.batching import SamplerBatch
from reprodata.pipeline.builder import root_of
from reprodata.pipeline.node import Node
from reprodata.pipeline.sources.nodes import length_of
from reprodata.pipeline.sources.samplers import sampled
from reprodata.reading.ranks import topology_of
from reprodata.reading.reader import Reader


class Settings(NamedTuple):
    """All that decides a loader's Reader. The last four are for a loader whose `sampler` is None."""

    dataset: Any
    collate_fn: Callable[..., Any] | None
    num_workers: int
    prefetch_factor: int
    timeout: float
    worker_init_fn: Callable[[int], object] | None
    persistent: bool
    logical_workers: int | None
    sampler: Any = None  # the program's batch sampler
    batch_size: int | None = None
    shuffle: bool = False
    drop_last: bool = False

    def same_as(self, other: "Settings") -> bool:
        """Whether nothing has been replaced. Objects go by identity, since a dataset may be an array."""
        return all(
            one is two or (type(one) in (int, float) and one == two)
            for one, two in zip(self, other, strict=True)
        )


def source_of(dataset: Any, *, sampled: bool) -> Node | Reader:
    """What reads `dataset`. Paddle only ever asks a dataset for keys, so it takes more than a Pipeline does."""
    if isinstance(dataset, Reader):
        return dataset
    if isinstance(dataset, dict) and (sampled or 0 in dataset):
        return Keyed((), dataset)
    takes_keys = hasattr(dataset, "__getitem__") and not isinstance(dataset, paddle.io.IterableDataset)
    return Keyed((), dataset) if sampled and takes_keys and length_of(dataset) is None else root_of(dataset)


def read(loader: Any, given_sampler: object, always_shuffles: bool, persistent: bool) -> Settings:
    """The settings as they stand. Like Paddle, this takes the batch size from the sampler and not the loader."""
    common = Settings(
        loader.dataset,
        loader.collate_fn,
        loader.num_workers,
        loader.prefetch_factor,
        loader.timeout,
        loader.worker_init_fn,
        bool(persistent),
        loader.logical_workers,
        shuffle=always_shuffles,
    )
    sampler = loader.batch_sampler
    if sampler is None or not loader.auto_collate_batch:
        return common
    if type(sampler) is private.StreamSampler:
        return common._replace(batch_size=sampler.batch_size, drop_last=loader.drop_last)
    if sampler is given_sampler or not _is_plain(sampler, loader.dataset):
        return common._replace(sampler=sampler)
    return common._replace(
        batch_size=private.samples_in_batch(sampler),
        shuffle=always_shuffles or type(sampler.sampler) is paddle.io.RandomSampler,
        drop_last=sampler.drop_last,
    )


def _is_plain(batch_sampler: Any, dataset: object) -> bool:
    """Whether it reads each sample of `dataset` once. Our own shuffle then does its work, and resumes at once."""
    if type(batch_sampler) is not paddle.io.BatchSampler:
        return False
    order = batch_sampler.sampler
    if type(order) is paddle.io.RandomSampler:
        if order.replacement or order.generator or order.num_samples != len(order.data_source):
            return False
    elif type(order) is not paddle.io.SequenceSampler:
        return False
    return order.data_source is dataset


def reader_with(origin: Reader, settings: Settings) -> Reader:
    """A view of `origin`, which reads the dataset, that also batches and has the workers."""
    options: dict[str, Any] = {"timeout": settings.timeout} if settings.timeout else {}
    logical = origin.options.logical_workers if settings.logical_workers is None else settings.logical_workers
    if logical is not None:
        options |= {
            "logical_workers": whole("logical_workers", logical, 1),
            "prefetch": settings.prefetch_factor,
        }
    if workers := whole("num_workers", settings.num_workers):
        options |= {"workers": workers, "backend": "process", "prefetch": settings.prefetch_factor}
    seed = origin.options.seed.child(origin.options.name).integer(31)
    source, initializer = origin.spec.root, None
    if logical and logical > 1 and isinstance(settings.dataset, paddle.io.IterableDataset):
        initializer = streams.Worker(logical, settings.worker_init_fn, must_split=workers < 2)
        source = streams.Shares((), settings.dataset, initializer)
    count = logical or workers or origin.options.workers
    return origin.view(
        root=_stages(source, settings, origin.spec.follows_script),
        initializer=initializer
        or _WorkerStart(settings.dataset, settings.worker_init_fn, count, seed, bool(logical)),
        persistent=settings.persistent or origin.spec.persistent,
        **options,
    )


def _stages(source: Node, settings: Settings, follows_script: bool) -> Node:
    sampler, collate = settings.sampler, settings.collate_fn
    if sampler is not None:
        # An iterator whose __iter__ is Python code may well rewind there.
        one_shot = isinstance(sampler, Iterator) and not hasattr(type(sampler).__iter__, "__code__")
        rank = topology_of(sampler, follows_script=follows_script).data_rank
        keys = sampled(source, OneShot(sampler) if one_shot else sampler, rank)
        return SamplerBatch((keys,), 1, function=collate)
    data = Pipeline(source).shuffle() if settings.shuffle else Pipeline(source)
    if settings.batch_size is not None and isinstance(data.root, streams.Shares):
        return streams.BatchOfShares((source,), settings.batch_size, bool(settings.drop_last), collate)
    if settings.batch_size is not None:
        return data.batch(settings.batch_size, settings.drop_last, collate=collate).root
    return (data if collate is None else data.map(collate)).root


@attrs.frozen(eq=False)
class _WorkerStart:
    """Makes a new worker process look like one of Paddle's, and calls `worker_init_fn` in it."""

    dataset: Any
    worker_init_fn: Callable[[int], object] | None
    workers: int
    seed: int
    logical: bool

    def __call__(self, number: int, seed: int | None) -> object:
        private.enter_worker()
        # One worker reads the whole of a stream. Were it told of others, it would leave out their shares.
        is_stream = isinstance(self.dataset, paddle.io.IterableDataset)
        number, workers = (0, 1) if is_stream else (number, self.workers)
        private.set_worker_info(
            id=number, num_workers=workers, dataset=self.dataset, seed=self.seed if seed is None else seed
        )
        if seed is not None:
            # As in Paddle's workers. A worker_init_fn may work its seeds out from these states.
            for set_seed in (random.seed, np.random.seed, paddle.seed):
                internally(set_seed, seed + number)
        result = None if self.worker_init_fn is None else self.worker_init_fn(number)
        if is_stream and not self.logical:
            private.set_worker_info()
        return None if seed is None else result
