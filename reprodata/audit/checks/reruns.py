"""Causes that make two runs differ when nothing about the target changed."""

import time

from reprodata.audit import compare
from reprodata.audit.job import Event, Run
from reprodata.audit.lab import Lab, finding, seeding
from reprodata.audit.report import Finding


def hash_seeds(lab: Lab) -> range:
    """Each seed needs its own interpreter, and with a framework that costs seconds."""
    return range(1, 4 if lab.has_framework else 8)


def _jittered(lab: Lab) -> list[Run]:
    if not lab.base.did("start"):
        return []
    return [lab.run(jitter=setting, epochs=1) for setting in (1, 2, 3)]


def _reruns(lab: Lab) -> list[Run]:
    return [lab.run(process=1), *_jittered(lab)]


def measure_noise(lab: Lab) -> None:
    if "calendar" in lab.base.traits:
        time.sleep(1)  # datetime.now() cannot be pinned, and is often cut to seconds.
    for run in _reruns(lab):
        lab.noise |= lab.differing(lab.base, run)


def _threaded_global_draws(lab: Lab) -> list[Event]:
    return [draw for draw in lab.draws if draw.shared and draw.worker and not draw.forked]


def _is_race(lab: Lab) -> bool:
    """Whether timing explains the noise, rather than entropy that cannot be pinned."""
    base = lab.base
    if "hidden entropy" in base.traits or (base.did("outside") and base.did("draw")):
        return False
    if _threaded_global_draws(lab):
        return True
    jittered = _jittered(lab)
    busy = max((len({event.worker for event in run.did("work")}) for run in jittered), default=0)
    several = busy > 1 or (not busy and len(base.did("start")) > 1)
    timed = any(lab.differing(base, run) for run in jittered)
    return (
        several
        and timed
        and (bool(_reordered(lab)) or not (base.did("outside") or "calendar" in base.traits))
    )


def _reordered(lab: Lab) -> set[str]:
    """The noisy columns that keep their items and change their order."""
    found = set()
    for column in lab.noise:
        own, nudged = compare.views(lab.base.epochs[0], column), compare.views(lab.nudged.epochs[0], column)
        for run in _reruns(lab):
            for items, other, moved in zip(own, compare.views(run.epochs[0], column), nudged, strict=True):
                # Threads that share a generator also deal out the same numbers in another order.
                dealt = compare.overlap(items, moved) < 0.5 or len(set(items)) < 0.75 * len(items)
                if (
                    items != other
                    and compare.overlap(items, other) >= 0.5
                    and not (dealt and lab.drawn and lab.draws)
                ):
                    found.add(column)
    return found


def unseeded(lab: Lab) -> Finding | None:
    base = lab.base
    draws = [draw for draw in base.did("draw") if draw.unseeded]
    suspects = [*map(seeding, draws), *base.did("clock")]
    detail = "Two fresh processes deliver different data."
    varied = [
        lab.run(entropy=n) for n in range(1, 3 if lab.has_framework else 6) if suspects or lab.has_framework
    ]
    for run in varied:
        lab.unseeded |= lab.differing(base, run) - lab.noise
    for number, run in enumerate(varied, 1):
        if at := lab.first(base, run, lab.noise):
            culprit = lab.blame(suspects, entropy=number)
            shared = [draw for draw in base.did("draw") if draw.shared and draw.where]
            if shared and lab.first(base, lab.run(entropy=number, only="global"), lab.noise):
                culprit = min(shared, key=lambda draw: not draw.unseeded)
            return finding("unseeded", detail, at, culprit)
    reaching = [seeding(draw) for draw in draws if draw.where]
    if lab.noise - lab.overwritten and (reaching or not _is_race(lab)):
        lab.unseeded |= lab.noise if not _is_race(lab) else lab.noise - _reordered(lab)
        culprits = [
            *reaching,
            *base.did("outside"),
            *(seeding(draw) for draw in base.did("draw") if draw.origin),
        ]
        for run in _reruns(lab):
            if lab.unseeded and (at := lab.first(base, run, lab.overwritten)):
                return finding("unseeded", detail, at, next(iter(culprits), None))
    return None


def arrival_order(lab: Lab) -> Finding | None:
    if not lab.noise - lab.overwritten or not _is_race(lab):
        return None
    columns = _reordered(lab)
    if (
        not columns
        and not _threaded_global_draws(lab)
        and not {"unseeded", "duplicate-draws"} & set(lab.found)
    ):
        columns = lab.noise
    for run in reversed(_reruns(lab)):
        if columns and (at := lab.first(lab.base, run, (lab.noise - columns) | lab.overwritten)):
            culprit = next((event for event in lab.base.did("start") + run.did("work") if event.where), None)
            return finding("arrival-order", "The data depends on which worker finishes first.", at, culprit)
    return None


def shared_global(lab: Lab) -> Finding | None:
    lab.require_stable_column(lab.unseeded)
    detail = "The data changes when other code draws from a global generator."
    for conditions in ({}, lab.inline):
        reference = lab.run(**conditions, watch=True)
        draws = [draw for draw in reference.did("draw") if draw.shared and draw.epoch is not None]
        if draws and all(draw.unseeded for draw in draws):
            continue
        # Threads that race for the generator are noise already, and that noise is this cause.
        racing = _threaded_global_draws(lab) and _is_race(lab)
        ignored = lab.unseeded if racing else lab.unstable
        if racing:
            at = lab.first(reference, lab.run(**conditions, disturb=True), ignored | _reordered(lab))
            at = at or lab.first(reference, lab.run(**conditions, disturb=True), ignored)
        else:
            at = lab.effect(ignored, reference, **conditions, disturb=True)
        if at:
            return finding("shared-global", detail, at, next((draw for draw in draws if draw.where), None))
    return None


def hash_order(lab: Lab) -> Finding | None:
    lab.require_stable_column(lab.noise)
    for seed in hash_seeds(lab):
        if at := lab.effect(lab.noise, hash_seed=seed):
            culprit = next(iter(lab.run(hash_seed=seed).did("hash")), None)
            return finding("hash-order", f"PYTHONHASHSEED=0 and {seed} deliver different data.", at, culprit)
    return None


def listing_order(lab: Lab) -> Finding | None:
    listings = lab.base.did("listing")
    if not listings:
        return None
    lab.require_stable_column(lab.noise)
    for order in (1, 2):
        if at := lab.effect(lab.noise, listing=order):
            culprit = lab.blame(listings, listing=order)
            return finding("listing-order", "The data follows the order of a directory listing.", at, culprit)
    return None
