"""Parquet files. pyarrow is imported only when one is read."""

import bisect
import collections
import functools
import io
import itertools
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from reprodata.errors import UsageError, optional
from reprodata.shards import storage
from reprodata.shards.decoding import Rows, check_size
from reprodata.shards.faults import retrying
from reprodata.shards.fingerprint import TAIL, FileFingerprint, fetch
from reprodata.shards.urls import Location, is_url

# The bytes after the footer: its length, and "PAR1".
_END = 8
# Decoding takes several times the memory of its result, so it is done in pieces of about this many bytes.
_PIECE = 2 << 20
_MOST_ROWS_IN_PIECE = 1 << 16

Getter = Callable[[int], Any]


def _parquet() -> ModuleType:
    return optional("pyarrow.parquet", "parquet", "A Parquet file")


def read_parquet(part: Location, columns: Sequence[str] | None = None) -> Sequence[dict[str, Any]]:
    """Return the rows of a Parquet file, as dicts. `rd.blocks` counts them from the footer alone.

    Numbers keep their type: int64, float64 and bool are Python's, and the others numpy's. Lists of numbers and tensors
    are arrays. A null is None.

    Args:
        part: A path or URL.
        columns: Which to decode, or None for all. For `rd.blocks`, bind it with `functools.partial`.

    Raises:
        UsageError: If the file lacks one of `columns`, or two of them have one name.
        ValueError: If it is damaged or cut short.

    Example:
        >>> rd.read_parquet("table.parquet", columns=["label"])[0]
        {'label': 3}
    """
    _parquet()
    pieces = retrying(lambda: _read_pieces(part, columns))
    # Arrow's allocator would keep what decoding has freed.
    sys.modules["pyarrow"].default_memory_pool().release_unused()
    starts = [0, *itertools.accumulate(map(len, pieces))]

    @functools.cache
    def getter_of(piece: int) -> Getter:
        return _record_getter(pieces[piece].schema.names, pieces[piece].columns)

    def row(index: int) -> Any:
        piece = bisect.bisect_right(starts, index) - 1
        return getter_of(piece)(index - starts[piece])

    return Rows(starts[-1], row)


def _read_pieces(location: Location, columns: Sequence[str] | None) -> list[Any]:
    with fetch(location) as stream:
        file: Any = stream.source
        if is_url(location):
            check_size(stream.size or 0)
            shutil.copyfileobj(stream, file := io.BytesIO(), storage.CHUNK)
        pieces, size = [], 0
        for piece in _decode(file, columns) if stream.finish().size else ():
            pieces.append(_without_spare_room(piece))
            size += piece.nbytes
            check_size(size)
        file.seek(0, io.SEEK_END)
        return pieces


def _without_spare_room(piece: Any) -> Any:
    """Return a copy of a record batch.

    The decoder's buffers grow by doubling, and so hold up to twice their content.
    """
    arrow = sys.modules["pyarrow"]
    columns = [arrow.concat_arrays([column], arrow.system_memory_pool()) for column in piece.columns]
    return arrow.RecordBatch.from_arrays(columns, schema=piece.schema) if columns else piece


