"""The contract between a stage and whatever runs it.

An indexed node can `fetch` any of its elements. Every node can list its `jobs`: small picklable notes
that `Run.do` turns into one element each, in any process and any order. Workers, shards, resume and
retries only ever choose which jobs to do, and where.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import attrs

from reprodata.errors import SampleError
from reprodata.seed import Part, tag

if TYPE_CHECKING:
    from reprodata.pipeline.run import Run

Element = tuple[bytes, int, Any]  # the path and index that key its draws, and its value
Job = tuple[int, Any]  # a node's number and what that node needs; or READY and an element
READY = -1
ENDLESS = 1 << 62  # the size of what never ends


class Absent(enum.Enum):
    SKIPPED = "keeps its place, so that no batch boundary moves"
    FILTERED = "gives up its place"


SKIPPED, FILTERED = Absent.SKIPPED, Absent.FILTERED


class Lap(NamedTuple):
    """One pass over a node: the path of the reader, children and repeats above it, and the epoch."""

    path: bytes
    epoch: int

    def child(self, label: bytes, *parts: Part) -> Lap:
        return Lap(self.path + label + tag("child", *parts), self.epoch)

    def key(self) -> bytes:
        return self.path + tag("epoch", self.epoch)


@attrs.frozen(eq=False, repr=False, slots=False)
class Node:
    inputs: tuple[Node, ...]

    kind: ClassVar[str]
    combines: ClassVar[bool] = False
    keeps_order: ClassVar[bool] = True  # the same input gives the same order in every epoch

    def __str__(self) -> str:
        return f"{self.kind}({self.arguments()})"

    def arguments(self) -> str:
        return ""

    def identity(self) -> tuple[str, ...]:
        """What keys this stage's streams, along with the number of like stages before it."""
        return (self.kind,)

    @cached_property
    def label(self) -> bytes:
        # Counting only like stages lets a shuffle, split or batch come and go without moving any draw.
        identity = self.identity()
        return tag(*identity, sum(other.identity() == identity for other in self.walk()) - 1)

    def walk(self) -> Iterator[Node]:
        """The nodes that feed this one, and then itself."""
        for child in self.inputs:
            yield from child.walk()
        yield self

    @cached_property
    def indexed(self) -> bool:
        return all(child.indexed for child in self.inputs)

    @cached_property
    def defers(self) -> bool:
        """Whether its jobs have work left in them that is worth a trip to a worker."""
        return self.indexed or any(child.defers for child in self.inputs)

    @property
    def batches(self) -> bool:
        """Whether each element is a batch, and so a task of its own."""
        return any(child.batches for child in self.inputs)

    @property
    def fresh(self) -> bool:
        """Whether its values share no memory with anything that user code could write to later."""
        return False

    def user_code(self) -> object:
        """What to search for held generators."""
        return None

    def measure(self, sizes: Sequence[int]) -> int | None:
        """Its size, given those of its inputs. None if only reading can tell."""
        return sizes[0]

    def fetch(self, run: Run, lap: Lap, positions: Sequence[int]) -> Iterator[Element]:
        """Indexed nodes: compute these elements, each only when it is asked for."""
        raise NotImplementedError

    def flow(self, run: Run, lap: Lap) -> Iterator[Job]:
        """Other nodes: list the jobs in order."""
        raise NotImplementedError

    def finish(self, run: Run, payload: Any) -> Element:
        """Do a job that `flow` deferred."""
        raise NotImplementedError

    def jobs(self, run: Run, lap: Lap) -> Iterator[Job]:
        if not self.indexed:
            return self.flow(run, lap)
        number = run.number[self]
        return ((number, (lap, position)) for position in range(run.size(self)))

    def failure(self, sample: object, error: Exception) -> SampleError:
        failure = SampleError(str(self), sample, f"{type(error).__name__}: {error}")
        failure.__cause__ = error
        return failure


def describe(root: Node, *, vague: Sequence[Node] = ()) -> str:
    """The stages as they were written. The `vague` ones leave out their arguments."""
    text = f"{root.kind}()" if root in vague else str(root)
    inputs = [describe(child, vague=vague) for child in root.inputs]
    if root.combines:
        return text.replace("(", f"([{', '.join(inputs)}]" + ("" if text.endswith("()") else ", "), 1)
    return ".".join([*inputs, text])
