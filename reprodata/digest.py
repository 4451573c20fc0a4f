"""Split a nested batch into named fields and digest them.

Digests are a stored format: recordings and resume states hold them. They depend on names, shapes, dtypes
and values, and never on memory layout, byte order, dict order, the tensor library or the process.
"""

import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import re
import types
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any, Final, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from reprodata.errors import UsageError
from reprodata.registry import is_instance
from reprodata.scope.reach import attributes_of
from reprodata.tensors import is_bfloat16, is_tensor, to_numpy


class Word:
    """Every word of ours that reaches a digest or a field's name. None is ever changed.

    An array's dtype has numpy's name for it.
    """

    # Dtypes.
    NONE: Final = "None"  # and its value
    EMPTY: Final = "empty"
    ENUM: Final = "enum"
    STRING: Final = "str"
    BYTES: Final = "bytes"
    PATH: Final = "path"
    SET: Final = "set"
    LARGE_INTEGER: Final = "int"
    BFLOAT16: Final = "bfloat16"
    OPAQUE: Final = "opaque"  # an object whose contents cannot be read. Its value is the name of its type.
    AS_TEXT: Final = {  # types whose value is their str()
        datetime.date: "date",
        datetime.time: "time",
        datetime.timedelta: "timedelta",
        decimal.Decimal: "Decimal",
        fractions.Fraction: "Fraction",
        uuid.UUID: "UUID",
    }
    # The parts of a masked array, of a table whose columns share names, and of a sparse matrix.
    DATA: Final = "data"
    MASK: Final = "mask"
    NAMES: Final = "names"
    COLUMNS: Final = "columns"
    SHAPE: Final = "shape"
    PLACES: Final = "places"
    VALUES: Final = "values"
    # How things are put together.
    MEMBER: Final = "{}.{}"  # of a container or an enum
    ITEM: Final = "{}[{!a}]"  # by its position, or by a string that is not plain
    OTHER_KEY: Final = "{}{{{}}}"
    DTYPE_AND_SHAPE: Final = "{}{}"


_PLAIN_KEY = re.compile(r"[^.\[\]{}]+")
_OBJECT_DEPTH = 4
# Bits of a class's __flags__. A class statement makes a heap type that is not immutable.
_HEAP_TYPE = 1 << 9
_MUTABLE_CLASS = _HEAP_TYPE | 1 << 8
_SCALARS = (bool, int, float, complex, str, bytes, np.number, np.bool_)


class Field(NamedTuple):
    """One leaf of a batch. Anything that is not a number is held as an object array of str or bytes."""

    dtype: str
    array: NDArray[Any]

    def digest(self) -> str:
        """16 hex digits for its dtype, shape and values."""
        state = xxhash.xxh3_64(_framed(Word.DTYPE_AND_SHAPE.format(self.dtype, list(self.array.shape))))
        state.update(self.content())
        return state.hexdigest()

    def content(self) -> memoryview:
        """The values as bytes, in C order and little-endian."""
        array = self.array
        if array.dtype == object:
            return memoryview(b"".join(map(_framed, array.flat)))
        if array.dtype.char in "gG":
            # A long double has padding bytes that hold garbage. Two doubles keep all of its bits.
            high = array.astype(np.complex128)
            with np.errstate(invalid="ignore"):
                array = np.stack([high, (array - high).astype(np.complex128)], axis=-1)
        array = np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<"))
        return array.reshape(-1).view(np.uint8).data


def digest(value: object) -> str:
    """Return 16 hex digits that identify a whole nested batch."""
    state = xxhash.xxh3_64()
    for name, field in sorted(fields(value).items()):
        state.update(_framed(name) + _framed(field.digest()))
    return state.hexdigest()


def fields(value: object, name: str = "", *, open_objects: bool = False) -> dict[str, Field]:
    """Return the leaves of `value` by path, such as `image`, `[0]` or `meta.boxes[2]`. Nothing is copied.

    An object of an unknown class is a UsageError. With `open_objects` its attributes are fields instead, or else it
    is one field of dtype `opaque`.
    """
    try:
        return dict(_walk(value, name, () if open_objects else None))
    except RecursionError:
        raise UsageError("cannot digest a container that holds itself. Remove the cycle.") from None


