"""Split a URL into its links, and tell which of its text is secret.

fsspec chains URLs with `::`, as in `zip://0.jsonl::https://host/all.zip`. Any link may hold a password, or a query
with a signature. Only `public` and `redact` give text that may be shown or stored.
"""

import os
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import xxhash

Location = str | os.PathLike[str]

_BETWEEN_LINKS = re.compile(r"::(?=[\w+.-]+://)")
# A password may hold a slash that nobody escaped, but `host:8080/a@2x.jpg` has none.
_LOGIN = re.compile(r"(?<=://)(?:[^/?]*:[^/?]*@|[^/:@?\[]+:(?!\d*/)[^@?]*@)")
_WEB_USER = re.compile(r"(?<=://)[^/?]*@")
_QUERY = re.compile(r"\?[^/=]*=.*", re.DOTALL)
# The parameters with which S3, Google Cloud Storage, CloudFront and Azure sign a URL or limit its life.
_SIGNING = re.compile(
    r"(x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|signature|expires|policy|key-pair-id|sig|sk?[et])=.*",
    re.IGNORECASE,
)
_SECRET_OPTION = re.compile(r"key|secret|pass|token|auth|cookie|credential|connection_string", re.IGNORECASE)
_SECRET_IN_TEXT = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"=]*=[^\s'\"]*")
# Shorter values in a query, such as `1` or `true`, would be found all over a message.
_SHORTEST_SECRET = 6


def is_url(location: object) -> bool:
    """Return True for a path that has a protocol, as in `s3://`."""
    return isinstance(location, str | os.PathLike) and "://" in os.fspath(location)


def is_web(link: str) -> bool:
    """Return True for an HTTP address."""
    return link.startswith(("http://", "https://"))


def links_of(url: str) -> list[str]:
    """Return the links of a chain.

    What has no protocol, such as the path of a local archive, stays with the link before.
    """
    return _BETWEEN_LINKS.split(url)


def split_query(link: str) -> tuple[str, str]:
    """Return a link without its query, and the query with its `?`.

    Outside the web, a `?` may also be part of a name.
    """
    if is_web(link):
        address, mark, query = link.partition("?")
        return address, mark + query
    found = _QUERY.search(link) if "://" in link else None
    return (link[: found.start()], found[0]) if found else (link, "")


def public(location: object) -> str:
    """Return a shard file's path or URL as text, with no login and no query."""
    text = str(location)
    if "://" not in text or ("@" not in text and "?" not in text):
        return text
    return "::".join(map(_public_link, links_of(text)))


def _public_link(link: str) -> str:
    address = _LOGIN.sub("", split_query(link)[0], count=1)
    # On the web a user name alone may be a token. Elsewhere it may be Azure's container.
    return _WEB_USER.sub("", address, count=1) if is_web(link) else address


def identity(url: str) -> str:
    """Return a digest of what a URL points at. It covers the query, and stays the same when the URL is signed anew."""
    parameters = [each for link in links_of(url) for each in split_query(link)[1][1:].split("&")]
    lasting = [each for each in parameters if each and not _SIGNING.fullmatch(each)]
    return xxhash.xxh3_128_hexdigest(os.fsencode("&".join([public(url), *lasting])))


def redact(text: str, url: object = "", options: Mapping[str, Any] | None = None) -> str:
    """Remove from `text` the login and query of any URL, and the secrets of this URL and its storage options."""
    text = _SECRET_IN_TEXT.sub("", text)
    secrets = {*_secrets_in_url(str(url)), *_secrets_in_options(options or {})}
    secrets |= set(map(urllib.parse.unquote, secrets))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def _secrets_in_url(url: str) -> Iterator[str]:
    for link in links_of(url):
        address, query = split_query(link)
        yield from (parameter.partition("=")[2] for parameter in query.split("&"))
        if login := _LOGIN.search(address) or (is_web(link) and _WEB_USER.search(address)):
            yield login[0][:-1].split(":", 1)[-1]


def _secrets_in_options(options: Mapping[str, Any]) -> Iterable[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets_in_options(value)
        elif isinstance(value, str) and _SECRET_OPTION.search(str(name)):
            yield value
