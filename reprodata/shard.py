"""Which rank of how many."""

import os
from collections.abc import Iterator
from typing import Literal

import attrs

from reprodata.errors import UsageError, one_of, whole

Uneven = Literal["pad", "drop", "keep"]

# The rank and world size variables of paddle.distributed.launch, msrun and torchrun.
_LAUNCHERS = (("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"), ("RANK_ID", "RANK_SIZE"), ("RANK", "WORLD_SIZE"))


def _rank(value: int) -> int:
    return whole("rank", value)


def _world_size(value: int) -> int:
    return whole("world_size", value, 1)


@attrs.frozen
class Shard:
    """Rank `rank` takes batches rank, rank + world_size, ... of the unsharded reader.

    When the last step is short of batches, "pad" fills it with the epoch's first ones, "drop" leaves it
    out, and "keep" gives it to the first ranks only.
    """

    rank: int = attrs.field(converter=_rank)
    world_size: int = attrs.field(converter=_world_size)
    uneven: Uneven = "pad"

    def __attrs_post_init__(self) -> None:
        one_of("uneven", self.uneven, "pad", "drop", "keep")
        if self.rank >= self.world_size:
            raise UsageError(f"Ranks count from 0, so rank must be below {self.world_size}, not {self.rank}.")

    @classmethod
    def from_env(cls, uneven: Uneven = "pad") -> "Shard":
        """The shard that the launcher gave this process. With no launcher, rank 0 of 1."""
        if os.environ.get("MS_ROLE") == "MS_SCHED":
            # msrun's scheduler runs the script too. It trains nothing, but must build the same graph as rank 0.
            return cls(0, _number("MS_WORKER_NUM") if os.environ.get("MS_WORKER_NUM") else 1, uneven)
        found = {}
        for names in _LAUNCHERS:
            missing = [name for name in names if not os.environ.get(name)]
            if len(missing) == 1:
                (given,) = set(names) - set(missing)
                raise UsageError(
                    f"{given} is set but {missing[0]} is not. Set both, or pass Shard(rank, world_size)."
                )
            if not missing:
                found[cls(*map(_number, names), uneven)] = "/".join(names)  # type: ignore[call-arg, arg-type]
        if len(found) > 1:
            raise UsageError(
                f"{' and '.join(found.values())} disagree. Unset one, or pass Shard(rank, world_size)."
            )
        if not found and os.environ.get("MS_ROLE") == "MS_WORKER":
            raise UsageError(
                "msrun set no RANK_ID. Give it --node_rank, or pass Shard(get_rank(), get_group_size())."
            )
        return next(iter(found), cls(0, 1, uneven))

    def _deal(self, size: int, start: int) -> Iterator[tuple[int, int]]:
        """For each step from batch `start` on: how many batches all ranks have had by then, and ours."""
        for step in range(self._steps(size - start)):
            first = start + step * self.world_size
            yield first + self.world_size, (first + self.rank) % size

    def _steps(self, batches: int) -> int:
        extra = {"pad": self.world_size - 1, "drop": 0, "keep": self.world_size - 1 - self.rank}[self.uneven]
        return max(batches + extra, 0) // self.world_size if batches > 0 else 0


def _number(name: str) -> int:
    try:
        return int(os.environ[name])
    except ValueError:
        raise UsageError(f"{name} is {os.environ[name]!r}. Set it to an integer.") from None
