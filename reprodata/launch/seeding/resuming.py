"""All that keys a run's later loops, and how it comes back from a position.

A resumed script runs its set-up again, before or after it loads its checkpoint, and so seeds its generators again. That
must not start their counts again, while a seeding in the training loop must. What the saved run did tells them apart:
a seed that its first loop found, and that no later loop found afresh, was the set-up's.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any, Final, NamedTuple

from reprodata.launch.loader import Loader, Loaders
from reprodata.launch.seeding.history import History, StreamKey
from reprodata.launch.seeding.ledger import Birth, Generator, Seeding, SeedValue
from reprodata.launch.seeding.seeds import Seeds

_SAVED_NOTES = 64


class _Field:
    """The words of a position's `seedings`."""

    PROCESS: Final = "process"
    NOW: Final = "now"
    NOTES: Final = "notes"
    HISTORIES: Final = "histories"
    UNSEEDED: Final = "unseeded"
    NEVER_BORROWED: Final = "never_borrowed"
    LOOPS: Final = "loops"
    FOUND: Final = "found"
    HELD: Final = "held"
    FIRSTS: Final = "firsts"


class _SavedHeld(NamedTuple):
    chain: str
    number: int
    name: str
    seed: SeedValue
    loops: int


def _to_json(seeding: Seeding) -> list[Any]:
    return [seeding.seed, seeding.loops, dict(seeding.made)]


