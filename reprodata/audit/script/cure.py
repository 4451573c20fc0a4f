"""Try a script under `reprodata run`, and say whether its runs then agree."""

from attrs import evolve

from reprodata.audit.messages import Conditions, TrialResult
from reprodata.audit.report import Cure
from reprodata.audit.runner import TrialError
from reprodata.audit.script import training
from reprodata.audit.script.trials import ScriptTrials

_FIRST = Conditions(protect=True)
_AGAIN = evolve(
    _FIRST, process=1, entropy=1, listing=1, jitter=1
)  # `reprodata run` pins the hash seed itself
# Runs that agree can still have these.
_NOT_SHOWN = ("duplicate-draws", "same-every-epoch", "same-across-ranks", "seed-ignored", "buffer-reuse")


def attempt(trials: ScriptTrials) -> Cure:
    """Run it twice, and on another number of workers."""
    if not trials.found:
        return Cure(None, "It was not tried, as there is nothing to cure.")
    others = {"Two runs": _AGAIN}
    for count in trials.worker_counts if trials.base.training.workers else ():
        if {count} != trials.base.training.workers:
            others[f"With the workers set to {count}, runs"] = evolve(_FIRST, workers=count)
    try:
        first = trials.run(_FIRST)
        results = {runs: trials.run(conditions) for runs, conditions in others.items()}
    except TrialError as error:
        return Cure(False, f"Under it, {str(error).splitlines()[0]}")
    gaps = tuple(dict.fromkeys(gap for each in (first, *results.values()) for gap in each.training.gaps))
    for runs, result in results.items():
        if difference := _difference(trials, first, result):
            return Cure(False, f"{runs} still differ in {difference}.", gaps)
    if first.training.dropout and "computation" in trials.found:
        return Cure(False, "The data agrees, but it cannot make MindSpore's Dropout repeat on the CPU.", gaps)
    agreed = "batches, initial weights and training steps" if first.training.steps else "batches"
    workers = ", also on another number of workers" if len(others) > 1 else ""
    detail = f"Runs agree in their {agreed}{workers}."
    raced = {"buffer-reuse"} if trials.overwritten else set()  # then it was what made runs differ
    if unknown := [cause for cause in trials.found if cause in _NOT_SHOWN and cause not in raced]:
        detail += f" That tells nothing of {' or '.join(unknown)}."
    return Cure(True if len(unknown) < len(trials.found) else None, detail, gaps)


def _difference(trials: ScriptTrials, one: TrialResult, other: TrialResult) -> str | None:
    if at := trials.first(one, other, ()):
        columns = ", ".join(sorted(trials.differing(one, other)))
        return f"the data{f' ({columns})' if columns else ''}, from epoch {at.epoch}, step {at.step}"
    if parting := training.in_weights(one.training, other.training):
        return f"the initial weights ({parting.at.field})"
    if parting := training.in_steps(one.training, other.training):
        known = ", as MindSpore's Dropout does on the CPU" if one.training.dropout else ""
        at = parting.at
        return f"the computation ({at.field}) from epoch {at.epoch}, step {at.step}{known}. Their data agrees"
    return None
