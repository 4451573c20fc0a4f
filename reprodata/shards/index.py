"""The index of a list of shard files: a stored format, described in docs/large-datasets.md.

Ranks start together. One that finds entries missing takes a lock and loads the index again, so one rank
counts and the others read what it wrote. Safety does not rest on the lock: the file is replaced whole, and every rank
would write the same.
"""

import collections
import contextlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, NamedTuple

import xxhash

from reprodata.errors import UsageError
from reprodata.shards import storage, urls
from reprodata.shards.urls import Location

FORMAT = 1


class IndexField:
    """The keys of an index file."""

    FORMAT: Final = "reprodata_index"
    CHECKSUM: Final = "checksum"
    PARTS: Final = "parts"


class Entry(NamedTuple):
    """What is known of one shard file without reading it."""

    samples: int
    # The sum of the samples' lengths, if each is a list or 1-D array.
    tokens: int | None = None
    fingerprint: str | None = None


Count = Callable[[Sequence[Any]], list[Entry]]


def split_names(shards: Sequence[object]) -> tuple[str, list[str]]:
    """Return the folder that all the files lie in, and their names below it.

    The names survive a move of the folder, and hold no secret. URLs that differ only in their query, as in
    `download?id=7`, are told apart by a digest of it.
    """
    folder, names = _below_common_folder(list(map(urls.public, shards)))
    if len(set(names)) < len(names):
        identities = [urls.identity(str(shard)) for shard in shards]
        meanings = collections.Counter(name for name, _ in set(zip(names, identities, strict=True)))
        names = [
            f"{name}#{identity}" if meanings[name] > 1 else name
            for name, identity in zip(names, identities, strict=True)
        ]
    return folder, names


def former_names(shards: Sequence[object]) -> list[str]:
    """Return the names as indexes and states from release 0.2.0 hold them: only a web address lost its query."""
    texts = (text.partition("?")[0] if urls.is_web(text) else text for text in map(str, shards))
    return _below_common_folder(list(texts))[1]


def _below_common_folder(paths: list[str]) -> tuple[str, list[str]]:
    texts = [path.replace(os.sep, "/") for path in paths]
    # commonpath would fold the slashes of a URL.
    shared = os.path.commonprefix(texts)  # noqa: RUF071
    folder = shared[: shared.rfind("/") + 1]
    return folder, [text[len(folder) :] for text in texts]


def entries_of(
    index: Location, shards: Sequence[Any], count: Count, *, keep_missing: bool
) -> tuple[Sequence[Any], list[Entry]]:
    """Return the shard files and the entry of each. Files that the index lacks are counted and added to it.

    With `keep_missing`, a file that has vanished, and so no longer matches a pattern, keeps its place in the list.
    """
    folder, names = split_names(shards)

    def load() -> dict[str, Entry]:
        stored = _load(index)
        if stored.keys() <= set(names):
            return stored
        renamed = dict(zip(former_names(shards), names, strict=True))
        return {renamed.get(name, name): entry for name, entry in stored.items()}

    def location_of(name: str) -> str:
        """Return where a file that is not among `shards` would be, with the login and query of the first that is."""
        address, query = urls.split_query(str(shards[0]))
        return address.removesuffix(names[0]) + name + query if address.endswith(names[0]) else folder + name

    stored = load()
    if gone := stored.keys() - names:
        missing = stored.keys() >= set(names) and not any(storage.is_file(location_of(name)) for name in gone)
        if not (missing and keep_missing):
            name = urls.public(folder + min(gone)).removeprefix(folder)
            raise UsageError(
                f"The index {urls.public(index)!r} lists {name!r}, which is not among these shard files. Restore "
                "that file, or delete the index to count again. Each list of files needs an index of its own."
            )
        given = dict(zip(names, shards, strict=True))
        return [given[name] if name in given else location_of(name) for name in stored], list(stored.values())
    if stored.keys() != set(names):
        with _writing(index):
            stored = load()
            if new := {name: shard for name, shard in zip(names, shards, strict=True) if name not in stored}:
                stored |= zip(new, count(list(new.values())), strict=True)
                storage.write_whole(index, _dump({name: stored[name] for name in names}))
    return shards, [stored[name] for name in names]


@contextlib.contextmanager
def _writing(index: Location) -> Iterator[None]:
    try:
        with storage.only_writer(index):
            yield
    except OSError as error:
        raise UsageError(
            f"The index {urls.public(index)!r} cannot be written ({error}). Pass as index= a file that you may write."
        ) from error


def _checksum(rows: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(rows, separators=(",", ":")).encode())


def _dump(entries: dict[str, Entry]) -> bytes:
    rows = [[name, *entry] for name, entry in entries.items()]
    lines = ",\n".join(map(json.dumps, rows))
    head = f'"{IndexField.FORMAT}": {FORMAT}, "{IndexField.CHECKSUM}": "{_checksum(rows)}"'
    return f'{{{head}, "{IndexField.PARTS}": [\n{lines}\n]}}\n'.encode()


def _load(index: Location) -> dict[str, Entry]:
    """Return the entries by name. There are none until the file has been written."""
    try:
        stored = json.loads(storage.read_bytes(index))
        if stored[IndexField.FORMAT] > FORMAT:
            problem = (
                f"has format {stored[IndexField.FORMAT]}, and this release reads {FORMAT}. Upgrade reprodata."
            )
        elif stored[IndexField.CHECKSUM] != _checksum(rows := stored[IndexField.PARTS]):
            problem = "was damaged or edited. Delete it, and it is built again."
        else:
            return {name: Entry(samples, tokens, fingerprint) for name, samples, tokens, fingerprint in rows}
    except FileNotFoundError:
        return {}
    except OSError as error:
        problem = f"cannot be read ({error}). Pass as index= a file that you may read."
    except (ValueError, KeyError, TypeError) as error:
        problem = (
            f"is damaged, or is another file ({type(error).__name__}: {error}). Delete it, and it is built again; "
            "or pass another name as index=."
        )
    raise UsageError(f"The index {urls.public(index)!r} {problem}")
