"""Read a GeneratorDataset's source as MindSpore does: with numpy indices, and with any iterable as a row."""

import itertools
import numbers
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import Context, copy_context
from typing import Any

import attrs
import numpy as np

from reprodata.errors import UsageError, warn
from reprodata.nested import leaves
from reprodata.pipeline.collate import is_array
from reprodata.pipeline.copying import snapshot
from reprodata.pipeline.node import Node, StreamPath
from reprodata.pipeline.sources.kinds import source_node
from reprodata.pipeline.sources.nodes import Indexed, OwnIterator, Stream

# MindSpore keeps all of a generator's rows. We keep this many bytes, so that an endless one cannot fill the memory.
RECORDED_BYTES = 1 << 30
_END = object()


def _materialized(sample: Any) -> Any:
    """Turn a row that is a generator or a dict's view into a tuple, which can be copied and sent to a worker."""
    if type(sample) is tuple or isinstance(sample, np.ndarray | Sequence | dict | set | frozenset):
        return sample
    return tuple(sample) if isinstance(sample, Iterable) and not is_array(sample) else sample


def _all_materialized(samples: Iterator[Any]) -> Iterator[Any]:
    try:
        while (sample := next(samples, _END)) is not _END:
            yield _materialized(sample)
    finally:
        if isinstance(samples, types.GeneratorType):
            samples.close()


class _IndexedRows(Indexed):
    def getter(self) -> Callable[[Any], Any]:
        get, index = super().getter(), np.int64
        # These types cannot tell a numpy index from an int.
        if type(self.source) in (list, tuple, range, np.ndarray):
            return lambda key: _materialized(get(key))
        return lambda key: _materialized(get(index(key) if type(key) is int else key))


class _StreamOfRows(Stream):
    def open(self, path: StreamPath) -> Iterator[Any]:
        return _all_materialized(super().open(path))


class _IteratorOfRows(OwnIterator):
    def open(self, path: StreamPath) -> Iterator[Any]:
        return _all_materialized(super().open(path))


@attrs.define
class _RowCache:
    # The rows so far, or None once they have grown too large.
    rows: list[Any] | None = attrs.Factory(list)
    # Their size in bytes.
    size: int = 0
    # How many rows the source has given.
    made: int = 0
    # The context of the first pass, whose scope the source goes on drawing from.
    context: Context | None = None
    epoch: int = 0
    warned: bool = False


@attrs.frozen(eq=False, repr=False, slots=False)
class Recorded(OwnIterator):
    """A one-shot iterator whose rows are kept, so that it can be counted, peeked at and read again."""

    cache: _RowCache = attrs.Factory(_RowCache)

    def open(self, path: StreamPath) -> Iterator[Any]:
        """Return the rows that have been kept, and then the source's next ones."""
        cache = self.cache
        if cache.context is None:
            cache.context, cache.epoch = copy_context(), path.epoch
        elif path.epoch != cache.epoch and not cache.warned:
            cache.warned = True
            warn(
                f"A {type(self.source).__name__} object can be read only once, so every epoch has the rows and draws "
                f"of epoch {cache.epoch}, and a resume is not exact. Pass the function that makes it."
            )
        return self._rows(cache.context)

    def _rows(self, context: Context) -> Iterator[Any]:
        cache = self.cache
        for index in itertools.count():
            if index < cache.made:
                if cache.rows is None:
                    raise UsageError(
                        "This one-shot source has been read, and was too large to keep. Pass the function that "
                        "makes it (reader, not reader())."
                    )
                yield cache.rows[index]
            elif (row := context.run(self._next)) is _END:
                return
            else:
                yield row

    def _next(self) -> Any:
        cache = self.cache
        if (row := _materialized(next(self.source, _END))) is not _END:
            cache.made += 1
            if cache.rows is not None:
                cache.rows.append(snapshot(row))
                cache.size += sum(map(sys.getsizeof, leaves(cache.rows[-1])))
                cache.rows = cache.rows if cache.size <= RECORDED_BYTES else None
        return row


def node_of(source: Any) -> Node:
    """Return the node that reads `source`."""
    if isinstance(source, dict) and all(isinstance(key, numbers.Integral) for key in source):
        return _IndexedRows((), source)
    node = source_node(source)
    if isinstance(node, OwnIterator):
        return (Recorded if node.one_shot else _IteratorOfRows)((), source)
    if isinstance(node, Stream):
        return _StreamOfRows((), node.source)
    return _IndexedRows((), source) if type(node) is Indexed else node
