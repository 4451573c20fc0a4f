"""Every word of ours that reaches a recording or the JSON of `reprodata diff`. docs/record.md describes them.

Add to these tables, and never change an entry. The words inside digests and field names are in `digest.Word`.
"""

from typing import Final

FORMAT: Final = "reprodata-recording"
VERSION: Final = 1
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


class Line:
    """The keys of each later line."""

    EPOCH: Final = "epoch"
    STEP: Final = "step"
    DATA: Final = "data"
    NOTES: Final = "notes"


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


class Report:
    """The keys of the JSON of `reprodata diff`."""

    FIRST: Final = "first"
    HEADER: Final = "header"
    KIND: Final = "kind"
    EPOCH: Final = "epoch"
    STEP: Final = "step"
    FIELD: Final = "field"
    DETAIL: Final = "detail"
    ELEMENT: Final = "element"
    REORDERED: Final = "reordered"
    SHIFT: Final = "shift"
