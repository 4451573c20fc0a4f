"""`rd.blocks` and `rd.pack`: the functions that make a pipeline of data that is too large for memory."""

import functools
import math
import multiprocessing
import os
import pathlib
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, cast

from reprodata.api import Pipeline
from reprodata.errors import SampleError, UsageError, one_of, whole
from reprodata.pipeline.builder import root_of
from reprodata.pipeline.calls import injecting, name_of
from reprodata.pipeline.sharded import packing
from reprodata.pipeline.sharded.blocks import Blocks, Read, survey
from reprodata.pipeline.sharded.locality import shard_edges
from reprodata.pipeline.sources.nodes import Indexed
from reprodata.shards import faults, patterns, urls
from reprodata.shards.access import Access
from reprodata.shards.cache import Cache
from reprodata.shards.index import Entry, entries_of
from reprodata.shards.urls import Location

# Each worker that counts holds a shard file in memory.
MOST_COUNTERS = 16
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?(?:([KMGT])(I)?)?B?")


def blocks(
    parts: Iterable[Any] | Location | Pipeline,
    read: Callable[..., Iterable[Any]],
    *,
    index: Location | None = None,
    counts: int | Iterable[int] | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    storage_options: Mapping[str, Any] | None = None,
    cache: Location | None = None,
    cache_limit: int | str | None = None,
) -> Pipeline:
    """The samples of many shard files, as an indexed source: it has a length, and resumes with no replay.

    Args:
        parts: The shard files: a list of paths or URLs, a glob or brace pattern, or `rd.files(pattern)`.
        read: Takes a shard file, and returns or yields its samples: `rd.read_tar`, `rd.read_parquet`,
            `rd.read_jsonl` or a function of your own.
        index: The file that keeps each shard file's count and fingerprint. It is built if it is not there. With
            neither this nor `counts`, the files are counted on every call.
        counts: In place of `index`: the number of samples in each file, or one number for all.
        on_error: "skip" drops the samples of a file that is missing, damaged or changed. No batch boundary moves.
            A file that cannot be reached is always an error.
        storage_options: Passed to fsspec for the URLs, such as `{"endpoint_url": ..., "key": ..., "secret": ...}`.
        cache: A local folder for copies of remote files, which the workers and ranks of a machine share.
        cache_limit: The most that the copies may take, in bytes or as in "200GB". None is no limit.

    Raises:
        UsageError: If a file cannot be counted, or the index is damaged or lists other files.

    Example:
        >>> talk = rd.blocks("talk*.jsonl.gz", rd.read_jsonl, index="talk.index.json")
        >>> len(talk.shuffle(window=4).reader(seed=0))
        2
    """
    one_of("on_error", on_error, "raise", "skip")
    if index is not None and not isinstance(index, str | os.PathLike):
        raise UsageError(
            f'index must be a file\'s name, such as "index.json", not {index!r}. Or pass counts=.'
        )
    if counts is not None and index is not None:
        raise UsageError("counts= takes the place of index=. Pass one of them.")
    call, access = injecting(read, "blocks()", 1), _access(storage_options, cache, cache_limit)
    with access.active():
        shards = _shard_files(parts, index)
    if counts is not None:
        entries = _entries_from_counts(counts, len(shards))
    elif index is None:
        entries = _count(access, call, shards)
    else:
        count = functools.partial(_count, access, call)
        # The options of one kind of storage mean nothing to another.
        other_storage = urls.is_url(index) and _protocol(index) != _protocol(shards[0])
        with (Access() if other_storage else access).active():
            shards, entries = entries_of(index, shards, count, keep_missing=on_error == "skip")
    return Pipeline(Blocks((), shards, entries, call, name_of(read), on_error == "skip", access))


def _protocol(location: object) -> str:
    return urls.links_of(str(location))[-1].partition("://")[0]


def _access(options: object, cache: object, limit: object) -> Access:
    if not isinstance(options, Mapping | None):
        raise UsageError(
            f"storage_options must be a dict of fsspec's options, not a {type(options).__name__}."
        )
    if cache is None:
        if limit is not None:
            raise UsageError("cache_limit= limits a cache. Pass a folder as cache=.")
        return Access(dict(options or {}))
    if not isinstance(cache, str | os.PathLike) or urls.is_url(cache):
        raise UsageError(
            f'cache must be a local folder, such as "/scratch/shards", not {urls.public(cache)!r}.'
        )
    # A folder of our own, as eviction deletes what is in it.
    folder = pathlib.Path(cache).expanduser().absolute() / "reprodata-shards"
    return Access(dict(options or {}), Cache(folder, None if limit is None else _bytes_in(limit)))


