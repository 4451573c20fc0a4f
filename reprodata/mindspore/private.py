"""Everything that touches MindSpore's private APIs. Checked against 2.7.0 and 2.10."""

import contextlib
import copy
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import mindspore
from mindspore.dataset.core.config import _config
from mindspore.dataset.engine import iterators, validators
from mindspore.dataset.transforms import transforms

from reprodata.errors import warn
from reprodata.frameworks.seeding import Cover, small_seed
from reprodata.keys import Stream
from reprodata.scope.context import background, current

Transform = transforms.TensorOperation
_RANDOM = re.compile(
    "Rand|Augment|Cut(Out|Mix)|MixUp|Masking|MaskAlongAxisIID|Dither|GriffinLim|InverseMelScale"
)


def in_turn(operations: Any, values: tuple[Any, ...]) -> tuple[Any, ...]:
    """Apply each operation to the results of the one before."""
    for operation in operations:
        result = operation(*values)
        values = result if isinstance(result, tuple) else (result,)
    return values


class _MindSporeCover(Cover):
    """Gives each call of a C++ transform a seed of its own.

    Such a call seeds itself from one process-wide number. With one number for a whole sample, a horizontal
    and a vertical flip would always agree.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.lock._at_fork_reinit)  # type: ignore[attr-defined]
        stock = Transform.__call__

        @functools.wraps(stock)
        def call(transform: Any, *values: Any) -> Any:
            return self._call(stock, transform, values)

        Transform.__call__ = call

    def __reduce__(self) -> tuple[Any, ...]:
        return cover, ()

    def _call(self, stock: Callable[..., Any], transform: Any, values: tuple[Any, ...]) -> Any:
        scope = current.get()
        if (
            scope is None
            or scope.stage.cover is not self
            or transform.implementation == transforms.Implementation.PY
        ):
            return stock(transform, *values)
        if isinstance(transform, transforms.Compose):
            values = in_turn(transform.transforms, values)
            return values[0] if len(values) == 1 else values
        # RandomApply and its kind choose in Python, so that their parts come back here one by one.
        in_python = transforms.is_pil(values[0]) or isinstance(transform, transforms.CompoundOperation)
        if in_python and len(values) == 1 and hasattr(transform, "_execute_py"):
            return transform._execute_py(*values)
        if background.get() and _RANDOM.search(type(transform).__name__):
            warn(
                "A random MindSpore transform is called on a background thread. Its results are repeatable, but "
                "other threads may see its seed in place of ds.config's. Use worker processes."
            )
        with self.lock:
            before = _config.get_seed()
            _config.set_seed(small_seed(scope.next_path(Stream.MINDSPORE)))
            try:
                return stock(transform, *values)
            finally:
                _config.set_seed(before)


@functools.cache
def cover() -> Cover:
    return _MindSporeCover()


def _generator_parameters() -> tuple[Any, ...]:
    """The seed and offset of the default generator, where its methods must be avoided.

    In 2.7 they start the runtime, after which a program's own set_device() raises.
    """
    generator = mindspore.default_generator
    return (generator._seed, generator._offset) if mindspore.__version__.startswith("2.7.") else ()


def seed_default_generator(value: int) -> None:
    if parameters := _generator_parameters():
        for parameter, number in zip(parameters, (value, 0), strict=True):
            parameter.set_data(mindspore.Tensor(number, mindspore.int64))
    else:
        mindspore.manual_seed(value)


@contextlib.contextmanager
def seeds_preserved() -> Iterator[None]:
    """Leave the default generator and the network operators' seeds as they were."""
    with contextlib.ExitStack() as restore:
        if parameters := _generator_parameters():
            for parameter in parameters:
                restore.callback(parameter.set_data, mindspore.Tensor(parameter.asnumpy().copy()))
        else:
            restore.callback(mindspore.set_rng_state, mindspore.get_rng_state())
        # The operators' seeds have no public state: set_seed can only rewind them.
        seeds = vars(sys.modules["mindspore.common.seed"])
        saved = {name: copy.copy(seeds[name]) for name in ("_GLOBAL_SEED", "_KERNEL_SEED")}
        restore.callback(seeds.update, saved)
        yield


def runs_operators(function: object) -> bool:
    """MindSpore's own test for code that calls network operators, which hang in a forked child."""
    text = validators.check_source_function(function)
    return any(f"mindspore.{module}" in text for module in ("nn", "ops", "numpy"))


def is_scheduler(dataset: Any) -> bool:
    return bool(dataset._noop_mode())


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def initial_epoch() -> int:
    """The `initial_epoch` of the Model.train or fit that is opening its training set. It never passes that on."""
    frames = _frames()
    opening = next((frame for frame in frames if frame.f_code.co_name == "_exec_preprocess"), None)
    if opening is None or not opening.f_locals["is_train"]:
        return 0
    training = next((frame for frame in frames if frame.f_code.co_name.startswith("_train")), opening)
    return int(training.f_locals.get("initial_epoch", 0))


def consumer_of(dataset: Any) -> tuple[Any, list[Any]]:
    """While a tree is being built: the iterator that asked for it, if any, and the nodes above `dataset`."""
    frame = next(frame for frame in _frames() if frame.f_code.co_name == "create_ir_tree")
    caller = frame.f_back and frame.f_back.f_locals.get("self")
    above = [each.f_locals["self"] for each in _frames() if each.f_code.co_name == "parse_tree"]
    return caller if isinstance(caller, iterators.Iterator) else None, [
        node for node in above if node is not dataset
    ]


def watch(iterator: Any, watcher: Callable[[bool], None]) -> None:
    """Tell `watcher` of each step of a stock iterator: True for a row, False for the end of an epoch."""
    if "_watchers" not in vars(iterator):
        iterator._watchers, iterator.__class__ = [], _watched(iterator.__class__)
    iterator._watchers.append(watcher)


@functools.cache
def _watched(base: Any) -> type:
    def advance(self: Any) -> Any:
        try:
            row = base.__next__(self)
        except StopIteration:
            row = None
        for watcher in self._watchers:
            watcher(row is not None)
        if row is None:
            raise StopIteration
        return row

    return type(base.__name__, (base,), {"__next__": advance})
