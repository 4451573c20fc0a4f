"""Causes that lie in what a loader keeps from one sample to the next."""

from typing import NamedTuple

from attrs import evolve

from reprodata.audit import compare
from reprodata.audit.messages import Change, Conditions, Difference, TrialResult
from reprodata.audit.report import Finding
from reprodata.audit.trials import Skip, Trials, finding


def _reuses(trial: TrialResult) -> bool:
    """Stored rows that are changed in place are overwritten too, but only when they come up again."""
    steps = {at.step for at in trial.overwritten if at.epoch == 0}
    return bool(trial.overwritten) and (not trial.changes or len(steps) >= len(trial.epochs[0]) / 2)


def buffer_reuse(trials: Trials) -> Finding | None:
    """Compare each batch's digests on delivery with those afterwards."""
    results = [trials.base, trials.watched]
    # MindSpore queues its source's rows without copying them.
    traits = trials.base.traits
    if (
        traits.stock
        and traits.mindspore
        and (rows := trials.attempt(evolve(trials.inline, plan="forward", watch=True)))
    ):
        results.insert(0, rows)  # What the others show depends on timing.
    for trial in results:
        if at := trial.overwritten[0] if _reuses(trial) else _stacked_repeat(trial):
            _excuse_races(trials, at)
            break
    else:
        trial = trials.watched
        if not trial.overwritten_later or _effect_of(trials, trial.changes):
            return None
        at = trial.overwritten_later[0]
    culprit = next(iter(trial.did("reuse")), None)
    return finding("buffer-reuse", "An array was overwritten after it was yielded.", at, culprit)


def _stacked_repeat(trial: TrialResult) -> Difference | None:
    """Samples that shared a buffer are equal once they are stacked."""
    for column in compare.columns(trial) if trial.did("reuse") else ():
        fields = [
            field
            for field in compare.fields(trial.epochs[0], column)
            if field.dimensions > 1 and field.rows[1:]
        ]
        if len({field.digest for field in fields}) > 1 and all(len(set(field.rows)) == 1 for field in fields):
            return compare.first_repeat(trial, column)
    return None


def _excuse_races(trials: Trials, at: Difference) -> None:
    """What a buffer holds on delivery is up to timing when another thread writes to it."""
    base = trials.base
    if base.did("start") or base.traits.mindspore:
        field = base.epochs[0][0].get(str(at.field))
        trials.overwritten = {field.column} if field else set(compare.columns(base))
        trials.noise |= trials.overwritten


def _effect_of(trials: Trials, changes: list[Change]) -> Difference | None:
    """Where the stored data that `changes` name reaches the batches, if it does."""
    if not changes:
        return None
    trial = trials.watched
    altered = trials.attempt(evolve(trials.inline, alter=tuple(change.path for change in changes), epochs=1))
    ignored = set(trials.noise)
    if _reuses(trial):
        ignored |= {trial.epochs[at.epoch][at.step][str(at.field)].column for at in trial.overwritten}
    return trials.first(trial, altered, ignored) if altered else Difference(0, 0, None)


def source_mutated(trials: Trials) -> Finding | None:
    """Compare the stored data before and after an epoch, and read samples a second time."""
    changes = [change for change in trials.watched.changes if not change.reordered]
    if at := _effect_of(trials, changes):
        at = evolve(at, element=changes[0].element, values=changes[0].values)
        return finding(
            "source-mutated", f"Reading one epoch changed the stored data in `{changes[0].path}`.", at
        )
    at, was_read = _second_reading(trials)  # Stores of other kinds show only by their effect.
    if at and was_read:
        return finding("source-mutated", "A sample is different when it is read a second time.", at)
    return None


class _ByIndex(NamedTuple):
    """The dataset, read by index."""

    forward: TrialResult
    backward: TrialResult
    unseeded: set[str]  # the columns that follow entropy


