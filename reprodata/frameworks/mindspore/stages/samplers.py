"""Turn MindSpore's samplers into stages. Its own run in C++, on a seed that all datasets share."""

import copy
import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import copy_context
from typing import Any, NamedTuple

import attrs
import mindspore.dataset as ds
import numpy as np
from numpy.typing import NDArray

from reprodata.api import Pipeline
from reprodata.errors import UsageError
from reprodata.frameworks.mindspore import stock
from reprodata.frameworks.mindspore.stages.joins import Share
from reprodata.keys import Stage, Step
from reprodata.pipeline.node import ENDLESS, Evaluator, Node, StreamPath
from reprodata.pipeline.order import Shuffle, Stride, Take
from reprodata.pipeline.sources.samplers import Sampled, Sampler, sampled
from reprodata.reading.ranks import topology_of
from reprodata.scope.context import Scope, current
from reprodata.seed import tag


class SourceInfo(NamedTuple):
    """What a sampler may need to know of the dataset that it samples."""

    # The node of its rows, in their stored order.
    node: Node
    count: Callable[[Node], int]
    # Returns one column of all its rows.
    labels: Callable[[str], NDArray[Any]]
    shuffled: Callable[[Node, ds.Shuffle], Node]
    follows_script: bool


def shuffled(root: Node, mode: ds.Shuffle = ds.Shuffle.GLOBAL) -> Node:
    """Return a new order of all rows each epoch. Only MindDataset has other modes."""
    if mode != ds.Shuffle.GLOBAL:
        raise UsageError(f"Only MindDataset has {mode}. Pass shuffle=True.")
    is_sampled = any(isinstance(node, Sampled) for node in root.walk())
    if not is_sampled and not root.indexed:
        raise UsageError(
            "A stream cannot be permuted as a whole. Leave out shuffle=True, and chain .shuffle(1000)."
        )
    return Shuffle((root,)) if is_sampled else Pipeline(root).shuffle().root


def as_sampler(sampler: object, *, batches: bool = False) -> stock.BuiltinSampler:
    """Wrap any iterable of indices in one of MindSpore's samplers, which follows later changes to it."""
    if isinstance(sampler, stock.BuiltinSampler):
        return sampler
    if isinstance(sampler, list | tuple | np.ndarray | int) and not batches:
        wrapper = ds.SubsetSampler([])
        wrapper.indices = [sampler] if isinstance(sampler, int) else sampler
    elif isinstance(sampler, Iterable) and not isinstance(sampler, str):
        wrapper = stock.IterSampler(sampler, num_samples=0)
        wrapper.num_samples = None
    else:
        raise UsageError(
            f"A {type(sampler).__name__} is not a sampler. Pass one of MindSpore's, or an iterable."
        )
    return wrapper


def chain_of(sampler: stock.BuiltinSampler | None) -> list[stock.BuiltinSampler]:
    """Return a sampler and those beneath it, in the order in which they act."""
    return [] if sampler is None else [*chain_of(getattr(sampler, "child_sampler", None)), sampler]


def apply(root: Node, sampler: stock.BuiltinSampler, source: SourceInfo) -> Node:
    """Return the rows of `root` as one sampler of a chain chooses them."""
    kind = type(sampler)
    if kind is ds.SequentialSampler:
        return Take((root,), sampler.num_samples or ENDLESS, sampler.start_index or 0)
    if kind is ds.RandomSampler and not sampler.replacement:
        root = source.shuffled(root, sampler.shuffle)
    elif kind is ds.DistributedSampler:
        if sampler.shuffle not in (False, ds.Shuffle.FALSE):
            root = source.shuffled(root, ds.Shuffle.GLOBAL if sampler.shuffle is True else sampler.shuffle)
        root = sharded(root, sampler.num_shards, sampler.shard_id, sampler.offset)
    else:
        return by_keys(root, sampler, source)
    return Take((root,), sampler.num_samples) if sampler.num_samples else root


def sharded(root: Node, shards: int, shard: int, offset: int | None) -> Node:
    """One shard's rows. With an offset, the first row goes to that shard and no shard is padded."""
    if not 0 <= shard < shards or (offset or 0) > shards:
        raise UsageError(f"With num_shards={shards}, shard_id must be below it and offset at most that.")
    if offset is None or offset < 0:
        return Stride((root,), shards, shard)
    return Share((root,), shards, (shard - offset) % shards)


def by_keys(
    root: Node, sampler: stock.BuiltinSampler, source: SourceInfo, *, batches: bool = False
) -> Sampled:
    """Return the rows of `root` at the indices that `sampler` lists, one by one or with `batches` in groups."""
    if isinstance(sampler, ds.PKSampler):
        if any(node.inputs and not _keeps_all(node) for node in root.walk()):
            raise UsageError("A PKSampler chooses among all rows. Put it first, as with use_sampler().")
        root = source.node
    if root.batches:
        raise UsageError("A sampler that lists indices cannot follow a batch_sampler. Put it beneath that.")
    own = sampler.sampler if type(sampler) is stock.IterSampler else sampler
    shard = next((node.rank for node in root.walk() if isinstance(node, Stride)), None)
    rank = topology_of(own, follows_script=source.follows_script).data_rank if shard is None else shard
    node = sampled(source.node, own, rank)
    keys = _Keys(own, sampler, functools.partial(source.count, root), source.labels, batches)
    resets = isinstance(sampler, ds.Sampler) and type(sampler).reset is not ds.Sampler.reset
    if own is sampler or sampler.num_samples:
        node = attrs.evolve(node, inputs=(source.node, (Resetting if resets else Sampler)((), keys)))
    return node if root is source.node else _Resampled((*node.inputs, root), node.rank)


