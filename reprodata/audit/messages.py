"""What the audit asks of one trial, and what the trial hands back. A trial is one run of the target."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

import attrs

from reprodata.launch.private_view import PrivateView
from reprodata.reading.shard import Shard

# The environment variable that tells a trial's processes where its folder is.
TRIAL_FOLDER = "REPRODATA_AUDIT_TRIAL"

Plan = Literal[
    # One epoch after the other, as a training loop reads them.
    "epochs",
    # The same, but without epoch 0.
    "resume",
    # Each epoch starts from the same generator states.
    "rewind",
    # As "rewind", and epoch 0 is left early.
    "break",
    # The dataset by index, each sample from the same generator states.
    "forward",
    # As "forward", from the last index down.
    "backward",
    # As "forward", after the first half has been read once.
    "twice",
]


@attrs.frozen
class Conditions:
    """How one trial is run. The defaults pin all that can be pinned, so that a check can change one thing."""

    # Trials with different numbers share no parent process.
    process: int = 0
    # Run the same conditions once more.
    repeat: bool = False
    hash_seed: int = 0
    # Stands in for the system's entropy and for the clock.
    entropy: int = 0
    # Directories are listed sorted (0), reversed (1) or scrambled (2).
    listing: int = 0
    # No worker is delayed (0), all at random (1), or every other one (2 and 3).
    jitter: int = 0
    # The target's `seed` argument. None takes its default.
    seed: int | None = None
    # The seed is a 0 that passes `if seed:`.
    true_zero: bool = False
    workers: int | None = None
    rank: Shard | None = None
    # Draw from the global generators between batches, as a training loop would.
    disturb: bool = False
    # Make generators skip ahead before each draw in this phase, to see which fields the draws reach.
    nudge: Literal["reading", "building"] | None = None
    # The order in which the user's code iterates over sets.
    sets: Literal["sorted", "reversed"] | None = None
    # The lines to which `entropy`, `listing`, `nudge` or `sets` applies.
    only: tuple[str, ...] | None = None
    # The paths of stored data to alter before reading.
    alter: tuple[str, ...] = ()
    # Log the writes to the stored data at these paths. An empty tuple means all of it.
    writes: tuple[str, ...] | None = None
    # After each sample, undo what it wrote from this line on.
    undo: str | None = None
    epochs: int | None = None
    plan: Plan = "epochs"
    # Also log generator states, yields and changes to stored data.
    watch: bool = False
    # Run a script as under `reprodata run`.
    protect: bool = False


class Import(NamedTuple):
    """A module that a supervisor imports once, so that its forks need not."""

    module: str
    # The environment variables that the target had set when it imported the module.
    environ: dict[str, str]


@attrs.frozen
class Script:
    """A training script, and what the audit has learnt about it from its first trials."""

    name: str
    arguments: tuple[str, ...]
    module: bool
    # The time at which its pinned clock starts.
    start_time: float
    # The folders of installed packages that make its loaders.
    installed: tuple[str, ...] = ()
    # The name of the loader that it trains on.
    loader: str | None = None
    # Whether it calls reprodata.activate().
    activates: bool = False


@attrs.frozen
class TrialSpec:
    """All that a trial's process needs to know."""

    # A name such as "data.py:make", a pickle, or a script.
    target: str | bytes | Script
    search_path: list[str]
    batches: int
    epochs: int
    timeout: float
    # The trial's own folder. Its parent holds the values of all trials' batches.
    folder: Path
    fork: bool
    # None if the trial runs on the real files.
    view: PrivateView | None
    conditions: Conditions = Conditions()
    preload: tuple[Import, ...] = ()


EventKind = Literal[
    "draw",
    "clock",
    # A reading that cannot be pinned: the pid, a uuid or the system's entropy.
    "outside",
    # A call of hash(), or the use of a set's order.
    "hash",
    "listing",
    # The seed was tested with `if seed:`.
    "truth",
    # A thread or process was started.
    "start",
    # A worker entered one of the user's functions.
    "work",
    "yield",
    # An array that had been yielded has changed.
    "reuse",
    "write",
    # A call that hands out results as they come.
    "unordered",
    "put",
    "get",
    # A library's dataset, loader, sampler or random transform.
    "made",
    # A use of the seed, the workers or the rank.
    "parameter",
]


class Event(NamedTuple):
    """Something that the target did. `where` is the line of the user's code that did it, as `file:line`."""

    kind: EventKind
    where: str | None
    thread: str
    # Identifies the worker thread or process. It is empty on the consumer's thread.
    worker: str
    forked: bool
    # None until the loader is built.
    epoch: int | None
    # A script did it during a training step, outside its loader.
    in_step: bool = False
    # It is a draw from a global generator.
    shared: bool = False
    unseeded: bool = False
    # Where the generator was seeded.
    origin: str | None = None
    # Depending on `kind`, identifies the generator's state, the value, the queue, the class or the variable.
    state: str | None = None
    # The number of draws since the generator was seeded.
    age: int = 0
    # The generator was seeded after reading had begun.
    reseeded: bool = False
    # The number of the script's loop that was reading.
    loop: int = 0


