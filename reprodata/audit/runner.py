"""Start supervisors, and have them carry out trials.

A trial needs a fresh process, and the hash seed can only be set as Python starts. So there is one supervisor for each
hash seed and process number, which starts the trials that have those. Orders go down its standard input, one line
each. A trial's spec, result, events and output are files in the trial's folder, which outlast a crash.

The invariant: trials never overlap, since a target may write to fixed paths. Supervisors may start up side by side.
"""

import contextlib
import errno
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

from reprodata.audit.messages import Event, Failure, Import, Outcome, Preload, Script, TrialResult, TrialSpec
from reprodata.errors import UsageError

# Without this, albumentations asks PyPI for its latest version in each process.
_QUIET = {"NO_ALBUMENTATIONS_UPDATE": "1"}
_LAST_LINES = 15
_SUPERVISOR = "reprodata.audit.supervisor"
# The supervisor imports numpy, which starts threads. After that it could not prepare for private views.
_PREPARED = ("reprodata.launch.private_view", _SUPERVISOR)
# The errors of a write that a private view cannot take.
_VIEW_ERRORS = (errno.EROFS, errno.EXDEV, errno.EBUSY, errno.EOVERFLOW)


class TrialError(UsageError):
    """The target could not be read to the end."""


class TrialRunner:
    """Carries out one trial at a time. Close it to end its supervisors."""

    def __init__(self) -> None:
        self._supervisors: dict[tuple[int, int, bool], subprocess.Popen[str]] = {}
        # The modules that its supervisors have imported.
        self.loaded: tuple[Import, ...] = ()
        self.runs = 0
        self._busy: subprocess.Popen[str] | None = None

    def prepare(self, spec: TrialSpec) -> None:
        """Have the trial's supervisor do its imports in the background."""
        self._send(spec, None)

    def run(self, spec: TrialSpec) -> TrialResult | Preload:
        """Run one trial and wait for it. Raise a TrialError if its target raises, hangs or dies."""
        self.runs += 1
        spec.folder.mkdir()
        (spec.folder / "spec").write_bytes(pickle.dumps(spec))
        supervisor = self._busy = self._send(spec, str(spec.folder))
        assert supervisor.stdout is not None
        ending = supervisor.stdout.readline().strip()
        self._busy = None
        if not (spec.folder / "outcome").exists():
            raise TrialError(_with_context(spec, _explain(spec, ending)))
        outcome: Outcome = pickle.loads((spec.folder / "outcome").read_bytes())
        if isinstance(outcome, Failure):
            raise TrialError(_with_context(spec, outcome.message))
        if isinstance(outcome, TrialResult):
            outcome.events = [Event(*json.loads(line)) for line in _lines(spec.folder / "events")]
        return outcome

    def _send(self, spec: TrialSpec, folder: str | None) -> "subprocess.Popen[str]":
        """Give an order to the trial's supervisor, which is started if need be. With no `folder`, it only imports."""
        forks_views = spec.fork and spec.view is not None
        key = spec.conditions.hash_seed, spec.conditions.process, forks_views
        if key not in self._supervisors:
            self._supervisors[key] = subprocess.Popen(
                [sys.executable, "-m", *(_PREPARED if forks_views else [_SUPERVISOR])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                env={**_QUIET, **os.environ, "PYTHONHASHSEED": str(spec.conditions.hash_seed)},
                # Ctrl-C must leave it alive to clean up.
                start_new_session=True,
            )
        supervisor = self._supervisors[key]
        assert supervisor.stdin is not None
        self.loaded = spec.preload
        # A dead supervisor shows when its answer is read.
        with contextlib.suppress(OSError):
            print(json.dumps([spec.preload if spec.fork else (), folder]), file=supervisor.stdin, flush=True)
        return supervisor

    def close(self) -> None:
        while self._supervisors:
            _, supervisor = self._supervisors.popitem()
            # The busy one stops its trial when its input closes. Idle ones may be deep in an import.
            with contextlib.suppress(OSError), supervisor:
                assert supervisor.stdin is not None
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    supervisor.stdin.close()
                    supervisor.wait(10 if supervisor is self._busy else 0)
                supervisor.kill()


def _explain(spec: TrialSpec, ending: str) -> str:
    """Say why a trial left no outcome. `ending` is the supervisor's answer: an exit status, or "timeout"."""
    stage = "".join(_lines(spec.folder / "stage")[-1:]) or "starting"
    is_script = isinstance(spec.target, Script)
    noun = "script" if is_script else "target"
    if ending == "timeout":
        return (
            f"the {noun} hung: after {spec.timeout:g} s it was still {stage}. If it is only slow, raise "
            "--timeout or lower --batches."
        )
    last = [] if is_script else _lines(spec.folder / "log")[-1:]
    printed = "".join(f" It last printed: {line[:300]}" for line in last)
    return f"the {noun}'s process ended (status {ending or 'unknown'}) while {stage}.{printed}"


def _with_context(spec: TrialSpec, message: str) -> str:
    """Add the end of a failed trial's output to `message`, and the fix if the private view may be the cause."""
    output = _end_of_output(spec)
    if spec.view is not None and any(os.strerror(number) in message + output for number in _VIEW_ERRORS):
        message += (
            " The audit's private view of the files may be the cause. Pass --writable with the path, or let the "
            "writes be real with --in-place."
        )
    return message + output


def _end_of_output(spec: TrialSpec) -> str:
    """Return the last lines that a script printed, including an unfinished one."""
    log = spec.folder / "log"
    if not isinstance(spec.target, Script) or not log.exists():
        return ""
    lines = [line for line in log.read_text("utf-8", "replace").splitlines() if line.strip()]
    shown = "".join(f"\n    {line[:300]}" for line in lines[-_LAST_LINES:])
    return f"\nThe end of its output:{shown}" if shown else "\nIt printed nothing."


def _lines(path: Path) -> list[str]:
    """Return a file's complete lines. Its writers may have been killed in the middle of one."""
    text = path.read_text("utf-8", "replace") if path.exists() else ""
    return [line for line in text.split("\n")[:-1] if line.strip()]
