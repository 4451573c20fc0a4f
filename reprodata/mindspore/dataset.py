"""A GeneratorDataset whose source and chained operations form one pipeline, run by one Reader."""

import contextlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import mindspore
import mindspore.dataset as ds

from reprodata.api import Pipeline
from reprodata.errors import StateError, UsageError, warn, whole
from reprodata.frameworks.tables.mindspore import Transform
from reprodata.keys import Step, Text
from reprodata.loaders.base import DropIn, rank_of, reader_for
from reprodata.mindspore import private, rows, samplers
from reprodata.mindspore.chained import Chained
from reprodata.mindspore.iterators import Feed, RowIterator, follow_model
from reprodata.pipeline.batching import Batch, SamplerBatch
from reprodata.pipeline.node import Node, size_of
from reprodata.pipeline.order import Repeat, Stride, is_endless
from reprodata.pipeline.sources import OwnIterator, sampled
from reprodata.pipeline.split import split
from reprodata.pipeline.stages import Convert
from reprodata.reading.position import Position, PositionTracker
from reprodata.reading.reader import Reader
from reprodata.reading.shard import Shard, dealer_of
from reprodata.seed import SeedLike


class GeneratorDataset(DropIn, Chained):
    """MindSpore's arguments, plus `seed`, `name` and `fixed_epoch`. `source` may also be a Reader."""

    dataset_size: int | None
    _unordered: Node | None  # the source before any sampler, while no operation has been chained on

    def __init__(
        self,
        source: Any,
        column_names: str | Sequence[str] | None = None,
        column_types: Sequence[Any] | None = None,
        schema: Any = None,
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: int | None = None,
        batch_sampler: Any = None,
        collate_fn: Callable[..., Any] | None = None,
        *,
        seed: SeedLike | None = None,
        name: str = "",
        fixed_epoch: int | None = None,
    ) -> None:
        if schema is not None:
            raise UsageError("schema is not supported. Pass column_names, and column_types if you need them.")
        # MindSpore checks the arguments on a stand-in: it would start the real source, outside any scope.
        super().__init__([0], column_names, None, None, num_samples, 1, shuffle, None, num_shards, shard_id)
        source = list(source) if isinstance(source, zip) else source
        reader = reader_for(source, "mindspore", seed, name, fixed_epoch)
        self.source = self.dataset = source
        self.batch_sampler, self._unordered = batch_sampler, reader.spec.root
        types = [mindspore.dtype_to_nptype(dtype) for dtype in column_types or ()]
        self._to_row = rows.ToRow(self.column_names, types)

        root, chooser = reader.spec.root, batch_sampler if sampler is None else sampler
        if chooser is not None and (shuffle or num_shards or (batch_sampler and (num_samples or sampler))):
            raise UsageError(
                "A sampler decides the order and the shard. Leave out shuffle, num_shards and the like."
            )
        if batch_sampler is not None:
            keys = sampled(root, samplers.keys(batch_sampler, size_of(root) or 0), rank_of(batch_sampler))
            columns = rows.Columns(self.column_names, self.column_names, None)
            batch = rows.PerBatch(collate_fn or rows.unchanged, columns, to_row=self._to_row)
            root = SamplerBatch((keys,), 1, function=batch)
        elif collate_fn is not None:
            raise UsageError(
                "collate_fn goes with batch_sampler. Without one, use .batch(n, per_batch_map=...)."
            )
        else:
            if sampler is not None:
                root = samplers.apply(root, sampler)
            elif shuffle is None:
                shuffle = root.indexed and not isinstance(source, Reader | Pipeline)
            root = Convert(
                (samplers.ordered(root, shuffle, num_shards, shard_id, num_samples),), self._to_row, Text.ROW
            )
        backend = reader.options.backend if python_multiprocessing else "thread"
        self._reader = reader.view(root=root, backend="process" if reader.spec.reseed else backend)
        self._reader = self._with(root, num_parallel_workers, [source])
        self._family: weakref.WeakSet[Reader] = weakref.WeakSet([self._reader])

    def _with(self, root: Node, workers: int | None = None, functions: Sequence[Any] = ()) -> Reader:
        """Our reader with other stages. It has as many workers as any operation in the chain asked for."""
        options = self._reader.options
        asked = 1 if workers is None else whole("num_parallel_workers", workers, 1)
        count, backend = max(options.workers, asked if asked > 1 else 0), options.backend
        if any(isinstance(function, Transform) for function in functions):
            backend = "process"  # threads would share the seed of these
        elif count and backend == "process" and any(map(private.runs_operators, functions)):
            warn(
                "MindSpore's network operators hang in a forked worker, so threads are used. Use numpy instead."
            )
            backend = "thread"
        return self._reader.view(root=root, workers=count, backend=backend)

    def _then(
        self, root: Node, names: Sequence[str] = (), workers: int | None = None, *functions: Any
    ) -> Any:
        """The dataset that a chained operation returns. It shares this one's epoch and position."""
        chained = GeneratorDataset.__new__(GeneratorDataset)
        ds.GeneratorDataset.__init__(chained, [0], list(names or self.column_names))
        for name in ("source", "dataset", "batch_sampler", "_family", "_to_row"):
            setattr(chained, name, getattr(self, name))
        chained._reader, chained._unordered = self._with(root, workers, functions), None
        self._family.add(chained._reader)
        return chained

    @property
    def _root(self) -> Node:
        return self._reader.spec.root

    def split(self, sizes: Sequence[float], randomize: bool = True) -> tuple[Any, ...]:
        if self.is_sharded():
            raise UsageError(
                "Parts of one shard could overlap another's. Split first, then call use_sampler()."
            )
        seed = self._reader.options.seed.child(Step.SPLIT_SEED) if randomize else None
        parts = tuple(self._then(root) for root in split(self._root, sizes, seed, self._count))
        for part in parts:  # each counts its own epochs
            part._reader.tracker, part._family, part._unordered = (
                PositionTracker(),
                weakref.WeakSet([part._reader]),
                part._root,
            )
        return parts

    def add_sampler(self, new_sampler: Any) -> None:
        self._reader = self._with(samplers.apply(self._root, new_sampler))
        self.dataset_size = None
        self._family.add(self._reader)

    def use_sampler(self, new_sampler: Any) -> None:
        if self._unordered is None:
            raise UsageError(
                "use_sampler() replaces the source's order. Call it before map(), batch() and the like."
            )
        self._reader = self._with(
            Convert((samplers.apply(self._unordered, new_sampler),), self._to_row, Text.ROW)
        )
        self.dataset_size = None
        self._family.add(self._reader)

    def is_shuffled(self) -> bool:
        return not all(node.keeps_order for node in self._root.walk())

    def is_sharded(self) -> bool:
        return any(isinstance(node, Stride) and node.width > 1 for node in self._root.walk())

    def get_col_names(self) -> list[str]:
        return list(self.column_names)

    def get_batch_size(self) -> int:
        return [1, *(node.width for node in self._root.walk() if isinstance(node, Batch))][-1]

    def get_repeat_count(self) -> int:
        return [1, *(node.count or -1 for node in self._root.walk() if isinstance(node, Repeat))][-1]

    def get_dataset_size(self) -> int:
        if self.dataset_size is None or size_of(self._root) is not None:
            self.dataset_size = dealer_of(self._reader.options.shard).steps(self._count(self._root))
        return self.dataset_size or 0

    def _count(self, root: Node) -> int:
        if is_endless(root):
            return self._count(_once(root))  # MindSpore gives the size of one pass
        if (size := size_of(root)) is not None:
            return size
        self._refuse_probe()
        return sum(
            1 for _ in self._reader.view(root=root, shard=Shard(0, 1)).epoch(self._reader.tracker.upcoming)
        )

    def _refuse_probe(self) -> None:
        if any(isinstance(node, OwnIterator) and node.one_shot for node in self._root.walk()):
            raise UsageError(
                "Finding this out would use up a one-shot source. Pass the function that makes it."
            )

    def __getitem__(self, index: int) -> Any:
        return self._reader.at(epoch=self._reader.tracker.upcoming, step=index)

    def create_tuple_iterator(
        self, columns: Any = None, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> Any:
        if private.is_scheduler(self):
            return super().create_tuple_iterator(columns, num_epochs, output_numpy, do_copy)
        return self._iterator(columns, num_epochs, output_numpy, as_dict=False)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> Any:
        if private.is_scheduler(self):
            return super().create_dict_iterator(num_epochs, output_numpy, do_copy)
        return self._iterator(None, num_epochs, output_numpy, as_dict=True)

    def _iterator(self, columns: Any, epochs: int, as_numpy: bool, *, as_dict: bool) -> RowIterator:
        epochs = epochs if epochs == -1 else whole("num_epochs", epochs, 1)
        follow_model(self._reader)
        if steps := self.get_init_step():
            epoch, step = divmod(steps, self.get_dataset_size())
            self._reader.seek(Position(epoch, step * self._reader.options.shard.world_size))
            epochs = epochs if epochs == -1 else epochs - epoch
        return RowIterator(self._reader, self.column_names, columns, epochs, as_numpy, as_dict)

    def state_dict(self) -> dict[str, Any]:
        owner = self._reader.tracker.owner
        if isinstance(owner, Feed) and (owner.inside_epoch or owner.sinks):
            raise UsageError(
                "Rows that go through zip, concat or a device queue cannot be counted. Take the state between "
                "epochs, or combine the sources with rd.zip or rd.chain."
            )
        return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # The state may be that of a dataset that was chained onto this one.
        for reader in list(self._family):
            with contextlib.suppress(StateError):
                return reader.load_state_dict(state)
        return super().load_state_dict(state)

    def close(self) -> None:
        for reader in list(self._family):
            reader.close()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        shared = (
            "source",
            "dataset",
            "batch_sampler",
            "_reader",
            "_family",
            "_unordered",
            "__transfer_dataset__",
        )
        return self.__safe_deepcopy__(memo, exclude=shared)

    def parse(self, children: Any = None) -> Any:
        """MindSpore calls this on its own copy of us, for a probe or for stock operators above."""
        feed = Feed(self._reader, *private.consumer_of(self))
        if not feed.consumed:
            self._refuse_probe()
        self._stock = ds.GeneratorDataset(feed, self.column_names)
        self._stock.source_len = feed.length() or -1
        return self._stock.parse()


def _once(root: Node) -> Node:
    if isinstance(root, Repeat) and root.count is None:
        return _once(root.inputs[0])
    return attrs.evolve(root, inputs=tuple(map(_once, root.inputs))) if root.inputs else root
