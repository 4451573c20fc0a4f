"""Run a loader under changing conditions and name what makes it differ.

The loader or script under audit is the target. One run of it under one set of conditions is a trial. `engine` goes
through the `checks`, which ask `trials` for the trials that they need and `compare` them. The `runner` has a
`supervisor` start a process for each trial, in the private view of the files that `isolation` chose. In that process,
`probe` installs its instruments and reads the loader. `messages` defines all that passes between the two sides.
`script` does the same for a whole training script.
"""

import os
import warnings
from collections.abc import Sequence

from reprodata.audit.engine import BATCHES, EPOCHS, TIMEOUT, audit
from reprodata.audit.isolation import Isolation
from reprodata.audit.report import Report

__all__ = ["check"]


def check(
    target: object,
    *,
    batches: int = BATCHES,
    epochs: int = EPOCHS,
    timeout: float = TIMEOUT,
    writable: Sequence[str | os.PathLike[str]] = (),
    in_place: bool = False,
) -> Report:
    """Say whether a loader is reproducible, where it first differs and why.

    The target is built and read some dozens of times, each time in a new process and in a private view of the
    file system, which throws its writes away. Where the system refuses that view, it warns and runs in place.

    Args:
        target: A loader, a function or class that builds one, or its name as "file.py:name" or "module:name".
            Parameters named `seed` and `workers` are varied.
        batches: The most batches that are read of each epoch.
        epochs: How many epochs each run reads.
        timeout: The seconds that one run may take.
        writable: Paths that the target writes to, outside the working, home and temporary folders.
        in_place: Run on the real files, with no private view.

    Raises:
        UsageError: If a bound is not positive, or the target is missing, raises, hangs, yields nothing or yields
            a value that cannot be digested.

    Example:
        >>> from reprodata.audit import check
        >>> report = check(lambda: np.random.default_rng().permutation(20))
        >>> report.stable, [finding.cause for finding in report.findings]
        (False, ['unseeded'])
    """
    paths = [writable] if isinstance(writable, str | os.PathLike) else writable
    named = (os.fspath(path) for path in (target, *paths) if isinstance(path, str | os.PathLike))
    isolation = Isolation(tuple(named), in_place)
    if reason := isolation.refusal():
        warnings.warn(
            f"This system allows no private view of the files ({reason}). The audit builds the loader many times, "
            "and what it writes is real. Pass in_place=True to accept that.",
            stacklevel=2,
        )
        isolation = Isolation(in_place=True)
    return audit(target, batches, epochs, timeout, isolation)
