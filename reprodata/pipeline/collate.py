"""Turn samples into a batch. Each is copied in as it arrives, so a source may reuse its buffer."""

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np
from numpy.typing import NDArray

from reprodata.errors import UsageError
from reprodata.nested import is_container, keys_of, rebuild
from reprodata.pipeline.copying import snapshot
from reprodata.scope.inner_loop import Target

Allocate = Callable[[tuple[int, ...], np.dtype[Any]], NDArray[Any]]
_ndarray = np.ndarray
_NUMBERS = (int, float, complex, np.number, np.bool_, np.datetime64)
_MAY_HOLD_INTEGERS = (int, np.integer, list, tuple, np.ndarray)
# float64 holds every integer up to this, and a little beyond.
_EXACT_IN_FLOAT = 2**52


Targets = tuple[type | None, tuple[Target, ...]] | None


class Column(Protocol):
    """Room for the samples of a batch, or for one of their fields."""

    def put(self, row: int, value: Any) -> None:
        """Take a copy of the next value."""

    def targets(self) -> Targets:
        """See `inner_loop.Sink`."""

    def done(self, count: int) -> Any:
        """Return the batch of the first `count` rows."""


class Collator(abc.ABC):
    """A framework's default collate. Like ours, it copies each sample as it arrives and returns memory of its own."""

    def __call__(self, samples: Sequence[Any]) -> Any:
        """Return the batch of samples that are at hand."""
        return _stacked(self.column(samples[0], len(samples), "", np.empty), samples)

    @abc.abstractmethod
    def column(self, first: Any, count: int, field: str, allocate: Allocate) -> Column:
        """Return room for `count` samples like `first`."""


def is_array(value: object) -> bool:
    """Arrays, and what converts to one: tensors and images."""
    kind = type(value)
    return not isinstance(value, np.generic) and (
        hasattr(kind, "__array__") or hasattr(kind, "__array_interface__")
    )


