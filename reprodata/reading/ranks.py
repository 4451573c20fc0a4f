"""Tell whether a reader that runs under a launcher knows which rank it serves, and how a sampler splits the data."""

import numbers
import re
from typing import NamedTuple

from reprodata import reach
from reprodata.execution.epoch_calls import wrapped_in
from reprodata.execution.spec import WorkerSpec
from reprodata.frameworks.launchers import launched_or_alone
from reprodata.pipeline.order import Stride
from reprodata.pipeline.samplers import Sampled
from reprodata.reading.options import Options

SAME_DRAWS = (
    "This loader draws random numbers and knows nothing of its rank, so every rank with the same seed draws the "
    "same ones. Let it split the data (shard=rd.Shard.from_env(), or a distributed sampler), or put the rank in its "
    'name, as in name=f"train-{rank}".'
)


class Split(NamedTuple):
    """How a user's sampler cuts the data. A position under it means nothing with another cut."""

    ranks: int
    batch_size: int  # 0 if it does not say


def split_of(sampler: object) -> Split:
    """What the sampler, or one inside it, says of itself. If it names no world size, the launcher's counts."""

    def first(*names: str) -> int:
        values = (reach.ask(each, name) for each in wrapped_in(sampler) for name in names)
        return next(
            (int(value) for value in values if isinstance(value, numbers.Integral) and int(value) > 0), 0
        )

    ranks = first("nranks", "num_replicas", "num_shards", "world_size", "rank_size")
    return Split(ranks or launched_or_alone().world_size, first("batch_size"))


def is_unseen(spec: WorkerSpec, options: Options) -> bool:
    """Whether there are several ranks, and nothing that this reader was given differs by rank."""
    if (
        options.shard.world_size > 1 or spec.salt or options.fixed_epoch is not None
    ):  # validation is meant to repeat
        return False
    rank, world_size = launched_or_alone()
    if world_size == 1 or any(isinstance(node, Sampled | Stride) for node in spec.root.walk()):
        return False
    root, *children = options.seed.parts
    return rank not in map(int, re.findall(r"\d+", f"{options.name} {children}")) and not root == rank > 0
