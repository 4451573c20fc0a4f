"""The runs of one audit, and what is known about its target so far."""

import contextlib
import functools
import itertools
from collections.abc import Collection, Iterable
from typing import Any

import attrs

from reprodata.audit import compare
from reprodata.audit.job import Conditions, Difference, Event, Job, Needs, Run
from reprodata.audit.launcher import Launcher, RunError
from reprodata.audit.report import FIXES, Finding

_SUSPECTS = 12  # lines tried one by one


class Skip(Exception):
    """A check does not apply. The message says why."""


class Lab:
    def __init__(self, job: Job, launcher: Launcher) -> None:
        self._job, self._launcher = attrs.evolve(job, preload=launcher.loaded), launcher
        self._runs: dict[Conditions, Run | RunError] = {}
        self._folders = (job.folder / f"run-{number}" for number in itertools.count())
        self.values = job.folder
        self.base = self.run(watch=True)
        if not self.base.epochs[0]:
            raise RunError(
                "the target yields nothing. Check its paths and filters, and that it is not used up."
            )
        self.found: dict[str, Finding] = {}
        self.noise: set[str] = set()  # columns that differ although everything is pinned
        self.overwritten: set[str] = set()  # the part of that noise that a reused buffer explains
        self.unseeded: set[str] = set()  # columns that follow entropy or the clock

    @property
    def has_framework(self) -> bool:
        return bool(self._job.preload)

    def _job_for(self, conditions: Conditions) -> Job:
        return attrs.evolve(self._job, conditions=conditions, folder=next(self._folders))

    def prepare(self, **changes: Any) -> None:
        self._launcher.prepare(self._job_for(Conditions(**changes)))

    def run(self, **changes: Any) -> Run:
        conditions = Conditions(**changes)
        while conditions not in self._runs:
            try:
                result = self._launcher.run(self._job_for(conditions))
            except RunError as error:
                named = [
                    f"{key}={changes[key]}" for key in ("seed", "workers") if changes.get(key) is not None
                ]
                self._runs[conditions] = RunError(f"with {' and '.join(named)}, {error}") if named else error
            else:
                if isinstance(result, Needs):
                    preload = (*self._job.preload, result.module)
                    self._job = attrs.evolve(self._job, preload=preload, environ=result.environ)
                else:
                    self._runs[conditions] = result
        if isinstance(run := self._runs[conditions], RunError):
            raise run
        return run

    def attempt(self, **changes: Any) -> Run | None:
        """A run under conditions that the target need not support."""
        with contextlib.suppress(RunError):
            run = self.run(**changes)
            return run if any(run.epochs) else None
        return None

    @functools.cached_property
    def inline(self) -> dict[str, Any]:
        """The conditions under which the loader does the most in the process that the audit can see into."""
        if "workers" not in self.base.arguments:
            return {}
        return {"workers": 0 if self.attempt(workers=0, watch=True) else 1}

    @functools.cached_property
    def draws(self) -> list[Event]:
        """The draws made while reading, those on the user's lines first."""
        reading = [event for event in self.base.did("draw") if event.epoch is not None]
        return sorted(reading, key=lambda event: event.where is None)

    @functools.cached_property
    def nudged(self) -> Run:
        return (self.attempt(nudge="reading", epochs=1) if self.draws else None) or self.base

    @functools.cached_property
    def drawn(self) -> set[str]:
        """The columns that draws made while reading reach."""
        if "hidden draws" in self.base.traits:
            return set(compare.columns(self.base))
        return self.differing(self.base, self.nudged)

    @property
    def unstable(self) -> set[str]:
        return self.noise | self.unseeded

    def steady(self, run: Run) -> compare.Epochs:
        """After the audit cuts an epoch short, how far workers had read ahead is its doing."""
        ahead = run.did("start") or "mindspore" in run.traits
        return run.epochs[:1] if ahead and not run.complete else run.epochs

    def differing(self, one: Run, other: Run) -> set[str]:
        return compare.differing(self.steady(one), self.steady(other))

    def first(self, one: Run, other: Run, ignored: Collection[str]) -> Difference | None:
        return compare.first(self.steady(one), self.steady(other), self.values, ignored)

    def effect(
        self, ignored: Collection[str], reference: Run | None = None, **changes: Any
    ) -> Difference | None:
        """The first difference that a change of conditions makes outside the `ignored` columns."""
        reference, run = reference or self.base, self.run(**changes)
        if self.noise and self.first(reference, run, ignored):
            # Noise that seldom reaches a column may have been missed, so the difference has to repeat.
            ignored = {*ignored, *self.differing(run, self.run(**changes, repeat=True))}
        return self.first(reference, run, ignored)

    def blame(self, suspects: Iterable[Event], **changes: Any) -> Event | None:
        """The first suspect whose line alone makes the difference."""
        lines = list({event.where: event for event in suspects if event.where}.values())
        if len(lines) > 1:
            for event in lines[:_SUSPECTS]:
                if self.effect(self.noise, **changes, only=event.where):
                    return event
        return next(iter(lines), None)

    def require_stable_column(self, ignored: Collection[str]) -> None:
        if all(column in ignored for column in compare.columns(self.base)):
            raise Skip("every field differs from run to run already")


def finding(cause: str, detail: str, at: Difference, event: Event | None = None) -> Finding:
    where, thread = (event.where, event.thread) if event and event.where else (None, None)
    return Finding(
        cause, detail, at.epoch, at.step, at.field, at.element, at.values, where, thread, FIXES[cause]
    )


def seeding(draw: Event) -> Event:
    """The line that seeded a draw's generator, or else the draw's own."""
    return draw._replace(where=draw.origin or draw.where)
