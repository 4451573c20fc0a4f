"""A DataLoader in PyTorch's style, which MindSpore has too: what its attributes mean, and its drop-ins' base."""

import abc
import copy
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

from reprodata.execution.epoch_calls import wrapped_in
from reprodata.loaders.data_loader import BaseDataLoader, Batches, SkippingIterator
from reprodata.loaders.readers import Readers, origin_of
from reprodata.loaders.sources import Keyed
from reprodata.loaders.spec import Framework, LoaderSpec
from reprodata.pipeline.builder import root_of
from reprodata.pipeline.node import Node
from reprodata.pipeline.sources.nodes import length_of
from reprodata.reading.reader import Reader
from reprodata.scope import reach
from reprodata.scope.context import current
from reprodata.scope.held import note_twins
from reprodata.scope.loop_keys import ORDER
from reprodata.seed import SeedLike, integer
from reprodata.topology import Topology


class TorchStyle(Framework):
    """A framework whose DataLoader has `sampler`, `batch_sampler`, `generator` and PyTorch's other attributes."""

    # The framework's own samplers. Our shuffle and batches do their work, which resumes at once.
    SequentialSampler: ClassVar[type]
    RandomSampler: ClassVar[type]
    BatchSampler: ClassVar[type]
    # Those that draw from the generator in their attribute `generator`.
    drawing_samplers: ClassVar[tuple[type, ...]]
    # The word of the generator that the stock loader shuffles by if it is given none.
    lead: ClassVar[str]

    @abc.abstractmethod
    def new_generator(self, seed: int) -> Any:
        """Return a generator of the kind that `generator=` takes."""

    @abc.abstractmethod
    def handed_over(self, loader: Any, batches: Iterable[Any]) -> Iterable[Any]:
        """Return the batches as the program gets them: in pinned memory, if it asks for that."""

    @abc.abstractmethod
    def collate_of(self, loader: Any) -> Callable[[Any], Any]:
        """Return what makes a batch of the samples, or converts one sample. It is the same object each time."""

    @abc.abstractmethod
    def converter(self) -> Callable[[Any], Any]:
        """Return the function that makes tensors of one sample's arrays."""

    def generator_of(self, loader: Any) -> Any:
        """Return the generator that the program has given the loader or its sampler to shuffle by, or None."""
        sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        inner = (
            reach.ask(each, "generator")
            for each in wrapped_in(sampler)
            if type(each) in self.drawing_samplers
        )
        return next((each for each in inner if each is not None), loader.generator)

    def keys_of(self, sampler: Any) -> Any:
        """Return what is iterated in place of a sampler. The framework's own leave their generator where it is."""
        inner = reach.ask(sampler, "sampler") if type(sampler) is self.BatchSampler else sampler
        is_drawing = type(inner) in self.drawing_samplers and inner.generator is not None
        return _WithOwnGenerator(sampler, self) if is_drawing else sampler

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
        if isinstance(spec.dataset, Reader) and spec.dataset.spec.root.batches and loader.batch_size == 1:
            return spec._replace(collate=self.converter())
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
        return is_permutation and sampler.generator is self.generator_of(loader)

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


class _WithOwnGenerator:
    """One of the framework's samplers, which draws from a new generator in each pass. That follows the order's key."""

    def __init__(self, sampler: Any, framework: TorchStyle) -> None:
        self.__wrapped__, self._framework, self.__name__ = sampler, framework, type(sampler).__name__

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __iter__(self) -> Iterator[Any]:
        scope, outer = current.get(), copy.copy(self.__wrapped__)
        assert scope is not None
        inner = outer
        if type(outer) is self._framework.BatchSampler:
            inner = outer.sampler = copy.copy(outer.sampler)  # type: ignore[attr-defined]
        inner.generator = self._framework.new_generator(integer(scope.keyed(scope.path(), ORDER), 63))
        yield from outer


class TorchStyleLoader(BaseDataLoader):
    """Stands before a stock DataLoader in PyTorch's style, whose constructor gets all the other arguments."""

    _framework: ClassVar[TorchStyle]

    def __init__(
        self,
        dataset: Any,
        *args: Any,
        seed: SeedLike | None = None,
        name: str = "",
        fixed_epoch: int | None = None,
        logical_workers: int | None = None,
        **kwargs: Any,
    ) -> None:
        # Lightning makes a loader again from the attributes that are named as its arguments.
        self.seed, self.name, self.fixed_epoch, self.logical_workers = (
            seed,
            name,
            fixed_epoch,
            logical_workers,
        )
        self._construct(dataset, *args, **kwargs)
        self.start()

    def _construct(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def start(self) -> None:
        """Make the Readers. This is not public: `reprodata run` wraps it."""
        spec = self._framework.spec_of(self)
        origin = origin_of(self._framework, spec, self.seed, self.name, self.fixed_epoch)
        self._readers = Readers(self._framework, origin, spec)

    def __len__(self) -> int:
        dataset = self._framework.spec_of(self).dataset
        return len(self._reader) if isinstance(dataset, Reader) else int(super().__len__())  # type: ignore[misc]

    def __iter__(self) -> SkippingIterator:
        return SkippingIterator(self, self._batches, self.as_reader, raises_cause=False)

    def _batches(self) -> Batches:
        yield from self._framework.handed_over(self, self._reader)

    def _as_given(self, batch: Any) -> Any:
        return next(iter(self._framework.handed_over(self, [batch])))
