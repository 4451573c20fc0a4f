"""Seed, save and restore the generators of the imported frameworks, as the program itself would."""

import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from reprodata import registry
from reprodata.patching.callers import internally
from reprodata.patching.imports import when_imported
from reprodata.scope.process_wide.generator import ProcessGenerator, usable_seed

# States by framework, and then by the generator's name in keys.Stream.
Saved = dict[str, dict[str, Any]]


def seed(framework: str, value: int, is_unseeded: Callable[[str], bool] | None = None) -> None:
    """Seed each generator of an imported framework with a `value` below 2**31. numpy's and Python's are left alone.

    With `is_unseeded`, the value is one rank's own, and goes only to the generators whose names it accepts.
    """
    for generator in registry.generators(framework).GENERATORS:
        if is_unseeded is None or (is_unseeded(generator.word) and not generator.is_shared_by_ranks):
            generator.seed(usable_seed(value))


def read() -> list[tuple[ProcessGenerator, Any]]:
    """Return each generator with its state, as quickly as can be. OpenCV's cannot be read, and is left out."""
    generators = (each for module in registry.imported().values() for each in _saved_of(module))
    return [(each, state) for each in generators if (state := internally(each.get_state)) is not None]


def to_json(states: list[tuple[ProcessGenerator, Any]]) -> Saved:
    """Return what `read` gave in types that JSON has."""
    saved: Saved = {}
    for generator, state in states:
        saved.setdefault(generator.framework, {})[generator.word] = generator.to_json(state)
    return saved


def save() -> Saved:
    """Return the generators' states in types that JSON has."""
    return to_json(read())


def restore(saved: Mapping[str, Mapping[str, Any]]) -> None:
    """Restore what `save` returned. A framework that is not imported yet gets its state when it is."""
    for name in registry.NAMES:
        if name in saved:
            when_imported(name, functools.partial(_restore, saved[name]))


def _restore(states: Mapping[str, Any], framework: ModuleType) -> None:
    for generator in _saved_of(registry.generators(framework.__name__)):
        if generator.word in states:
            internally(generator.set_state, generator.from_json(states[generator.word]))


def _saved_of(module: registry.Generators) -> tuple[ProcessGenerator, ...]:
    """Its generators, and any other random state of the model's, which has the same methods to save and restore."""
    return (*module.GENERATORS, *getattr(module, "SAVED_TOO", ()))
