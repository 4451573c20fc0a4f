"""The contract between a stage and whatever runs it.

A pipeline is a tree of immutable nodes. An *indexed* node can `fetch` any of its elements by position. Every node
can list its `jobs`: small picklable notes that become one element each, in any process and in any order. Workers,
shards, resume and retries only ever choose which jobs to do, and where.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import attrs

from reprodata.errors import SampleError
from reprodata.keys import Step, Text
from reprodata.pipeline.collate import Allocate
from reprodata.pipeline.permutation import Positions
from reprodata.scope import inner_loop
from reprodata.scope.context import Scope, StageContext
from reprodata.seed import Part, tag

# (key, index, value): the key and index decide the value's draws in every later stage. There is one of these for each
# sample and stage, and a named tuple would take six times as long to make.
Element = tuple[bytes, int, Any]
Sizes = Mapping["Node", int | None]

READY = -1  # in place of a node's number: the job's payload is its element
ENDLESS = 1 << 62  # the size of what never ends


class Absent(enum.Enum):
    """The value of an element that has none."""

    SKIPPED = "keeps its place, so that no batch boundary moves"
    FILTERED = "gives up its place"


SKIPPED, FILTERED = Absent.SKIPPED, Absent.FILTERED


class Job(NamedTuple):
    """How to make one element: the number of a node, and what that node's `finish` needs."""

    node: int
    payload: Any


class Omitted(NamedTuple):
    """How much of an epoch's start a sampler leaves out, because a resumed script has moved it on."""

    batches: int = 0
    samples: int = 0


class StreamPath(NamedTuple):
    """Names one pass over a node: the reader, combinators and repeats above it, and the epoch."""

    path: bytes
    epoch: int

    def child(self, label: bytes, *parts: Part) -> StreamPath:
        """The path of one input, or one pass, of the stage that has `label`."""
        return StreamPath(self.path + label + _child_step(*parts), self.epoch)

    def key(self) -> bytes:
        """The key of the elements that a node makes in this pass."""
        return self.path + _epoch_step(self.epoch)


@functools.lru_cache(maxsize=64)
def _epoch_step(epoch: int) -> bytes:
    return tag(Step.EPOCH, epoch)


@functools.lru_cache(maxsize=256)
def _child_step(*parts: Part) -> bytes:
    return tag(Step.CHILD, *parts)


class Fused(NamedTuple):
    """Samples that one call of `inner_loop.fill` can make."""

    key: bytes
    indices: Sequence[int]
    # The key of each in the source.
    names: Sequence[Any]
    steps: tuple[inner_loop.StageCall, ...]


class Evaluator(Protocol):
    """What a node may ask of whatever runs it. `execution.executor.Executor` is the one implementation."""

    allocate: Allocate  # np.empty, in memory that is cheap to hand to the consumer
    in_bulk: bool  # False if something has to happen for each sample, so that none may be gathered
    named_samples: list[object] | None  # while this is a list, sources only add their samples' names to it
    memo: dict[
        object, Any
    ]  # what nodes keep from job to job, such as open parts: one worker's, for one epoch

    stages: Mapping[Node, StageContext]

    def may_fuse(self) -> bool:
        """False while something has to happen between the stages of a sample, such as timing them."""

    def number(self, node: Node) -> int:
        """What stands for `node` in a job. It is the same in every process."""

    def size(self, node: Node) -> int:
        """The size of an indexed node in this epoch."""

    def shift(self, node: Node) -> int:
        """How many input elements a resume at another batch size has left before `node`'s first step."""

    def first_place(self) -> int:
        """Where the pipeline's one stream begins in this pass: at 0, or at a bookmark."""

    def omitted(self) -> Omitted:
        """What the sampler leaves out in this epoch."""

    def order_key(self, node: Node, path: StreamPath) -> bytes:
        """What the order of a node that shuffles derives from, in this pass."""

    def fetch(self, node: Node, path: StreamPath, positions: Sequence[int]) -> Iterator[Element]:
        """The elements of an indexed input, each computed here when it is asked for."""

    def timed(self, node: Node, elements: Iterator[Element]) -> Iterator[Element]:
        """`elements`, whose time counts as `node`'s in the reader's stats. `fetch` and `do` see to this themselves."""

    def do(self, job: Job) -> Element:
        """The element of an input's job, computed here."""

    def do_all(self, jobs: Sequence[Job]) -> Iterator[Element]:
        """The same for several jobs, each computed when it is asked for. It is quicker than `do` on each."""

    def results(self, node: Node, jobs: Iterable[Job]) -> Iterator[Element]:
        """The elements of `node`'s jobs in order, computed wherever the reader's workers are."""

    def read(self, node: Node, path: StreamPath) -> Iterator[Element]:
        """The elements of a stream source, read wherever the reader's workers are."""

    def samples(self, jobs: Iterable[Job]) -> list[object]:
        """Which samples these jobs read, found without running any user code."""

    def scope_opener(self, node: Node) -> Callable[[bytes, int], Scope]:
        """A function that makes `node`'s scope for an element's key and index the current one."""

    def count(self, samples: int) -> None:
        """Report how many samples have gone into a batch."""

    def skip(self, reason: str) -> None:
        """Report a sample that on_error="skip" has dropped."""


