"""Carry out the audit of a script: the data, the weights, the computation, and then `reprodata run`."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from reprodata import registry
from reprodata.audit import engine
from reprodata.audit.conclusions import ADVICE, conclude
from reprodata.audit.engine import CheckMethod
from reprodata.audit.isolation import Isolation
from reprodata.audit.messages import Script, TrialSpec
from reprodata.audit.report import Finding, ScriptReport
from reprodata.audit.runner import TrialError, TrialRunner
from reprodata.audit.script import cure, data, splits, training
from reprodata.audit.script.trials import ScriptTrials
from reprodata.audit.trials import Skip
from reprodata.errors import UsageError
from reprodata.launch import command

BATCHES, TIMEOUT = 10, 120.0
# A framework that has probed for such a device during its import cannot use it in a fork.
_ACCELERATORS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd", "/dev/davinci_manager", "/dev/xpuctrl")

Run = Callable[[ScriptTrials], Finding | None]


def _method(name: str, run: Run | None = None, summary: str = "") -> CheckMethod[ScriptTrials]:
    """Return the loader audit's check of this name, with `run` and `summary` in place of its own if they are given.

    The check is skipped if a trial fails, since a script need not work under every set of conditions.
    """
    factory = engine.CHECKS.get(name)

    def tolerant(trials: ScriptTrials) -> Finding | None:
        try:
            return (run or engine.CHECKS[name].run)(trials)
        except TrialError as error:
            raise Skip(str(error).splitlines()[0]) from None

    return CheckMethod(tolerant, summary or (factory.summary if factory else ""))


def _for_training(run: Run) -> Run:
    """Hide the evaluation loaders from a check that expects draws to vary, since theirs need not."""
    return lambda trials: run(trials.of_training())


CHECKS = {name: _method(name) for name in engine.CHECKS} | {
    "unseeded": _method("unseeded", data.unseeded),
    "duplicate-draws": _method("duplicate-draws", _for_training(data.duplicate_draws)),
    "shared-global": _method(
        "shared-global", data.shared_global, "reruns, with the loader's threads delayed"
    ),
    "worker-count": _method("worker-count", data.worker_count, "the fewest workers, and 2"),
    "same-every-epoch": _method("same-every-epoch", _for_training(data.same_every_epoch)),
    "seed-ignored": _method("seed-ignored", _for_training(data.seed_ignored), "the next --seed"),
    "same-across-ranks": _method("same-across-ranks", _for_training(data.same_across_ranks)),
    "source-mutated": _method("source-mutated", data.source_mutated, "samples read a second time"),
    "history": _method("history", data.history, "another access order"),
    "rank-split": _method("rank-split", splits.rank_split, "the datasets of ranks 0 and 1"),
    "weights": _method("weights", training.weights, "the parameters before the first step"),
    "computation": _method("computation", training.computation, "the loss and the parameters at each step"),
}
_OF_SCRIPTS = ("rank-split", "weights", "computation")


def validate(name: str, module: bool) -> None:
    """Raise a UsageError unless `name` is a Python script, or with `module` a module, that trains by itself."""
    if registry.is_launcher(name):
        raise UsageError(
            f"{name} only starts ranks. Audit the script that it runs: the audit varies the rank."
        )
    if command.of(name, (), module=module)[0] != sys.executable and not _has_python_shebang(name):
        raise UsageError(f"{name} is not a Python script. Audit the one that it runs.")
    if not module and not os.path.isfile(name):
        raise UsageError(f"{name} is not a file. Name the script, or pass -m for a module.")


def _has_python_shebang(name: str) -> bool:
    if not os.path.isfile(name):
        return False
    with open(name, "rb") as file:
        return b"python" in file.readline(200)


def audit(
    name: str,
    arguments: Sequence[str],
    module: bool,
    batches: int,
    epochs: int,
    timeout: float,
    isolation: Isolation,
    starting: Callable[[str], None] = lambda name: None,
) -> ScriptReport:
    """Audit a script that `validate` has accepted. `starting` is called with the name of each check."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="reprodata-audit-")))
        script = Script(name, tuple(arguments), module, time.time())
        runner = stack.enter_context(contextlib.closing(TrialRunner()))
        home = os.getcwd() if module else os.path.dirname(os.path.realpath(name))
        fork = engine.FORK and not any(map(os.path.exists, _ACCELERATORS))
        spec = TrialSpec(
            script, [home, *sys.path[1:]], batches, epochs, timeout, folder, fork, isolation.view(folder)
        )
        trials = ScriptTrials(spec, runner)
        checks = engine.examine(trials, CHECKS, starting)
        starting("reprodata run")
        tried = cure.attempt(trials)
        findings = (*conclude(trials), *(trials.found[each] for each in _OF_SCRIPTS if each in trials.found))
        read = sum(map(len, trials.base.epochs))
        stopped = f"after {read} {'batch' if read == 1 else 'batches'}, {trials.base.training.stopped}"
        ordered = tuple(checks[each] for each in (*ADVICE, *_OF_SCRIPTS))
        return ScriptReport(findings, ordered, tried, runner.runs, stopped)
