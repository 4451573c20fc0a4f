"""Where a reader stands, and what has to match for that to mean the same in another reader."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import attrs

from reprodata.keys import Text
from reprodata.pipeline.batching import Batch
from reprodata.pipeline.node import Group, Node, Omitted, measure, tree_text
from reprodata.pipeline.order import Repeat
from reprodata.pipeline.sources.bookmarks import Bookmark
from reprodata.pipeline.sources.samplers import Sampler
from reprodata.pipeline.stages import Map
from reprodata.reading.options import ReaderOptions
from reprodata.reading.ranks import Split, split_of
from reprodata.scope.loop_keys import LoopKeys
from reprodata.seed import seed_text


class LastBatch(NamedTuple):
    """The last batch that a stream gave, by which a replay is checked. Its digest is worked out on demand."""

    number: int
    digest: Callable[[], str | None]
    # The stream's own state from a little before that batch, if it has one.
    bookmark: Bookmark | None = None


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
    omitted: Omitted = Omitted()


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
    def of(cls, root: Node, options: ReaderOptions, shifts: Mapping[Node, int] = {}) -> "Fingerprint":
        """That of a reader, as its sources stand now."""
        groups, sizes = final_groups(root), measure(root)
        lengths = [sizes[node] or 0 for node in root.walk() if node.indexed and not node.inputs]
        steps = [Steps(node.width, shifts.get(node, 0)) for node in groups]
        contents = [node.contents() for node in root.walk() if not node.inputs]
        samplers = [split_of(node.source) for node in root.walk() if isinstance(node, Sampler)]
        return cls(
            seed_text(options.seed),
            options.name,
            pipeline_text(root),
            lengths,
            steps,
            contents,
            samplers,
            options.logical_workers,
        )


def pipeline_text(root: Node, arguments: Mapping[Node, list[str]] = {}) -> str:
    """The pipeline's text in a state. The final groups, whose widths may change, have no arguments."""
    groups = final_groups(root)
    text = tree_text(root, lambda node: [] if node in groups else arguments.get(node, node.arguments()))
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
