"""What the audit asks of one trial, and what the trial hands back. A trial is one run of the target."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

import attrs

from reprodata.launch.private_view import PrivateView
from reprodata.reading.shard import Shard

TRIAL_FOLDER = "REPRODATA_AUDIT_TRIAL"  # the variable that leads a trial's processes to its folder

Plan = Literal[
    "epochs",  # one epoch after the other, as a training loop reads them
    "resume",  # the same, but without epoch 0
    "rewind",  # each epoch starts from the same generator states
    "break",  # as "rewind", and epoch 0 is left early
    "forward",  # the dataset by index, each sample from the same generator states
    "backward",  # as "forward", from the last index down
    "twice",  # as "forward", after the first half has been read once
]


@attrs.frozen
class Conditions:
    """The defaults pin everything that can be pinned, so that one thing at a time can be changed."""

    process: int = 0  # trials with different numbers share no parent process
    repeat: bool = False  # the same conditions once more
    hash_seed: int = 0
    entropy: int = 0  # stands in for the system's entropy and for the clock
    listing: int = 0  # directories are listed sorted (0), reversed (1) or scrambled (2)
    jitter: int = 0  # no worker is delayed (0), all at random (1), or every other one (2 and 3)
    seed: int | None = None  # None takes the usual one
    true_zero: bool = False  # the seed is a 0 that passes `if seed:`
    workers: int | None = None
    rank: Shard | None = None
    disturb: bool = False  # other code draws from the global generators
    nudge: Literal["reading", "building"] | None = None  # generators skip ahead before each draw
    sets: Literal["sorted", "reversed"] | None = (
        None  # the order in which the user's code meets a set's items
    )
    only: tuple[str, ...] | None = None  # the lines to which `entropy`, `listing`, `nudge` or `sets` applies
    alter: tuple[str, ...] = ()  # the paths of stored data to alter before reading
    writes: tuple[str, ...] | None = (
        None  # log the writes to the stored data at these paths, or with none, to all
    )
    undo: str | None = None  # what a sample writes from this line on is taken back after it
    epochs: int | None = None
    plan: Plan = "epochs"
    watch: bool = False  # also note generator states, yields and changes to stored data
    protect: bool = False  # a script runs as under `reprodata run`


class Import(NamedTuple):
    """A module that a supervisor imports once, so that its forks need not."""

    module: str
    environ: dict[str, str]  # the variables that the target had set by then


@attrs.frozen
class Script:
    """A training script, and what its first trials have shown of it."""

    name: str
    arguments: tuple[str, ...]
    module: bool
    start_time: float  # what its pinned clock begins at
    installed: tuple[str, ...] = ()  # the folders of installed packages that make its loaders
    loader: str | None = None  # the one that it trains on
    activates: bool = False  # it calls reprodata.activate()


@attrs.frozen
class TrialSpec:
    """All that a trial's process needs to know."""

    target: str | bytes | Script  # a name such as "data.py:make", a pickle, or a script
    search_path: list[str]
    batches: int
    epochs: int
    timeout: float
    folder: Path  # the trial's own. Its parent holds the values of all trials' batches.
    fork: bool
    view: PrivateView | None  # None where it runs on the real files
    conditions: Conditions = Conditions()
    preload: tuple[Import, ...] = ()


EventKind = Literal[
    "draw",
    "clock",
    "outside",  # a reading that cannot be pinned: the pid, a uuid or the system's entropy
    "hash",  # a call of hash(), or the use of a set's order
    "listing",
    "truth",  # the seed was tested with `if seed:`
    "start",  # of a thread or process
    "work",  # a worker entered one of the user's functions
    "yield",
    "reuse",  # an array that had been yielded has changed
    "write",
    "unordered",  # a call that hands out results as they come
    "put",
    "get",
    "made",  # a library's dataset, loader, sampler or random transform
    "parameter",  # a use of the seed, the workers or the rank
]


class Event(NamedTuple):
    """Something that the target did, and the line of the user's that did it."""

    kind: EventKind
    where: str | None
    thread: str
    worker: str  # "" on the consumer's thread
    forked: bool
    epoch: int | None  # None until the loader is built
    in_step: bool = False  # a script did it with a batch in hand, and not its loader
    shared: bool = False  # a draw from a global generator
    unseeded: bool = False
    origin: str | None = None  # where the generator was seeded
    state: str | None = (
        None  # identifies the generator's state, the value, the queue, the class or the variable
    )
    age: int = 0  # draws since the generator was seeded
    reseeded: bool = False  # the generator was seeded after reading had begun
    loop: int = 0  # the number of the script's loop that was reading


