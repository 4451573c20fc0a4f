"""Stages that read whole datasets, each of which keeps its own seed, name and epoch."""

import bisect
import functools
import itertools
from collections.abc import Iterator, Sequence

import attrs

from reprodata.keys import Stage, Step, Text
from reprodata.pipeline import combine
from reprodata.pipeline.dealing import Dealer, Uneven
from reprodata.pipeline.node import ENDLESS, READY, Element, Evaluator, Job, Node, StreamPath
from reprodata.pipeline.order import Repeat, Stride
from reprodata.pipeline.permutation import permute
from reprodata.reading.options import ReaderOptions
from reprodata.reading.reader import head_of
from reprodata.seed import seed_text, tag


def _reader_path(options: ReaderOptions) -> bytes:
    return head_of(options.seed, options.name)


@attrs.frozen(eq=False, repr=False, slots=False)
class Branch(Node):
    """One dataset inside a join.

    It gives what a reader with the options `own` would, though one with `outer` runs it.

    It gives what a reader with the options `own` would, though one with `outer` runs it.
    """

    # Its position among its siblings, which keeps their later draws apart even if they have one seed.
    which: int
    own: ReaderOptions
    outer: ReaderOptions
    # By how many epochs it is ahead of the join, or None if it does not count its own.
    lead: int | None
    word = Stage.BRANCH

    def arguments(self) -> list[str]:
        """Return the seed, name and fixed epoch, which a state has to agree on."""
        fixed = self.own.fixed_epoch
        arguments = [seed_text(self.own.seed), repr(self.own.name)]
        return arguments if fixed is None else [*arguments, Text.FIXED_EPOCH.format(fixed)]

    @property
    def owns_memory(self) -> bool:
        """Whether its input's elements have memory of their own."""
        return self.inputs[0].owns_memory

    def _own_path(self, path: StreamPath) -> StreamPath:
        # This is empty unless another reader runs ours.
        nesting = path.path.removeprefix(_reader_path(self.outer))
        epoch = path.epoch + (self.lead or 0) if self.own.fixed_epoch is None else self.own.fixed_epoch
        return StreamPath(_reader_path(self.own) + nesting, epoch)

    def _marked(self, element: Element) -> Element:
        key, index, value = element
        return key + self._mark, index, value

    @functools.cached_property
    def _mark(self) -> bytes:
        return self.label + tag(Step.CHILD, self.which)

    def fetch(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Iterator[Element]:
        """Return its input's elements, read under its own path."""
        return map(self._marked, evaluator.fetch(self.inputs[0], self._own_path(path), positions))

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        """Yield its input's jobs, made under its own path."""
        number = evaluator.number(self)
        for job in self.inputs[0].jobs(evaluator, self._own_path(path)):
            yield Job(READY, self._marked(job.payload)) if job.node == READY else Job(number, job)

    def finish(self, evaluator: Evaluator, payload: Job) -> Element:
        """Return the element of its input's job."""
        return self._marked(evaluator.do(payload))

    def finish_all(self, evaluator: Evaluator, payloads: Sequence[Job]) -> Iterator[Element]:
        """Return the elements of several of its input's jobs."""
        return map(self._marked, evaluator.do_all(payloads))


class _OfBranches(combine.Combine):
    def path_of(self, path: StreamPath, which: int) -> StreamPath:
        """Return the path unchanged, since each branch derives its own."""
        return path


class Concat(_OfBranches, combine.Chain):
    """All of each branch, one after another."""


class BranchZip(_OfBranches, combine.Zip):
    """Tuples of one row from each branch."""


@attrs.frozen(eq=False, repr=False, slots=False)
class Mingle(Concat):
    """A concat under a RandomSampler: each row comes from a random branch, and each branch keeps its order."""

    sizes: tuple[int, ...]
    word = Stage.MINGLE
    indexed = False
    keeps_order = False

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        """Yield the jobs of all branches, taking each from a random one."""
        branches, ends = list(self.children(evaluator, path)), list(itertools.accumulate(self.sizes))
        for place in permute(evaluator.order_key(self, path), ends[-1], range(ends[-1])):
            yield from itertools.islice(branches[bisect.bisect_right(ends, place)], 1)
        # A filter may keep more rows than when it was counted.
        yield from itertools.chain(*branches)


class Passes(Repeat):
    """An endless repeat, each of whose passes is the next epoch of its input."""

    def path_of_pass(self, path: StreamPath, number: int) -> StreamPath:
        """Return the same path, `number` epochs later."""
        return path._replace(epoch=path.epoch + number)


@attrs.frozen(eq=False, repr=False, slots=False)
class Share(Stride):
    """One rank's rows, where the last step need not be padded."""

    uneven: Uneven = "keep"

    def measure(self, sizes: Sequence[int]) -> int:
        """Return how many rows this rank gets."""
        return ENDLESS if sizes[0] == ENDLESS else Dealer(self.rank, self.width, self.uneven).steps(sizes[0])

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        """Return this rank's jobs."""
        jobs = self.inputs[0].jobs(evaluator, path)
        return (dealt.item for dealt in Dealer(self.rank, self.width, self.uneven).deal_stream(jobs, 0))


def with_leads(root: Node, leads: Iterator[int]) -> Node:
    """Return the tree with the next of `leads` in each branch that has a lead, from left to right."""
    if isinstance(root, Branch) and root.lead is not None:
        return attrs.evolve(root, lead=next(leads))
    if not any(isinstance(node, Branch) for node in root.walk()):
        return root
    return attrs.evolve(root, inputs=tuple(with_leads(child, leads) for child in root.inputs))
