"""What a scope is, and which one is current."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import attrs

from reprodata.keys import PartType
from reprodata.scope.loop_keys import OTHERS, LoopKeys
from reprodata.seed import pack_index, tag

_INTEGER = PartType.INTEGER


@attrs.define
class StageContext:
    """What all scopes of one stage share during one epoch."""

    epoch: int | None = None  # None for a scope that no reader opened
    held: dict[int, bytes] = attrs.Factory(dict)  # the label of each adopted generator, by its id
    alive: tuple[object, ...] = ()  # keeps those ids from being reused
    seeder: object = None  # the reader's frameworks.seeding.FrameworkSeeder
    draws: int = 0  # how many streams its scopes have started
    keys: LoopKeys | None = None  # under `reprodata run`: each generator's own seed, name and epoch
    label: bytes = b""  # the stage's step on a path
    frameworks: set[str] = attrs.Factory(set)  # whose own generators its scopes have drawn from

    @contextlib.contextmanager
    def not_counting(self) -> Iterator[None]:
        """A block that starts a stream only in case it is needed, which is no sign that the stage draws."""
        draws, frameworks = self.draws, set(self.frameworks)
        yield
        self.draws, self.frameworks = draws, frameworks


class Scope:
    """A path, and the streams that have been drawn from under it. Streams are made on first use."""

    __slots__ = ("index", "prefix", "stage", "streams", "used")

    def __init__(self, prefix: bytes, index: int | None, stage: StageContext) -> None:
        self.prefix = prefix
        self.index = index
        self.stage = stage
        self.streams: dict[object, Any] = {}
        self.used = False  # until something depends on this scope, the next sample may have the same object

    @property
    def sample(self) -> "Scope":
        """The scope that a reader opened, if this one is a block inside it. Otherwise this one."""
        return self

    def path(self) -> bytes:
        """What this scope's streams are derived from."""
        self.used = True
        self.stage.draws += 1
        return self.prefix if self.index is None else self.prefix + pack_index(_INTEGER, 8, self.index)

    def keyed(self, path: bytes, label: bytes = OTHERS) -> bytes:
        """A path of this scope as the generator with `label` has it. Every stream starts from such a one."""
        keys = self.stage.keys
        return path if keys is None else keys.apply(path, label, self.stage.label)

    def count(self, step: bytes) -> int:
        """How often `step` was counted here before."""
        self.used = True
        count: int = self.streams.get(step, 0)
        self.streams[step] = count + 1
        return count

    def next_path(self, word: str) -> bytes:
        """A path for the generator that `word` names, which differs with each call."""
        return self.keyed(self.next_below(step := tag(word)), step)

    def next_below(self, step: bytes) -> bytes:
        """A path below this one that differs with each call. It is not keyed yet."""
        return self.path() + step + pack_index(_INTEGER, 8, self.count(step))


class InnerScope(Scope):
    """A block with streams of its own inside another scope."""

    __slots__ = ("outer",)

    def __init__(self, path: bytes, outer: Scope) -> None:
        super().__init__(path, None, outer.stage)
        self.outer = outer

    @property
    def sample(self) -> Scope:
        return self.outer.sample


current: ContextVar[Scope | None] = ContextVar("reprodata.scope", default=None)

# True on a thread that reads while the consumer's thread goes on with the model.
background: ContextVar[bool] = ContextVar("reprodata.background", default=False)


def alone() -> bool:
    """Whether the program's own thread is sure to be waiting for us, so that a process-wide generator is ours."""
    return not background.get()


def enclosing() -> Scope | None:
    """The current scope, if it lies inside a reader's source or stage."""
    scope = current.get()
    return scope if scope is not None and scope.stage.epoch is not None else None