@attrs.frozen
class FieldDigest:
    """One field of one batch."""

    column: str  # the field's name, less its place in a list of samples
    digest: str
    rows: tuple[str, ...]
    precise: bool  # too finely valued for rows to be equal by chance
    dimensions: int
    summary: str


Batch = dict[str, FieldDigest]


@attrs.frozen
class Difference:
    """A place in the data, and the two values that were seen there."""

    epoch: int
    step: int
    field: str | None
    element: tuple[int, ...] | None = None
    values: tuple[str, str] | None = None


@attrs.frozen
class Change:
    """Stored data that reading changed."""

    path: str
    reordered: bool = False  # it holds the same items as before
    element: tuple[int, ...] | None = None
    values: tuple[str, str] | None = None

    @property
    def family(self) -> str:
        """What it has in common with the same store of other rows."""
        return re.sub(r"\[\d+\]", "[]", self.path)


@attrs.frozen
class Traits:
    """What kind of loader the target gave."""

    one_epoch: bool = False  # an iterator that cannot start again
    set_epoch: bool = False
    indexed: bool = False  # it, or the dataset in a stock loader, can be read by index
    stock: bool = False  # a framework's own loader, round a dataset of the user's
    graph: bool = False  # a graph of datasets, which its framework runs on threads of its own
    reprodata: bool = False  # a pipeline of ours is in use
    calendar: bool = False  # the user's code has imported datetime, whose clock cannot be pinned
    hidden_draws: bool = False  # it draws in compiled code
    hidden_entropy: bool = False  # and nothing has seeded that


class Value(NamedTuple):
    """A parameter or a loss."""

    digest: str
    text: str
    where: str | None  # the line that made it


class Dropout(NamedTuple):
    """A dropout layer that its framework cannot repeat on the CPU, and the line that made it."""

    framework: str
    where: str


class Step(NamedTuple):
    """One training step."""

    epoch: int
    step: int
    loss: Value | None  # None where it is out of sight
    weights: dict[str, Value]  # afterwards


class LoaderUse(NamedTuple):
    """What a script did with one of its loaders."""

    passes: list[list[Batch]]  # the batches of its first loops, named as in the trial's epochs
    loops: set[int]  # the numbers that the events of its loops have
    trained: bool

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(field.column for batch in self.passes[0] for field in batch.values()))


@attrs.define
class Training:
    """What a script did besides reading."""

    weights: dict[str, Value] = attrs.Factory(dict)  # before the first step
    steps: list[Step] = attrs.Factory(list)
    unseeded: str | None = None  # the call that would have seeded the first parameter, if it was missing
    dropout: Dropout | None = None
    workers: set[int] = attrs.Factory(set)  # the counts that the script asked for
    loaders: dict[str, LoaderUse] = attrs.Factory(dict)  # by the lines that make them
    # On a rank: the hashes of the items in lists and arrays, by the number of a loop and a path from its loader.
    collections: dict[tuple[int, str], frozenset[int]] = attrs.Factory(dict)
    split_seeds: dict[str, int] = attrs.Factory(dict)  # of the lines that split a dataset in compiled code
    joined: bool = False  # it tried to reach other ranks
    gaps: list[str] = attrs.Factory(list)  # what `reprodata run` did not cover
    stopped: str = ""  # why the trial ended


@attrs.define
class TrialResult:
    """What a trial read and saw."""

    epochs: list[list[Batch]] = attrs.Factory(list)
    complete: bool = True  # epoch 0 ended by itself
    arguments: dict[str, int] = attrs.Factory(dict)  # those that the audit varies, as they were in this trial
    traits: Traits = Traits()
    overwritten: list[Difference] = attrs.Factory(list)  # within their own epoch
    overwritten_later: list[Difference] = attrs.Factory(list)
    changes: list[Change] = attrs.Factory(list)
    events: list[Event] = attrs.Factory(list)
    training: Training = attrs.Factory(Training)

    def did(self, kind: EventKind) -> list[Event]:
        return [event for event in self.events if event.kind == kind]


@attrs.frozen
class Failure:
    """The target could not be read to the end."""

    message: str


@attrs.frozen
class Preload:
    """The target makes slow imports that its supervisor should do. The trial is to be run again."""

    imports: tuple[Import, ...]
    script: Script | None = None  # with what the next trials have to know from their start


Outcome = TrialResult | Failure | Preload
