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

if TYPE_CHECKING:
    from reprodata.api import Pipeline, chain, files, interleave, mix, wrap, zip
    from reprodata.large import blocks, pack
    from reprodata.launch.public import activate, load_position, save_position
    from reprodata.reading.reader import Reader
    from reprodata.reading.shard import Shard
    from reprodata.record import Recorder
    from reprodata.scope.blocks import current_rng, scope
    from reprodata.seed import Seed
    from reprodata.shards.jsonl import read_jsonl
    from reprodata.shards.parquet import read_parquet
    from reprodata.shards.tar import read_tar
else:
    # The first import of the package `scope` sets this attribute. Do it now, so that `rd.scope` stays the function.
    importlib.import_module("reprodata.scope")
    globals().pop("scope", None)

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
    "activate",
    "blocks",
    "chain",
    "current_rng",
    "files",
    "interleave",
    "load_position",
    "mix",
    "pack",
    "read_jsonl",
    "read_parquet",
    "read_tar",
    "save_position",
    "scope",
    "wrap",
    "zip",
]
_HOMES = {
    "Reader": "reading.reader",
    "Recorder": "record",
    "Seed": "seed",
    "Shard": "reading.shard",
    **dict.fromkeys(["current_rng", "scope"], "scope.blocks"),
    **dict.fromkeys(["activate", "load_position", "save_position"], "launch.public"),
    **dict.fromkeys(["blocks", "pack"], "large"),
    "read_jsonl": "shards.jsonl",
    "read_parquet": "shards.parquet",
    "read_tar": "shards.tar",
}


def __getattr__(name: str) -> object:
    # Loaded on first use: under `reprodata run`, numpy must not load before the script has set its variables.
    if name not in __all__:
        raise AttributeError(f"module 'reprodata' has no attribute {name!r}")
    module = _HOMES.get(name, "api")
    value = globals()[name] = getattr(importlib.import_module(f"reprodata.{module}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
