"""Inside a scope, unseeded generators get their seed from the scope."""

import functools
import random
import sys
from types import FrameType
from typing import Any

import numpy as np

from reprodata import keys
from reprodata.scope.context import current
from reprodata.seed import integer

_KEEP_REAL_ENTROPY = ("tempfile", "uuid", "secrets")


def entropy(bits: int) -> int | None:
    """The scope's next seed for the calling function, or None where real entropy is due.

    One count for all callers would shift whenever a lazy import happened to ask first.
    """
    scope = current.get()
    if scope is None:
        return None
    module = function = ""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        module, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        # Python 3.12 runs comprehensions in their function's frame; earlier versions must agree.
        if module != "random" and not module.startswith("reprodata.") and not function.endswith("comp>"):
            break
        frame = frame.f_back
    if module in _KEEP_REAL_ENTROPY:
        return None
    return integer(
        scope.next_path(keys.Stream.ENTROPY, module.replace("__mp_main__", "__main__"), function), bits
    )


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
