"""Which process of how many this is, and which share of the data it has. This file does not need numpy."""

import os
import sys
from typing import NamedTuple

from reprodata.errors import UsageError

# The variables of paddle.distributed.launch, msrun and torchrun.
_LAUNCHERS = (("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"), ("RANK_ID", "RANK_SIZE"), ("RANK", "WORLD_SIZE"))
# Those of Open MPI, MPICH and srun, the innermost first. They often start one of the launchers above on each node,
# and then count nodes. SLURM_NTASKS would not do: sbatch sets it for a script that is a single process.
_SCHEDULERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Topology(NamedTuple):
    """The ranks of one process. Several processes have one data rank when a model is split among them."""

    process_rank: int = 0
    process_count: int = 1
    data_rank: int = 0
    data_size: int = 1
    doubt: str | None = None  # why the numbers may be wrong, and how to settle them

    @classmethod
    def from_env(cls) -> "Topology":
        """Read the launcher's variables. Until a sampler says otherwise, each process has a share of its own."""
        try:
            rank, count, doubt = _launched()
        except UsageError as error:
            rank, count, doubt = 0, 1, str(error)
        return cls(rank, count, rank, count, doubt)

    def settled(self) -> "Topology":
        """Return this topology, or raise a UsageError if it is in doubt."""
        if self.doubt is not None:
            raise UsageError(f"{self.doubt} Or pass Shard(rank, world_size).")
        return self


def is_scheduler() -> bool:
    """Return True in msrun's scheduler. It runs the script as if it were rank 0, and trains nothing."""
    return os.environ.get("MS_ROLE") == "MS_SCHED"


def launcher_variables() -> list[str]:
    """Return the names of the variables that give a process its rank."""
    return [rank for rank, _ in (*_LAUNCHERS, *_SCHEDULERS)]


def _launched() -> tuple[int, int, str | None]:
    if is_scheduler():
        return 0, _number("MS_WORKER_NUM", 1), None
    if os.environ.get("MS_ROLE") == "MS_WORKER" and not os.environ.get("MS_NODE_ID"):
        return _assigned_by_mindspore()
    found, doubt = {}, None
    for names in _LAUNCHERS:
        given = [name for name in names if os.environ.get(name)]
        if len(given) == 2:
            found[_number(names[0]), _number(names[1])] = "/".join(names)
        elif given:
            doubt = f"{given[0]} is set but {({*names} - {*given}).pop()} is not. Set both."
    if len(found) > 1:
        doubt = f"{' and '.join(found.values())} disagree. Unset one pair."
    if found:
        # Of two that disagree, the one with fewer ranks is likely to count nodes.
        return *max(found, key=lambda pair: pair[1]), doubt
    for rank, count in _SCHEDULERS:
        if os.environ.get(rank) and os.environ.get(count):
            return _number(rank), _number(count), doubt
    return 0, 1, doubt


def _assigned_by_mindspore() -> tuple[int, int, str | None]:
    """Without --node_rank, msrun's workers inherit the scheduler's RANK_ID=0 and learn their ranks later."""
    communication = sys.modules.get("mindspore.communication")
    if communication is not None and communication.GlobalComm.INITED:
        return communication.get_rank(), communication.get_group_size(), None
    doubt = "msrun has not assigned the ranks yet. Give it --node_rank, or call communication.init() first."
    return 0, _number("MS_WORKER_NUM", 1), doubt


def _number(name: str, default: int = 0) -> int:
    try:
        return int(os.environ.get(name) or default)
    except ValueError:
        raise UsageError(f"{name} is {os.environ[name]!r}. Set it to an integer.") from None
