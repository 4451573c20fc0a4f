"""Run a loader under changing conditions and name what makes it differ."""

from reprodata.audit.engine import BATCHES, EPOCHS, TIMEOUT, audit
from reprodata.audit.report import Report

__all__ = ["check"]


def check(
    target: object, *, batches: int = BATCHES, epochs: int = EPOCHS, timeout: float = TIMEOUT
) -> Report:
    """Audit `target`: a loader, a function or class that builds one, or its name as "file.py:name".

    Each run reads at most `batches` batches of `epochs` epochs, and may take `timeout` seconds.
    """
    return audit(target, batches, epochs, timeout)