def _decode(source: Any, columns: Sequence[str] | None) -> Iterator[Any]:
    """Yield the file's rows, as record batches."""
    try:
        file = _parquet().ParquetFile(
            source, pre_buffer=False, buffer_size=storage.CHUNK, page_checksum_verification=True
        )
        _check_columns(file.schema_arrow.names, columns)
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            rows = min(_PIECE * group.num_rows // max(group.total_byte_size, 1) + 1, _MOST_ROWS_IN_PIECE)
            # Arrow's own threads would only compete with the other workers.
            yield from file.iter_batches(rows, [number], columns, use_threads=False)
    except OSError as error:
        # Arrow reports a wrong checksum as an OSError too, with no number.
        if error.errno is not None:
            raise
        raise ValueError(f"it is damaged: {error}") from error


def _check_columns(names: list[str], columns: Sequence[str] | None) -> None:
    if isinstance(columns, str) or not set(columns or ()) <= set(names):
        raise UsageError(f"columns must be a list of some of {names}, not {columns!r}.")
    counts = collections.Counter(name for name in names if columns is None or name in columns)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise UsageError(
            f"it has several columns named {repeated[0]!r}, and a row is a dict. Rename them, or leave them out "
            "with columns=."
        )


def _getter(values: Any) -> Getter:
    """Return a function that gives the value at an index of an Arrow array."""
    getter = _getter_ignoring_nulls(values)
    if not values.null_count:
        return getter
    return lambda index: getter(index) if values[index].is_valid else None


def _getter_ignoring_nulls(values: Any) -> Getter:
    arrow, kind = sys.modules["pyarrow"], values.type
    if isinstance(kind, arrow.FixedShapeTensorType):
        return _tensor_getter(values)
    # Whether Arrow knows an extension, such as Hugging Face's Array2D, depends on what the program has imported.
    if isinstance(kind, arrow.ExtensionType) and _is_list(kind.storage_type):
        return _getter(values.storage)
    if _is_list(kind):
        return _list_getter(values)
    if arrow.types.is_struct(kind):
        return _record_getter([field.name for field in kind], values.flatten())
    if _is_number(kind):
        numbers = _numbers(values)
        return numbers.item if numbers.dtype in (np.int64, np.float64, np.bool_) else numbers.__getitem__  # type: ignore[no-any-return]
    return lambda index: values[index].as_py()


def _is_list(kind: Any) -> bool:
    types = sys.modules["pyarrow"].types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _is_number(kind: Any) -> bool:
    types = sys.modules["pyarrow"].types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def _numbers(values: Any) -> Any:
    """Return an Arrow array of numbers as a numpy array of the same type, in which a null is some number."""
    # With its nulls, Arrow would convert it to float64.
    bare = type(values).from_buffers(values.type, len(values), [None, values.buffers()[1]], 0, values.offset)
    return bare.to_numpy(zero_copy_only=False)


def _record_getter(names: list[str], columns: list[Any]) -> Getter:
    getters = dict(zip(names, map(_getter, columns), strict=True))
    return lambda index: {name: getter(index) for name, getter in getters.items()}


def _list_getter(lists: Any) -> Getter:
    items = lists.values
    if size := getattr(lists.type, "list_size", 0):
        edges = range(lists.offset * size, (lists.offset + len(lists) + 1) * size, size)
    else:
        edges = lists.offsets.to_numpy() if hasattr(lists, "offsets") else np.zeros(len(lists) + 1, int)  # type: ignore[assignment]
    numbers, item = _numbers(items) if _is_number(items.type) else None, _getter(items)

    def get(index: int) -> Any:
        start, end = edges[index], edges[index + 1]
        if numbers is not None and not (items.null_count and items[start:end].null_count):
            return numbers[start:end].copy()
        listed = [item(position) for position in range(start, end)]
        shapes = {each.shape if isinstance(each, np.ndarray) else None for each in listed}
        return np.stack(listed) if len(shapes) == 1 and None not in shapes else listed

    return get


def _tensor_getter(tensors: Any) -> Getter:
    flat, shape, permutation = _list_getter(tensors.storage), tensors.type.shape, tensors.type.permutation
    return lambda index: np.reshape(flat(index), shape).transpose(permutation or range(len(shape))).copy()


def count_from_footer(location: Location) -> tuple[int, FileFingerprint]:
    """Return the number of rows in a file and its fingerprint, both from its last bytes."""
    tail = storage.read_tail(location, TAIL)
    needed = int.from_bytes(tail.data[-_END:-4], "little") + _END
    if len(tail.data) < needed <= tail.size:
        tail = storage.read_tail(location, needed)
    if not tail.size:
        return 0, FileFingerprint.of_tail(tail)
    # Some writers leave the footer's own total at 0.
    footer = _parquet().read_metadata(io.BytesIO(tail.data))
    count = sum(footer.row_group(number).num_rows for number in range(footer.num_row_groups))
    return count, FileFingerprint.of_tail(tail)
