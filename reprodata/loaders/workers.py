"""Start a worker process as a stock DataLoader would, and find out what `worker_init_fn` does to a stream."""

import contextlib
import hashlib
import io
import os
import pickle
import random
import types
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from reprodata.api import Pipeline
from reprodata.errors import SampleError
from reprodata.execution.purity.stores import Stores
from reprodata.loaders.spec import Framework, InitFunction
from reprodata.patching.callers import internally
from reprodata.scope import reach


@attrs.frozen(eq=False)
class WorkerStart:
    """A Reader's initializer. It makes a process look like one of the framework's workers."""

    framework: Framework
    dataset: Any
    worker_init_fn: InitFunction | None
    count: int
    default_seed: int
    is_logical: bool

    def __call__(self, number: int, seed: int | None) -> object:
        """Set this process up as worker `number`. There is a `seed` only under `reprodata run`."""
        framework, count = self.framework, self.count
        framework.enter_worker()
        is_stream = framework.is_stream(self.dataset)
        if is_stream:
            # One worker reads the whole of a stream. Were it told of others, it would leave out their shares.
            number, count = 0, 1
        base_seed = self.default_seed if seed is None else seed
        framework.set_worker_info(framework.new_worker_info(number, count, base_seed, self.dataset))
        if seed is not None:
            # A worker_init_fn may work its seeds out from these states.
            for set_seed in (random.seed, np.random.seed, framework.seed):
                internally(set_seed, seed + number)
        result = None if self.worker_init_fn is None else self.worker_init_fn(number)
        if is_stream and not self.is_logical:
            framework.set_worker_info(None)
        return None if seed is None else result


def is_split_by(framework: Framework, dataset: object, worker_init_fn: InitFunction, count: int) -> bool:
    """Return True if `worker_init_fn` sets `dataset` up differently in `count` trial workers, which read nothing."""
    trials = Pipeline(range(count)).map(_Trial(framework, dataset, worker_init_fn, count))
    # If the function raises, the loop will meet the same error.
    with contextlib.suppress(SampleError):
        return len(set(trials.reader(0, workers=count).view(logical_workers=count).epoch(0))) > 1
    return False


@attrs.frozen(eq=False)
class _Trial:
    framework: Framework
    dataset: object
    worker_init_fn: InitFunction
    count: int

    def __call__(self, number: int) -> bytes:
        """Return a digest of all that `worker_init_fn` writes for worker `number`."""
        self.framework.enter_worker()
        self.framework.set_worker_info(self.framework.new_worker_info(number, self.count, 0, self.dataset))
        stores = Stores((self.dataset, self.worker_init_fn))
        self.worker_init_fn(number)
        _Describer(file := io.BytesIO()).dump((stores.changes(), dict(os.environ)))
        return hashlib.sha256(file.getvalue()).digest()


class _Describer(pickle.Pickler):
    """Pickles anything, for comparison only. A file goes by its name and offset, and other resources by their type."""

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        description: list[object] = [type(value).__name__, str(reach.ask(value, "__qualname__"))]
        with contextlib.suppress(Exception):
            if isinstance(value, io.IOBase):
                description += [str(reach.ask(value, "name")), value.tell()]
            elif isinstance(value, Iterator):
                # What it will give cannot be seen, so it is this worker's own.
                description.append(os.getpid())
            elif isinstance(value, types.FunctionType):
                description += [
                    value.__defaults__,
                    *(cell.cell_contents for cell in reach.cells_of(value).values()),
                ]
            elif not isinstance(value, type):
                description += [
                    list(each) if isinstance(each, Iterator) else each for each in value.__reduce_ex__(4)
                ]
        # As the state, the description is pickled after the object itself, and so may refer back to it.
        return tuple, (), description
