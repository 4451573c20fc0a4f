"""Where elements come from: a sequence, a stream, or a sequence read in a sampler's order."""

import inspect
import itertools
import os
import types
from collections.abc import Callable, Generator, Iterator, Sequence
from contextvars import copy_context
from typing import Any

import attrs
import numpy as np

from reprodata.errors import UsageError
from reprodata.pipeline.calls import injecting, name_of
from reprodata.pipeline.collate import snapshot
from reprodata.pipeline.node import READY, SKIPPED, Element, Job, Lap, Node
from reprodata.pipeline.run import Run
from reprodata.scope import process_wide
from reprodata.scope.context import Scope, current
from reprodata.seed import tag

_END = object()


def source_node(source: Any) -> Node:
    if isinstance(source, set | frozenset):
        raise UsageError("A set's order changes from run to run. Pass sorted(source).")
    if isinstance(source, str | bytes | os.PathLike):
        raise UsageError(
            f"{source!r} is not a source. For the files that match a pattern, use rd.files(pattern)."
        )
    if isinstance(source, dict):
        raise UsageError("A dict is not a source. Pass list(source.values()) or list(source.items()).")
    # A framework's IterableDataset and Dataset may have a __getitem__ that only raises.
    streams = any(cls.__name__ in ("IterableDataset", "SourceDataset") for cls in type(source).__mro__)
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


def _length(source: Any) -> int | None:
    try:
        return len(source)
    except (TypeError, RuntimeError, ValueError, NotImplementedError):
        return None


@attrs.frozen(eq=False, repr=False, slots=False)
class Indexed(Node):
    source: Any
    kind = "source"

    def __str__(self) -> str:
        return f"Pipeline({name_of(self.source)})"

    def user_code(self) -> object:
        return self.source

    def measure(self, sizes: Sequence[int]) -> int:
        return len(self.source)

    def fetch(self, run: Run, lap: Lap, positions: Sequence[int]) -> Iterator[Element]:
        return self.look_up(run, lap.key(), positions, positions)

    def look_up(
        self, run: Run, key: bytes, indices: Sequence[int], names: Sequence[Any]
    ) -> Iterator[Element]:
        """Read `source[name]` for each name, with the draws of the index beside it."""
        if run.dry is not None:
            run.dry += names
            yield from ((key, index, SKIPPED) for index in indices)
            return
        source, prefix, setting, enter = self.source, key + self.label, run.settings[self], run.entrance()
        stored = isinstance(source, np.ndarray | list | tuple)  # its rows are the data itself
        for index, name in zip(indices, names, strict=True):
            enter(Scope(prefix, index, setting))
            try:
                value = source[name]
            except Exception as error:
                raise self.failure(name, error) from error
            yield key, index, snapshot(value) if stored else value
            del value  # lets the next sample have the same memory, which is still in the cache


@attrs.frozen(eq=False, repr=False, slots=False)
class Stream(Node):
    """A reader function or a re-iterable. It has one scope for the whole pass."""

    source: Any
    kind = "stream"
    indexed = False
    fresh = True
    local = False  # whether it has to be read in the consumer's process

    def __str__(self) -> str:
        return f"Pipeline({name_of(getattr(self.source, '__wrapped__', self.source))})"

    def user_code(self) -> object:
        return self.source

    def measure(self, sizes: Sequence[int]) -> int | None:
        return _length(self.source)

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        return ((READY, element) for element in run.engine.read(self, lap))

    def open(self, lap: Lap) -> Iterator[Any]:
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

    def read(self, run: Run, lap: Lap) -> Generator[Element, None, None]:
        elements = self._read(run, lap)
        run.streams.add(elements)
        return elements

    def _read(self, run: Run, lap: Lap) -> Generator[Element, None, None]:
        key, setting, context = lap.key(), run.settings[self], copy_context()
        prefix = key + self.label
        context.run(current.set, Scope(prefix, None, setting))
        iterator: Any = None

        def pull(index: int) -> Any:
            nonlocal iterator
            if run.reseeds:
                process_wide.reseed(run.plan.reseed, Scope(prefix, index, setting))
            if iterator is None:
                iterator = self.open(lap)
            return next(iterator, _END)

        try:
            for index in itertools.count():
                try:
                    value = run.call(context, pull, index)
                except Exception as error:
                    if iterator is None and isinstance(error, UsageError):
                        raise
                    raise self.failure(index, error) from error
                if value is _END:
                    return
                yield key, index, snapshot(value)
        finally:
            if isinstance(iterator, types.GeneratorType):
                context.run(iterator.close)


