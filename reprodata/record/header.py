"""What a recording says about the process that made it."""

import contextlib
import importlib.metadata
import os
import platform
import sys
from typing import Any

from reprodata.errors import UsageError
from reprodata.frameworks.launchers import launched_rank
from reprodata.record.keys import FORMAT, VERSION, Header

_LIBRARIES = ("numpy", "paddle", "mindspore", "torch", "scipy", "cv2", "PIL", "albumentations")
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "CPU_NUM")


def header() -> dict[str, Any]:
    """The first line of a recording that starts now."""
    versions = {
        Header.PYTHON: platform.python_version(),
        Header.REPRODATA: importlib.metadata.version("reprodata"),
    }
    for name in _LIBRARIES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    rank = world_size = None
    with contextlib.suppress(
        UsageError
    ):  # a stray RANK, say. A recording shards nothing, and can do without.
        rank, world_size = launched_rank()
    return {
        Header.FORMAT: FORMAT,
        Header.VERSION: VERSION,
        Header.VERSIONS: versions,
        Header.PLATFORM: f"{sys.platform} {platform.machine()}",
        Header.THREADS: {Header.CPUS: cpus, **{name: os.environ.get(name) for name in _THREADS}},
        Header.HASH_SEED: os.environ.get("PYTHONHASHSEED"),
        Header.RANK: rank,
        Header.WORLD_SIZE: world_size,
    }
