"""Write a file so that a reader, or a run that follows a crash, finds all of the new content or none of it."""

import contextlib
import os
import pathlib
import uuid
from collections.abc import Iterator
from typing import BinaryIO


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` when the block ends. If the block raises, `path` is left as it was.

    The content reaches the disk before the name does. Until then it lies in the same folder, under a hidden name
    that no `*` pattern matches.
    """
    draft = pathlib.Path(path).with_name(f".reprodata-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
