"""Datasets and samplers that a stock loader takes, and that `rd.Pipeline` would refuse or misread."""

from collections.abc import Iterator, Sequence
from typing import Any

from reprodata.errors import UsageError
from reprodata.pipeline.sources.nodes import Indexed, length_of


class Keyed(Indexed):
    """A dataset that is only ever asked for keys, so it may be a dict or have no `__len__`."""

    def measure(self, sizes: Sequence[int]) -> int:
        """Its length. With none, 0 stands in a state, and the sampler says how long an epoch is."""
        return length_of(self.source) or 0


class OneShot:
    """A sampler that is an iterator. It serves one epoch, and refuses to give an empty second one."""

    def __init__(self, sampler: Iterator[Any]) -> None:
        self.__wrapped__, self.used = sampler, False

    def __iter__(self) -> Iterator[Any]:
        if self.used:
            raise UsageError(
                f"The sampler is a one-shot {type(self.__wrapped__).__name__} object and has been read. For "
                "more than one epoch, pass a list, or an object whose __iter__ starts again."
            )
        self.used = True
        return self.__wrapped__