def _framed(text: str | bytes) -> bytes:
    data = text.encode("utf-8", "surrogatepass") if isinstance(text, str) else text
    return len(data).to_bytes(8, "little") + data


def _walk(value: Any, name: str, opened: tuple[object, ...] | None) -> Iterator[tuple[str, Field]]:
    """`opened` has the objects that `value` lies inside, or is None if objects are not opened."""
    if type(value) is np.ndarray and value.dtype.kind in "biufc":
        yield name, Field(value.dtype.name, value)
    elif (leaf := _leaf(value)) is not None:
        yield name, leaf
    elif (parts := _parts(value)) is not None:
        if not parts:
            yield name, Field(Word.EMPTY, np.empty(0, object))
        for key, part in parts.items():
            yield from _walk(part, _join(name, key), opened)
    elif isinstance(value, np.ndarray) and value.dtype == object:
        yield from _walk(value.tolist(), name, opened)
    elif isinstance(value, (Sequence, deque)):
        if not value:
            yield name, Field(Word.EMPTY, np.empty(0, object))
        for index, part in enumerate(value):
            yield from _walk(part, Word.ITEM.format(name, index), opened)
    elif (array := _as_array(value)) is not None:
        yield from _walk(array, name, opened)
    elif opened is None:
        raise UsageError(
            f"cannot digest {f'field {name!r}' if name else 'the value'} of type {type(value).__qualname__}: only "
            "its address would identify it. Convert it to arrays, tensors, numbers or strings, or to a dict, list, "
            "tuple or dataclass of those."
        )
    elif (
        _is_python_object(value) and len(opened) < _OBJECT_DEPTH and not any(value is each for each in opened)
    ):
        yield from _walk(dict(attributes_of(value)), name, (*opened, value))
    else:
        yield name, _text(Word.OPAQUE, type(value).__qualname__)


def _is_python_object(value: object) -> bool:
    """Return True if the attributes of `value` are all that it holds: no class of it is written in C."""
    *classes, _ = type(value).__mro__
    is_written_in_python = ("__dict__" in vars(each) or "__slots__" in vars(each) for each in classes[-1:])
    return all(each.__flags__ & _MUTABLE_CLASS == _HEAP_TYPE for each in classes) and any(
        is_written_in_python
    )


def _join(name: str, key: object) -> str:
    if isinstance(key, str) and not isinstance(key, enum.Enum):
        text = str(key)
        if not _PLAIN_KEY.fullmatch(text):
            return Word.ITEM.format(name, text)
        return Word.MEMBER.format(name, text).removeprefix(".")
    return Word.OTHER_KEY.format(name, int(key) if isinstance(key, (int, np.integer)) else digest(key))


def _text(dtype: str, value: object) -> Field:
    return Field(dtype, np.array(value, dtype=object))


def _leaf(value: Any) -> Field | None:
    if value is None:
        return _text(Word.NONE, Word.NONE)
    if isinstance(value, enum.Enum):
        return _text(Word.ENUM, Word.MEMBER.format(type(value).__name__, value.name or value.value))
    if isinstance(value, _SCALARS):
        column = _column([value])
        return Field(column.dtype, column.array.reshape(()))
    if isinstance(value, (list, range)) and len(set(map(type, value))) == 1:
        plain = isinstance(value[0], _SCALARS) and not isinstance(value[0], enum.Enum)
        return _column(value) if plain else None
    if isinstance(value, (np.ndarray, np.generic)) and not isinstance(value, np.ma.MaskedArray):
        return _array(np.asarray(value))
    if isinstance(value, (bytearray, memoryview)):
        return _text(Word.BYTES, bytes(value))
    if isinstance(value, pathlib.PurePath):
        return _text(Word.PATH, value.as_posix())
    for kind, word in Word.AS_TEXT.items():
        if isinstance(value, kind):
            return _text(word, str(value))
    if isinstance(value, Set):
        return _text(Word.SET, sorted(map(digest, value)))
    if not is_tensor(value):
        return None
    return Field(Word.BFLOAT16, to_numpy(value)) if is_bfloat16(value) else _array(to_numpy(value))


