"""The arguments of `Pipeline.reader` that its workers need not know."""

import attrs

from reprodata.errors import UsageError, whole
from reprodata.execution.spec import WorkerOptions
from reprodata.reading.shard import Shard
from reprodata.seed import Seed


def _fixed_epoch(value: int | None) -> int | None:
    return None if value is None else whole("fixed_epoch", value)


@attrs.frozen(kw_only=True)
class ReaderOptions(WorkerOptions):
    """Where the work is done, and which streams, epoch and share of the data it is."""

    seed: Seed
    name: str = ""
    fixed_epoch: int | None = attrs.field(default=None, converter=_fixed_epoch)
    shard: Shard = attrs.Factory(lambda: Shard(0, 1))

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        if not isinstance(self.name, str):
            raise UsageError(f'name must be a string, such as "train", not {self.name!r}.')
        if not isinstance(self.shard, Shard):
            raise UsageError(f"shard must be rd.Shard(rank, world_size), not {self.shard!r}.")
