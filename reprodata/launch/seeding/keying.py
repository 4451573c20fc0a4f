"""Work out the keys of one loop from where it finds each generator.

A loop takes two steps. `find` is called by `iter()`, and notes each generator's seed and count. `start` is called for
the first batch, when the epoch is known, and gives each generator its `StreamKey`. `table` lists those for a Reader.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from reprodata.errors import warn
from reprodata.execution import epoch_calls
from reprodata.keys import Stream
from reprodata.launch import frames
from reprodata.launch.keys import Derived
from reprodata.launch.loader import Loader, Loaders
from reprodata.launch.seeding.history import SHUFFLE, UNSEEDED, Epoch, History, StreamKey
from reprodata.launch.seeding.ledger import Generator, Seeding, SeedValue
from reprodata.launch.seeding.resuming import Memory
from reprodata.launch.seeding.seeds import Seeds
from reprodata.pipeline.node import Node
from reprodata.pipeline.order import Shuffle
from reprodata.pipeline.sources.nodes import length_of
from reprodata.pipeline.sources.samplers import Sampler
from reprodata.pipeline.stages import Map
from reprodata.reading.reader import Reader, head_of
from reprodata.scope import held, twins
from reprodata.scope.loop_keys import ORDER, OTHERS, Key, LoopKeys
from reprodata.seed import Seed, tag
from reprodata.topology import Topology

# The name of a DataLoader's `generator`.
_OWN_GENERATOR = f"{Stream.HELD} generator"
_KEPT_HEADS = 16


class Held(NamedTuple):
    """A generator that a loader's code holds, and that the script has seeded."""

    name: str  # for the place where it was found
    label: bytes  # by which a stage asks for its key
    maps: list[bytes]  # the labels of the maps that hold it


class Found(NamedTuple):
    """Where a loop found the generators."""

    seedings: dict[Generator, Seeding]
    held: dict[int, Held]
    borrowed: tuple[SeedValue, ...]  # the seed of what nobody seeded
    nodes: Sequence[Node]
    loads: int  # how many positions had been loaded

    def named(self) -> dict[str, Seeding]:
        """Return the seeded generators, by their names."""
        return {
            self.held[generator].name if isinstance(generator, int) else generator: seeding
            for generator, seeding in self.seedings.items()
            if seeding.seed is not None
        }


