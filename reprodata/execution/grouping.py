"""Choose how many unbatched elements travel in one task. The choice follows from the data, never from a clock."""

import itertools
import sys
from typing import Any

from reprodata.execution.tasks import Reply

MOST_ELEMENTS = 64
_MOST_BYTES = 1 << 21
_SAMPLED_MEMBERS = 16


class TaskSize:
    """The size of one loop's next task: 1 at first, and at most `most`."""

    def __init__(self, most: int) -> None:
        self._most, self._fitting, self._given = most, most, 0

    def next(self) -> int:
        """How many elements a worker is asked for next."""
        # A quarter of what it has had keeps the wait for one task small beside the time so far, if elements are slow.
        size = max(1, min(self._given // 4, self._fitting))
        self._given += size
        return size

    def note(self, reply: Reply) -> None:
        """Keep later tasks small if this reply's elements are large."""
        if self._most > 1 and reply.elements:
            self._fitting = min(self._most, _MOST_BYTES // max(_bytes_of(reply.elements[0][2]), 1))


def _bytes_of(value: Any, depth: int = 3) -> int:
    """An estimate of the memory that `value` takes. An image or tensor that does not tell counts as large."""
    kind = type(value)
    if hasattr(kind, "nbytes") and isinstance(value.nbytes, int):
        return value.nbytes
    if hasattr(kind, "__array__") or hasattr(kind, "__array_interface__"):
        return _MOST_BYTES // 8
    if not isinstance(value, dict | list | tuple):
        value = vars(value) if kind.__dictoffset__ else value
    if not depth or not isinstance(value, dict | list | tuple) or not value:
        return sys.getsizeof(value)
    members = list(itertools.islice(value.values() if isinstance(value, dict) else value, _SAMPLED_MEMBERS))
    return sum(_bytes_of(member, depth - 1) for member in members) * len(value) // len(members)
