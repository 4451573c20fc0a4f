"""Tell what kind of source an object is."""

import os
from typing import Any

from reprodata import registry
from reprodata.errors import UsageError
from reprodata.pipeline.calls import injecting
from reprodata.pipeline.copying import is_subclass
from reprodata.pipeline.node import Node
from reprodata.pipeline.sources.nodes import BulkIndexed, Indexed, OwnIterator, Stream
from reprodata.pipeline.sources.tables import table_node

# These are streams, though a subclass may have a __len__ and inherit a __getitem__ that gives no samples.
_STREAM_CLASSES = (
    ("datasets", "IterableDataset"),
    *(each.stream_class for each in registry.facts().values() if each.stream_class),
)


def bulk_node(source: Any) -> Node:
    """The node that reads `source` a batch at a time, through its `__getitems__`."""
    if not all(
        callable(getattr(type(source), name, None)) for name in ("__len__", "__getitem__", "__getitems__")
    ):
        raise UsageError(
            f"getitems=True needs a dataset with __len__, __getitem__ and __getitems__, which a "
            f"{type(source).__name__} is not. Leave it out."
        )
    return BulkIndexed((), source)


def source_node(source: Any) -> Node:
    """The node that reads `source`, chosen by what it offers."""
    if isinstance(source, set | frozenset):
        raise UsageError("A set's order changes from run to run. Pass sorted(source).")
    if isinstance(source, str | bytes | os.PathLike):
        raise UsageError(
            f"{source!r} is not a source. For the files that match a pattern, use rd.files(pattern)."
        )
    if isinstance(source, dict):
        raise UsageError("A dict is not a source. Pass list(source.values()) or list(source.items()).")
    if (table := table_node(source)) is not None:
        return table
    streams = any(is_subclass(type(source), module, name) for module, name in _STREAM_CLASSES)
    if hasattr(type(source), "__getitem__") and hasattr(type(source), "__len__") and not streams:
        return Indexed((), source)
    if hasattr(type(source), "__next__"):
        return OwnIterator((), source)
    if hasattr(type(source), "__iter__"):
        return Stream((), source)
    if callable(source):
        return Stream((), injecting(source, "A reader", 0))
    raise UsageError(
        f"A {type(source).__name__} is not a source. Pass a reader function, a sequence (with __len__ and "
        "__getitem__) or something that can be iterated again."
    )
