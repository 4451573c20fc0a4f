"""Keep a script that is run many times from harming the files that were there before the audit.

Python announces each `open`, `remove` and `rename` to its audit hooks before it acts. A trial ends where the script
would write a checkpoint, move a file of the user's, or remove a folder that has one. A file that it would overwrite or
remove is set aside under another name, and `put_back` restores it after the trial. That name is in the file's own
folder, so it outlasts a killed audit. Compiled code and other programs announce nothing, and are out of reach.

The invariant: a file is the user's if it has not changed since the audit began, or was when a trial first touched it.
"""

import contextlib
import hashlib
import os
import stat
import sys
from pathlib import Path
from typing import Any

from reprodata.audit.messages import Failure, Script
from reprodata.audit.probe.trace import user_line
from reprodata.audit.script.probe.loops import Loops

_CHECKPOINTS = (".pdparams", ".pdopt", ".pdstates", ".ckpt", ".safetensors", ".pt", ".pth")
_NOTES = "notes"  # the audit's folder, with a note for each path that a trial has touched
_USERS, _MADE = (
    ".users",
    ".made",
)  # a note on a file of the user's, which has its path, and one on a new folder
_ASIDE = ".reprodata-kept"


def now(folder: Path) -> int:
    """A time of the file system's that is later than each change so far. Its clock moves in ticks."""
    start = folder.stat().st_ctime_ns
    while (time := folder.stat().st_ctime_ns) == start:
        folder.touch()
    return time


def _aside(path: Path, script: Script) -> Path:
    return path.with_name(f".{path.name}.{script.audited_since}{_ASIDE}")


def put_back(folder: Path, script: Script) -> None:
    """Restore the files that the trials in `folder` have set aside."""
    for note in (folder / _NOTES).glob(f"*{_USERS}"):
        path = Path(os.fsdecode(note.read_bytes()))
        if path.name and os.path.lexists(aside := _aside(path, script)):
            aside.replace(path)


def before_checkpoint(loops: Loops) -> None:
    """End the trial, unless it has nothing to show yet or this is a dataset's doing."""
    if loops.has_read and loops.trace.epoch is None:
        loops.stop("before the first checkpoint")


def _entry(path: Any) -> Path:
    """The one name of a folder's entry, which may be a link."""
    folder, name = os.path.split(os.fsdecode(path))
    return Path(os.path.realpath(folder), name)


class Guard:
    """The audit hook of one trial."""

    def __init__(self, loops: Loops, script: Script) -> None:
        self._loops, self._script = loops, script
        self._folder = loops.process.spec.folder.parent

    def install(self) -> None:
        (self._folder / _NOTES).mkdir(exist_ok=True)
        sys.addaudithook(self._notice)
        stock = os.mkdir

        def mkdir(path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
            # The script finds the folders of its earlier runs, even those that are named for the time.
            note = self._note_of(_entry(path), _MADE)
            if dir_fd is not None or not (note.exists() and os.path.isdir(path)):
                stock(path, mode, dir_fd=dir_fd)
                note.touch()

        os.mkdir = mkdir

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            path, _, flags = arguments
            if flags & (os.O_WRONLY | os.O_RDWR) and self._concerns(path):
                self._touching(Path(os.path.realpath(os.fsdecode(path))), loses=bool(flags & os.O_TRUNC))
        elif event == "os.remove" and self._concerns(arguments[0]) and arguments[1] == -1:  # not from rmtree
            self._touching(_entry(arguments[0]), loses=True)
        elif event == "os.rename" and all(map(self._concerns, arguments[:2])):
            if self._is_users(_entry(arguments[0])):
                self._refuse("move", arguments[0])
            self._touching(_entry(arguments[1]), loses=True)
        elif event == "shutil.rmtree" and self._concerns(arguments[0]):
            for top, _, names in os.walk(os.fsdecode(arguments[0])):
                for path in (os.path.join(top, name) for name in sorted(names)):
                    if path.endswith(_ASIDE) or self._is_users(_entry(path)):
                        self._refuse("delete", path)

    def _concerns(self, path: Any) -> bool:
        """Not an open descriptor, the audit's own files, or the bytecode that an import writes."""
        if isinstance(path, int) or self._loops.trace.local.quiet:
            return False
        name = os.fsdecode(path)
        return not name.startswith(str(self._folder)) and ".pyc" not in os.path.basename(name)

    def _note_of(self, path: Path, kind: str) -> Path:
        return self._folder / _NOTES / (hashlib.sha256(os.fsencode(path)).hexdigest() + kind)

    def _is_users(self, path: Path) -> bool:
        with contextlib.suppress(OSError):
            status = path.lstat()
            is_file = stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)
            is_old = status.st_ctime_ns < self._script.audited_since or self._note_of(path, _USERS).exists()
            return is_file and is_old and not os.path.lexists(_aside(path, self._script))
        return False

    def _touching(self, path: Path, loses: bool) -> None:
        """The script is about to write to a file or remove it. With `loses`, what it holds now would be gone."""
        if path.name.endswith(_CHECKPOINTS):
            before_checkpoint(self._loops)
        if path.name.endswith(_ASIDE):
            self._refuse("delete", path)
        if self._is_users(path):
            with self._loops.trace.quiet():
                if not (note := self._note_of(path, _USERS)).exists():
                    note.write_bytes(os.fsencode(path))
                if loses:
                    path.rename(_aside(path, self._script))
                    path.touch()

    def _refuse(self, verb: str, path: Any) -> None:
        name, loops = os.fsdecode(path), self._loops
        if loops.trace.forked:
            raise PermissionError(f"The audit does not let the script {verb} {name}.")
        if loops.has_read:
            loops.stop(f"before the script would {verb} {name}")
        at = f" at {where}" if (where := user_line()) else ""
        fix = "Give it an empty folder for its output."
        loops.process.finish(Failure(f"the script would {verb} {name}{at}, and was stopped. {fix}"))
