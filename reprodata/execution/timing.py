"""Find out where the time goes, at next to no cost.

Every job is timed as a whole, which takes two looks at the clock. Telling its stages apart takes two for each sample
and stage, so that is done for as many jobs as keep it under a hundredth of the time. Their proportions then stand
for the others.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, TypeVar

T = TypeVar("T")
Report = tuple[int, dict[int, float], dict[tuple[int, int], float]]  # the three fields of a Profile

# Over a hundred times what a switch costs, with the inner loop that a timed job goes without.
_PAUSE_PER_SWITCH = 600e-6
_START_UP = 20  # a stopwatch costs as much as this many switches


class Profile:
    """Seconds by node number, and how many samples have gone into batches."""

    def __init__(self) -> None:
        self.samples = 0
        self.totals: defaultdict[int, float] = defaultdict(
            float
        )  # of the jobs of each node, or the reads of a stream
        self.shares: defaultdict[tuple[int, int], float] = defaultdict(
            float
        )  # of some jobs, by their node and a stage

    def report(self) -> Report:
        """What has been counted. One goes with each reply, and built-in types are the quickest to pickle."""
        return self.samples, dict(self.totals), dict(self.shares)

    def add(self, report: Report) -> None:
        """Count a worker's time as ours."""
        samples, totals, shares = report
        self.samples += samples
        for node, seconds in totals.items():
            self.totals[node] += seconds
        for nodes, seconds in shares.items():
            self.shares[nodes] += seconds

    def by_stage(self) -> defaultdict[int, float]:
        """The totals, divided among the stages."""
        stages: defaultdict[int, float] = defaultdict(float)
        for top, total in list(self.totals.items()):
            shares = {
                stage: seconds
                for (node, stage), seconds in list(self.shares.items())
                if node == top and seconds
            }
            for stage, seconds in (shares or {top: 1.0}).items():
                stages[stage] += total * seconds / (sum(shares.values()) or 1.0)
        return stages


class Stopwatch:
    """Charges each moment of one job to the stage that is running."""

    def __init__(self, profile: Profile, top: int) -> None:
        self.shares, self.top, self.running = profile.shares, top, top
        self.since, self.switches = perf_counter(), 0
        self.last_timed: object = None

    def _switch(self, stage: int) -> int:
        now, stopped = perf_counter(), self.running
        self.shares[self.top, stopped] += now - self.since
        self.running, self.since, self.switches = stage, now, self.switches + 1
        return stopped

    def call(self, stage: int, function: Callable[..., T], *args: Any) -> T:
        """`function(*args)`, on the time of `stage`."""
        outer = self._switch(stage)
        try:
            return function(*args)
        finally:
            self._switch(outer)

    def each(self, stage: int, items: Iterator[T]) -> Iterator[T]:
        """`items`, each made on the time of `stage`. None of them is None."""
        if items is self.last_timed:  # a stage that only chose them has passed its input's on
            return items
        self.last_timed = timed = iter(lambda: self.call(stage, next, items, None), None)
        return timed

    def stop(self) -> float:
        """End the job, and say when another may be timed in this way."""
        self._switch(self.top)
        self.last_timed = None
        return self.since + (self.switches + _START_UP) * _PAUSE_PER_SWITCH
