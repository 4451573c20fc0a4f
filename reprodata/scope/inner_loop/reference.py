"""Take each sample of a batch through the source and the maps, and put it into the batch."""

import gc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from reprodata.scope.context import Scope, StageContext, current


class StageCall:
    """The source or one map, for the samples of one batch.

    Attributes:
        function: Is called with a sample's key, or with its value so far.
        prefix: The path of its scopes, up to the sample's index.
        failure: Returns the error to raise, given the sample's index, its key and what `function` raised.
        scope: That of the latest sample.
    """

    __slots__ = ("failure", "function", "prefix", "scope", "stage")

    def __init__(
        self,
        function: Callable[[Any], Any],
        prefix: bytes,
        stage: StageContext,
        failure: Callable[[int, Any, Exception], Exception],
    ) -> None:
        self.function, self.prefix, self.stage, self.failure = function, prefix, stage, failure
        self.scope: Scope | None = None


class Target(NamedTuple):
    """Where one field of a sample goes if it has exactly this `kind`, and for an array this `dtype` and shape."""

    key: object
    kind: type
    dtype: object
    # An array with a row for each sample, or for a scalar a list to append it to.
    out: Any


class Sink(Protocol):
    """A batch that is being filled."""

    def put(self, row: int, value: Any) -> None:
        """Take a copy of the next sample."""

    def targets(self) -> tuple[type | None, tuple[Target, ...]] | None:
        """After a `put`: the container of a sample like that one, and where its fields may go without a `put`."""


def fill(steps: tuple[StageCall, ...], indices: Sequence[int], names: Sequence[Any], sink: Sink) -> None:
    """Make the sample of each name, with the draws of the index beside it."""
    enter, put = current.set, sink.put
    for row, (index, name) in enumerate(zip(indices, names, strict=True)):
        value = name
        for step in steps:
            if (scope := step.scope) is None or scope.used:
                scope = step.scope = Scope(step.prefix, index, step.stage)
            else:
                # The last sample drew nothing, so nothing knows its scope.
                scope.index = index
            enter(scope)
            try:
                value = step.function(value)
            except Exception as error:
                raise step.failure(index, name, error) from error
        put(row, value)


def without_records(things: list[object], plain: set[type], opaque: set[type]) -> list[object]:
    """Return `things`, less any that lead only to instances of these classes. Opaque ones are not looked into.

    It may leave any in, and here it drops only what refers to nothing that the garbage collector tracks.
    """
    return list(filter(gc.is_tracked, things))
