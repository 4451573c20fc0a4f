"""One run: fit the instruments, build the loader, read it, and hand back what happened."""

import contextlib
import datetime
import gc
import importlib
import importlib.util
import itertools
import os
import pickle
import random
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from reprodata.audit.job import INSIDE, Job, Needs, Run
from reprodata.audit.probe import draws, frameworks, stored, target, workers, world
from reprodata.audit.probe.batches import Epoch
from reprodata.audit.probe.trace import Trace, is_user, user_globals
from reprodata.errors import UsageError

_END = object()
# Most runs would import these again.
_COMMON = ("numpy.ma", "concurrent.futures.thread", "multiprocessing.pool", "multiprocessing.synchronize")


def preload(modules: Iterable[str], environ: dict[str, str]) -> None:
    os.environ.update(environ)
    for name in (*modules, *_COMMON):
        with contextlib.suppress(Exception):  # The target's own import will report it.
            importlib.import_module(name)
    gc.freeze()  # Searches for generators need not look through the frameworks.


def instrument(job: Job, spawned: bool = False) -> Trace:
    trace = Trace(job, spawned)
    with trace.quiet():
        watcher = draws.Draws(trace)
        watcher.install()
        frameworks.install(watcher)
    world.install(trace)
    workers.install(trace)
    return trace


def end_tree(pid: int) -> None:
    """Windows has no process groups, and finds a process's children only while it lives."""
    subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)


