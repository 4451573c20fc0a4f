"""The checks of a script's data, where they differ from those of a loader's factory.

A factory is asked what could go wrong in some program. A script is the program, so only what does go wrong in it
counts. And its runs are slow, so a check that can only explain a difference waits until there is one.
"""

from collections import defaultdict
from collections.abc import Iterator

from attrs import evolve

from reprodata.audit import compare
from reprodata.audit.checks import ranks, reruns, seeding, state
from reprodata.audit.messages import Conditions, Event, TrialResult
from reprodata.audit.report import Finding
from reprodata.audit.script.trials import ScriptTrials
from reprodata.audit.trials import Skip, at_seeding_line, finding

# A line that seeds this many generators in an epoch is taken to seed each sample.
_SAMPLES = 3


def unseeded(trials: ScriptTrials) -> Finding | None:
    """Look for unseeded draws. Scripts read the pid and the date for their logs, so those are no suspects here."""
    base = trials.base
    suspects = list(_outside_suspects(trials)) if trials.noise else []
    base.events = [*(event for event in base.events if event.kind != "outside"), *suspects]
    found = reruns.unseeded(trials)
    unseeded_lines = [at_seeding_line(draw) for draw in base.did("draw") if draw.unseeded]
    seeded = {draw.origin for draw in base.did("draw")} - {
        event.where for event in (*suspects, *unseeded_lines)
    }
    if found and trials.unseeded <= trials.noise and found.where in seeded - {None}:
        detail = (
            f"{found.detail} The generators start alike, so look for compiled code or a file that changes."
        )
        return evolve(found, detail=detail, where=None, thread=None)
    return found


def _outside_suspects(trials: ScriptTrials) -> Iterator[Event]:
    """Yield the seedings that differ between runs, or if all draws agree, each reading of the pid or entropy."""
    one, other = (trials.run(Conditions(process=n, watch=True, repeat=True)) for n in (0, 1))
    ours, theirs = _first_states(one), _first_states(other)
    for origin, draws in ours.items():
        if origin in theirs and not draws.keys() & theirs[origin].keys():
            yield next(iter(draws.values()))._replace(kind="outside", where=origin)
    if trials.differing(one, other) and not any(_drawing_otherwise(one, other)):
        yield from reversed(trials.base.did("outside"))


def _first_states(trial: TrialResult) -> dict[str, dict[str, Event]]:
    """Return the first draws of the generators that each line seeded, keyed by their states."""
    states: dict[str, dict[str, Event]] = defaultdict(dict)
    for draw in trial.did("draw"):
        if draw.origin and draw.state and not draw.age:
            states[draw.origin][draw.state] = draw
    return states


def shared_global(trials: ScriptTrials) -> Finding | None:
    """Look for noise that comes from threads which draw from one global generator."""
    base, excused = trials.base, trials.unseeded | trials.overwritten
    seen = next(filter(None, (trials.first(base, each, excused) for each in reruns.repeats(trials))), None)
    if seen is None or (found := reruns.shared_global(trials)) is None:
        return None
    others = (each for each in base.did("draw") if each.shared and each.in_step and each.where)
    rival = next((f"the training loop at {each.where}" for each in others), "another thread")
    detail = f"A loader's thread races with {rival} for a global generator."
    return evolve(finding("shared-global", detail, seen), where=found.where, thread=found.thread)


def worker_count(trials: ScriptTrials) -> Finding | None:
    """Give each of the script's loaders the fewest workers, and then two."""
    base, own = trials.base, trials.base.training.workers
    if not own:
        raise Skip("the script's loader has no workers to vary")
    trials.require_stable_column(trials.unstable)
    for count in trials.worker_counts:
        conditions = Conditions(workers=count, watch=True)
        if at := trials.effect(conditions, trials.unstable):
            usual = " or ".join(map(str, sorted(own - {count})))
            detail = f"The data changes when the number of workers goes from {usual} to {count}."
            # A line that seeds each sample draws otherwise as soon as the order changes, and is not to blame.
            moved = _drawing_otherwise(base, trials.run(conditions))
            culprit = next((draw for draw in moved if not _seeds_each_sample(trials, draw.origin)), None)
            return finding("worker-count", detail, at, culprit)
    return None


