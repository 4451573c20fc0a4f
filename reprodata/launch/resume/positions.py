"""The file beside a checkpoint that says where the data stood. This is a stored format: see docs/run.md."""

import contextlib
import json
import os
import threading
from pathlib import Path
from typing import Any, Final, NamedTuple

import xxhash

from reprodata.errors import StateError
from reprodata.keys import State
from reprodata.launch.keys import PositionFile
from reprodata.reading.position import Position
from reprodata.reading.reader import Reader

FORMAT, VERSION = "reprodata-position", 1


class Field:
    """The words of the format."""

    FORMAT: Final = "format"
    VERSION: Final = "version"
    CHECKSUM: Final = "checksum"
    CHECKPOINT: Final = "checkpoint"
    SEED: Final = "seed"
    RANK: Final = "rank"
    WORLD_SIZE: Final = "world_size"
    BATCHES: Final = "batches"
    LOADERS: Final = "loaders"
    MADE: Final = "made"
    LIFETIMES: Final = "lifetimes"
    GENERATORS: Final = "generators"
    FIRST_GENERATORS: Final = "first_generators"
    SEEDINGS: Final = "seedings"
    # Of each loader:
    CHAIN: Final = "chain"
    NUMBER: Final = "number"
    STATE: Final = "state"
    ENDED: Final = "ended"
    LOOPS: Final = "loops"
    LEFT_AT: Final = "left_at"
    LIFETIME: Final = "lifetime"
    STREAMS: Final = "streams"
    SAMPLERS_AT_SAVE: Final = "samplers_at_save"
    # Of the generators, beside the frameworks' names:
    PYTHON: Final = "python"
    NUMPY: Final = "numpy"
    COUNTS: Final = "counts"


class SavedLoader(NamedTuple):
    """A loader that a resumed program is expected to make again."""

    chain: str
    number: int
    state: dict[str, Any] | None  # None for one that was gone, and only keeps its number from the others
    ended: bool  # whether the program was done with the state's epoch
    loops: int
    left_at: list[int]
    lifetime: int | None
    streams: dict[str, Any] | None = None  # see seeding/streams.py, and the samplers' epochs at the save

    def sampler_epochs(self, *, inside: bool) -> list[int | None] | None:
        """The public `epoch` of each sampler, for a loop that goes on `inside` an epoch or begins the next."""
        return self.streams and self.streams["sampler_epochs" if inside else Field.SAMPLERS_AT_SAVE]  # type: ignore[return-value]

    def apply(self, reader: Reader) -> None:
        """Make the reader's next loop the one that the saved program would have had."""
        if self.state is not None:
            reader.load_state_dict(self.state)
            if self.ended:
                reader.seek(Position(self.state[State.EPOCH] + 1))


class Saved(NamedTuple):
    """The content of a position file."""

    checkpoint: str | None  # the digest of its bytes, if it is a file
    seed: int
    rank: int
    world_size: int
    batches: int  # that all loaders had given
    loaders: list[SavedLoader]
    made: dict[str, int]  # how many loaders each chain had made
    lifetimes: dict[str, int]  # for a chain that keeps replacing its loader: after how many loops
    generators: dict[str, Any]
    first_generators: dict[str, str]  # their digests at the run's first batch
    seedings: dict[str, Any] | None = None  # see seeding/resuming.py


# In the order of the two classes' fields.
_FIELDS = (
    Field.CHECKPOINT, Field.SEED, Field.RANK, Field.WORLD_SIZE, Field.BATCHES, Field.LOADERS, Field.MADE,
    Field.LIFETIMES, Field.GENERATORS, Field.FIRST_GENERATORS, Field.SEEDINGS,
)  # fmt: skip
_LOADER_FIELDS = (
    Field.CHAIN,
    Field.NUMBER,
    Field.STATE,
    Field.ENDED,
    Field.LOOPS,
    Field.LEFT_AT,
    Field.LIFETIME,
    Field.STREAMS,
)


def beside(checkpoint: Path, rank: int = 0) -> Path:
    """Where a rank's position file for `checkpoint` goes."""
    return checkpoint.parent / (PositionFile.NAME_OF_RANK if rank else PositionFile.NAME).format(
        checkpoint.name, rank
    )


def digest_of_file(path: Path) -> str | None:
    """What ties a position to its checkpoint. None for a folder, or a prefix of several files."""
    if not path.is_file():
        return None
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def digest_of_json(value: object) -> str:
    """A digest that no layout or order of keys changes."""
    return xxhash.xxh3_64_hexdigest(json.dumps(value, sort_keys=True).encode())


def write(path: Path, saved: Saved) -> None:
    """Write the whole file or, with an OSError, none of it."""
    loaders = [dict(zip(_LOADER_FIELDS, loader, strict=True)) for loader in saved.loaders]
    content: dict[str, Any] = {
        Field.FORMAT: FORMAT,
        Field.VERSION: VERSION,
        **dict(zip(_FIELDS, saved, strict=True)),
    }
    content[Field.LOADERS] = loaders
    draft = path.with_name(f".reprodata-{os.getpid()}-{threading.get_ident()}.tmp")
    try:
        draft.write_text(json.dumps({**content, Field.CHECKSUM: digest_of_json(content)}) + "\n")
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def read(path: Path) -> Saved:
    """What `write` was given. Anything else is a StateError that names the file."""
    advice = "Load another checkpoint, or leave out --resume."
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise StateError(f"Cannot read {path}: {error.strerror}. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise StateError(f"{path} is damaged: {error}. {advice}") from None
    if not isinstance(content, dict) or content.get(Field.FORMAT) != FORMAT:
        raise StateError(f"{path} is not a position file. {advice}")
    if isinstance(version := content.get(Field.VERSION), int) and version > VERSION:
        raise StateError(
            f"{path} has version {version}, and this release reads {VERSION}. Upgrade reprodata."
        )
    if content.pop(Field.CHECKSUM, None) != digest_of_json(content):
        raise StateError(f"{path} is damaged: its content does not match its checksum. {advice}")
    content.setdefault(Field.SEEDINGS, None)
    loaders = [SavedLoader(*(each.get(field) for field in _LOADER_FIELDS)) for each in content[Field.LOADERS]]
    return Saved(*(content[field] for field in _FIELDS))._replace(loaders=loaders)


def find(checkpoint: Path, rank: int) -> tuple[Path, Saved] | None:
    """The position that was saved with these very bytes: this rank's own, or else rank 0's. None if there is none."""
    digest, stale = digest_of_file(checkpoint), None
    for owner in dict.fromkeys((rank, 0)):
        if (path := beside(checkpoint, owner)).exists():
            if (saved := read(path)).checkpoint == digest:
                return path, saved
            stale = path
        if digest and (renamed := _of_renamed(checkpoint, owner, digest)):
            return renamed
    if stale is not None:
        raise StateError(
            f"{stale} belongs to another checkpoint: {checkpoint.name} has been replaced since. Load another "
            "checkpoint, or leave out --resume."
        )
    return None


def _of_renamed(checkpoint: Path, rank: int, digest: str) -> tuple[Path, Saved] | None:
    """Scripts save under a temporary name and rename, or link "latest" to a checkpoint."""
    found = []
    for path in checkpoint.resolve().parent.glob(beside(Path("*"), rank).name):
        with contextlib.suppress(StateError):
            if (saved := read(path)).checkpoint == digest:
                found.append((path, saved))
    return found[0] if len({saved.batches for _, saved in found}) == 1 else None
