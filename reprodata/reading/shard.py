"""Which rank of how many."""

import attrs

from reprodata.errors import UsageError, one_of, whole
from reprodata.pipeline.dealing import Dealer, Uneven
from reprodata.topology import Topology


def _rank(value: int) -> int:
    return whole("rank", value)


def _world_size(value: int) -> int:
    return whole("world_size", value, 1)


@attrs.frozen
class Shard:
    """Rank `rank` takes batches rank, rank + world_size, ... of the unsharded reader.

    Args:
        rank: This process's number, from 0.
        world_size: How many ranks there are.
        uneven: When the last step is short of batches, "pad" fills it with the epoch's first ones, "drop" leaves
            it out, and "keep" gives it to the first ranks only.

    Raises:
        UsageError: If `rank` is not below `world_size`.

    Example:
        >>> list(rd.wrap(range(5), seed=0, shard=rd.Shard(1, 2)))
        [1, 3, 0]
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
        """The shard that a launcher, such as msrun, mpirun or srun, gave this process. With none, rank 0 of 1.

        Args:
            uneven: As in `Shard`.

        Raises:
            UsageError: If a launcher's variables are half set or not assigned yet, or two launchers disagree.

        Example:
            >>> reader = rd.wrap(range(8), seed=0, shard=rd.Shard.from_env())
        """
        topology = Topology.from_env().settled()
        return cls(topology.data_rank, topology.data_size, uneven)


def dealer_of(shard: Shard) -> Dealer:
    """The arithmetic of a shard."""
    return Dealer(shard.rank, shard.world_size, shard.uneven)
