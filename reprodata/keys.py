"""Every word that reaches a stream's key or a saved state.

Changing one changes what a seed gives, or stops a stored state from loading, so none is ever changed. The code
refers to these constants and is free to rename itself. Recordings, digests and scan baselines have tables of their
own, beside their formats. docs/guarantee.md describes how the words are put together.
"""

from typing import Final


class PartType:
    """The byte that opens each part of a path."""

    INTEGER: Final = b"i"
    STRING: Final = b"s"
    BYTES: Final = b"b"
    WORD: Final = b"t"


class Step:
    """Words on the path from a seed down to a scope."""

    READER: Final = "reader"
    NESTED: Final = "in"  # a reader that runs inside another one
    EPOCH: Final = "epoch"
    CHILD: Final = "child"  # one input of a combinator, or one pass of a repeat
    RANK: Final = "rank"
    PIECE: Final = "piece"  # one result of a flat_map
    BLOCK: Final = "block"  # one block of a mix's schedule
    PART: Final = "part"  # the reading of one part of a source of blocks
    WINDOW: Final = "window"  # one window of parts that are shuffled together
    THREAD: Final = "thread"
    WORKER: Final = "worker"  # one logical worker's pass over a stream
    FORK: Final = "fork"
    RESET: Final = "reset"  # the calls of a MindSpore sampler's reset()
    SPLIT_SEED: Final = "split"  # the child of a MindSpore dataset's seed that splits it


class Stream:
    """Words that tell the streams of one scope apart."""

    GENERATOR: Final = "generator"
    LEGACY: Final = "legacy"
    PYTHON: Final = "python"
    INTEGER: Final = "integer"
    RANDOM_STATE: Final = "random_state"
    SPAWN: Final = "spawn"
    HELD: Final = "held"
    ENTROPY: Final = "entropy"
    RESEED: Final = "reseed"
    PADDLE: Final = "paddle"
    PADDLE_TRACKER: Final = "paddle tracker"  # only a position has it
    MINDSPORE: Final = "mindspore"  # the seed of its transforms
    MINDSPORE_OPERATORS: Final = "mindspore operators"
    MINDSPORE_DEFAULT: Final = "mindspore generator"
    TORCH: Final = "torch"
    OPENCV: Final = "opencv"


class Member:
    """Steps on the way from a stage to a generator that it holds, other than the program's own names."""

    SELF: Final = "__self__"
    METHOD_FUNCTION: Final = "__func__"
    CLASS: Final = "__class__"
    GETTER: Final = "fget"
    PARTIAL_FUNCTION: Final = "func"
    PARTIAL_ARGUMENTS: Final = "args"
    PARTIAL_KEYWORDS: Final = "keywords"
    ITEM: Final = "[{}]"
    IN_MODULE: Final = "{}.{}"


class Stage:
    """The word of each kind of stage, in its streams' keys and in a state."""

    SOURCE: Final = "source"
    STREAM: Final = "stream"
    SAMPLER: Final = "sampler"
    SAMPLED: Final = "sampled"
    MAP: Final = "map"
    CONVERT: Final = "convert"
    FILTER: Final = "filter"
    FLAT_MAP: Final = "flat_map"
    BATCH: Final = "batch"
    BUCKET: Final = "bucket"
    SHUFFLE: Final = "shuffle"
    TAKE: Final = "take"
    REPEAT: Final = "repeat"
    SHARD: Final = "shard"
    SPLIT: Final = "split"
    CHAIN: Final = "chain"
    INTERLEAVE: Final = "interleave"
    MIX: Final = "mix"
    ZIP: Final = "zip"
    BRANCH: Final = "branch"  # a MindSpore dataset with its own seed and name, read as part of another
    MINGLE: Final = "mingle"
    BLOCKS: Final = "blocks"
    LANES: Final = "lanes"
    PACK: Final = "pack"


class Text:
    """The words in a state's text for its seed and its pipeline."""

    SEED: Final = "Seed({})"
    SEED_CHILD: Final = ".child({})"
    STAGE: Final = "{}({})"
    THEN: Final = "."
    LIST: Final = "[{}]"
    COMMA: Final = ", "
    DROP_LAST: Final = "drop_last=True"
    FINAL_DROP_LAST: Final = " dropping the last batch"
    BATCH_SAMPLER: Final = "batch_sampler"
    BUFFER: Final = "buffer={}"
    WINDOW: Final = "window={}"
    RUN: Final = "run={}"
    START: Final = "start={}"
    SHARDS: Final = "num_shards={}"
    WEIGHTS: Final = "weights={}"
    WEIGHT: Final = "{:g}"
    PART: Final = "part {} of {}"
    IN_ORDER: Final = "in order"
    WHOLE_RUNS: Final = "files"  # what a MindDataset's shuffle moves
    INSIDE_RUNS: Final = "within files"
    FIXED_EPOCH: Final = "fixed_epoch={}"
    ROW: Final = "row"  # the conversion of a sample to MindSpore's columns


class State:
    """The fields of a state."""

    FORMAT: Final = "format"
    SEED: Final = "seed"
    NAME: Final = "name"
    PIPELINE: Final = "pipeline"
    LENGTHS: Final = "lengths"
    GROUPS: Final = "groups"
    EPOCH: Final = "epoch"
    POSITION: Final = "position"
    LAST: Final = "last"
    BOOKMARK: Final = "bookmark"
    NUMPY: Final = "numpy"
    CONTENTS: Final = "contents"
    SAMPLERS: Final = "samplers"
    LOGICAL_WORKERS: Final = "logical_workers"
    EPOCHS: Final = "epochs"  # of each source under MindSpore's concat, zip or buckets


class Plugin:
    """The children of a root seed that the pytest plugin uses: see docs/testing.md."""

    TEST: Final = "test"
    GLOBALS: Final = "globals"
    FIXTURE: Final = "fixture"
    TEARDOWN: Final = "teardown"
    COLLECT: Final = "collect"
    SEED_BITS: Final = {Stream.PADDLE: 64, Stream.MINDSPORE_DEFAULT: 63}  # other generators get 31
