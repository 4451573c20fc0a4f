"""`rd.scope`, `rd.current_rng`, and the one call that patches numpy and Python before the first scope opens."""

import contextlib
import random
import sys
import threading
from collections.abc import Iterator

import numpy as np

from reprodata.errors import UsageError
from reprodata.scope import children, entropy, numpy_generators, python_generators
from reprodata.scope.context import InnerScope, Scope, StageContext, current
from reprodata.seed import GENERATOR, Seed, SeedLike, generator

_NO_READER = StageContext()
_installing = threading.Lock()
_installed = False


def install() -> None:
    """Patch what needs patching, once. Outside a scope, everything goes on giving the values that it would have."""
    global _installed
    if not _installed:
        with _installing:
            if not _installed:
                with _known_to_numba():
                    for module in (numpy_generators, python_generators, entropy, children):
                        module.patch()
                _installed = True
    numpy_generators.follow_global()


@contextlib.contextmanager
def _known_to_numba() -> Iterator[None]:
    """Once numba has compiled something, it knows these functions by their hashes, which patching changes."""
    known = {}
    if registry := sys.modules.get("numba.core.registry"):
        context = registry.cpu_target.typing_context
        for module, name in ((random, "random"), (random, "getrandbits"), (np.random, "seed")):
            with contextlib.suppress(ValueError):
                known[module, name] = context.resolve_value_type(getattr(module, name))
    yield
    for (module, name), kind in known.items():
        with contextlib.suppress(AssertionError):  # this one has not changed
            context.insert_global(getattr(module, name), kind)


class _Block:
    __slots__ = ("outers", "path")

    def __init__(self, path: bytes) -> None:
        self.path = path
        self.outers: list[Scope | None] = []  # a list, since one block may be entered again inside itself

    def __enter__(self) -> None:
        install()
        outer = current.get()
        self.outers.append(outer)
        current.set(InnerScope(self.path, outer) if outer else Scope(self.path, None, _NO_READER))

    def __exit__(self, *error: object) -> None:
        current.set(self.outers.pop())


def scope(seed: SeedLike) -> contextlib.AbstractContextManager[None]:
    """A block in which `np.random`, `random` and unseeded generators are private and follow `seed`.

    The program's own random state is the same after the block as before it, and other threads are not affected.

    Args:
        seed: An integer from 0, or a Seed.

    Raises:
        UsageError: If `seed` is anything else.

    Example:
        >>> with rd.scope(2020):
        ...     first = np.random.rand()
        >>> with rd.scope(2020):
        ...     np.random.rand() == first
        True
    """
    return _Block((seed if isinstance(seed, Seed) else Seed(seed)).path)


def current_rng() -> np.random.Generator:
    """The Generator of the current sample or `rd.scope` block, for code deep in a call stack.

    It is the one that a stage gets for a parameter named `rng`.

    Raises:
        UsageError: If no scope is open.

    Example:
        >>> with rd.scope(2020):
        ...     rd.current_rng().random() == rd.Seed(2020).generator().random()
        True
    """
    scope = current.get()
    if scope is None:
        raise UsageError(
            "current_rng() needs a scope. Call it inside a reader, or under `with rd.scope(seed):`."
        )
    rng: np.random.Generator | None = scope.streams.get(GENERATOR)
    if rng is None:
        rng = scope.streams[GENERATOR] = generator(scope.keyed(scope.path()))
    return rng
