"""Let slow work that is making progress, such as a download, restart its worker's `timeout`."""

from collections.abc import Callable
from contextvars import ContextVar

# A worker sets this while it does a task.
on_progress: ContextVar[Callable[[], None] | None] = ContextVar("reprodata.on_progress", default=None)


def report_progress() -> None:
    """Tell the worker that runs this code, if any does, that it is not stuck."""
    if (listener := on_progress.get()) is not None:
        listener()
