"""Causes that make two runs differ when nothing about the target changed."""

import time
from collections import defaultdict

from attrs import evolve

from reprodata.audit import compare
from reprodata.audit.messages import Conditions, Event, TrialResult
from reprodata.audit.report import Finding
from reprodata.audit.trials import Trials, at_seeding_line, finding


def hash_seeds(trials: Trials) -> range:
    """Return the hash seeds to try. Each needs its own interpreter, which takes seconds with a framework."""
    return range(1, 4 if trials.has_framework else 8)


def _jittered(trials: Trials) -> list[TrialResult]:
    if not trials.base.did("start"):
        return []
    return [trials.run(Conditions(jitter=setting, epochs=1)) for setting in (1, 2, 3)]


def repeats(trials: Trials) -> list[TrialResult]:
    """Return the trials that differ from the first only in their process and their timing."""
    return [trials.run(Conditions(process=1)), *_jittered(trials)]


def measure_noise(trials: Trials) -> None:
    """Find the columns that differ between trials although everything that can be pinned is pinned."""
    if trials.base.traits.calendar:
        # Datetime.now() cannot be pinned, and is often cut to seconds.
        time.sleep(1)
    for trial in repeats(trials):
        trials.noise |= trials.differing(trials.base, trial)


def _threaded_global_draws(trials: Trials) -> list[Event]:
    return [draw for draw in trials.draws if draw.shared and draw.worker and not draw.forked]


def _is_race(trials: Trials) -> bool:
    """Return True if timing explains the noise, and False if entropy that cannot be pinned does."""
    base = trials.base
    if base.traits.hidden_entropy or (base.did("outside") and base.did("draw")):
        return False
    if _threaded_global_draws(trials):
        return True
    jittered = _jittered(trials)
    busy = max((len({event.worker for event in trial.did("work")}) for trial in jittered), default=0)
    several = busy > 1 or (not busy and len(base.did("start")) > 1)
    timed = any(trials.differing(base, trial) for trial in jittered)
    return (
        several and timed and (bool(_reordered(trials)) or not (base.did("outside") or base.traits.calendar))
    )


def _reordered(trials: Trials) -> set[str]:
    """Return the noisy columns that keep their items and change their order."""
    found = set()
    for column in trials.noise:
        own, nudged = (
            compare.views(trials.base.epochs[0], column),
            compare.views(trials.nudged.epochs[0], column),
        )
        for trial in repeats(trials):
            for items, other, moved in zip(own, compare.views(trial.epochs[0], column), nudged, strict=True):
                # Threads that share a generator also deal out the same numbers in another order.
                dealt = compare.overlap(items, moved) < 0.5 or len(set(items)) < 0.75 * len(items)
                if (
                    items != other
                    and compare.overlap(items, other) >= 0.5
                    and not (dealt and trials.drawn and trials.draws)
                ):
                    found.add(column)
    return found


def unseeded(trials: Trials) -> Finding | None:
    """Give the target other entropy and another time. Noise that no race explains counts too."""
    base = trials.base
    draws = [draw for draw in base.did("draw") if draw.unseeded]
    suspects = [*map(at_seeding_line, draws), *base.did("clock")]
    detail = "Two fresh processes deliver different data."
    varied = [
        trials.run(Conditions(entropy=n))
        for n in range(1, 3 if trials.has_framework else 6)
        if suspects or trials.has_framework
    ]
    for trial in varied:
        trials.unseeded |= trials.differing(base, trial) - trials.noise
    for number, trial in enumerate(varied, 1):
        if at := trials.first(base, trial, trials.noise):
            return finding(
                "unseeded", detail, at, _unseeded_line(trials, suspects, Conditions(entropy=number))
            )
    reaching = [at_seeding_line(draw) for draw in draws if draw.where]
    if trials.noise - trials.overwritten and (reaching or not _is_race(trials)):
        trials.unseeded |= trials.noise if not _is_race(trials) else trials.noise - _reordered(trials)
        culprits = [
            *reaching,
            *base.did("outside"),
            *(at_seeding_line(draw) for draw in base.did("draw") if draw.origin),
        ]
        for trial in repeats(trials):
            if trials.unseeded and (at := trials.first(base, trial, trials.overwritten)):
                return finding("unseeded", detail, at, next(iter(culprits), None))
    return None


