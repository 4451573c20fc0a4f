"""Sort directory listings, whose order is otherwise the file system's.

`os.walk`, `glob` and `pathlib` all go through `os.listdir` and `os.scandir`, so only those two are replaced, for as
long as the process lasts.
"""

import functools
import operator
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

# Where Python 3.10 and 3.13 keep references of their own, if they were imported before us.
_HOLDERS = (("pathlib", "_NormalAccessor"), ("glob", "_StringGlobber"))


class _Entries(Iterator[Any]):
    """What `os.scandir` returns."""

    def __init__(self, entries: list[Any]) -> None:
        self.entries = iter(entries)

    def __next__(self) -> Any:
        return next(self.entries)

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.entries = iter(())


def _listdir(stock: Callable[..., Any], /, path: Any = None) -> list[Any]:
    return sorted(stock(path))


def _scandir(stock: Callable[..., Any], /, path: Any = None) -> _Entries:
    with stock(path) as entries:
        return _Entries(sorted(entries, key=operator.attrgetter("name")))


def sort() -> None:
    """From now on, list each directory in the order of its names."""
    for name, function in (("listdir", _listdir), ("scandir", _scandir)):
        stock = getattr(os, name)
        # Like the built-in, a partial can be pickled and does not become a method when a class holds it.
        ours = functools.wraps(stock)(functools.partial(function, stock))
        setattr(os, name, ours)
        if stock in os.supports_fd:  # shutil.rmtree asks
            os.supports_fd.add(ours)
        for module, attribute in _HOLDERS:
            holder = getattr(sys.modules.get(module), attribute, None)
            if getattr(holder, name, None) is stock:
                setattr(holder, name, staticmethod(ours))
