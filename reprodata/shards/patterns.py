"""List the files that a pattern stands for: globs, and braces as in `train-{000..127}.tar`."""

import contextlib
import fnmatch
import glob
import itertools
import math
import os
import re
from collections.abc import Iterator

from reprodata.errors import UsageError
from reprodata.shards import remote, storage, urls
from reprodata.shards.faults import StorageError, retrying
from reprodata.shards.urls import Location

MOST_EXPANSIONS = 10**7
_BRACES = re.compile(r"\{[^{}]*(?:,|\.\.)[^{}]*\}")
_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
_WILDCARD = re.compile(r"[*?\[]")


def matching(pattern: Location) -> list[str]:
    """Return the files that match a pattern, sorted alike on every platform.

    Braces with no wildcard give their names as written, and none is looked up.
    """
    text = os.fspath(pattern)
    # A local folder may really have braces in its name.
    found = set() if urls.is_url(text) else _matching_paths(text)
    if not found:
        expansions = _expand_braces(text)
        if expansions != [text] and not _WILDCARD.search(urls.public(text)):
            return expansions
        for each in expansions:
            found |= _matching_urls(each) if urls.is_url(each) else _matching_paths(each)
    if not found:
        raise UsageError(
            f"No file matches {urls.public(text)!r}. Check the folder and pattern, as in 'data/**/*.jpg'."
        )
    return sorted(found, key=lambda path: path.replace(os.sep, "/"))


def _expand_braces(pattern: str) -> list[str]:
    if not _BRACES.search(pattern):
        return [pattern]
    from braceexpand import braceexpand

    # The library lists each range in full before it gives its first name.
    count = math.prod(abs(int(last) - int(first)) + 1 for first, last in _RANGE.findall(pattern))
    if count <= MOST_EXPANSIONS:
        try:
            names = list(itertools.islice(braceexpand(pattern, escape=False), MOST_EXPANSIONS + 1))
        except ValueError:
            raise UsageError(f"A brace in {urls.public(pattern)!r} has no partner. Add it.") from None
        if len(names) <= MOST_EXPANSIONS:
            return names
    raise UsageError(
        f"The braces in {urls.public(pattern)!r} give more than {MOST_EXPANSIONS:,} names. Check their ranges."
    )


def _matching_paths(pattern: str) -> set[str]:
    folder, wanted = os.path.split(pattern)
    if glob.has_magic(folder) or not glob.has_magic(wanted) or wanted == "**":
        return {path for path in glob.glob(pattern, recursive=True) if os.path.isfile(path)}
    # One folder's listing says which entries are files. To ask for each would take five times as long.
    with contextlib.suppress(OSError), os.scandir(folder or os.curdir) as entries:
        names = [
            each.name for each in entries if _is_file(each) and (each.name[0] != "." or wanted[0] == ".")
        ]
        prefix = os.path.join(folder, "")
        return {prefix + name for name in fnmatch.filter(names, wanted)}
    return set()


def _is_file(entry: os.DirEntry[str]) -> bool:
    # `is_file` raises for a link that leads in a circle.
    return os.path.isfile(entry) if entry.is_symlink() else entry.is_file()


def _matching_urls(pattern: str) -> set[str]:
    # In a chain such as simplecache::s3://bucket/*.tar, the first link with a protocol is the one that is listed.
    start = pattern.rfind("::", 0, pattern.index("://"))
    before = pattern[: start + 2] if start >= 0 else ""
    link, separator, after = pattern.removeprefix(before).partition("::")
    try:
        if not _WILDCARD.search(urls.public(link)):
            return {pattern} if storage.is_file(pattern) else set()
        found = _matching_on_web(link) if urls.is_web(link) else _matching_in_store(pattern, link)
    except FileNotFoundError:
        return set()
    except StorageError as error:
        raise UsageError(f"{urls.public(pattern)!r} cannot be listed: {error}") from None
    return {before + each + separator + after for each in found}


def _matching_in_store(pattern: str, link: str) -> list[str]:
    """Return the matches of `link`, which is the listed link of the chain `pattern`."""
    path, names = retrying(lambda: remote.glob(pattern))
    protocol, _, rest = link.partition("://")
    wildcard = _WILDCARD.search(path)
    folder = path[: path.rfind("/", 0, wildcard.start() if wildcard else None) + 1]
    start, found, end = link.rpartition(path.removeprefix(folder))
    if path.endswith(rest) or not found:
        return [name if urls.is_url(name) else f"{protocol}://{name}" for name in names]
    # The file system has dropped a host, a login or a query from the path, and so from its listing.
    return [start + name.removeprefix(folder) + end for name in names]


def _matching_on_web(link: str) -> list[str]:
    """Walk a web server's folder pages. fsspec's own glob takes a failed connection for an empty folder."""
    address, query = urls.split_query(link)
    wildcard = _WILDCARD.search(address, address.index("/", len("https://")))
    assert wildcard is not None
    folder = address[: address.rindex("/", 0, wildcard.start()) + 1]
    below = address.removeprefix(folder)
    wanted = remote.glob_regex(below)
    files = _files_on_web(folder, query, math.inf if "**" in below else below.count("/"))
    return [each + query for each in files if wanted.match(each.removeprefix(folder))]


def _files_on_web(folder: str, query: str, depth: float) -> Iterator[str]:
    """Yield the files on a folder's page, and on those up to `depth` levels below it."""
    for address in retrying(lambda: remote.links_on_page(folder, query)):
        if not address.endswith("/"):
            yield address
        elif depth > 0:
            with contextlib.suppress(FileNotFoundError):
                yield from _files_on_web(address, query, depth - 1)
