"""Seed the global generators, and make unseeded ones derive from the run's seed.

Each is seeded when the program imports it, so the program's own seeding comes later and wins. The seeds depend on the
process's path (see children.py), and from the first loop on also on its rank.

The patches last as long as the process. Inside a scope they step aside, and the scope decides.
"""

import functools
import hashlib
import json
import random
from collections import Counter
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

from reprodata import registry
from reprodata.keys import Stream
from reprodata.launch import frames
from reprodata.launch.keys import Derived
from reprodata.launch.options import Options
from reprodata.launch.seeding import hooks
from reprodata.launch.seeding.children import Children
from reprodata.launch.seeding.ledger import Ledger
from reprodata.patching.callers import internally, seeking_entropy
from reprodata.patching.imports import when_imported

_PYTHON_BITS, _FRAMEWORK_BITS = 256, 31


class Defaults:
    """The seeds of what the script does not seed, in one process. `restart` sets them, and may be called again."""

    def __init__(self, options: Options, ledger: Ledger) -> None:
        self.options, self._ledger = options, ledger
        # Of the unseeded generators and children made so far, by origin.
        self.counts: Counter[str] = Counter()
        self._rank: tuple[object, ...] = ()
        self.framework_seed: int | None = None
        self._patch_python()
        hooks.watch_python(ledger)
        when_imported("numpy.random", self._patch_numpy)
        when_imported("numpy.random", functools.partial(hooks.watch_numpy, ledger))
        Children(lambda: self.options, self._next, self._enter_fork)

    def restart(self, options: Options) -> None:
        """Seed each global generator: now, or when it is imported."""
        self.options, self._rank = options, ()
        self.counts.clear()
        self._seed_python()
        when_imported("numpy.random", self._seed_numpy)
        for name in registry.NAMES:
            when_imported(name, self._seed_framework)

    def diverge_by_rank(self, rank: int, frameworks: Iterable[str] | None) -> None:
        """From now on, what nobody has seeded differs by rank. With no `frameworks`, no generator is moved."""
        self._rank = (Derived.RANK, rank)
        if frameworks is not None:
            if self._ledger.is_unseeded(Stream.PYTHON):
                self._seed_python()
            if self._ledger.is_unseeded(Stream.LEGACY):
                when_imported("numpy.random", self._seed_numpy)
            for name in frameworks:
                when_imported(name, functools.partial(self._seed_framework, by_rank=True))

    def derive(self, bits: int, *words: object) -> int:
        """The number below 2**bits that stands for `words` in this run and process. This is a stored format."""
        text = json.dumps([self.options.seed, self.options.process, *self._rank, *words])
        return int.from_bytes(hashlib.sha256(text.encode()).digest(), "little") % (1 << bits)

    def _seed_python(self) -> None:
        internally(random.seed, self.derive(_PYTHON_BITS, Derived.PYTHON))

    def _seed_numpy(self, module: ModuleType) -> None:
        internally(module.seed, self.derive(32, Derived.NUMPY))

    def _seed_framework(self, framework: ModuleType, *, by_rank: bool = False) -> None:
        from reprodata.scope.process_wide import states  # needs numpy, which the framework has imported

        seed = self.derive(_FRAMEWORK_BITS, Derived.FRAMEWORK)
        if not by_rank:
            self.framework_seed = seed
        internally(states.seed, framework.__name__, seed, self._ledger.is_unseeded if by_rank else None)

    def _next(self, *words: str) -> str:
        key = " ".join(words)
        self.counts[key] += 1
        return f"{key} {self.counts[key] - 1}"

    def _entropy(self, bits: int) -> int | None:
        caller = None if frames.in_scope() else seeking_entropy()
        return None if caller is None else self.derive(bits, self._next(Derived.UNSEEDED, *caller))

    def _patch_python(self) -> None:
        stock = random.Random.seed

        @functools.wraps(stock)
        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            stock(generator, self._entropy(_PYTHON_BITS) if a is None else a, version)

        random.Random.seed = seed  # type: ignore[method-assign, assignment]
        random.seed = random.seed.__self__.seed  # type: ignore[attr-defined]  # it was bound to the old method

    def _patch_numpy(self, module: ModuleType) -> None:
        stock: Callable[[int], int] = module.bit_generator.randbits

        def randbits(bits: int) -> int:
            derived = self._entropy(bits)
            return stock(bits) if derived is None else derived

        module.bit_generator.randbits = randbits

    def _enter_fork(self, process: str) -> None:
        """Python has just given `random` fresh entropy. numpy's state is copied, as it is under `python`."""
        self.options = self.options._replace(process=process)
        if not frames.in_scope():
            self._seed_python()
            self._ledger.seeded(Stream.PYTHON, None)
