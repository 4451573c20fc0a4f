"""The interface that a framework's `generators.py` implements for each generator that the whole process shares."""

import abc
from typing import Any

from reprodata.seed import integer

# MindSpore takes this seed to mean that none was set.
NO_SEED = 5489


def small_seed(path: bytes) -> int:
    """Return a seed for `path` that every framework accepts. OpenCV's has to fit a signed 32-bit integer."""
    value = integer(path, 31)
    return usable_seed(value)


def usable_seed(value: int) -> int:
    """Return `value`, or the next number in place of the one that means no seed."""
    return value + 1 if value == NO_SEED else value


class ProcessGenerator(abc.ABC):
    """One generator of a framework. Its methods touch no other, numpy's and Python's included."""

    # A constant from keys.Stream. It names the generator in the key of a sample's stream, and in a saved state.
    word: str
    # The framework's import name.
    framework: str
    # The generator's name in messages.
    title: str
    # Whether it is the same on all ranks under `python` when nobody seeds it.
    is_shared_by_ranks = False

    def seed_of(self, path: bytes) -> int:
        """Return the seed that stands for `path`."""
        return integer(path, 63)

    @abc.abstractmethod
    def seed(self, value: int) -> None:
        """Seed the generator with `value`."""

    @abc.abstractmethod
    def get_state(self) -> Any:
        """Return the state in whatever form is quickest, or None if it cannot be read."""

    @abc.abstractmethod
    def set_state(self, state: Any) -> None:
        """Restore a result of `get_state`."""

    def to_json(self, state: Any) -> Any:
        """Convert a result of `get_state` to types that JSON has. This is a stored format."""
        return state

    def from_json(self, saved: Any) -> Any:
        """Convert a result of `to_json` back to a state."""
        return saved

    def noted_as(self, state: Any) -> Any:
        """Return the values by which `reprodata run` knows a result of `get_state`, or None if it notes none."""
        return None

    def last_seed(self) -> int | None:
        """Return the latest seed if the generator can be seeded in a way that cannot be intercepted, and else None."""
        return None
