"""Causes that lie in what a loader keeps from one sample to the next."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from attrs import evolve

from reprodata.audit import compare
from reprodata.audit.messages import Change, Conditions, Difference, Event, TrialResult
from reprodata.audit.report import Finding
from reprodata.audit.trials import Skip, Trials, finding

# How many suspects are tried one by one.
_SUSPECTS = 5


def _reuses(trial: TrialResult) -> bool:
    """Return True if the loader reuses a buffer.

    Stored rows that are changed in place are overwritten too, but only when they are read again.
    """
    steps = {at.step for at in trial.overwritten if at.epoch == 0}
    return bool(trial.overwritten) and (not trial.changes or len(steps) >= len(trial.epochs[0]) / 2)


def buffer_reuse(trials: Trials) -> Finding | None:
    """Compare each batch's digests on delivery with those afterwards."""
    results = [trials.base, trials.watched]
    # A dataset graph queues its source's rows without copying them.
    traits = trials.base.traits
    if (
        traits.stock
        and traits.graph
        and (rows := trials.attempt(evolve(trials.inline, plan="forward", watch=True)))
    ):
        # This trial goes first, since what the others show depends on timing.
        results.insert(0, rows)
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
    """Look for batches whose rows are all equal, as stacked samples are when they shared a buffer."""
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
    """Count a reused buffer's column as noise if another thread writes to it, since timing then decides its content."""
    base = trials.base
    if base.did("start") or base.traits.graph:
        field = base.epochs[0][0].get(str(at.field))
        trials.overwritten = {field.column} if field else set(compare.columns(base))
        trials.noise |= trials.overwritten


def _effect_of(trials: Trials, changes: list[Change]) -> Difference | None:
    """Alter the stored data that `changes` name, and return where that shows in the batches, if anywhere."""
    if not changes:
        return None
    trial = trials.watched
    altered = trials.attempt(evolve(trials.inline, alter=tuple(change.path for change in changes), epochs=1))
    ignored = set(trials.inline_noise)
    if _reuses(trial):
        ignored |= {trial.epochs[at.epoch][at.step][str(at.field)].column for at in trial.overwritten}
    return trials.first(trial, altered, ignored) if altered else Difference(0, 0, None)


def _harmful(trials: Trials, changes: list[Change]) -> list[Change]:
    """Narrow `changes` down to one family of stores that affects the batches. The others may be scratch space."""
    families: dict[str, list[Change]] = defaultdict(list)
    for change in changes:
        families[change.family].append(change)
    tried = list(families.values())[:_SUSPECTS]
    return next((family for family in tried if _effect_of(trials, family)), changes)


def _write_to(trials: Trials, changes: list[Change]) -> Event | None:
    """Return the first line that writes to the stores of `changes`."""
    traced = trials.attempt(evolve(trials.inline, writes=tuple(change.path for change in changes), epochs=1))
    return next(iter(traced.did("write")), None) if traced else None


def _lasting_write(trials: Trials, conditions: Conditions, otherwise: Iterable[Event] = ()) -> Event | None:
    """Return the line whose write later samples depend on, as opposed to a cache or a hit count.

    Undoing the writes from a line on changes the data only if that line or a later one matters. So the culprit is the
    last line for which it does.
    """
    traced = trials.attempt(evolve(conditions, writes=()))
    if traced is None:
        return next(iter(otherwise), None)
    counts = Counter(write.where for write in traced.did("write"))
    lines = list({write.where: write for write in traced.did("write")}.values())
    repeated = [write for write in lines if counts[write.where] > 1] or lines
    for write in repeated[::-1][:_SUSPECTS]:
        undone = trials.attempt(evolve(conditions, undo=write.where))
        if undone and trials.first(traced, undone, trials.inline_noise):
            return write
    return next(iter((*otherwise, *repeated)), None)


def _kept_in(write: Event | None) -> str:
    """Return a sentence that names the variable which was written, or an empty string."""
    if write is None or write.kind != "write":
        return ""
    # The path starts with "[0]." when it begins at the first root, which is the loader.
    return f" Reading changes `{str(write.state).removeprefix('[0].')}`."


def source_mutated(trials: Trials) -> Finding | None:
    """Compare the stored data before and after an epoch, and read samples a second time."""
    changes = [change for change in trials.watched.changes if not change.reordered]
    if at := _effect_of(trials, changes):
        changes = _harmful(trials, changes)
        at = evolve(at, element=changes[0].element, values=changes[0].values)
        detail = f"Reading one epoch changed the stored data in `{changes[0].path}`."
        return finding("source-mutated", detail, at, _write_to(trials, changes))
    # Stores of other kinds show only by their effect on a second reading.
    at, was_read = _second_reading(trials)
    if at and was_read:
        write = _lasting_write(trials, evolve(trials.inline, plan="twice"))
        detail = f"A sample is different when it is read a second time.{_kept_in(write)}"
        return finding("source-mutated", detail, at, write)
    return None


