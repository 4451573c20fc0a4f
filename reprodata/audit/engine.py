"""Carry out an audit: run the checks in an order in which each can build on those before it."""

import contextlib
import math
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from reprodata.audit.checks import reruns, seeding, state
from reprodata.audit.job import INSIDE, Job
from reprodata.audit.lab import Lab, Skip
from reprodata.audit.launcher import Launcher
from reprodata.audit.probe.target import is_file
from reprodata.audit.report import FIXES, Check, Finding, Report
from reprodata.errors import UsageError
from reprodata.execution.pickling import dumps

BATCHES, EPOCHS, TIMEOUT = 64, 2, 60.0
FORK = sys.platform == "linux"  # Elsewhere a fork after a framework's import is impossible or unsafe.

CHECKS: dict[str, tuple[Callable[[Lab], Finding | None], str]] = {
    "buffer-reuse": (state.buffer_reuse, "batches on delivery and afterwards"),
    "unseeded": (reruns.unseeded, "fresh processes, other entropy, another time"),
    "duplicate-draws": (seeding.duplicate_draws, "repeats inside one epoch"),
    "arrival-order": (reruns.arrival_order, "workers delayed in turn"),
    "shared-global": (reruns.shared_global, "other draws while reading"),
    "worker-count": (seeding.worker_count, "0, 1 and 2 workers"),
    "same-every-epoch": (seeding.same_every_epoch, "epoch 1 against epoch 0"),
    "seed-ignored": (seeding.seed_ignored, "four seeds, 0 among them"),
    "source-mutated": (state.source_mutated, "stored data before and after an epoch"),
    "history": (state.history, "another access order, another start"),
    "listing-order": (reruns.listing_order, "listings in other orders"),
    "hash-order": (reruns.hash_order, "other values of PYTHONHASHSEED"),
}


def audit(
    target: object,
    batches: int,
    epochs: int,
    timeout: float,
    starting: Callable[[str], None] = lambda name: None,
    launcher: Launcher | None = None,
) -> Report:
    """`starting` hears the name of each check. A `launcher` that is passed in is left open for reuse."""
    if INSIDE in os.environ:
        raise UsageError(
            'the target starts an audit itself. Put that call under `if __name__ == "__main__":`.'
        )
    for name, value in (("batches", batches), ("epochs", epochs)):
        if isinstance(value, bool) or not isinstance(value, int) or value < 1:
            raise UsageError(f"{name} must be a whole number of at least 1, not {value!r}.")
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise UsageError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="reprodata-audit-")))
        launcher = launcher or stack.enter_context(contextlib.closing(Launcher()))
        job = Job(_portable(target), [os.getcwd(), *sys.path], batches, epochs, timeout, folder, FORK)
        return _examine(Lab(job, launcher), starting)


def _portable(target: object) -> str | bytes:
    if not isinstance(target, str | os.PathLike):
        try:
            return dumps(target)
        except Exception as error:
            raise UsageError(
                f"the target cannot be sent to another process ({error}). Pass a function that builds it."
            ) from None
    text = str(target)
    source, _, name = text.rpartition(":")
    if not source or not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{text!r} names no target. Write file.py:name or module:name.")
    if is_file(source) and not os.path.isfile(source):
        raise UsageError(f"there is no file {source}. Check the path.")
    return text


def _examine(lab: Lab, starting: Callable[[str], None]) -> Report:
    lab.prepare(process=1)
    for seed in reruns.hash_seeds(lab):
        lab.prepare(hash_seed=seed)
    reruns.measure_noise(lab)
    checks = {}
    for name, (check, method) in CHECKS.items():
        starting(name)
        try:
            found = check(lab)
        except Skip as reason:
            checks[name] = Check(name, "skipped", f"not run: {reason}")
            continue
        checks[name] = Check(name, "failed" if found else "passed", method)
        if found:
            lab.found[name] = found
    findings = tuple(lab.found[name] for name in FIXES if name in lab.found)
    return Report(findings, tuple(checks[name] for name in FIXES))
