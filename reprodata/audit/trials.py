"""The trials of one audit, and what they have shown of its target so far."""

import contextlib
import functools
import itertools
from collections.abc import Collection, Iterable

from attrs import evolve

from reprodata.audit import compare
from reprodata.audit.messages import Conditions, Difference, Event, Preload, TrialResult, TrialSpec
from reprodata.audit.report import Finding
from reprodata.audit.runner import TrialError, TrialRunner
from reprodata.registry import WITH_TENSORS


class Skip(Exception):
    """A check does not apply. The message says why."""


class Trials:
    """Runs the trials that the checks ask for, each set of conditions once, and keeps what they have shown.

    `base` is the trial in which everything is pinned. A column is one field, followed through all batches.
    """

    def __init__(self, spec: TrialSpec, runner: TrialRunner) -> None:
        self._spec, self._runner = evolve(spec, preload=runner.loaded), runner
        self._results: dict[Conditions, TrialResult | TrialError] = {}
        self._folders = (spec.folder / f"trial-{number}" for number in itertools.count())
        self.values = spec.folder
        self.base = self.run(Conditions(watch=True))
        if not self.base.epochs[0]:
            raise TrialError(
                "the target yields nothing. Check its paths and filters, and that it is not used up."
            )
        self.found: dict[str, Finding] = {}
        # Columns that differ although everything is pinned.
        self.noise: set[str] = set()
        # The columns of `noise` that a reused buffer explains.
        self.overwritten: set[str] = set()
        # Columns that follow entropy or the clock.
        self.unseeded: set[str] = set()

    @property
    def has_framework(self) -> bool:
        return any(each.module in WITH_TENSORS for each in self._spec.preload)

    @property
    def offers_shortcuts(self) -> bool:
        """Whether the advice should recommend reprodata's own loaders."""
        return not self.base.traits.reprodata

    def _spec_for(self, conditions: Conditions) -> TrialSpec:
        return evolve(self._spec, conditions=conditions, folder=next(self._folders))

    def prepare(self, conditions: Conditions) -> None:
        """Have the imports for a later trial done in the background."""
        self._runner.prepare(self._spec_for(conditions))

    def run(self, conditions: Conditions) -> TrialResult:
        """Return the trial under `conditions`. Raise a TrialError if the target fails under them."""
        while conditions not in self._results:
            try:
                outcome = self._runner.run(self._spec_for(conditions))
            except TrialError as error:
                varied = {"seed": conditions.seed, "workers": conditions.workers}
                named = " and ".join(f"{name}={value}" for name, value in varied.items() if value is not None)
                self._results[conditions] = TrialError(f"with {named}, {error}") if named else error
            else:
                if isinstance(outcome, Preload):
                    target = outcome.script or self._spec.target
                    self._spec = evolve(self._spec, preload=outcome.imports, target=target)
                else:
                    self._results[conditions] = outcome
        if isinstance(result := self._results[conditions], TrialError):
            raise result
        return result

    def attempt(self, conditions: Conditions) -> TrialResult | None:
        """Return the trial under conditions that the target need not support, or None if it fails or is empty."""
        with contextlib.suppress(TrialError):
            result = self.run(conditions)
            return result if any(result.epochs) else None
        return None

    @functools.cached_property
    def inline(self) -> Conditions:
        """The conditions with the fewest workers, under which the instruments see most of the loader's work."""
        if "workers" not in self.base.arguments:
            return Conditions()
        return Conditions(workers=0 if self.attempt(Conditions(workers=0, watch=True)) else 1)

    @property
    def watched(self) -> TrialResult:
        """The trial under `inline` that logs all it can."""
        return self.run(evolve(self.inline, watch=True))

    @property
    def inline_noise(self) -> set[str]:
        """The columns that differ between trials under `inline`. With no other thread, timing cannot cause that."""
        if not self.noise or self.watched.did("start") or self.base.traits.graph:
            return self.noise
        return self.differing(self.watched, self.run(evolve(self.inline, process=1)))

    @functools.cached_property
    def draws(self) -> list[Event]:
        """The draws made while reading, those on the user's lines first."""
        reading = [event for event in self.base.did("draw") if event.epoch is not None]
        return sorted(reading, key=lambda event: event.where is None)

    @functools.cached_property
    def nudged(self) -> TrialResult:
        """A trial in which each draw that is made while reading gets other numbers."""
        return (self.attempt(Conditions(nudge="reading", epochs=1)) if self.draws else None) or self.base

    @functools.cached_property
    def drawn(self) -> set[str]:
        """The columns whose values depend on draws made while reading."""
        if self.base.traits.hidden_draws:
            return set(compare.columns(self.base))
        return self.differing(self.base, self.nudged)

    @property
    def unstable(self) -> set[str]:
        """The columns that differ between any two real runs."""
        return self.noise | self.unseeded

    def comparable_epochs(self, result: TrialResult) -> compare.Epochs:
        """Return the epochs to compare.

        When the audit cuts an epoch short, later ones depend on how far the workers had read ahead, and are left out.
        """
        ahead = result.did("start") or result.traits.graph
        return result.epochs[:1] if ahead and not result.complete else result.epochs

    def differing(self, one: TrialResult, other: TrialResult) -> set[str]:
        """Return the columns in which two trials differ."""
        return compare.differing(self.comparable_epochs(one), self.comparable_epochs(other))

    def first(self, one: TrialResult, other: TrialResult, ignored: Collection[str]) -> Difference | None:
        """Return where two trials first differ, outside the `ignored` columns."""
        return compare.first(self.comparable_epochs(one), self.comparable_epochs(other), self.values, ignored)

    def effect(
        self, conditions: Conditions, ignored: Collection[str], reference: TrialResult | None = None
    ) -> Difference | None:
        """Return the first difference that `conditions` make outside the `ignored` columns."""
        reference, result = reference or self.base, self.run(conditions)
        if self.noise and self.first(reference, result, ignored):
            # Noise that seldom reaches a column may have been missed, so the difference has to repeat.
            ignored = {*ignored, *self.differing(result, self.run(evolve(conditions, repeat=True)))}
        return self.first(reference, result, ignored)

    def blame(
        self, suspects: Iterable[Event], conditions: Conditions, reference: TrialResult | None = None
    ) -> Event | None:
        """Bisect for the first suspect whose line makes a difference under `conditions`. Return None if none does."""
        events = {event.where: event for event in suspects if event.where}
        lines = tuple(events)

        def matters(only: tuple[str, ...]) -> bool:
            return self.effect(evolve(conditions, only=only), self.noise, reference) is not None

        with contextlib.suppress(TrialError):
            while len(lines) > 1:
                half = len(lines) // 2
                lines = lines[:half] if matters(lines[:half]) else lines[half:]
            return events[lines[0]] if lines and matters(lines) else None
        return None

    def require_stable_column(self, ignored: Collection[str]) -> None:
        """Skip the check if it would have no column left to judge."""
        if all(column in ignored for column in compare.columns(self.base)):
            raise Skip("every field differs from run to run already")


def finding(cause: str, detail: str, at: Difference, event: Event | None = None) -> Finding:
    """Build a finding that first shows `at` a position and blames the line of `event`. Its fix is added later."""
    where, thread = (event.where, event.thread) if event and event.where else (None, None)
    return Finding(cause, detail, at.epoch, at.step, at.field, at.element, at.values, where, thread, fix="")


def at_seeding_line(draw: Event) -> Event:
    """Return the draw's event, moved to the line that seeded its generator if that is known."""
    return draw._replace(where=draw.origin or draw.where)
