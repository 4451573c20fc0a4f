"""`rd.blocks` and `rd.pack`: the functions that make a pipeline of data that is too large for memory."""

import functools
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, cast

from reprodata.api import Pipeline
from reprodata.errors import SampleError, UsageError, one_of, whole
from reprodata.pipeline import packing
from reprodata.pipeline.blocks import Blocks, Read, survey
from reprodata.pipeline.builder import root_of
from reprodata.pipeline.calls import injecting, name_of
from reprodata.pipeline.locality import part_edges
from reprodata.pipeline.sources import Indexed
from reprodata.shards import storage
from reprodata.shards.index import Entry, entries_of
from reprodata.shards.storage import Location

MOST_COUNTERS = 16  # each holds a part in memory


def blocks(
    parts: Iterable[Any] | Location | Pipeline,
    read: Callable[..., Iterable[Any]],
    *,
    index: Location | None = None,
    counts: int | Iterable[int] | None = None,
    on_error: Literal["raise", "skip"] = "raise",
) -> Pipeline:
    """The samples of many shard files, as an indexed source: it has a length, and resumes with no replay.

    Args:
        parts: A list of paths or URLs, a glob pattern, or `rd.files(pattern)`.
        read: Takes a part, and returns or yields its samples: `rd.read_tar`, `rd.read_parquet`, `rd.read_jsonl` or
            a function of your own.
        index: The file that keeps each part's count and fingerprint. It is built if it is not there. With neither
            this nor `counts`, the parts are counted on every call.
        counts: In place of `index`: the number of samples in each part, or one number for all.
        on_error: "skip" drops the samples of a part that is missing, damaged or changed. No batch boundary moves.

    Raises:
        UsageError: If a part cannot be counted, or the index is damaged or lists other parts.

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
    call, listed = injecting(read, "blocks()", 1), _listed(parts, index)
    if counts is not None and index is not None:
        raise UsageError("counts= takes the place of index=. Pass one of them.")
    if counts is not None:
        entries = _given(counts, len(listed))
    elif index is None:
        entries = _count(call, listed)
    else:
        count = functools.partial(_count, call)
        listed, entries = entries_of(index, listed, count, keep_missing=on_error == "skip")
    return Pipeline(Blocks((), listed, entries, call, name_of(read), on_error == "skip"))


def _listed(parts: object, index: Location | None) -> Sequence[Any]:
    if isinstance(parts, str | os.PathLike):
        parts = storage.matching(parts)
    elif isinstance(parts, Pipeline) and isinstance(parts.root, Indexed):
        parts = parts.root.source
    if isinstance(parts, set | frozenset | Pipeline) or not isinstance(parts, Iterable):
        raise UsageError(
            "blocks() needs its parts in a fixed order: a sorted list, a pattern, or rd.files(pattern) with no "
            "stage after it."
        )
    listed = list(parts)
    if index is not None:  # a pattern such as "data/*" matches the index too, once that is there
        name, place = os.path.basename(index), os.path.abspath(index)
        listed = [part for part in listed if not str(part).endswith(name) or os.path.abspath(part) != place]
    if not listed:
        raise UsageError("blocks() needs at least one part. Check the folder and pattern.")
    return listed


def _given(counts: int | Iterable[int], parts: int) -> list[Entry]:
    each = list(counts) if isinstance(counts, Iterable) else [counts] * parts
    if len(each) != parts:
        raise UsageError(f"There are {parts} parts and {len(each)} counts. Pass one count for each part.")
    return [Entry(whole("counts", count)) for count in each]


class _Survey:
    """The entries of the parts, as a source that workers can read."""

    def __init__(self, read: Read, parts: Sequence[Any]) -> None:
        self.read, self.parts = read, parts

    def __len__(self) -> int:
        return len(self.parts)

    def __getitem__(self, number: int) -> Entry:
        return survey(self.read, self.parts[number])


def _count(read: Read, parts: Sequence[Any]) -> list[Entry]:
    """Read the parts side by side, with a progress bar on a terminal."""
    # Only a fork will do for processes: a spawned one would run the main script, and so this call, again.
    forks = sys.platform == "linux" and not multiprocessing.current_process().daemon
    reader = Pipeline(_Survey(read, parts)).reader(
        seed=0,
        workers=min(len(parts), 2 * (os.cpu_count() or 1), MOST_COUNTERS),
        backend="process" if forks else "thread",
        start_method="fork" if forks else None,
    )
    try:
        with reader:
            return list(_with_progress(reader.epoch(0), len(parts)))
    except SampleError as error:
        cause, part = error.__cause__, storage.without_query(str(parts[cast(int, error.sample)]))
        if isinstance(cause, ImportError):
            raise cause from None
        raise UsageError(
            f"The part {part!r} cannot be counted: {type(cause).__name__}: {cause}\nMend it, or leave it out."
        ) from cause


def _with_progress(entries: Iterable[Entry], total: int) -> Iterable[Entry]:
    if not (sys.stderr and sys.stderr.isatty()):
        return entries
    from rich import console, progress

    # With no thread to refresh it, as the workers are forked while it shows.
    terminal = console.Console(stderr=True)
    return progress.track(entries, "Indexing parts", total, auto_refresh=False, console=terminal)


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
    return Pipeline(packing.pack(root, whole("length", length, 1), lengths, part_edges(root)))
