"""A stream resumes by reading up to its position again. The digest of its last batch shows that it got there."""

import functools
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from reprodata.digest import digest
from reprodata.errors import StateError, UsageError
from reprodata.nested import leaves
from reprodata.pipeline.batching import Batch
from reprodata.pipeline.copying import snapshot
from reprodata.pipeline.dealing import Dealt
from reprodata.pipeline.node import Job, Node
from reprodata.pipeline.sources import bookmarks
from reprodata.pipeline.sources.nodes import Stream
from reprodata.pipeline.stages import Map
from reprodata.reading.position import LastBatch, Position

PROGRESS_SECONDS = 5.0
_LIGHT_BYTES = 100_000

log = logging.getLogger("reprodata")


def replayed(
    jobs: Iterator[Job], start: Position, matches: Callable[[Job, LastBatch], bool]
) -> Iterator[Job]:
    """All of `jobs`. On the way to `start`, the one that was received last has to match."""
    unchecked, said = start.last, time.monotonic()
    for number, job in zip(range(start.batches), jobs, strict=False):
        if unchecked and number == unchecked.number:
            if not matches(snapshot(job), unchecked):
                break
            unchecked = None
        if time.monotonic() - said > PROGRESS_SECONDS:
            said = time.monotonic()
            log.warning(f"Replaying epoch {start.epoch}: batch {number} of {start.batches}.")
        yield job
    if unchecked:
        raise mismatch(start.epoch, unchecked)
    yield from jobs


def bookmark_width(root: Node) -> int:
    """Return the samples in each element of a pipeline whose stream can be bookmarked, or else 0.

    That takes one stream, maps, and at most one batch, so that a position tells a place in the stream.
    """
    source, *stages = root.walk()
    batches = [node for node in stages if type(node) is Batch]
    is_simple = all(isinstance(node, Map) or node in batches for node in stages) and len(batches) <= 1
    if not (is_simple and type(source) is Stream and bookmarks.can_be_bookmarked(source.source)):
        return 0
    return batches[0].width if batches else 1


def mismatch(epoch: int, last: LastBatch) -> StateError:
    """The error for a replay that did not come to the batch that was received last."""
    return StateError(
        f"Replaying epoch {epoch} did not give the batch {last.number} that the state was saved at: "
        "the source or its data has changed. Restore it, or start an epoch with set_epoch()."
    )


def after_replay(
    made: Iterator[tuple[Dealt[Job], Any]], start: Position, ranks: int
) -> Iterator[tuple[Dealt[Job], Any]]:
    """The batches after `start`. Those before it are made only so that logical workers remember them."""
    reached, said = 0, time.monotonic()
    for dealt, batch in made:
        reached, last = dealt.end, start.last
        if (
            last
            and (reached, dealt.index) == (start.batches, last.number)
            and digest_or_none(batch) != last.digest()
        ):
            raise mismatch(start.epoch, last)
        del batch
        if reached >= start.batches:
            yield from made
            return
        if time.monotonic() - said > PROGRESS_SECONDS:
            said = time.monotonic()
            log.warning(f"Replaying epoch {start.epoch}: batch {reached} of {start.batches}.")
    # One of several ranks may have no batch in the last step.
    if start.last and ranks == 1:
        raise mismatch(start.epoch, start.last)


def remember(number: int, batch: Any) -> LastBatch | None:
    """What a state needs of a batch, taken before the consumer can write to it."""
    # A light batch is quicker to copy now, and digest only if asked.
    if all(map(_is_light, leaves(batch, lambda value: type(value) in (tuple, list, dict)))):
        return LastBatch(number, functools.partial(digest_or_none, snapshot(batch)))
    known = digest_or_none(batch)
    return None if known is None else LastBatch(number, functools.partial(str, known))


def _is_light(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.nbytes <= _LIGHT_BYTES and not value.dtype.hasobject
    return value is None or isinstance(value, (int, float, str, bytes, np.number))


def digest_or_none(batch: Any) -> str | None:
    """None for a batch that holds objects that cannot be digested."""
    try:
        return digest(batch)
    except UsageError:
        return None
