"""Causes that lie in how seeds reach samples, epochs and workers."""

from collections import Counter, defaultdict

from attrs import evolve

from reprodata.audit import compare
from reprodata.audit.messages import Batch, Conditions, Event, TrialResult
from reprodata.audit.report import Finding
from reprodata.audit.trials import Skip, Trials, at_seeding_line, finding


def _require(trials: Trials, parameter: str) -> int:
    """Return the usual value of one of the target's parameters, or skip the check if it has no such parameter."""
    if parameter not in trials.base.arguments:
        raise Skip(f"the target has no `{parameter}` parameter")
    trials.require_stable_column(trials.unstable)
    return trials.base.arguments[parameter]


def _drawing(trials: Trials) -> list[str]:
    """Return the stable columns that depend on draws."""
    return [column for column in compare.columns(trials.base) if column in trials.drawn - trials.unstable]


def worker_count(trials: Trials) -> Finding | None:
    """Read with 0, 1 and 2 workers."""
    usual = _require(trials, "workers")
    for count in sorted({trials.inline.workers or 0, 1, 2} - {usual}):
        conditions = Conditions(workers=count, watch=True)
        if at := trials.effect(conditions, trials.unstable):
            is_drawn = trials.differing(trials.base, trials.run(conditions)) & trials.drawn - trials.unstable
            culprit = next(map(at_seeding_line, trials.draws), None) if is_drawn else None
            return finding(
                "worker-count", f"workers={usual} and {count} deliver different data.", at, culprit
            )
    return None


def seed_ignored(trials: Trials) -> Finding | None:
    """Try three more seeds. Columns that depend on draws must change with them, and 0 must count as a seed."""
    usual, base = _require(trials, "seed"), trials.base
    zero, *others = (trials.run(Conditions(seed=seed)) for seed in (0, usual + 1, usual + 2))
    following = set().union(*(trials.differing(base, trial) for trial in others))
    drawing = _drawing(trials)
    if base.did("draw") and (built := trials.attempt(Conditions(nudge="building", epochs=1))):
        # A fixed split or made-up data may ignore the seed. A shuffle may not.
        moved = trials.differing(base, built) - trials.unstable
        drawing += [
            column for column in sorted(moved) if compare.same_items(base.epochs[0], built.epochs[0], column)
        ]
    for column in drawing:
        if column not in following and (
            following <= trials.unstable or compare.is_varied(base.epochs[0], column)
        ):
            detail = f"It draws, yet seeds {usual}, {usual + 1} and {usual + 2} deliver the same data."
            return finding(
                "seed-ignored", detail, compare.start_of(base, column), _fixed_seeding(base, others[0])
            )
    detail = "Seed 0 is taken for no seed."
    true_zero = trials.attempt(Conditions(seed=0, true_zero=True))
    if true_zero and true_zero.did("truth") and (at := trials.first(zero, true_zero, trials.unstable)):
        return finding("seed-ignored", detail, at, true_zero.did("truth")[0])
    unseeded = next((at_seeding_line(draw) for draw in zero.did("draw") if draw.unseeded), None)
    if at := trials.effect(Conditions(seed=0, entropy=1), trials.unstable, zero):
        return finding("seed-ignored", detail, at, unseeded)
    return None


def _fixed_seeding(base: TrialResult, other: TrialResult) -> Event | None:
    """Return the line that seeds a generator which is in the same state under both seeds."""
    states = {draw.state for draw in other.did("draw")} - {None}
    draws = sorted(base.did("draw"), key=lambda draw: (draw.state not in states, draw.epoch is None))
    return next((at_seeding_line(draw) for draw in draws if draw.where), None)


def same_every_epoch(trials: Trials) -> Finding | None:
    """Check that the columns which depend on draws change from epoch 0 to epoch 1."""
    base = trials.base
    if base.traits.one_epoch:
        raise Skip("the loader is an iterator, so it has one epoch")
    if len(base.epochs) < 2:
        raise Skip("it needs two epochs")
    trials.require_stable_column(trials.unstable)
    before, after = ({draw.state for draw in trials.draws if draw.epoch == n} - {None} for n in (0, 1))
    if after and not before & after and not base.traits.hidden_draws:
        # Every generator moved on, so equal epochs are chance.
        return None
    one, other = base.epochs[:2]
    changing = compare.differing([one], [other])
    for column in _drawing(trials):
        repeats = column not in changing and (changing <= trials.unstable or compare.is_varied(one, column))
        if repeats or _only_reshuffled(trials, one, other, column):
            draws = sorted(
                trials.draws, key=lambda draw: (draw.where is None, draw.state not in before & after)
            )
            at = evolve(compare.start_of(base, column, 1), values=("the draws of epoch 0", "the same again"))
            detail = "It draws, yet epoch 1 repeats epoch 0."
            return finding("same-every-epoch", detail, at, next(map(at_seeding_line, draws), None))
    return None


