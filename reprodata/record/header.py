"""What a recording says about the process that made it."""

import importlib.metadata
import os
import platform
import sys
from typing import Any

from reprodata.reading.shard import Shard
from reprodata.record.recording import FORMAT, VERSION

_LIBRARIES = ("numpy", "paddle", "mindspore", "torch", "scipy", "cv2", "PIL", "albumentations")
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "CPU_NUM")


def header() -> dict[str, Any]:
    versions = {"python": platform.python_version(), "reprodata": importlib.metadata.version("reprodata")}
    for name in _LIBRARIES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    shard = Shard.from_env()
    return {
        "format": FORMAT,
        "version": VERSION,
        "versions": versions,
        "platform": f"{sys.platform} {platform.machine()}",
        "threads": {"cpus": cpus, **{name: os.environ.get(name) for name in _THREADS}},
        "hash_seed": os.environ.get("PYTHONHASHSEED"),
        "rank": shard.rank,
        "world_size": shard.world_size,
    }
