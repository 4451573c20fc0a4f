"""MindSpore's GeneratorDataset, whose source and chained operations form one pipeline that one Reader runs."""

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from reprodata.api import Pipeline
from reprodata.errors import UsageError, whole
from reprodata.frameworks.mindspore import generators, private, stock
from reprodata.frameworks.mindspore.datasets.source import Source, check_order
from reprodata.frameworks.mindspore.stages import batches, rows, samplers
from reprodata.frameworks.mindspore.stages.plan import Plan
from reprodata.frameworks.mindspore.stages.source_nodes import node_of
from reprodata.loaders.base import reader_for
from reprodata.pipeline.batching import SamplerBatch
from reprodata.pipeline.node import Node
from reprodata.pipeline.sources.nodes import length_of
from reprodata.reading.reader import Reader
from reprodata.reading.shard import Shard
from reprodata.seed import SeedLike


class GeneratorDataset(Source, stock.GeneratorDataset):  # type: ignore[misc]
    """`mindspore.dataset.GeneratorDataset`, whose rows depend only on its seed, its name and the epoch.

    Args:
        source: A list, a random-access object, an iterable, a generator function, a Pipeline or a Reader.
        column_names: One name for each value of a row.
        column_types: The dtype that each column must have.
        schema: A `Schema` or the path of its file, in place of the names and types.
        num_samples: At most this many rows for each shard, none of them twice.
        num_parallel_workers: The whole chain runs on as many workers as any operation asks for. With 1, the caller
            does the work.
        shuffle: Whether each epoch has a new order. It is on by default for a random-access source.
        sampler: One of MindSpore's samplers, or any iterable of indices.
        num_shards: How many ranks share the rows.
        shard_id: Which of them this is, from 0.
        python_multiprocessing: False runs the workers as threads.
        max_rowsize: It tunes MindSpore's transport, which is not used.
        batch_sampler: An iterable of lists of indices, one for each batch.
        collate_fn: With `batch_sampler`: takes a list for each column, and returns the batch's columns.
        seed: Required, unless `source` is a Reader. An integer from 0, or a Seed.
        name: Datasets that differ in their seed or their name have unrelated streams.
        fixed_epoch: Gives this epoch on every loop, as validation needs.
        logical_workers: For code that remembers what it has read. Batch k comes from process k % this number, and
            `num_parallel_workers` only limits how many run at once.

    Raises:
        UsageError: If an argument cannot be honoured.

    Example:
        >>> data = GeneratorDataset([(n, n % 2) for n in range(10)], ["x", "label"], seed=2020).batch(4)
        >>> [x.shape for x, label in data]
        [(4,), (4,), (2,)]
    """

    def __init__(
        self,
        source: Any,
        column_names: rows.Names | None = None,
        column_types: Sequence[object] | None = None,
        schema: "stock.Schema | str | None" = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = 1,
        shuffle: bool | None = None,
        sampler: object = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: int | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        collate_fn: Callable[..., Any] | None = None,
        *,
        seed: SeedLike | None = None,
        name: str = "",
        fixed_epoch: int | None = None,
        logical_workers: int | None = None,
    ) -> None:
        check_order(sampler, shuffle, num_shards)
        check_order(batch_sampler, shuffle, num_shards, num_samples, sampler is not None)
        if batch_sampler is None and collate_fn is not None:
            raise UsageError(
                "collate_fn goes with batch_sampler. Without one, use .batch(n, per_batch_map=...)."
            )
        source = list(source) if isinstance(source, zip) else source
        built = isinstance(source, Reader | Pipeline)
        reader = reader_for(
            source if built else node_of(source), generators.WORDS, seed, name, fixed_epoch, logical_workers
        )
        # MindSpore checks the arguments on a stand-in: it would start the real source, outside any scope.
        stock.GeneratorDataset.__init__(
            self, [0], column_names, None, schema, num_samples, 1, shuffle, None, num_shards, shard_id
        )
        self.source, self._source_node = source, _SourceNode(source, reader.spec.root)
        self.source_len = -1 if (length := length_of(source)) is None else length
        self.column_types = private.column_types(column_types or ())
        self.num_parallel_workers, self.python_multiprocessing = num_parallel_workers, python_multiprocessing
        self.max_rowsize = -1 if max_rowsize is None else max_rowsize
        self.has_batch_sampler, self.collate_fn = batch_sampler is not None, collate_fn
        sampler = sampler if batch_sampler is None else samplers.as_sampler(batch_sampler, batches=True)
        self._start(reader, sampler, in_order=shuffle is None and (built or not reader.spec.root.indexed))
        self.reading_plan()

    def _unordered(self) -> Plan:
        if self._source_node.source is not self.source:
            self._source_node = _SourceNode(self.source, node_of(self.source))
        reader = self._setup.reader
        threads = reader.options.backend if self.python_multiprocessing else "thread"
        reader = reader.view(
            root=self._source_node.node, backend="process" if reader.spec.reseed else threads
        )
        return Plan(reader, tuple(self._columns().names), (self.source,))

    def _columns(self) -> rows.ToRow:
        if self.schema is None:
            return rows.ToRow(self.column_names, list(map(str, self.column_types)))
        columns = json.loads(self.schema.to_json())["columns"]
        return rows.ToRow([each["name"] for each in columns], [each["type"] for each in columns])

    def _to_row(self, plan: Plan) -> rows.ToRow:
        return self._columns()

    def _labels(self, stored: Plan) -> Callable[[str], NDArray[Any]]:
        return functools.partial(_read_column, stored.reader, self._columns())

    def _batches(self, root: Node, sampler: stock.BuiltinSampler, source: samplers.SourceInfo) -> Node | None:
        chosen = [each for each in samplers.chain_of(self.sampler) if each not in self._setup.added]
        if not self.has_batch_sampler or self.rows_of_split or sampler is not chosen[-1]:
            return None
        to_row = self._columns()
        columns = rows.Columns(to_row.names, to_row.names, None)
        collate = batches.PerBatch(self.collate_fn or batches.unchanged, columns, to_row)
        return SamplerBatch((samplers.by_keys(root, sampler, source, batches=True),), 1, function=collate)

    def __getitem__(self, index: int) -> Any:
        """Return what the source gives at this position of the coming epoch."""
        return self._sample_at(whole("index", index))


@attrs.frozen
class _SourceNode:
    """A source and its node. The node is kept until the source is replaced, since it may hold a generator's rows."""

    source: object
    node: Node


def _read_column(reader: Reader, to_row: rows.ToRow, name: str) -> NDArray[Any]:
    (place,) = rows.places(to_row.names, name)
    return np.array([to_row(sample)[place].item() for sample in reader.view(shard=Shard(0, 1)).epoch(0)])
