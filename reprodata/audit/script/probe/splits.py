"""Record which items a rank's datasets hold, so that two ranks' splits can be compared.

A split may come from `random_split`, scikit-learn or a shuffle and a slice. Each leaves a list or an array of indices,
names or rows within reach of the loader, so those are looked at and not the call that made them.
"""

import contextlib
import pickle
import re
from typing import Any

import numpy as np
import xxhash

from reprodata import registry
from reprodata.audit.probe import stored

_FEWEST_ITEMS, _MOST_ITEMS = 8, 2_000_000
_MOST_BYTES = 2**28
# Labels repeat, and so overlap between any two shares of a dataset.
_LEAST_DISTINCT = 0.9
# Their `random_split` may keep its indices in a tensor.
_WITH_DATA_LOADER = [name for name, facts in registry.facts().items() if facts.loader_class]
_INSIDE_A_SAMPLE = re.compile(r"\[\d+\]")


def collections_in(loader: object) -> dict[str, frozenset[int]]:
    """Return the hashes of the items in each list or array of distinct items that `loader` or a global reaches."""
    found, room = {}, _MOST_BYTES
    for path, thing in stored.within_reach(loader):
        if room <= 0:
            break
        # Items that cannot be pickled, and tensors with no numpy form, are no samples.
        with contextlib.suppress(Exception):
            items = () if _INSIDE_A_SAMPLE.search(path) else _items_of(thing)
            hashes = set()
            for item in items if _FEWEST_ITEMS <= len(items) <= _MOST_ITEMS else ():
                data = pickle.dumps(item)
                hashes.add(xxhash.xxh3_64_intdigest(data))
                if (room := room - len(data)) <= 0:
                    break
            if hashes and len(hashes) >= _LEAST_DISTINCT * len(items):
                found[path] = frozenset(hashes)
    return found


def _items_of(thing: Any) -> Any:
    if any(registry.is_instance(thing, name, "Tensor") for name in _WITH_DATA_LOADER):
        thing = thing.numpy()
    if issubclass(type(thing), np.ndarray):
        if thing.nbytes > _MOST_BYTES // 2:
            return ()
        return thing.tolist() if thing.ndim == 1 and len(thing) <= _MOST_ITEMS else thing
    return thing if issubclass(type(thing), list | tuple) else ()
