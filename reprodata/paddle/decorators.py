"""Paddle's concurrent reader decorators, ordered and repeatable. None hangs on an error."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from reprodata.api import Pipeline, interleave
from reprodata.errors import whole
from reprodata.execution.parallel import MOST_AT_ONCE
from reprodata.loaders.base import reader_for
from reprodata.paddle import private
from reprodata.reading.reader import Reader
from reprodata.scope.context import enclosing
from reprodata.seed import Seed, SeedLike, integer

PaddleReader = Callable[[], Iterable[Any]]


class _Unseeded:
    """A reader with no seed of its own.

    Inside another reader it takes that one's stream. Elsewhere it follows `np.random.seed`, by a look at
    the global state that does not move it.
    """

    def __init__(self, reader: Reader) -> None:
        self.reader, self.epochs = reader, itertools.count()

    def __call__(self) -> Iterator[Any]:
        if enclosing() is not None:
            yield from self.reader
        else:
            state: Any = np.random.get_state(legacy=False)["state"]  # type: ignore[call-overload, unused-ignore]
            words = [np.asarray(value).tolist() for value in state.values()]
            seed = integer(repr(words).encode(), 128)
            yield from self.reader.view(seed=Seed(seed)).epoch(next(self.epochs))


def _decorated(
    source: Any, stages: Callable[[Pipeline], Pipeline], seed: SeedLike | None, **options: Any
) -> PaddleReader:
    seeded = seed is not None or isinstance(source, Reader)
    reader = reader_for(
        private.copying_samples(source), "paddle", private.cover(), seed if seeded else 0, "", None
    )
    reader = reader.view(root=stages(Pipeline(reader.spec.root)).root, **options)
    return reader if seeded else _Unseeded(reader)


def buffered(reader: PaddleReader, size: int, *, seed: SeedLike | None = None) -> PaddleReader:
    """Read up to `size` samples ahead on a thread."""
    return _decorated(reader, Pipeline, seed, workers=1, backend="thread", prefetch=whole("size", size, 1))


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: PaddleReader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
    *,
    seed: SeedLike | None = None,
) -> PaddleReader:
    """Map on `process_num` threads. The results are in order whatever `order` says."""
    workers = whole("process_num", process_num, 1)
    prefetch = -(-whole("buffer_size", buffer_size, 1) // workers)
    return _decorated(
        reader, lambda data: data.map(mapper), seed, workers=workers, backend="thread", prefetch=prefetch
    )


def multiprocess_reader(
    readers: Sequence[PaddleReader],
    use_pipe: bool = True,
    queue_size: int = 1000,
    *,
    seed: SeedLike | None = None,
) -> PaddleReader:
    """Run each reader in a process, and take one sample from each in turn. `use_pipe` makes no difference."""
    data = interleave([private.copying_samples(reader) for reader in readers])
    prefetch = max(whole("queue_size", queue_size, 1) // (MOST_AT_ONCE * len(readers)), 1)
    return _decorated(data, Pipeline, seed, workers=len(readers), prefetch=prefetch)
