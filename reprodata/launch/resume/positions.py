"""What a position file holds. This is a stored format: see docs/formats.md. This file does not need numpy."""

import enum
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple

import xxhash

from reprodata.errors import StateError
from reprodata.launch.keys import Name
from reprodata.launch.progress import Gaps, Mark

FORMAT, VERSION = "reprodata-position", 2
OR_START_AFRESH = "or leave out --resume."


class PositionField:
    """The words of the format, besides the names of the fields of `Saved` and `SavedLoader`."""

    FORMAT: Final = "format"
    VERSION: Final = "version"
    CHECKSUM: Final = "checksum"
    # Version 1 had this in place of `at`.
    ENDED: Final = "ended"
    # Of a loader's streams:
    SAMPLER_EPOCHS: Final = "sampler_epochs"
    SAMPLERS_AT_SAVE: Final = "samplers_at_save"
    # Of the generators, beside the frameworks' names:
    PYTHON: Final = "python"
    NUMPY: Final = "numpy"
    COUNTS: Final = "counts"


class ResumeAt(str, enum.Enum):
    """Where a loader goes on: the values of --resume-at."""

    BATCH = "batch"
    EPOCH = "epoch"
    SCRIPT = "script"


class Unsettled(str, enum.Enum):
    """Why a position does not say where a loader goes on."""

    # The loop was left, and nothing has shown whether that was to end the epoch or to stop.
    LEFT = "left"
    # A signal or an exception came, and no optimizer steps show what had been trained on.
    INTERRUPTED = "interrupted"
    # The weights had a part of an update.
    TORN = "torn"


class Doubt(str, enum.Enum):
    """Why a resume may be inexact, though it is settled where it goes on."""

    THREAD = "thread"
    READ_AHEAD = "read-ahead"
    GRADIENTS = "gradients"
    IMPURE = "impure"


class SavedSampler(NamedTuple):
    """What is known of the script's sampler in the latest loop, besides the keys that it gave."""

    # That loop's epoch, and the one that the script passed to `set_epoch` for it.
    epoch: int
    set_to: int | None
    # How many batches a whole pass has, if the sampler says.
    total: int | None
    # A digest of the keys of the batch that came after the save.
    due: str | None = None


class SavedLoader(NamedTuple):
    """A loader that a resumed program is expected to make again."""

    chain: str
    number: int
    # Its Reader's state. It is None for a loader that was gone, and only keeps its number from the others.
    state: dict[str, Any] | None = None
    loops: int = 0
    left_at: tuple[int, ...] = ()
    lifetime: int | None = None
    streams: dict[str, Any] | None = None
    at: ResumeAt | Unsettled = ResumeAt.BATCH
    doubts: tuple[Doubt, ...] = ()
    # Whether the model is trained on it, and so whether --resume-at is meant for it.
    trains: bool = True
    gaps: Gaps = Gaps()
    # Where it stood after the last batch that it gave. Version 1 does not say.
    given: Mark | None = None
    # Where it stood after the last one that was trained on, with its Reader's state there, if that was earlier.
    trained: tuple[Mark, dict[str, Any]] | None = None
    # Whether the epoch of `state` had begun, though it may have given no batch.
    has_begun: bool = False
    sampler: SavedSampler | None = None

    @property
    def name(self) -> str:
        """The loader's name."""
        return Name.NUMBERED.format(self.chain, self.number)

    def sampler_epochs(self, *, inside: bool) -> list[int | None] | None:
        """The public `epoch` of each sampler, for a loop that goes on `inside` an epoch or begins the next."""
        field = PositionField.SAMPLER_EPOCHS if inside else PositionField.SAMPLERS_AT_SAVE
        return self.streams and self.streams[field]  # type: ignore[return-value]

    def to_json(self) -> dict[str, Any]:
        """Return it as the file holds it."""
        trained = self.trained and [self.trained[0].to_json(), self.trained[1]]
        return self._asdict() | {"given": self.given and self.given.to_json(), "trained": trained}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "SavedLoader":
        """Return the entry of a file of either version."""
        entry = cls(**{name: saved[name] for name in cls._fields if name in saved})
        if PositionField.ENDED in saved:
            return entry._replace(at=ResumeAt.EPOCH if saved[PositionField.ENDED] else ResumeAt.BATCH)
        return entry._replace(
            at={each.value: each for each in (*ResumeAt, *Unsettled)}[saved["at"]],
            doubts=tuple(map(Doubt, entry.doubts)),
            gaps=Gaps(*entry.gaps),
            given=entry.given and Mark(*entry.given),
            trained=entry.trained and (Mark(*entry.trained[0]), entry.trained[1]),
            sampler=entry.sampler and SavedSampler(*entry.sampler),
        )


