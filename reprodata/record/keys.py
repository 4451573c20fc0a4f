"""Every word of ours that reaches a recording or the JSON of `reprodata diff`. docs/formats.md describes them.

Add to these tables, and never change an entry. The words inside digests and field names are in `digest.Word`.
"""

from typing import Final

FORMAT: Final = "reprodata-recording"
VERSION: Final = 2
REPEATED_NOTE: Final = "{}#{}"


class Header:
    """The keys of the first line."""

    FORMAT: Final = "format"
    VERSION: Final = "version"
    VERSIONS: Final = "versions"
    PYTHON: Final = "python"
    REPRODATA: Final = "reprodata"
    PLATFORM: Final = "platform"
    THREADS: Final = "threads"
    CPUS: Final = "cpus"
    HASH_SEED: Final = "hash_seed"
    RANK: Final = "rank"
    WORLD_SIZE: Final = "world_size"
    # Only from `reprodata run`:
    SEED: Final = "seed"
    LOGICAL_WORKERS: Final = "logical_workers"
    RESUMED: Final = "resumed"


class Line:
    """The keys of each later line."""

    LOADER: Final = "loader"
    EPOCH: Final = "epoch"
    # Counted from 0 in each epoch.
    BATCH: Final = "batch"
    # Counted from 0 over the whole run. In version 1 it is what `BATCH` is now.
    STEP: Final = "step"
    SAMPLES: Final = "samples"
    FILES: Final = "files"
    # A running digest of the keys that a sampler has chosen in this epoch.
    KEYS: Final = "keys"
    # The frameworks whose own generators the loader has drawn from.
    DRAWS: Final = "draws"
    DATA: Final = "data"
    NOTES: Final = "notes"
    # Of the line that comes before a loop's first batch:
    STREAMS: Final = "streams"
    SET_EPOCHS: Final = "set_epochs"


class Leaf:
    """The keys that describe one field."""

    DIGEST: Final = "digest"
    SHAPE: Final = "shape"
    DTYPE: Final = "dtype"
    VALUES: Final = "values"
    BASE64: Final = "base64"
    TEXT: Final = "text"


class Kind:
    """The ways in which two runs part."""

    DATA: Final = "data"
    VALUE: Final = "value"
    LENGTH: Final = "length"


class DiffKey:
    """The keys of the JSON of `reprodata diff`."""

    FIRST: Final = "first"
    HEADER: Final = "header"
    NOT_COMPARED: Final = "not_compared"
    KIND: Final = "kind"
    LOADER: Final = "loader"
    BATCH: Final = "batch"
    EPOCH: Final = "epoch"
    STEP: Final = "step"
    FIELD: Final = "field"
    DETAIL: Final = "detail"
    ELEMENT: Final = "element"
    REORDERED: Final = "reordered"
    SHIFT: Final = "shift"