@attrs.frozen
class FieldDigest:
    """The digests of one field of one batch, whole and row by row."""

    # The field's name, without its index in a list of samples.
    column: str
    digest: str
    rows: tuple[str, ...]
    # Its values have so many digits that two rows cannot be equal by chance.
    precise: bool
    dimensions: int
    summary: str


Batch = dict[str, FieldDigest]


@attrs.frozen
class Difference:
    """A position in the data, and the two values that were seen there."""

    epoch: int
    step: int
    field: str | None
    element: tuple[int, ...] | None = None
    values: tuple[str, str] | None = None


@attrs.frozen
class Change:
    """Stored data that reading changed."""

    path: str
    # It holds the same items as before.
    reordered: bool = False
    element: tuple[int, ...] | None = None
    values: tuple[str, str] | None = None

    @property
    def family(self) -> str:
        """The path without its indices, which the same store of other rows shares."""
        return re.sub(r"\[\d+\]", "[]", self.path)


@attrs.frozen
class Traits:
    """What kind of loader the target built."""

    # It is an iterator that cannot start again.
    one_epoch: bool = False
    set_epoch: bool = False
    # It, or the dataset in a stock loader, can be read by index.
    indexed: bool = False
    # It is a framework's own loader around a dataset of the user's.
    stock: bool = False
    # It is a graph of datasets, which its framework runs on threads of its own.
    graph: bool = False
    # It uses a reprodata pipeline.
    reprodata: bool = False
    # The user's code has imported datetime, whose clock cannot be pinned.
    calendar: bool = False
    # It draws in compiled code.
    hidden_draws: bool = False
    # It draws in compiled code, and nothing has seeded those draws.
    hidden_entropy: bool = False


class TensorDigest(NamedTuple):
    """The digest of a parameter or a loss, and its text for the report."""

    digest: str
    text: str
    # The line that made it.
    where: str | None


class Dropout(NamedTuple):
    """A dropout layer that its framework cannot repeat on the CPU, and the line that made it."""

    framework: str
    where: str


class TrainingStep(NamedTuple):
    """One training step."""

    epoch: int
    step: int
    # None if the loss could not be observed.
    loss: TensorDigest | None
    # The parameters after the step.
    weights: dict[str, TensorDigest]


class LoaderUse(NamedTuple):
    """What a script did with one of its loaders."""

    # The batches of its first loops. Their fields are named as in `TrialResult.epochs`.
    passes: list[list[Batch]]
    # The `Event.loop` numbers of its loops.
    loops: set[int]
    trained: bool

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(field.column for batch in self.passes[0] for field in batch.values()))


@attrs.define
class Training:
    """What a script did besides reading."""

    # The parameters before the first step.
    weights: dict[str, TensorDigest] = attrs.Factory(dict)
    steps: list[TrainingStep] = attrs.Factory(list)
    # The call that would have seeded the first parameter, if it was missing.
    unseeded: str | None = None
    dropout: Dropout | None = None
    # The worker counts that the script asked for.
    workers: set[int] = attrs.Factory(set)
    # Keyed by the lines that make each loader.
    loaders: dict[str, LoaderUse] = attrs.Factory(dict)
    # On a rank: the hashes of the items in lists and arrays, by the number of a loop and a path from its loader.
    collections: dict[tuple[int, str], frozenset[int]] = attrs.Factory(dict)
    # The seed in force on each line that splits a dataset in compiled code.
    split_seeds: dict[str, int] = attrs.Factory(dict)
    # Whether it tried to connect to other ranks.
    joined: bool = False
    # What `reprodata run` did not cover.
    gaps: list[str] = attrs.Factory(list)
    # Why the trial ended.
    stopped: str = ""


@attrs.define
class TrialResult:
    """The batches that a trial read, and the events that its instruments logged."""

    epochs: list[list[Batch]] = attrs.Factory(list)
    # Epoch 0 ended by itself, and not at the bound of --batches.
    complete: bool = True
    # The target's arguments that the audit varies, with their values in this trial.
    arguments: dict[str, int] = attrs.Factory(dict)
    traits: Traits = Traits()
    # Fields that changed after delivery: within their own epoch, and during a later one.
    overwritten: list[Difference] = attrs.Factory(list)
    overwritten_later: list[Difference] = attrs.Factory(list)
    changes: list[Change] = attrs.Factory(list)
    events: list[Event] = attrs.Factory(list)
    training: Training = attrs.Factory(Training)

    def did(self, kind: EventKind) -> list[Event]:
        """Return the events of one kind, in the order in which they were logged."""
        return [event for event in self.events if event.kind == kind]


@attrs.frozen
class Failure:
    """A trial's outcome when the target could not be read to the end."""

    message: str


@attrs.frozen
class Preload:
    """A trial's request to be run again, after its supervisor has done the target's slow imports."""

    imports: tuple[Import, ...]
    # The script, updated with what later trials have to know from their start.
    script: Script | None = None


Outcome = TrialResult | Failure | Preload
