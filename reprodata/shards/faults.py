"""Sort storage errors into three kinds, and retry the first.

- A transient fault, such as a dropped connection or HTTP 503, may be over at the next attempt.
- A refusal, such as HTTP 403 or a full disk, says nothing about the file. Another machine may well read it, so to skip
  the file would make the data depend on the machine.
- Anything else is the file's own fault: it is missing or damaged. Only that may be skipped.

Libraries wrap one error in another (fsspec reports a 503 as FileNotFoundError), so an error's causes count too.
"""

import errno
import secrets
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from reprodata.errors import ReprodataError

T = TypeVar("T")

ATTEMPTS = 12
# In seconds. The wait doubles after each attempt.
FIRST_WAIT, LONGEST_WAIT = 0.05, 10.0
# A server's Retry-After is obeyed up to this many seconds.
_LONGEST_ASKED_WAIT = 60.0
# Attempts that stall take a long time each. After this many seconds, three are enough.
_RETRY_SECONDS = 300.0

_TRANSIENT_ERRNOS = {
    errno.EAGAIN,
    errno.EBUSY,
    errno.EHOSTUNREACH,
    errno.EIO,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ENOTCONN,
    errno.ESTALE,
}
_MACHINE_ERRNOS = {errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC}
# The names of transient error classes, by module. A library that was never imported has raised nothing.
_TRANSIENT_TYPES = {
    "builtins": ("ConnectionError", "TimeoutError"),
    "asyncio": ("TimeoutError",),
    "socket": ("gaierror",),
    "ssl": ("SSLEOFError",),
    "http.client": ("IncompleteRead",),
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
    "botocore.exceptions": ("ConnectionError", "HTTPClientError", "IncompleteReadError"),
    "httpx": ("TimeoutException", "NetworkError", "RemoteProtocolError"),
    "requests": ("ConnectionError", "Timeout"),
    "urllib3.exceptions": ("ProtocolError", "TimeoutError"),
}
_REFUSAL_TYPES = {
    "builtins": ("PermissionError", "MemoryError", "ImportError"),
    "botocore.exceptions": ("BotoCoreError",),
    "ssl": ("SSLError",),
}
_LASTING_TYPES = {"ssl": ("SSLCertVerificationError",)}


class StorageError(ReprodataError, OSError):
    """A shard file cannot be reached or held on this machine. It is never skipped, since it may be sound."""


class TransientError(ConnectionError):
    """Stands for a library's transient error, whose own text may hold a secret."""

    retry_after = 0.0


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, and those that a traceback would show before it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ if error.__suppress_context__ else error.__context__


def _is_among(error: BaseException, types: dict[str, Any]) -> bool:
    return any(
        isinstance(error, getattr(sys.modules.get(module), name, ()))
        for module, names in types.items()
        for name in names
    )


def _http_status(error: BaseException) -> int:
    """Return the status of a failed request, wherever aiohttp, urllib, gcsfs, requests or botocore keep it.

    Otherwise 0.
    """
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    else:
        status = getattr(error, "status", 0) or getattr(response, "status_code", 0) or vars(error).get("code")
    return status if isinstance(status, int) and 400 <= status < 600 else 0


def is_transient(error: BaseException) -> bool:
    """Return True if another attempt may succeed."""
    chain = list(causes(error))
    if any(isinstance(each, StorageError) or _is_among(each, _LASTING_TYPES) for each in chain):
        return False
    return any(
        _is_among(each, _TRANSIENT_TYPES)
        or getattr(each, "errno", None) in _TRANSIENT_ERRNOS
        or _http_status(each) in (408, 425, 429)
        or _http_status(each) in (500, *range(502, 505), *range(520, 530))
        for each in chain
    )


def blames_file(error: BaseException) -> bool:
    """Return True if the error means that the file is missing or damaged, and so would be on any machine."""
    return not is_transient(error) and not any(
        isinstance(each, StorageError)
        or _is_among(each, _REFUSAL_TYPES)
        or getattr(each, "errno", None) in _MACHINE_ERRNOS
        or _http_status(each) not in (0, 404, 410)
        for each in causes(error)
    )


def is_missing(error: BaseException) -> bool:
    """Return True if the storage has answered that there is no such file."""
    return blames_file(error) and (isinstance(error, FileNotFoundError) or _http_status(error) != 0)


def retry_after(error: BaseException) -> float:
    """Return the seconds that a web server has asked us to wait, or 0."""
    headers = (getattr(each, "headers", None) or {} for each in causes(error))
    asked = (str(each.get("Retry-After", "")) for each in headers)
    return next((min(float(each), _LONGEST_ASKED_WAIT) for each in asked if each.isdecimal()), 0.0)


def retrying(action: Callable[[], T], attempts: int | None = None) -> T:
    """Call `action` until it has no transient fault, with growing waits. Raise StorageError if the faults last."""
    try:
        return action()
    except Exception as error:
        if not is_transient(error):
            raise
        earlier = [error]

    # tenacity is imported only now, so that a sound file pays nothing. The failure above is replayed as its first
    # attempt.
    import tenacity

    def attempt() -> T:
        if earlier:
            raise earlier.pop()
        return action()

    def wait(state: Any) -> float:
        # tenacity's own jitter would draw from `random`, and so move a stream of the program or of a sample.
        jitter = secrets.SystemRandom().uniform(0.5, 1)
        asked: float = getattr(state.outcome.exception(), "retry_after", 0.0)
        return max(jitter * tenacity.wait_exponential(FIRST_WAIT, LONGEST_WAIT)(state), asked)

    stop = tenacity.stop_after_attempt(attempts or ATTEMPTS) | (
        tenacity.stop_after_attempt(3) & tenacity.stop_after_delay(_RETRY_SECONDS)
    )
    try:
        return tenacity.Retrying(stop=stop, wait=wait, retry=tenacity.retry_if_exception(is_transient))(
            attempt
        )
    except tenacity.RetryError as outcome:
        last = outcome.last_attempt
        raise StorageError(
            f"it cannot be reached in {last.attempt_number} attempts. The last gave: {describe(last.exception())}. "
            "Check the address and the network, and resume the run."
        ) from last.exception()


def describe(error: BaseException | None) -> str:
    """Return an error's type and text, for a message."""
    if isinstance(error, StorageError | TransientError):
        return str(error)
    return f"{type(error).__name__}: {error}"
