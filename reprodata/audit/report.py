"""What an audit returns."""

from typing import Any, Literal

import attrs

FIXES = {
    "unseeded": "Give every generator a seed that comes from the run's seed, never from the clock or the "
    "pid. rd.wrap(reader, seed=...) seeds them all.",
    "shared-global": "Draw from a generator that only the loader uses, or make the global ones private with "
    "rd.wrap(reader, seed=...).",
    "worker-count": "Derive each sample's draws and place from (seed, epoch, index), never from the worker. "
    "rd.Pipeline(dataset).reader(seed=..., workers=...) does.",
    "duplicate-draws": "Give each sample its own stream, such as default_rng([seed, epoch, index]), and "
    "each worker its own share of the data.",
    "same-every-epoch": "Put the epoch into the seed, such as default_rng([seed, epoch]), and pass it on "
    "with set_epoch(). For a validation set, use rd.wrap(..., fixed_epoch=0).",
    "seed-ignored": "Pass the seed to every generator, and test it with `seed is None`, since 0 is a seed.",
    "hash-order": "Use sorted() on a set before its order matters, and hashlib in place of hash(). "
    "`reprodata scan` shows such lines.",
    "listing-order": "Put sorted() around the listing, or use rd.files().",
    "arrival-order": "Take results in the order of their inputs: imap, Executor.map, order=True, or "
    "rd.Pipeline(...).map(...) with workers.",
    "history": "Compute each sample from its index and epoch alone. Shuffle a copy, and keep no counter or "
    "cache of earlier samples.",
    "buffer-reuse": "Yield a new array each time, such as buffer.copy().",
    "source-mutated": "Copy the stored sample before changing it: `x = x * 2`, not `x *= 2`.",
}


@attrs.frozen
class Finding:
    """One cause, and the first place where it shows."""

    cause: str
    detail: str
    epoch: int
    step: int
    field: str | None
    element: tuple[int, ...] | None
    values: tuple[str, str] | None
    where: str | None
    thread: str | None
    fix: str


@attrs.frozen
class Check:
    """Whether one cause was looked for and found. `detail` says how, or why not."""

    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


@attrs.frozen
class Report:
    """What `check` returns: a finding for each cause that was found, and a check for each that is known."""

    findings: tuple[Finding, ...]
    checks: tuple[Check, ...]

    @property
    def stable(self) -> bool:
        """Whether nothing was found."""
        return not self.findings

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints."""
        return {
            "stable": self.stable,
            "findings": [attrs.asdict(finding) for finding in self.findings],
            "checks": [attrs.asdict(check) for check in self.checks],
        }
