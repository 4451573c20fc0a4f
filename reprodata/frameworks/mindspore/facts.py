"""What the lower layers need to know of MindSpore and its launcher, msrun. This file does not import it."""

import os
import sys

from reprodata.registry import Facts, LaunchedRank
from reprodata.topology import integer_variable

_UNASSIGNED = "msrun has not assigned the ranks yet. Give it --node_rank, or call communication.init() first."


def _is_scheduler() -> bool:
    """Return True in msrun's scheduler, which runs the script as if it were rank 0."""
    return os.environ.get("MS_ROLE") == "MS_SCHED"


def _special_rank() -> LaunchedRank | None:
    """Return the rank of msrun's scheduler, or of a worker that was started without --node_rank.

    Such workers inherit the scheduler's RANK_ID=0, and learn their ranks in `communication.init()`.
    """
    if _is_scheduler():
        return LaunchedRank(0, integer_variable("MS_WORKER_NUM", 1))
    if os.environ.get("MS_ROLE") != "MS_WORKER" or os.environ.get("MS_NODE_ID"):
        return None
    communication = sys.modules.get("mindspore.communication")
    if communication is not None and communication.GlobalComm.INITED:
        return LaunchedRank(communication.get_rank(), communication.get_group_size())
    return LaunchedRank(0, integer_variable("MS_WORKER_NUM", 1), _UNASSIGNED)


# No draws are traced: once the audit had run an operator of its own, the target's forked workers would hang.
FACTS = Facts(
    title="MindSpore",
    launchers=("msrun", "mindspore.parallel.cluster.run"),
    rank_variables=("RANK_ID", "RANK_SIZE"),
    special_rank=_special_rank,
    is_scheduler=_is_scheduler,
    graph_class=("mindspore.dataset", "Dataset"),
    stream_class=("mindspore.dataset.engine.datasets", "SourceDataset"),
    loader_modules=("mindspore.dataset",),
    checkpoint_suffixes=(".ckpt",),
    seeded_in_tests=True,
    has_demo=True,
)