def _shape(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"keys {list(value)}"
    if isinstance(value, tuple | list):
        return f"shape ({len(value)},)"
    return (
        f"shape {tuple(np.shape(value))}" if is_array(value) or isinstance(value, _NUMBERS) else repr(value)
    )


def _ragged(field: str, first: str, other: Any) -> NoReturn:
    raise UsageError(
        f"sample{field} has {_shape(other)}, but the batch's first has {first}. "
        "Use .bucket(...) to group by length and pad, or pass collate= to batch()."
    )


def exact_array(values: Any) -> NDArray[Any]:
    """`np.asarray`, but no integer in a list becomes another number."""
    array = np.asarray(values)
    # numpy makes float64 of integers that lie on both sides of 2**63, and of uint64 beside any signed type.
    if array.dtype.kind not in "fc" or not isinstance(values, list | tuple) or not values:
        return array
    if not any(issubclass(kind, _MAY_HOLD_INTEGERS) for kind in set(map(type, values))):
        return array
    # With a float among them the type is right, and numbers this small are exact.
    if isinstance(values[0], float) and np.abs(array).max() <= _EXACT_IN_FLOAT:
        return array
    members = list(map(exact_array, values))
    return np.array(members, _common_dtype(members))


def _common_dtype(arrays: Sequence[NDArray[Any]]) -> np.dtype[Any]:
    """numpy's common type of these arrays, unless that would round an integer."""
    filled = [array for array in arrays if array.size] or arrays[:1]
    common = np.result_type(*dict.fromkeys(array.dtype for array in filled))
    integers = [array for array in filled if array.dtype.kind in "iu" and array.size]
    if common.kind not in "fc" or not integers:
        return common
    if all(array.dtype.kind in "biu" for array in filled):
        least, most = min(int(each.min()) for each in integers), max(int(each.max()) for each in integers)
        if least < 0 and most >= 2**63:
            raise UsageError(
                f"no type of integer holds both {least} and {most}. Convert them to one type in map()."
            )
        return np.dtype(np.int64 if least < 0 else np.uint64)
    for array in integers:
        for value in array[(array > _EXACT_IN_FLOAT) | (array < -_EXACT_IN_FLOAT)].tolist():
            if float(value) != value:
                raise UsageError(
                    f"the integer {value} is batched with floats, and would be rounded. Convert them to one type "
                    "in map()."
                )
    return common


class _Arrays:
    """A field of arrays of one shape. Its dtype widens as the rows need."""

    def __init__(self, first: Any, count: int, field: str, allocate: Allocate) -> None:
        first = np.asarray(first)
        self.field, self.shape, self.dtype = field, first.shape, first.dtype
        self.out = allocate((count, *first.shape), first.dtype)
        # Joining the bytes of short rows at the end is quicker than indexing the batch for each.
        short = 0 < first.nbytes <= 1024 and not first.dtype.hasobject
        self.pending: list[bytes] | None = [] if short else None

    def put(self, row: int, value: Any) -> None:
        if type(value) is not _ndarray or value.shape != self.shape or value.dtype is not self.dtype:
            if value is None or (array := exact_array(value)).shape != self.shape:
                _ragged(self.field, f"shape {self.shape}", value)
            value = array
            if value.dtype != self.dtype:
                self._flush()
                if (wider := self._widened(row, value)) != self.dtype:
                    narrow, self.out, self.dtype = self.out, np.empty(self.out.shape, wider), wider
                    self.out[:row] = narrow[:row]
        if self.pending is not None:
            self.pending.append(value.tobytes())
        else:
            value = snapshot(value) if self.dtype.hasobject else value
            self.out[row] = value if self.shape else value[()]

    def targets(self) -> Targets:
        self._flush()
        return (None, (Target(None, _ndarray, self.dtype, self.out),)) if self.dtype.kind in "biufc" else None

    def _widened(self, row: int, value: NDArray[Any]) -> np.dtype[Any]:
        wider = np.promote_types(self.dtype, value.dtype)
        if wider.kind not in "fc" or not value.size:
            return wider
        return _common_dtype([self.out[:row], value])

    def _flush(self) -> None:
        if self.pending:
            self.out[: len(self.pending)] = np.frombuffer(b"".join(self.pending), self.dtype).reshape(
                -1, *self.shape
            )
        self.pending = None

    def done(self, count: int) -> Any:
        self._flush()
        return self.out if count == len(self.out) else self.out[:count]


class _Values:
    """Numbers become an array. Strings and all other objects stay a list."""

    def __init__(self, first: Any, field: str) -> None:
        self.first, self.field = first, field
        self.values: list[Any] = []
        self.scalar = type(first) if isinstance(first, (*_NUMBERS, str, bytes)) else None  # needs no copy

    def put(self, row: int, value: Any) -> None:
        if type(value) is self.scalar:
            return self.values.append(value)
        if isinstance(self.first, _NUMBERS) and (is_array(value) or isinstance(value, tuple | list)):
            if np.shape(value):
                _ragged(self.field, "shape ()", value)
            value = np.asarray(value)[()]
        self.values.append(snapshot(value))

    def targets(self) -> Targets:
        return None if self.scalar is None else (None, (Target(None, self.scalar, None, self.values),))

    def done(self, count: int) -> Any:
        numbers = all(issubclass(kind, (*_NUMBERS, np.void)) for kind in set(map(type, self.values)))
        return exact_array(self.values) if numbers else self.values


class _Fields:
    """A tuple, list or mapping: one column for each of its members."""

    def __init__(self, first: Any, count: int, field: str, allocate: Allocate) -> None:
        self.first, self.field, self.size = rebuild(first, [None] * len(first)), field, len(first)
        self.kind = type(first)
        self.keys = set(first) if isinstance(first, Mapping) else None
        self.columns = {
            key: column(first[key], count, f"{field}[{key!r}]", allocate) for key in keys_of(first)
        }
        self.puts = [(key, each.put) for key, each in self.columns.items()]

    def put(self, row: int, value: Any) -> None:
        if self.keys is None:
            fits = (type(value) is tuple or isinstance(value, (tuple, list)) or is_sequence(value)) and len(
                value
            ) == self.size
        else:
            fits = (type(value) is dict or isinstance(value, Mapping)) and value.keys() == self.keys
        if not fits:
            _ragged(self.field, _shape(self.first), value)
        for key, put in self.puts:
            put(row, value[key])

    def targets(self) -> Targets:
        members = {key: each.targets() for key, each in self.columns.items()}
        if self.kind not in (tuple, list, dict) or not all(
            each and each[0] is None for each in members.values()
        ):
            return None
        return self.kind, tuple(each[1][0]._replace(key=key) for key, each in members.items() if each)

    def done(self, count: int) -> Any:
        return rebuild(self.first, [each.done(count) for each in self.columns.values()])


def column(first: Any, count: int, field: str, allocate: Allocate) -> Column:
    """Room for `count` values like `first`: `put` each, then call `done`."""
    if is_array(first):
        return _Arrays(first, count, field, allocate)
    if is_container(first):
        return _Fields(first, count, field, allocate)
    return _Values(first, field)


def stack(samples: Sequence[Any]) -> Any:
    """The default collate, for samples that are already at hand."""
    return _stacked(column(samples[0], len(samples), "", np.empty), samples)


def _stacked(batch: Column, samples: Sequence[Any]) -> Any:
    for row, sample in enumerate(samples):
        batch.put(row, sample)
    return batch.done(len(samples))


def concatenate(batches: Sequence[Any]) -> Any:
    """One batch of the samples of several, which have the same fields and dtypes."""
    first = batches[0]
    if len(batches) == 1:
        return first
    if isinstance(first, np.ndarray):
        return np.concatenate(batches, dtype=first.dtype)
    if isinstance(first, list):  # of strings
        return [value for batch in batches for value in batch]
    return rebuild(first, [concatenate([batch[key] for batch in batches]) for key in keys_of(first)])


def is_sequence(value: object) -> bool:
    """Whether `value` is one field with a length, such as a list of token ids, and not a record of fields."""
    if isinstance(value, list):
        return all(isinstance(item, _NUMBERS) for item in value)
    return is_array(value) and np.ndim(value) > 0  # type: ignore[arg-type]


def pad(samples: Sequence[Any], fill: object, field: str = "") -> Any:
    """Stack the samples, filling each array at its end up to the largest size on every axis."""
    first = samples[0]
    if is_sequence(first):
        arrays = [exact_array(sample) for sample in samples]
        for array in arrays:
            if array.ndim != arrays[0].ndim:
                raise UsageError(
                    f"sample{field} has shapes {arrays[0].shape} and {array.shape}. Reshape one."
                )
        shape = map(max, zip(*(array.shape for array in arrays), strict=True))
        out = np.full((len(arrays), *shape), fill, _common_dtype(arrays))
        if out.dtype.kind in "biu" and np.full((), fill, out.dtype) != fill:
            raise UsageError(
                f"sample{field} is {out.dtype}, which cannot hold {fill!r}. Choose another pad_value."
            )
        for row, array in enumerate(arrays):
            out[row][tuple(map(slice, array.shape))] = array
        return out
    if isinstance(first, tuple | Mapping) or (isinstance(first, list) and not isinstance(first[0], str)):
        for sample in samples:
            if len(sample) != len(first):
                _ragged(field, _shape(first), sample)
        return rebuild(
            first, [pad([each[key] for each in samples], fill, f"{field}[{key!r}]") for key in keys_of(first)]
        )
    return list(samples) if isinstance(first, list) else stack(samples)
