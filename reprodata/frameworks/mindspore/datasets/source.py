"""What our sources share: a seed and a name, and a chain of samplers that can be changed later."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import attrs
import mindspore.dataset as ds
from numpy.typing import NDArray

from reprodata.errors import UsageError
from reprodata.frameworks.mindspore import private, stock
from reprodata.frameworks.mindspore.datasets import chained
from reprodata.frameworks.mindspore.stages import rows, samplers
from reprodata.frameworks.mindspore.stages.plan import Plan
from reprodata.keys import Text
from reprodata.pipeline.batching import Batch, SamplerBatch
from reprodata.pipeline.node import Node
from reprodata.pipeline.order import Repeat, Stride
from reprodata.pipeline.sources.samplers import Sampled, Sampler
from reprodata.pipeline.stages import Convert
from reprodata.reading.reader import Reader


@attrs.frozen
class _SourceSetup:
    """What a source keeps beside MindSpore's own attributes."""

    # The reader has the seed, the name and the position.
    reader: Reader
    # The sampler that MindSpore made from arguments such as `shuffle`. It may only stand for "in order".
    implied: stock.BuiltinSampler
    # The samplers from `add_sampler`, which act on finished rows.
    added: tuple[stock.BuiltinSampler, ...] = ()


def check_order(sampler: object, *others: object) -> None:
    """Refuse a sampler beside any of the other arguments that decide the order."""
    if sampler is not None and any(others):
        raise UsageError(
            "A sampler decides the order and the shard. Leave out shuffle, num_shards and the like."
        )


