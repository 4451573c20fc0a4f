"""Translate each of MindSpore's operators to a plan, from its attributes and its inputs' plans."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import mindspore.dataset as ds

from reprodata.errors import UsageError, whole
from reprodata.frameworks.mindspore import private, stock
from reprodata.frameworks.mindspore.stages import batches, joins, rows, samplers
from reprodata.frameworks.mindspore.stages.plan import Plan, join
from reprodata.keys import Text
from reprodata.pipeline.calls import name_of
from reprodata.pipeline.node import ENDLESS
from reprodata.pipeline.order import Repeat, Shuffle, Take
from reprodata.pipeline.sources.samplers import Sampler
from reprodata.pipeline.stages import Convert, Filter, Map

Collate = Callable[[list[rows.Row]], rows.Row]


@functools.singledispatch
def plan_of(operator: stock.Dataset, *inputs: Plan) -> Plan:
    """Return the plan of an operator that reads datasets with these plans."""
    raise NotImplementedError(type(operator).__name__)


@plan_of.register(stock.MapDataset)
def _map(operator: stock.MapDataset, plan: Plan) -> Plan:
    operations = operator.operations
    columns = rows.Columns(plan.names, operator.input_columns or plan.names[:1], operator.output_columns)
    function = rows.Operations(operations, columns, multiprocessing=operator.python_multiprocessing)
    stage = Map((plan.root,), function, ", ".join(map(name_of, operations)))
    return plan.then(stage, columns.names, operator.num_parallel_workers, operations)


@plan_of.register(stock.FilterDataset)
def _filter(operator: stock.FilterDataset, plan: Plan) -> Plan:
    keep = rows.OnColumns(operator.predicate, rows.places(plan.names, operator.input_columns or plan.names))
    stage = Filter((plan.root,), keep, name_of(operator.predicate))
    return plan.then(stage, (), operator.num_parallel_workers, [operator.predicate])


@plan_of.register(stock.BatchDataset)
def _batch(operator: stock.BatchDataset, plan: Plan) -> Plan:
    if operator.per_batch_map is None:
        if operator.input_columns or operator.output_columns:
            raise UsageError(
                "input_columns and output_columns go with per_batch_map. Pass one, or leave them out."
            )
        return _batched(operator, plan, None)
    inputs, outputs = operator.input_columns or plan.names, operator.output_columns
    columns = rows.Columns(plan.names, inputs, outputs)
    if not columns.in_place and len(columns.others.places) > 1:
        columns = rows.Columns(plan.names, inputs, outputs, _stock_names(operator)[len(outputs) :])
    batched = _batched(operator, plan, batches.PerBatch(operator.per_batch_map, columns))
    return batched.then(batched.root, columns.names, code=[operator.per_batch_map])


def _stock_names(operator: stock.BatchDataset) -> list[str]:
    """Ask MindSpore for the column names. After `per_batch_map`, their order is that of a C++ hash table."""
    clone = private.stock_copy(operator)
    unvisited = [clone]
    # Take everything of the program's out of the copy, so that none of it runs.
    while unvisited:
        node = unvisited.pop()
        unvisited += node.children
        node.num_parallel_workers, node.python_multiprocessing = 1, False
        if isinstance(node, stock.MapDataset):
            node.operations = [batches.unchanged]
        elif isinstance(node, stock.MappableDataset):
            node.sampler, node.has_batch_sampler = ds.SequentialSampler(), False
            node.source, node.source_len = [0], 1
    return list(clone.get_col_names())


@plan_of.register(stock.PaddedBatchDataset)
def _padded_batch(operator: stock.PaddedBatchDataset, plan: Plan) -> Plan:
    return _batched(operator, plan, batches.Padded(plan.names, operator.pad_info if operator.pad else None))


def _batched(operator: stock.BatchDataset, plan: Plan, collate: Collate | None) -> Plan:
    drop_last, workers = bool(operator.drop_remainder), operator.num_parallel_workers
    if operator.batch_size_func is None:
        width = whole("batch_size", operator.batch_size, 1)
        return plan.then(batches.RowBatch((plan.root,), width, drop_last, collate), (), workers)
    # The input is joined for the same reason as in `_bucket`.
    joint, (branch,) = join([plan])
    sizes = Sampler((), batches.Sizes(operator.batch_size_func))
    return joint.then(batches.SizedBatch((branch, sizes), 1, drop_last, collate), (), workers)


@plan_of.register(stock.BucketBatchByLengthDataset)
def _bucket(operator: stock.BucketBatchByLengthDataset, plan: Plan) -> Plan:
    boundaries = tuple(whole("A boundary", edge, 1) for edge in operator.bucket_boundaries)
    widths = tuple(whole("A batch size", width, 1) for width in operator.bucket_batch_sizes)
    if any(low >= high for low, high in itertools.pairwise(boundaries)) or len(widths) != len(boundaries) + 1:
        raise UsageError(
            "Pass bucket_boundaries that rise, and one more of bucket_batch_sizes than of those."
        )
    function, places = operator.element_length_function, rows.places(plan.names, operator.column_names)
    if function is None and len(places) != 1:
        raise UsageError("Name one column, or pass an element_length_function.")
    # Joined, the input keeps its own shard, and counts each pass of a later repeat as an epoch.
    joint, branches = join([plan])
    stage = batches.RowBucket(
        branches,
        rows.OnColumns(function, places) if function else batches.first_length,
        "",
        boundaries=boundaries,
        width=1,
        fill=None,
        drop_last=bool(operator.drop_remainder),
        widths=widths,
        padded=batches.Padded(plan.names, operator.pad_info),
        to_boundary=bool(operator.pad_to_bucket_boundary),
    )
    return joint.then(stage, code=[function] if function else [])


@plan_of.register(stock.ShuffleDataset)
def _shuffle(operator: stock.ShuffleDataset, plan: Plan) -> Plan:
    return plan.then(Shuffle((plan.root,), whole("buffer_size", operator.buffer_size, 1)))


@plan_of.register(stock.RepeatDataset)
def _repeat(operator: stock.RepeatDataset, plan: Plan) -> Plan:
    if operator.count != -1:
        count = whole("count", operator.count, 1)
        return plan.repeated(Repeat((plan.root,), count, as_epochs=True), count)
    by_epoch = any(isinstance(node, joins.Branch | samplers.Resetting) for node in plan.root.walk())
    return plan.then((joins.Passes if by_epoch else Repeat)((plan.root,), None, as_epochs=True))


@plan_of.register(stock.TakeDataset)
def _take(operator: stock.TakeDataset, plan: Plan) -> Plan:
    return plan if operator.count == -1 else plan.then(Take((plan.root,), whole("count", operator.count, 1)))


@plan_of.register(stock.SkipDataset)
def _skip(operator: stock.SkipDataset, plan: Plan) -> Plan:
    return plan.then(Take((plan.root,), ENDLESS, whole("count", operator.count)))


@plan_of.register(stock.ProjectDataset)
def _project(operator: stock.ProjectDataset, plan: Plan) -> Plan:
    if not (names := operator.columns):
        raise UsageError(f"project() needs at least one column. Choose from {list(plan.names)}.")
    return plan.then(
        Convert((plan.root,), rows.Pick(rows.places(plan.names, names)), ", ".join(names)), names
    )


@plan_of.register(stock.RenameDataset)
def _rename(operator: stock.RenameDataset, plan: Plan) -> Plan:
    if len(operator.input_column_names) != len(operator.output_column_names):
        raise UsageError("rename() needs as many output_columns as input_columns.")
    columns = rows.Columns(plan.names, operator.input_column_names, operator.output_column_names)
    return plan.then(plan.root, columns.names)


@plan_of.register(stock.ConcatDataset)
def _concat(operator: stock.ConcatDataset, *plans: Plan) -> Plan:
    if different := [list(plan.names) for plan in plans if plan.names != plans[0].names]:
        raise UsageError(
            f"concat() needs the same columns in the same order, not {list(plans[0].names)} and {different[0]}. "
            "Use project() or rename()."
        )
    joint, branches = join(plans)
    match sampler := private.sampler_of_concat(operator):
        case ds.RandomSampler():
            return joint.then(joins.Mingle(branches, tuple(plan.size() for plan in plans)))
        case ds.DistributedSampler():
            return joint.then(
                samplers.sharded(joins.Concat(branches), sampler.num_shards, sampler.shard_id, 0)
            )
    return joint.then(joins.Concat(branches))


@plan_of.register(stock.ZipDataset)
def _zip(operator: stock.ZipDataset, *plans: Plan) -> Plan:
    names = [name for plan in plans for name in plan.names]
    if len(set(names)) < len(names):
        raise UsageError(f"After zip() the columns would be {names}. Use rename() on the repeated ones.")
    joint, branches = join(plans)
    return joint.then(Convert((joins.BranchZip(branches),), _side_by_side, Text.ROW), names)


def _side_by_side(zipped: Sequence[rows.Row]) -> tuple[Any, ...]:
    return tuple(itertools.chain.from_iterable(zipped))
