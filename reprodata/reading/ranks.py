"""Tell whether a reader that runs under a launcher knows which rank it serves, and how a sampler splits the data."""

import numbers
from typing import NamedTuple

from reprodata.execution.epoch_calls import wrapped_in
from reprodata.execution.spec import WorkerSpec
from reprodata.pipeline.order import Stride
from reprodata.pipeline.sources.samplers import Sampled
from reprodata.reading.options import ReaderOptions
from reprodata.scope import reach
from reprodata.topology import Topology

SAME_DRAWS = (
    "This loader draws random numbers and knows nothing of its rank, so every rank with the same seed draws the "
    "same ones. Let it split the data (shard=rd.Shard.from_env(), or a distributed sampler), or put the rank in its "
    'name, as in name=f"train-{rank}".'
)


class Split(NamedTuple):
    """How a user's sampler cuts the data. A position under it means nothing with another cut."""

    ranks: int
    batch_size: int  # 0 if it does not say


def _declared(sampler: object, *names: str, least: int) -> int | None:
    """The first of these attributes that the sampler, or one inside it, has as a number of at least `least`."""
    values = (reach.ask(each, name) for each in wrapped_in(sampler) for name in names)
    return next(
        (int(value) for value in values if isinstance(value, numbers.Integral) and int(value) >= least), None
    )


def topology_of(sampler: object, *, follows_script: bool = False) -> Topology:
    """The launcher's topology, with the data rank and size that the sampler declares.

    One that declares no rank has the launcher's. Under `reprodata run` it has none, as ranks may be meant to agree.
    """
    launched = Topology.from_env()
    # Paddle's samplers call their global rank local_rank. Others have both, and mean it.
    names = ("rank", "local_rank", "rank_id", "shard_id")
    rank = next((value for name in names if isinstance(value := reach.ask(sampler, name), int)), None)
    if rank is None:
        rank = (_declared(sampler, *names, least=0) or 0) if follows_script else launched.settled().data_rank
    return launched._replace(data_rank=rank, data_size=_size_of(sampler))


def _size_of(sampler: object) -> int:
    names = ("nranks", "num_replicas", "num_shards", "world_size", "rank_size")
    return _declared(sampler, *names, least=1) or Topology.from_env().data_size


def split_of(sampler: object) -> Split:
    """What the sampler, or one inside it, says of itself. If it names no world size, the launcher's counts."""
    return Split(_size_of(sampler), _declared(sampler, "batch_size", least=1) or 0)


def is_unseen(spec: WorkerSpec, options: ReaderOptions) -> bool:
    """Whether there are several ranks, and this reader was given nothing that could tell them apart."""
    is_named = bool(options.name) or len(options.seed.parts) > 1
    # Validation, with its fixed epoch, is meant to repeat.
    if options.shard.world_size > 1 or is_named or options.fixed_epoch is not None:
        return False
    is_split = any(isinstance(node, Sampled | Stride) for node in spec.root.walk())
    return not is_split and Topology.from_env().process_count > 1
