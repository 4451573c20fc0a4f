"""What a known trainer does with a loader. Each framework's `trainers.py` lists its own."""

from typing import NamedTuple


class Habits(NamedTuple):
    """What the code that is beginning a loop is known to do."""

    # On a resume it skips the batches that it has had, by itself.
    skips: bool = False
    # Over a loader with no length, it counts those from the start of the run, and not of the epoch.
    skips_epochs: bool = False
    # It takes this many batches before it needs them.
    read_ahead: int = 0
    # It only evaluates, and never goes on with a loop that it has left open.
    evaluates: bool = False