def _drawing_otherwise(one: TrialResult, other: TrialResult) -> Iterator[Event]:
    """Yield one draw from each line of a loader that gets other numbers in one trial than in the other."""
    ours, theirs = _states(one), _states(other)
    for where, draws in ours.items():
        if where in theirs and not (
            draws.keys() <= theirs[where].keys() or theirs[where].keys() <= draws.keys()
        ):
            yield next(iter(draws.values()))


def _states(trial: TrialResult) -> dict[str, dict[str, Event]]:
    states: dict[str, dict[str, Event]] = defaultdict(dict)
    for draw in trial.did("draw"):
        if draw.where and draw.state and draw.worker:
            states[draw.where][draw.state] = draw
    return states


def duplicate_draws(trials: ScriptTrials) -> Finding | None:
    """Look for repeated draws, except where a peek at a batch or a second source has restarted the workers."""
    found = seeding.duplicate_draws(trials)
    # The batches themselves show it.
    if found is None or found.values:
        return found
    draws = [draw for draw in trials.draws if draw.epoch == 0 and draw.where == found.where]
    workers = {draw.worker for draw in draws}
    if len(workers) > 1 and all(draw.shared and not draw.forked for draw in draws):
        # Threads share one generator, and two may log its state before either has drawn.
        return None
    if len(workers) > max((1, *trials.base.training.workers)):
        raise Skip("the script starts its workers more than once in an epoch")
    return found


def _seeds_each_sample(trials: ScriptTrials, origin: str | None) -> bool:
    starts = {
        draw.state for draw in trials.draws if draw.origin == origin and not draw.age and not draw.epoch
    }
    return origin is not None and len(starts) >= _SAMPLES


def same_every_epoch(trials: ScriptTrials) -> Finding | None:
    """Check that draws change from epoch 0 to epoch 1, if the script gets that far."""
    if len(trials.base.epochs) < 2 or not trials.base.epochs[1]:
        raise Skip(f"the runs stop in epoch 0, {trials.base.training.stopped}")
    found = seeding.same_every_epoch(trials)
    if found and _seeds_each_sample(trials, found.where):
        raise Skip(f"{found.where} gives each sample the same seed in each epoch, which may be meant")
    return found


def seed_ignored(trials: ScriptTrials) -> Finding | None:
    """Raise the seed on the command line by one. Columns that depend on the global generators must change."""
    if trials.seed is None:
        raise Skip("the command line has no --seed")
    trials.require_stable_column(trials.unstable)
    base = trials.base
    draws = [each for each in trials.draws if each.shared and each.worker and each.where]
    draws = [each for each in draws if not _seeds_each_sample(trials, each.origin)]
    reached = [column for column in compare.columns(base) if column in trials.drawn - trials.unstable]
    if not reached or not (draws or base.traits.hidden_draws):
        return None
    if trials.differing(base, trials.run(Conditions(seed=trials.seed + 1))) - trials.unstable:
        return None
    detail = f"It draws, yet seeds {trials.seed} and {trials.seed + 1} deliver the same data."
    culprit = next((at_seeding_line(draw) for draw in (*draws, *trials.draws) if draw.origin), None)
    return finding("seed-ignored", detail, compare.start_of(base, reached[0]), culprit)


def same_across_ranks(trials: ScriptTrials) -> Finding | None:
    """Compare two ranks by setting a launcher's variables, if the script is written for several ranks."""
    trials.require_stable_column(trials.unstable)
    trials.require_distributed()
    return ranks.same_across_ranks(trials)


def _differs(trials: ScriptTrials) -> bool:
    """Return True if the data changes with workers or timing. Only then can a dataset's state between samples show."""
    return bool(trials.noise) or "worker-count" in trials.found


def source_mutated(trials: ScriptTrials) -> Finding | None:
    """Read the samples of the script's dataset a second time."""
    return state.source_mutated(trials) if _is_worth_indexing(trials) else None


def history(trials: ScriptTrials) -> Finding | None:
    """Read the script's dataset in another order."""
    return state.history(trials) if _is_worth_indexing(trials) else None


def _is_worth_indexing(trials: ScriptTrials) -> bool:
    if not _differs(trials):
        raise Skip("there is no difference that it could explain")
    if not trials.base.traits.indexed or not trials.attempt(evolve(trials.inline, plan="forward")):
        raise Skip("the dataset cannot be read by index")
    return True
