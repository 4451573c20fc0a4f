"""Causes that lie in what a loader keeps from one sample to the next."""

import attrs

from reprodata.audit import compare
from reprodata.audit.job import Change, Difference, Run
from reprodata.audit.lab import Lab, Skip, finding
from reprodata.audit.report import Finding


def _watched(lab: Lab) -> Run:
    return lab.run(**lab.inline, watch=True)


def _reuses(run: Run) -> bool:
    """Stored rows that are changed in place are overwritten too, but only when they come up again."""
    steps = {at.step for at in run.overwritten if at.epoch == 0}
    return bool(run.overwritten) and (not run.changes or len(steps) >= len(run.epochs[0]) / 2)


def buffer_reuse(lab: Lab) -> Finding | None:
    runs = [lab.base, _watched(lab)]
    # MindSpore queues its source's rows without copying them.
    if {"stock", "mindspore"} <= lab.base.traits and (
        rows := lab.attempt(**lab.inline, plan="forward", watch=True)
    ):
        runs.insert(0, rows)  # What the others show depends on timing.
    for run in runs:
        if at := run.overwritten[0] if _reuses(run) else _stacked_repeat(run):
            _excuse_races(lab, at)
            break
    else:
        run = _watched(lab)
        if not run.overwritten_later or _effect_of(lab, run.changes):
            return None
        at = run.overwritten_later[0]
    culprit = next(iter(run.did("reuse")), None)
    return finding("buffer-reuse", "An array was overwritten after it was yielded.", at, culprit)


def _stacked_repeat(run: Run) -> Difference | None:
    """Samples that shared a buffer are equal once they are stacked."""
    for column in compare.columns(run) if run.did("reuse") else ():
        cells = [
            cell for cell in compare.cells(run.epochs[0], column) if cell.dimensions > 1 and cell.rows[1:]
        ]
        if len({cell.digest for cell in cells}) > 1 and all(len(set(cell.rows)) == 1 for cell in cells):
            return compare.first_repeat(run, column)
    return None


def _excuse_races(lab: Lab, at: Difference) -> None:
    """What a buffer holds on delivery is up to timing when another thread writes to it."""
    base = lab.base
    if base.did("start") or "mindspore" in base.traits:
        cell = base.epochs[0][0].get(str(at.field))
        lab.overwritten = {cell.column} if cell else set(compare.columns(base))
        lab.noise |= lab.overwritten


def _effect_of(lab: Lab, changes: list[Change]) -> Difference | None:
    """Where the stored data that `changes` name reaches the batches, if it does."""
    if not changes:
        return None
    run = _watched(lab)
    poked = lab.attempt(**lab.inline, poke=tuple(change.path for change in changes), epochs=1)
    ignored = set(lab.noise)
    if _reuses(run):
        ignored |= {run.epochs[at.epoch][at.step][str(at.field)].column for at in run.overwritten}
    return lab.first(run, poked, ignored) if poked else Difference(0, 0, None)


def source_mutated(lab: Lab) -> Finding | None:
    changes = [change for change in _watched(lab).changes if not change.reordered]
    if at := _effect_of(lab, changes):
        at = attrs.evolve(at, element=changes[0].element, values=changes[0].values)
        return finding(
            "source-mutated", f"Reading one epoch changed the stored data in `{changes[0].path}`.", at
        )
    at, was_read = _second_reading(lab)  # Stores of other kinds show only by their effect.
    if at and was_read:
        return finding("source-mutated", "A sample is different when it is read a second time.", at)
    return None


def _indexed_runs(lab: Lab) -> tuple[Run, Run, set[str]] | None:
    """The dataset read forward and backward, and the columns that follow entropy. None if it cannot be."""
    if "indexed" not in lab.base.traits:
        return None
    plans = ("forward", 0), ("forward", 1), ("backward", 0)
    forward, again, backward = (lab.attempt(**lab.inline, plan=plan, entropy=n) for plan, n in plans)
    return (forward, backward, lab.differing(forward, again)) if forward and again and backward else None


def _second_reading(lab: Lab) -> tuple[Difference | None, bool]:
    """Where reading the first half beforehand shows though order does not, and whether it is in that half."""
    if not (runs := _indexed_runs(lab)):
        return None, False
    forward, backward, unseeded = runs
    if any(not draw.shared and draw.epoch is not None for draw in forward.did("draw")):
        return None, False  # A held generator moves with each reading.
    twice = lab.attempt(**lab.inline, plan="twice")
    ignored = lab.unstable | unseeded | lab.differing(forward, backward)
    at = lab.first(forward, twice, ignored) if twice else None
    return at, at is not None and at.step < len(forward.epochs[0]) // 2


def history(lab: Lab) -> Finding | None:
    lab.require_stable_column(lab.noise)
    tests = [_by_index, _shuffled_in_place]
    if len(lab.base.epochs) > 1 and "source-mutated" not in lab.found:
        tests += [_resumed, _after_break]
    for test in tests:
        if found := test(lab):
            return found
    if len(lab.base.epochs) < 2 and "indexed" not in lab.base.traits:
        raise Skip("it needs two epochs or a loader that can be indexed")
    return None


def _by_index(lab: Lab) -> Finding | None:
    if not (runs := _indexed_runs(lab)):
        return None
    forward, backward, unseeded = runs
    if at := lab.first(forward, backward, unseeded):
        held = (draw for draw in forward.did("draw") if draw.epoch == 0 and not draw.shared)
        return finding("history", "A sample changes with the order of access.", at, next(held, None))
    at, was_read = _second_reading(lab)
    if at and not was_read and "source-mutated" not in lab.found:
        return finding("history", "A sample changes with how many were read before it.", at)
    return None


def _shuffled_in_place(lab: Lab) -> Finding | None:
    changes = [change for change in _watched(lab).changes if change.reordered]
    if at := _effect_of(lab, changes):
        detail = f"`{changes[0].path}` is shuffled in place, so each epoch starts from the last one's order."
        return finding("history", detail, Difference(1, at.step, at.field), next(iter(lab.draws), None))
    return None


def _resumed(lab: Lab) -> Finding | None:
    if "set_epoch" not in lab.base.traits or len(lab.steady(lab.base)) < 2 or "shared-global" in lab.found:
        return None
    resumed = lab.attempt(plan="resume")
    if resumed and (
        at := compare.first([[], *lab.base.epochs[1:]], resumed.epochs, lab.values, lab.unstable)
    ):
        return finding(
            "history", "Epoch 1 differs when epoch 0 was not read.", at, next(iter(lab.draws), None)
        )
    return None


def _after_break(lab: Lab) -> Finding | None:
    """With the generators held still, an epoch counter survives a `break` and a sample counter does not."""
    base = lab.base
    if (
        base.did("start")
        or base.traits & {"stock", "mindspore", "indexed", "set_epoch"}
        or not base.epochs[1]
    ):
        return None
    whole, broken = lab.attempt(plan="rewind", epochs=2), lab.attempt(plan="break", epochs=2)
    if not whole or not broken:
        return None
    # A counter at the end of the reader's body does not move at a break, and then epoch 0 comes again.
    again = compare.first([whole.epochs[0]], [broken.epochs[1]], lab.values, lab.unstable)
    at = compare.first([[], whole.epochs[1]], [[], broken.epochs[1]], lab.values, lab.unstable)
    return (
        finding("history", "Epoch 1 depends on how much of epoch 0 was read.", at) if at and again else None
    )
