"""Turn MindSpore's samplers into stages. Its own run in C++, on a seed that all datasets share."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import mindspore.dataset as ds
import numpy as np

from reprodata.api import Pipeline
from reprodata.errors import UsageError
from reprodata.loaders.base import rank_of
from reprodata.pipeline.node import ENDLESS, Node, size_of
from reprodata.pipeline.order import Stride, Take
from reprodata.pipeline.sources import sampled


def ordered(root: Node, shuffle: object, shards: int | None, shard: int | None, count: int | None) -> Node:
    if shuffle not in (None, False, getattr(ds.Shuffle, "FALSE", False)):
        root = Pipeline(root).shuffle().root
    if shards is not None:
        root = Stride((root,), shards, shard or 0)
    return Take((root,), count) if count else root


def apply(root: Node, sampler: Any) -> Node:
    if getattr(sampler, "child_sampler", None) is not None:
        root = apply(root, sampler.child_sampler)
    kind, count = type(sampler), getattr(sampler, "num_samples", None)
    if kind is ds.SequentialSampler:
        return Take((root,), count or ENDLESS, sampler.start_index or 0)
    if kind is ds.RandomSampler and not sampler.replacement:
        return ordered(root, True, None, None, count)
    if kind is ds.DistributedSampler and sampler.offset in (None, -1):
        return ordered(root, sampler.shuffle, sampler.num_shards, sampler.shard_id, count)
    if kind in (ds.DistributedSampler, ds.PKSampler) or not (kind in _DRAWS or isinstance(sampler, Iterable)):
        raise UsageError(
            f"This {kind.__name__} is not supported. Pass an iterable of indices as the sampler."
        )
    return sampled(root, keys(sampler, size_of(root) or 0), rank_of(sampler))


def _weighted(sampler: Any, size: int) -> Any:
    weights = np.asarray(sampler.weights, float)
    count = sampler.num_samples or size
    if not sampler.replacement:
        count = min(count, np.count_nonzero(weights))
    return np.random.choice(len(weights), count, sampler.replacement, weights / weights.sum())


# These run in the sampler's scope, and use RandomState's methods because those never change.
_DRAWS: dict[type, Any] = {
    ds.RandomSampler: lambda sampler, size: np.random.randint(
        size, size=sampler.num_samples or size, dtype="i8"
    ),
    ds.SubsetSampler: lambda sampler, size: np.array(sampler.indices),
    ds.SubsetRandomSampler: lambda sampler, size: np.random.permutation(sampler.indices),
    ds.WeightedRandomSampler: _weighted,
}


class _Keys:
    def __init__(self, sampler: Any, size: int) -> None:
        self.__wrapped__, self.size, self.__name__ = sampler, size, type(sampler).__name__

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.__wrapped__, "set_epoch"):
            self.__wrapped__.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        sampler = self.__wrapped__
        draw = _DRAWS.get(type(sampler))
        return itertools.islice(
            draw(sampler, self.size).tolist() if draw else sampler, sampler.num_samples or None
        )


def keys(sampler: Any, size: int) -> Any:
    """`sampler` as an iterable. MindSpore's sampler classes rely on being told the size, and on being cut off."""
    if isinstance(sampler, ds.Sampler):
        sampler.dataset_size = size
    elif type(sampler) not in _DRAWS:
        return sampler
    return _Keys(sampler, size)
