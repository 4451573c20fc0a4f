"""A user's sampler, and a sequence that is read in its order."""

import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import attrs

from reprodata.errors import UsageError
from reprodata.keys import Stage, Step
from reprodata.pipeline.calls import name_of
from reprodata.pipeline.node import Element, Evaluator, Fused, Job, Node, StreamPath
from reprodata.pipeline.sources.nodes import Indexed, Local
from reprodata.seed import tag


class Sampler(Local):
    """A user's sampler: a stream of keys, or of lists of keys."""

    word = Stage.SAMPLER
    keeps_order = False

    def __str__(self) -> str:
        return f"sampler({name_of(self.source)})"

    def prepare(self, path: StreamPath) -> None:
        """Called in its scope before each pass, and before its `set_epoch`."""


class SampledRun(NamedTuple):
    """Keys that a sampler gave one after another, and the position of the first."""

    key: bytes
    start: int
    names: list[Any]


@attrs.frozen(eq=False, repr=False, slots=False)
class Sampled(Node):
    """A sequence in a sampler's order. Several ranks may get one key, so draws go by rank and position."""

    rank: int
    word = Stage.SAMPLED
    indexed = False
    defers = True

    def measure(self, sizes: Sequence[int]) -> int:
        return sizes[1]

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        number = evaluator.number(self)
        return (Job(number, run) for run in self.runs(evaluator, path, batches=False))

    def runs(self, evaluator: Evaluator, path: StreamPath, *, batches: bool) -> Iterator[SampledRun]:
        """One run for each thing that the sampler yields: a key, or with `batches` a list of keys."""
        key, omitted = path.key() + tag(Step.RANK, self.rank), evaluator.omitted()
        # These keep the places of what the sampler leaves out. The pass begins after them, so none is read.
        yield from itertools.repeat(SampledRun(key, 0, []), omitted.batches if batches else omitted.samples)
        start, keys_of = omitted.samples, self.keys_reader(evaluator, path)
        for _, _, item in evaluator.read(self.inputs[1], path):
            yield SampledRun(key, start, names := keys_of(list(item) if batches else [item]))
            start += len(names)

    def keys_reader(self, evaluator: Evaluator, path: StreamPath) -> Callable[[list[Any]], list[Any]]:
        """Return what turns the sampler's items into keys of the source, for one pass."""
        return lambda items: items

    def look_up(self, evaluator: Evaluator, run: SampledRun) -> Iterator[Element]:
        """The samples of a run."""
        source, indices = cast(Indexed, self.inputs[0]), range(run.start, run.start + len(run.names))
        return evaluator.timed(source, source.look_up(evaluator, run.key, indices, run.names))

    def fused_run(self, evaluator: Evaluator, run: SampledRun) -> Fused | None:
        """The same, as a step for the inner loop."""
        indices = range(run.start, run.start + len(run.names))
        return cast(Indexed, self.inputs[0]).fused_at(evaluator, run.key, indices, run.names)

    def finish(self, evaluator: Evaluator, payload: SampledRun) -> Element:
        return next(self.look_up(evaluator, payload))

    def finish_all(self, evaluator: Evaluator, payloads: Sequence[SampledRun]) -> Iterator[Element]:
        key, start, _ = payloads[0]
        if all(run.start == start + place and run.key == key for place, run in enumerate(payloads)):
            return self.look_up(evaluator, SampledRun(key, start, [run.names[0] for run in payloads]))
        return super().finish_all(evaluator, payloads)


def sampled(source: Node, sampler: object, rank: int) -> Sampled:
    """The node that reads `source` at the keys that `sampler` gives this rank."""
    if not isinstance(source, Indexed):
        raise UsageError("A sampler needs a source with __len__ and __getitem__. Leave it out for a stream.")
    if isinstance(sampler, set | frozenset | types.GeneratorType):
        raise UsageError(
            f"A {type(sampler).__name__} cannot give the same order again. Pass a list as the sampler."
        )
    return Sampled((source, Sampler((), sampler)), rank)