class _ByIndex(NamedTuple):
    """The trials that read the dataset by index, forwards and backwards."""

    forward: TrialResult
    backward: TrialResult
    # The columns that follow entropy.
    unseeded: set[str]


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
    """Read the first half of the dataset beforehand, and look for a change that the access order does not cause.

    Return its position, and whether the changed sample was among those that were read twice.
    """
    if not (by_index := _read_by_index(trials)):
        return None, False
    forward, backward, unseeded = by_index
    if any(not draw.shared and draw.epoch is not None for draw in forward.did("draw")):
        # A held generator moves with each reading.
        return None, False
    twice = trials.attempt(evolve(trials.inline, plan="twice"))
    ignored = trials.unstable | unseeded | trials.differing(forward, backward)
    at = trials.first(forward, twice, ignored) if twice else None
    return at, at is not None and at.step < len(forward.epochs[0]) // 2


def history(trials: Trials) -> Finding | None:
    """Read in another order, from another start, and after a `break`."""
    trials.require_stable_column(trials.inline_noise)
    tests = [_by_index, _shuffled_in_place]
    if len(trials.watched.epochs) > 1 and "source-mutated" not in trials.found:
        tests += [_resumed, _after_break]
    for test in tests:
        if found := test(trials):
            return found
    if len(trials.watched.epochs) < 2 and not trials.base.traits.indexed:
        raise Skip("it needs two epochs or a loader that can be indexed")
    return None


def _history(
    trials: Trials, detail: str, at: Difference, conditions: Conditions, draws: Iterable[Event] = ()
) -> Finding:
    """Build the finding, and blame the line that writes under `conditions`, or else one of `draws`."""
    write = _lasting_write(trials, conditions, draws)
    return finding("history", detail + _kept_in(write), at, write)


def _by_index(trials: Trials) -> Finding | None:
    """Look for samples that depend on which others were read before them."""
    if not (by_index := _read_by_index(trials)):
        return None
    forward, backward, unseeded = by_index
    conditions = evolve(trials.inline, plan="forward")
    if at := trials.first(forward, backward, unseeded):
        held = (draw for draw in forward.did("draw") if draw.epoch == 0 and not draw.shared)
        return _history(trials, "A sample changes with the order of access.", at, conditions, held)
    at, was_read = _second_reading(trials)
    if at and not was_read and "source-mutated" not in trials.found:
        detail = "A sample changes with how many were read before it."
        return _history(trials, detail, at, evolve(conditions, plan="twice"))
    return None


def _shuffled_in_place(trials: Trials) -> Finding | None:
    changes = [change for change in trials.watched.changes if change.reordered]
    if at := _effect_of(trials, changes):
        changes = _harmful(trials, changes)
        detail = f"`{changes[0].path}` is shuffled in place, so each epoch starts from the last one's order."
        return finding("history", detail, Difference(1, at.step, at.field), _write_to(trials, changes))
    return None


def _resumed(trials: Trials) -> Finding | None:
    """Compare epoch 1 with and without reading epoch 0 first."""
    whole = trials.watched
    if (
        not whole.traits.set_epoch
        or len(trials.comparable_epochs(whole)) < 2
        or "shared-global" in trials.found
    ):
        return None
    resumed = trials.attempt(evolve(trials.inline, plan="resume"))
    ignored = trials.inline_noise | trials.unseeded - trials.noise
    if resumed and (at := compare.first([[], *whole.epochs[1:]], resumed.epochs, trials.values, ignored)):
        return _history(trials, "Epoch 1 differs when epoch 0 was not read.", at, trials.inline, trials.draws)
    return None


def _after_break(trials: Trials) -> Finding | None:
    """Compare epoch 1 after a whole epoch 0 and after a `break`, with the generators rewound.

    An epoch counter gives the same in both cases, and a sample counter does not.
    """
    base = trials.base
    is_plain_stream = not (base.traits.stock or base.traits.graph or base.traits.indexed)
    if base.did("start") or base.traits.set_epoch or not is_plain_stream or not base.epochs[1]:
        return None
    whole = trials.attempt(Conditions(plan="rewind", epochs=2))
    broken = trials.attempt(Conditions(plan="break", epochs=2))
    if not whole or not broken:
        return None
    # A counter at the end of the reader's body does not move at a break, and then epoch 0 comes again.
    again = compare.first([whole.epochs[0]], [broken.epochs[1]], trials.values, trials.unstable)
    at = compare.first([[], whole.epochs[1]], [[], broken.epochs[1]], trials.values, trials.unstable)
    if at and again:
        detail = "Epoch 1 depends on how much of epoch 0 was read."
        return _history(trials, detail, at, Conditions(plan="rewind", epochs=2))
    return None
