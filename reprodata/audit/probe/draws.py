"""See every draw from numpy's and Python's generators, and pin the entropy that they start from."""

import _thread
import functools
import gc
import os
import random
import sys
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import xxhash

from reprodata.audit.probe.trace import Trace, in_scope, user_line
from reprodata.scope import numpy_generators

GLOBAL: random.Random = vars(random)["_inst"]
_WATCHED = 200  # draws of each line whose states are noted


@attrs.define
class _Life:
    """What is known of one generator."""

    origin: str | None = None
    unseeded: bool = False
    shared: bool = False
    age: int = 0

    def restart(self, unseeded: bool) -> None:
        self.origin, self.unseeded, self.age = user_line() or None, unseeded, 0


class Draws:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.issued: set[int] = set()
        self._skips = 0

    def install(self) -> None:
        _patch_numpy(self)
        _outlast_scopes()
        _patch_python(self)

    def entropy(self, where: str | None, bits: int) -> int:
        """What the system's entropy is taken to be: new for each request, and the same in each run."""
        trace = self.trace
        key = trace.entropy_at(where), where, trace.count("entropy", where), trace.ordinal, trace.epoch
        value: int = xxhash.xxh3_128_intdigest(repr(key).encode()) % 2**bits
        self.issued.add(value)
        return value

    def line(self) -> str | None:
        """The line that is drawing, or None for a draw that cannot be a hazard."""
        return None if self.trace.local.quiet or in_scope() else user_line()

    def skips(self, shared: bool) -> int:
        """How many numbers to take from under the coming draw."""
        trace, nudge = self.trace, self.trace.conditions.nudge
        if (nudge == "reading" and trace.epoch is not None) or (nudge == "building" and trace.building):
            self._skips += 1
            # Differing amounts pull copies of one generator apart. They are small for long-lived ones.
            return 1 + 4 * (self._skips % 61) + 251 * (trace.ordinal % 17) if self._skips < 2000 else 0
        # Another thread may get its turn before any draw that is not on the consumer's.
        return 3 * bool(trace.conditions.disturb and shared and not trace.forked and trace.worker())

    def watches(self, where: str) -> bool:
        trace = self.trace
        return trace.conditions.watch and trace.epoch is not None and trace.count("state", where) < _WATCHED

    def note(self, life: _Life, where: str, state: str | None) -> None:
        self.trace.log("draw", where, state=state, **attrs.asdict(life))
        life.age += 1


def _fingerprint(state: Any) -> str:
    parts = sorted(state.items()) if isinstance(state, dict) else None
    if parts is not None:
        state = [_fingerprint(part) for _, part in parts]
    return xxhash.xxh3_64_hexdigest(
        state.tobytes() if isinstance(state, np.ndarray) else repr(state).encode()
    )


class _Lock(_thread.RLock):  # type: ignore[misc]
    """Every numpy draw takes its bit generator's lock, by whatever name it was called."""

    draws: Draws
    bits: Any = None
    where: str | None = None
    before: str | None = None
    depth = 0

    def __init__(self) -> None:
        self.life = _Life(user_line() or None)

    def __enter__(self) -> None:  # type: ignore[override]
        self.acquire()
        self.depth += 1
        if self.depth > 1:
            return
        self.where = self.draws.line()
        if self.where is not None and self.bits is None:
            self.bits = _owner(self)
        if self.where is not None and self.bits is not None:
            if skips := self.draws.skips(self.life.shared):
                self.bits.random_raw(skips)
            self.before = _fingerprint(self.bits.state) if self.draws.watches(self.where) else None

    def __exit__(self, *error: object) -> None:
        try:
            if self.depth == 1 and self.where is not None and self.bits is not None:
                after = self.before and _fingerprint(self.bits.state)
                if after is None or after != self.before:
                    self._note(self.where, after)
        finally:
            self.depth -= 1
            self.release()

    def _note(self, where: str, after: str | None) -> None:
        if not self.life.shared:
            entropy = getattr(self.bits.seed_seq, "entropy", None)
            self.life.unseeded = isinstance(entropy, int) and entropy in self.draws.issued
        self.draws.note(self.life, where, after)


def _owner(lock: _Lock) -> Any:
    """A lock is not told its bit generator. That was made just before it, so it is usually still young."""
    for generation in (0, 1, None):
        for thing in reversed(gc.get_objects(generation)):
            if issubclass(type(thing), np.random.BitGenerator) and thing.lock is lock:
                return thing
    return None


