"""Inside a scope, unseeded generators get their seed from the scope."""

import functools
import random
from typing import Any

import numpy as np

from reprodata import keys
from reprodata.callers import seeking_entropy
from reprodata.scope.context import current
from reprodata.seed import integer


def entropy(bits: int) -> int | None:
    """The scope's next seed for the calling function, or None where real entropy is due.

    One count for all callers would shift whenever a lazy import happened to ask first.
    """
    scope = current.get()
    if scope is None or (caller := seeking_entropy()) is None:
        return None
    return integer(scope.next_path(keys.Stream.ENTROPY, *caller), bits)


def patch() -> None:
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
