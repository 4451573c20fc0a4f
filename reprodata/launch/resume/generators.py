"""The program's generators, in the form that a position file holds."""

import contextlib
import json
import random
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from reprodata import registry
from reprodata.digest import digest
from reprodata.keys import Stream
from reprodata.launch import frames
from reprodata.launch.resume.positions import PositionField
from reprodata.launch.seeding.ledger import GeneratorState
from reprodata.patching.callers import internally
from reprodata.scope import reach
from reprodata.scope.process_wide import states


class GlobalStates(NamedTuple):
    """The global generators at one moment. Taking one is quick, since one is taken for each optimizer step."""

    python: Any
    numpy: Any
    # These decide what the next unseeded generator gets.
    counts: dict[str, int]
    frameworks: list[Any]

    @classmethod
    def take(cls, counts: Counter[str]) -> "GlobalStates":
        """Return where they stand now."""
        return internally(
            lambda: cls(random.getstate(), np.random.get_state(legacy=False), dict(counts), states.read())
        )

    def to_json(self) -> dict[str, Any]:
        """Return it as a position file holds it."""
        numpy = json.loads(json.dumps(self.numpy, default=np.ndarray.tolist))
        version, words, gauss = self.python
        ours = {
            PositionField.PYTHON: [version, list(words), gauss],
            PositionField.NUMPY: numpy,
            PositionField.COUNTS: self.counts,
        }
        return ours | states.to_json(self.frameworks)

    def digests(self) -> dict[str, str]:
        """Return what the ledger knows each state by, for a script that saves it too."""
        values = {Stream.LEGACY: self.numpy["state"], Stream.PYTHON: self.python[1]}
        values |= {each.word: value for each, state in self.frameworks if (value := each.noted_as(state))}
        return {name: GeneratorState(None, each).digest() for name, each in values.items()}


def restore(saved: Mapping[str, Any], counts: Counter[str]) -> None:
    """Put back those that `saved` has."""
    if PositionField.PYTHON in saved:
        version, words, gauss = saved[PositionField.PYTHON]
        internally(random.setstate, (version, tuple(words), gauss))
    if PositionField.NUMPY in saved:
        internally(np.random.set_state, saved[PositionField.NUMPY])
    if PositionField.COUNTS in saved:
        counts.clear()
        counts.update(saved[PositionField.COUNTS])
    states.restore(saved)


def of_frameworks(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Those that a model draws its weights from."""
    return {
        name: saved[name]
        for name in saved.keys() - {PositionField.PYTHON, PositionField.NUMPY, PositionField.COUNTS}
    }


def held() -> dict[str, str]:
    """Return a digest of each generator in the running functions' variables, or in their attributes, by name."""
    found, classes = {}, (np.random.Generator, np.random.RandomState, random.Random, *_framework_classes())
    for name, value in _variables():
        with contextlib.suppress(NotImplementedError):
            if issubclass(type(value), classes) and (state := internally(_state_of, value)) is not None:
                found[name] = digest(state)
    return found


def _variables() -> Iterator[tuple[str, object]]:
    for frame in frames.of_program():
        function = frame.f_code.co_name
        for name, value in list(frame.f_locals.items()):
            where = "" if function == "<module>" else f" in {function}()"
            yield f"`{name}`{where}", value
            if not reach.is_library(type(value)):
                yield from ((f"`{name}.{key}`{where}", each) for key, each in reach.attributes_of(value))


def _state_of(generator: Any) -> object:
    """The generator's state, or None for numpy's global one, which a position has anyway."""
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return None if generator is np.random.rand.__self__ else generator.get_state(legacy=False)  # type: ignore[attr-defined]
    return list(generator.getstate()[1]) if isinstance(generator, random.Random) else generator.get_state()


def _framework_classes() -> list[type]:
    named = (each.generator_class for each in registry.facts().values() if each.generator_class)
    return [getattr(sys.modules[module], name) for module, name in named if module in sys.modules]
