"""Every word of a run that reaches a seed or a loader's name. None is ever changed: see docs/run.md.

A position file's fields are beside its format, in positions.py.
"""

from typing import Final


class Name:
    """The parts of a loader's name, as in `main>train#0`."""

    THEN: Final = ">"
    TOP_LEVEL: Final = "module"  # the chain of a loader that no function made
    NUMBERED: Final = "{}#{}"
    INNER: Final = "inner"  # a loader that is made inside another one's dataset
    # Ends the chain of a PyTorch loader in a program that has another framework too, whose loaders keep their names.
    BESIDE: Final = "torch"
    # Packages whose functions are left out of a chain, besides the standard library's.
    LIBRARIES: Final = frozenset({"reprodata", "paddle", "mindspore"})


class Derived:
    """What a seed is for."""

    PYTHON: Final = "python"
    NUMPY: Final = "numpy"
    FRAMEWORK: Final = "framework"
    UNSEEDED: Final = "unseeded"
    PROCESS: Final = "process"
    FORK: Final = "fork"
    COMMAND: Final = "command"
    SCRIPT: Final = "script"  # comes before the seed that the script gave a generator
    RANK: Final = "rank"
    REPEAT: Final = "repeat"  # a loop whose name and epoch an earlier one has had
    ORDER: Final = "order"  # the key of a shuffle that is not keyed as the draws are


class PositionFile:
    """Its name, from the checkpoint's and the rank. The dot keeps it out of a shell's `checkpoint*`."""

    NAME: Final = ".{}.reprodata.json"
    NAME_OF_RANK: Final = ".{}.reprodata-rank{}.json"
    # Stands for the checkpoint's name in those, while the checkpoint is being written or renamed.
    PROVISIONAL: Final = "{}~"
