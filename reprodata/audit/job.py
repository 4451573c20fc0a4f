"""What the audit asks of one run, and what the run hands back."""

from pathlib import Path
from typing import Literal, NamedTuple

import attrs

INSIDE = "REPRODATA_AUDIT_JOB"  # set in a run's processes, to its folder


@attrs.frozen
class Conditions:
    """The defaults pin everything that can be pinned, so that one thing at a time can be changed."""

    process: int = 0  # runs with different numbers share no parent process
    repeat: bool = False  # the same conditions once more
    hash_seed: int = 0
    entropy: int = 0  # stands in for the system's entropy and for the clock
    listing: int = 0
    jitter: int = 0
    seed: int | None = None  # None takes the usual one
    true_zero: bool = False  # the seed is a 0 that passes `if seed:`
    workers: int | None = None
    disturb: bool = False  # other code draws from the global generators
    nudge: Literal["reading", "building"] | None = None  # generators skip ahead before each draw
    only: str | None = None  # the one line to which `entropy` or `listing` applies
    poke: tuple[str, ...] = ()  # stored data to alter before reading
    epochs: int | None = None
    plan: Literal["epochs", "resume", "rewind", "break", "forward", "backward", "twice"] = "epochs"
    watch: bool = False  # also note generator states, yields and changes to stored data


@attrs.frozen
class Job:
    target: str | bytes
    path: list[str]
    batches: int
    epochs: int
    timeout: float
    folder: Path
    fork: bool
    conditions: Conditions = Conditions()
    preload: tuple[str, ...] = ()
    environ: dict[str, str] = attrs.Factory(dict)  # what the target set before it imported a framework


class Event(NamedTuple):
    """Something that the target did, and the line of the user's that did it."""

    kind: str
    where: str | None
    thread: str
    worker: str  # "" on the consumer's thread
    forked: bool
    epoch: int | None  # None until the loader is built
    shared: bool = False  # a draw from a global generator
    unseeded: bool = False
    origin: str | None = None  # where the generator was seeded
    state: str | None = None
    age: int = 0  # draws since then


@attrs.frozen
class Cell:
    """One field of one batch."""

    column: str  # the field's name, less its place in a list of samples
    digest: str
    rows: tuple[str, ...]
    precise: bool  # too finely valued for rows to be equal by chance
    dimensions: int
    summary: str


Batch = dict[str, Cell]


@attrs.frozen
class Difference:
    epoch: int
    step: int
    field: str | None
    element: tuple[int, ...] | None = None
    values: tuple[str, str] | None = None


@attrs.frozen
class Change:
    """Stored data that reading changed."""

    path: str
    reordered: bool
    element: tuple[int, ...] | None
    values: tuple[str, str] | None


@attrs.define
class Run:
    epochs: list[list[Batch]] = attrs.Factory(list)
    complete: bool = True  # epoch 0 ended by itself
    arguments: dict[str, int] = attrs.Factory(dict)
    traits: set[str] = attrs.Factory(set)
    overwritten: list[Difference] = attrs.Factory(list)  # within their own epoch
    overwritten_later: list[Difference] = attrs.Factory(list)
    changes: list[Change] = attrs.Factory(list)
    events: list[Event] = attrs.Factory(list)

    def did(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]


@attrs.frozen
class Needs:
    """The target imports a framework that its keeper has not loaded yet."""

    module: str
    environ: dict[str, str]
