"""Everything that touches MindSpore's private APIs. Checked against 2.7.0 and 2.10."""

import contextlib
import copy
import functools
import importlib.util
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from mindspore.dataset.core import config
from mindspore.dataset.core.datatypes import mstypelist_to_detypelist
from mindspore.dataset.engine import iterators, validators
from mindspore.dataset.transforms import transforms
from mindspore.train import serialization
from mindspore.train.callback import _checkpoint

from reprodata.frameworks.mindspore import stock
from reprodata.frameworks.mindspore.generators import Transform
from reprodata.patching.callers import stack
from reprodata.scope.reach import package_of

T = TypeVar("T")
Step = Callable[..., Any]


# Transforms


class OnArrays:
    """A transform that runs in C++, where an image or a number arrives as an array."""

    def __init__(self, transform: Step) -> None:
        self.transform = transform

    def __call__(self, *values: object) -> Any:
        """Apply the transform to the values, as arrays."""
        return self.transform(*map(np.asarray, values))


class _PerhapsRandom(Transform):  # type: ignore[misc]
    """One of 2.7's `c_transforms` as a `Transform`, so that it is seeded. The name says that it may draw."""

    def __init__(self, legacy: Any) -> None:
        super().__init__()
        self.parse, self.implementation = legacy.parse, transforms.Implementation.C


def steps_of(operations: Sequence[Step], *, multiprocessing: bool) -> list[Step]:
    """Return what to call for the operations of one `map`, so that each has the implementation that MindSpore picks.

    A transform that has both takes PIL's only straight after another that did. MindSpore's worker processes differ:
    where a map has any Python in it, they let each transform choose by what it is given.
    """
    python, native = transforms.Implementation.PY, transforms.Implementation.C
    steps: list[Step] = []
    in_python = False
    for operation in transforms.Compose.decompose(operations):
        if type(operation).__module__.endswith(".c_transforms"):
            operation = _PerhapsRandom(operation)
        declared = getattr(operation, "implementation", native)
        in_python = declared == python or (declared is None and in_python)
        if in_python:
            steps.append(operation if declared == python else getattr(operation, "_execute_py", operation))
        else:
            steps.append(OnArrays(operation) if isinstance(operation, Transform) else operation)
    if multiprocessing and not all(isinstance(step, OnArrays) for step in steps):
        return [step.transform if isinstance(step, OnArrays) else step for step in steps]
    return steps


def start_method() -> str | None:
    """Return the start method that the program has given MindSpore's workers, or None for the default, a fork."""
    method: str = config.get_multiprocessing_start_method()
    return None if method == "fork" else method


def runs_operators(function: object) -> bool:
    """Return True for code that calls network operators, which hang in a fork. This is MindSpore's own test."""
    text = "" if package_of(type(function)) == "mindspore" else validators.check_source_function(function)
    return any(f"mindspore.{module}" in text for module in ("nn", "ops", "numpy"))


# Datasets


def column_types(dtypes: Sequence[object]) -> list[object]:
    """Convert MindSpore's dtypes to those that a stock dataset keeps. `str` of one is numpy's name, or "string"."""
    return list(mstypelist_to_detypelist(list(dtypes)))


def is_scheduler() -> bool:
    """Return True in msrun's scheduler, where MindSpore's iterators read no data."""
    return bool(stock.Dataset._noop_mode())


def copied_batch_size(dataset: stock.Dataset) -> int | None:
    """Return what `copy_batch_size` was given, if anything."""
    return dataset._batch_size  # type: ignore[no-any-return]


def sampler_of_concat(concat: stock.ConcatDataset) -> stock.BuiltinSampler:
    """Return what `use_sampler` was given, or else a SequentialSampler."""
    return concat._sampler


def set_sampler_of_concat(concat: stock.ConcatDataset, sampler: stock.BuiltinSampler) -> None:
    """Store a concat's sampler where MindSpore keeps it."""
    concat._sampler = sampler


def absolute_sizes(dataset: stock.Dataset, fractions: Sequence[float]) -> list[int]:
    """Return the counts that MindSpore rounds the fractions of a split to. It raises RuntimeError if one is 0."""
    return list(dataset._get_absolute_split_sizes(list(fractions)))


def shallow_copy(dataset: T, cls: type | None = None) -> T:
    """Return a dataset with the same attributes. Only the original deletes decrypted files."""
    clone: T = object.__new__(cls or type(dataset))
    vars(clone).update(vars(dataset))
    vars(clone).pop("_decrypt_file_cleaner", None)
    return clone


def stock_class(cls: type) -> type:
    """Return the nearest base of `cls` that is MindSpore's own."""
    return next(base for base in cls.__mro__ if package_of(base) == "mindspore")


