"""Make global and held generators follow the current scope. All patching of numpy and Python lives here."""

import contextlib
import threading
from collections.abc import Iterator

import numpy as np

from reprodata.errors import UsageError
from reprodata.scope import entropy, numpy_generators, offspring, python_generators
from reprodata.scope.context import Scope, Setting, current
from reprodata.seed import GENERATOR, Seed, SeedLike, generator

_installing = threading.Lock()
_installed = False


def install() -> None:
    """Patch what needs patching. Nothing is touched until a scope is first used."""
    global _installed
    if not _installed:
        with _installing:
            if not _installed:
                for module in (numpy_generators, python_generators, entropy, offspring):
                    module.patch()
                _installed = True
    numpy_generators.follow_global()


def scope(seed: SeedLike) -> contextlib.AbstractContextManager[None]:
    """A block in which `np.random`, `random` and unseeded generators are private and follow `seed`."""
    return _entered(Seed(seed)._path)


@contextlib.contextmanager
def _entered(path: bytes) -> Iterator[None]:
    install()
    outer = current.get()
    current.set(Scope(path, None, outer.setting if outer else _NO_READER))
    try:
        yield
    finally:
        current.set(outer)


_NO_READER = Setting()


def current_rng() -> np.random.Generator:
    """The current scope's Generator, for code deep in a call stack."""
    scope = current.get()
    if scope is None:
        raise UsageError(
            "current_rng() needs a scope. Call it inside a reader, or under `with rd.scope(seed):`."
        )
    rng: np.random.Generator | None = scope.streams.get(GENERATOR)
    if rng is None:
        rng = scope.streams[GENERATOR] = generator(scope.path())
    return rng
