"""All use of fsspec. Each function makes one attempt, and the caller retries.

Every call into a storage library happens inside `_contacting`, which keeps two promises. The library's errors come out
sorted by kind and free of secrets. And its random draws, such as botocore's jitter after a fault, move no stream of
the program or of a sample.
"""

import contextlib
import io
import logging
import re
import secrets
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from types import MappingProxyType, ModuleType
from typing import Any

from reprodata.errors import FrameworkError, ReprodataError, optional
from reprodata.scope.blocks import scope
from reprodata.scope.context import current
from reprodata.shards import faults, urls
from reprodata.shards.heartbeat import report_progress

# A web request fails when nothing arrives for this many seconds, however long it has run.
STALL_SECONDS = 30.0
_COMPRESSED = (".gz", ".tgz", ".bz2", ".xz", ".zst", ".zstd")
_S3_RANGE = 16 << 20
_ESCAPED = re.compile(r"(?:[\w\-.~:/?\[\]@!$&'()*+,;=]|%[0-9A-Fa-f]{2})*", re.ASCII)
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, tarfile.ReadError, zlib.error)
# Where fsspec's stores give what changes when a file is replaced.
_VERSION_FIELDS = (
    "size",
    "ETag",
    "etag",
    "generation",
    "mtime",
    "LastModified",
    "Last-Modified",
    "last_modified",
)

# The `storage_options` of the dataset that is being read. They reach a built-in reader through the user's function.
options: ContextVar[Mapping[str, Any]] = ContextVar("reprodata.storage_options", default=MappingProxyType({}))
_contacted: ContextVar[str | None] = ContextVar("reprodata.contacted", default=None)


def _fsspec() -> ModuleType:
    return optional("fsspec", "fsspec", "A URL")


def _redact_log(record: logging.LogRecord) -> bool:
    """fsspec's debug log has each URL in full. Take the secrets out of those that we have passed to it."""
    if url := _contacted.get():
        record.msg, record.args, record.exc_info = urls.redact(record.getMessage(), url), None, None
    return True


@contextlib.contextmanager
def _contacting(url: str) -> Iterator[None]:
    logging.getLogger("fsspec.http").addFilter(_redact_log)
    outer, contacted = current.set(None), _contacted.set(url)
    try:
        with scope(secrets.randbits(63)):
            yield
    except (ReprodataError, MemoryError):
        raise
    except Exception as error:
        raise _translated(error, url) from None
    finally:
        current.reset(outer)
        _contacted.reset(contacted)


def _translated(error: Exception, url: str) -> Exception:
    # fsspec's FileNotFoundError says less than the refusal that caused it.
    shown = next((each for each in faults.causes(error) if not isinstance(each, FileNotFoundError)), error)
    text = urls.redact(faults.describe(shown), url, options.get())
    if faults.is_transient(error):
        transient = faults.TransientError(f"{text} (for {urls.public(url)!r})")
        transient.retry_after = faults.retry_after(error)
        return transient
    if faults.is_missing(error):
        return FileNotFoundError(urls.public(url))
    if isinstance(error, ImportError):
        return FrameworkError(f"{urls.public(url)!r} needs a library that is not installed. {text}")
    if isinstance(error, _DAMAGED_ARCHIVE) and faults.blames_file(error):
        return ValueError(f"the archive is damaged. {text}")
    return faults.StorageError(
        f"the storage refused {urls.public(url)!r}. {text}. Check the address, the credentials and storage_options=."
    )


def _locate(url: str) -> tuple[Any, str]:
    """Return the file system of a URL, and the path in it.

    It is looked up anew each time, as it may not cross a fork.
    """
    fsspec, links = _fsspec(), urls.links_of(url)
    given = {name: dict(value) if type(value) is dict else value for name, value in options.get().items()}
    if urls.is_web(links[-1]):
        protocol = links[-1].partition("://")[0]
        own = given.pop(protocol, {})
        if "::" not in url:
            own, given = own | given, {}
        given[protocol] = _web_options(links[-1], own)
    return fsspec.url_to_fs(url, **given)  # type: ignore[no-any-return]