def stock_node(dataset: stock.Dataset) -> stock.Dataset:
    """Return an instance of MindSpore's own class with the same arguments and inputs, which nothing reads yet."""
    clone = shallow_copy(dataset, stock_class(type(dataset)))
    for name, value in vars(dataset).items():
        if name != "source" and package_of(type(value)) == "reprodata":
            delattr(clone, name)
    clone.parent = []
    return clone


def stock_copy(dataset: stock.Dataset) -> stock.Dataset:
    """Return a tree of MindSpore's own classes with the same arguments. A split's subset is whole again in it."""
    clone = stock_node(dataset)
    clone.children = [stock_copy(child) for child in dataset.children]
    for child in clone.children:
        child.parent.append(weakref.ref(clone))
    if isinstance(clone, stock.MappableDataset):
        clone.sampler = copy.copy(clone.sampler)
    return clone


class Parents(list["weakref.ref[stock.Dataset]"]):
    """A dataset's `parent` list, which reports new entries.

    Only it sees an operator that `ds.zip` or the like makes.
    """

    def __init__(self, listener: Callable[[stock.Dataset], None]) -> None:
        super().__init__()
        self.listener = listener

    def append(self, parent: "weakref.ref[stock.Dataset]") -> None:
        """Add and report a parent. MindSpore calls this in the operator's constructor, once that has its `children`."""
        super().append(parent)
        self.listener(parent())

    def __reduce__(self) -> tuple[Any, ...]:
        return Parents, (self.listener,)


# Iterators

# The kinds of array that a stock iterator turns into tensors. Some versions leave strings as they are.
_TEXT = iterators._transform_md_to_tensor(iterators.cde.Tensor(np.array("")), False)
TENSOR_KINDS = "biuf" if isinstance(_TEXT, np.ndarray) else "biufSU"


class IteratorHooks:
    """The private methods of a stock iterator that programs and MindSpore's training code call."""

    # The type whose empty instance stands for the end of an epoch.
    empty: type

    def seek(self, step: int, dataset_size: int) -> None:
        """Go on from `step`, counted over all epochs."""
        raise NotImplementedError

    def _get_next(self) -> Any:
        return next(self, self.empty())  # type: ignore[call-overload]

    def _reset(self, step: int, dataset_size: int) -> None:
        self.seek(step, dataset_size)


def initial_epoch() -> int:
    """Return the `initial_epoch` of the Model.train or fit that is opening its dataset. MindSpore does not pass it."""
    frames = stack()
    opening = next((frame for frame in frames if frame.f_code.co_name == "_exec_preprocess"), None)
    if opening is None or not opening.f_locals["is_train"]:
        return 0
    training = next((frame for frame in frames if frame.f_code.co_name.startswith("_train")), opening)
    return int(training.f_locals.get("initial_epoch", 0))


def sinking_model() -> Any:
    """Return the callbacks' parameters of the Model.train that is opening its dataset in sink mode, or None.

    Their `cur_step_num` counts the steps that the device has taken, and `sink_size` is -1 or the steps of an epoch.
    """
    frame = next((each for each in stack() if each.f_code.co_name == "_train_dataset_sink_process"), None)
    return frame and frame.f_locals["cb_params"]


def consumer_of(dataset: stock.Dataset) -> tuple[stock.Iterator | None, list[stock.Dataset]]:
    """Return the iterator, if any, for which MindSpore is building a tree, and the nodes above `dataset`."""
    frame = next(frame for frame in stack() if frame.f_code.co_name == "create_ir_tree")
    caller = frame.f_back and frame.f_back.f_locals.get("self")
    parsing = (each.f_locals["self"] for each in stack() if each.f_code.co_name == "parse_tree")
    above = [node for node in parsing if node is not dataset]
    return caller if isinstance(caller, stock.Iterator) else None, above


def dataset_of(iterator: stock.Iterator) -> stock.Dataset:
    """Return the dataset that a stock iterator was made from. Its `dataset` is a copy."""
    return iterator._Iterator__ori_dataset


def has_data_loader() -> bool:
    """Return True if there is a `DataLoader` in PyTorch's style, which 2.7 lacks."""
    return importlib.util.find_spec("mindspore.dataset.dataloader") is not None


def loader_workers() -> Any:
    """Return the module with that loader's WorkerInfo."""
    return importlib.import_module("mindspore.dataset.dataloader._utils.worker")


def watch(iterator: stock.Iterator, watcher: Callable[[bool], None]) -> None:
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


# Checkpoints

CheckpointManager = _checkpoint.CheckpointManager
_saving = threading.RLock()


@contextlib.contextmanager
def after_writing_checkpoint(report: Callable[[str], None]) -> Iterator[None]:
    """Make `save_checkpoint` in this block report its file once it is whole, from the thread or fork that wrote it."""

    def write_and_report(path: str, *args: Any, **kwargs: Any) -> None:
        write(path, *args, **kwargs)
        report(path)

    with _saving:
        write, serialization._exec_save = serialization._exec_save, write_and_report
        try:
            yield
        finally:
            serialization._exec_save = write
