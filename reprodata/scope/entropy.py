"""Inside a scope, unseeded generators get their seed from the scope.

numpy and `random` each ask for entropy in one place, and both are patched. One count for all requests of a scope would
shift whenever a lazy import happened to ask first. So each calling function has a count of its own.
"""

import functools
import random
from typing import Any

import numpy as np

from reprodata import keys
from reprodata.patching.callers import Caller, seeking_entropy
from reprodata.scope.context import current
from reprodata.seed import integer, tag


def entropy(bits: int) -> int | None:
    """The scope's next seed for the calling function, or None where real entropy is due."""
    scope = current.get()
    if scope is None or (caller := seeking_entropy()) is None:
        return None
    return integer(scope.keyed(scope.next_below(_step(caller))), bits)


@functools.lru_cache(maxsize=1024)
def _step(caller: Caller) -> bytes:
    return tag(keys.Stream.ENTROPY, *caller)


def patch() -> None:
    """Put `entropy` in front of the system's."""
    module: Any = np.random.bit_generator
    randbits, seed = module.randbits, random.Random.seed

    def scoped_randbits(bits: int) -> Any:
        derived = entropy(bits)
        return randbits(bits) if derived is None else derived

    @functools.wraps(seed)
    def scoped_seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, entropy(256) if a is None else a, version)

    module.randbits = scoped_randbits
    random.Random.seed = scoped_seed  # type: ignore[method-assign]
