"""Causes that lie in how seeds reach samples, epochs and workers."""

from collections import Counter, defaultdict

import attrs

from reprodata.audit import compare
from reprodata.audit.job import Batch, Event, Run
from reprodata.audit.lab import Lab, Skip, finding, seeding
from reprodata.audit.report import Finding


def _require(lab: Lab, parameter: str) -> int:
    if parameter not in lab.base.arguments:
        raise Skip(f"the target has no `{parameter}` parameter")
    lab.require_stable_column(lab.unstable)
    return lab.base.arguments[parameter]


def _drawing(lab: Lab) -> list[str]:
    return [column for column in compare.columns(lab.base) if column in lab.drawn - lab.unstable]


def worker_count(lab: Lab) -> Finding | None:
    usual = _require(lab, "workers")
    for count in sorted({lab.inline["workers"], 1, 2} - {usual}):
        if at := lab.effect(lab.unstable, workers=count, watch=True):
            culprit = next(map(seeding, lab.draws), None)
            return finding(
                "worker-count", f"workers={usual} and {count} deliver different data.", at, culprit
            )
    return None


def seed_ignored(lab: Lab) -> Finding | None:
    usual, base = _require(lab, "seed"), lab.base
    zero, others = lab.run(seed=0), [lab.run(seed=usual + 1), lab.run(seed=usual + 2)]
    following = set().union(*(lab.differing(base, run) for run in others))
    drawing = _drawing(lab)
    if base.did("draw") and (built := lab.attempt(nudge="building", epochs=1)):
        # A fixed split or made-up data may ignore the seed. A shuffle may not.
        moved = lab.differing(base, built) - lab.unstable
        drawing += [
            column for column in sorted(moved) if compare.same_items(base.epochs[0], built.epochs[0], column)
        ]
    for column in drawing:
        if column not in following and (
            following <= lab.unstable or compare.is_varied(base.epochs[0], column)
        ):
            detail = f"It draws, yet seeds {usual}, {usual + 1} and {usual + 2} deliver the same data."
            return finding(
                "seed-ignored", detail, compare.start_of(base, column), _fixed_seeding(base, others[0])
            )
    detail = "Seed 0 is taken for no seed."
    true_zero = lab.attempt(seed=0, true_zero=True)
    if true_zero and true_zero.did("truth") and (at := lab.first(zero, true_zero, lab.unstable)):
        return finding("seed-ignored", detail, at, true_zero.did("truth")[0])
    loose = next((seeding(draw) for draw in zero.did("draw") if draw.unseeded), None)
    if at := lab.effect(lab.unstable, zero, seed=0, entropy=1):
        return finding("seed-ignored", detail, at, loose)
    return None


def _fixed_seeding(base: Run, other: Run) -> Event | None:
    """The seeding of a generator that is in the same state under both seeds."""
    states = {draw.state for draw in other.did("draw")} - {None}
    draws = sorted(base.did("draw"), key=lambda draw: (draw.state not in states, draw.epoch is None))
    return next((seeding(draw) for draw in draws if draw.where), None)


def same_every_epoch(lab: Lab) -> Finding | None:
    base = lab.base
    if "spent once" in base.traits:
        raise Skip("the loader is an iterator, so it has one epoch")
    if len(base.epochs) < 2:
        raise Skip("it needs two epochs")
    lab.require_stable_column(lab.unstable)
    before, after = ({draw.state for draw in lab.draws if draw.epoch == n} - {None} for n in (0, 1))
    if after and not before & after and "hidden draws" not in base.traits:
        return None  # Every generator moved on, so equal epochs are chance.
    one, other = base.epochs[:2]
    changing = compare.differing([one], [other])
    for column in _drawing(lab):
        repeats = column not in changing and (changing <= lab.unstable or compare.is_varied(one, column))
        if repeats or _only_reshuffled(lab, one, other, column):
            draws = sorted(lab.draws, key=lambda draw: (draw.where is None, draw.state not in before & after))
            at = attrs.evolve(
                compare.start_of(base, column, 1), values=("the draws of epoch 0", "the same again")
            )
            detail = "It draws, yet epoch 1 repeats epoch 0."
            return finding("same-every-epoch", detail, at, next(map(seeding, draws), None))
    return None


