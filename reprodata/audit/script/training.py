"""The checks of what a script does with its data. They compare the trials that the data's checks have run."""

from collections.abc import Iterator
from typing import NamedTuple

from attrs import evolve

from reprodata.audit.messages import Conditions, Difference, Event, TensorDigest, Training, TrialResult
from reprodata.audit.report import Finding
from reprodata.audit.script.trials import ScriptTrials
from reprodata.audit.trials import Skip, at_seeding_line, finding

_UNSEEN = "no training step was seen"


class Divergence(NamedTuple):
    """Where two runs' weights or losses first differ, and the line that made the value."""

    at: Difference
    where: str | None


class _Rerun(NamedTuple):
    conditions: Conditions
    result: TrialResult

    @property
    def runs(self) -> str:
        """How it differs from the first trial, as the subject of a sentence."""
        if self.conditions.hash_seed:
            return f"Runs with PYTHONHASHSEED=0 and {self.conditions.hash_seed}"
        return "Runs that list a directory in other orders" if self.conditions.listing else "Two runs"


def reruns(trials: ScriptTrials) -> Iterator[_Rerun]:
    """Yield the trials that differ from the first in nothing that a user would call a setting, plain repeats first."""
    for conditions, result in sorted(trials.results.items(), key=lambda item: bool(item[0].entropy)):
        rest = evolve(
            conditions, process=0, repeat=False, hash_seed=0, entropy=0, listing=0, jitter=0, watch=False
        )
        if rest == Conditions() and result is not trials.base:
            yield _Rerun(conditions, result)


def _first(
    one: dict[str, TensorDigest], other: dict[str, TensorDigest], epoch: int, step: int
) -> Divergence | None:
    for (name, a), b in zip(one.items(), other.values(), strict=False):
        if a.digest != b.digest:
            return Divergence(Difference(epoch, step, name, None, (a.text, b.text)), a.where)
    return None


def in_weights(one: Training, other: Training) -> Divergence | None:
    """Return the first parameter that differs before the first step."""
    return _first(one.weights, other.weights, 0, 0)


def in_steps(one: Training, other: Training) -> Divergence | None:
    """Return the first loss that differs, or else the first parameter that differs after a step."""
    for a, b in zip(one.steps, other.steps, strict=False):
        losses = a.loss and b.loss and _first({"loss": a.loss}, {"loss": b.loss}, a.epoch, a.step)
        if found := losses or _first(a.weights, b.weights, a.epoch, a.step):
            return found
    return None


def _found(cause: str, detail: str, divergence: Divergence, fix: str, where: str | None = None) -> Finding:
    where = where or divergence.where
    return evolve(finding(cause, detail, divergence.at), where=where, thread=where and "MainThread", fix=fix)


def _unseeded_draws(trials: ScriptTrials, in_step: bool) -> Iterator[Event]:
    """Return the script's own draws from generators that nothing has seeded."""
    draws = (draw for draw in trials.base.did("draw") if draw.epoch is None and draw.in_step == in_step)
    return (at_seeding_line(draw) for draw in draws if draw.unseeded and draw.where)


def weights(trials: ScriptTrials) -> Finding | None:
    """Compare the parameters before the first step."""
    base = trials.base.training
    if not base.weights:
        raise Skip(_UNSEEN)
    for rerun in reruns(trials):
        if divergence := in_weights(base, rerun.result.training):
            detail, where = f"{rerun.runs} start from different weights.", None
            fix = "Seed what initializes this parameter before the model is built, and not from the clock."
            if rerun.conditions.hash_seed or rerun.conditions.listing:
                fix = "Put sorted() around the set or listing that decides which layers are built or loaded."
            elif base.unseeded:
                detail += f" The model is built before any call of {base.unseeded}."
                fix = f"Call {base.unseeded}(seed) before the model is built."
            elif draw := next(_unseeded_draws(trials, in_step=False), None):
                detail += " This line draws from a generator that has no seed."
                where = draw.where
            return _found("weights", detail, divergence, fix, where)
    return None


def computation(trials: ScriptTrials) -> Finding | None:
    """Compare the loss and the weights at each step, between runs with equal batches and initial weights."""
    base = trials.base
    if not base.training.steps:
        raise Skip(_UNSEEN)
    alike = [
        rerun
        for rerun in reruns(trials)
        if not trials.differing(base, rerun.result) and not in_weights(base.training, rerun.result.training)
    ]
    if not alike:
        raise Skip("no two runs had the same batches and initial weights")
    for rerun in alike:
        if divergence := in_steps(base.training, rerun.result.training):
            return _explained(trials, _confirmed(trials, rerun), divergence)
    if dropout := base.training.dropout:
        raise Skip(f"these runs agree, but the Dropout of {dropout.where} does not always on the CPU")
    return None


def _confirmed(trials: ScriptTrials, rerun: _Rerun) -> _Rerun:
    """Keep the rerun's conditions as the cause only if they give the same result again.

    A difference that is rare may appear in any trial.
    """
    again = trials.attempt(evolve(rerun.conditions, repeat=True))
    repeats = (
        again and not trials.base.training.dropout and not in_steps(rerun.result.training, again.training)
    )
    return rerun if repeats else rerun._replace(conditions=Conditions())


def _explained(trials: ScriptTrials, rerun: _Rerun, divergence: Divergence) -> Finding:
    base, conditions = trials.base.training, rerun.conditions
    detail = f"{rerun.runs} compute different results from the same batches and initial weights."
    where, fix = None, "Look for operators that add up in any order. Try the framework's deterministic mode."
    if base.dropout:
        detail += f" {base.dropout.framework}'s Dropout does not repeat on the CPU, whatever the seed."
        where = base.dropout.where
        fix = "Set p=0 to compare runs on the CPU, or pass in a mask that you drew yourself."
    elif conditions.hash_seed or conditions.listing:
        fix = "Put sorted() around the set or listing that orders the layers, the losses or the parameters."
    elif conditions.entropy and (draw := next(_unseeded_draws(trials, in_step=True), None)):
        detail += " The training loop draws from a generator that has no seed."
        where, fix = draw.where, "Seed that generator from the run's seed."
    elif base.unseeded:
        detail += f" Nothing calls {base.unseeded} before the model is built, so its dropout and noise vary."
        fix = f"Call {base.unseeded}(seed) at the start."
    return _found("computation", detail, divergence, fix, where)
