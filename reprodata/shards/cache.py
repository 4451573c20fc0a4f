"""A folder with copies of remote shard files, which all workers and ranks of a machine share.

Each URL has an entry: a folder, named by the URL's identity, that holds the copy under the file's own name. Whoever
writes or removes a copy holds the entry's lock, so of all the processes that want a file, one fetches it and the others
wait. Reading takes no lock. A copy may thus be evicted while it is read, and `access.py` then reads it again
with the lock held. An entry's time of change is its last use, and the oldest are evicted first.
"""

import contextlib
import os
import pathlib
import re
import shutil
from collections.abc import Iterator

import attrs

from reprodata.atomic import atomic_write
from reprodata.shards import remote, storage, urls
from reprodata.shards.faults import StorageError, is_transient, retrying
from reprodata.shards.heartbeat import report_progress

_ENTRY = re.compile(r"[0-9a-f]{32}")
# Beside a copy that no index describes: what the storage said of the file when it was fetched.
_VERSION = ".version"
_POLL_SECONDS = 0.5


@attrs.frozen
class CachedFile(os.PathLike[str]):
    """What a reader gets in place of a URL. It opens as the local copy, and prints as the URL."""

    url: str = attrs.field(repr=urls.public)
    path: pathlib.Path

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return self.url


@attrs.frozen
class Cache:
    """The copies in `folder`, which take at most `limit` bytes."""

    folder: pathlib.Path
    limit: int | None

    def file_for(self, url: str) -> CachedFile:
        """Return where the copy of a URL belongs."""
        name = urls.public(url).partition("://")[2].partition("::")[0].rpartition("/")[2]
        safe = re.sub(r"^\.|[^\w.+=,@%-]", "_", name[-100:], flags=re.ASCII) or "_"
        return CachedFile(url, self.folder / urls.identity(url) / safe)

    def touch(self, url: str) -> bool:
        """Put a URL's copy last in line for eviction. Return False if there is none."""
        path = self.file_for(url).path
        with contextlib.suppress(OSError):
            os.utime(path.parent)
        return os.path.exists(path)

    def provide(self, file: CachedFile, indexed_size: int | None, attempts: int | None = None) -> None:
        """Fetch a file unless it has a copy. With no index, ask the storage whether the copy is up to date."""
        size, version = self._expected(file, indexed_size, attempts)
        with _writing_to(self.folder):
            if not _use_if_current(file, size, version):
                with self._lock(file.path.parent):
                    if not _use_if_current(file, size, version):
                        retrying(lambda: self._fetch(file, size, version), attempts)

    @contextlib.contextmanager
    def shared(self, file: CachedFile, indexed_size: int | None) -> Iterator[None]:
        """Let the block read a file's copy with no lock, and raise afterwards if the copy was evicted or replaced."""
        self.provide(file, indexed_size)
        before = file.path.stat()
        yield
        after = file.path.stat()
        if (before.st_ino, before.st_mtime_ns) != (after.st_ino, after.st_mtime_ns):
            raise FileNotFoundError(f"{file.path} was replaced while it was read")

    @contextlib.contextmanager
    def fresh(self, file: CachedFile, indexed_size: int | None) -> Iterator[None]:
        """Fetch a file anew, and keep its copy from eviction during the block. If the block raises, remove it."""
        size, version = self._expected(file, indexed_size, None)
        with self._lock(file.path.parent):
            try:
                with _writing_to(self.folder):
                    retrying(lambda: self._fetch(file, size, version))
                yield
            except Exception:
                shutil.rmtree(file.path.parent, ignore_errors=True)
                raise

    def _expected(
        self, file: CachedFile, size: int | None, attempts: int | None
    ) -> tuple[int | None, str | None]:
        """Return the size and version that a copy must have. With a size from the index, the storage is not asked."""
        if size is not None:
            return size, None
        details = retrying(lambda: remote.details(file.url), attempts)
        return details["size"], remote.version_in(details)

    def _fetch(self, file: CachedFile, size: int | None, version: str | None) -> None:
        entry = file.path.parent
        # This also removes the draft of a process that was killed.
        shutil.rmtree(entry, ignore_errors=True)
        with remote.Download(file.url) as download:
            entry.mkdir(exist_ok=True)
            with atomic_write(file.path) as draft:
                # A draft of the full size reserves its room, as others count it when they evict.
                draft.truncate(download.size or size or 0)
                self._evict(entry)
                shutil.copyfileobj(download, draft, storage.CHUNK)
                draft.truncate()
        if version is not None:
            (entry / _VERSION).write_text(version)
        if not download.size:
            self._evict(entry)

    def _evict(self, keep: pathlib.Path) -> None:
        """Remove the entries that were used longest ago until the rest fit the limit. Those being written stay."""
        if self.limit is None:
            return
        from filelock import Timeout

        with self._lock(self.folder / "all"):
            entries = sorted(self._entries())
            if (own := sum(size for _, size, entry in entries if entry == keep)) > self.limit:
                raise StorageError(
                    f"it has {own:,} bytes, and cache_limit is {self.limit:,}. Raise the limit to hold several files."
                )
            excess = sum(size for _, size, _ in entries) - self.limit
            for _, size, entry in entries:
                if excess > 0 and entry != keep:
                    with contextlib.suppress(Timeout), self._lock(entry, wait=False):
                        shutil.rmtree(entry, ignore_errors=True)
                        excess -= size

    def _entries(self) -> Iterator[tuple[int, int, pathlib.Path]]:
        """Yield the time of last use, the size and the path of each entry."""
        for entry in self.folder.iterdir():
            if _ENTRY.fullmatch(entry.name):
                # Its writer may rename or remove a file at this moment.
                with contextlib.suppress(FileNotFoundError):
                    size = sum(each.stat().st_size for each in entry.iterdir() if each.name != _VERSION)
                    yield entry.stat().st_mtime_ns, size, entry

    @contextlib.contextmanager
    def _lock(self, entry: pathlib.Path, *, wait: bool = True) -> Iterator[None]:
        # Imported here, since it imports asyncio.
        from filelock import FileLock, Timeout

        # Lock files cannot be removed safely, so entries share 4,096 of them.
        lock = FileLock(self.folder / "locks" / entry.name[:3])
        with _writing_to(self.folder):
            (self.folder / "locks").mkdir(parents=True, exist_ok=True)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=_POLL_SECONDS if wait else 0, poll_interval=0.01)
            except Timeout:
                if not wait:
                    raise
                # The holder has time limits of its own.
                report_progress()
        try:
            yield
        finally:
            lock.release()


def _use_if_current(file: CachedFile, size: int | None, version: str | None) -> bool:
    """Return True if the copy is there and has the right size or version, and mark it as just used."""
    try:
        os.utime(file.path.parent)
        found = file.path.stat().st_size
        return found == size if version is None else (file.path.parent / _VERSION).read_text() == version
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _writing_to(folder: pathlib.Path) -> Iterator[None]:
    """Turn an error of the cache's disk into a StorageError, so that it is not blamed on the shard file."""
    try:
        yield
    except OSError as error:
        # Only the system's own errors have a number. Those of a download have been translated.
        if error.errno is None or is_transient(error):
            raise
        raise StorageError(
            f"the cache {str(folder)!r} cannot be written ({error}). Pass as cache= a folder that you may write, and "
            "a cache_limit= that its disk can hold."
        ) from error
