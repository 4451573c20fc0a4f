"""Find out whether the ranks of a distributed job get the same data or the same draws."""

from collections import defaultdict
from typing import NamedTuple

from attrs import evolve

from reprodata.audit import compare
from reprodata.audit.messages import Conditions, Event, TrialResult
from reprodata.audit.report import Finding
from reprodata.audit.runner import TrialError
from reprodata.audit.trials import Skip, Trials, finding
from reprodata.reading.shard import Shard

FIRST = Conditions(rank=Shard(0, 2), epochs=1, watch=True)
# Real ranks do not share the system's entropy.
SECOND = evolve(FIRST, rank=Shard(1, 2), entropy=1)
_ALONE = Conditions(rank=Shard(0, 1), epochs=1)
# A line that draws from fewer states than this is taken for a shuffle, which ranks are right to share.
_SAMPLES = 3


def same_across_ranks(trials: Trials) -> Finding | None:
    """Read as each of two ranks. They may share an order, but not the draws of their samples."""
    if "rank" not in trials.base.arguments:
        raise Skip("the target has no `rank` and `world_size` parameters")
    trials.require_stable_column(trials.unstable)
    try:
        first, second = trials.run(FIRST), trials.run(SECOND)
    except TrialError as error:
        raise Skip(f"as one of two ranks, {str(error).splitlines()[0]}") from None
    columns = [column for column in compare.columns(first) if column not in trials.unstable]
    differing = trials.differing(first, second)
    copies = _copied_draws(first, second)

    def found(detail: str, column: str, draw: Event | None) -> Finding:
        at = evolve(compare.start_of(first, column), values=("that of rank 0", "the same on rank 1"))
        return finding("same-across-ranks", detail, at, draw and _seeding(first, draw))

    if not columns or not second.epochs[0]:
        raise Skip("one of two ranks gets no data")
    if not differing:
        return found("Ranks 0 and 1 deliver the same data.", columns[0], None)
    detail = "Ranks 0 and 1 give their samples the same draws."
    for column in columns:
        if (
            column not in differing
            and compare.is_varied(first.epochs[0], column)
            and _is_random(trials, column)
        ):
            return found(detail, column, next(iter(copies or trials.draws), None))
    drawn = [column for column in columns if column in trials.drawn]
    if copies and (altered := [column for column in drawn if not _is_share(trials, second, column)]):
        has_own_draws = len(copies) < len(_states(first))
        for draw in copies[:_SAMPLES]:
            if not has_own_draws or not _chooses_samples(trials, draw):
                return found(detail, altered[0], draw)
    return None


class _Site(NamedTuple):
    """One line's use of one generator."""

    where: str | None
    origin: str | None


def _states(trial: TrialResult) -> dict[_Site, dict[str, Event]]:
    """Return the draws of each site that draws once or more per sample, keyed by the generator's state."""
    sites: dict[_Site, dict[str, Event]] = defaultdict(dict)
    for draw in trial.did("draw"):
        if draw.state:
            sites[_Site(draw.where, draw.origin)][draw.state] = draw
    return {site: draws for site, draws in sites.items() if len(draws) >= _SAMPLES}


def _copied_draws(first: TrialResult, second: TrialResult) -> list[Event]:
    """Return one draw of each site whose generator states are mostly the same on both ranks."""
    ours, theirs = _states(first), _states(second)
    return [
        next(iter(ours[site].values()))
        for site in ours
        if site in theirs
        and 2 * len(ours[site].keys() & theirs[site].keys()) > min(len(ours[site]), len(theirs[site]))
    ]


def _is_random(trials: Trials, column: str) -> bool:
    """Return True if the column depends on draws. Those in a scope are not logged, but they follow the seed."""
    if column in trials.drawn:
        return True
    seed = trials.base.arguments.get("seed")
    other = None if seed is None else trials.attempt(Conditions(seed=seed + 1))
    return other is not None and column in trials.differing(trials.base, other)


def _is_share(trials: Trials, rank: TrialResult, column: str) -> bool:
    """Return True if a single process yields the rank's items too. Each rank may draw for all and keep its share."""
    if (alone := trials.attempt(_ALONE)) is None:
        return False
    batches = rank.epochs[0] if alone.complete else rank.epochs[0][: len(alone.epochs[0]) // 2]
    views = zip(compare.views(batches, column), compare.views(alone.epochs[0], column), strict=True)
    return any(set(own) <= set(everything) for own, everything in views)


def _chooses_samples(trials: Trials, draw: Event) -> bool:
    """Return True if other numbers on the draw's line move items or change every field, as in a shuffle buffer."""
    alone = trials.attempt(_ALONE)
    nudged = trials.attempt(evolve(_ALONE, nudge="reading", only=(draw.where or "",)))
    if alone is None or nudged is None:
        return True
    one, other = alone.epochs[0], nudged.epochs[0]
    varied = {column for column in compare.columns(alone) if compare.is_varied(one, column)}
    moved = any(compare.are_moved(one, other, column) for column in varied)
    return moved or varied <= trials.differing(alone, nudged)


def _seeding(trial: TrialResult, draw: Event) -> Event:
    """Move a draw to the line that seeded it. A stock loader seeds its workers from the parent's global generator."""
    inherited = (each for each in trial.did("draw") if draw.shared and each.shared and each.origin)
    seeded = draw if draw.origin else next(inherited, None)
    return seeded._replace(where=seeded.origin, thread="MainThread") if seeded else draw