def _column(values: Sequence[Any]) -> Field:
    """Scalars of one type, so that a list of token ids is one field with a length."""
    first = values[0]
    if isinstance(first, (str, bytes)):
        return _text(Word.STRING if isinstance(first, str) else Word.BYTES, values)
    # numpy 1 makes Python ints 32 bits wide on Windows.
    wide = isinstance(first, int) and not isinstance(first, bool)
    try:
        array = np.array(values, dtype=np.int64 if wide else None)
    except OverflowError:
        return _text(Word.LARGE_INTEGER, [hex(value) for value in values])
    if isinstance(first, float):
        array[np.isnan(array)] = np.nan  # The sign of a computed NaN depends on the processor.
    return Field(array.dtype.name, array)


def _array(array: NDArray[Any]) -> Field | None:
    kind = array.dtype.kind
    if kind in "biufcmM":
        return Field(array.dtype.name, array)
    if kind in "UT" or (kind == "O" and array.size and all(isinstance(item, str) for item in array.flat)):
        return Field(Word.STRING, array.astype(object))
    if kind == "S":
        return Field(Word.BYTES, array.astype(object))
    if kind == "V" and array.dtype.names is None:
        if array.dtype.name.startswith("void"):
            return Field(Word.BYTES, array.astype(object))
        return Field(array.dtype.name, array.astype(np.float32))  # An extension type such as bfloat16.
    return None


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """The members of a value whose members have names."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, np.ma.MaskedArray):
        return {Word.DATA: value.filled(np.zeros(1, value.dtype)[0]), Word.MASK: np.ma.getmaskarray(value)}
    if isinstance(value, (np.ndarray, np.void)) and value.dtype.names is not None:
        return {name: value[name] for name in value.dtype.names}
    if isinstance(value, types.SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in value.__attrs_attrs__}
    if is_instance(value, "pandas", "DataFrame"):
        columns = [column.to_numpy() for _, column in value.items()]
        if value.columns.is_unique:
            return dict(zip(value.columns, columns, strict=True))
        return {Word.NAMES: list(value.columns), Word.COLUMNS: columns}
    if is_instance(value, "scipy.sparse", "spmatrix") or is_instance(value, "scipy.sparse", "sparray"):
        table = value.tocoo(copy=True)
        table.sum_duplicates()
        places = np.array([table.row, table.col], dtype=np.int64)
        return {Word.SHAPE: list(table.shape), Word.PLACES: places, Word.VALUES: table.data}
    return None


def _as_array(value: Any) -> NDArray[Any] | None:
    """Images, series and other objects that offer their content to numpy."""
    kind = type(value)
    if hasattr(kind, "__array__") or hasattr(kind, "__array_interface__"):
        array = np.asarray(value)
        if array.dtype != object or array.ndim:
            return array
    return None


class RunningDigest(NamedTuple):
    """One digest of a series of batches. It is much quicker than `digest`, since it names no field."""

    value: str = ""
    # False once a batch has held something that could not be digested.
    is_complete: bool = True

    def after(self, batch: object) -> "RunningDigest":
        """Return the digest of the series with one more batch."""
        state = xxhash.xxh3_64(self.value.encode())
        try:
            is_complete = _feed(state, batch)
        except RecursionError:
            is_complete = False
        return RunningDigest(state.hexdigest(), self.is_complete and is_complete)


def _feed(state: xxhash.xxh3_64, value: Any) -> bool:
    """Add `value` to a running digest. Returns False if some of it had to be left out."""
    kind = type(value)
    if kind is np.ndarray and value.dtype.kind in "biuf" and value.dtype.char != "g":
        state.update(f"{value.dtype.str}{value.shape}".encode())
        state.update(value if value.flags.c_contiguous else value.tobytes())
    elif kind is int or kind is float or kind is str:
        state.update(f"{value!a},".encode())
    elif kind is list or kind is tuple:
        state.update(b"[%d," % len(value))
        return sum(_feed(state, member) for member in value) == len(value)
    elif kind is dict and all(type(key) is str for key in value):
        return _feed(state, sorted(value.items()))
    else:
        try:
            if is_tensor(value) and (array := to_numpy(value)).dtype.kind in "biuf":
                return _feed(state, array)
            state.update(digest(value).encode())
        # Every batch under `reprodata run` comes here, and no odd value may stop the training.
        except Exception:
            return False
    return True
