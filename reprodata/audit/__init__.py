"""Run a loader under changing conditions and name what makes it differ.

One run of the target under one set of conditions is a trial. `engine` goes through the `checks`, which ask `trials`
for the trials that they need and `compare` them. The `runner` has a `supervisor` start a process for each trial.
There `probe` fits its instruments and reads the loader. `messages` has all that crosses between the two sides.
`script` does the same for a whole training script.
"""

from reprodata.audit.engine import BATCHES, EPOCHS, TIMEOUT, audit
from reprodata.audit.report import Report

__all__ = ["check"]


def check(
    target: object, *, batches: int = BATCHES, epochs: int = EPOCHS, timeout: float = TIMEOUT
) -> Report:
    """Say whether a loader is reproducible, where it first differs and why.

    The target is built and read some dozens of times, each time in a new process.

    Args:
        target: A loader, a function or class that builds one, or its name as "file.py:name" or "module:name".
            Parameters named `seed` and `workers` are varied.
        batches: The most batches that are read of each epoch.
        epochs: How many epochs each run reads.
        timeout: The seconds that one run may take.

    Raises:
        UsageError: If a bound is not positive, or the target is missing, raises, hangs, yields nothing or yields
            a value that cannot be digested.

    Example:
        >>> from reprodata.audit import check
        >>> report = check(lambda: np.random.default_rng().permutation(20))
        >>> report.stable, [finding.cause for finding in report.findings]
        (False, ['unseeded'])
    """
    return audit(target, batches, epochs, timeout)
