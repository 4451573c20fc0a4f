"""Readers for the common kinds of part. Each fetches its file once, and gives the samples as a sequence."""

import codecs
import functools
import importlib
import io
import json
import os
import sys
import tarfile
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from reprodata.errors import UsageError, optional
from reprodata.shards import storage
from reprodata.shards.fingerprint import TAIL, Fingerprint, fetch
from reprodata.shards.storage import Location

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_CODECS = {".gz": "gzip", ".tgz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": _ZSTD, ".zstd": _ZSTD}
_PARQUET_END = 8  # bytes after the footer: its length, and "PAR1"


class Rows(Sequence[Any]):
    """Samples that are made only when asked for, as Python objects take many times the memory of their file."""

    def __init__(self, count: int, make: Callable[[int], Any]) -> None:
        self._numbers, self._make = range(count), make

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self._make(number) for number in self._numbers[index]]
        return self._make(self._numbers[index])


def _decompressed(part: Location) -> bytes:
    data = fetch(part)
    codec = _CODECS.get(os.path.splitext(storage.without_query(part))[1].lower())
    if codec is None or not data:
        return data
    module = optional(codec, "zstd", "A .zst file") if codec == _ZSTD else importlib.import_module(codec)
    return module.decompress(data)  # type: ignore[no-any-return]


def read_tar(part: Location) -> Sequence[dict[str, Any]]:
    """The samples of a tar file in WebDataset's layout, where `cat.jpg` and `cat.cls` make one sample.

    Each is a dict of `"__key__"` and, under each extension in lower case, that file's bytes. Hidden files and those
    with no extension are passed over.

    Args:
        part: A path or URL. One that ends in .gz, .tgz, .bz2, .xz or .zst is decompressed.

    Raises:
        tarfile.ReadError: If the archive is damaged or cut short.

    Example:
        >>> rd.read_tar("pets.tar")[0]
        {'__key__': 'cat', 'jpg': b'JPEG data', 'cls': b'3'}
    """
    if not (data := _decompressed(part)):
        return []
    samples: list[dict[str, Any]] = []
    latest: dict[str, dict[str, Any]] = {}  # by key, since `tar` takes a folder's files in any order
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for member in archive:
            folder, slash, name = member.name.removeprefix("./").rpartition("/")
            stem, _, extension = name.partition(".")
            if stem and extension and (file := archive.extractfile(member)):
                key, field = folder + slash + stem, extension.lower()
                if key not in latest or field in latest[key]:
                    latest[key] = {"__key__": key}
                    samples.append(latest[key])
                latest[key][field] = file.read()
        # tarfile takes a header that is missing or damaged for the end of the archive.
        rest = data[archive.offset :]
    if len(rest) < tarfile.BLOCKSIZE or rest.strip(b"\0"):
        raise tarfile.ReadError(f"the archive is cut short or damaged at byte {len(data) - len(rest)}")
    return samples


def read_jsonl(part: Location) -> Sequence[Any]:
    """The values of a JSON-lines file in UTF-8: one for each line that is not blank.

    Args:
        part: A path or URL. One that ends in .gz, .bz2, .xz or .zst is decompressed.

    Raises:
        ValueError: When a line is asked for that is not JSON. The other lines can still be read.

    Example:
        >>> list(rd.read_jsonl("talk.jsonl.gz"))
        [{'text': 'hello'}, {'text': 'goodbye'}]
    """
    lines = _decompressed(part).removeprefix(codecs.BOM_UTF8).splitlines()
    filled = [number for number, line in enumerate(lines) if line.strip()]

    def parse(index: int) -> Any:
        try:
            return json.loads(lines[filled[index]].decode("utf-8-sig"))
        except ValueError as error:
            raise ValueError(
                f"line {filled[index] + 1} is not JSON ({error}). Write one whole value on each line, in UTF-8."
            ) from None

    return Rows(len(filled), parse)


def _parquet() -> ModuleType:
    return optional("pyarrow.parquet", "parquet", "A Parquet file")


def read_parquet(part: Location, columns: Sequence[str] | None = None) -> Sequence[dict[str, Any]]:
    """The rows of a Parquet file, as dicts. `rd.blocks` counts them from the footer alone.

    Args:
        part: A path or URL.
        columns: Which to decode, or None for all. For `rd.blocks`, bind it with `functools.partial`.

    Raises:
        UsageError: If the file lacks one of `columns`.
        ValueError: If it is damaged or cut short.

    Example:
        >>> rd.read_parquet("table.parquet", columns=["label"])[0]
        {'label': 3}
    """
    parquet = _parquet()
    if not (data := fetch(part)):
        return []
    # Arrow's own threads would only compete with the other workers.
    file = parquet.ParquetFile(sys.modules["pyarrow"].BufferReader(data), pre_buffer=False)
    names = file.schema_arrow.names
    if isinstance(columns, str) or not set(columns or ()) <= set(names):
        raise UsageError(f"columns must be a list of some of {names}, not {columns!r}.")
    table = file.read(columns, use_threads=False)
    arrays = dict(zip(table.column_names, table.columns, strict=True))
    return Rows(len(table), lambda row: {name: array[row].as_py() for name, array in arrays.items()})


def from_footer(read: object, part: Any) -> tuple[int, Fingerprint] | None:
    """The count and fingerprint of a part, if its reader's format tells them without reading it all."""
    while isinstance(read, functools.partial):
        read = read.func
    if read is not read_parquet:
        return None
    tail = storage.read_tail(part, TAIL)
    needed = int.from_bytes(tail.data[-_PARQUET_END:-4], "little") + _PARQUET_END
    if len(tail.data) < needed <= tail.size:
        tail = storage.read_tail(part, needed)
    count = _parquet().read_metadata(io.BytesIO(tail.data)).num_rows if tail.size else 0
    return count, Fingerprint.of_tail(tail)