def main(job: Job) -> NoReturn:
    log = os.open(job.folder / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ[INSIDE] = str(job.folder)
    sys.argv[1:], sys.path[:] = [], job.path
    preload(job.preload, job.environ)
    reading = _Reading(job)
    try:
        reading.finish(reading.run())
    except BaseException as error:
        reading.finish(reading.explain(error))


class _Reading:
    def __init__(self, job: Job) -> None:
        self.job, self.conditions = job, job.conditions
        self.trace = instrument(job)
        self.result = Run()
        self.stage = "starting"
        self._stages = (job.folder / "stage").open("w", buffering=1)
        self._finishing = threading.Lock()
        self._abandoned: list[object] = []
        threading.excepthook = self._thread_failed
        sys.addaudithook(self._notice_framework)

    def finish(self, result: Run | Needs | str) -> NoReturn:
        """Leave at once. The keeper ends the workers, which stock loaders cannot always do themselves."""
        if not self.trace.forked:
            self._finishing.acquire()
            (self.job.folder / "draft").write_bytes(pickle.dumps(result))
            (self.job.folder / "draft").replace(self.job.folder / "result")
            if sys.platform == "win32":
                end_tree(os.getpid())
        os._exit(0)

    def explain(self, error: BaseException) -> str:
        if isinstance(error, target.TargetError):
            return str(error)
        lines = [line for line in traceback.extract_tb(error.__traceback__) if is_user(line.filename)]
        if isinstance(error, UsageError) and not lines:
            return f"while {self.stage}: {error}"
        at = f" at {lines[-1].filename}:{lines[-1].lineno}" if lines else ""
        text = [line for line in str(error).splitlines() if line.strip()]
        # Frameworks put a worker's whole traceback into the message.
        said = next((line for line in reversed(text) if "Error: " in line), text[0] if text else "")
        return f"the target raised {type(error).__name__}{at} while {self.stage}: {said.strip()}"

    def _thread_failed(self, failure: Any) -> None:
        # Stock loaders hang on such an error, or replace it with one of their own.
        if not self.trace.forked and any(
            is_user(line.filename) for line in traceback.extract_tb(failure.exc_traceback)
        ):
            self.finish(self.explain(failure.exc_value))

    def _notice_framework(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "import" and not self.trace.forked:
            name = arguments[0].partition(".")[0]
            if name in frameworks.NAMES and name not in self.job.preload and importlib.util.find_spec(name):
                self.finish(Needs(name, {key: value for key, value in os.environ.items() if key != INSIDE}))

    def _enter(self, stage: str) -> None:
        self.stage = stage
        print(stage, file=self._stages)

    def run(self) -> Run:
        self._enter("being imported")
        thing = target.load(self.job.target)
        self._enter("building the loader")
        self.trace.building = True
        loader, self.result.arguments = target.build(thing, self.conditions, self.trace)
        self.trace.building = False
        self.result.traits = _traits(loader)
        if self.conditions.poke:
            stored.poke(loader, self.conditions.poke)
        if self.conditions.plan in ("forward", "backward", "twice"):
            self._read_by_index(loader)
        else:
            self._read_epochs(loader)
        return self.result

    def _read_epochs(self, loader: Any) -> None:
        plan, result = self.conditions.plan, self.result
        count = 1 if "spent once" in result.traits else self.conditions.epochs or self.job.epochs
        snapshot = stored.Snapshot(loader) if self.conditions.watch else None
        rewind = self._rewinder(plan in ("rewind", "break"))
        first = None
        for number in range(count):
            if plan == "resume" and number == 0:
                result.epochs.append([])
                continue
            self._enter(f"starting epoch {number}")
            self.trace.epoch = number
            rewind()
            self._disturb()
            if "set_epoch" in result.traits:
                loader.set_epoch(number)
            limit = 3 if plan == "break" and number == 0 else self.job.batches
            epoch = self._read(number, target.iterate(loader), limit)
            first = first or epoch
            if snapshot is not None and number == 0:
                result.changes = snapshot.changes()
        if snapshot is not None and first is not None:
            result.overwritten_later = first.overwritten()

    def _read_by_index(self, loader: Any) -> None:
        inner = frameworks.source(loader)
        dataset = loader if inner is None else inner
        self.trace.epoch = 0
        if "indexed" not in self.result.traits:
            self._read(0, target.iterate(dataset), self.job.batches)
            return
        # A stock loader fixes the order in which its dataset's own generator is used.
        rewind = self._rewinder(True, held=inner is not None)
        indices = range(min(len(dataset), self.job.batches))
        order = -1 if self.conditions.plan == "backward" else 1
        if self.conditions.plan == "twice":
            for index in indices[: len(indices) // 2]:
                dataset[index]
        self._read(0, (rewind() or dataset[index] for index in indices[::order]), len(indices))
        self.result.epochs[0] = self.result.epochs[0][::order]

    def _read(self, number: int, batches: Iterator[Any], limit: int) -> Epoch:
        epoch = Epoch(number, self.job.folder.parent)
        for step in itertools.count():
            if step == limit:
                self.result.complete &= number > 0
                if "mindspore" in self.result.traits:
                    self._abandoned.append(batches)  # MindSpore takes seconds to drop an iterator.
                break
            self._enter(f"reading epoch {number}, step {step}")
            if (batch := next(batches, _END)) is _END:
                break
            epoch.add(batch)
            self._disturb()
        self.result.epochs.append(epoch.batches)
        if self.conditions.watch:
            self.result.overwritten += epoch.overwritten()
        return epoch

    def _rewinder(self, wanted: bool, held: bool = True) -> Any:
        if not wanted:
            return lambda: None
        with self.trace.quiet():
            restore = draws.rewinder(held)

        def rewind() -> None:
            with self.trace.quiet():
                restore()
                frameworks.rewind()

        return rewind

    def _disturb(self) -> None:
        if self.conditions.disturb:
            with self.trace.quiet():
                np.random.random(3)
                random.getrandbits(96)
                frameworks.draw()


def _traits(loader: Any) -> set[str]:
    inner = frameworks.source(loader)
    calendars = (datetime, datetime.datetime, datetime.date)
    traits = {
        "spent once": target.is_spent_once(loader),
        "set_epoch": callable(getattr(loader, "set_epoch", None)),
        "indexed": target.is_sequence(loader if inner is None else inner),
        "stock": inner is not None,
        "mindspore": frameworks.is_mindspore(loader),
        "calendar": any(
            value is kind for space in user_globals() for value in space.values() for kind in calendars
        ),
    }
    return {name for name, present in traits.items() if present} | frameworks.hidden_draws(loader)
