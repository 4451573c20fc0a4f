"""What keyed a loader's latest loop. A position keeps this, so that the loop can go on."""

import dataclasses
from typing import Any

from reprodata.launch.seeding.history import StreamKey
from reprodata.launch.seeding.ledger import SeedValue

# Beside the generators' names in `Streams.keys`: what shuffles follow, and what nobody seeded.
SHUFFLE, UNSEEDED = "order", ""


@dataclasses.dataclass
class Streams:
    """The names of the fields are those in a position file."""

    epoch: int | None = None  # as the Reader counts
    keys: dict[str, StreamKey] = dataclasses.field(default_factory=dict)  # by the name of each generator
    epochs: set[int] = dataclasses.field(default_factory=set)  # of all its loops
    worker_seeds: dict[str, SeedValue] = dataclasses.field(default_factory=dict)  # from worker_init_fn
    sampler_epochs: list[int | None] = dataclasses.field(default_factory=list)  # when the loop began
    iterator_epoch: int = 0  # which epoch of its iterator the loop was, where one can have several
    iterator_goes_on: bool = False  # whether the next loop is expected on the same iterator

    def to_json(self) -> dict[str, Any]:
        """Return it as a position file holds it."""
        return vars(self) | {"epochs": sorted(self.epochs), "keys": dict(self.keys)}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Streams":
        """Return the streams that `to_json` was called on."""
        keys = {name: StreamKey.from_json(key) for name, key in saved["keys"].items()}
        own = {field.name: saved[field.name] for field in dataclasses.fields(cls)}
        own.update(keys=keys, epochs=set(saved["epochs"]))
        return cls(**own)
