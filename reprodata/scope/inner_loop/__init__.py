"""The work that is done for each sample, in Python and again in C. This file is the one place that chooses.

`reference.py` says what the functions do, and `switch.py` what taking a generator's lock does. `native.c` does the same
things to the same objects, only faster. It is left out where there is no compiler, and both give the same bytes.
"""

import importlib
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from reprodata.keys import PartType
from reprodata.scope.context import Scope, StageContext, current
from reprodata.scope.inner_loop import reference
from reprodata.scope.inner_loop.reference import Sink, StageCall, Target
from reprodata.seed import pack_index

__all__ = ["IN_USE", "Sink", "StageCall", "Target", "fill", "lock_mixins", "without_records"]


def _choose() -> tuple[Any, str]:
    """Return the compiled module or None, and what `stats()` says of that."""
    if os.environ.get("REPRODATA_PURE_PYTHON", "0") not in ("", "0"):
        return None, "Python, as REPRODATA_PURE_PYTHON asks"
    try:
        native = importlib.import_module(f"{__name__}.native")
    except ImportError:
        return None, "Python, since reprodata was installed without a C compiler"
    index_header = pack_index(PartType.INTEGER, 8, 0)[:-8]
    native.set_up(
        Scope, StageContext, StageCall, current.get, current.set, xxh3_128_digest, np.ndarray, index_header
    )
    return native, "C"


_native, IN_USE = _choose()
fill: Callable[..., None] = (_native or reference).fill
without_records: Callable[..., list[object]] = (_native or reference).without_records


def lock_mixins(switch: type, twister: type, acquire: object) -> tuple[type, ...]:
    """Return the bases that give a subclass of `twister` the compiled `__enter__`. There are none without it."""
    return (_native.lock_class(switch, twister, acquire),) if _native else ()
