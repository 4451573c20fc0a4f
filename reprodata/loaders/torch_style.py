"""Read the attributes of a DataLoader in PyTorch's style, which MindSpore's `DataLoader` has too."""

import abc
import types
from collections.abc import Callable
from typing import Any, ClassVar

from reprodata.execution.epoch_calls import wrapped_in
from reprodata.loaders.sources import Keyed
from reprodata.loaders.spec import Framework, LoaderSpec
from reprodata.pipeline.builder import root_of
from reprodata.pipeline.node import Node
from reprodata.pipeline.sources.nodes import length_of
from reprodata.reading.reader import Reader
from reprodata.scope import reach
from reprodata.scope.held import note_twins
from reprodata.topology import Topology


class TorchStyle(Framework):
    """A framework whose DataLoader has `sampler`, `batch_sampler`, `generator` and PyTorch's other attributes."""

    # The framework's own samplers. Our shuffle and batches do their work, which resumes at once.
    SequentialSampler: ClassVar[type]
    RandomSampler: ClassVar[type]
    BatchSampler: ClassVar[type]

    @abc.abstractmethod
    def collate_of(self, loader: Any) -> Callable[[Any], Any]:
        """Return what makes a batch of the samples, or converts one sample. It is the same object each time."""

    def start_method_of(self, loader: Any) -> str | None:
        """Return how the loader asks for its workers to be started, or None if it does not say."""
        context = loader.multiprocessing_context
        return None if context is None else str(context.get_start_method())

    def spec_of(self, loader: Any) -> LoaderSpec:
        """Read the loader's attributes as they stand now. The batch size is the batch sampler's."""
        spec = LoaderSpec(
            loader.dataset,
            self.collate_of(loader),
            workers=loader.num_workers,
            logical_workers=vars(loader).get("logical_workers"),
            prefetch=loader.prefetch_factor or 2,
            timeout=loader.timeout,
            worker_init_fn=loader.worker_init_fn,
            persistent=bool(loader.persistent_workers),
            start_method=self.start_method_of(loader),
        )
        batches: Any = loader.batch_sampler
        if type(batches) not in (types.NoneType, self.BatchSampler):
            return spec._replace(batch_sampler=batches)
        order: Any = loader.sampler if batches is None else batches.sampler
        if not (
            self.is_stream(spec.dataset) or isinstance(spec.dataset, Reader) or self._is_plain(order, loader)
        ):
            return spec._replace(sampler=order) if batches is None else spec._replace(batch_sampler=batches)
        spec = spec._replace(shuffle=type(order) is self.RandomSampler)
        return (
            spec
            if batches is None
            else spec._replace(batch_size=batches.batch_size, drop_last=batches.drop_last)
        )

    def _is_plain(self, sampler: Any, loader: Any) -> bool:
        """Return True if `sampler` is the framework's, and gives each index of the dataset once."""
        if type(sampler) not in (self.SequentialSampler, self.RandomSampler):
            return False
        if sampler.data_source is not loader.dataset:
            return False
        if type(sampler) is self.SequentialSampler:
            return True
        is_permutation = not sampler.replacement and sampler.num_samples == length_of(loader.dataset)
        return is_permutation and sampler.generator is loader.generator

    def source_of(self, spec: LoaderSpec) -> Node:
        """Return the node that reads the dataset. All that is no IterableDataset is only ever asked for keys."""
        dataset = spec.dataset
        if self.is_stream(dataset) or not hasattr(type(dataset), "__getitem__"):
            return root_of(dataset)
        note_twins(dataset)
        if not spec.is_sampled:
            # With no length, the stock loader raises.
            len(dataset)
        return Keyed((), dataset)

    def data_rank(self, sampler: object, *, follows_script: bool) -> int:
        """Return the rank that `sampler`, or one inside it, declares. `process_index` is accelerate's word."""
        values = (reach.ask(each, name) for each in wrapped_in(sampler) for name in ("rank", "process_index"))
        rank = next((value for value in values if isinstance(value, int)), None)
        if rank is not None:
            return rank
        if follows_script:
            return super().data_rank(sampler, follows_script=True)
        return Topology.from_env().settled().data_rank
