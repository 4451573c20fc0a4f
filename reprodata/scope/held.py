"""Find the generators that a source or function already holds, and label each by its path."""

import collections
import pickle
import random
from collections.abc import Iterable, Iterator
from contextvars import Context
from typing import Any, NamedTuple

import numpy as np

from reprodata import keys
from reprodata.scope import numpy_generators, private, python_generators, twins
from reprodata.scope.context import Scope, StageContext, current
from reprodata.scope.reach import Path, Reached, search
from reprodata.scope.switch import Switch
from reprodata.seed import tag

Generator = np.random.Generator | np.random.RandomState | random.Random
# What a scope knows a generator by. Generators that share their bits have one.
Handle = Switch | random.Random

# The paths that the latest search of each root gave, by the root's id: in this process, and in a worker's parent.
_latest_paths: dict[int, list[Path]] = {}
_inherited_paths: dict[int, list[Path]] = {}


class Adopted(NamedTuple):
    """The generators of one stage."""

    labels: dict[int, bytes]  # by the id of each handle
    handles: tuple[object, ...]  # keeps those ids from being reused


def is_generator(thing: object) -> bool:
    """Whether `thing` is one of numpy's or Python's generators."""
    return issubclass(type(thing), Generator)


def _is_seedable(thing: object) -> bool:
    return is_generator(thing) and not isinstance(thing, random.SystemRandom)


def _follow(generator: Generator) -> Handle:
    if isinstance(generator, random.Random):
        python_generators.follow(generator)
        return generator
    return numpy_generators.follow(generator)


def _follow_together(things: Iterable[Any]) -> None:
    """Make numpy's generators among `things` follow scopes, with one step for all that share their bits."""
    by_bits = collections.defaultdict(list)
    for each in things:
        if issubclass(type(each), private.Drawer):
            by_bits[id(private.bits_of(each))].append(each)
    for sharing in by_bits.values():
        numpy_generators.follow(*sharing)


def _state(handle: Handle) -> bytes:
    if isinstance(handle, random.Random):
        return twins.fingerprint(handle.getstate())
    with handle:
        return twins.fingerprint(handle.save())


def _origin(handle: Handle) -> bytes:
    if (origin := twins.origin_of(handle)) is None:
        python = isinstance(handle, random.Random)
        origin = twins.fingerprint(python_generators.own_state(handle)) if python else _state(handle)
        twins.set_origin(handle, origin)
    return origin


def adopt(root: object) -> Adopted:
    """Make the generators under `root` able to follow scopes, and label them. Twins share the first one's label."""
    return Context().run(_adopt, root)  # outside any scope, where each has the program's own state


def inherit_searches(roots: Iterable[object]) -> None:
    """In a forked worker, which keeps `roots` for life: search their long containers only if the parent had to."""
    _inherited_paths.update((key, _latest_paths[key]) for key in map(id, roots) if key in _latest_paths)


def _adopt(root: object) -> Adopted:
    labels: dict[int, bytes] = {}
    by_origin: dict[bytes, bytes] = {}
    by_state: dict[bytes, bytes] = {}
    handles = []
    found = search(root, Generator, _inherited_paths.get(id(root)))
    _latest_paths[id(root)] = [path for path, _ in found]
    _follow_together(thing for _, thing in found)
    for path, thing in found:
        python_generators.follow_method(thing)
        if not _is_seedable(thing):
            continue
        handle = _follow(thing)
        if handle is python_generators.GLOBAL or (isinstance(handle, Switch) and handle.label):
            continue  # every scope has a stream for it anyway
        origin, state = _origin(handle), _state(handle)
        label = by_origin.get(origin) or by_state.get(state) or tag(keys.Stream.HELD, *path)
        labels[id(handle)] = by_origin[origin] = by_state[state] = label
        handles.append(handle)
    return Adopted(labels, tuple(handles))


def unfollowed(root: object, stage: StageContext) -> list[Reached]:
    """The generators under `root` that `stage` has not adopted, other than those in long containers."""

    def is_followed(generator: Generator) -> bool:
        handle = generator if isinstance(generator, random.Random) else private.bits_of(generator).lock
        return (
            id(handle) in stage.held
            or handle is python_generators.GLOBAL
            or bool(isinstance(handle, Switch) and handle.label)
        )

    found = search(root, Generator, expected=())
    return [each for each in found if _is_seedable(each.thing) and not is_followed(each.thing)]


def carry_over(old: Scope, new: Scope) -> None:
    """Make `new` the current scope, with the stage's held generators in the states that they have in `old`."""
    for handle in old.stage.alive:
        current.set(old)
        if isinstance(handle, random.Random):
            state = handle.getstate()
            current.set(new)
            handle.setstate(state)
        elif isinstance(handle, Switch):
            with handle:
                state = handle.save()
            current.set(new)
            with handle:
                handle.load(state)
    current.set(new)


def note_twins(root: object) -> None:
    """Note which generators under `root` are in equal states now, before the program reads a sample."""
    Context().run(_note_twins, [thing for _, thing in search(root, Generator) if _is_seedable(thing)])


def _note_twins(generators: list[Generator]) -> None:
    if len(generators) < 2:
        return
    by_state = collections.defaultdict(list)
    for each in generators:
        state = each.getstate() if isinstance(each, random.Random) else private.bits_of(each).state
        by_state[pickle.dumps(state)].append(each)
    for equals in by_state.values():
        if len(equals) > 1:  # the others are left untouched until a reader needs them
            for each in equals:
                _origin(_follow(each))


def origins_among(things: Iterable[Any]) -> Iterator[tuple[Generator, bytes]]:
    """Each generator that has an origin, with that origin. A pickled copy needs it to keep its twins."""
    for thing in filter(is_generator, things):
        handle = thing if isinstance(thing, random.Random) else private.bits_of(thing).lock
        if (origin := twins.origin_of(handle)) is not None:
            yield thing, origin


def restore_origins(origins: Iterable[tuple[Generator, bytes]]) -> None:
    """In another process: give the copies what `origins_among` found."""
    for generator, origin in origins:
        twins.set_origin(_follow(generator), origin)
