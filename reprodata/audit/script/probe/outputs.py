"""Stop a script at its first checkpoint, and let one that runs in place find the folders of its earlier trials.

Nothing here protects a file. The private view does that, where there is one.
"""

import os
import sys
from typing import Any

from reprodata import registry
from reprodata.audit.script.probe.loops import Loops

_CHECKPOINTS = (
    ".safetensors",
    *(suffix for each in registry.facts().values() for suffix in each.checkpoint_suffixes),
)


def before_checkpoint(loops: Loops) -> None:
    """End the trial before a save, unless it has read nothing yet or a dataset is doing the saving."""
    if loops.has_read and loops.trace.epoch is None:
        loops.stop("before the first checkpoint")


def install(loops: Loops) -> None:
    """Watch for checkpoints that Python writes or removes. The frameworks' probes add their own calls."""

    def notice(event: str, arguments: tuple[Any, ...]) -> None:
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if is_write or event in ("os.remove", "os.rename"):
            paths = (
                os.fsdecode(each) for each in arguments[:2] if isinstance(each, str | bytes | os.PathLike)
            )
            if any(path.endswith(_CHECKPOINTS) for path in paths):
                before_checkpoint(loops)

    sys.addaudithook(notice)
    if loops.process.spec.view is None:
        _allow_folders_of_earlier_trials(loops)


def _allow_folders_of_earlier_trials(loops: Loops) -> None:
    """Let `os.mkdir` succeed once on a folder that an earlier trial made.

    All trials are told the same time, so a folder that is named after the time exists from the second trial on.
    """
    stock, log = os.mkdir, loops.process.spec.folder.parent / "made-folders"
    log.touch()
    earlier = set(log.read_bytes().split(b"\0"))

    def mkdir(path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
        name = os.fsencode(os.path.realpath(path))
        if dir_fd is None and name in earlier and os.path.isdir(path):
            earlier.remove(name)
            return
        stock(path, mode, dir_fd=dir_fd)
        with log.open("ab") as file:
            file.write(name + b"\0")

    os.mkdir = mkdir
