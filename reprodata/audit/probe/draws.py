"""See every draw from numpy's and Python's generators, and pin the entropy that they start from."""

import functools
import gc
import os
import random
from collections.abc import Callable
from types import FrameType
from typing import Any

import attrs
import numpy as np
import xxhash

from reprodata.audit.probe.trace import Trace, in_scope, user_line
from reprodata.patching.callers import module_of, stack
from reprodata.scope import numpy_generators, observing, python_generators

# For how many draws of each line the generator's state is logged.
_WATCHED = 200
# The attribute in which a Python generator keeps its _Provenance.
_PROVENANCE = "_audit_provenance"


@attrs.define
class _Provenance:
    """Where and how one generator was seeded, and how often it has drawn since. See `Event` for the fields."""

    origin: str | None = None
    unseeded: bool = False
    shared: bool = False
    age: int = 0
    reseeded: bool = False

    def restart(self, trace: Trace, unseeded: bool) -> None:
        self.origin, self.unseeded, self.age = user_line() or None, unseeded, 0
        self.reseeded = trace.has_batch or trace.epoch is not None


class Draws:
    """Logs each draw and seeding. It implements `scope.observing.Observer`."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        # That of numpy's global generator.
        self._numpy_provenance = _Provenance(unseeded=True, shared=True)
        self._newest: _Watcher | None = None
        self.issued: set[int] = set()
        self._skips = 0

    def install(self) -> None:
        """Start observing, and restart the global generators from pinned entropy."""
        observing.observe(self)
        bits = np.random.MT19937(self.entropy("global", 64))
        assert self._newest is not None
        self._newest.provenance = self._numpy_provenance
        np.random.set_bit_generator(bits)  # type: ignore[attr-defined, unused-ignore]
        self._restart_python()
        if hasattr(os, "register_at_fork"):
            # Python reseeds `random` from real entropy in each fork.
            os.register_at_fork(after_in_child=self._restart_python)

    def _restart_python(self) -> None:
        if not in_scope():
            with self.trace.quiet():
                random.seed(self.entropy("global", 128))
            vars(python_generators.GLOBAL)[_PROVENANCE] = _Provenance(unseeded=True, shared=True)

    def watch_bits(self, bits: np.random.BitGenerator) -> "_Watcher":
        self._newest = _Watcher(self, bits)
        return self._newest

    def numpy_entropy(self, bits: int) -> int | None:
        return None if (where := self.line()) is None else self.entropy(where, bits)

    def numpy_seeding(self, function: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        if (where := self.line()) is not None:
            self._numpy_provenance.restart(self.trace, next(iter((*args, *kwargs.values())), None) is None)
            if self._numpy_provenance.unseeded and function.__name__ == "seed":
                args, kwargs = (self.entropy(where, 32),), {}
        with self.trace.quiet():
            function(*args, **kwargs)

    def python_draw(self, generator: random.Random, core: random.Random) -> None:
        if (where := self.line()) is None:
            return
        provenance = _provenance_of(generator)
        if skips := self.skips(where, provenance.shared):
            core.getrandbits(32 * skips)
        # One shuffle is many draws, and workers are right to make the same ones before they take their shares.
        watched = (not _is_shuffling() or not provenance.age) and self.watches(where)
        self.note(provenance, where, str(hash(core.getstate())) if watched else None)

    def python_seed(self, generator: random.Random, seed: Any) -> Any:
        if (where := self.line()) is not None:
            _provenance_of(generator).restart(self.trace, seed is None)
        return self.entropy(where, 128) if seed is None and where else seed

    def entropy(self, where: str | None, bits: int) -> int:
        """Return a stand-in for the system's entropy: new for each request, and the same in each run."""
        trace = self.trace
        key = trace.entropy_at(where), where, trace.count("entropy", where), trace.ordinal, trace.epoch
        value: int = xxhash.xxh3_128_intdigest(repr(key).encode()) % 2**bits
        self.issued.add(value)
        return value

    def line(self) -> str | None:
        """Return the user's line that is drawing, or None for a draw that cannot be a hazard."""
        return None if self.trace.local.quiet or in_scope() else user_line()

    def skips(self, where: str, shared: bool) -> int:
        """Return how many numbers the generator should skip before the coming draw."""
        trace = self.trace
        nudge = trace.conditions.nudge if trace.varies(where) else None
        if (nudge == "reading" and trace.epoch is not None) or (nudge == "building" and trace.building):
            self._skips += 1
            # Differing amounts pull copies of one generator apart. They are small for long-lived ones.
            return 1 + 4 * (self._skips % 61) + 251 * (trace.ordinal % 17) if self._skips < 2000 else 0
        # Another thread may get its turn before any draw that is not on the consumer's.
        return 3 if trace.conditions.disturb and shared and not trace.forked and trace.worker() else 0

    def watches(self, where: str) -> bool:
        """Return True if the generator's state should be logged with this draw."""
        trace = self.trace
        # A rerun also logs the draws before reading, to show how generators start.
        wanted = trace.epoch is not None or trace.conditions.repeat
        return trace.conditions.watch and wanted and trace.count("state", where) < _WATCHED

    def note(self, provenance: _Provenance, where: str, state: str | None) -> None:
        """Log a draw."""
        self.trace.log("draw", where, state=state, **attrs.asdict(provenance))
        provenance.age += 1


