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


class History:
    """The loops under one seed. `made` tells how many loaders each chain had made when that seed was first given."""

    def __init__(self, made: Mapping[str, int]) -> None:
        self.made = made
        self._loops: dict[int, _Loop] = {}  # by the count that each found
        self._next_epoch: dict[str, int] = {}
        self._used: set[tuple[str, int]] = set()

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

    def to_json(self) -> list[Any]:
        """Return it as a position file holds it."""
        return [dict(self.made), [[count, *loop] for count, loop in self._loops.items()]]

    @classmethod
    def from_json(cls, saved: list[Any]) -> "History":
        """Return the history that `to_json` was called on."""
        made, loops = saved
        history = cls(made)
        for count, *loop in loops:
            history._add(count, _Loop(*loop))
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
        return vars(self) | {"epochs": sorted(self.epochs), "keys": dict(self.keys)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Streams":
        """Return the streams that `to_json` was called on."""
        keys = {name: StreamKey.from_json(key) for name, key in saved["keys"].items()}
        own = {field.name: saved[field.name] for field in dataclasses.fields(cls) if field.name in saved}
        own.update(keys=keys, epochs=set(saved["epochs"]))
        return cls(**own)