class Keying:
    """Keys the loops of one session."""

    def __init__(self, seeds: Seeds, loaders: Loaders) -> None:
        self.seeds, self.ledger, self.loaders = seeds, seeds.ledger, loaders
        self.memory = Memory(seeds, loaders)
        self._heads: dict[object, _Heads] = {}

    def epoch(
        self, loader: Loader, get_reader: Callable[[], Reader], batches: Callable[[], Iterable[Any]]
    ) -> Callable[[], Iterable[Any]]:
        """Call this in `iter()`, for a loader with one source. Return `batches`, keyed by the script's seeds."""
        if not loader.follows_script or not loader.covered or frames.in_reader():
            return batches
        found = self.find(loader, list(get_reader().spec.root.walk()))

        def keyed() -> Iterable[Any]:
            reader = get_reader()
            if (restore := loader.restore_sampler) is not None:
                loader.restore_sampler = None
                restore(reader, LoopKeys({reader.head: self.table(loader, found, shuffled=False)}))
            start = reader.next_start()
            epoch = Epoch(start.position.epoch, reader.tracker.cursor.by_set_epoch)
            now = self.start(loader, found, epoch, inside=start.position.batches > 0)
            if reader.spec.resumes_samplers and not start.omitted.batches:
                loader.streams.total = length_of(reader)
            reader.tracker.keys = None if now is None else self._loop_keys(loader, now, reader)
            return batches()

        return keyed

    def _loop_keys(self, loader: Loader, found: Found, reader: Reader) -> LoopKeys:
        shuffled = any(isinstance(node, Shuffle) for node in found.nodes)
        if shuffled:
            loader.note_order(found.named().get(loader.lead, Seeding()).line)

        head = reader.head

        def loop_keys() -> LoopKeys:
            return LoopKeys({head: self.table(loader, found, shuffled=shuffled)})

        streams = loader.streams
        lead = streams.keys.get(loader.lead, streams.keys[UNSEEDED])
        keys = loop_keys()._replace(worker_seed=self.seed_of(lead).child(*lead[1:]).integer(31))
        if not shuffled and reader.spec.root.indexed and loader.has_worker_init:
            reader.tracker.after_worker_init = functools.partial(_follow_worker_init, loader, loop_keys)
        return keys

    def find(self, loader: Loader, nodes: Sequence[Node]) -> Found:
        """Count a loop over the code of `nodes`, and note where it finds each generator."""
        self.memory.settle()
        generators = dict(self._held(loader, nodes))
        loader.lead = loader.default_lead
        if (own := loader.own_generator()) is not None:
            loader.lead, generators[id(own.generator)] = (
                _OWN_GENERATOR,
                Held(_OWN_GENERATOR, tag(_OWN_GENERATOR), []),
            )
            self.memory.see_held(loader, _OWN_GENERATOR, id(own.generator), own.generator, own.seed)
        seedings = self.ledger.begin_loop(generators)
        lead = seedings.get(loader.lead if own is None else id(own.generator), Seeding()).seed
        borrowed = self._unseeded() if lead is None else (Derived.SCRIPT, lead)
        return Found(seedings, generators, borrowed, nodes, self.memory.loads)

    def _unseeded(self) -> tuple[SeedValue, ...]:
        seeds, topology = self.seeds.of_script(), Topology.from_env()
        process = self.memory.process or self.seeds.process
        if self.seeds.raced:
            warn(
                "A shell runs this unseeded script twice at once, so timing decides which run gets which seed. Give "
                "each its own `reprodata run --seed N`, or seed the script."
            )
        seed: tuple[SeedValue, ...] = (Derived.SCRIPT, *seeds) if seeds else ()
        if topology.process_count > 1:
            seed += (Derived.RANK, topology.process_rank)
        return (*seed, Derived.PROCESS, process) if process else seed

    def _held(self, loader: Loader, nodes: Sequence[Node]) -> Iterator[tuple[int, Held]]:
        seen: dict[int, Held] = {}
        for node in nodes:
            labels, handles = held.adopt(code) if (code := node.user_code()) is not None else ({}, ())
            for handle in handles:
                generator = id(handle if isinstance(handle, random.Random) else handle.bits)  # type: ignore[attr-defined]
                birth, origin = self.ledger.births.get(generator), twins.origin_of(handle)
                if origin is None or (birth is not None and birth.unseeded):
                    continue
                if generator not in seen:
                    place = xxh3_64_hexdigest(node.label + labels[id(handle)])
                    name = f"{Stream.HELD} {place} {sum(place in each.name for each in seen.values())}"
                    seen[generator] = Held(name, tag(Stream.HELD, origin), [])
                    self.memory.see_held(loader, name, generator, handle, origin.hex())
                    yield generator, seen[generator]
                if isinstance(node, Map):
                    seen[generator].maps.append(node.label)

    def start(self, loader: Loader, found: Found, epoch: Epoch, *, inside: bool) -> Found | None:
        """Put the keys of a loop that begins into `loader.streams`. `inside` says that it begins in mid-epoch.

        Returns where the loop found the generators, or None if it has to be keyed by its Reader alone.
        """
        loader.is_being_keyed = True
        now = self._start(loader, found, epoch, inside=inside)
        if loader.given_keys is not None:
            loader.streams.keys, loader.given_keys = loader.given_keys, None
        loader.is_being_keyed = False
        return now

    def _start(self, loader: Loader, found: Found, epoch: Epoch, *, inside: bool) -> Found | None:
        if found.loads != self.memory.loads:
            self.ledger.take_back(found.seedings)
            found = self.find(loader, found.nodes)
        streams, resumed, loader.resumed = loader.streams, loader.resumed, None
        until = -1 if loader.repeats_until is None else loader.repeats_until
        loader.repeats_until = until if epoch.number < until else None
        goes_on = (inside and streams.epoch == epoch.number) or (epoch.number <= until and bool(streams.keys))
        samplers = [node.source for node in found.nodes if isinstance(node, Sampler)]
        if resumed is not None:
            epoch_calls.restore_epochs(samplers, resumed.sampler_epochs(inside=goes_on), epoch.number)
        if goes_on:
            self.memory.go_on(found.seedings)
            streams.keys = self._with_own_seeds(streams.keys, found, loader) if resumed else streams.keys
            return found
        # An epoch that was loaded with no keys is known only by its number.
        unkeyed = resumed is not None and resumed.streams is None
        epoch = epoch._replace(is_set=epoch.is_set or unkeyed or inside)
        loader.previous_keys, streams.keys = streams.keys, self._keys(loader, found, epoch)
        streams.epoch, streams.sampler_epochs = epoch.number, epoch_calls.epochs_of(samplers)
        streams.epochs.add(epoch.number)
        streams.set_to = epoch.number if epoch.is_set else None
        if unkeyed and inside:
            streams.keys = {}
        return found if streams.keys else None

    def _keys(self, loader: Loader, found: Found, epoch: Epoch) -> dict[str, StreamKey]:
        never_borrowed = self.memory.never_borrowed
        repeat = loader.loops if epoch.number in loader.streams.epochs else 0
        keys = {UNSEEDED: StreamKey(found.borrowed, loader.name_since({}), epoch.number, repeat)}
        for generator, seeding in found.seedings.items():
            if seeding.seed is None:
                keys[str(generator)] = self.memory.unseeded.setdefault(
                    (str(generator), seeding.loops), keys[UNSEEDED]
                )
        for name, seeding in sorted(found.named().items(), key=lambda pair: pair[1].serial):
            assert seeding.seed is not None
            self.memory.note_found(loader, name, seeding)
            history = self.memory.histories.setdefault(seeding.seed, History(seeding.made))
            keys[name] = history.key_at(
                seeding.loops, (Derived.SCRIPT, seeding.seed), loader.name_since(history.made), epoch
            )
            if name in found.seedings and name not in never_borrowed.get(seeding.seed, [name]):
                # It borrowed this seed before it was given it, and must not draw the same again.
                keys[name] = keys[name]._replace(repeat=-1 - keys[name].repeat)
        if found.borrowed[:-1] == (Derived.SCRIPT,):
            before = never_borrowed.get(found.borrowed[-1], found.named())
            never_borrowed[found.borrowed[-1]] = [
                name for name in before if name in found.seedings and name in found.named()
            ]
        return keys | {SHUFFLE: keys.get(loader.lead, keys[UNSEEDED])}

    def _with_own_seeds(
        self, keys: dict[str, StreamKey], found: Found, loader: Loader
    ) -> dict[str, StreamKey]:
        """The keys that another rank saved, with the seeds that this one has."""
        if not self.memory.of_another_rank:
            return keys
        seeds: dict[str, tuple[Any, ...]] = {
            name: (Derived.SCRIPT, seeding.seed) for name, seeding in found.named().items()
        }
        seeds[SHUFFLE] = seeds.get(loader.lead, found.borrowed)
        return {name: key._replace(seed=seeds.get(name, found.borrowed)) for name, key in keys.items()}

    def seed_of(self, key: StreamKey) -> Seed:
        """Return the seed that a key's streams derive from."""
        return self.seeds.of_run().child(*key.seed)

    def key(self, key: StreamKey, epoch: int) -> Key:
        """Return `key` for a Reader that is at `epoch`."""
        repeat = tag(Derived.REPEAT, key.repeat) if key.repeat else b""
        return Key(head_of(self.seed_of(key), key.name) + repeat, key.epoch - epoch)

    def table(self, loader: Loader, found: Found, *, shuffled: bool) -> dict[bytes, Key]:
        """Return the keys of the loop that has started, by the labels that stages ask for."""
        keys, epoch, named = loader.streams.keys, loader.streams.epoch or 0, found.named()
        order = self.key(keys[SHUFFLE], epoch)

        def loop_keys(name: str) -> Key:
            key = self.key(keys[name], epoch)
            # Draws go by a sample's index here, and by its place under `python`. There a new order gives new draws.
            if shuffled and key != order:
                key = key._replace(head=key.head + tag(Derived.ORDER, order.head, order.shift - key.shift))
            return key._replace(nested=self._nested(loader, keys[name], named.get(name)))

        table = {OTHERS: loop_keys(UNSEEDED), ORDER: order._replace(nested=loop_keys(SHUFFLE).nested)}
        is_global = (
            name for name in keys if name not in (UNSEEDED, SHUFFLE) and not name.startswith(Stream.HELD)
        )
        table |= {tag(name): loop_keys(name) for name in is_global}
        for name, label, maps in found.held.values():
            if name in keys:
                # Equal generators draw alike, whatever their attributes and their maps are called.
                renamed = {each: tag(Stream.HELD, number) for number, each in enumerate(maps)}
                renamed |= table[label].renamed if label in table else {label: tag(Stream.HELD)}
                table[label] = loop_keys(name)._replace(renamed=renamed)
        return table

    def _nested(self, outer: Loader, key: StreamKey, seeding: Seeding | None) -> Mapping[bytes, bytes]:
        """A loader that runs inside `outer` takes this seed, and its name counted from the seeding."""
        made = newer = None
        if seeding is not None and seeding.seed in self.memory.histories:
            made = self.memory.histories[seeding.seed].made
            # A replay may have made all its loaders anew.
            newer = seeding.made if key.name != outer.name_since(made) else None
        if len(self._heads) > _KEPT_HEADS:
            self._heads.clear()
        known = self._heads.setdefault(
            (key.seed, id(made), id(newer)), _Heads(self.seed_of(key), made, newer)
        )
        return known.of(self.loaders)


