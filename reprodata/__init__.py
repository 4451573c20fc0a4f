"""Reproducible data pipelines: each reader, worker and sample gets its own random stream."""

import importlib
from typing import TYPE_CHECKING

from reprodata.errors import (
    ReprodataError,
    ReproducibilityWarning,
    SampleError,
    StateError,
    UsageError,
    WorkerError,
)
from reprodata.scope import current_rng, scope
from reprodata.seed import Seed

if TYPE_CHECKING:
    from reprodata.api import Pipeline, chain, files, interleave, mix, wrap, zip
    from reprodata.large import blocks, pack
    from reprodata.parts.formats import read_jsonl, read_parquet, read_tar
    from reprodata.reading.reader import Reader
    from reprodata.reading.shard import Shard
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
    "blocks",
    "chain",
    "current_rng",
    "files",
    "interleave",
    "mix",
    "pack",
    "read_jsonl",
    "read_parquet",
    "read_tar",
    "scope",
    "wrap",
    "zip",
]
_HOMES = {
    "Reader": "reading.reader",
    "Recorder": "record",
    "Shard": "reading.shard",
    **dict.fromkeys(["blocks", "pack"], "large"),
    **dict.fromkeys(["read_jsonl", "read_parquet", "read_tar"], "parts.formats"),
}


def __getattr__(name: str) -> object:
    # Loaded on first use, so that a program that only wants seeds and scopes starts quickly.
    if name not in __all__:
        raise AttributeError(f"module 'reprodata' has no attribute {name!r}")
    module = _HOMES.get(name, "api")
    value = globals()[name] = getattr(importlib.import_module(f"reprodata.{module}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
