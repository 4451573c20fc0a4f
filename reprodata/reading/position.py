"""Where a reader stands, and what has to match for that to mean the same in another reader."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import attrs

from reprodata.execution import epoch_calls
from reprodata.execution.monitor import Monitor
from reprodata.keys import Text
from reprodata.pipeline.batching import Batch
from reprodata.pipeline.node import Group, Node, measure, spell
from reprodata.pipeline.order import Repeat
from reprodata.pipeline.sources.samplers import Sampler
from reprodata.pipeline.stages import Map
from reprodata.reading.options import Options
from reprodata.reading.ranks import Split, split_of
from reprodata.scope.loop_keys import LoopKeys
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
    sampler_epoch: int | None = None  # what the program has told its sampler, if anything
    keys: LoopKeys | None = None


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
    contents: list[str | None]  # which files or parts each source has, if it has any
    samplers: list[Split]
    logical_workers: int | None = None

    @classmethod
    def of(cls, root: Node, options: Options, shifts: Mapping[Node, int] = {}) -> "Fingerprint":
        """That of a reader, as its sources stand now."""
        groups, sizes = final_groups(root), measure(root)
        lengths = [sizes[node] or 0 for node in root.walk() if node.indexed and not node.inputs]
        steps = [Steps(node.width, shifts.get(node, 0)) for node in groups]
        contents = [node.contents() for node in root.walk() if not node.inputs]
        samplers = [split_of(node.source) for node in root.walk() if isinstance(node, Sampler)]
        return cls(
            spell_seed(options.seed),
            options.name,
            pipeline_text(root),
            lengths,
            steps,
            contents,
            samplers,
            options.logical_workers,
        )


def pipeline_text(root: Node, arguments: Mapping[Node, list[str]] = {}) -> str:
    """The pipeline as a state spells it. The final groups, whose widths may change, have no arguments."""
    groups = final_groups(root)
    text = spell(root, lambda node: [] if node in groups else arguments.get(node, node.arguments()))
    return text + Text.FINAL_DROP_LAST * sum(isinstance(node, Batch) and node.drop_last for node in groups)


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
        self._position: Position | Callable[[], Position] = Position(0)
        self.fingerprint: Fingerprint | None = None  # what that position means; None between epochs
        self.loaded = False  # whether the next loop is to go on from that position
        self.chosen = False  # whether the program, and not counting, chose the next epoch
        self.owner: object = None  # stands for the loop that moves the position: the latest one
        self.made = epoch_calls.tick()
        self.heard = 0  # the serial of the last call on a source or sampler that has been acted on
        self.sampler_epoch: int | None = None  # what the program has told its sampler for the next loop
        self.is_set = False  # whether a call of set_epoch, on the reader or beneath it, named the next epoch
        # Under `reprodata run`: the keys of the next loop, and what makes others of a worker_init_fn's seeds.
        self.keys: LoopKeys | None = None
        self.after_worker_init: Callable[[Any], LoopKeys | None] | None = None
        self.monitor = Monitor()

    @property
    def position(self) -> Position:
        """What a state would say. A loop with very quick steps sets a function that works it out."""
        return self._position() if callable(self._position) else self._position

    @position.setter
    def position(self, position: Position | Callable[[], Position]) -> None:
        self._position = position

    def set_epoch(self, epoch: int) -> None:
        """The program has chosen the next epoch. A loaded position inside it is kept."""
        if not (self.loaded and self.position.epoch == epoch):
            self.position, self.fingerprint, self.loaded = Position(epoch), None, False
        self.upcoming, self.chosen, self.owner = epoch, True, None

    def load(self, fingerprint: Fingerprint, position: Position) -> None:
        """The next loop is to go on from `position`."""
        self.position, self.fingerprint, self.loaded = position, fingerprint, True
        self.upcoming, self.chosen, self.owner = position.epoch, True, None
        self.heard, self.sampler_epoch = epoch_calls.tick(), None

    def hear(self, root: Node, *, fixed: bool) -> None:
        """Follow the program's new `set_epoch` calls on sources and samplers, unless it has told the reader too."""
        targets = epoch_calls.targets(root, self.made)
        calls = {call.serial: (call, each.is_sampler) for each in targets if (call := each.call)}
        epoch = None
        for serial, (call, is_sampler) in sorted(calls.items()):
            if serial > self.heard and call.epoch is not None:
                epoch, self.heard, call.heeded = call.epoch, serial, call.heeded or epoch_calls.tick()
                self.sampler_epoch = epoch if is_sampler else self.sampler_epoch
        if epoch is not None and not fixed and (self.loaded or not self.chosen):
            self.set_epoch(epoch if self.sampler_epoch is None else self.sampler_epoch)
            self.chosen = self.loaded  # a later call is followed just as this one was
            self.is_set = True

    def claim(self, fingerprint: Fingerprint, position: Position, owner: object) -> None:
        """A loop begins at `position`, and takes the tracker over from any other."""
        self.owner, self.fingerprint, self.position, self.sampler_epoch = owner, fingerprint, position, None
        self.is_set = False
        if not (self.loaded and position.batches):  # a loaded position stays until its replay has worked
            self.advance(position)

    def advance(self, position: Position) -> None:
        """The consumer has received the batches up to `position`."""
        self._position, self.upcoming, self.loaded, self.chosen = position, position.epoch + 1, False, False

    def pass_to(self, epoch: int, owner: object = None) -> None:
        """Stand at the start of `epoch`, having read those before it."""
        self.upcoming, self.position, self.fingerprint = epoch, Position(epoch), None
        self.loaded, self.chosen, self.is_set, self.owner = False, False, False, owner
