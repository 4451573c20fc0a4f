"""Read one shard file through the cache and with retries, so that only its own faults show, and no secret does."""

import collections
import contextlib
import contextvars
import os
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import attrs

from reprodata.shards import faults, remote, urls
from reprodata.shards.cache import Cache
from reprodata.shards.decoding import too_large
from reprodata.shards.fingerprint import FileFingerprint

T = TypeVar("T")

# The most times that a remote file is read, if it fails in a different way each time.
_MOST_READINGS = 6
_PREFETCH_THREADS = 4
# If fetching ahead fails, the worker tries for itself when the file is due.
_PREFETCH_ATTEMPTS = 3


@attrs.frozen(eq=False)
class Access:
    """How a dataset's files are reached: fsspec's options, and the cache if there is one."""

    options: Mapping[str, Any] = attrs.field(factory=dict, repr=False)
    cache: Cache | None = None

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Open URLs with these options during the block."""
        token = remote.options.set(self.options)
        try:
            yield
        finally:
            remote.options.reset(token)

    def read(self, shard: object, indexed: str | None, read: Callable[[Any], T]) -> T:
        """Return `read(shard)`, which has to raise unless the file has the fingerprint `indexed`.

        `faults.blames_file` tells whether an error may be skipped.
        """
        try:
            with self.active():
                if urls.is_url(shard):
                    return self._read_remote(shard, _size_in(indexed), read)
                return faults.retrying(lambda: read(shard))
        except MemoryError:
            problem: Exception = too_large("memory ran out while it was read")
        except Exception as error:
            problem = self.redacted(error, shard)
        raise problem

    def _read_remote(self, url: Any, size: int | None, read: Callable[[Any], T]) -> T:
        """Read a remote file until it succeeds, or fails twice in the same way.

        Bytes may be damaged in transit or in the cache, so one failure does not show that the file is bad.
        """
        previous, reading = None, 0
        while True:
            reading += 1
            try:
                with self._opened(url, size, again=reading > 1) as file:
                    return faults.retrying(lambda: read(file))
            except Exception as error:
                outcome = faults.describe(error)
                if not faults.blames_file(error) or outcome == previous or reading == _MOST_READINGS:
                    raise
                previous = outcome

    @contextlib.contextmanager
    def _opened(self, url: Any, size: int | None, *, again: bool) -> Iterator[object]:
        """Give the block what the reader should open for a URL: the URL itself, or its copy in the cache."""
        if self.cache is None:
            yield url
            return
        file = self.cache.file_for(os.fspath(url))
        with self.cache.fresh(file, size) if again else self.cache.shared(file, size):
            yield file

    def redacted(self, error: Exception, shard: object) -> Exception:
        """Return `error`, or a stand-in of the same kind if it or its causes show a secret of the file's URL."""
        if not urls.is_url(shard):
            return error
        shown = "".join(traceback.format_exception(error))
        if urls.redact(shown, shard, self.options) == shown:
            return error
        kind = RuntimeError if faults.blames_file(error) else faults.StorageError
        stand_in = kind(urls.redact(faults.describe(error), shard, self.options))
        return stand_in.with_traceback(error.__traceback__)


def _size_in(fingerprint: str | None) -> int | None:
    return None if fingerprint is None else FileFingerprint.parse(fingerprint).size


class Prefetcher:
    """Fetches files into the cache on threads of its own, until nobody refers to it any more."""

    def __init__(self) -> None:
        self._waiting: collections.deque[tuple[Access, str, int | None]] = collections.deque()
        self._idle = threading.Semaphore(_PREFETCH_THREADS)
        weakref.finalize(self, self._waiting.clear)

    def request(self, access: Access, shard: Any, indexed: str | None) -> None:
        """Queue a shard file for fetching, if it is remote and has no copy yet."""
        if access.cache is None or not urls.is_url(shard):
            return
        url = os.fspath(shard)
        if access.cache.touch(url):
            return
        self._waiting.append((access, url, _size_in(indexed)))
        if self._idle.acquire(blocking=False):
            thread = threading.Thread(target=_fetch_all, args=(self._waiting, self._idle), daemon=True)
            # In an empty context, the thread is no child of the sample's scope.
            contextvars.Context().run(thread.start)


def _fetch_all(waiting: collections.deque[tuple[Access, str, int | None]], idle: threading.Semaphore) -> None:
    with contextlib.suppress(IndexError):
        while True:
            access, url, size = waiting.popleft()
            assert access.cache is not None
            # Whoever needs the file will meet the error, and report it.
            with contextlib.suppress(Exception), access.active():
                access.cache.provide(access.cache.file_for(url), size, _PREFETCH_ATTEMPTS)
    idle.release()
