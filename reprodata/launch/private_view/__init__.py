"""Run a program in a private view of the file system, where it can write and yet changes no file.

A script that is run only to look at its data still writes logs and checkpoints, from Python, compiled code and other
programs alike. Only the kernel sees all of those. So the program gets a Linux mount namespace, in which the folders
that it is likely to write to have an overlay that ends with its last process, and the rest is read-only.

This module chooses the folders, and `mounts` builds the view. The invariant: a wrong choice can make the program fail
to write. It cannot make a write real.
"""

import collections
import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import attrs

from reprodata.launch.private_view import mounts
from reprodata.launch.private_view.mounts import prepare

__all__ = ["PrivateView", "prepare"]

# How many entries below each folder are searched for links that lead out, and for other owners' files.
_SEARCHED_ENTRIES = 2000


@attrs.frozen
class PrivateView:
    """A plan for a view. Each `command` or `fork` gets a fresh one, which its subprocesses share."""

    # The real paths that take writes which are thrown away.
    writable: tuple[str, ...]
    # The one folder where writes are real. It should be a temporary one that the caller removes.
    results: str

    @classmethod
    def for_command(cls, arguments: Iterable[str], results: str | os.PathLike[str]) -> "PrivateView":
        """The view for a program with these arguments, started in the working folder.

        It can write to that folder, the home folder, the temporary folders and the paths that its arguments name.
        """
        own = [os.getcwd(), os.path.expanduser("~")]
        named = [os.path.realpath(path) for argument in arguments for path in _paths_in(argument)]
        searched = dict.fromkeys([*own, *named])
        nearby = [os.path.realpath(path) for folder in searched for path in _links_and_foreign_files(folder)]
        usual = map(os.path.realpath, (*own, tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm"))
        paths = {*usual, *named, *nearby, *map(_folder_around, (*named, *nearby))}
        return cls(tuple(sorted(filter(os.path.exists, paths))), os.path.realpath(results))

    def refusal(self) -> str | None:
        """Why this system does not allow the view, or None if it does. It is found by trying."""
        if sys.platform != "linux":
            return "it takes Linux"
        tried = subprocess.run(self.command([]), stdin=subprocess.DEVNULL, capture_output=True, text=True)
        return (tried.stderr.strip() or f"status {tried.returncode}") if tried.returncode else None

    def command(self, program: Sequence[str]) -> list[str]:
        """A command that enters the view and then becomes `program`, or else fails with the reason.

        Descriptors that it inherits still lead to the real files.
        """
        # One argument cannot hold a plan of any size.
        handle, plan = tempfile.mkstemp(".json", "view-", self.results)
        with open(handle, "w") as file:
            json.dump([self.writable, self.results], file)
        return [sys.executable, "-I", "-S", mounts.__file__, plan, *program]

    def fork(self) -> int:
        """Like `os.fork`, with the child in the view. This process must have called `prepare`.

        Raises:
            OSError: If the view could not be built. There is no child then.
        """
        return mounts.fork(self.writable, self.results)


def _paths_in(argument: str) -> Iterator[str]:
    """What may be a path in `out`, `--out=a`, `-o/a`, `save.dir='a'`, `a,b` or `sqlite:///a`."""
    value = argument.partition("=")[2]
    for text in {argument, value, *re.split(r"^-\w(?=[/.~])|[=,:'\"\[\]\s]", argument)} - {""}:
        yield os.path.expanduser(text)


def _folder_around(path: str) -> str:
    """The nearest folder that exists above `path`, where a program would create, replace or remove it."""
    if os.path.ismount(path):
        return path
    return next((str(each) for each in Path(path).parents[:-1] if os.path.isdir(each)), path)


def _links_and_foreign_files(folder: str) -> Iterator[str]:
    """The symbolic links near the top of `folder`, and the writable entries of another owner or group."""
    for entry in itertools.islice(_breadth_first(folder), _SEARCHED_ENTRIES):
        with contextlib.suppress(OSError):
            if entry.is_symlink() or (mounts.is_foreign(entry.stat()) and os.access(entry, os.W_OK)):
                yield entry.path


def _breadth_first(top: str) -> Iterator[os.DirEntry[str]]:
    folders = collections.deque([top])
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
            # A folder of a million images must not use up the search.
            for entry in itertools.islice(entries, _SEARCHED_ENTRIES // 4):
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