def _read_by_index(trials: Trials) -> _ByIndex | None:
    if not trials.base.traits.indexed:
        return None
    forward = trials.attempt(evolve(trials.inline, plan="forward"))
    again = trials.attempt(evolve(trials.inline, plan="forward", entropy=1))
    backward = trials.attempt(evolve(trials.inline, plan="backward"))
    if forward and again and backward:
        return _ByIndex(forward, backward, trials.differing(forward, again))
    return None


def _second_reading(trials: Trials) -> tuple[Difference | None, bool]:
    """Where reading the first half beforehand shows though order does not, and whether it is in that half."""
    if not (by_index := _read_by_index(trials)):
        return None, False
    forward, backward, unseeded = by_index
    if any(not draw.shared and draw.epoch is not None for draw in forward.did("draw")):
        return None, False  # A held generator moves with each reading.
    twice = trials.attempt(evolve(trials.inline, plan="twice"))
    ignored = trials.unstable | unseeded | trials.differing(forward, backward)
    at = trials.first(forward, twice, ignored) if twice else None
    return at, at is not None and at.step < len(forward.epochs[0]) // 2


def history(trials: Trials) -> Finding | None:
    """Read in another order, from another start, and after a `break`."""
    trials.require_stable_column(trials.noise)
    tests = [_by_index, _shuffled_in_place]
    if len(trials.base.epochs) > 1 and "source-mutated" not in trials.found:
        tests += [_resumed, _after_break]
    for test in tests:
        if found := test(trials):
            return found
    if len(trials.base.epochs) < 2 and not trials.base.traits.indexed:
        raise Skip("it needs two epochs or a loader that can be indexed")
    return None


def _by_index(trials: Trials) -> Finding | None:
    if not (by_index := _read_by_index(trials)):
        return None
    forward, backward, unseeded = by_index
    if at := trials.first(forward, backward, unseeded):
        held = (draw for draw in forward.did("draw") if draw.epoch == 0 and not draw.shared)
        return finding("history", "A sample changes with the order of access.", at, next(held, None))
    at, was_read = _second_reading(trials)
    if at and not was_read and "source-mutated" not in trials.found:
        return finding("history", "A sample changes with how many were read before it.", at)
    return None


def _shuffled_in_place(trials: Trials) -> Finding | None:
    changes = [change for change in trials.watched.changes if change.reordered]
    if at := _effect_of(trials, changes):
        detail = f"`{changes[0].path}` is shuffled in place, so each epoch starts from the last one's order."
        return finding("history", detail, Difference(1, at.step, at.field), next(iter(trials.draws), None))
    return None


def _resumed(trials: Trials) -> Finding | None:
    if (
        not trials.base.traits.set_epoch
        or len(trials.steady(trials.base)) < 2
        or "shared-global" in trials.found
    ):
        return None
    resumed = trials.attempt(Conditions(plan="resume"))
    if resumed and (
        at := compare.first([[], *trials.base.epochs[1:]], resumed.epochs, trials.values, trials.unstable)
    ):
        return finding(
            "history", "Epoch 1 differs when epoch 0 was not read.", at, next(iter(trials.draws), None)
        )
    return None


def _after_break(trials: Trials) -> Finding | None:
    """With the generators held still, an epoch counter survives a `break` and a sample counter does not."""
    base = trials.base
    is_plain_stream = not (base.traits.stock or base.traits.mindspore or base.traits.indexed)
    if base.did("start") or base.traits.set_epoch or not is_plain_stream or not base.epochs[1]:
        return None
    whole, broken = (
        trials.attempt(Conditions(plan="rewind", epochs=2)),
        trials.attempt(Conditions(plan="break", epochs=2)),
    )
    if not whole or not broken:
        return None
    # A counter at the end of the reader's body does not move at a break, and then epoch 0 comes again.
    again = compare.first([whole.epochs[0]], [broken.epochs[1]], trials.values, trials.unstable)
    at = compare.first([[], whole.epochs[1]], [[], broken.epochs[1]], trials.values, trials.unstable)
    return (
        finding("history", "Epoch 1 depends on how much of epoch 0 was read.", at) if at and again else None
    )