class Local(Stream):
    """A stream that only the consumer's process reads, so a spawned worker is not sent its source."""

    local = True

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ((), None)


@attrs.frozen(eq=False, repr=False, slots=False)
class OwnIterator(Local):
    """A source that is its own iterator. Its position lives in the object, so no worker may read a copy."""

    passes: list[Lap] = attrs.field(factory=list)

    @property
    def one_shot(self) -> bool:
        """Generators, files and other built-in iterators. A class may rewind in its __iter__."""
        return not inspect.isfunction(getattr(type(self.source), "__iter__", None))

    def open(self, lap: Lap) -> Iterator[Any]:
        used = bool(self.passes)
        self.passes[:] = [lap]
        if used and self.one_shot:
            raise self._used_up()
        iterator = self.source if self.one_shot else iter(self.source)
        if not used:
            return iterator  # type: ignore[no-any-return]
        if (first := next(iterator, _END)) is _END:
            raise self._used_up()
        return itertools.chain([first], iter(iterator.__next__, _END))

    def _used_up(self) -> UsageError:
        return UsageError(
            f"This source is a one-shot {type(self.source).__name__} object and has been read. For more than "
            "one epoch, pass the function that makes it (reader, not reader()) or a list."
        )


class Sampler(Local):
    """A user's sampler: a stream of keys, or of lists of keys."""

    kind = "sampler"
    keeps_order = False

    def __str__(self) -> str:
        return f"sampler({name_of(self.source)})"

    def open(self, lap: Lap) -> Iterator[Any]:
        if hasattr(self.source, "set_epoch"):
            self.source.set_epoch(lap.epoch)
        return super().open(lap)


@attrs.frozen(eq=False, repr=False, slots=False)
class Sampled(Node):
    """A sequence in a sampler's order. Several ranks may get one key, so draws go by rank and position."""

    rank: int
    kind = "sampled"
    indexed = False
    defers = True

    def measure(self, sizes: Sequence[int]) -> int:
        return sizes[1]

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        for jobs in self.groups(run, lap, lambda name: [name]):
            yield from jobs

    def groups(self, run: Run, lap: Lap, names: Callable[[Any], list[Any]] = list) -> Iterator[list[Job]]:
        """One list of jobs for each thing that the sampler yields."""
        number, key, positions = run.number[self], lap.key() + tag("rank", self.rank), itertools.count()
        for _, _, item in run.engine.read(self.inputs[1], lap):
            yield [(number, (key, next(positions), name)) for name in names(item)]

    def finish(self, run: Run, payload: Any) -> Element:
        key, position, name = payload
        return next(self.inputs[0].look_up(run, key, (position,), (name,)))  # type: ignore[attr-defined, no-any-return]


def sampled(source: Node, sampler: object, rank: int) -> Sampled:
    if not isinstance(source, Indexed):
        raise UsageError("A sampler needs a source with __len__ and __getitem__. Leave it out for a stream.")
    if isinstance(sampler, set | frozenset | types.GeneratorType):
        raise UsageError(
            f"A {type(sampler).__name__} cannot give the same order again. Pass a list as the sampler."
        )
    return Sampled((source, Sampler((), sampler)), rank)