class Source(chained.Chained):
    """A dataset that has no inputs. A subclass says what its rows are."""

    sampler: stock.BuiltinSampler
    num_parallel_workers: int | None
    _setup: _SourceSetup

    def _start(self, reader: Reader, sampler: object = None, *, in_order: bool = False) -> None:
        """Call this once the stock class has made a sampler from the arguments other than `sampler`."""
        implied, in_order = self.sampler, in_order or sampler is not None
        if isinstance(implied, ds.RandomSampler):
            # MindSpore would let num_samples repeat some rows and lose others.
            implied.replacement = False
            implied = ds.SequentialSampler(None, implied.num_samples) if in_order else implied
        elif in_order and isinstance(implied, ds.DistributedSampler):
            implied.shuffle = ds.Shuffle.FALSE
        self.sampler, self._setup = implied, _SourceSetup(reader, implied)
        if sampler is not None:
            self._set_sampler(sampler, None)
            if implied.num_samples:
                self._set_sampler(implied, self.sampler)
        chained.listen(self)

    def follow_script(self) -> None:
        """Leave seeds, ranks and `set_epoch` to the script, as `reprodata run` does. This is not public."""
        self._setup = attrs.evolve(self._setup, reader=self._setup.reader.view(follows_script=True))
        self._cached = None

    def _unordered(self) -> Plan:
        """Return the plan that reads the samples in their stored order."""
        raise NotImplementedError

    def _to_row(self, plan: Plan) -> rows.ToRow:
        return rows.ToRow(plan.names)

    def _batches(self, root: Node, sampler: stock.BuiltinSampler, source: samplers.SourceInfo) -> Node | None:
        """Return the node that makes the batches if `sampler` is a batch sampler, and else None."""
        return None

    def _labels(self, stored: Plan) -> Callable[[str], NDArray[Any]]:
        """Return a function that gives one column of all rows."""
        raise NotImplementedError

    def _shuffled(self, root: Node, mode: ds.Shuffle) -> Node:
        return samplers.shuffled(root, mode)

    def _settings(self) -> Iterator[object]:
        yield from super()._settings()
        yield private.start_method()
        for sampler in samplers.chain_of(self.sampler):
            yield sampler
            # A sampler written in Python is asked anew each epoch, so its attributes are no settings.
            if not isinstance(sampler, ds.Sampler):
                yield from vars(sampler).values()

    def _make_plan(self, inputs: Sequence[Plan]) -> Plan:
        stored = self._unordered()
        source = samplers.SourceInfo(
            stored.root,
            stored.count,
            functools.cache(self._labels(stored)),
            self._shuffled,
            stored.reader.spec.follows_script,
        )
        plan = self.rows_of_split or stored
        root, finished = plan.root, self.rows_of_split is not None

        def finish(root: Node) -> Node:
            return root if finished else Convert((root,), self._to_row(stored), Text.ROW)

        for sampler in samplers.chain_of(self.sampler):
            if any(sampler is each for each in self._setup.added):
                root = samplers.apply(finish(root), sampler, source)
                finished = not isinstance(root, Sampled)
            elif sampler is self._setup.implied and type(sampler) is ds.SequentialSampler:
                if sampler.num_samples or sampler.start_index:
                    root = samplers.apply(root, sampler, source)
            elif (batches := self._batches(root, sampler, source)) is not None:
                root, finished = batches, True
            else:
                root, finished = samplers.apply(root, sampler, source), False
        return plan.then(finish(root), workers=self._workers())

    def _workers(self) -> int | None:
        return self.num_parallel_workers

    def add_sampler(self, new_sampler: object) -> None:
        """Choose among the rows that the present samplers give, from the next epoch on, as in MindSpore."""
        with self._changing():
            self._set_sampler(new_sampler, self.sampler)
            self._setup = attrs.evolve(self._setup, added=(*self._setup.added, self.sampler))

    def use_sampler(self, new_sampler: object) -> None:
        """Replace the last sampler, from the next epoch on, as in MindSpore."""
        with self._changing():
            self._set_sampler(new_sampler, self.sampler.child_sampler)

    def _set_sampler(self, new_sampler: object, beneath: stock.BuiltinSampler | None) -> None:
        sampler = samplers.as_sampler(new_sampler)
        if beneath is not None:
            if sampler.child_sampler is not None:
                raise UsageError(
                    "This sampler is already on top of another. Make a new one for each dataset."
                )
            sampler.child_sampler = beneath
        self.sampler, self.dataset_size = sampler, None

    def _subset(self, plan: Plan) -> stock.Dataset:
        subset = copy.deepcopy(self)
        subset.become_subset(plan)
        return subset

    def become_subset(self, plan: Plan) -> None:
        """Give only the rows of one subset of a split, to which samplers can be added. This is not public."""
        self.rows_of_split, self.dataset_size, self.sampler = plan, None, ds.SequentialSampler()
        self._start(self._setup.reader)

    def _sample_at(self, index: int) -> Any:
        """Return what the source holds at a position of the coming epoch."""
        plan = self.reading_plan()
        root = _without_conversion(plan.root)
        return plan.reader.view(root=root).at(epoch=plan.reader.tracker.cursor.next_epoch, step=index)

    # A Pipeline or a Reader as the source may have stages of its own.

    def is_shuffled(self) -> bool:
        """Return whether the order changes from epoch to epoch, or a sampler says so."""
        stages = (node for node in self.reading_plan().root.walk() if not isinstance(node, Sampler))
        return not all(node.keeps_order for node in stages) or bool(self.sampler.is_shuffled())

    def is_sharded(self) -> bool:
        """Return True if this dataset gives one shard of several, or a sampler says so."""
        stages = self.reading_plan().root.walk()
        return any(isinstance(node, Stride) and node.width > 1 for node in stages) or bool(
            self.sampler.is_sharded()
        )

    def _batch_size_here(self) -> int:
        batches = [node for node in self.reading_plan().root.walk() if isinstance(node, Batch)]
        return 1 if not batches else -1 if isinstance(batches[-1], SamplerBatch) else batches[-1].width

    def get_repeat_count(self) -> int:
        """Return the count of the last repeat inside a Pipeline that is the source, or 1."""
        counts = [node.count or -1 for node in self.reading_plan().root.walk() if isinstance(node, Repeat)]
        return counts[-1] if counts else 1


def _without_conversion(root: Node) -> Node:
    if isinstance(root, Convert) and isinstance(root.function, rows.ToRow):
        return _without_conversion(root.inputs[0])
    return attrs.evolve(root, inputs=tuple(map(_without_conversion, root.inputs))) if root.inputs else root
