"""Let the audit see where a MindSpore script makes datasets and parameters, takes a step, saves, and joins ranks.

Graph mode compiles Python from its source, so no function that a graph may hold is patched: only constructors, and the
call of a Cell from Python. A backward pass is therefore out of sight, and a step shows as a change of the weights.
"""

import itertools
import os
import sys
from collections.abc import Callable
from typing import Any

import mindspore
from mindspore import communication, dataset, nn

from reprodata.audit.messages import Dropout
from reprodata.audit.probe.trace import user_line
from reprodata.audit.script.probe import outputs, ranks
from reprodata.audit.script.probe.loops import Loops
from reprodata.frameworks.mindspore import graph, stock
from reprodata.frameworks.mindspore.datasets.base import Covered
from reprodata.launch import swap
from reprodata.reading.shard import Shard

Function = Callable[..., Any]
# The attribute under which a dataset keeps the line that made it.
_LINE = "_audit_line"


def install(loops: Loops) -> None:
    """Report to `loops` from now on."""
    _watch_datasets(loops)
    _watch_model(loops)

    def save(stock: Function, /, *args: Any, **kwargs: Any) -> Any:
        outputs.before_checkpoint(loops)
        return stock(*args, **kwargs)

    _rebind({mindspore.save_checkpoint: swap.wrapped(mindspore.save_checkpoint, save)})
    if loops.conditions.rank is not None:
        _be_rank(loops, loops.conditions.rank)


def _rebind(stand_ins: dict[object, object]) -> None:
    """Replace functions in the program's modules, and in MindSpore's own, which have imported them too."""
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "mindspore"]
    swap.rebind(stand_ins, modules)


def _has_workers(node: Any) -> bool:
    return (
        not node.children or isinstance(node, stock.MapDataset) or bool(getattr(node, "per_batch_map", None))
    )


def _suspicion(node: Any) -> int:
    """Return a sort key that puts the likeliest culprit last: a map whose transforms draw, or else the source.

    Where no draw can be traced, the audit blames the node that was logged last.
    """
    if not node.children:
        return 1
    return 2 if graph.draws_natively(node) else 0


def _watch_datasets(loops: Loops) -> None:
    def construct(initialize: Function, node: Any, /, *args: Any, **kwargs: Any) -> None:
        initialize(node, *args, **kwargs)
        vars(node)[_LINE] = user_line()
        loops.note_suite()

    def open_iterator(create: Function, last: Any, /, *args: Any, **kwargs: Any) -> Any:
        for node in sorted(filter(_has_workers, graph.nodes(last)), key=_suspicion):
            loops.note_suite(getattr(node, "source", None))
            usual = node.num_parallel_workers or dataset.config.get_num_parallel_workers()
            loops.made(type(node).__name__, usual, vars(node).get(_LINE))
            node.num_parallel_workers = loops.conditions.workers or node.num_parallel_workers
        with loops.opening(last):
            return create(last, *args, **kwargs)

    def split(divide: Function, whole: Any, /, sizes: Any, randomize: bool = True) -> Any:
        if randomize and graph.is_seeded() and (where := user_line()):
            loops.result.training.split_seeds[where] = dataset.config.get_seed()
        return divide(whole, sizes, randomize)

    swap.wrap(dataset.Dataset, "__init__", construct)
    for owner in (dataset.Dataset, dataset.MappableDataset):
        swap.wrap(owner, "split", split)
    for owner, name in itertools.product(
        (dataset.Dataset, Covered), ("create_tuple_iterator", "create_dict_iterator")
    ):
        swap.wrap(owner, name, open_iterator)


def _watch_model(loops: Loops) -> None:
    model, depth = loops.model, 0

    def parameter(initialize: Function, made: Any, /, *args: Any, **kwargs: Any) -> None:
        initialize(made, *args, **kwargs)
        model.add(made, "mindspore.set_seed" if mindspore.get_seed() is None else None)

    def optimizer(initialize: Function, /, *args: Any, **kwargs: Any) -> None:
        initialize(*args, **kwargs)
        model.steps_are_hidden = True

    def dropout(initialize: Function, cell: Any, /, *args: Any, **kwargs: Any) -> None:
        initialize(cell, *args, **kwargs)
        drops = cell.p if cell.p is not None else cell.keep_prob != 1
        training = loops.result.training
        on_cpu = drops and mindspore.get_context("device_target") == "CPU"
        if on_cpu and training.dropout is None and (where := user_line()):
            training.dropout = Dropout("MindSpore", where)

    def call(construct: Function, cell: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        if loops.trace.worker():
            return construct(cell, *args, **kwargs)
        depth += 1
        try:
            result = construct(cell, *args, **kwargs)
        finally:
            depth -= 1
        first = result[0] if isinstance(result, tuple) and result else result
        is_loss = not depth and isinstance(first, mindspore.Tensor) and first.size == 1
        if is_loss and not isinstance(cell, nn.Optimizer):
            model.computed(first)
        return result

    swap.wrap(mindspore.Parameter, "__init__", parameter)
    swap.wrap(nn.Optimizer, "__init__", optimizer)
    swap.wrap(mindspore.experimental.optim.Optimizer, "__init__", optimizer)
    swap.wrap(nn.Dropout, "__init__", dropout)
    swap.wrap(nn.Cell, "__call__", call)


def _be_rank(loops: Loops, rank: Shard) -> None:
    """Act as one rank: set the launcher's variables, and let nothing wait for the other rank or open a port."""
    os.environ.update(RANK_ID=str(rank.rank), RANK_SIZE=str(rank.world_size))
    stand_ins: dict[object, object] = {
        communication.init: ranks.joining(loops),
        communication.get_rank: lambda *args, **kwargs: rank.rank,
        communication.get_group_size: lambda *args, **kwargs: rank.world_size,
        mindspore.set_auto_parallel_context: ranks.nothing,
    }
    _rebind(stand_ins)