class Saved(NamedTuple):
    """The content of a position file."""

    seed: int
    rank: int
    world_size: int
    # How many batches all loaders had given.
    batches: int
    loaders: list[SavedLoader]
    # For each chain: how many loaders it had made, and if it keeps replacing its loader, after how many loops.
    made: dict[str, int]
    lifetimes: dict[str, int]
    generators: dict[str, Any]
    # Their digests at the run's first batch.
    first_generators: dict[str, str]
    # See seeding/resuming.py.
    seedings: dict[str, Any] | None = None
    # The digest of the bytes of the checkpoint that it is named after, if that is a file.
    checkpoint: str | None = None
    # The digest and the time of change of each file of the save, by name.
    files: Mapping[str, tuple[str, int]] = {}
    # Only while the checkpoint is being written: the time of change of the file that it replaces, or 0.
    replaces: int | None = None
    # Digests of the command line that saved, and of the one that began the run.
    command: str = ""
    run: str = ""
    # The digests of the checkpoints that the run loaded to start from.
    started_from: tuple[str, ...] = ()
    # The generators before the batches that were not trained on, if there are any.
    generators_when_trained: dict[str, Any] | None = None
    # The data of the loaders that are not made again: see trained_data.py.
    retired: Mapping[str, Any] = {}
    # A digest of each generator that the training loop holds in a variable, by that variable.
    held: Mapping[str, str] = {}

    def has(self, digest: str | None) -> bool:
        """Return True if it was saved with a checkpoint that has this digest."""
        return digest == self.checkpoint or any(digest == each for each, _ in self.files.values())


def digest_of_json(value: object) -> str:
    """A digest that no layout or order of keys changes."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def encoded(saved: Saved) -> bytes:
    """Return the file's bytes."""
    content = {PositionField.FORMAT: FORMAT, PositionField.VERSION: VERSION, **saved._asdict()}
    content["loaders"] = [loader.to_json() for loader in saved.loaders]
    text = json.dumps(content, sort_keys=True)
    return f'{{"{PositionField.CHECKSUM}": "{xxhash.xxh3_64_hexdigest(text.encode())}", {text[1:]}\n'.encode()


def read(path: Path) -> Saved:
    """Return what a position file of either version holds. Anything else is a StateError that names the file."""
    advice = f"Load another checkpoint, {OR_START_AFRESH}"
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise StateError(f"Cannot read {path}: {error.strerror}. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise StateError(f"{path} is damaged: {error}. {advice}") from None
    if not isinstance(content, dict) or content.get(PositionField.FORMAT) != FORMAT:
        raise StateError(f"{path} is not a position file. {advice}")
    if isinstance(version := content.get(PositionField.VERSION), int) and version > VERSION:
        raise StateError(
            f"{path} has version {version}, and this release reads {VERSION}. Upgrade reprodata."
        )
    if content.pop(PositionField.CHECKSUM, None) != digest_of_json(content):
        raise StateError(f"{path} is damaged: its content does not match its checksum. {advice}")
    saved = Saved(**{name: content[name] for name in Saved._fields if name in content})
    return saved._replace(loaders=[SavedLoader.from_json(each) for each in content["loaders"]])
