"""A drop-in for MindSpore's `DataLoader` in PyTorch's style. Checked against 2.10. It does not exist in 2.7."""

from collections.abc import Callable, Iterable
from typing import Any

import mindspore
import numpy as np
from mindspore.dataset import dataloader

from reprodata.frameworks.mindspore import generators, private
from reprodata.keys import Stream
from reprodata.loaders.torch_style import TorchStyle, TorchStyleLoader


class MindSpore(TorchStyle):
    """MindSpore, for the shared DataLoader."""

    managed = generators.WORDS
    SequentialSampler, RandomSampler = dataloader.SequentialSampler, dataloader.RandomSampler
    BatchSampler, drawing_samplers = dataloader.BatchSampler, (dataloader.RandomSampler,)
    # The stock loader shuffles by a generator that nobody has seeded.
    lead = Stream.MINDSPORE_OPERATORS

    def collate_of(self, loader: Any) -> Callable[[Any], Any]:
        """Return the loader's `collate_fn`, or the default that its iterator would take."""
        default = dataloader.default_convert if loader.batch_sampler is None else dataloader.default_collate
        return loader.collate_fn or default  # type: ignore[no-any-return]

    def converter(self) -> Callable[[Any], Any]:
        """Return `default_convert`."""
        return dataloader.default_convert  # type: ignore[no-any-return]

    def start_method_of(self, loader: Any) -> str | None:
        """Return how the loader asks for its workers to be started. By default it holds a module."""
        context = loader.multiprocessing_context
        return None if context is mindspore.multiprocessing else super().start_method_of(loader)

    def is_stream(self, dataset: object) -> bool:
        """Return True for an `IterableDataset`."""
        return isinstance(dataset, dataloader.IterableDataset)

    def enter_worker(self) -> None:
        """MindSpore's workers need nothing more."""

    def seed(self, value: int) -> None:
        """Seed the generator behind `mint`."""
        mindspore.manual_seed(value)

    def new_generator(self, seed: int) -> Any:
        """Return numpy's Generator, which is what `generator=` takes here."""
        return np.random.default_rng(seed)

    def new_worker_info(self, number: int, count: int, base_seed: int, dataset: object) -> Any:
        """Return MindSpore's WorkerInfo, whose seed differs by worker."""
        return private.loader_workers().WorkerInfo(number, count, base_seed + number, dataset)

    def set_worker_info(self, info: Any) -> None:
        """Make `get_worker_info()` return `info`."""
        private.loader_workers().WORKER_INFO_LOCAL = info

    def handed_over(self, loader: Any, batches: Iterable[Any]) -> Iterable[Any]:
        """Pin each batch, if the loader asks for that and does not run on the CPU."""
        pins = loader.pin_memory and mindspore.get_current_device().device_target != "CPU"
        return map(dataloader.dataloader.pin_memory_fn, batches) if pins else batches


class DataLoader(TorchStyleLoader, dataloader.DataLoader):  # type: ignore[misc]
    """`mindspore.dataset.dataloader.DataLoader`, with batches that depend only on the dataset, seed, name and epoch.

    It takes all of MindSpore's arguments, with the same meaning. docs/mindspore.md lists what differs.

    Args:
        dataset: A map-style dataset or an `IterableDataset`.
        seed: An integer from 0, or a Seed.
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

    _framework = MindSpore()
