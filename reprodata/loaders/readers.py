"""Make the Reader that does what a `LoaderSpec` asks for.

The stock constructor sets a loader's attributes, and programs change them afterwards. So the attributes are the truth:
the Reader is derived from them, and derived again when one has changed. All such Readers share one position.
"""

import logging
import weakref
from collections.abc import Iterator
from typing import Any

from reprodata.api import Pipeline
from reprodata.errors import warn, whole
from reprodata.loaders import streams
from reprodata.loaders.base import reader_for
from reprodata.loaders.sources import OneShot
from reprodata.loaders.spec import Framework, LoaderSpec
from reprodata.loaders.workers import WorkerStart, is_split_by
from reprodata.pipeline.batching import SamplerBatch
from reprodata.pipeline.node import Node
from reprodata.pipeline.sources.samplers import sampled
from reprodata.reading.reader import Reader
from reprodata.seed import SeedLike


def origin_of(
    framework: Framework, spec: LoaderSpec, seed: SeedLike | None, name: str, fixed_epoch: int | None
) -> Reader:
    """Return a Reader of the bare dataset. It has the seed, the name and the position of the loader."""
    source = spec.dataset if isinstance(spec.dataset, Reader) else framework.source_of(spec)
    return reader_for(source, framework.managed, seed, name, fixed_epoch)


class Readers:
    """The Readers of one DataLoader: one for each spec that it has had, all views of `origin`."""

    def __init__(self, framework: Framework, origin: Reader, spec: LoaderSpec) -> None:
        self.framework, self.origin = framework, origin
        # A loop may outlast its spec.
        self._all: weakref.WeakSet[Reader] = weakref.WeakSet()
        # The latest spec of a stream that was given trial workers, and the logical workers that it needs.
        self._tried: tuple[LoaderSpec, int | None] | None = None
        self._adopt(spec)

    def current(self, spec: LoaderSpec) -> Reader:
        """Return the Reader for `spec`, which is the previous one if nothing has changed."""
        if spec.logical_workers is None and self.framework.is_stream(spec.dataset):
            spec = spec._replace(logical_workers=self._default_logical_workers(spec))
        if not spec.same_as(self._spec):
            if spec.dataset is not self._spec.dataset:
                self.origin = self._origin_for(spec)
            self._adopt(spec)
        return self.latest

    def close(self) -> None:
        """Stop all loops and workers."""
        for reader in list(self._all):
            reader.close()

    def derive(self, spec: LoaderSpec) -> Reader:
        """Return a view of the origin that also orders and batches, and has the workers."""
        origin, framework = self.origin, self.framework
        logical = origin.options.logical_workers if spec.logical_workers is None else spec.logical_workers
        workers = whole("num_workers", spec.workers)
        source, initializer = origin.spec.root, None
        options = _worker_options(spec, workers, logical)
        if logical and logical > 1 and framework.is_stream(spec.dataset):
            initializer = streams.LogicalWorker(
                framework, logical, spec.worker_init_fn, must_split=workers < 2
            )
            source = streams.Shares((), spec.dataset, initializer)
        count = logical or workers or origin.options.workers
        seed = origin.options.seed.child(origin.options.name).integer(31)
        start = WorkerStart(framework, spec.dataset, spec.worker_init_fn, count, seed, bool(logical))
        if spec.timeout and not count:
            warn(
                "timeout= cannot interrupt the caller's own thread. Pass num_workers=1 or more, or leave it out."
            )
        return origin.view(
            root=self._stages(*framework.stages_of(source, spec)),
            initializer=initializer or start,
            persistent=spec.persistent or origin.spec.persistent,
            **options,
        )

    def _adopt(self, spec: LoaderSpec) -> None:
        self.latest = self.derive(spec)
        self._spec = spec
        self._all.add(self.latest)

    def _origin_for(self, spec: LoaderSpec) -> Reader:
        """A new dataset goes on with our seed and position, unless it is a Reader and so has its own."""
        if isinstance(spec.dataset, Reader):
            return origin_of(self.framework, spec, None, "", None)
        return self.origin.view(root=self.framework.source_of(spec))

    def _default_logical_workers(self, spec: LoaderSpec) -> int | None:
        """`num_workers` for a stream that `worker_init_fn` splits, since one worker would read only its share."""
        count, function = whole("num_workers", spec.workers), spec.worker_init_fn
        if count < 2:
            return None
        if self._tried is None or not spec.same_as(self._tried[0]):
            is_split = function is not None and is_split_by(self.framework, spec.dataset, function, count)
            self._tried = spec, count if is_split else None
            if not is_split:
                logging.getLogger("reprodata").warning(
                    f"{type(spec.dataset).__name__} is an IterableDataset, so one of its {count} workers reads all of "
                    f"it. If it splits itself among workers, pass logical_workers={count}, or --logical-workers "
                    f"{count} to `reprodata run`."
                )
        return self._tried[1]

    def _stages(self, source: Node, spec: LoaderSpec) -> Node:
        if spec.batch_sampler is not None:
            return SamplerBatch((self._sampled(source, spec.batch_sampler),), 1, function=spec.collate)
        if isinstance(source, streams.Shares) and spec.batch_size is not None and not spec.shuffle:
            return streams.BatchOfShares((source,), spec.batch_size, bool(spec.drop_last), spec.collate)
        if spec.sampler is not None:
            data = Pipeline(self._sampled(source, spec.sampler))
        else:
            data = Pipeline(source).shuffle() if spec.shuffle else Pipeline(source)
        if spec.batch_size is not None:
            return data.batch(spec.batch_size, spec.drop_last, collate=spec.collate).root
        return (data if spec.collate is None else data.map(spec.collate)).root

    def _sampled(self, source: Node, sampler: Any) -> Node:
        rank = self.framework.data_rank(sampler, follows_script=self.origin.spec.follows_script)
        # An iterator whose __iter__ is Python code may well rewind there.
        is_one_shot = isinstance(sampler, Iterator) and not hasattr(type(sampler).__iter__, "__code__")
        return sampled(source, OneShot(sampler) if is_one_shot else self.framework.keys_of(sampler), rank)


def _worker_options(spec: LoaderSpec, workers: int, logical: int | None) -> dict[str, Any]:
    """The Reader's options that `spec` sets. A dataset that is a Reader keeps its own for the rest."""
    options: dict[str, Any] = {}
    if spec.timeout:
        options["timeout"] = spec.timeout
    if spec.start_method is not None:
        options["start_method"] = spec.start_method
    if logical is not None:
        options |= {"logical_workers": whole("logical_workers", logical, 1), "prefetch": spec.prefetch}
    if workers:
        options |= {"workers": workers, "backend": "process", "prefetch": spec.prefetch}
    return options
