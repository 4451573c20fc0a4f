"""The index of a list of parts: a stored format, described in docs/large-datasets.md.

Ranks start together. Whoever finds the index lacking takes a lock and looks again, so one rank counts and the others
read what it wrote. Safety does not rest on the lock: the file is replaced whole, and every rank would write the same.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Final, NamedTuple

import xxhash

from reprodata.errors import ReprodataError, UsageError
from reprodata.shards import storage
from reprodata.shards.storage import Location

FORMAT = 1


class Field:
    """The words of an index file."""

    FORMAT: Final = "reprodata_index"
    CHECKSUM: Final = "checksum"
    PARTS: Final = "parts"


class Entry(NamedTuple):
    """What is known of one part without reading it."""

    samples: int
    tokens: int | None = None  # the sum of the samples' lengths, if each is a list or 1-D array
    fingerprint: str | None = None


Count = Callable[[Sequence[Any]], list[Entry]]


def split_names(parts: Sequence[object]) -> tuple[str, list[str]]:
    """The folder that all the parts lie in, and their names below it. The names survive a move of the folder."""
    texts = [storage.without_query(str(part)).replace(os.sep, "/") for part in parts]
    shared = os.path.commonprefix(texts)  # noqa: RUF071 (commonpath would fold the slashes of a URL)
    folder = shared[: shared.rfind("/") + 1]
    return folder, [text[len(folder) :] for text in texts]


def entries_of(
    index: Location, parts: Sequence[Any], count: Count, *, keep_missing: bool
) -> tuple[Sequence[Any], list[Entry]]:
    """The parts and the entry of each. Those that the index lacks are counted, and added to it.

    With `keep_missing`, a part that has vanished, and so no longer matches a pattern, keeps its place in the list.
    """
    stored = _load(index)
    folder, names = split_names(parts)
    if gone := stored.keys() - names:
        name = min(gone)
        missing = stored.keys() >= set(names) and not any(storage.is_file(folder + each) for each in gone)
        if not (missing and keep_missing):
            raise UsageError(
                f"The index {str(index)!r} lists {name!r}, which is not among these parts. Restore that part, "
                "or delete the index to count again. Each list of parts needs an index of its own."
            )
        given = dict(zip(names, parts, strict=True))
        return [given.get(name, folder + name) for name in stored], list(stored.values())
    if stored.keys() != set(names):
        with _writing(index):
            stored = _load(index)
            if new := {name: part for name, part in zip(names, parts, strict=True) if name not in stored}:
                stored |= zip(new, count(list(new.values())), strict=True)
                storage.write_whole(index, _dump({name: stored[name] for name in names}))
    return parts, [stored[name] for name in names]


@contextlib.contextmanager
def _writing(index: Location) -> Iterator[None]:
    try:
        with storage.only_writer(index):
            yield
    except ReprodataError:
        raise  # from counting
    except Exception as error:  # each of fsspec's stores has errors of its own
        raise UsageError(
            f"The index {str(index)!r} cannot be written ({error}). Pass as index= a file that you may write."
        ) from error


def _checksum(rows: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(rows, separators=(",", ":")).encode())


def _dump(entries: dict[str, Entry]) -> bytes:
    rows = [[name, *entry] for name, entry in entries.items()]
    lines = ",\n".join(map(json.dumps, rows))
    head = f'"{Field.FORMAT}": {FORMAT}, "{Field.CHECKSUM}": "{_checksum(rows)}"'
    return f'{{{head}, "{Field.PARTS}": [\n{lines}\n]}}\n'.encode()


def _load(index: Location) -> dict[str, Entry]:
    """The entries by name. There are none until the file has been written."""
    try:
        stored = json.loads(storage.read_bytes(index))
        if stored[Field.FORMAT] > FORMAT:
            problem = (
                f"has format {stored[Field.FORMAT]}, and this release reads {FORMAT}. Upgrade reprodata."
            )
        elif stored[Field.CHECKSUM] != _checksum(rows := stored[Field.PARTS]):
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
    raise UsageError(f"The index {str(index)!r} {problem}")