def _only_reshuffled(lab: Lab, one: list[Batch], other: list[Batch], column: str) -> bool:
    """Whether a new order hides that each sample gets the same draws from the seed again."""
    if "seed" not in lab.base.arguments or not lab.base.complete or not compare.is_varied(one, column):
        return False
    if not compare.same_items(one, other, column) or compare.same_items(one, lab.nudged.epochs[0], column):
        return False
    return not compare.same_items(one, lab.run(seed=lab.base.arguments["seed"] + 1).epochs[0], column)


def duplicate_draws(lab: Lab) -> Finding | None:
    base = lab.base
    if replay := _replayed(base):
        at = compare.first_repeat(base, compare.columns(base)[0])
        return finding("duplicate-draws", "Each worker delivers the whole stream.", at, replay)
    # Pinned entropy gives forks the same numbers where real entropy would not.
    drawing = [column for column in compare.columns(base) if column in lab.drawn - lab.unseeded]
    repeating = [column for column in drawing if _repeats(lab, column)]
    copied = _repeated_state(lab)
    if repeating or (copied and drawing):
        at = compare.first_repeat(base, repeating[0]) if repeating else compare.start_of(base, drawing[0])
        culprit = copied or next(iter(lab.draws), None)
        return finding("duplicate-draws", "Samples of one epoch get the same draws.", at, culprit)
    return None


def _repeats(lab: Lab, column: str) -> bool:
    """Whether the column repeats finely valued items, and stops once the generators are pulled apart."""
    epoch = lab.base.epochs[0]
    if not any(cell.precise for cell in compare.cells(epoch, column)):
        return False
    pairs = zip(compare.views(epoch, column), compare.views(lab.nudged.epochs[0], column), strict=True)
    return any(
        len(items) >= 8 and len(set(items)) <= 0.55 * len(items) and len(set(apart)) == len(apart)
        for items, apart in pairs
    )


def _repeated_state(lab: Lab) -> Event | None:
    """A line that draws from one generator state again and again, or from the same states in two workers."""
    lines = defaultdict(list)
    for draw in lab.draws:
        if draw.epoch == 0 and draw.state and draw.where and not draw.unseeded:
            lines[draw.where].append(draw)
    for draws in lines.values():
        youngest = min(draw.age for draw in draws)
        fresh = [draw.state for draw in draws if draw.age == youngest]
        once_a_worker = len(fresh) <= len({draw.worker for draw in draws})
        states = [draw.state for draw in draws] if once_a_worker else fresh
        if len(set(states)) == 1 and max(Counter(draw.worker for draw in draws).values()) >= 3:
            return seeding(draws[0])
        owners = defaultdict(list)
        for draw in draws:
            owners[draw.state].append(draw.worker)
        copied = sum(len(workers) > 1 and len(set(workers)) == len(workers) for workers in owners.values())
        # Workers may also each draw for the whole stream, and keep only their share of it.
        if copied >= 3 and (not lab.inline or lab.differing(lab.base, lab.run(**lab.inline, watch=True))):
            return draws[0]
    return None


def _replayed(run: Run) -> Event | None:
    """A line that yields the same stream in two workers, when the epoch does hold its samples twice."""
    streams: dict[tuple[str | None, str], list[Event]] = defaultdict(list)
    for event in run.did("yield"):
        if event.epoch == 0 and event.worker:
            streams[event.where, event.worker].append(event)
    seen = set()
    for (where, _), events in streams.items():
        opening = where, tuple(event.state for event in events[:4])
        if opening in seen and len(set(opening[1])) > 2:
            views = [compare.views(run.epochs[0], column) for column in compare.columns(run)]
            if any(len(set(items)) <= 0.6 * len(items) for items, _ in views[:1]) or all(
                len(set(rows)) <= 0.6 * len(rows) for _, rows in views
            ):
                return events[0]
        seen.add(opening)
    return None
