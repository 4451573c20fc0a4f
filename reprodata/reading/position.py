"""Where a reader stands, and what has to match for that to mean the same in another reader."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import attrs

from reprodata.keys import Text
from reprodata.pipeline.batching import Batch
from reprodata.pipeline.node import Group, Node, measure, spell
from reprodata.pipeline.order import Repeat
from reprodata.pipeline.stages import Map
from reprodata.reading.options import Options
from reprodata.seed import spell as spell_seed


class LastBatch(NamedTuple):
    """The last batch that a stream gave, by which a replay is checked. Its digest is worked out on demand."""

    number: int
    digest: Callable[[], str | None]


class Position(NamedTuple):
    """An epoch, and how many of its batches all ranks together have received."""

    epoch: int
    batches: int = 0
    last: LastBatch | None = None


class Start(NamedTuple):
    """Where a pass begins. After a resume at another batch size, the steps of some groups are shifted."""

    position: Position
    shifts: Mapping[Node, int] = {}


class Steps(NamedTuple):
    """How one of the final groups cuts its input."""

    width: int
    shift: int


@attrs.frozen
class Fingerprint:
    """What a position means. It is good only for a reader with the same seed, name, pipeline and lengths."""

    seed: str
    name: str
    pipeline: str
    lengths: list[int]  # of each indexed source
    groups: list[Steps]  # of each stage that may change its width on resume

    @classmethod
    def of(cls, root: Node, options: Options, shifts: Mapping[Node, int] = {}) -> "Fingerprint":
        """That of a reader, as its sources stand now."""
        groups, sizes = final_groups(root), measure(root)
        text = spell(root, lambda node: [] if node in groups else node.arguments())
        text += Text.FINAL_DROP_LAST * sum(isinstance(node, Batch) and node.drop_last for node in groups)
        lengths = [sizes[node] or 0 for node in root.walk() if node.indexed and not node.inputs]
        steps = [Steps(node.width, shifts.get(node, 0)) for node in groups]
        return cls(spell_seed(options.seed), options.name, text, lengths, steps)


def final_stages(root: Node) -> list[Node]:
    """The last stages of an indexed pipeline, as far back as a position can be followed. The first comes first."""
    stages: list[Node] = []
    while root.indexed and isinstance(root, Map | Repeat | Group):
        stages.insert(0, root)
        root = root.inputs[0]
    return stages


def final_groups(root: Node) -> list[Group]:
    """The batches and row shards among the final stages."""
    return [node for node in final_stages(root) if isinstance(node, Group)]


class PositionTracker:
    """A reader's position. Readers that are views of one another share one."""

    def __init__(self) -> None:
        self.upcoming = 0  # the epoch that the next loop takes
        self.position = Position(0)  # what a state would say
        self.fingerprint: Fingerprint | None = None  # what that position means; None between epochs
        self.loaded = False  # whether the next loop is to go on from that position
        self.chosen = False  # whether the program, and not counting, chose the next epoch
        self.owner: object = None  # stands for the loop that moves the position: the latest one
        self.skipped = 0

    def set_epoch(self, epoch: int) -> None:
        """The program has chosen the next epoch. A loaded position inside it is kept."""
        if not (self.loaded and self.position.epoch == epoch):
            self.position, self.fingerprint, self.loaded = Position(epoch), None, False
        self.upcoming, self.chosen, self.owner = epoch, True, None

    def load(self, fingerprint: Fingerprint, position: Position) -> None:
        """The next loop is to go on from `position`."""
        self.position, self.fingerprint, self.loaded = position, fingerprint, True
        self.upcoming, self.chosen, self.owner = position.epoch, True, None

    def claim(self, fingerprint: Fingerprint, position: Position, owner: object) -> None:
        """A loop begins at `position`, and takes the tracker over from any other."""
        self.owner, self.fingerprint, self.position = owner, fingerprint, position
        if not (self.loaded and position.batches):  # a loaded position stays until its replay has worked
            self.advance(position)

    def advance(self, position: Position) -> None:
        """The consumer has received the batches up to `position`."""
        self.position, self.upcoming, self.loaded, self.chosen = position, position.epoch + 1, False, False

    def pass_to(self, epoch: int, owner: object = None) -> None:
        """Stand at the start of `epoch`, having read those before it."""
        self.upcoming, self.position, self.fingerprint = epoch, Position(epoch), None
        self.loaded, self.chosen, self.owner = False, False, owner