class Memory:
    """What one session remembers of its loops."""

    def __init__(self, seeds: Seeds, loaders: Loaders) -> None:
        self.seeds, self.ledger, self.loaders = seeds, seeds.ledger, loaders
        self.process = ""  # the path of the process that saved, which a resumed one takes over
        self.histories: dict[SeedValue, History] = {}
        self.unseeded: dict[tuple[str, int], StreamKey] = {}  # by a global generator's name and count
        # For each seed that unseeded generators have borrowed: the generators that had their own all that time.
        self.never_borrowed: dict[SeedValue, list[str]] = {}
        self.firsts: dict[str, Any] = {}  # what a framework keeps of the first loop of some kind, as JSON
        # For each generator's name: the seeds that loops have found, and whether a later loop found each afresh.
        self._found: dict[str, dict[SeedValue | None, bool]] = {}
        self._holders: dict[int, tuple[Loader, str]] = {}  # the latest of each held generator
        self.loads, self.of_another_rank = 0, False
        self._saved_now: dict[str, Seeding] = {}  # until the first loop after a load has started
        self._saved_held: list[_SavedHeld] = []
        self._settled_at: int | None = 0

    def note_found(self, loader: Loader, name: str, seeding: Seeding) -> None:
        """A loop begins, and finds the generator with this name at `seeding`."""
        seeds = self._found.setdefault(name if name in self.ledger.now else f"{loader.name} {name}", {})
        seeds[seeding.seed] = seeds.get(seeding.seed, False) or (seeding.seed in seeds and not seeding.loops)
        self._saved_now = {}

    def see_held(self, loader: Loader, name: str, generator: int, handle: object, origin: SeedValue) -> None:
        """Give a generator that `loader` holds its entry in the ledger, if it has none."""
        if generator not in self._holders:
            weakref.finalize(handle, self._holders.pop, generator, None).atexit = False
        self._holders[generator] = loader, name
        if generator not in self.ledger.now:
            birth = self.ledger.births.get(generator, Birth())
            fresh = Seeding(origin, 0, self.loaders.made_so_far(), "", birth.serial)
            self.ledger.now[generator] = self._restored_held(loader, name, fresh) or fresh

    def _restored_held(self, loader: Loader, name: str, fresh: Seeding) -> Seeding | None:
        for saved in self._saved_held:
            if (saved.chain, saved.name) != (loader.origin.chain, name):
                continue
            if saved.number == loader.number:
                fits = saved.seed == fresh.seed or fresh.serial < loader.serial
            else:  # a new loader, perhaps over a dataset from the set-up
                is_revived = any(each.number == loader.number for each in self._saved_held)
                fits = saved.seed == fresh.seed and fresh.serial < (self._settled_at or 0) and not is_revived
            if fits:
                self._saved_held.remove(saved)
                return self._adopted(fresh._replace(seed=saved.seed, loops=saved.loops), fresh)
        return None

    def _adopted(self, saved: Seeding, own: Seeding) -> Seeding:
        """`saved`. If another rank saved it, this rank keeps its own seed and takes the loops."""
        if not self.of_another_rank or own.seed is None:
            return saved
        if saved.seed in self.histories and own.seed not in self.histories:
            self.histories[own.seed] = History.from_json(self.histories[saved.seed].to_json())
        return own._replace(loops=saved.loops)

    def to_json(self, present: dict[str, str]) -> dict[str, Any]:
        """Return it as a position file holds it. `present` has the digest of each global generator's state."""
        now = {name: each for name, each in self.ledger.now.items() if isinstance(name, str)}
        notes = {key: each for key, each in self.ledger.notes.items() if isinstance(key[0], str)}
        # A trainer may read the states after this, and save them in another file of its checkpoint.
        notes |= {(name, digest): now.get(name, Seeding()) for name, digest in present.items()}
        held = [
            _SavedHeld(loader.origin.chain, loader.number, name, seeding.seed, seeding.loops)
            for generator, (loader, name) in list(self._holders.items())
            if (seeding := self.ledger.now.get(generator)) and seeding.seed is not None
            if not self._found.get(f"{loader.name} {name}", {}).get(seeding.seed)
        ]
        return {
            _Field.PROCESS: self.process or self.seeds.process,
            _Field.NOW: {name: _to_json(each) for name, each in (now | self._saved_now).items()},
            _Field.NOTES: [[*key, *_to_json(each)] for key, each in list(notes.items())[-_SAVED_NOTES:]],
            _Field.HISTORIES: [[seed, history.to_json()] for seed, history in self.histories.items()],
            _Field.UNSEEDED: list(self.unseeded.items()),
            _Field.NEVER_BORROWED: list(self.never_borrowed.items()),
            _Field.LOOPS: self.ledger.loops,
            _Field.FOUND: {name: list(seeds.items()) for name, seeds in self._found.items()},
            _Field.HELD: held + self._saved_held,
            _Field.FIRSTS: dict(self.firsts),
        }

    def load(self, saved: dict[str, Any], *, of_another_rank: bool) -> None:
        """Go back to what `to_json` gave."""
        ledger = self.ledger
        self.loads, self.of_another_rank, self._settled_at = self.loads + 1, of_another_rank, None
        self.histories = {seed: History.from_json(each) for seed, each in saved[_Field.HISTORIES]}
        self._found = {name: dict(seeds) for name, seeds in saved[_Field.FOUND].items()}
        self.firsts, self._saved_held = (
            dict(saved[_Field.FIRSTS]),
            [_SavedHeld(*each) for each in saved[_Field.HELD]],
        )
        self._saved_now = {name: Seeding(*each) for name, each in saved[_Field.NOW].items()}
        for generator in list(self._holders):
            ledger.now.pop(generator, None)
        if of_another_rank:
            return
        self.process, ledger.loops = saved[_Field.PROCESS], saved[_Field.LOOPS]
        self.never_borrowed = dict(saved[_Field.NEVER_BORROWED])
        self.unseeded = {tuple(at): StreamKey.from_json(key) for at, key in saved[_Field.UNSEEDED]}
        ledger.now = {key: each for key, each in ledger.now.items() if isinstance(key, int)} | self._saved_now
        notes = {(name, digest): Seeding(*each) for name, digest, *each in saved[_Field.NOTES]}
        ledger.notes |= notes
        ledger.resumed = {}
        for name, seeding in self._saved_now.items():
            found = self._found.get(name, {})
            for seed in (*list(found)[:1], seeding.seed):
                if seed is not None and not found.get(seed):
                    ledger.resumed[name, seed] = seeding

    def settle(self) -> None:
        """A loop begins, so a resumed script's set-up is over."""
        if self._settled_at is not None:
            return
        self._settled_at, self.ledger.resumed = self.ledger.tick(), {}
        if self.of_another_rank:
            for name, saved in self._saved_now.items():
                own, found = self.ledger.now.get(name, Seeding()), self._found.get(name, {})
                if own.seed is not None:
                    self._saved_now[name] = self._adopted(saved, own)
                    if list(found.items())[:1] == [(saved.seed, False)]:
                        self.ledger.now[name] = self._saved_now[name]

    def go_on(self, found: Mapping[Generator, Seeding]) -> None:
        """A loop goes on from the middle of an epoch. It was counted when it began."""
        self.ledger.take_back(found)
        self.ledger.now |= self._saved_now  # type: ignore[arg-type]
        self._saved_now = {}
