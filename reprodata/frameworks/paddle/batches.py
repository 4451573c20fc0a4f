"""Hand batches over as Paddle's loader does: as tensors, from an iterator that its profiler can time."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import paddle

from reprodata import nested
from reprodata.errors import UsageError
from reprodata.frameworks.paddle import private
from reprodata.loaders.data_loader import BaseIterator

_NEVER_CONTAINERS = frozenset({np.ndarray, str, bytes, int, float})


class BatchIterator(BaseIterator, private.IteratorBase):  # type: ignore[misc]
    """What `iter(loader)` gives. Dropping it, or `close()`, ends the epoch and its workers."""

    def __init__(self, loader: Any, batches: Generator[Any, None, None]) -> None:
        super().__init__(loader, batches)
        # The profiler tells training from validation by this.
        self._dataset = loader.dataset

    def __next__(self) -> Any:
        return private.timed_next(self, self._batches) if private.is_profiling() else next(self._batches)


class Converter:
    """Makes tensors of a batch's arrays and lists of its sequences. `stacked` says that we collated it."""

    def __init__(self, place: Any, *, stacked: bool) -> None:
        self.place, self.stacked, self.tensor = place, stacked, private.tensor_maker(place)

    def __call__(self, batch: Any) -> Any:
        """The batch as the training loop gets it."""
        return nested.map_leaves(self._convert, batch, self._is_container, _plain_container)

    def _is_container(self, value: Any) -> bool:
        kind = type(value)
        if kind is list:
            return not (self.stacked and value and _is_other_sequence(value[0]))
        return kind not in _NEVER_CONTAINERS and (nested.is_container(value) or _is_other_sequence(value))

    def _convert(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value if value.dtype.kind in "OSU" else self.tensor(value)
        if type(value) is list:  # of ranges or deques: our collate keeps those whole, and Paddle's does not
            return self(private.default_collate(value))
        return private.moved(value, self.place) if isinstance(value, paddle.Tensor) else value


def _is_other_sequence(value: object) -> bool:
    if type(value) in _NEVER_CONTAINERS:
        return False
    return isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray | tuple | list)


def _plain_container(like: nested.Container, values: list[Any]) -> Any:
    return nested.rebuild(like, values) if isinstance(like, Mapping) else values


def converted(loader: Any, batches: Iterable[Any]) -> Iterator[Any]:
    """Each step's data, for the mode that Paddle is in and the attributes that `loader` has now."""
    converters = [Converter(place, stacked=loader.collate_fn is None) for place in loader.places]
    if paddle.in_dynamic_mode():
        return map(converters[0], batches)
    # A static step takes one batch for each place, so a last step that is short of batches is left out.
    batches = iter(batches)
    steps = map(list, zip(*(map(convert, batches) for convert in converters), strict=False))
    if not loader.return_list:
        return ([_feed(loader.feed_list, batch) for batch in step] for step in steps)
    return steps if len(converters) > 1 else (batch for (batch,) in steps)


def _feed(variables: Sequence[Any], batch: Any) -> dict[str, Any]:
    tensors = [field for field in nested.leaves(batch) if isinstance(field, private.Dense)]
    if len(tensors) != len(variables):
        raise UsageError(
            f"feed_list has {len(variables)} variables, and a batch has {len(tensors)} arrays. "
            "List one variable for each array."
        )
    return {variable.name: tensor for variable, tensor in zip(variables, tensors, strict=True)}
