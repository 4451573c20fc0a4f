"""Paddle's concurrent reader decorators, ordered and repeatable. None hangs on an error."""

import itertools
import json
import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from reprodata.api import Pipeline, interleave
from reprodata.errors import SampleError, whole
from reprodata.execution.grouping import MOST_ELEMENTS
from reprodata.frameworks.paddle import generators, private
from reprodata.loaders.base import reader_for
from reprodata.reading.reader import Reader
from reprodata.scope.context import enclosing
from reprodata.seed import Seed, SeedLike, integer

PaddleReader = Callable[[], Iterable[Any]]
_UNBOUNDED = 1000  # how far ahead we read where Paddle's queue would have no limit


class _Unseeded:
    """A reader with no seed of its own: it takes the stream of the reader around it, or follows `np.random.seed`."""

    def __init__(self, reader: Reader) -> None:
        self.reader, self.epochs = reader, itertools.count()

    def __call__(self) -> Iterator[Any]:
        try:
            if enclosing() is not None:
                yield from self.reader
            else:
                yield from self.reader.view(seed=_seed_of_numpy()).epoch(next(self.epochs))
        except SampleError as error:  # the usual advice is set_epoch, which this reader lacks
            error.locate(
                error.epoch or 0, error.step or 0, "Run the program with the same seed to meet it again."
            )
            raise


def _seed_of_numpy() -> Seed:
    """A seed that stands for numpy's global state, and does not move it.

    This is a stored format: the hash of the bit generator's state values, written as a JSON list.
    """
    state: Any = np.random.get_state(legacy=False)["state"]  # type: ignore[call-overload, unused-ignore]
    values = [np.asarray(value).tolist() for value in state.values()]
    return Seed(integer(json.dumps(values).encode(), 128))


def _decorated(
    source: Any, stages: Callable[[Pipeline], Pipeline], seed: SeedLike | None, **options: Any
) -> PaddleReader:
    seeded = seed is not None or isinstance(source, Reader)
    reader = reader_for(private.copying_samples(source), generators.WORDS, seed if seeded else 0, "", None)
    reader = reader.view(root=stages(Pipeline(reader.spec.root)).root, **options)
    return reader if seeded else _Unseeded(reader)


def _capacity(name: str, size: int) -> int:
    """Paddle hands `size` to a Queue, for which 0 or less means no limit."""
    return _UNBOUNDED if isinstance(size, numbers.Integral) and size <= 0 else whole(name, size, 1)


def buffered(reader: PaddleReader, size: int, *, seed: SeedLike | None = None) -> PaddleReader:
    """Paddle's `buffered`: a reader that reads ahead on a thread.

    Args:
        reader: A function that returns the samples of one epoch.
        size: How many samples it may be ahead. 0 stands for 1000.
        seed: With None it takes the stream of the reader that it runs in, or else follows `np.random.seed`.

    Raises:
        UsageError: If `reader` is no reader, or `size` no integer.
        SampleError: From a loop, if `reader` raises.

    Example:
        >>> list(buffered(lambda: range(3), 2, seed=2020)())
        [0, 1, 2]
    """
    return _decorated(reader, Pipeline, seed, workers=1, backend="thread", prefetch=_capacity("size", size))


def xmap_readers(
    mapper: Callable[[Any], Any],
    reader: PaddleReader,
    process_num: int,
    buffer_size: int,
    order: bool = False,
    *,
    seed: SeedLike | None = None,
) -> PaddleReader:
    """Paddle's `xmap_readers`: a reader of `mapper(sample)`, computed on threads.

    Args:
        mapper: Takes one sample. It has a stream of its own for each.
        reader: A function that returns the samples of one epoch.
        process_num: How many threads there are.
        buffer_size: About how many tasks they may be ahead together. 0 stands for 1000.
        order: Makes no difference, since the results are always in order.
        seed: As in `buffered`.

    Raises:
        UsageError: If `process_num` is not a positive integer.
        SampleError: From a loop, if `reader` or `mapper` raises.

    Example:
        >>> list(xmap_readers(lambda n: 2 * n, lambda: range(3), 2, 4, seed=2020)())
        [0, 2, 4]
    """
    workers = whole("process_num", process_num, 1)
    prefetch = -(-_capacity("buffer_size", buffer_size) // workers)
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
    """Paddle's `multiprocess_reader`: each reader runs in a process, and they give one sample each in turn.

    Args:
        readers: Functions that return the samples of one epoch.
        use_pipe: Makes no difference. Samples arrive as they were, and never go through JSON.
        queue_size: About how many samples the readers may be ahead together.
        seed: As in `buffered`.

    Raises:
        UsageError: If there are no readers.
        SampleError: From a loop, if a reader raises.

    Example:
        >>> list(multiprocess_reader([lambda: "ab", lambda: "c"], seed=2020)())
        ['a', 'c', 'b']
    """
    data = interleave([private.copying_samples(reader) for reader in readers])
    prefetch = max(_capacity("queue_size", queue_size) // (MOST_ELEMENTS * len(readers)), 1)
    return _decorated(data, Pipeline, seed, workers=len(readers), prefetch=prefetch)