def _unseeded_line(trials: Trials, suspects: list[Event], conditions: Conditions) -> Event | None:
    """Return a draw from an unseeded global generator, or else the line where entropy or the time comes in."""
    shared = [draw for draw in trials.base.did("draw") if draw.shared and (draw.where or draw.unseeded)]
    if shared and trials.effect(evolve(conditions, only=("global",)), trials.noise):
        return min(shared, key=lambda draw: (not draw.unseeded, draw.where is None, draw.epoch is None))
    return trials.blame(suspects, conditions)


def arrival_order(trials: Trials) -> Finding | None:
    """Look for noise that appears when workers are delayed, and that only reorders items or has no other cause."""
    if not trials.noise - trials.overwritten or not _is_race(trials):
        return None
    columns = _reordered(trials)
    if (
        not columns
        and not _threaded_global_draws(trials)
        and not {"unseeded", "duplicate-draws"} & set(trials.found)
    ):
        columns = trials.noise
    for trial in reversed(repeats(trials)):
        if columns and (
            at := trials.first(trials.base, trial, (trials.noise - columns) | trials.overwritten)
        ):
            detail = "The data depends on which worker finishes first."
            # Where the items change too, a write may be what the workers race for.
            return finding(
                "arrival-order", detail, at, _by_timing(trials.base, trial, bool(_reordered(trials)))
            )
    return None


def _by_timing(base: TrialResult, jittered: TrialResult, reordered: bool) -> Event | None:
    """Return the call that yields results as they finish, or the read of a queue that several workers fill."""
    fillers = defaultdict(set)
    for put in base.did("put"):
        fillers[put.state].add(put.worker)
    shared = [get for get in base.did("get") if len(fillers[get.state]) > 1]
    workers = base.did("start") + jittered.did("work") if reordered else []
    return next((event for event in (*base.did("unordered"), *shared, *workers) if event.where), None)


def shared_global(trials: Trials) -> Finding | None:
    """Draw from the global generators between steps, and before each draw on a background thread."""
    trials.require_stable_column(trials.unseeded)
    detail = "The data changes when other code draws from a global generator."
    for conditions in (Conditions(), trials.inline):
        reference = trials.run(evolve(conditions, watch=True))
        draws = [draw for draw in reference.did("draw") if draw.shared and draw.epoch is not None]
        if draws and all(draw.unseeded for draw in draws):
            continue
        # Threads that race for the generator are noise already, and that noise is this cause.
        racing = _threaded_global_draws(trials) and _is_race(trials)
        ignored = trials.unseeded if racing else trials.unstable
        if racing:
            at = trials.first(
                reference, trials.run(evolve(conditions, disturb=True)), ignored | _reordered(trials)
            )
            at = at or trials.first(reference, trials.run(evolve(conditions, disturb=True)), ignored)
        else:
            at = trials.effect(evolve(conditions, disturb=True), ignored, reference)
        if at:
            return finding("shared-global", detail, at, next((draw for draw in draws if draw.where), None))
    return None


def hash_order(trials: Trials) -> Finding | None:
    """Start Python with other hash seeds."""
    trials.require_stable_column(trials.noise)
    for seed in hash_seeds(trials):
        if at := trials.effect(Conditions(hash_seed=seed), trials.noise):
            in_order = trials.attempt(Conditions(sets="sorted"))
            culprit = trials.blame(
                in_order.did("hash") if in_order else (), Conditions(sets="reversed"), in_order
            )
            return finding("hash-order", f"PYTHONHASHSEED=0 and {seed} deliver different data.", at, culprit)
    return None


def listing_order(trials: Trials) -> Finding | None:
    """List directories reversed, and then scrambled."""
    listings = trials.base.did("listing")
    if not listings:
        return None
    trials.require_stable_column(trials.noise)
    for order in (1, 2):
        if at := trials.effect(Conditions(listing=order), trials.noise):
            culprit = trials.blame(listings, Conditions(listing=order))
            return finding("listing-order", "The data follows the order of a directory listing.", at, culprit)
    return None
