"""A process that starts trials, and makes sure that none of their processes outlives them.

A target may hang, start workers of its own, or be running when the audit is killed. So each trial is a process group
below a supervisor, which has a session of its own and on Linux adopts the trial's orphans. The supervisor never
touches the target. It does the slow imports once, so that each forked trial is spared that. It sees the real files,
and each trial starts in a fresh private view.

The invariant: when it answers an order, no process of that trial is left. When its standard input closes, however the
audit ended, it stops the current trial and leaves.
"""

import contextlib
import ctypes
import json
import os
import pickle
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

from reprodata import registry
from reprodata.audit.messages import TRIAL_FOLDER, Import, Script, TrialSpec
from reprodata.audit.probe import preloading, process, reading
from reprodata.audit.script.probe import running

_PR_SET_CHILD_SUBREAPER = 36


class _Running(NamedTuple):
    # It is also the id of the trial's process group.
    pid: int
    # Returns the trial's exit status, or None while it runs.
    poll: Callable[[], int | None]


def _spec_in(folder: str) -> TrialSpec:
    spec: TrialSpec = pickle.loads(Path(folder, "spec").read_bytes())
    return spec


def _run_trial(spec: TrialSpec) -> NoReturn:
    trial = process.TrialProcess(spec)
    try:
        if isinstance(spec.target, Script):
            running.run_script(trial, spec.target)
        trial.succeed(reading.read_factory(trial))
    except BaseException as error:
        trial.fail(error)


def _serve() -> None:
    """Carry out the orders on standard input, and answer each trial with how it ended."""
    orders, answers = os.fdopen(os.dup(0), "rb", buffering=0), os.fdopen(os.dup(1), "w")
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    if sys.platform == "linux":
        # A trial's orphans become ours.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for line in orders:
        imports, folder = json.loads(line)
        preloading.preload(Import(*each) for each in imports)
        if folder is not None:
            spec = _spec_in(folder)
            try:
                trial = _start(spec, (orders.fileno(), answers.fileno()))
            except OSError as error:
                (spec.folder / "log").write_text(f"{error}\n")
                raise
            try:
                ending = _wait(trial, spec.timeout, orders.fileno())
            finally:
                _stop(trial)
            print(ending, file=answers, flush=True)


def _start(spec: TrialSpec, private: tuple[int, int]) -> _Running:
    """Start a trial in a new session. A fork closes the supervisor's `private` file descriptors."""
    if not spec.fork:
        command = [sys.executable, "-m", "reprodata.audit.supervisor", str(spec.folder)]
        started = subprocess.Popen(
            spec.view.command(command) if spec.view else command, start_new_session=True
        )
        return _Running(started.pid, started.poll)
    pid = spec.view.fork() if spec.view else os.fork()
    if pid == 0:
        try:
            os.setsid()
            for descriptor in private:
                os.close(descriptor)
            _run_trial(spec)
        finally:
            os._exit(1)

    def poll() -> int | None:
        with contextlib.suppress(ChildProcessError):
            done, status = os.waitpid(pid, os.WNOHANG)
            return os.waitstatus_to_exitcode(status) if done else None
        return 0

    return _Running(pid, poll)


def _wait(trial: _Running, timeout: float, orders: int) -> str:
    """Wait for a trial, and return its exit status, "timeout", or "abandoned" if the audit has gone."""
    deadline = time.monotonic() + timeout
    while (status := trial.poll()) is None:
        if time.monotonic() > deadline:
            return "timeout"
        if sys.platform == "win32":
            time.sleep(0.01)
        elif select.select([orders], [], [], 0.002)[0]:
            return "abandoned"
    return str(status)


def _stop(trial: _Running) -> None:
    """End a trial's process group, and the processes that have left it."""
    pid, poll = trial
    if sys.platform == "win32":
        if poll() is None:
            process.end_tree(pid)
        return
    # SIGTERM comes first, so that resource trackers can free shared memory.
    for kill, grace in ((signal.SIGTERM, 0.25), (signal.SIGKILL, 5)):
        deadline = time.monotonic() + grace
        with contextlib.suppress(ProcessLookupError, PermissionError):
            while time.monotonic() < deadline:
                poll()
                _reap()
                os.killpg(pid, kill)
                time.sleep(0.002)
    # Our remaining children are those that left the trial's process group.
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    while children.exists() and (strays := children.read_text().split()):
        for stray in map(int, strays):
            os.kill(stray, signal.SIGKILL)
            _tidy_after(os.waitpid(stray, 0)[0])


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            _tidy_after(pid)


def _tidy_after(pid: int) -> None:
    """Remove the batches that a framework's killed worker has left in shared memory."""
    for facts in registry.facts().values():
        if facts.shared_memory:
            for batch in Path("/dev/shm").glob(facts.shared_memory.format(pid=pid)):
                batch.unlink(missing_ok=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        _run_trial(_spec_in(sys.argv[1]))
    _serve()
    # Frameworks are slow to shut down.
    os._exit(0)
elif __name__ == "__mp_main__":
    # A worker that the target spawned imports this module as its main script.
    process.instrument(_spec_in(os.environ[TRIAL_FOLDER]), spawned=True)
