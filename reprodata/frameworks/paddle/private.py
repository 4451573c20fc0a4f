"""Everything that touches Paddle's private APIs. Checked against 2.6.2 and 3.3."""

import functools
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import paddle
from numpy.typing import NDArray
from paddle.base import core
from paddle.base import reader as legacy_reader
from paddle.base.reader import DataLoaderBase
from paddle.io import reader as io_reader
from paddle.io.dataloader import batch_sampler, collate, dataloader_iter, worker
from paddle.profiler import timer
from paddle.profiler.utils import in_profiler_mode

from reprodata.errors import warn
from reprodata.pipeline.copying import snapshot

Dense = getattr(core, "DenseTensor", None) or core.LoDTensor
# Bound here once, since `reprodata run` gives the public names to our loaders.
StockLoader = io_reader.DataLoader
LegacyLoader = legacy_reader.DataLoader
from_generator = LegacyLoader.from_generator
GeneratorLoaderBase = DataLoaderBase
IteratorBase = dataloader_iter._DataLoaderIterBase
StreamSampler = batch_sampler._InfiniteIterableSampler
WorkerInfo = worker.WorkerInfo
default_collate = collate.default_collate_fn
_initialize, _timer = StockLoader.__init__, timer.benchmark()


def _on_host(place: Any) -> bool:
    # Static mode's default place is undefined, which means the CPU.
    on_device = place.is_gpu_place() or place.is_xpu_place() or place.is_custom_place()
    return not (on_device or place.is_cuda_pinned_place())


def tensor_maker(place: Any) -> Callable[[NDArray[Any]], Any]:
    """A function that makes a tensor for `place`. On the CPU that shares the array's memory, and keeps it alive."""
    make: Callable[[NDArray[Any]], Any]
    if not paddle.in_dynamic_mode():
        make = functools.partial(dense, place=place)
    elif _on_host(place):
        make = functools.partial(core.eager.Tensor, place=core.CPUPlace(), zero_copy=True)
    else:
        make = functools.partial(paddle.to_tensor, place=place)

    def tensor(array: NDArray[Any]) -> Any:
        if array.dtype.char == "H":
            warn("Paddle reads uint16 arrays as bfloat16. If they hold integers, convert them to int32.")
        return make(array)

    return tensor


def moved(tensor: Any, place: Any) -> Any:
    """A tensor that the dataset or `collate_fn` made, on `place` and with no gradient, as from Paddle's queue."""
    if not paddle.in_dynamic_mode():
        return dense(tensor, place)
    return tensor.detach() if _on_host(place) else paddle.to_tensor(tensor, place=place)


def dense(value: Any, place: Any = None) -> Any:
    """What Paddle's reader thread would make of `value`. Made here, a failure keeps its own message."""
    if isinstance(value, Dense):
        return value
    result = Dense()
    result.set(DataLoaderBase._check_input_array(value), core.CPUPlace())
    return result if place is None or _on_host(place) else result._copy(place)


def initialize(loader: Any, **arguments: Any) -> None:
    """Run Paddle's constructor on `loader`, without the trial epochs that it reads to tune `num_workers`."""
    tunes, io_reader.USE_AUTOTUNE = io_reader.USE_AUTOTUNE, False
    try:
        _initialize(loader, **arguments)
    finally:
        io_reader.USE_AUTOTUNE = tunes


def samples_in_batch(sampler: Any) -> int:
    """The width of a stock sampler's batches. Auto-parallel training multiplies it after construction."""
    width: int = sampler.batch_size * getattr(sampler, "_acc_steps", 1)
    return width


def enter_worker() -> None:
    """As in Paddle's workers, operators run at once and on the CPU: a forked process cannot use the GPU."""
    paddle.disable_static()
    paddle.base.framework._set_expected_place(core.CPUPlace())


def keeps_workers(loader: Any) -> bool:
    """Return the `persistent_workers` that the loader was made with."""
    return bool(loader._persistent_workers)


def set_worker_info(info: Any) -> None:
    """Make `paddle.io.get_worker_info` return `info` in this process."""
    worker._worker_info = info


def last_seed() -> int:
    """What `paddle.seed` was last given."""
    return int(core.default_cpu_generator().initial_seed())


def is_profiling() -> bool:
    """Whether a `paddle.profiler.Profiler` is running."""
    return _timer.current_event is not None or in_profiler_mode()


def timed_next(iterator: Any, batches: Iterator[Any]) -> Any:
    """The next batch, with the wait for it booked as `iterator`'s reader cost and traced as a loader's event."""
    with paddle.profiler.RecordEvent("reprodata.DataLoader", paddle.profiler.TracerEventType.Dataloader):
        _timer.check_if_need_record(iterator)
        _timer.before_reader()
        batch = next(batches)
        _timer.after_reader()
    return batch


def places_of(loader: Any) -> int:
    """How many batches a generator loader takes for one step."""
    return len(loader._places or [None])


def guard_feed(loader: Any, guard: Callable[[Callable[[], Iterable[Any]]], Any]) -> None:
    """Wrap the function that the loader's thread calls, outside whatever its setter put round the reader."""
    name = "_batch_reader" if hasattr(loader, "_batch_reader") else "_tensor_reader"
    setattr(loader, name, guard(getattr(loader, name)))


def release_thread(loader: Any) -> threading.Thread | None:
    """Let the thread of an iterable loader end, and return it."""
    # _reset() deadlocks after a finished epoch; closing the queue and joining does not.
    thread: threading.Thread | None = loader._thread
    if loader.queue is not None:
        loader.queue.close()
    return thread


def end_quietly(loader: Any) -> None:
    """Take the deadlock out of the end of an epoch. The loader is not used again, so nothing needs a reset."""
    loader._reset = lambda: None


class _Copying:
    def __init__(self, reader: Callable[[], Iterable[Any]]) -> None:
        self.__wrapped__ = reader

    def __call__(self) -> Iterable[Any]:
        for sample in self.__wrapped__():  # a generator, so that closing it closes the reader
            yield snapshot(sample)


def copying_samples(reader: Any) -> Any:
    """`reader`, with a copy of each sample taken beneath paddle.batch, shuffle and buffered, which hold them."""
    stock = getattr(reader, "__module__", None) in ("paddle.batch", "paddle.reader.decorator")
    if not (stock and isinstance(reader, types.FunctionType) and "reader" in reader.__code__.co_freevars):
        return reader
    cells = dict(zip(reader.__code__.co_freevars, reader.__closure__ or (), strict=True))
    inner = cells["reader"].cell_contents
    deeper = copying_samples(inner)
    cells["reader"] = types.CellType(_Copying(inner) if deeper is inner else deeper)
    return types.FunctionType(reader.__code__, reader.__globals__, closure=tuple(cells.values()))
