"""What a reader learns of its own work, over all its epochs and from all its workers."""

from collections import Counter

from reprodata.errors import warn
from reprodata.pipeline.node import Node

_INSPECTED = (0, 2)  # which of a stage's jobs, or of a stream's passes, are checked for purity


class Monitor:
    """Lives in the consumer. Readers that are views of one another share one."""

    def __init__(self) -> None:
        self.skipped = 0
        self.drew = False  # whether a worker has said that a sample drew
        self.writes = False  # whether user code has been seen to write to its own objects
        self.warned: set[str] = set()
        self._jobs: Counter[bytes] = Counter()

    def warn_once(self, message: str) -> None:
        """Warn, unless this reader has said the same before."""
        topic = message.partition("`")[0]  # two workers may see one fault in different attributes
        if topic not in self.warned:
            self.warned.add(topic)
            warn(message)

    def inspects_next(self, node: Node) -> bool:
        """Whether the job of `node` that is about to be handed out is one of the few that are checked."""
        self._jobs[node.label] += 1
        return self._jobs[node.label] - 1 in _INSPECTED

    def has_inspected(self, node: Node) -> bool:
        """Whether all of those have been handed out."""
        return self._jobs[node.label] > _INSPECTED[-1]
