"""Where elements come from: a sequence or a stream."""

import collections
import inspect
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar

import attrs
import numpy as np
import xxhash

from reprodata.errors import UsageError, warn
from reprodata.keys import Stage
from reprodata.pipeline.calls import name_of
from reprodata.pipeline.copying import keep_dataset, snapshot
from reprodata.pipeline.node import READY, SKIPPED, Element, Evaluator, Fused, Job, Node, StreamPath
from reprodata.pipeline.permutation import Positions
from reprodata.pipeline.sources import bulk
from reprodata.pipeline.sources.sharing import StoredRows
from reprodata.pipeline.sources.streaming_libraries import hazards
from reprodata.scope import inner_loop, reach

_END = object()


def digest_of_paths(rows: Sequence[Any]) -> str | None:
    """Which files these are, wherever their common folder lies. None unless each row is a path or begins with one."""

    def path_of(row: Any) -> object:
        return row[0] if isinstance(row, tuple | list) and row else row

    first = path_of(rows[0])
    if not isinstance(first, os.PathLike) and not (
        isinstance(first, str) and ("://" in first or os.path.isfile(first))
    ):
        return None
    paths = [str(path_of(row)).replace(os.sep, "/") for row in rows]
    folder = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071 (cut at a separator, and good for URLs too)
    return xxhash.xxh3_64_hexdigest(os.fsencode("\0".join(path[folder:] for path in paths)))


def _without_rewinding(iterator: Any) -> Iterator[Any]:
    """The rest of `iterator`. A loop over it would call its __iter__ again."""
    while (value := next(iterator, _END)) is not _END:
        yield value


def length_of(source: Any) -> int | None:
    """Its `len`, or None if it has none or will not say."""
    try:
        return len(source)
    except Exception:
        return None


