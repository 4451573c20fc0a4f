"""Let thread workers run side by side, and now and then one of them alone.

A thread counts as working for the length of a task. One that wants to be alone stops others from starting their
next task and waits for those under way. It gives up after a second, since they may be waiting for it.
"""

import contextlib
import threading
from collections.abc import Iterator

_PATIENCE = 1.0


class Turnstile:
    """Lets any number of threads work, or one of them alone."""

    def __init__(self) -> None:
        self._changed, self._working, self._wanted = threading.Condition(), 0, False

    def __enter__(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._wanted)
            self._working += 1

    def __exit__(self, *error: object) -> None:
        with self._changed:
            self._working -= 1
            self._changed.notify_all()

    @contextlib.contextmanager
    def alone(self) -> Iterator[bool]:
        """Gives False if the others do not pause in time."""
        with self._changed:
            first, self._wanted = not self._wanted, True
            paused = first and self._changed.wait_for(lambda: self._working <= 1, _PATIENCE)
        try:
            yield paused
        finally:
            with self._changed:
                self._wanted = self._wanted and not first
                self._changed.notify_all()
