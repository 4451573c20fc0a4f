"""Keep a script that is run many times from harming the files that were there before the audit.

Python announces each `open`, `remove` and `rename` to its audit hooks before it acts. A trial ends where the script
would write a checkpoint or delete a file of the user's. A file that it would overwrite is copied first, and `put_back`
restores it when the audit ends. Compiled code and other programs announce nothing, and are out of reach.

The invariant: a file is the user's if it has not changed since the audit began, or was when a trial first wrote to it.
"""

import contextlib
import hashlib
import os
import shutil
import stat
import sys
from pathlib import Path
from typing import Any

from reprodata.audit.messages import Failure, Script
from reprodata.audit.probe.trace import user_line
from reprodata.audit.script.probe.loops import Loops

_CHECKPOINTS = (".pdparams", ".pdopt", ".pdstates", ".ckpt", ".safetensors", ".pt", ".pth")
_KEPT = "kept"  # the audit's folder for them. Each has a note with its path, and perhaps a copy.
_NOTE, _COPY = ".path", ".copy"


def now(folder: Path) -> int:
    """A time of the file system's that is later than each change so far. Its clock moves in ticks."""
    start = folder.stat().st_ctime_ns
    while (time := folder.stat().st_ctime_ns) == start:
        folder.touch()
    return time


def put_back(folder: Path) -> None:
    """Restore the files that the trials in `folder` overwrote."""
    for copy in (folder / _KEPT).glob(f"*{_COPY}"):
        shutil.copy2(copy, os.fsdecode(copy.with_suffix(_NOTE).read_bytes()))


def before_checkpoint(loops: Loops) -> None:
    """End the trial, unless it has nothing to show yet or this is a dataset's doing."""
    if loops.has_read and loops.trace.epoch is None:
        loops.stop("before the first checkpoint")


class Guard:
    """The audit hook of one trial."""

    def __init__(self, loops: Loops, script: Script) -> None:
        self._loops, self._since = loops, script.audited_since
        self._folder = loops.process.spec.folder.parent
        self._kept = self._folder / _KEPT

    def install(self) -> None:
        self._kept.mkdir(exist_ok=True)
        sys.addaudithook(self._notice)
        stock = os.mkdir

        def mkdir(path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
            # The script finds the folders of its earlier runs, even those that are named for the time.
            note = self._note_of(path, ".made")
            if dir_fd is not None or not (note.exists() and os.path.isdir(path)):
                stock(path, mode, dir_fd=dir_fd)
                note.touch()

        os.mkdir = mkdir

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            if flags & (os.O_WRONLY | os.O_RDWR) and self._concerns(path):
                self._writing(path, overwrites=not flags & os.O_APPEND and bool(flags & os.O_TRUNC))
        elif event == "os.rename" and self._concerns(arguments[1]):
            self._writing(arguments[1], overwrites=True)
            if self._is_users(arguments[0]):
                self._refuse("move", arguments[0])
        elif event == "os.remove" and self._concerns(arguments[0]):
            path, folder = arguments
            if self._is_users(path, None if folder == -1 else folder):
                self._refuse("delete", path)
        elif event == "shutil.rmtree" and self._concerns(arguments[0]):
            inside = (os.path.join(top, name) for top, _, names in os.walk(arguments[0]) for name in names)
            if (path := next(filter(self._is_users, inside), None)) is not None:
                self._refuse("delete", path)

    def _concerns(self, path: Any) -> bool:
        """Not an open descriptor, the audit's own files, or the bytecode that an import writes."""
        if isinstance(path, int):
            return False
        name = os.fsdecode(path)
        return not name.startswith(str(self._folder)) and "__pycache__" not in name and ".pyc" not in name

    def _note_of(self, path: Any, suffix: str = _NOTE) -> Path:
        return self._kept / (hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest() + suffix)

    def _is_users(self, path: Any, folder: int | None = None) -> bool:
        with contextlib.suppress(OSError):
            status = os.stat(path, dir_fd=folder, follow_symlinks=False)
            is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
            return (is_file and status.st_ctime_ns < self._since) or self._note_of(path).exists()
        return False

    def _writing(self, path: Any, overwrites: bool) -> None:
        if os.fsdecode(path).endswith(_CHECKPOINTS):
            before_checkpoint(self._loops)
        real = os.path.realpath(path)
        if os.path.isfile(real) and self._is_users(real):
            self._note_of(real).write_bytes(os.fsencode(real))
            if overwrites and not (copy := self._note_of(real, _COPY)).exists():
                draft = shutil.copy2(real, copy.with_suffix(f".{self._loops.trace.ordinal}"))
                os.replace(draft, copy)

    def _refuse(self, verb: str, path: Any) -> None:
        name, loops = os.fsdecode(path), self._loops
        if loops.trace.forked:
            raise PermissionError(f"The audit does not let the script {verb} {name}.")
        if loops.has_read:
            loops.stop(f"before the script would {verb} {name}")
        at = f" at {where}" if (where := user_line()) else ""
        loops.process.finish(
            Failure(
                f"the script would {verb} {name}{at}, and was stopped. Give it an empty folder for its output."
            )
        )