@attrs.frozen(eq=False, repr=False, slots=False)
class Indexed(Node):
    """Anything with `__len__` and `__getitem__`. Each sample has a scope of its own."""

    source: Any
    word = Stage.SOURCE
    trusts_getitems: ClassVar[bool] = False

    def __str__(self) -> str:
        return f"Pipeline({name_of(self.source)})"

    def user_code(self) -> object:
        return self.source

    def measure(self, sizes: Sequence[int]) -> int:
        return len(self.source)

    def contents(self) -> str | None:
        return digest_of_paths(self.source) if isinstance(self.source, list | tuple) and self.source else None

    def files(self) -> Sequence[str]:
        """The files that it reads, if it lists them itself."""
        return ()

    @cached_property
    def stores_rows(self) -> bool:
        """Whether its rows are the data itself, and so have to be copied before a stage can write to them."""
        return isinstance(self.source, np.ndarray | list | tuple | dict | collections.deque)

    def list_rows(self) -> Iterable[object]:
        """If it stores rows: all of them, or at least all that they hold."""
        return self.source.values() if isinstance(self.source, dict) else self.source

    def getter(self) -> Callable[[Any], Any]:
        """The function that reads one row."""
        return self.source.__getitem__  # type: ignore[no-any-return]

    def fetch(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Iterator[Element]:
        return self.look_up(evaluator, path.key(), positions, positions)

    def fused(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Fused | None:
        return self.fused_at(evaluator, path.key(), positions, positions)

    def fused_at(
        self, evaluator: Evaluator, key: bytes, indices: Sequence[int], names: Sequence[Any]
    ) -> Fused | None:
        """What `look_up` would do, as a step for the inner loop. None for a source that has a way of its own."""
        kind = type(self)
        is_plain = (kind.fetch, kind.look_up, kind.read_in_bulk) == (
            Indexed.fetch,
            Indexed.look_up,
            Indexed.read_in_bulk,
        )
        if not is_plain or self.trusts_getitems or bulk.has_known_getitems(self.source):
            return None
        keep_dataset(self.source)
        get = read = self.getter()
        if self.stores_rows:
            copy = self._row_copier(evaluator)
            read = lambda name: copy(get(name))  # noqa: E731
        step = inner_loop.StageCall(
            read, key + self.label, evaluator.stages[self], lambda _, name, error: self.failure(name, error)
        )
        return Fused(key, indices, names, (step,))

    @cached_property
    def gathers(self) -> bool:
        return bulk.is_plain_array(self.source)

    def gather(self, evaluator: Evaluator, path: StreamPath, positions: Positions) -> Any:
        return bulk.take_rows(self.source, positions, evaluator.allocate)

    def read_in_bulk(self, evaluator: Evaluator, key: bytes, names: Sequence[Any]) -> Sequence[Any] | None:
        """These rows from one call, or None if they have to be read one by one."""
        if (allowed := evaluator.memo.get(self)) is None:
            allowed = evaluator.memo[self] = self.trusts_getitems or bulk.has_known_getitems(self.source)
        if not allowed:
            return None
        scope = evaluator.scope_opener(self)(key, 0)
        try:
            rows = list(self.source.__getitems__(list(names)))
        except Exception:
            # A single read will say which sample it was.
            return None
        if scope.used:
            # Its draws were not each sample's own.
            evaluator.memo[self] = False
            return None
        if len(rows) != len(names):
            raise UsageError(
                f"{name_of(self.source)}.__getitems__ gave {len(rows)} samples for {len(names)} indices. Return a "
                "list with one sample for each, or leave getitems=True out."
            )
        return rows

    def _row_copier(self, evaluator: Evaluator) -> Callable[[Any], Any]:
        if isinstance(self.source, np.ndarray) and not self.source.dtype.hasobject:
            return snapshot
        if (rows := evaluator.memo.get((self, StoredRows))) is None:
            rows = evaluator.memo[self, StoredRows] = StoredRows(self.list_rows)
        return rows.copy

    def look_up(
        self, evaluator: Evaluator, key: bytes, indices: Sequence[int], names: Sequence[Any]
    ) -> Iterator[Element]:
        """Read `source[name]` for each name, with the draws of the index beside it."""
        if evaluator.named_samples is not None:
            evaluator.named_samples += names
            yield from ((key, index, SKIPPED) for index in indices)
            return
        copy = self._row_copier(evaluator) if self.stores_rows else None
        keep_dataset(self.source)
        if len(names) > 1 and evaluator.in_bulk and (rows := self.read_in_bulk(evaluator, key, names)):
            yield from zip(itertools.repeat(key), indices, map(copy, rows) if copy else rows)
            return
        get, open_scope = self.getter(), evaluator.scope_opener(self)
        for index, name in zip(indices, names, strict=True):
            open_scope(key, index)
            try:
                value = get(name)
            except Exception as error:
                raise self.failure(name, error) from error
            yield key, index, copy(value) if copy else value
            del value  # lets the next sample have the same memory, which is still in the cache


class BulkIndexed(Indexed):
    """A dataset whose user has declared that its `__getitems__` gives what single reads give."""

    trusts_getitems = True


@attrs.frozen(eq=False, repr=False, slots=False)
class Stream(Node):
    """A reader function or a re-iterable. It has one scope for the whole pass."""

    source: Any
    word = Stage.STREAM
    indexed = False
    owns_memory = True

    def __str__(self) -> str:
        return f"Pipeline({name_of(reach.ask(self.source, '__wrapped__', self.source))})"

    def user_code(self) -> object:
        return self.source

    def measure(self, sizes: Sequence[int]) -> int | None:
        return length_of(self.source)

    def review(self, root: Node, ranks: int, workers: int) -> None:
        for hazard in hazards(self.source, ranks):
            warn(hazard)

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        return (Job(READY, element) for element in evaluator.read(self, path))

    def open(self, path: StreamPath) -> Iterator[Any]:
        """Start a pass. This runs in the stream's scope."""
        if hasattr(type(self.source), "__iter__"):
            return iter(self.source)  # type: ignore[no-any-return]
        samples = self.source()
        if isinstance(samples, set | frozenset):
            raise UsageError(
                "The reader returned a set, whose order changes from run to run. Return it sorted."
            )
        if inspect.isgenerator(samples) and samples.gi_frame is None:
            raise UsageError("The reader returned a generator that is used up. Make a new one in each call.")
        return iter(samples)  # type: ignore[no-any-return]


class Local(Stream):
    """A stream that only the consumer's process reads, so a spawned worker is not sent its source."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ((), None)


@attrs.frozen(eq=False, repr=False, slots=False)
class OwnIterator(Local):
    """A source that is its own iterator. Its position lives in the object, so no worker may read a copy."""

    passes: list[StreamPath] = attrs.field(factory=list)

    @property
    def one_shot(self) -> bool:
        """Generators, files and other built-in iterators. A class may rewind in its __iter__."""
        return not inspect.isfunction(getattr(type(self.source), "__iter__", None))

    def open(self, path: StreamPath) -> Iterator[Any]:
        used = bool(self.passes)
        self.passes[:] = [path]
        if used and self.one_shot:
            raise self._used_up()
        iterator = self.source if self.one_shot else iter(self.source)
        if not used:
            return iterator  # type: ignore[no-any-return]
        if (first := next(iterator, _END)) is _END:
            raise self._used_up()
        return itertools.chain([first], _without_rewinding(iterator))

    def _used_up(self) -> UsageError:
        return UsageError(
            f"This source is a one-shot {type(self.source).__name__} object and has been read. For more than "
            "one epoch, pass the function that makes it (reader, not reader()) or a list."
        )