def _web_options(link: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the user's options for a web address, over ours."""
    aiohttp = optional("aiohttp", "fsspec", "A web address")
    address, query = urls.split_query(link)
    # aiohttp's default ends a request after 300 s, even while bytes arrive.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=STALL_SECONDS, sock_read=STALL_SECONDS)
    client = {"timeout": timeout, "read_bufsize": 1 << 20}
    headers = {}
    if address.lower().endswith(_COMPRESSED):
        # Such a file is often stored with a Content-Encoding. Its fingerprint is of the bytes as they are stored.
        client["auto_decompress"], headers["Accept-Encoding"] = False, "identity"
    # A signature covers the URL's exact text, which aiohttp would normalize.
    merged = {"encoded": bool(query and _ESCAPED.fullmatch(link))} | given
    merged["client_kwargs"] = client | (given.get("client_kwargs") or {})
    merged["headers"] = headers | dict(given.get("headers") or {})
    return merged


def knows_protocol(url: str) -> bool:
    """Return False for a protocol that only the user's own reader understands."""
    fsspec = _fsspec()
    protocol = url.partition("://")[0].rpartition("::")[2]
    return protocol in fsspec.registry or protocol in fsspec.available_protocols()


class Download(io.RawIOBase):
    """The bytes of a remote file as they arrive. `size` is None unless the storage tells it."""

    def __init__(self, url: str) -> None:
        self._url, self._file, self._ended = url, None, False
        with _contacting(url):
            # An archive's file system closes its files when nobody refers to it.
            self._system, path = _locate(url)
            self._file, self.size = _open(url, self._system, path)

    def readable(self) -> bool:
        """Return True."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the start of `buffer`, and return how many bytes that took. 0 is the end of the file."""
        if self._file is None or self._ended:
            return 0
        with _contacting(self._url):
            data = self._file.read(len(buffer))
        self._ended = not data
        report_progress()
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        """End the request."""
        if self._file is not None:
            file, self._file = self._file, None
            with _contacting(self._url):
                file.close()
        super().close()


def _open(url: str, system: Any, path: str) -> tuple[Any, int | None]:
    if urls.is_web(url):
        # With these arguments fsspec streams one GET, and asks nothing beforehand.
        file = system.open(path, "rb", block_size=0, size=1)
        return file, None if "Content-Encoding" in file.r.headers else file.r.content_length
    system.invalidate_cache(path)
    if "s3" in system.protocol:
        # s3fs retries each of these ranges, and none of those that its `cat_file` makes.
        file = system.open(path, "rb", block_size=_S3_RANGE, cache_type="readahead")
    elif system.async_impl:
        # Google Cloud Storage ignores ranges in a file that it decompresses on the way.
        file = io.BytesIO(system.cat_file(path))
    else:
        file = system.open(path, "rb")
    size = getattr(file, "size", None)
    return file, size if isinstance(size, int) else None


def details(url: str) -> dict[str, Any]:
    """Return what the storage tells of a file without sending it: at least its `type` and `size`, which may be None."""
    with _contacting(url):
        system, path = _locate(url)
        system.invalidate_cache(path)
        return dict(system.info(path))


def version_in(details: Mapping[str, Any]) -> str:
    """Return a text that changes when the file is replaced, as far as the storage tells."""
    return repr([details.get(field) for field in _VERSION_FIELDS])


def read_range(url: str, start: int, end: int) -> bytes:
    """Return a range of a file's bytes. A web server that does not support ranges sends the whole file."""
    with _contacting(url):
        system, path = _locate(url)
        return bytes(system.cat_file(path, start=start, end=end))


def write(url: str, data: bytes) -> None:
    """Store a file. An object store shows it only once it is complete."""
    with _contacting(url):
        system, path = _locate(url)
        system.pipe_file(path, data)


def glob(pattern: str) -> tuple[str, list[str]]:
    """Return a pattern's path within its file system, and the paths of the files that match it."""
    with _contacting(pattern):
        system, path = _locate(pattern)
        system.invalidate_cache()
        found = system.glob(path, detail=True)
    return path, [name for name, entry in found.items() if entry["type"] == "file"]


def links_on_page(folder: str, query: str) -> list[str]:
    """Return the addresses below a web folder that its page links to. Those of folders end in a slash."""
    with _contacting(folder + query):
        system, path = _locate(folder + query)
        links = system.ls(path, detail=False)
    # fsspec appends a relative link to the whole address, query and all. A link with a query sorts the page.
    names = (link.removeprefix(path.rstrip("/") + "/") for link in links)
    return [folder + name for name in names if name not in ("", "./") and not re.search(r"\?|://", name)]


def glob_regex(pattern: str) -> re.Pattern[str]:
    """Return what matches the same paths as this pattern does in fsspec."""
    return re.compile(_fsspec().utils.glob_translate(pattern))
