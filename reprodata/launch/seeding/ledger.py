"""The seed of each generator, and how many loops have begun since it was seeded.

A loader's draws never move the program's generators, so a generator's state does not show how many loops have passed.
The ledger keeps that count. Reading a state notes the seed and the count, and setting the state puts them back.

Nothing is reported from inside a scope, or for reprodata's own use of a generator.
"""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from reprodata.launch import frames
from reprodata.patching.callers import is_internal

Generator = str | int  # a global generator's word from keys.Stream, or the id of any other
SeedValue = int | str  # the digest of the state stands for a seed that is no integer
K = TypeVar("K")
V = TypeVar("V")

_NOTES = 10_000  # states that are known by their digests
_NOTES_BY_IDENTITY = 256  # and of those, the ones that are kept alive to be told from equal states


class Seeding(NamedTuple):
    """Where a generator stands."""

    seed: SeedValue | None = None  # None if the script has not seeded it
    loops: int = 0
    made: Mapping[str, int] = {}  # how many loaders each chain had made when it was seeded
    line: str = ""  # of the script, where it was seeded
    serial: int = 0  # when, on the ledger's clock


class Birth(NamedTuple):
    """When a generator other than a global one was made or last seeded."""

    serial: int = 0
    unseeded: bool = False


class _Note(NamedTuple):
    token: object
    generator: Generator
    seeding: Seeding | None


class GeneratorState(NamedTuple):
    """A generator's state as the script got or gave it."""

    token: object  # an object that passes unchanged from the getter to the setter
    values: Any  # what JSON can hold, but for arrays

    def digest(self) -> str:
        """Return what stands for the values. As a seed, this is a stored format."""
        text = json.dumps(self.values, default=lambda array: array.tolist(), sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]


def is_script() -> bool:
    """Return True if a generator that is used now is used by the script, on its own state."""
    return not frames.in_scope() and not is_internal.get()


class Ledger:
    """The seedings of one process. `made` tells how many loaders each chain has made so far."""

    def __init__(self, made: Callable[[], Mapping[str, int]]) -> None:
        self._made, self.tick = made, itertools.count(1).__next__
        self.births: dict[int, Birth] = {}
        self.restart()

    def restart(self) -> None:
        """Forget all seedings."""
        self.now: dict[Generator, Seeding] = {}  # a held generator has an entry once a loop has found it
        self.loops = 0  # in all
        self.notes: dict[tuple[Generator, str], Seeding] = {}
        self._by_identity: dict[int, _Note] = {}
        self._seeds_of_states: dict[str, int] = {}
        # Until a resumed script's first loop: the seedings that its set-up repeats, and what each puts back.
        self.resumed: dict[tuple[Generator, SeedValue], Seeding] = {}

    def is_unseeded(self, name: str) -> bool:
        """Return True if the script has not seeded this global generator."""
        return self.now.get(name, Seeding()).seed is None

    def born(self, generator: int, *, unseeded: bool) -> None:
        """A generator has been made, perhaps at the address of one that is gone."""
        self.births[generator] = Birth(self.tick(), unseeded)
        self.now.pop(generator, None)

    def seeded(
        self, generator: Generator, seed: SeedValue | None, state: GeneratorState | None = None
    ) -> None:
        """The script has seeded a generator, or with None asked for entropy. `state` is the result, if known."""
        if isinstance(generator, int):
            # Its seed is read from its state when a loop finds it.
            self.born(generator, unseeded=seed is None)
        elif seed is None:
            self.now.pop(generator, None)
        else:
            seed = self._seeds_of_states.get(seed, seed) if isinstance(seed, str) else seed
            fresh = Seeding(seed, 0, self._made(), frames.line(), self.tick())
            self.now[generator] = self.resumed.get((generator, seed), fresh)
            if state is not None and isinstance(seed, int):
                _put(self._seeds_of_states, state.digest(), seed, _NOTES)

    def got_state(self, generator: Generator, state: GeneratorState) -> None:
        """The script has read a generator's state."""
        if isinstance(generator, str):
            # An unseeded generator can be put back too. Its count starts where no earlier one has been.
            self.now.setdefault(generator, Seeding(None, self.loops))
        seeding = self.now.get(generator)
        _put(self._by_identity, id(state.token), _Note(state.token, generator, seeding), _NOTES_BY_IDENTITY)
        if seeding is not None:
            _put(self.notes, (generator, state.digest()), seeding, _NOTES)
        elif isinstance(generator, int) and generator in self.births:
            # It may be copied, and then has to draw as its copy does.
            self.births[generator] = self.births[generator]._replace(unseeded=False)

    def set_state(self, generator: Generator, state: GeneratorState) -> None:
        """The script has set a generator's state."""
        digest = state.digest()
        if (note := self._by_identity.get(id(state.token))) is not None:
            seeding = note.seeding if note.generator == generator else None
        else:
            seeding = self.notes.get((generator, digest))
        if seeding is None:
            self.seeded(generator, digest)
        else:
            self.now[generator] = seeding

    def begin_loop(self, held: Iterable[int]) -> dict[Generator, Seeding]:
        """Count a loop for the global generators and the `held` ones, and return where it found them."""
        self.loops += 1
        generators: list[Generator] = [each for each in self.now if isinstance(each, str)]
        found = {each: self.now[each] for each in itertools.chain(generators, held)}
        self.now |= {each: seeding._replace(loops=seeding.loops + 1) for each, seeding in found.items()}
        return found

    def take_back(self, found: Mapping[Generator, Seeding]) -> None:
        """Undo `begin_loop`, for the generators that have not been seeded since."""
        for generator, seeding in found.items():
            if self.now.get(generator) == seeding._replace(loops=seeding.loops + 1):
                self.now[generator] = seeding


def _put(latest: dict[K, V], key: K, value: V, most: int) -> None:
    """Make `key` the newest entry, and drop the oldest if there are too many."""
    latest.pop(key, None)
    latest[key] = value
    if len(latest) > most:
        del latest[next(iter(latest))]
