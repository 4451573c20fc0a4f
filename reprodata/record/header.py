"""What a recording says about the process that made it."""

import importlib.metadata
import os
import platform
import sys
from typing import Any

from reprodata.record.keys import FORMAT, VERSION, Header
from reprodata.topology import Topology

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
    topology = Topology.from_env()
    return {
        Header.FORMAT: FORMAT,
        Header.VERSION: VERSION,
        Header.VERSIONS: versions,
        Header.PLATFORM: f"{sys.platform} {platform.machine()}",
        Header.THREADS: {Header.CPUS: cpus, **{name: os.environ.get(name) for name in _THREADS}},
        Header.HASH_SEED: os.environ.get("PYTHONHASHSEED"),
        Header.RANK: None if topology.doubt else topology.process_rank,
        Header.WORLD_SIZE: None if topology.doubt else topology.process_count,
    }
