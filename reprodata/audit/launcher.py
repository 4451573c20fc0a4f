"""Start keepers, and have them carry out runs one at a time."""

import contextlib
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

from reprodata.audit.job import Event, Job, Needs, Run
from reprodata.errors import UsageError


class RunError(UsageError):
    """The target could not be read to the end."""


class Launcher:
    """Runs never overlap, since a target may write to fixed paths. Keepers may start up side by side."""

    def __init__(self) -> None:
        self._keepers: dict[tuple[int, int], subprocess.Popen[str]] = {}
        self.loaded: tuple[str, ...] = ()  # the frameworks that its keepers have imported
        self._busy: subprocess.Popen[str] | None = None

    def prepare(self, job: Job) -> None:
        """Have the job's keeper load the frameworks in the background."""
        self._send(job, None)

    def run(self, job: Job) -> Run | Needs:
        job.folder.mkdir()
        (job.folder / "job").write_bytes(pickle.dumps(job))
        keeper = self._busy = self._send(job, str(job.folder))
        assert keeper.stdout is not None
        ending = keeper.stdout.readline().strip()
        self._busy = None
        events = [Event(*json.loads(line)) for line in _lines(job.folder / "events")]
        with contextlib.suppress(FileNotFoundError):
            result: Run | Needs | str = pickle.loads((job.folder / "result").read_bytes())
            if isinstance(result, str):
                raise RunError(result)
            if isinstance(result, Run):
                result.events = events
            return result
        stage = "".join(_lines(job.folder / "stage")[-1:]) or "starting"
        if ending == "timeout":
            raise RunError(
                f"the target hung: after {job.timeout:g} s it was still {stage}. If it is only slow, raise "
                "--timeout or lower --batches."
            )
        printed = "".join(f" It last printed: {line[:300]}" for line in _lines(job.folder / "log")[-1:])
        raise RunError(f"the target's process ended (status {ending or 'unknown'}) while {stage}.{printed}")

    def _send(self, job: Job, folder: str | None) -> "subprocess.Popen[str]":
        key = job.conditions.hash_seed, job.conditions.process
        if key not in self._keepers:
            self._keepers[key] = subprocess.Popen(
                [sys.executable, "-m", "reprodata.audit.keeper"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                env={**os.environ, "PYTHONHASHSEED": str(key[0])},
                start_new_session=True,  # Ctrl-C must leave it alive to clean up.
            )
        keeper = self._keepers[key]
        assert keeper.stdin is not None
        self.loaded = job.preload
        order = [job.preload, job.environ, folder] if job.fork else [(), {}, folder]
        with contextlib.suppress(OSError):  # A dead keeper shows when its answer is read.
            print(json.dumps(order), file=keeper.stdin, flush=True)
        return keeper

    def close(self) -> None:
        while self._keepers:
            _, keeper = self._keepers.popitem()
            # The busy one stops its run when its input closes. Idle ones may be deep in an import.
            with contextlib.suppress(OSError), keeper:
                assert keeper.stdin is not None
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    keeper.stdin.close()
                    keeper.wait(10 if keeper is self._busy else 0)
                keeper.kill()


def _lines(path: Path) -> list[str]:
    """The file's whole lines: its writers may have been killed."""
    text = path.read_text("utf-8", "replace") if path.exists() else ""
    return [line for line in text.split("\n")[:-1] if line.strip()]
