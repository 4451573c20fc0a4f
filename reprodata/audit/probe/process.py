"""A trial's process: install the instruments, record how far the target has got, and hand back the outcome.

The instruments patch the interpreter for good, and stock loaders cannot always stop their own workers. So a trial
never returns or cleans up: it writes its outcome and leaves at once, and its supervisor ends what is left.

The invariant: the first outcome wins, whichever thread has it, and a worker process never writes one.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from typing import NoReturn

from reprodata.atomic import atomic_write
from reprodata.audit.messages import (
    TRIAL_FOLDER,
    Conditions,
    Failure,
    Import,
    Outcome,
    Preload,
    Script,
    TrialResult,
    TrialSpec,
)
from reprodata.audit.probe import draws, frameworks, machine, preloading, sets, workers
from reprodata.audit.probe.target import TargetError
from reprodata.audit.probe.trace import Trace, is_user
from reprodata.errors import UsageError


def instrument(spec: TrialSpec, spawned: bool = False) -> Trace:
    """Put this process under the trial's conditions. `spawned` is True in a worker that the target spawned."""
    trace = Trace(spec, spawned)
    # In a trial of `reprodata run`, the seeding is left to it.
    if not spec.conditions.protect:
        with trace.quiet():
            watcher = draws.Draws(trace)
            watcher.install()
            frameworks.install(watcher)
    # A script may name its folders for the time, and must not meet those of an earlier audit.
    machine.install(trace, spec.target.start_time if isinstance(spec.target, Script) else machine.START)
    workers.install(trace)
    if spec.conditions.sets:
        sets.install(trace)
    return trace


def end_tree(pid: int) -> None:
    """Kill a process and its children on Windows, which has no process groups and finds them only while it lives."""
    subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)


class TrialProcess:
    """The current process as a trial. Creating one redirects its output and installs the instruments."""

    def __init__(self, spec: TrialSpec) -> None:
        log = os.open(spec.folder / "log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.environ[TRIAL_FOLDER] = str(spec.folder)
        sys.argv[1:], sys.path[:] = [], spec.search_path
        preloading.preload(spec.preload)
        self.spec, self.trace = spec, instrument(spec)
        self._stage = "starting"
        self._stages = (spec.folder / "stage").open("w", buffering=1)
        self._finishing = threading.Lock()
        threading.excepthook = self._thread_failed
        self._imports = preloading.Imports(self._needs)
        self._is_first = spec.conditions == Conditions(watch=True)
        if self._is_first:
            self._imports.listen()

    def enter(self, stage: str) -> None:
        """Record what the target is doing now, for the message if it fails or hangs."""
        self._stage = stage
        print(stage, file=self._stages)

    def finish(self, outcome: Outcome) -> NoReturn:
        """Write `outcome`, unless this is a worker process, and exit."""
        if not self.trace.forked:
            self._finishing.acquire()
            with atomic_write(self.spec.folder / "outcome") as file:
                pickle.dump(outcome, file)
            if sys.platform == "win32":
                end_tree(os.getpid())
        os._exit(0)

    def succeed(self, result: TrialResult, script: Script | None = None) -> NoReturn:
        """Finish with `result`, or ask for the first trial to be run again.

        It is run again if preloading would spare later trials some imports, or if `script`, the target as this trial
        has come to know it, has anything new.
        """
        slow = self._imports.done() if self._is_first and self.spec.fork else []
        again = slow or (self._is_first and script not in (None, self.spec.target))
        self.finish(Preload((*self.spec.preload, *slow), script) if again else result)

    def fail(self, error: BaseException) -> NoReturn:
        """Finish with a one-line description of what the target raised."""
        self.finish(Failure(self._explain(error)))

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, TargetError):
            return str(error)
        lines = [line for line in traceback.extract_tb(error.__traceback__) if is_user(line.filename)]
        if isinstance(error, UsageError) and not lines:
            return f"while {self._stage}: {error}"
        at = f" at {lines[-1].filename}:{lines[-1].lineno}" if lines else ""
        text = [line for line in str(error).splitlines() if line.strip()]
        # Frameworks put a worker's whole traceback into the message.
        said = next((line for line in reversed(text) if "Error: " in line), text[0] if text else "")
        noun = "script" if isinstance(self.spec.target, Script) else "target"
        return f"the {noun} raised {type(error).__name__}{at} while {self._stage}: {said.strip()}"

    def _thread_failed(self, failure: threading.ExceptHookArgs) -> None:
        # Stock loaders hang on such an error, or replace it with one of their own.
        users = any(is_user(line.filename) for line in traceback.extract_tb(failure.exc_traceback))
        if users and failure.exc_value is not None and not self.trace.forked:
            self.fail(failure.exc_value)

    def _needs(self, framework: Import) -> None:
        if not self.trace.forked:
            self.finish(Preload((*self.spec.preload, framework)))
