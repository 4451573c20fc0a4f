"""Stages that call a user's function on each element."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import attrs

from reprodata.keys import Stage, Step
from reprodata.pipeline.copying import snapshot
from reprodata.pipeline.node import FILTERED, READY, SKIPPED, Element, Evaluator, Fused, Job, Node, StreamPath
from reprodata.scope import inner_loop
from reprodata.seed import tag


@attrs.frozen(eq=False, repr=False, slots=False)
class Call(Node):
    """Calls `function` on each element, in that element's scope."""

    function: Callable[..., Any]
    function_name: str
    name: str | None = None  # the user's name for the stage, which keys its draws
    skip_errors: bool = False

    def arguments(self) -> list[str]:
        return [self.name or self.function_name]

    def identity(self) -> tuple[str, ...]:
        return self.word, self.name or ""

    def user_code(self) -> object:
        return self.function

    def call(self, value: Any) -> Any:
        """What becomes of one value."""
        return self.function(value)

    def apply(self, evaluator: Evaluator, elements: Iterable[Element]) -> Iterator[Element]:
        """Replace the value of each element with what `call` makes of it."""
        open_scope, call = evaluator.scope_opener(self), self.call
        for key, index, value in elements:
            if value is not SKIPPED:
                open_scope(key, index)
                try:
                    value = call(value)
                except Exception as error:
                    failure = self.failure(None if self.batches else index, error)
                    if not self.skip_errors:
                        raise failure from error
                    evaluator.skip(str(failure))
                    value = SKIPPED
            yield key, index, value
            del value

    def deferred_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        """For each job of the input, one that does it and then this stage."""
        number = evaluator.number(self)
        return (Job(number, job) for job in self.inputs[0].jobs(evaluator, path))

    def finish(self, evaluator: Evaluator, payload: Job) -> Element:
        return next(self.apply(evaluator, (evaluator.do(payload),)))

    def finish_all(self, evaluator: Evaluator, payloads: Sequence[Job]) -> Iterator[Element]:
        return self.apply(evaluator, evaluator.do_all(payloads))


class Map(Call):
    """Replaces each value with the function's result."""

    word = Stage.MAP
    defers = True

    def fetch(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Iterator[Element]:
        return self.apply(evaluator, evaluator.fetch(self.inputs[0], path, positions))

    def fused(self, evaluator: Evaluator, path: StreamPath, positions: Sequence[int]) -> Fused | None:
        kind = type(self)
        is_plain = (kind.fetch, kind.apply, kind.call) == (
            Map.fetch,
            Call.apply,
            Call.call,
        ) and not self.skip_errors
        if not is_plain or (before := self.inputs[0].fused(evaluator, path, positions)) is None:
            return None
        step = inner_loop.StageCall(
            self.function,
            before.key + self.label,
            evaluator.stages[self],
            lambda index, _, error: self.failure(index, error),
        )
        return before._replace(steps=(*before.steps, step))

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        return self.deferred_jobs(evaluator, path)


class Convert(Map):
    """A drop-in's change of format. It draws nothing, and moves no other stage's streams."""

    word = Stage.CONVERT

    @property
    def owns_memory(self) -> bool:
        return self.inputs[0].owns_memory

    def user_code(self) -> object:
        return None


class Deciding(Call):
    """A stage whose results decide what comes next, so its jobs are done at once and not deferred."""

    indexed = False
    defers = False
    owns_memory = True

    def measure(self, sizes: Sequence[int]) -> int | None:
        return None

    def outcomes(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Element]:
        """What `call` makes of each element of the input."""
        return evaluator.results(self, self.deferred_jobs(evaluator, path))


class Filter(Deciding):
    """Keeps the elements for which the function is true."""

    word = Stage.FILTER

    def call(self, value: Any) -> Any:
        return snapshot(value) if self.function(value) else FILTERED

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        for key, index, value in self.outcomes(evaluator, path):
            if value is not FILTERED:
                yield Job(READY, (key, index, value))


class FlatMap(Deciding):
    """Replaces each element with all that the function yields. Each piece has a key of its own."""

    word = Stage.FLAT_MAP

    def call(self, value: Any) -> list[Any]:
        pieces = self.function(value)
        if isinstance(pieces, set | frozenset):
            raise TypeError("it returned a set, whose order changes from run to run. Return it sorted.")
        return [snapshot(piece) for piece in pieces]

    def stream_jobs(self, evaluator: Evaluator, path: StreamPath) -> Iterator[Job]:
        for key, index, pieces in self.outcomes(evaluator, path):
            for number, piece in enumerate([SKIPPED] if pieces is SKIPPED else pieces):
                yield Job(READY, (key + self.label + tag(Step.PIECE, number), index, piece))
