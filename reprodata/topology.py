"""Which process of how many this is, and which share of the data it has. This file does not need numpy."""

import os
from typing import NamedTuple

from reprodata import registry
from reprodata.errors import UsageError
from reprodata.registry import LaunchedRank

# The variables of Open MPI, MPICH and srun, the innermost first. They often start a framework's launcher on each node,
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
    # Why the numbers may be wrong, and how to settle them.
    doubt: str | None = None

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
    """Return True in a launcher's helper process, which runs the script as if it were rank 0 and trains nothing."""
    return any(each.is_scheduler() for each in registry.facts().values())


def launcher_variables() -> list[str]:
    """Return the names of the variables that give a process its rank."""
    return [rank for rank, _ in (*_framework_variables(), *_SCHEDULERS)]


def _framework_variables() -> list[tuple[str, str]]:
    return [each.rank_variables for each in registry.facts().values() if each.rank_variables]


def _launched() -> LaunchedRank:
    for facts in registry.facts().values():
        if (special := facts.special_rank()) is not None:
            return special
    found, doubt = {}, None
    for names in _framework_variables():
        given = [name for name in names if os.environ.get(name)]
        if len(given) == 2:
            found[integer_variable(names[0]), integer_variable(names[1])] = "/".join(names)
        elif given:
            doubt = f"{given[0]} is set but {({*names} - {*given}).pop()} is not. Set both."
    if len(found) > 1:
        doubt = f"{' and '.join(found.values())} disagree. Unset one pair."
    if found:
        # Of two that disagree, the one with fewer ranks is likely to count nodes.
        return LaunchedRank(*max(found, key=lambda pair: pair[1]), doubt)
    for rank, count in _SCHEDULERS:
        if os.environ.get(rank) and os.environ.get(count):
            return LaunchedRank(integer_variable(rank), integer_variable(count), doubt)
    return LaunchedRank(0, 1, doubt)


def integer_variable(name: str, default: int = 0) -> int:
    """Return the value of an environment variable, or `default` if it is unset or empty."""
    try:
        return int(os.environ.get(name) or default)
    except ValueError:
        raise UsageError(f"{name} is {os.environ[name]!r}. Set it to an integer.") from None