def _outlast_scopes() -> None:
    """A scope gives generators a lock of its own. Draws outside any scope must go on taking ours too."""
    stock = numpy_generators._rebind

    def rebind(generator: Any) -> None:
        ours = generator._bit_generator.lock
        stock(generator)
        if not isinstance(ours, _Lock):
            return
        ours.bits = generator._bit_generator
        base: Any = type(ours.bits.lock)

        class Both(base):  # type: ignore[misc]
            __slots__ = ()

            def __enter__(self) -> None:
                base.__enter__(self)
                if not in_scope():
                    ours.__enter__()

            def __exit__(self, *error: object) -> None:
                if ours._is_owned():
                    ours.__exit__()
                base.__exit__(self, *error)

        ours.bits.lock.__class__ = Both

    numpy_generators._rebind = rebind


def _patch_numpy(draws: Draws) -> None:
    module: Any = np.random.bit_generator
    randbits, seed, set_state = module.randbits, np.random.seed, np.random.set_state
    _Lock.draws = draws
    setattr(module, "RLock" if hasattr(module, "RLock") else "Lock", _Lock)
    module.randbits = lambda bits: randbits(bits) if (at := draws.line()) is None else draws.entropy(at, bits)
    bits: Any = np.random.MT19937(draws.entropy("global", 64))
    life = bits.lock.life = _Life(unseeded=True, shared=True)
    bits.lock.bits = bits
    with draws.trace.quiet():
        np.random.set_bit_generator(bits)  # type: ignore[attr-defined, unused-ignore]

    def restarting(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> None:
            where = draws.line()
            if where is not None:
                life.restart(next(iter((*args, *kwargs.values())), None) is None)
                if life.unseeded and function is seed:
                    args, kwargs = (draws.entropy(where, 32),), {}
            with draws.trace.quiet():
                function(*args, **kwargs)

        call.__module__, call.__qualname__ = "numpy.random", function.__name__
        return call

    np.random.seed, np.random.set_state = restarting(seed), restarting(set_state)


def _patch_python(draws: Draws) -> None:
    seed = random.Random.seed

    def life_of(generator: random.Random) -> _Life:
        life: _Life = vars(generator).setdefault("_audit_life", _Life(shared=generator is GLOBAL))
        return life

    def traced(name: str) -> Callable[..., Any]:
        def draw(self: random.Random, *args: int) -> Any:
            # A scope puts its own class below Random.
            below: Any = super(random.Random, self)
            if (where := draws.line()) is not None:
                life = life_of(self)
                if skips := draws.skips(life.shared):
                    below.getrandbits(32 * skips)
                # One shuffle is many draws, and workers are right to share it before they take their parts.
                single = not {sys._getframe(n).f_code.co_name for n in (1, 2)} & {"shuffle", "sample"}
                watched = (single or not life.age) and draws.watches(where)
                draws.note(life, where, str(hash(below.getstate())) if watched else None)
            return getattr(below, name)(*args)

        draw.__name__ = name
        return draw

    @functools.wraps(seed)
    def traced_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        if (where := draws.line()) is not None:
            life_of(self).restart(a is None)
            a = draws.entropy(where, 128) if a is None and where else a
        seed(self, a, version)

    def start_global() -> None:
        if not in_scope():
            seed(GLOBAL, draws.entropy("global", 128))
            vars(GLOBAL)["_audit_life"] = _Life(unseeded=True, shared=True)

    for name, method in (
        ("random", traced("random")),
        ("getrandbits", traced("getrandbits")),
        ("seed", traced_seed),
    ):
        setattr(random.Random, name, method)
        setattr(random, name, getattr(GLOBAL, name))
    start_global()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=start_global)  # Python reseeds it from entropy in each fork.


def rewinder(held: bool) -> Callable[[], None]:
    """Return a function that puts the global generators, and `held` ones, back into their present states."""
    restores: list[Callable[[], object]] = []
    thing: Any
    for thing in (GLOBAL, np.random.mtrand._rand, *(gc.get_objects() if held else ())):
        kind: Any = type(thing)
        if issubclass(kind, np.random.BitGenerator):
            restores.append(functools.partial(setattr, thing, "state", thing.state))
        elif issubclass(kind, np.random.RandomState):
            restores.append(functools.partial(kind.set_state, thing, kind.get_state(thing, legacy=False)))
        elif issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
            restores.append(functools.partial(kind.setstate, thing, kind.getstate(thing)))

    def rewind() -> None:
        for restore in restores:
            restore()

    return rewind
