"""A process that starts runs and sees to it that nothing of theirs survives.

It never touches the target. It loads the frameworks once, so that each forked run is spared the import.
When its standard input closes, however the audit ended, it stops the current run and leaves.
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

from reprodata.audit.job import INSIDE, Job
from reprodata.audit.probe import run

_PR_SET_CHILD_SUBREAPER = 36


def _job(folder: str) -> Job:
    job: Job = pickle.loads(Path(folder, "job").read_bytes())
    return job


def _serve() -> None:
    orders, answers = os.fdopen(os.dup(0), "rb", buffering=0), os.fdopen(os.dup(1), "w")
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, 0)
    os.dup2(null, 1)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # A run's orphans become ours.
    for line in orders:
        modules, environ, folder = json.loads(line)
        run.preload(modules, environ)
        if folder is not None:
            job = _job(folder)
            pid, poll = _start(job, (orders.fileno(), answers.fileno()))
            try:
                ending = _wait(poll, job.timeout, orders.fileno())
            finally:
                _stop(pid, poll)
            print(ending, file=answers, flush=True)


def _start(job: Job, private: tuple[int, int]) -> tuple[int, Callable[[], int | None]]:
    if not job.fork:
        command = [sys.executable, "-m", "reprodata.audit.keeper", str(job.folder)]
        process = subprocess.Popen(command, start_new_session=True)
        return process.pid, process.poll
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            for descriptor in private:
                os.close(descriptor)
            run.main(job)
        finally:
            os._exit(1)

    def poll() -> int | None:
        with contextlib.suppress(ChildProcessError):
            done, status = os.waitpid(pid, os.WNOHANG)
            return os.waitstatus_to_exitcode(status) if done else None
        return 0

    return pid, poll


def _wait(poll: Callable[[], int | None], timeout: float, orders: int) -> str:
    deadline = time.monotonic() + timeout
    while (status := poll()) is None:
        if time.monotonic() > deadline:
            return "timeout"
        if sys.platform == "win32":
            time.sleep(0.01)
        elif select.select([orders], [], [], 0.002)[0]:
            return "abandoned"
    return str(status)


def _stop(pid: int, poll: Callable[[], int | None]) -> None:
    if sys.platform == "win32":
        if poll() is None:
            run.end_tree(pid)
        return
    # SIGTERM comes first, so that resource trackers can free shared memory.
    for kill, patience in ((signal.SIGTERM, 0.25), (signal.SIGKILL, 5)):
        deadline = time.monotonic() + patience
        with contextlib.suppress(ProcessLookupError, PermissionError):
            while time.monotonic() < deadline:
                poll()
                _reap()
                os.killpg(pid, kill)
                time.sleep(0.002)
    # These left the run's process group.
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    while children.exists() and (strays := children.read_text().split()):
        for stray in map(int, strays):
            os.kill(stray, signal.SIGKILL)
            os.waitpid(stray, 0)


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


if __name__ == "__main__":
    if sys.argv[1:]:
        run.main(_job(sys.argv[1]))
    _serve()
    os._exit(0)  # Frameworks are slow to shut down.
elif __name__ == "__mp_main__":
    # A worker that the target spawned imports this module as its main script.
    run.instrument(_job(os.environ[INSIDE]), spawned=True)
