"""Find the size of a pipeline that has no `len`, as MindSpore does, but without loading more than that takes."""

import attrs

from reprodata.errors import UsageError
from reprodata.frameworks.mindspore.stages.joins import Branch
from reprodata.frameworks.mindspore.stages.source_nodes import Recorded
from reprodata.pipeline.batching import Batch, SamplerBatch
from reprodata.pipeline.combine import Combine
from reprodata.pipeline.node import Node, size_of
from reprodata.pipeline.order import Reorder, Repeat, is_endless
from reprodata.pipeline.sources.nodes import OwnIterator
from reprodata.pipeline.sources.samplers import Sampled
from reprodata.pipeline.stages import Map
from reprodata.reading.reader import Reader
from reprodata.reading.shard import Shard


def known_size(root: Node) -> int | None:
    """Return a pipeline's size, or that of one pass if it never ends. Return None if only reading can tell."""
    return size_of(_finite(root))


def count(reader: Reader, root: Node) -> int:
    """Return what `known_size` does, and read `root` with `reader` if that is the only way. No epoch is used up."""
    if (size := known_size(root)) is not None:
        return size
    require_rereadable(root)
    probe = reader.view(root=_unloaded(_finite(root)), shard=Shard(0, 1))
    return sum(1 for _ in probe.epoch(reader.tracker.cursor.next_epoch))


def require_rereadable(root: Node) -> None:
    """Raise a UsageError if the pipeline can be read only once."""
    for node in root.walk():
        if isinstance(node, OwnIterator) and node.one_shot and not isinstance(node, Recorded):
            raise UsageError(
                "Finding this out would use up a one-shot source. Pass the function that makes it."
            )


def _finite(root: Node) -> Node:
    if not is_endless(root):
        return root
    if isinstance(root, Repeat) and root.count is None:
        return _finite(root.inputs[0])
    return attrs.evolve(root, inputs=tuple(map(_finite, root.inputs)))


def _unloaded(root: Node) -> Node:
    """Return a pipeline with as many elements, and without the work that cannot change their number."""
    match root:
        case Sampled():
            return root.inputs[1]
        case SamplerBatch() | Map(skip_errors=False):
            return _unloaded(root.inputs[0])
        case Batch():
            return attrs.evolve(root, inputs=tuple(map(_unloaded, root.inputs)), function=list)
        case Reorder() | Combine() | Branch():
            return attrs.evolve(root, inputs=tuple(map(_unloaded, root.inputs)))
    return root