def _only_reshuffled(trials: Trials, one: list[Batch], other: list[Batch], column: str) -> bool:
    """Return True if each sample gets the same draws in both epochs, and only a new order hides that."""
    if "seed" not in trials.base.arguments or not trials.base.complete or not compare.is_varied(one, column):
        return False
    if not compare.same_items(one, other, column) or compare.same_items(one, trials.nudged.epochs[0], column):
        return False
    return not compare.same_items(
        one, trials.run(Conditions(seed=trials.base.arguments["seed"] + 1)).epochs[0], column
    )


def duplicate_draws(trials: Trials) -> Finding | None:
    """Look for generator states and samples that come twice in one epoch."""
    base = trials.base
    if replay := _replayed(base):
        at = compare.first_repeat(base, compare.columns(base)[0])
        return finding("duplicate-draws", "Each worker delivers the whole stream.", at, replay)
    # Pinned entropy gives forks the same numbers where real entropy would not.
    drawing = [column for column in compare.columns(base) if column in trials.drawn - trials.unseeded]
    repeating = [column for column in drawing if _repeats(trials, column)]
    copied = _repeated_state(trials)
    if repeating or (copied and drawing):
        at = compare.first_repeat(base, repeating[0]) if repeating else compare.start_of(base, drawing[0])
        culprit = copied or next(iter(trials.draws), None)
        return finding("duplicate-draws", "Samples of one epoch get the same draws.", at, culprit)
    return None


def _repeats(trials: Trials, column: str) -> bool:
    """Return True if the column repeats precise values, and stops once copies of a generator are pulled apart."""
    epoch = trials.base.epochs[0]
    if not any(field.precise for field in compare.fields(epoch, column)):
        return False
    pairs = zip(compare.views(epoch, column), compare.views(trials.nudged.epochs[0], column), strict=True)
    return any(
        len(items) >= 8 and len(set(items)) <= 0.55 * len(items) and len(set(apart)) == len(apart)
        for items, apart in pairs
    )


def _repeated_state(trials: Trials) -> Event | None:
    """Return a line that keeps drawing from one generator state, or from the same states in two workers."""
    lines = defaultdict(list)
    for draw in trials.draws:
        if draw.epoch == 0 and draw.state and draw.where and not draw.unseeded:
            lines[draw.where].append(draw)
    for draws in lines.values():
        youngest = min(draw.age for draw in draws)
        fresh = [draw.state for draw in draws if draw.age == youngest]
        once_a_worker = len(fresh) <= len({draw.worker for draw in draws})
        states = [draw.state for draw in draws] if once_a_worker else fresh
        if len(set(states)) == 1 and max(Counter(draw.worker for draw in draws).values()) >= 3:
            return at_seeding_line(draws[0])
        owners = defaultdict(list)
        for draw in draws:
            owners[draw.state].append(draw.worker)
        copied = sum(len(workers) > 1 and len(set(workers)) == len(workers) for workers in owners.values())
        # Workers may also each draw for the whole stream, and keep only their share of it.
        if copied >= 3 and (trials.inline.workers is None or trials.differing(trials.base, trials.watched)):
            return draws[0]
    return None


def _is_doubled(items: list[str]) -> bool:
    return len(set(items)) <= 0.6 * len(items)


def _replayed(trial: TrialResult) -> Event | None:
    """Return a line that yields the same stream in two workers, if the epoch does hold its samples twice."""
    streams: dict[tuple[str | None, str], list[Event]] = defaultdict(list)
    for event in trial.did("yield"):
        if event.epoch == 0 and event.worker:
            streams[event.where, event.worker].append(event)
    seen = set()
    for (where, _), events in streams.items():
        opening = where, tuple(event.state for event in events[:4])
        if opening in seen and len(set(opening[1])) > 2:
            views = [compare.views(trial.epochs[0], column) for column in compare.columns(trial)]
            if _is_doubled(views[0].batches) or all(_is_doubled(view.rows) for view in views):
                return events[0]
        seen.add(opening)
    return None
