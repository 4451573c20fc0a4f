"""What a reader learns of its own work, over all its epochs and from all its workers."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter

import attrs

from reprodata.errors import warn
from reprodata.execution.timing import Profile
from reprodata.pipeline.node import Node

_INSPECTED = (0, 2)  # which of a stage's jobs, or of a stream's passes, are checked for purity


@attrs.define(eq=False)
class LoopTiming:
    """What one loop has been given. The loop's own code keeps it up to date."""

    began: float = attrs.Factory(perf_counter)
    delivered: int = 0  # batches, or unbatched samples
    waited: float = 0.0
    reading: Callable[[], float] = float  # more seconds of waiting, where a profile has counted them already


class PurityWarning(str):
    """A warning's text, and what it is about. Two workers may describe one fault in different words."""

    topic: Hashable

    def __new__(cls, text: str, topic: Hashable = None) -> "PurityWarning":
        finding = super().__new__(cls, text)
        finding.topic = topic
        return finding


class Monitor:
    """Lives in the consumer. Readers that are views of one another share one."""

    def __init__(self) -> None:
        self.skipped = 0
        self.workers = 0  # of the latest loop
        self.drew = False  # whether a worker has said that a sample drew
        self.frameworks: set[str] = set()  # whose own generators a worker has drawn from
        self.has_findings = False  # whether the purity check has found something
        self.warned: set[Hashable] = set()
        self._jobs: Counter[bytes] = Counter()
        self.profiles: dict[tuple[str, ...], Profile] = {}  # by the names of the stages, as views may differ
        self._loops: list[LoopTiming] = []  # under way
        self._ended, self._ended_seconds = LoopTiming(), 0.0  # the sum of the others

    def profile_of(self, nodes: Sequence[Node]) -> Profile:
        """Where the time of this pipeline is counted."""
        return self.profiles.setdefault(tuple(map(str, nodes)), Profile())

    def begin_loop(self, progress: LoopTiming) -> None:
        """Count a loop from now on."""
        self._loops.append(progress)

    def end_loop(self, progress: LoopTiming) -> None:
        """The loop is over."""
        self._loops.remove(progress)
        self._ended.delivered += progress.delivered
        self._ended.waited += progress.waited + progress.reading()
        self._ended_seconds += perf_counter() - progress.began

    def seconds(self) -> float:
        """How long all loops have run."""
        return self._ended_seconds + sum(perf_counter() - each.began for each in self._loops)

    def deliveries(self) -> tuple[int, float]:
        """How many elements they have been given, and how long they have waited for those."""
        loops = [self._ended, *self._loops]
        return sum(each.delivered for each in loops), sum(each.waited + each.reading() for each in loops)

    def warn_once(self, message: str) -> None:
        """Warn, unless this reader has given the same message before, or a `PurityWarning` on the same topic."""
        topic = message.topic if isinstance(message, PurityWarning) else message
        self.has_findings |= isinstance(message, PurityWarning)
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
