"""What a framework's table says about a generator that the whole process shares."""

import abc
from typing import Any

from reprodata.seed import integer

NO_SEED = 5489  # MindSpore reads this seed as "none"


def small_seed(path: bytes) -> int:
    """A seed that every framework takes: OpenCV's is a signed 32-bit integer."""
    value = integer(path, 31)
    return value + (value == NO_SEED)


class ProcessGenerator(abc.ABC):
    """One generator of a framework. Its methods touch no other, numpy's and Python's included."""

    word: str  # from keys.Stream: in the key of a sample's stream, and in a saved state
    framework: str  # the name of the package
    title: str  # for messages
    is_shared_by_ranks = False  # whether unseeded ranks have it alike under `python`

    def seed_of(self, path: bytes) -> int:
        """The seed that stands for `path`."""
        return integer(path, 63)

    @abc.abstractmethod
    def seed(self, value: int) -> None:
        """Start again from `value`."""

    @abc.abstractmethod
    def get_state(self) -> Any:
        """Where it stands, in whatever form is quickest. None if that cannot be read."""

    @abc.abstractmethod
    def set_state(self, state: Any) -> None:
        """Go on from a result of `get_state`."""

    def to_json(self, state: Any) -> Any:
        """A result of `get_state`, in types that JSON has. This is a stored format."""
        return state

    def from_json(self, saved: Any) -> Any:
        """The reverse of `to_json`."""
        return saved

    def last_seed(self) -> int | None:
        """The seed that it was last given, if it can be given one in a way that its table cannot watch."""
        return None
