"""Seed the global generators, and make unseeded ones derive from the run's seed.

Each is seeded when the program imports it, so the program's own seeding comes later and wins. A child that
multiprocessing or a fork starts has a path of its own, so that siblings do not draw alike. Any other process, a rank
for one, starts as the first did: ranks have to agree on what they draw while they build the dataset.

The patches last as long as the process. Inside a scope they step aside, and the scope decides.
"""

import functools
import hashlib
import json
import os
import random
from collections import Counter
from collections.abc import Callable
from types import ModuleType
from typing import Any

from reprodata.callers import seeking_entropy
from reprodata.frameworks import tables
from reprodata.frameworks.imports import when_imported
from reprodata.launch import frames
from reprodata.launch.options import VARIABLE, Options
from reprodata.launch.words import Derived

_PYTHON_BITS, _FRAMEWORK_BITS = 256, 31


class Seeds:
    """The seeds of one process. `restart` sets them, and may be called again."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.counts: Counter[str] = (
            Counter()
        )  # of the unseeded generators and children made so far, by origin
        self._forking = ""  # the path of the fork that is being made
        self._patch_python()
        when_imported("numpy.random", self._patch_numpy)
        when_imported("multiprocessing.process", self._patch_processes)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before_fork, after_in_child=self._enter_fork)

    def restart(self, options: Options) -> None:
        """Seed each global generator: now, or when it is imported."""
        self.options = options
        self.counts.clear()
        random.seed(self.derive(_PYTHON_BITS, Derived.PYTHON))
        when_imported("numpy.random", lambda module: module.seed(self.derive(32, Derived.NUMPY)))
        for name in tables.NAMES:
            when_imported(name, self._seed_framework)

    def derive(self, bits: int, *words: object) -> int:
        """The number below 2**bits that stands for `words` in this run and process. This is a stored format."""
        text = json.dumps([self.options.seed, self.options.process, *words])
        return int.from_bytes(hashlib.sha256(text.encode()).digest(), "little") % (1 << bits)

    def _seed_framework(self, framework: ModuleType) -> None:
        from reprodata.frameworks import states  # needs numpy, which the framework has imported

        states.seed(framework.__name__, self.derive(_FRAMEWORK_BITS, Derived.FRAMEWORK))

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

    def _child(self, kind: str) -> str:
        # A reader's workers are not counted, or their number would shift the program's own children.
        step = kind if frames.starting_a_worker() else self._next(kind, frames.origin().chain)
        return f"{self.options.process}/{step}"

    def _patch_processes(self, module: ModuleType) -> None:
        stock = module.BaseProcess.start

        @functools.wraps(stock)
        def start(process: Any) -> None:
            # A spawned child reads its options before it imports the script, whose own seeding then wins.
            os.environ[VARIABLE] = self.options._replace(process=self._child(Derived.PROCESS)).encoded()
            try:
                stock(process)
            finally:
                os.environ[VARIABLE] = self.options.encoded()

        module.BaseProcess.start = start

    def _before_fork(self) -> None:
        self._forking = self._child(Derived.FORK)

    def _enter_fork(self) -> None:
        """Python has just given `random` fresh entropy. numpy's state is copied, as it is under `python`."""
        self.options = self.options._replace(process=self._forking)
        if not frames.in_scope():
            random.seed(self.derive(_PYTHON_BITS, Derived.PYTHON))
