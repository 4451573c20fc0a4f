"""Find what a `webdataset` or a Hugging Face stream does by itself that no scope can cover.

Such a source is only looked at. Reseeding it would change the data of those who have seeded it well. The libraries
are never imported: whoever has such a source has done that.
"""

import sys
import types
from collections.abc import Iterator
from typing import Any

from reprodata.scope.reach import package_of, reachable
from reprodata.topology import Topology

_LIBRARIES = {"webdataset", "datasets"}
_USE_OUR_SHUFFLE = (
    "Leave the shuffling to reprodata: Pipeline(dataset).shuffle(buffer=1000), or "
    "rd.blocks(shards, rd.read_tar).shuffle(window=4)."
)
_USE_OUR_SHARD = (
    "Leave the splitting to reprodata: pass shard=rd.Shard.from_env() to the reader. With rd.blocks(...).lanes(...), "
    "each rank reads only its share."
)
_TYPED_SEED = 1 << 64  # a seed that someone typed is below this, and 128 bits of the system's entropy are not


def hazards(source: object, ranks: int) -> list[str]:
    """A warning for each way in which a stream under `source` would differ between runs, workers or ranks."""
    if not sys.modules.keys() & _LIBRARIES:
        return []
    found: list[str] = []
    for _, thing in reachable(source, _is_their_code):
        classes = {(package_of(cls), cls.__name__) for cls in type(thing).__mro__}
        if ("webdataset", "DataPipeline") in classes:
            for stage in getattr(thing, "pipeline", ()):
                found += _of_stage(stage, thing, ranks)
        elif ("datasets", "DistributedConfig") in classes and thing.world_size > 1:
            found.append(_splits("split_dataset_by_node()"))
        elif ("datasets", "BufferShuffledExamplesIterable") in classes and _is_unseeded(thing):
            found.append(
                "This Hugging Face stream was shuffled with no seed, so the order of its files differs in each run. "
                "Pass one, as in dataset.shuffle(seed=0): each epoch still gets an order of its own."
            )
    return list(dict.fromkeys(found))


def forgets_on_resume(source: object) -> bool:
    """Whether `source` has Hugging Face's shuffle buffer, whose contents its `state_dict` leaves out."""
    things = reachable(source, _is_their_code) if "datasets" in sys.modules else ()
    return any(
        cls.__name__ == "BufferShuffledExamplesIterable" for _, thing in things for cls in type(thing).__mro__
    )


def _is_their_code(thing: object) -> bool:
    """It holds no stream, and leads to ten thousand objects."""
    return issubclass(type(thing), type | types.FunctionType) and package_of(thing) in _LIBRARIES


def _splits(name: str) -> str:
    return (
        f"{name} splits this stream by rank where reprodata cannot see it: the ranks get the same draws, a state "
        f"fits only its own rank, and shard= would split the data twice. {_USE_OUR_SHARD}"
    )


def _is_unseeded(shuffle: Any) -> bool:
    # The generator follows the scope, but it chose the order of the files when shuffle() was called.
    entropy = getattr(shuffle.generator.bit_generator.seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy >= _TYPED_SEED and shuffle.num_shards > 1


def _of_stage(stage: Any, dataset: Any, ranks: int) -> Iterator[str]:
    function = getattr(stage, "f", stage)  # a filter that has been given its arguments
    if package_of(function) != "webdataset":
        return
    match getattr(function, "__name__", type(function).__name__):
        case "_shuffle":
            options = dict(
                zip(("bufsize", "initial", "rng", "seed"), getattr(stage, "args", ()), strict=False)
            )
            options |= getattr(stage, "kw", {})
            seed = options.get("seed")
            if options.get("bufsize", 2) <= 1 or options.get("rng") is not None:
                return
            if seed is None:
                yield f"webdataset's shuffle() seeds itself from the clock. {_USE_OUR_SHUFFLE}"
            elif seed is getattr(dataset, "seed", None):
                yield (
                    "webdataset's shardshuffle gives every epoch the same order, and without seed= every run "
                    f"another. Pass shardshuffle=False. {_USE_OUR_SHUFFLE}"
                )
        case "SimpleShardList" if isinstance(stage.seed, float):
            yield f"webdataset's SimpleShardList(seed=True) seeds itself from the clock. {_USE_OUR_SHUFFLE}"
        case "detshuffle" | "ResampledShards" | "resampled_" | "DirectoryShardList" as name:
            yield (
                f"webdataset's {name.rstrip('_')} goes by the clock or by its own count of epochs, which differs "
                f"with the workers and after a resume. {_USE_OUR_SHUFFLE}"
            )
        case "split_by_node" if sys.modules["webdataset"].utils.pytorch_worker_info()[1] > 1:
            yield _splits("webdataset's split_by_node")
        case "split_by_node" if ranks == 1 and Topology.from_env().process_count > 1:
            yield (
                "webdataset's split_by_node knows only torch's launcher, so each of these ranks gets all the data. "
                + _USE_OUR_SHARD
            )
