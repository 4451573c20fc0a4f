"""Follow a script's loops over its loaders: digest the batches, and stop the script once it has shown enough.

The script decides what is read and when, so nothing here cuts a loop short or starts one. It may have several loaders,
peek at a batch before it trains, or evaluate first. So only loops in which it trains count towards the bounds. Epoch n
of the result has the n-th loop of each loader, side by side.

The invariant: where a trial stops depends on what the script did, and never on how long that took.
"""

import contextlib
import itertools
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import attrs

from reprodata import digest, nested, registry
from reprodata.audit.messages import Batch, Failure, LoaderUse, Script, TrialResult
from reprodata.audit.probe import preloading, reading
from reprodata.audit.probe.batches import EpochDigests
from reprodata.audit.probe.process import TrialProcess
from reprodata.audit.probe.trace import is_user
from reprodata.audit.script.probe import splits
from reprodata.audit.script.probe.model import Model
from reprodata.errors import UsageError
from reprodata.launch import frames, session
from reprodata.patching.callers import module_of, stack

_END = object()
# How many batches beyond the bounds a script may read before it has to start training.
_WITHOUT_TRAINING = 200
_LOADERS = tuple(module for each in registry.facts().values() for module in each.loader_modules)
_NO_LOADER = (
    "the script read no batch from a loader of a framework's or of reprodata's. If it starts other processes "
    "that train, audit what they run. For another kind of loader, audit a function that builds it: file.py:name."
)


@attrs.define
class _ScriptLoop:
    """One pass over a loader."""

    epoch: EpochDigests
    trained: bool = False
    ended: bool = False


