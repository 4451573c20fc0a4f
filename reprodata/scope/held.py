"""Find the generators that a source or function already holds, and label each by its path."""

import random
import types
from contextvars import Context

import numpy as np

from reprodata import keys
from reprodata.reach import reachable
from reprodata.scope import numpy_generators, python_generators
from reprodata.seed import tag


def is_generator(thing: object) -> bool:
    """Whether `thing` is one of numpy's or Python's generators."""
    return issubclass(type(thing), np.random.Generator | np.random.RandomState | random.Random)


def _is_python(thing: object) -> bool:
    return issubclass(type(thing), random.Random) and not isinstance(thing, random.SystemRandom)


def adopt(root: object) -> tuple[dict[int, bytes], tuple[object, ...]]:
    """Make the generators under `root` able to follow scopes. Returns their labels by id, and those objects."""
    return Context().run(_adopt, root)


def _adopt(root: object) -> tuple[dict[int, bytes], tuple[object, ...]]:
    labels: dict[int, bytes] = {}
    twins: dict[object, bytes] = {}
    alive = []
    for path, generator in list(reachable(root, is_generator)):
        if type(generator) is types.BuiltinMethodType and _is_python(generator.__self__):
            python_generators.follow(generator.__self__)
            python_generators.rebind(generator)
        if not is_generator(generator):
            continue
        if _is_python(generator):
            python_generators.follow(generator)
            handle, state = generator, repr(generator.getstate())
        elif isinstance(generator, random.SystemRandom):
            continue
        else:
            handle = numpy_generators.follow(generator)
            with handle:
                state = repr(handle.save())
        if handle is not python_generators.GLOBAL and getattr(handle, "label", None) is None:
            labels[id(handle)] = twins.setdefault(state, tag(keys.Stream.HELD, *path))
            alive.append(handle)
    return labels, tuple(alive)
