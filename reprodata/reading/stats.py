"""What `Reader.stats` returns."""

from collections import Counter

import attrs

from reprodata.execution.monitor import Monitor
from reprodata.scope.inner_loop import IN_USE

_KEEPS_UP = 0.1  # the share of its time that a loop may wait and still count as the slower side


@attrs.frozen
class Stats:
    """Where a reader's time has gone, over all its loops so far. `print` gives a table.

    Attributes:
        samples: How many samples the loops have received, in batches or alone.
        skipped: How many on_error="skip" has dropped.
        seconds: How long the loops have run.
        waited: How much of that they spent waiting for the reader.
        stages: The seconds in each source and stage, summed over the workers.
        workers: How many workers the latest loop had.
        inner_loop: "C" if the compiled loop is in use. Otherwise "Python", with the reason.
    """

    samples: int
    skipped: int
    seconds: float
    waited: float
    stages: dict[str, float]
    workers: int = 0
    inner_loop: str = IN_USE

    @property
    def bottleneck(self) -> str:
        """The slowest stage, "the training loop" if that hardly waits, or else "the reader's own overhead"."""
        if self.waited <= _KEEPS_UP * self.seconds:
            return "the training loop"
        if sum(self.stages.values()) < self.waited / 2:
            return "the reader's own overhead"
        return max(self.stages, key=self.stages.__getitem__)

    def _advice(self) -> list[str]:
        """One worker helps where the loop both waits and has work of its own, since the two can then overlap."""
        if self.workers or min(self.waited, self.seconds - self.waited) <= _KEEPS_UP * self.seconds:
            return []
        return [
            "With no workers the loop waits for each batch. One worker would load it during the step before."
        ]

    def __str__(self) -> str:
        busy, width = sum(self.stages.values()) or 1.0, max(map(len, ["stage", *self.stages]))
        rows = (f"{name:<{width}}  {time:9.3f}  {time / busy:5.0%}" for name, time in self.stages.items())
        return "\n".join(
            [
                f"{self.samples:,} samples and {self.skipped:,} skips in {self.seconds:.2f} s, "
                f"of which the loop waited {self.waited:.2f} s",
                f"{'stage':<{width}}    seconds  share",
                *rows,
                f"Inner loop: {self.inner_loop}",
                *self._advice(),
                f"Bottleneck: {self.bottleneck}",
            ]
        )


def stats_of(monitor: Monitor) -> Stats:
    """A copy of what the monitor has counted."""
    stages: dict[str, float] = {}
    batched = 0
    for names, profile in monitor.profiles.items():
        seconds, seen = profile.by_stage(), Counter[str]()
        batched += profile.samples
        for number, name in enumerate(names):
            seen[name] += 1
            name += f" #{seen[name]}" if seen[name] > 1 else ""
            stages[name] = stages.get(name, 0.0) + seconds[number]
    delivered, waited = monitor.deliveries()
    return Stats(batched or delivered, monitor.skipped, monitor.seconds(), waited, stages, monitor.workers)
