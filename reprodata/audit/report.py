"""What an audit returns."""

from typing import Any, Literal

import attrs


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
    # The cause of the finding that this one follows from.
    symptom_of: str | None = None


@attrs.frozen
class Check:
    """The status of the search for one cause. `detail` says how it was done, or why it was not."""

    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str


@attrs.frozen
class Report:
    """What `check` returns: the findings, root causes first, and a check for each cause that is known."""

    findings: tuple[Finding, ...]
    checks: tuple[Check, ...]

    @property
    def stable(self) -> bool:
        """True if nothing was found."""
        return not self.findings

    def to_dict(self) -> dict[str, Any]:
        """Return what `--format json` prints."""
        return {
            "stable": self.stable,
            "findings": [attrs.asdict(finding) for finding in self.findings],
            "checks": [attrs.asdict(check) for check in self.checks],
        }


@attrs.frozen
class Cure:
    """How a script fared under `reprodata run`. `cured` is None if that was not tried, or cannot tell."""

    cured: bool | None
    detail: str
    not_covered: tuple[str, ...] = ()


@attrs.frozen
class ScriptReport(Report):
    """The report on a script. `stopped` says how far each of its `runs` went."""

    cure: Cure
    runs: int
    stopped: str

    @property
    def differs_in(self) -> list[str]:
        """Which of "data", "weights" and "computation" have a finding."""
        areas = (each.cause if each.cause in ("weights", "computation") else "data" for each in self.findings)
        return list(dict.fromkeys(areas))

    def to_dict(self) -> dict[str, Any]:
        own = {"differs_in": self.differs_in, "reprodata_run": attrs.asdict(self.cure)}
        return {**super().to_dict(), **own, "runs": self.runs, "stopped": self.stopped}
