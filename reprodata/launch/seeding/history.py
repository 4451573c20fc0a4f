"""Which loader's name and epoch key the streams of a generator that has a given seed and count of loops.

The first loop to find a generator there decides, and every later loop that finds one there replays it.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from reprodata.launch.seeding.ledger import SeedValue

# Beside the generators' names in `Streams.keys`: what shuffles follow, and what nobody seeded.
SHUFFLE, UNSEEDED = "order", ""


class StreamKey(NamedTuple):
    """What one generator's streams derive from in one loop, besides the seed of the run."""

    seed: tuple[SeedValue, ...]  # the arguments of `Seed.child`
    name: str
    epoch: int
    repeat: int = 0  # tells apart loops that would otherwise have one key

    @classmethod
    def from_json(cls, saved: list[Any]) -> "StreamKey":
        """Return the key that JSON has written as a list."""
        seed, *rest = saved
        return cls(tuple(seed), *rest)


class Epoch(NamedTuple):
    """The epoch of a loop, as its Reader counts."""

    number: int
    is_set: bool  # whether the script chose it with set_epoch
    passes: int = 1  # how many epochs the loop uses up


class _Loop(NamedTuple):
    name: str
    epoch: int
    repeat: int
    passes: int


@dataclasses.dataclass
class _Series:
    """Loops at even steps: of one loader epoch after epoch, or of each new loader of one chain."""

    count: int
    first: _Loop
    length: int = 1
    count_step: int = 0
    is_by_loader: bool = False

    def loop(self, place: int) -> tuple[int, _Loop]:
        """Return the count and the loop at this place."""
        first = self.first
        if self.is_by_loader:
            chain, _, number = first.name.rpartition("#")
            return self.count + place * self.count_step, first._replace(name=f"{chain}#{int(number) + place}")
        return self.count + place * self.count_step, first._replace(epoch=first.epoch + place * first.passes)

    def take(self, count: int, loop: _Loop) -> bool:
        """Add a loop, if it is the next."""
        longer = self
        if self.length == 1:
            longer = _Series(self.count, self.first, 1, count - self.count, loop.name != self.first.name)
        if longer.loop(self.length) != (count, loop):
            return False
        self.length, self.count_step, self.is_by_loader = (
            self.length + 1,
            longer.count_step,
            longer.is_by_loader,
        )
        return True


class History:
    """The loops under one seed. `made` tells how many loaders each chain had made when that seed was first given."""

    def __init__(self, made: Mapping[str, int]) -> None:
        self.made = made
        self._loops: dict[int, _Loop] = {}  # by the count that each found
        self._next_epoch: dict[str, int] = {}
        self._used: set[tuple[str, int]] = set()
        # The same loops, in a form whose size does not grow with the run. `_latest` goes by a loop's name.
        self._series: list[_Series] = []
        self._latest: dict[str, _Series] = {}

    def key_at(self, count: int, seed: tuple[SeedValue, ...], name: str, epoch: Epoch) -> StreamKey:
        """Return the key of a loop that is number `count` since the seeding."""
        if count not in self._loops:
            number = epoch.number if epoch.is_set else self._next_epoch.get(name, 0)
            repeat = count + 1 if (name, number) in self._used else 0
            self._add(count, _Loop(name, number, repeat, epoch.passes))
        return StreamKey(seed, *self._loops[count][:3])

    def _add(self, count: int, loop: _Loop) -> None:
        self._loops[count] = loop
        self._next_epoch[loop.name] = loop.epoch + loop.passes
        self._used.add((loop.name, loop.epoch))
        chain, _, number = loop.name.rpartition("#")
        before = f"{chain}#{int(number) - 1}" if number.isdecimal() else ""
        series = self._latest.get(loop.name) or self._latest.get(before)
        if series is None or not series.take(count, loop):
            self._series.append(series := _Series(count, loop))
        self._latest[loop.name] = series

    def to_json(self) -> list[Any]:
        """Return it as a position file holds it."""
        return [dict(self.made), [dataclasses.astuple(series) for series in self._series]]

    @classmethod
    def from_json(cls, saved: list[Any]) -> "History":
        """Return the history that `to_json` was called on."""
        made, all_series = saved
        history, expanded = (
            cls(made),
            (_Series(count, _Loop(*first), *rest) for count, first, *rest in all_series),
        )
        for count, loop in sorted(
            series.loop(place) for series in expanded for place in range(series.length)
        ):
            history._add(count, loop)
        return history


@dataclasses.dataclass
class Streams:
    """What keyed a loader's latest loop. A position file keeps these fields, so that the loop can go on."""

    epoch: int | None = None  # as the Reader counts
    keys: dict[str, StreamKey] = dataclasses.field(default_factory=dict)  # by the name of each generator
    epochs: set[int] = dataclasses.field(default_factory=set)  # of all its loops
    worker_seeds: dict[str, SeedValue] = dataclasses.field(default_factory=dict)  # from worker_init_fn
    sampler_epochs: list[int | None] = dataclasses.field(default_factory=list)  # when the loop began
    set_to: int | None = None  # the epoch, if the script named it with set_epoch
    total: int | None = None  # how many batches a whole pass has, if its sampler says
    iterator_epoch: int = 0  # which epoch of its iterator the loop was, where one can have several
    iterator_goes_on: bool = False  # whether the next loop is expected on the same iterator

    def to_json(self) -> dict[str, Any]:
        """Return it as a position file holds it."""
        starts = sorted(epoch for epoch in self.epochs if epoch - 1 not in self.epochs)
        stops = sorted(epoch + 1 for epoch in self.epochs if epoch + 1 not in self.epochs)
        return vars(self) | {"epochs": list(zip(starts, stops, strict=True)), "keys": dict(self.keys)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Streams":
        """Return the streams that `to_json` was called on."""
        keys = {name: StreamKey.from_json(key) for name, key in saved["keys"].items()}
        own = {field.name: saved[field.name] for field in dataclasses.fields(cls) if field.name in saved}
        own.update(keys=keys, epochs={epoch for span in saved["epochs"] for epoch in range(*span)})
        return cls(**own)
