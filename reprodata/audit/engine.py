"""Carry out an audit: run the checks in an order in which each can build on those before it."""

import contextlib
import math
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

import attrs

from reprodata.audit.checks import ranks, reruns, seeding, state
from reprodata.audit.conclusions import ADVICE, conclude
from reprodata.audit.isolation import Isolation
from reprodata.audit.messages import TRIAL_FOLDER, Conditions, TrialSpec
from reprodata.audit.probe.target import is_file
from reprodata.audit.report import Check, Finding, Report
from reprodata.audit.runner import TrialRunner
from reprodata.audit.trials import Skip, Trials
from reprodata.errors import UsageError
from reprodata.execution.remote.pickling import dumps

BATCHES, EPOCHS, TIMEOUT = 64, 2, 60.0
# Elsewhere a fork after a framework's import is impossible or unsafe.
FORK = sys.platform == "linux"

T = TypeVar("T", bound=Trials)


@attrs.frozen
class CheckMethod(Generic[T]):
    """The function that looks for one cause, and a summary of how it does so."""

    run: Callable[[T], Finding | None]
    summary: str


CHECKS = {
    "buffer-reuse": CheckMethod(state.buffer_reuse, "batches on delivery and afterwards"),
    "unseeded": CheckMethod(reruns.unseeded, "fresh processes, other entropy, another time"),
    "duplicate-draws": CheckMethod(seeding.duplicate_draws, "repeats inside one epoch"),
    "arrival-order": CheckMethod(reruns.arrival_order, "workers delayed in turn"),
    "shared-global": CheckMethod(reruns.shared_global, "other draws while reading"),
    "worker-count": CheckMethod(seeding.worker_count, "0, 1 and 2 workers"),
    "same-every-epoch": CheckMethod(seeding.same_every_epoch, "epoch 1 against epoch 0"),
    "seed-ignored": CheckMethod(seeding.seed_ignored, "four seeds, 0 among them"),
    "same-across-ranks": CheckMethod(ranks.same_across_ranks, "rank 1 against rank 0"),
    "source-mutated": CheckMethod(state.source_mutated, "stored data before and after an epoch"),
    "history": CheckMethod(state.history, "another access order, another start"),
    "listing-order": CheckMethod(reruns.listing_order, "listings in other orders"),
    "hash-order": CheckMethod(reruns.hash_order, "other values of PYTHONHASHSEED"),
}


def audit(
    target: object,
    batches: int,
    epochs: int,
    timeout: float,
    isolation: Isolation,
    starting: Callable[[str], None] = lambda name: None,
    runner: TrialRunner | None = None,
) -> Report:
    """Audit a loader or its factory.

    `starting` is called with the name of each check. A `runner` that is passed in is left open for reuse.
    """
    check_bounds(batches, epochs, timeout)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="reprodata-audit-")))
        runner = runner or stack.enter_context(contextlib.closing(TrialRunner()))
        view = isolation.view(folder)
        spec = TrialSpec(
            _portable(target), [os.getcwd(), *sys.path], batches, epochs, timeout, folder, FORK, view
        )
        trials = Trials(spec, runner)
        checks = examine(trials, CHECKS, starting)
        return Report(conclude(trials), tuple(checks[name] for name in ADVICE))


def check_bounds(batches: int, epochs: int, timeout: float) -> None:
    """Raise a UsageError if a bound is not positive, or if this process is itself a trial."""
    if TRIAL_FOLDER in os.environ:
        raise UsageError(
            'the target starts an audit itself. Put that call under `if __name__ == "__main__":`.'
        )
    for name, value in (("batches", batches), ("epochs", epochs)):
        if isinstance(value, bool) or not isinstance(value, int) or value < 1:
            raise UsageError(f"{name} must be a whole number of at least 1, not {value!r}.")
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}.")


def _portable(target: object) -> str | bytes:
    """Return the target in a form that another process can load: its name, or a pickle."""
    if not isinstance(target, str | os.PathLike):
        try:
            return dumps(target)
        except Exception as error:
            raise UsageError(
                f"the target cannot be sent to another process ({error}). Pass a function that builds it."
            ) from None
    text = str(target)
    source, _, name = text.rpartition(":")
    if not source or not all(piece.isidentifier() for piece in name.split(".")):
        raise UsageError(f"{text!r} names no target. Write file.py:name or module:name.")
    if is_file(source) and not os.path.isfile(source):
        raise UsageError(f"there is no file {source}. Check the path.")
    return text


def examine(
    trials: T, methods: Mapping[str, CheckMethod[T]], starting: Callable[[str], None]
) -> dict[str, Check]:
    """Run each check and return its status. The findings are left in `trials.found`."""
    trials.prepare(Conditions(process=1))
    for seed in reruns.hash_seeds(trials):
        trials.prepare(Conditions(hash_seed=seed))
    reruns.measure_noise(trials)
    checks = {}
    for name, method in methods.items():
        starting(name)
        try:
            found = method.run(trials)
        except Skip as reason:
            checks[name] = Check(name, "skipped", f"not run: {reason}")
            continue
        checks[name] = Check(name, "failed" if found else "passed", method.summary)
        if found:
            trials.found[name] = found
    return checks
