"""Reproducible data pipelines: each reader, worker and sample gets its own random stream."""

from typing import TYPE_CHECKING

from reprodata.builder import Pipeline, chain, files, interleave, mix, wrap, zip
from reprodata.errors import (
    ReprodataError,
    ReproducibilityWarning,
    SampleError,
    StateError,
    UsageError,
    WorkerError,
)
from reprodata.reader import Reader
from reprodata.scope import current_rng, scope
from reprodata.seed import Seed
from reprodata.shard import Shard

if TYPE_CHECKING:
    from reprodata.record import Recorder

__all__ = [
    "Pipeline",
    "Reader",
    "Recorder",
    "ReprodataError",
    "ReproducibilityWarning",
    "SampleError",
    "Seed",
    "Shard",
    "StateError",
    "UsageError",
    "WorkerError",
    "chain",
    "current_rng",
    "files",
    "interleave",
    "mix",
    "scope",
    "wrap",
    "zip",
]


def __getattr__(name: str) -> object:
    if name == "Recorder":
        from reprodata.record import Recorder

        return Recorder
    raise AttributeError(f"module 'reprodata' has no attribute {name!r}")
