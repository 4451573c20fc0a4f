"""Try a script under `reprodata run`, and say whether its runs then agree and still mean what its own do."""

from attrs import evolve

from reprodata.audit.checks import ranks
from reprodata.audit.messages import Conditions, TrialResult
from reprodata.audit.report import Cure
from reprodata.audit.runner import TrialError
from reprodata.audit.script import equalities, splits, training
from reprodata.audit.script.trials import ScriptTrials
from reprodata.audit.trials import Skip

_FIRST = Conditions(protect=True)
# The hash seed is not varied, since `reprodata run` pins it.
_AGAIN = evolve(_FIRST, process=1, entropy=1, listing=1, jitter=1)
# Runs that agree can still have these faults.
_NOT_SHOWN = ("duplicate-draws", "same-every-epoch", "same-across-ranks", "seed-ignored", "buffer-reuse")


def attempt(trials: ScriptTrials) -> Cure:
    """Run the script under `reprodata run`: twice, on another number of workers, and as two ranks if it can be."""
    if not trials.found:
        return Cure(None, "It was not tried, as there is nothing to cure.")
    others = {"Two runs": _AGAIN}
    for count in trials.worker_counts if trials.base.training.workers else ():
        if {count} != trials.base.training.workers:
            others[f"With the workers set to {count}, runs"] = evolve(_FIRST, workers=count)
    try:
        first = trials.run(_FIRST)
        results = {runs: trials.run(conditions) for runs, conditions in others.items()}
        changed = _changed_relation(trials, first) or _fault_between_ranks(trials)
    except TrialError as error:
        return Cure(False, f"Under it, {str(error).splitlines()[0]}")
    gaps = tuple(dict.fromkeys(gap for each in (first, *results.values()) for gap in each.training.gaps))
    for runs, result in results.items():
        if difference := _difference(trials, first, result):
            return Cure(False, f"{runs} still differ in {difference}.", gaps)
    if changed:
        return Cure(False, changed, gaps)
    if first.training.dropout and "computation" in trials.found:
        layer = f"{first.training.dropout.framework}'s Dropout"
        return Cure(False, f"The data agrees, but it cannot make {layer} repeat on the CPU.", gaps)
    agreed = "batches, initial weights and training steps" if first.training.steps else "batches"
    workers = ", also on another number of workers" if len(others) > 1 else ""
    detail = f"Runs agree in their {agreed}{workers}."
    # A reused buffer that raced made the runs differ, so their agreement does show that it is cured.
    raced = {"buffer-reuse"} if trials.overwritten else set()
    if unknown := [cause for cause in trials.found if cause in _NOT_SHOWN and cause not in raced]:
        detail += f" That tells nothing of {' or '.join(unknown)}."
    return Cure(True if len(unknown) < len(trials.found) else None, detail, gaps)


def _changed_relation(trials: ScriptTrials, protected: TrialResult) -> str | None:
    """Describe data that is equal in the script's own runs and not under `reprodata run`, or the other way round."""
    own = [trials.base, *(rerun.result for rerun in training.reruns(trials))]
    for pair in equalities.broken([*map(equalities.series_of, own)], equalities.series_of(protected)):
        is_one_loader = pair.one.loader == pair.other.loader and pair.one.loader not in trials.evaluations
        is_repeat = pair.were_equal and is_one_loader and pair.one.column == pair.other.column
        # A training epoch that repeats is a finding, so to end that is no harm.
        if not (is_repeat and "same-every-epoch" in trials.found):
            return _described(pair)
    return None


def _fault_between_ranks(trials: ScriptTrials) -> str | None:
    """Describe a relation between two ranks that `reprodata run` changes, or a split that they still differ in."""
    try:
        trials.require_distributed()
        own = [trials.run(each) for each in (ranks.FIRST, ranks.SECOND)]
    except (Skip, TrialError):
        return None
    protected = [trials.run(evolve(each, protect=True, watch=False)) for each in (ranks.FIRST, ranks.SECOND)]
    if splits.differing(*protected):
        return "Under it, ranks 0 and 1 split the dataset differently."
    before, after = (
        equalities.series_of(first, 0) | equalities.series_of(second, 1) for first, second in (own, protected)
    )
    # Equal draws for different samples are a finding. Ranks that are equal in all may be one model's replicas.
    is_finding = "same-across-ranks" in trials.found and trials.differing(*own)
    for pair in equalities.broken([before], after):
        if pair.one.rank != pair.other.rank and not (pair.were_equal and is_finding):
            return _described(pair)
    return None


def _described(pair: equalities.ChangedRelation) -> str:
    before, after = ("are equal", "differ") if pair.were_equal else ("differ", "are equal")
    return f"Under `python`, {pair.one} and {pair.other} {before}. Under `reprodata run` they {after}."


def _difference(trials: ScriptTrials, one: TrialResult, other: TrialResult) -> str | None:
    """Describe the first difference between two trials, or return None if they agree."""
    if at := trials.first(one, other, ()):
        columns = ", ".join(sorted(trials.differing(one, other)))
        return f"the data{f' ({columns})' if columns else ''}, from epoch {at.epoch}, step {at.step}"
    if divergence := training.in_weights(one.training, other.training):
        return f"the initial weights ({divergence.at.field})"
    if divergence := training.in_steps(one.training, other.training):
        dropout = one.training.dropout
        known = f", as {dropout.framework}'s Dropout does on the CPU" if dropout else ""
        at = divergence.at
        return f"the computation ({at.field}) from epoch {at.epoch}, step {at.step}{known}. Their data agrees"
    return None
