"""Everything that touches MindSpore's private APIs. Checked against 2.7.0 and 2.10."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from mindspore.dataset.engine import iterators, validators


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