class Loops:
    """Follows the script's loops. Each framework's `audit.py` reports its loaders and its model here."""

    def __init__(self, process: TrialProcess, script: Script) -> None:
        self.process, self.script, self.trace = process, script, process.trace
        self.conditions = process.spec.conditions
        self.result = TrialResult()
        self.model = Model(self.result.training)
        # The recorded loops, keyed by the loader's name.
        self._loops: dict[str, list[_ScriptLoop]] = {}
        # The framework's loader that was opened last.
        self._stock: Any = None
        # The name of the loader that `result.traits` describes.
        self._described: str | None = None
        self._installed = set(script.installed)
        self._epoch = self._unrecorded = 0
        self._numbers = itertools.count(1)
        # The number that the next loop will get, if a loader has been opened for it.
        self._opened: int | None = None
        self._numbers_of: dict[str, set[int]] = defaultdict(set)
        self.trace.between_batches = self.trace.building = True

    @property
    def has_read(self) -> bool:
        return any(loop.epoch.batches for loops in self._loops.values() for loop in loops)

    def note_suite(self, source: object = None) -> None:
        """Count as the user's code an installed package that is making a loader, or that defines its `source`."""
        modules = map(module_of, stack())
        maker = next((module for module in modules if not _is_library(module)), "")
        self._installed.update(filter(None, map(_folder_of, (maker, type(source).__module__))))

    def made(self, kind: str, workers: int, where: str | None) -> None:
        """Log that the line `where` has made a loader, or a stage of one, with this many workers."""
        self.result.training.workers.add(workers)
        self.trace.log("made", where, state=kind)
        self.trace.log("parameter", where, state="workers")

    @contextlib.contextmanager
    def opening(self, stock: Any) -> Iterator[None]:
        """Surround the code in which the framework's loader `stock` starts its workers."""
        if self.conditions.plan != "epochs" and self.trace.between_batches and not self.trace.worker():
            self._hand_over(stock)
        self._stock = stock
        if self.trace.between_batches and not self.trace.worker():
            self._opened = next(self._numbers)
            if self.conditions.rank is not None:
                for path, items in splits.collections_in(stock).items():
                    self.result.training.collections[self._opened, path] = items
        with self._reading(self._opened or self.trace.loop):
            yield

    def _hand_over(self, stock: Any) -> None:
        """Read `stock` by the trial's plan and finish. When a plan reads by index, the script is only a factory."""
        self.trace.between_batches = False
        self.process.finish(reading.Reading(self.process, stock, {}).run())

    @contextlib.contextmanager
    def _reading(self, number: int) -> Iterator[None]:
        if self.trace.forked or not self.trace.between_batches:
            yield
            return
        self.trace.loop = number
        self.trace.epoch, self.trace.between_batches = self._epoch, bool(self.trace.worker())
        try:
            yield
        finally:
            self.trace.between_batches = True

    def _is_inner(self) -> bool:
        """Return True if another loader is running this code."""
        modules = map(module_of, stack())
        is_waiting = not self.trace.between_batches and not self.trace.worker()
        return (
            self.trace.forked
            or is_waiting
            or frames.in_reader()
            or any(module.startswith(_LOADERS) for module in modules)
        )

    def watch(self, origin: frames.Origin, batches: Iterable[Any]) -> Iterable[Any]:
        """Return what the script should get in place of `batches`, one epoch of the loader made at `origin`."""
        # Scripts make a loader anew for each epoch, so it is known by the lines that make it.
        name = " ".join(f"{code.co_name}:{line}" for code, line in origin.site)
        return batches if self._is_inner() else self._follow(name, batches)

    def _begin(self, name: str) -> _ScriptLoop | None:
        """Start recording a loop over the named loader. Return None if enough of its loops have been recorded."""
        loops = self._loops.setdefault(name, [])
        if loops and not loops[-1].trained and not loops[-1].ended:
            # The previous loop was only a peek at a batch.
            loops.pop()
        if self._stock is not None and self.script.loader in (None, name) and self._described != name:
            self.result.traits, self._described = reading.traits_of(self._stock), name
        if len(loops) < self.process.spec.epochs:
            loops.append(_ScriptLoop(EpochDigests(len(loops), self.process.spec.folder.parent)))
            return loops[-1]
        if any(loop.trained for loop in loops):
            self.stop("at the bound of --epochs")
        return None

    def _follow(self, name: str, batches: Iterable[Any]) -> Iterator[Any]:
        loop = self._begin(name)
        number = len(self._loops[name]) - 1
        serial, self._opened = self._opened or next(self._numbers), None
        self._numbers_of[name].add(serial)
        # One rank cannot train without the others, so its loader is read to the bound at once.
        alone = self.conditions.rank is not None and name == self.script.loader
        with self._reading(serial):
            iterator = iter(batches)
        for step in itertools.count():
            recorded = loop if step < self.process.spec.batches else None
            self.process.enter(f"reading epoch {number}, step {step}")
            with self._reading(serial):
                batch = next(iterator, _END)
            if batch is _END:
                break
            if recorded is None:
                self._unrecorded += 1
                if alone or (loop and loop.trained) or self._unrecorded > _WITHOUT_TRAINING:
                    self.stop("at the bound of --batches")
                yield batch
                continue
            recorded.epoch.add(_digestible(batch))
            if not alone:
                yield from self._yield_to_script(batch, recorded, number, step)
        if loop is not None:
            loop.ended = True
            if loop.trained or name == self.script.loader:
                self._epoch = number + 1
            if alone or self._has_all_epochs():
                self.stop("at the bound of --epochs")

    def _has_all_epochs(self) -> bool:
        """Return True if the script has trained for enough epochs, and evaluated after the last as after the others."""
        evaluations = [loops for loops in self._loops.values() if not any(loop.trained for loop in loops)]
        bound = self.process.spec.epochs
        done = [loops for loops in self._loops.values() if len(loops) == bound and loops[-1].ended]
        return any(loops[-1].trained for loops in done) and all(
            len(loops) == bound or not loops[0].ended for loops in evaluations
        )

    def _yield_to_script(self, batch: Any, loop: _ScriptLoop, number: int, step: int) -> Iterator[Any]:
        """Yield one batch, and record whether the script took a training step with it."""
        self.process.enter(f"training on epoch {number}, step {step}")
        self.trace.has_batch, self.trace.building = True, False
        # An evaluation inside the training loop must not be credited with the step before it.
        self.model.after_step()
        before = len(self.result.training.steps)
        self.model.before_step(number, step)
        try:
            yield batch
        # This also runs when the script leaves its loop.
        finally:
            self.model.after_step()
            loop.trained |= len(self.result.training.steps) > before

    def stop(self, reason: str) -> NoReturn:
        """End the trial with what it has seen."""
        if not self.has_read:
            self.process.finish(Failure(_NO_LOADER))
        self.model.after_step()
        read = {name: loops for name, loops in self._loops.items() if loops and loops[0].epoch.batches}
        trained = (name for name, loops in read.items() if any(loop.trained for loop in loops))
        main = self.script.loader if self.script.loader in read else next(trained, next(iter(read)))
        others = [name for name in read if name != main]
        prefixes = {main: ""} | {name: f"loader {number} " for number, name in enumerate(others, 2)}
        result = self.result
        for number in range(len(read[main])):
            by_prefix = {
                prefixes[name]: each[number].epoch.batches for name, each in read.items() if each[number:]
            }
            result.epochs.append(_side_by_side(by_prefix))
        for name, loops in read.items():
            passes = [_side_by_side({prefixes[name]: loop.epoch.batches}) for loop in loops]
            is_trained = any(loop.trained for loop in loops)
            result.training.loaders[name] = LoaderUse(passes, self._numbers_of[name], is_trained)
        result.complete = read[main][0].ended
        result.training.stopped = reason
        result.training.gaps = list(running.gaps if (running := session.current()) else ())
        self.process.succeed(
            result, attrs.evolve(self.script, installed=tuple(sorted(self._installed)), loader=main)
        )


def _side_by_side(epochs: dict[str, list[Batch]]) -> list[Batch]:
    """Merge epochs into one that has the fields of all. Each key of `epochs` is a prefix for its fields' names."""
    merged: list[Batch] = [{} for _ in range(max(map(len, epochs.values())))]
    for prefix, batches in epochs.items():
        for together, batch in zip(merged, batches, strict=False):
            for name, field in batch.items():
                together[(prefix + name).strip()] = attrs.evolve(
                    field, column=(prefix + field.column).strip()
                )
    return merged


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    is_basic = package in ("reprodata", "numpy") or package in sys.stdlib_module_names
    return is_basic or preloading.is_known_library(package)


def _folder_of(module: str) -> str | None:
    """Return the path of the installed package that has this module. Return None for the user's code and libraries."""
    package = sys.modules.get(module.partition(".")[0])
    file: str | None = getattr(package, "__file__", None)
    if file is None or _is_library(module) or is_user(file):
        return None
    return os.path.dirname(file) + os.sep if hasattr(package, "__path__") else file


def _digestible(value: Any) -> Any:
    """`value`, with the fields of each object that only an address would identify in place of that object."""
    try:
        digest.fields(value)
    except UsageError:
        if nested.is_container(value):
            return nested.rebuild(value, [_digestible(member) for member in nested.members(value)])
        return {name: field.array for name, field in digest.fields(value, open_objects=True).items()}
    return value
