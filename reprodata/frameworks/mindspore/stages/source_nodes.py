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

RECORDED_BYTES = (
    1 << 30
)  # MindSpore keeps all of a generator's rows. An endless one must not fill the memory.
_END = object()


def _settled(sample: Any) -> Any:
    """A row that is a generator or a dict's view, as a tuple: it could be neither copied nor sent to a worker."""
    if type(sample) is tuple or isinstance(sample, np.ndarray | Sequence | dict | set | frozenset):
        return sample
    return tuple(sample) if isinstance(sample, Iterable) and not is_array(sample) else sample


def _all_settled(samples: Iterator[Any]) -> Iterator[Any]:
    try:
        while (sample := next(samples, _END)) is not _END:
            yield _settled(sample)
    finally:
        if isinstance(samples, types.GeneratorType):
            samples.close()


class _Rows(Indexed):
    def getter(self) -> Callable[[Any], Any]:
        get, index = super().getter(), np.int64
        if type(self.source) in (list, tuple, range, np.ndarray):  # they cannot tell
            return lambda key: _settled(get(key))
        return lambda key: _settled(get(index(key) if type(key) is int else key))


class _StreamOfRows(Stream):
    def open(self, path: StreamPath) -> Iterator[Any]:
        return _all_settled(super().open(path))


class _IteratorOfRows(OwnIterator):
    def open(self, path: StreamPath) -> Iterator[Any]:
        return _all_settled(super().open(path))


@attrs.define
class _Recording:
    rows: list[Any] | None = attrs.Factory(list)  # None once they have grown too large
    size: int = 0  # in bytes
    made: int = 0  # how many rows the source has given
    context: Context | None = None  # that of the first pass, whose scope the source goes on drawing from
    epoch: int = 0
    warned: bool = False


@attrs.frozen(eq=False, repr=False, slots=False)
class Recorded(OwnIterator):
    """A one-shot iterator whose rows are kept, so that it can be counted, looked at and read again."""

    recording: _Recording = attrs.Factory(_Recording)

    def open(self, path: StreamPath) -> Iterator[Any]:
        """The rows that have been kept, and then the source's next ones."""
        recording = self.recording
        if recording.context is None:
            recording.context, recording.epoch = copy_context(), path.epoch
        elif path.epoch != recording.epoch and not recording.warned:
            recording.warned = True
            warn(
                f"A {type(self.source).__name__} object can be read only once, so every epoch has the rows and draws "
                f"of epoch {recording.epoch}, and a resume is not exact. Pass the function that makes it."
            )
        return self._rows(recording.context)

    def _rows(self, context: Context) -> Iterator[Any]:
        recording = self.recording
        for index in itertools.count():
            if index < recording.made:
                if recording.rows is None:
                    raise UsageError(
                        "This one-shot source has been read, and was too large to keep. Pass the function that "
                        "makes it (reader, not reader())."
                    )
                yield recording.rows[index]
            elif (row := context.run(self._next)) is _END:
                return
            else:
                yield row

    def _next(self) -> Any:
        recording = self.recording
        if (row := _settled(next(self.source, _END))) is not _END:
            recording.made += 1
            if recording.rows is not None:
                recording.rows.append(snapshot(row))
                recording.size += sum(map(sys.getsizeof, leaves(recording.rows[-1])))
                recording.rows = recording.rows if recording.size <= RECORDED_BYTES else None
        return row


def node_of(source: Any) -> Node:
    """The node that reads `source`."""
    if isinstance(source, dict) and all(isinstance(key, numbers.Integral) for key in source):
        return _Rows((), source)
    node = source_node(source)
    if isinstance(node, OwnIterator):
        return (Recorded if node.one_shot else _IteratorOfRows)((), source)
    if isinstance(node, Stream):
        return _StreamOfRows((), node.source)
    return _Rows((), source) if type(node) is Indexed else node
