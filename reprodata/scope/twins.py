"""Remember which generators began in the same state.

Two such generators, say one for an image and one for its mask, share a stream in each scope. Comparing their states at
the start of an epoch is not enough: reading `dataset[0]` may have moved them by different amounts, and would change
the data. So each keeps its origin, which is its state when it was first seen or last seeded. A draw does not change it.
"""

import weakref
from collections.abc import Callable

from xxhash import xxh3_128_digest

# By the id of a numpy generator's Switch, or of a Python generator. An entry goes when its object does.
_origins: dict[int, bytes] = {}


def fingerprint(state: object) -> bytes:
    """What stands for a generator's state."""
    return xxh3_128_digest(repr(state).encode())


def origin_of(handle: object) -> bytes | None:
    """The fingerprint of the state that a generator began in, if it has been met before."""
    return _origins.get(id(handle))


def set_origin(handle: object, origin: bytes) -> None:
    """Note its origin, in place of any other."""
    if id(handle) not in _origins:
        weakref.finalize(handle, _origins.pop, id(handle), None)
    _origins[id(handle)] = origin


def note_seeding(handle: object, state: Callable[[], object]) -> None:
    """The program has seeded the generator, or set its state."""
    if id(handle) in _origins:
        _origins[id(handle)] = fingerprint(state())
