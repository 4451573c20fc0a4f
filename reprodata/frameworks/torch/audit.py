"""Let the audit see where a PyTorch script makes loaders and parameters, takes a step, saves, and joins its ranks."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch

from reprodata.audit.script.probe import outputs, ranks, torch_style
from reprodata.audit.script.probe.loops import Loops
from reprodata.launch import swap
from reprodata.patching.functions import precede
from reprodata.reading.shard import Shard

_COLLECTIVES = ("barrier", "broadcast", "all_reduce", "broadcast_object_list", "destroy_process_group")


def install(loops: Loops) -> None:
    """Report to `loops` from now on."""
    torch_style.watch_loaders(loops, torch.utils.data.DataLoader)
    _watch_model(loops)
    # PyTorch opens its file in compiled code, which announces nothing.
    precede(torch, "save", functools.partial(outputs.before_checkpoint, loops))
    if loops.conditions.rank is not None:
        _be_rank(loops, loops.conditions.rank)


def _watch_model(loops: Loops) -> None:
    audit_seed = torch.default_generator.initial_seed()

    def note(module: object, name: str, parameter: Any) -> None:
        if parameter is not None and not parameter.is_meta and not torch.nn.parameter.is_lazy(parameter):
            is_unseeded = torch.default_generator.initial_seed() == audit_seed
            loops.model.add(
                parameter, "torch.manual_seed" if is_unseeded else None, f"{type(module).__name__}.{name}"
            )

    def backward(stock: Callable[..., Any], loss: Any, *args: Any, **kwargs: Any) -> Any:
        loops.model.backward(loss)
        return stock(loss, *args, **kwargs)

    torch.nn.modules.module.register_module_parameter_registration_hook(note)
    swap.wrap(torch.Tensor, "backward", backward)


def _be_rank(loops: Loops, rank: Shard) -> None:
    """Act as one rank: set the launcher's variables, and let nothing wait for the other rank or open a port."""
    os.environ.update(RANK=str(rank.rank), LOCAL_RANK=str(rank.rank), WORLD_SIZE=str(rank.world_size))
    distributed = torch.distributed
    distributed.init_process_group = ranks.joining(loops)
    distributed.is_initialized = lambda: loops.result.training.joined
    distributed.get_rank = lambda group=None: rank.rank
    distributed.get_world_size = lambda group=None: rank.world_size
    torch.nn.parallel.DistributedDataParallel.__new__ = staticmethod(
        lambda cls, module, *args, **kwargs: module
    )
    for name in _COLLECTIVES:
        setattr(distributed, name, ranks.nothing)