def is_built_in(node: Node) -> bool:
    """Return whether `node` does the work of one of the samplers that MindSpore runs in C++."""
    return (
        isinstance(node, Sampler)
        and isinstance(node.source, _Keys)
        and not isinstance(node.source.stock, Iterable)
    )


def _keeps_all(node: Node) -> bool:
    return node.word in (Stage.SHUFFLE, Stage.CONVERT)


class _Resampled(Sampled):
    """Samples by position in its third input, which is the source under other samplers."""

    def keys_reader(self, evaluator: Evaluator, path: StreamPath) -> Callable[[list[Any]], list[Any]]:
        # With a path of its own, a sampler beneath does not draw the numbers that ours does.
        jobs = list(self.inputs[2].jobs(evaluator, path.child(self.label, 0)))

        def rows(places: list[Any]) -> list[Any]:
            if beyond := [place for place in places if not 0 <= place < len(jobs)]:
                raise UsageError(
                    f"The sampler asks for row {beyond[0]} of {len(jobs)}. Give it smaller indices."
                )
            return evaluator.samples(jobs[place] for place in places)

        return rows


class _Keys:
    """The indices of a sampler, run as MindSpore would run it: told the size, and cut off after `num_samples`."""

    def __init__(
        self,
        own: Any,
        sampler: stock.BuiltinSampler,
        size: Callable[[], int],
        labels: Callable[[str], NDArray[Any]],
        batches: bool,
    ) -> None:
        self.__wrapped__, self.__name__ = own, type(own).__name__
        self.stock, self.size, self.labels, self.batches = sampler, size, labels, batches

    def __iter__(self) -> Iterator[Any]:
        items = itertools.islice(self._items(), self.stock.num_samples or None)
        if self.batches or not isinstance(self.stock, ds.Sampler):
            return items
        return (key for item in items for key in (item if isinstance(item, list) else [item]))

    def _items(self) -> Iterable[Any]:
        """Return the sampler's items.

        This runs in its scope, and uses RandomState's methods since those never change.

        This runs in its scope, and uses RandomState's methods since those never change.
        """
        match sampler := self.stock:
            case ds.Sampler():
                sampler.dataset_size = self.size()
            case _ if isinstance(sampler, Iterable):
                pass
            case ds.SubsetRandomSampler():
                return np.random.permutation(sampler.indices).tolist()  # type: ignore[no-any-return]
            case ds.SubsetSampler():
                return sampler.indices  # type: ignore[no-any-return]
            case ds.RandomSampler(replacement=True):
                return _with_replacement(self.size(), sampler.num_samples)
            case ds.WeightedRandomSampler():
                return _weighted(sampler.weights, sampler.num_samples or self.size(), sampler.replacement)
            case ds.PKSampler():
                return _per_class(self.labels(sampler.class_column), sampler.num_val, sampler.shuffle)
        return sampler  # type: ignore[no-any-return]


def _with_replacement(size: int, count: int | None) -> list[int]:
    keys: list[int] = np.random.randint(size, size=count or size, dtype="i8").tolist()
    return keys


def _weighted(weights: Sequence[float], count: int, replacement: bool) -> list[int]:
    shares = np.asarray(weights, float)
    if not replacement:
        count = min(count, int(np.count_nonzero(shares)))
    keys: list[int] = np.random.choice(len(shares), count, replacement, shares / shares.sum()).tolist()
    return keys


def _per_class(labels: NDArray[Any], count: int, shuffle: bool) -> Iterator[int]:
    """Yield `count` rows of each class. A row comes twice only if its class has too few."""
    order = np.argsort(labels, kind="stable")
    classes = np.split(order, np.unique(labels[order], return_index=True)[1][1:])
    for which in np.random.permutation(len(classes)) if shuffle else range(len(classes)):
        yield from np.random.choice(classes[which], count, len(classes[which]) < count).tolist()


@attrs.define
class _Resets:
    # The sampler's attributes before its first reset.
    first: dict[str, Any]
    count: int = 0


def _copied(attributes: dict[str, Any]) -> dict[str, Any]:
    """Copy the lists, dicts and arrays among attributes, which a reset may shuffle in place. Share the rest."""
    copied = list, dict, np.ndarray
    return {
        name: copy.copy(value) if isinstance(value, copied) else value for name, value in attributes.items()
    }


_resets: "weakref.WeakKeyDictionary[ds.Sampler, _Resets]" = weakref.WeakKeyDictionary()


class Resetting(Sampler):
    """A sampler whose `reset()` MindSpore calls after each epoch. Here it has had n calls whenever epoch n begins."""

    def prepare(self, path: StreamPath) -> None:
        """Call `reset()` until it has had one call for each earlier epoch. To go back, restore its attributes first."""
        sampler, scope = self.source.stock, current.get()
        assert scope is not None, "a stream is opened in its scope"
        if sampler not in _resets:
            _resets[sampler] = _Resets(_copied(vars(sampler)))
        resets = _resets[sampler]
        if path.epoch < resets.count:
            sampler.__dict__ = _copied(resets.first) | {"child_sampler": sampler.child_sampler}
            resets.count = 0
        sampler.dataset_size = self.source.size()
        while resets.count < path.epoch:
            # Each call has a scope of its own, so it draws the same whichever epoch makes it.
            context = copy_context()
            context.run(current.set, Scope(path.path + tag(Step.RESET), resets.count, scope.stage))
            context.run(sampler.reset)
            resets.count += 1
