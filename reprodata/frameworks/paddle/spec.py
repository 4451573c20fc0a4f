"""What the attributes of Paddle's `DataLoader` mean, and how its workers are set up."""

from typing import Any

import paddle

from reprodata.frameworks.paddle import generators, private
from reprodata.loaders.sources import Keyed
from reprodata.loaders.spec import Framework, LoaderSpec
from reprodata.pipeline.builder import root_of
from reprodata.pipeline.node import Node
from reprodata.pipeline.sources.nodes import length_of


class Paddle(Framework):
    """Paddle, for the shared DataLoader."""

    managed = generators.WORDS

    def spec_of(self, loader: Any) -> LoaderSpec:
        """Read the loader's attributes. Like Paddle, this takes the batch size from the sampler."""
        spec = LoaderSpec(
            loader.dataset,
            loader.collate_fn,
            shuffle=loader.always_shuffles,
            workers=loader.num_workers,
            logical_workers=loader.logical_workers,
            prefetch=loader.prefetch_factor,
            timeout=loader.timeout,
            worker_init_fn=loader.worker_init_fn,
            persistent=private.keeps_workers(loader),
        )
        sampler = loader.batch_sampler
        if sampler is None or not loader.auto_collate_batch:
            return spec
        if type(sampler) is private.StreamSampler:
            return spec._replace(batch_size=sampler.batch_size, drop_last=loader.drop_last)
        if sampler is loader.given_sampler or not _is_plain(sampler, loader.dataset):
            return spec._replace(batch_sampler=sampler)
        return spec._replace(
            batch_size=private.samples_in_batch(sampler),
            shuffle=spec.shuffle or type(sampler.sampler) is paddle.io.RandomSampler,
            drop_last=sampler.drop_last,
        )

    def source_of(self, spec: LoaderSpec) -> Node:
        """Return the node that reads the dataset. Paddle only asks for keys, so it takes more than a Pipeline."""
        dataset = spec.dataset
        if isinstance(dataset, dict) and (spec.is_sampled or 0 in dataset):
            return Keyed((), dataset)
        takes_keys = hasattr(dataset, "__getitem__") and not self.is_stream(dataset)
        if spec.is_sampled and takes_keys and length_of(dataset) is None:
            return Keyed((), dataset)
        return root_of(dataset)

    def is_stream(self, dataset: object) -> bool:
        """Return True for a `paddle.io.IterableDataset`."""
        return isinstance(dataset, paddle.io.IterableDataset)

    def enter_worker(self) -> None:
        """Run operators at once and on the CPU, as Paddle's workers do."""
        private.enter_worker()

    def seed(self, value: int) -> None:
        """Seed Paddle's generator."""
        paddle.seed(value)

    def new_worker_info(self, number: int, count: int, base_seed: int, dataset: object) -> Any:
        """Return Paddle's WorkerInfo, whose seed is the same in every worker."""
        return private.WorkerInfo(id=number, num_workers=count, dataset=dataset, seed=base_seed)

    def set_worker_info(self, info: Any) -> None:
        """Make `paddle.io.get_worker_info()` return `info`."""
        private.set_worker_info(info)


def _is_plain(batch_sampler: Any, dataset: object) -> bool:
    """Return True if it reads each sample of `dataset` once. Our shuffle then does its work, and resumes at once."""
    if type(batch_sampler) is not paddle.io.BatchSampler:
        return False
    order = batch_sampler.sampler
    if type(order) is paddle.io.RandomSampler:
        if order.replacement or order.generator or order.num_samples != len(order.data_source):
            return False
    elif type(order) is not paddle.io.SequenceSampler:
        return False
    return order.data_source is dataset
