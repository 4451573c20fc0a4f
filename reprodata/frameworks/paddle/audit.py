"""Let the audit see where a Paddle script makes loaders and parameters, takes a step, saves, and joins its ranks."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

import paddle
from paddle.distributed import fleet

from reprodata.audit.probe.trace import user_line
from reprodata.audit.script.probe import outputs, ranks
from reprodata.audit.script.probe.loops import Loops
from reprodata.frameworks.paddle.private import StockLoader, last_seed
from reprodata.frameworks.paddle.run import DataLoader
from reprodata.patching.functions import precede, precede_everywhere
from reprodata.reading.shard import Shard

_NORMS = (paddle.nn.BatchNorm, paddle.nn.SpectralNorm, paddle.nn.BatchNorm2D.__base__)
_COLLECTIVES = ("barrier", "broadcast", "all_reduce", "broadcast_object_list")


def install(loops: Loops) -> None:
    """Report to `loops` from now on."""
    _watch_loaders(loops)
    _watch_model(loops)
    precede_everywhere(inspect.unwrap(paddle.save), functools.partial(outputs.before_checkpoint, loops))
    for module in (paddle.jit, paddle.static):
        precede(module, "save", functools.partial(outputs.before_checkpoint, loops))
    if loops.conditions.rank is not None:
        _be_rank(loops, loops.conditions.rank)


def _watch_loaders(loops: Loops) -> None:
    initialize, iterate, names = (
        DataLoader.__init__,
        DataLoader.__iter__,
        inspect.signature(StockLoader).parameters,
    )

    @functools.wraps(initialize)
    def init(loader: Any, *args: Any, **kwargs: Any) -> None:
        arguments = dict(zip(names, args, strict=False), **kwargs)
        loops.note_suite(arguments.get("dataset"))
        loops.made("DataLoader", arguments.get("num_workers", 0), user_line())
        if (count := loops.conditions.workers) is not None:
            arguments["num_workers"] = count
            if not count:
                arguments.pop("persistent_workers", None)
        initialize(loader, **arguments)

    @functools.wraps(iterate)
    def opened(loader: Any) -> Any:
        stock = object.__new__(StockLoader)
        vars(stock).update(vars(loader))
        with loops.opening(stock):
            return iterate(loader)

    DataLoader.__init__, DataLoader.__iter__ = init, opened  # type: ignore[method-assign, assignment]


def _watch_model(loops: Loops) -> None:
    audit_seed, backward = last_seed(), paddle.Tensor.backward

    def noting(create: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(create)
        def call(*args: Any, **kwargs: Any) -> Any:
            parameter = create(*args, **kwargs)
            # A norm's statistics are left out, since they have seen a batch by the first backward pass.
            in_norm = isinstance(args[0] if args else None, _NORMS)
            if isinstance(parameter, paddle.Tensor) and not (in_norm and parameter.stop_gradient):
                loops.model.add(parameter, "paddle.seed" if last_seed() == audit_seed else None)
            return parameter

        return call

    @functools.wraps(backward)
    def step(loss: Any, *args: Any, **kwargs: Any) -> Any:
        loops.model.backward(loss)
        return backward(loss, *args, **kwargs)

    paddle.nn.Layer.create_parameter = noting(paddle.nn.Layer.create_parameter)
    paddle.create_parameter = noting(paddle.create_parameter)
    paddle.Tensor.backward = step


def _be_rank(loops: Loops, rank: Shard) -> None:
    """Act as one rank: set the launcher's variables, and let nothing wait for the other rank or open a port."""
    for names, number in (
        ("TRAINER_ID GLOBAL_RANK LOCAL_RANK", rank.rank),
        ("TRAINERS_NUM GLOBAL_SIZE", rank.world_size),
    ):
        os.environ.update({f"PADDLE_{name}": str(number) for name in names.split()})
    join, distributed = ranks.joining(loops), paddle.distributed
    distributed.init_parallel_env = distributed.parallel.init_parallel_env = fleet.init = join
    fleet.worker_index, fleet.worker_num = distributed.get_rank, distributed.get_world_size
    fleet.distributed_model = fleet.distributed_optimizer = ranks.unchanged
    paddle.DataParallel.__new__ = staticmethod(lambda cls, layers, *args, **kwargs: layers)
    for name in _COLLECTIVES:
        setattr(distributed, name, ranks.nothing)