def _fingerprint(state: Any) -> str:
    items = sorted(state.items()) if isinstance(state, dict) else None
    if items is not None:
        state = [_fingerprint(item) for _, item in items]
    return xxhash.xxh3_64_hexdigest(
        state.tobytes() if isinstance(state, np.ndarray) else repr(state).encode()
    )


def _provenance_of(generator: random.Random) -> _Provenance:
    provenance: _Provenance = vars(generator).setdefault(
        _PROVENANCE, _Provenance(shared=generator is python_generators.GLOBAL)
    )
    return provenance


def _calling_frame() -> FrameType | None:
    return next((frame for frame in stack() if not module_of(frame).startswith("reprodata.")), None)


def _call() -> object:
    """Return a value that identifies the call into numpy that is under way."""
    frame = _calling_frame()
    return frame and (frame.f_code, frame.f_lasti)


def _is_shuffling() -> bool:
    frame = _calling_frame()
    callers = (frame, frame and frame.f_back)
    return any(each is not None and each.f_code.co_name in ("shuffle", "sample") for each in callers)


class _Watcher:
    """A context manager around each use of one bit generator. It is reentrant, since it uses the generator itself."""

    def __init__(self, draws: Draws, bits: np.random.BitGenerator) -> None:
        self.draws, self.bits, self.provenance = draws, bits, _Provenance(user_line() or None)
        self.depth = 0
        # `RandomState(seed)` makes unseeded bits and then seeds them, which is no draw.
        self.making = _call()
        # The line that is drawing.
        self.where: str | None = None
        # The state before that draw, if it is being logged.
        self.before: str | None = None

    def __enter__(self) -> None:
        self.depth += 1
        if self.depth > 1:
            return
        if self.making is not None and self.making != _call():
            self.making = None
        self.where = self.draws.line() if self.making is None else None
        if self.where is not None:
            if skips := self.draws.skips(self.where, self.provenance.shared):
                self.bits.random_raw(skips)
            self.before = _fingerprint(self.bits.state) if self.draws.watches(self.where) else None

    def __exit__(self, *error: object) -> None:
        try:
            if self.depth == 1 and self.where is not None:
                after = self.before and _fingerprint(self.bits.state)
                if after is None or after != self.before:
                    self._note(self.where, after)
        finally:
            self.depth -= 1

    def _note(self, where: str, after: str | None) -> None:
        if not self.provenance.shared:
            entropy = getattr(self.bits.seed_seq, "entropy", None)
            self.provenance.unseeded = isinstance(entropy, int) and entropy in self.draws.issued
        self.draws.note(self.provenance, where, after)


def rewinder(held: bool) -> Callable[[], None]:
    """Return a function that puts the global generators, and `held` ones, back into their present states."""
    restores: list[Callable[[], object]] = []
    thing: Any
    for thing in (python_generators.GLOBAL, numpy_generators.GLOBAL, *(gc.get_objects() if held else ())):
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