class _Heads:
    """The heads that nested loaders take under one seed. A program may have thousands, so each is worked out once."""

    def __init__(self, seed: Seed, made: Mapping[str, int] | None, newer: Mapping[str, int] | None) -> None:
        self._seed, self._made, self._newer = seed, made, newer
        self._heads: dict[bytes, bytes] = {}
        self._seen = self._limit = 0

    def of(self, loaders: Loaders) -> Mapping[bytes, bytes]:
        new, self._seen = loaders.all[self._seen :], len(loaders.all)
        if len(self._heads) >= self._limit:
            # Start again without those that are gone.
            new, self._heads = loaders.living(), {}
            self._limit = 2 * len(new) + _KEPT_HEADS
        for loader in new:
            if loader.can_nest:
                is_new = self._newer is not None and loader.number >= self._newer.get(loader.origin.chain, 0)
                made = self._newer if is_new else self._made
                self._heads[loader.head()] = head_of(self._seed, loader.name_since(made or {}))
        return self._heads


def _follow_worker_init(
    loader: Loader, loop_keys: Callable[[], LoopKeys], seeds: dict[str, SeedValue]
) -> LoopKeys | None:
    """Replay the previous loop for each generator that worker_init_fn has seeded as it did then."""
    streams, previous = loader.streams, loader.previous_keys
    same = [name for name, seed in seeds.items() if streams.worker_seeds.get(name) == seed and previous]
    streams.worker_seeds, loader.previous_keys = seeds, {}
    streams.keys |= {name: previous.get(name, previous[UNSEEDED]) for name in same}
    return loop_keys() if same else None
