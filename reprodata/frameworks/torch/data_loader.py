"""A drop-in for `torch.utils.data.DataLoader` that runs on reprodata's workers."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils import data

from reprodata.errors import UsageError
from reprodata.frameworks.torch import private
from reprodata.frameworks.torch.collate import DefaultCollate
from reprodata.keys import Stream
from reprodata.loaders.sources import Keyed
from reprodata.loaders.spec import LoaderSpec
from reprodata.loaders.torch_style import TorchStyle, TorchStyleLoader
from reprodata.pipeline.node import Node
from reprodata.pipeline.sources.bulk import has_known_getitems
from reprodata.scope import reach

_DEFAULT_COLLATE = DefaultCollate()


def _reads_whole_batches(dataset: Any) -> bool:
    """Return True if the stock loader would call a `__getitems__` that may give more than single reads do."""
    while type(dataset) is data.Subset:
        dataset = dataset.dataset
    return callable(reach.ask(dataset, "__getitems__")) and not has_known_getitems(dataset)


class _OnlyKeys(Keyed):
    """Passes each key on, for `_WholeBatch` to read."""

    stores_rows = False

    def getter(self) -> Callable[[Any], Any]:
        return lambda key: key


class _WholeBatch:
    """Reads a batch in one call of `__getitems__`, and so in the batch's scope."""

    def __init__(self, dataset: Any, collate: Any) -> None:
        # Under this name the search for held generators goes on.
        self.__wrapped__ = dataset, collate

    def __call__(self, keys: list[Any]) -> Any:
        dataset, collate = self.__wrapped__
        return collate(dataset.__getitems__(keys))


class Torch(TorchStyle):
    """PyTorch, for the shared DataLoader."""

    SequentialSampler, RandomSampler, BatchSampler = (
        data.SequentialSampler,
        data.RandomSampler,
        data.BatchSampler,
    )
    drawing_samplers = data.RandomSampler, data.WeightedRandomSampler, data.SubsetRandomSampler
    lead = Stream.TORCH

    def collate_of(self, loader: Any) -> Callable[..., Any]:
        """Return the loader's `collate_fn`, or our quicker equal of the default."""
        is_default = loader.collate_fn is data.default_collate and loader.batch_sampler is not None
        return _DEFAULT_COLLATE if is_default else loader.collate_fn

    def converter(self) -> Callable[[Any], Any]:
        """Return `default_convert`."""
        return data.default_convert  # type: ignore[no-any-return]

    def spec_of(self, loader: Any) -> LoaderSpec:
        """Read the loader's attributes."""
        if isinstance(loader.dataset, data.IterDataPipe):
            raise UsageError(
                "A DataPipe is seeded and split by PyTorch's own loader. Make it an IterableDataset."
            )
        return super().spec_of(loader)

    def stages_of(self, source: Node, spec: LoaderSpec) -> tuple[Node, LoaderSpec]:
        """Return the source and the spec to build from. A dataset with `__getitems__` is read a batch at a time."""
        is_batched = spec.batch_size is not None or spec.batch_sampler is not None
        if not (isinstance(source, Keyed) and is_batched and _reads_whole_batches(spec.dataset)):
            return source, spec
        collate = data.default_collate if spec.collate is _DEFAULT_COLLATE else spec.collate
        return _OnlyKeys((), spec.dataset), spec._replace(collate=_WholeBatch(spec.dataset, collate))

    def is_stream(self, dataset: object) -> bool:
        """Return True for an `IterableDataset`."""
        return isinstance(dataset, data.IterableDataset)

    def enter_worker(self) -> None:
        """Use one thread, as PyTorch's workers do. More would hang in a fork."""
        torch.set_num_threads(1)

    def seed(self, value: int) -> None:
        """Seed the CPU's generator."""
        torch.default_generator.manual_seed(value)

    def new_generator(self, seed: int) -> Any:
        """Return a `torch.Generator`."""
        return torch.Generator().manual_seed(seed)

    def new_worker_info(self, number: int, count: int, base_seed: int, dataset: object) -> Any:
        """Return PyTorch's WorkerInfo, whose seed differs by worker."""
        return private.WorkerInfo(id=number, num_workers=count, seed=base_seed + number, dataset=dataset)

    def set_worker_info(self, info: Any) -> None:
        """Make `get_worker_info()` return `info`."""
        private.set_worker_info(info)

    def handed_over(self, loader: Any, batches: Iterable[Any]) -> Iterable[Any]:
        """Pin each batch, if the loader asks for that and there is an accelerator that can."""
        if not (loader.pin_memory and torch.accelerator.is_available()):
            return batches
        return (
            batches if torch.accelerator.current_accelerator().type == "mps" else map(private.pinned, batches)
        )


class DataLoader(TorchStyleLoader, data.DataLoader):  # type: ignore[misc]
    """PyTorch's `DataLoader`, with batches that depend only on the dataset, seed, name and epoch.

    It takes all of PyTorch's arguments, with the same meaning. docs/torch.md lists what differs.

    Args:
        dataset: A map-style dataset, an `IterableDataset` or a Reader.
        seed: An integer from 0, or a Seed. It is required unless `dataset` is a Reader.
        name: Loaders that differ in their seed or their name have unrelated streams.
        fixed_epoch: Gives this epoch on every loop, as validation needs.
        logical_workers: The data is that of this many workers, each with its own copy of the dataset and its own
            `get_worker_info()`. `num_workers` then only limits how many run at once.

    Raises:
        UsageError: If there is no seed, or an argument cannot be honoured.
        SampleError: From a loop, if the dataset, the sampler or `collate_fn` raises.

    Example:
        >>> loader = DataLoader(range(8), batch_size=4, shuffle=True, num_workers=2, seed=2020)
        >>> [list(batch.shape) for batch in loader]
        [[4], [4]]
    """

    _framework = Torch()