def _bytes_in(limit: object) -> int:
    if isinstance(limit, float) and math.isfinite(limit):
        limit = int(limit)
    elif isinstance(limit, str):
        if not (size := _SIZE.fullmatch(limit.strip().upper())):
            raise UsageError(
                f'cache_limit must be a number of bytes, or a size such as "200GB", not {limit!r}.'
            )
        limit = int(float(size[1]) * (1024 if size[3] else 1000) ** " KMGT".index(size[2] or " "))
    return whole("cache_limit", limit, 1)


def _shard_files(parts: object, index: Location | None) -> Sequence[Any]:
    """Return the list of shard files that the `parts` argument of `blocks` stands for."""
    if isinstance(parts, str | os.PathLike):
        parts = patterns.matching(parts)
    elif isinstance(parts, Pipeline) and isinstance(parts.root, Indexed):
        parts = parts.root.source
    if isinstance(parts, set | frozenset | Pipeline) or not isinstance(parts, Iterable):
        raise UsageError(
            "blocks() needs its shard files in a fixed order: a sorted list, a pattern, or rd.files(pattern) with no "
            "stage after it."
        )
    listed = list(parts)
    # A pattern such as "data/*" matches the index too, once that has been written.
    if index is not None:
        name, index_path = os.path.basename(index), os.path.abspath(index)
        listed = [
            each for each in listed if not str(each).endswith(name) or os.path.abspath(each) != index_path
        ]
    if not listed:
        raise UsageError("blocks() needs at least one shard file. Check the folder and pattern.")
    return listed


def _entries_from_counts(counts: int | Iterable[int], files: int) -> list[Entry]:
    each = list(counts) if isinstance(counts, Iterable) else [counts] * files
    if len(each) != files:
        raise UsageError(
            f"There are {files} shard files and {len(each)} counts. Pass one count for each file."
        )
    return [Entry(whole("counts", count)) for count in each]


class _Survey:
    """The entries of the shard files, as a source that workers can read."""

    def __init__(self, access: Access, read: Read, shards: Sequence[Any]) -> None:
        self.access, self.read, self.shards = access, read, shards

    def __len__(self) -> int:
        return len(self.shards)

    def __getitem__(self, number: int) -> Entry:
        return survey(self.access, self.read, self.shards[number])


def _count(access: Access, read: Read, shards: Sequence[Any]) -> list[Entry]:
    """Read the shard files in parallel and return their entries, with a progress bar on a terminal."""
    # Only a fork will do for processes: a spawned one would run the main script, and so this call, again.
    forks = sys.platform == "linux" and not multiprocessing.current_process().daemon
    reader = Pipeline(_Survey(access, read, shards)).reader(
        seed=0,
        workers=min(len(shards), 2 * (os.cpu_count() or 1), MOST_COUNTERS),
        backend="process" if forks else "thread",
        start_method="fork" if forks else None,
    )
    try:
        with reader:
            return list(_with_progress(reader.epoch(0), len(shards)))
    except SampleError as error:
        cause, shard = error.__cause__, urls.public(shards[cast(int, error.sample)])
        if isinstance(cause, ImportError):
            raise cause from None
        advice = "" if isinstance(cause, faults.StorageError) else "\nMend it, or leave it out."
        raise UsageError(
            f"The shard file {shard!r} cannot be counted: {faults.describe(cause)}{advice}"
        ) from cause


def _with_progress(entries: Iterable[Entry], total: int) -> Iterable[Entry]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield from entries
        return
    # Importing rich would draw from the program's `random`, and only on a terminal.
    import click

    with click.progressbar(entries, total, "Indexing shard files", file=sys.stderr) as bar:
        yield from bar


def pack(documents: object, length: int, *, lengths: Sequence[int] | None = None) -> Pipeline:
    """Documents laid end to end and cut into rows: every token once, and in order.

    A row is a dict of two arrays. `"tokens"` is int64. `"segments"` numbers the documents in the row from 1, and is 0
    for the padding at the end of the last row.

    The rows are indexed if the documents' lengths are known: for a list, for `rd.blocks` with an index, and with
    `lengths`. Otherwise they are a stream of the same rows.

    Args:
        documents: A pipeline or source whose elements are lists or 1-D arrays of integers.
        length: Tokens in a row.
        lengths: Each document's number of tokens. It may be a memmap.

    Raises:
        UsageError: If `lengths` does not match the documents, or they come in a new order each epoch.

    Example:
        >>> for row in rd.pack([[5, 6, 7], [8, 9]], 4).reader(seed=0):
        ...     print(row["tokens"], row["segments"])
        [5 6 7 8] [1 1 1 2]
        [9 0 0 0] [1 0 0 0]
    """
    root = root_of(documents)
    return Pipeline(packing.pack(root, whole("length", length, 1), lengths, shard_edges(root)))
