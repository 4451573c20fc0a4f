"""Tar files in WebDataset's layout."""

import io
import itertools
import posixpath
import re
import tarfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from reprodata.shards.decoding import check_size, read_decoded
from reprodata.shards.storage import CHUNK
from reprodata.shards.urls import Location

# What webdataset keeps for itself, such as `__meta__/info.json`.
_METADATA = re.compile(r"__[^/]*__($|/)")


class _SampleFile(NamedTuple):
    """One file of a sample."""

    key: str
    extension: str
    data: bytes


def read_tar(part: Location) -> Sequence[dict[str, Any]]:
    """Return the samples of a tar file in WebDataset's layout, where `cat.jpg` and `cat.cls` make one sample.

    Each is a dict of `"__key__"` and, under each extension in lower case, that file's bytes. Neighbours with one key
    make a sample, as in webdataset. If no name comes twice, as when `tar` has packed a folder, a sample's files may
    also lie apart. Hidden files, those with no extension and links to files outside the archive are passed over.

    Args:
        part: A path or URL. It may be compressed with gzip, bzip2, xz or zstd.

    Raises:
        tarfile.ReadError: If the archive is damaged or cut short, or it is unclear which sample a file belongs to.

    Example:
        >>> rd.read_tar("pets.tar")[0]
        {'__key__': 'cat', 'jpg': b'JPEG data', 'cls': b'3'}
    """
    files_of_samples = list(_sample_files(read_decoded(part, _files)))
    by_key: dict[str, dict[str, Any]] = {}
    for key, extension, data in files_of_samples:
        sample = by_key.get(key) or by_key.setdefault(key, {"__key__": key})
        if extension in sample:
            # A key comes twice with one extension, so only the files' order can tell the samples apart.
            runs = itertools.groupby(files_of_samples, lambda file: file.key)
            return [sample for key, run in runs for sample in _samples_in_run(key, list(run))]
        sample[extension] = data
    return list(by_key.values())


def _samples_in_run(key: str, run: list[_SampleFile]) -> Iterator[dict[str, Any]]:
    """Yield the samples of neighbours with one key.

    There are several only if the same extensions come again in turn.
    """
    extensions = [file.extension for file in run]
    width = len(set(extensions))
    for start in range(0, len(run), width):
        if sorted(extensions[start : start + width]) != sorted(set(extensions[:width])):
            raise tarfile.ReadError(
                f"the key {key!r} has the files {extensions}, and it is unclear which of them belong together. "
                "Write the archive again, with a key for each sample."
            )
        yield {"__key__": key} | {file.extension: file.data for file in run[start : start + width]}


def _sample_files(files: list[tuple[str, bytes]]) -> Iterator[_SampleFile]:
    extensions: dict[str, str] = {}
    for path, data in files:
        folder, slash, name = path.removeprefix("./").rpartition("/")
        stem, _, extension = name.lower().partition(".")
        if stem and extension and not _METADATA.match(path):
            # All samples share one string for each extension.
            yield _SampleFile(
                folder + slash + name.partition(".")[0], extensions.setdefault(extension, extension), data
            )


class _ForwardOnly:
    """Lets tarfile skip ahead in a stream, which is twice as fast as its own mode for streams."""

    def __init__(self, stream: io.BufferedReader) -> None:
        self._stream, self._position = stream, 0
        self.last_read = b""

    def read(self, size: int) -> bytes:
        check_size(size)
        self.last_read = self._stream.read(size)
        self._position += len(self.last_read)
        return self.last_read

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError(f"the archive is damaged at byte {self._position}")
        while self._position < position and self.read(min(position - self._position, CHUNK)):
            pass

    def tell(self) -> int:
        return self._position


def _files(stream: io.BufferedReader) -> list[tuple[str, bytes]]:
    """Return the name and bytes of each file, and of each link to a file in the archive."""
    if not stream.peek(1):
        return []
    file: Any = _ForwardOnly(stream)
    members: list[tuple[str, bytes | tarfile.TarInfo]] = []
    with tarfile.open(fileobj=file, mode="r:") as archive:
        while member := archive.next():
            # tarfile would keep every header, and each takes as much memory as a small file.
            archive.members.clear()  # type: ignore[attr-defined]
            if member.islnk() or member.issym():
                members.append((member.name, member))
            elif member.isreg():
                members.append((member.name, _content(archive, file, member)))
        # tarfile takes a header that is missing or damaged for the end of the archive.
        ends_well = file.last_read == bytes(tarfile.BLOCKSIZE)
        if not ends_well or any(
            chunk.count(0) < len(chunk) for chunk in iter(lambda: stream.read(CHUNK), b"")
        ):
            raise tarfile.ReadError(f"the archive is cut short or damaged at byte {archive.offset}")
    if all(isinstance(content, bytes) for _, content in members):
        return members  # type: ignore[return-value]
    return _with_links_followed(members)


def _content(archive: tarfile.TarFile, file: _ForwardOnly, member: tarfile.TarInfo) -> bytes:
    check_size(member.size)
    if member.issparse() and (sparse := archive.extractfile(member)):
        return sparse.read()
    if len(data := file.read(member.size)) < member.size:
        raise tarfile.ReadError(f"the archive is cut short at byte {file.tell()}")
    return data


def _with_links_followed(members: list[tuple[str, bytes | tarfile.TarInfo]]) -> list[tuple[str, bytes]]:
    # A hard link means the latest file of that name before it, and a symbolic link the last of all.
    by_path: dict[str, bytes | tarfile.TarInfo] = {}
    listed = []
    for name, content in members:
        if isinstance(content, tarfile.TarInfo) and content.islnk():
            content = by_path.get(posixpath.normpath(content.linkname), content)
        by_path[posixpath.normpath(name)] = content
        listed.append((name, content))

    def follow(content: bytes | tarfile.TarInfo | None) -> bytes | None:
        seen = set()
        while isinstance(content, tarfile.TarInfo) and content.issym() and content not in seen:
            seen.add(content)
            target = posixpath.join(posixpath.dirname(content.name), content.linkname)
            content = by_path.get(posixpath.normpath(target))
        return content if isinstance(content, bytes) else None

    return [(name, data) for name, content in listed if (data := follow(content)) is not None]
