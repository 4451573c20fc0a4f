"""The rank and world size that a launcher has given this process."""

import os
from typing import NamedTuple

from reprodata.errors import UsageError


class Rank(NamedTuple):
    """Which process of how many."""

    rank: int
    world_size: int


# The variables of paddle.distributed.launch, msrun and torchrun.
_VARIABLES = (("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"), ("RANK_ID", "RANK_SIZE"), ("RANK", "WORLD_SIZE"))
_FIX = "or pass Shard(rank, world_size)."


def launched_rank() -> Rank:
    """What the environment says: rank 0 of 1 if nothing. Half a pair of variables is a UsageError."""
    if os.environ.get("MS_ROLE") == "MS_SCHED":
        # msrun's scheduler runs the script too. It trains nothing, but must build the same graph as rank 0.
        return Rank(0, _number("MS_WORKER_NUM") if os.environ.get("MS_WORKER_NUM") else 1)
    found = {}
    for names in _VARIABLES:
        missing = [name for name in names if not os.environ.get(name)]
        if len(missing) == 1:
            (given,) = set(names) - set(missing)
            raise UsageError(f"{given} is set but {missing[0]} is not. Set both, {_FIX}")
        if not missing:
            found[Rank(*map(_number, names))] = "/".join(names)
    if len(found) > 1:
        raise UsageError(f"{' and '.join(found.values())} disagree. Unset one, {_FIX}")
    if not found and os.environ.get("MS_ROLE") == "MS_WORKER":
        raise UsageError(
            "msrun set no RANK_ID. Give it --node_rank, or pass Shard(get_rank(), get_group_size())."
        )
    return next(iter(found), Rank(0, 1))


def launched_or_alone() -> Rank:
    """The same, for a caller that only gives advice: half a pair of variables is no launcher."""
    try:
        return launched_rank()
    except UsageError:
        return Rank(0, 1)


def _number(name: str) -> int:
    try:
        return int(os.environ[name])
    except ValueError:
        raise UsageError(f"{name} is {os.environ[name]!r}. Set it to an integer.") from None
