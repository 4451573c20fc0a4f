"""Walk the objects that a source or function can reach: attributes, containers, closures, defaults and globals.

`members` says what one object holds, `walk` gives each object its path, and `bulk` rules out data quickly.
"""

from reprodata.scope.reach.members import (
    ATOMS,
    ask,
    attributes_of,
    cells_of,
    globals_of,
    is_library,
    is_machinery,
    package_of,
)
from reprodata.scope.reach.walk import LONG, Path, Reached, reachable, search

__all__ = [
    "ATOMS",
    "LONG",
    "Path",
    "Reached",
    "ask",
    "attributes_of",
    "cells_of",
    "globals_of",
    "is_library",
    "is_machinery",
    "package_of",
    "reachable",
    "search",
]