@attrs.frozen(eq=False, repr=False, slots=False)
class Node:
    """One source or stage. An indexed one implements `fetch`; any other, `stream_jobs` and perhaps `finish`."""

    inputs: tuple[Node, ...]

    word: ClassVar[str]  # from keys.Stage
    combines: ClassVar[bool] = False  # whether it is written as `word([inputs])`, and not after its input
    keeps_order: ClassVar[bool] = True  # whether the same input gives the same order in every epoch

    def __str__(self) -> str:
        return Text.STAGE.format(self.word, Text.COMMA.join(self.arguments()))

    def arguments(self) -> list[str]:
        """The arguments that decide its data, as text for a state."""
        return []

    def identity(self) -> tuple[str, ...]:
        """What keys this stage's streams, along with the number of like stages before it."""
        return (self.word,)

    @cached_property
    def label(self) -> bytes:
        """This stage's step on a path."""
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
        """Whether any of its elements can be made without those before it."""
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
    def owns_memory(self) -> bool:
        """Whether its values share no memory with anything that user code could write to later."""
        return False

    @cached_property
    def gathers(self) -> bool:
        """Whether the node can fetch a whole batch of indices at once, with `gather`."""
        return False

    def user_code(self) -> object:
        """The source or function that it calls, which is searched for held generators."""
        return None

    def contents(self) -> str | None:
        """For a source of files or shard files: a digest of which they are. A position means nothing with others."""
        return None

    def has_contents(self, saved: str) -> bool:
        """Return True unless the `contents` that a state holds are of other files than this source has."""
        return self.contents() in (None, saved)

    def review(self, root: Node, ranks: int, workers: int) -> None:
        """Called in the consumer when an epoch of `root` begins, to warn of a way of reading that suits it badly."""

    def measure(self, sizes: Sequence[int]) -> int | None:
        """Its size, given those of its inputs. None if only reading can tell."""
        return sizes[0]

    def fetch(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Iterator[Element]:
        """If indexed: compute these elements, each only when it is asked for."""
        raise NotImplementedError

    def fused(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Fused | None:
        """What `fetch` would do, as steps for the inner loop. None if it does more than call a function on each."""
        return None

    def gather(self, evaluator: Evaluator, path: StreamPath, positions: Positions) -> Any:
        """What the default collate would make of these elements, with no work for each and no user code."""
        raise NotImplementedError

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        """If not indexed: list the jobs in order."""
        raise NotImplementedError

    def finish(self, evaluator: Evaluator, payload: Any) -> Element:
        """Do a job that `stream_jobs` gave this node's number."""
        raise NotImplementedError

    def finish_all(self, evaluator: Evaluator, payloads: Sequence[Any]) -> Iterator[Element]:
        """Do several of its jobs, each only when it is asked for."""
        return (self.finish(evaluator, payload) for payload in payloads)

    def jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        """One job for each of its elements, in order."""
        if not self.indexed:
            return self.stream_jobs(evaluator, path)
        number = evaluator.number(self)
        return (Job(number, (path, position)) for position in range(evaluator.size(self)))

    def failure(self, sample: object, error: Exception) -> SampleError:
        """The error to raise when this node's user code has raised `error`."""
        failure = SampleError(str(self), sample, f"{type(error).__name__}: {error}", self.word)
        failure.__cause__ = error
        if isinstance(error, AttributeError) and error.obj is None:
            failure.asked_of_none = error.name
        return failure


@attrs.frozen(eq=False, repr=False, slots=False)
class Group(Node):
    """Uses up `width` elements a step. After a resume at another width, its steps begin a shift later."""

    width: int

    def measure(self, sizes: Sequence[int]) -> int:
        return ENDLESS if sizes[0] == ENDLESS else -(-sizes[0] // self.width)


def after_shift(size: int, shift: int) -> int:
    """How many of `size` elements are left for the steps of a group."""
    return size if size == ENDLESS else max(size - shift, 0)


def measure(root: Node, shifts: Mapping[Node, int] | None = None) -> dict[Node, int | None]:
    """The size of every node, as the sources stand now."""
    sizes: dict[Node, int | None] = {}
    for node in root.walk():
        shift = shifts.get(node, 0) if shifts else 0
        known = [after_shift(size, shift) for child in node.inputs if (size := sizes[child]) is not None]
        sizes[node] = node.measure(known) if len(known) == len(node.inputs) else None
    return sizes


def size_of(root: Node) -> int | None:
    """How many elements it has, or None if only reading can tell."""
    return measure(root)[root]


def listed(items: Iterable[object]) -> str:
    """A list of arguments or inputs, as text for a state."""
    return Text.LIST.format(Text.COMMA.join(map(str, items)))


def tree_text(root: Node, arguments: Callable[[Node], list[str]], *, sources_by_name: bool = False) -> str:
    """The stages in the order in which they were written, each with its `arguments`."""
    if sources_by_name and not root.inputs:
        return str(root)
    inputs = [tree_text(child, arguments, sources_by_name=sources_by_name) for child in root.inputs]
    if root.combines:
        return Text.STAGE.format(root.word, Text.COMMA.join([listed(inputs), *arguments(root)]))
    return Text.THEN.join([*inputs, Text.STAGE.format(root.word, Text.COMMA.join(arguments(root)))])


def describe(root: Node) -> str:
    """The pipeline, for people to read."""
    return tree_text(root, lambda node: node.arguments(), sources_by_name=True)
