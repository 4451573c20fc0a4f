"""Put the checks' findings together: root causes first, each with a line of code and with advice that fits."""

from typing import NamedTuple

from attrs import evolve

from reprodata.audit.messages import Event
from reprodata.audit.report import Finding
from reprodata.audit.trials import Trials


class Advice(NamedTuple):
    """What to do about a cause."""

    fix: str
    # How to fix it with reprodata, for code that does not use it yet.
    shortcut: str = ""


# In the order of the report.
ADVICE = {
    "unseeded": Advice(
        "Give every generator a seed that comes from the run's seed, never from the clock or the pid.",
        "rd.wrap(reader, seed=...) seeds them all.",
    ),
    "shared-global": Advice(
        "Draw from a generator that only the loader uses.",
        "rd.wrap(reader, seed=...) makes the global ones private.",
    ),
    "worker-count": Advice(
        "Derive each sample's draws and place from (seed, epoch, index), never from the worker.",
        "rd.Pipeline(dataset).reader(seed=..., workers=...) does.",
    ),
    "duplicate-draws": Advice(
        "Give each sample its own stream, such as default_rng([seed, epoch, index]), and each worker its own "
        "share of the data."
    ),
    "same-every-epoch": Advice(
        "Put the epoch into the seed, such as default_rng([seed, epoch]), and pass it on with set_epoch().",
        "For a validation set, use rd.wrap(..., fixed_epoch=0).",
    ),
    "same-across-ranks": Advice(
        "Shuffle alike on all ranks and give each its share. Seed each sample's draws with its index in the whole "
        "dataset, or with the rank. A reader does both with shard=rd.Shard(rank, world_size)."
    ),
    "seed-ignored": Advice(
        "Pass the seed to every generator, and test it with `seed is None`, since 0 is a seed."
    ),
    "hash-order": Advice("Use sorted() on a set before its order matters, and hashlib in place of hash()."),
    "listing-order": Advice("Put sorted() around the listing.", "rd.files() lists in order."),
    "arrival-order": Advice(
        "Take results in the order of their inputs: imap, Executor.map or order=True.",
        "rd.Pipeline(...).map(...) does, on any number of workers.",
    ),
    "history": Advice(
        "Compute each sample from its index and epoch alone. Shuffle a copy, and keep no counter or cache of "
        "earlier samples."
    ),
    "buffer-reuse": Advice("Yield a new array each time, such as buffer.copy()."),
    "source-mutated": Advice("Copy the stored sample before changing it: `x = x * 2`, not `x *= 2`."),
}

# Each worker has its own copy of what is written, so these follow from a write unless they have a line of their own.
_FOLLOW_A_WRITE = ("unseeded", "worker-count", "arrival-order", "history")
# These are symptoms when one generator is copied to each worker.
_FOLLOW_A_COPY = ("worker-count", "same-every-epoch", "history")
_PARAMETERS = {"worker-count": "workers", "seed-ignored": "seed", "same-across-ranks": "rank"}


def conclude(trials: Trials) -> tuple[Finding, ...]:
    """Return the findings, with each symptom right after its root cause."""
    found = [trials.found[cause] for cause in ADVICE if cause in trials.found]
    roots = {each.cause: _root_of(each, trials) for each in found}
    ordered = []
    for root in sorted(found, key=lambda each: each not in roots.values()):
        if roots[root.cause] is None:
            symptoms = [each for each in found if roots[each.cause] is root]
            root = evolve(_with_line(root, trials), fix=root.fix or _advice(root.cause, trials))
            ordered += [root, *(_as_symptom(root, symptom) for symptom in symptoms)]
    return tuple(ordered)


def _advice(cause: str, trials: Trials) -> str:
    fix, shortcut = ADVICE[cause]
    return f"{fix} {shortcut}".strip() if trials.offers_shortcuts else fix


def _root_of(finding: Finding, trials: Trials) -> Finding | None:
    """Return the finding that this one is a symptom of, or None if it is a root cause."""
    write = trials.found.get("source-mutated") or trials.found.get("history")
    if (
        write
        and write is not finding
        and finding.cause in _FOLLOW_A_WRITE
        and finding.where in (None, write.where)
    ):
        return _root_of(write, trials) or write
    copy = trials.found.get("duplicate-draws")
    if copy and finding.cause in _FOLLOW_A_COPY and _generators(copy, trials) & _generators(finding, trials):
        return copy
    return None


def _generators(finding: Finding, trials: Trials) -> set[str]:
    """Return the lines that seeded the generators which the finding's line seeds or draws from."""
    draws = trials.draws if finding.where else ()
    return {draw.origin for draw in draws if draw.origin and finding.where in (draw.where, draw.origin)}


def _as_symptom(root: Finding, symptom: Finding) -> Finding:
    located = symptom if symptom.where else root
    return evolve(symptom, where=located.where, thread=located.thread, fix=root.fix, symptom_of=root.cause)


def _with_line(finding: Finding, trials: Trials) -> Finding:
    """Give a line to a finding that has none: where the target used the parameter, or where it made the loader."""
    if finding.where:
        return finding
    base = trials.base
    made = sorted(base.did("made"), key=lambda event: not str(event.state).startswith("Random"))
    used = [event for event in base.did("parameter") if event.state == _PARAMETERS.get(finding.cause)]
    suspects: list[Event] = [*reversed(used), *made]
    if finding.cause == "arrival-order":
        suspects = [*base.did("start"), *suspects]
    event = next((event for event in suspects if event.where), None)
    return evolve(finding, where=event.where, thread=event.thread) if event else finding
