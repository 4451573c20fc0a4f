"""A run is often resumed with a longer `take` or `repeat`. That is safe while what has been read stays as it was."""

import re
from collections.abc import Mapping

import attrs

from reprodata.pipeline.combine import Chain, Zip
from reprodata.pipeline.node import ENDLESS, Group, Node, size_of
from reprodata.pipeline.order import Repeat, Shuffle, Take
from reprodata.pipeline.stages import Deciding, Map
from reprodata.reading.position import pipeline_text

Counts = Mapping[Node, int | None]


def saved_counts(text: str, root: Node) -> Counts | None:
    """The counts of takes and repeats that are not ours in a saved pipeline. None if anything else differs too."""
    nodes = [node for node in dict.fromkeys(root.walk()) if isinstance(node, Take | Repeat)]
    marked = pipeline_text(
        root, {node: [f"\0{number}\0", *node.arguments()[1:]] for number, node in enumerate(nodes)}
    )
    pieces = marked.split("\0")
    if (match := re.fullmatch(r"(\d*)".join(map(re.escape, pieces[::2])), text)) is None:
        return None
    counts = [
        (nodes[int(number)], int(count) if count else None)
        for number, count in zip(pieces[1::2], match.groups(), strict=True)
    ]
    if len(set(counts)) > len(dict(counts)):  # one node is used twice, and was two
        return None
    return {node: count for node, count in counts if count != node.count}


def as_saved(root: Node, counts: Counts) -> Node:
    """The pipeline with those counts."""
    if not any(node in counts for node in root.walk()):
        return root
    changes = {"count": counts[root]} if root in counts else {}
    return attrs.evolve(root, inputs=tuple(as_saved(child, counts) for child in root.inputs), **changes)


def common_start(root: Node, counts: Counts, *, replay_is_checked: bool) -> int:
    """How many of the first elements are sure to be the same with the saved counts and with ours."""
    if not any(node in counts for node in root.walk()):
        return ENDLESS
    below = [common_start(child, counts, replay_is_checked=replay_is_checked) for child in root.inputs]
    only_reading_tells = ENDLESS if replay_is_checked else 0
    match root:
        case Take():
            return min(max(below[0] - root.start, 0), _least_count(root, counts))
        case Repeat() if root in counts and below[0] == ENDLESS:
            size = size_of(root.inputs[0])
            return only_reading_tells if size is None else min(size * _least_count(root, counts), ENDLESS)
        case Repeat() | Map() | Zip():
            return min(below)
        case Group():
            return below[0] // root.width
        case Chain():
            first = next(
                place
                for place, child in enumerate(root.inputs)
                if any(node in counts for node in child.walk())
            )
            return min(sum(size_of(child) or 0 for child in root.inputs[:first]) + below[first], ENDLESS)
        case Deciding() | Shuffle(buffer=int()):
            return only_reading_tells if below[0] else 0
    return 0


def _least_count(node: Take | Repeat, counts: Counts) -> int:
    if node not in counts:
        return ENDLESS
    return min(ENDLESS if count is None else count for count in (counts[node], node.count))
