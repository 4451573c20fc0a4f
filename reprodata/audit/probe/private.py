"""The private names of other packages that the instruments need."""

import random
from collections.abc import Callable


def system_entropy() -> Callable[[int], bytes]:
    """Return the function from which `random.SystemRandom` and `secrets` read."""
    return random._urandom  # type: ignore[attr-defined, no-any-return]


def replace_system_entropy(urandom: Callable[[int], bytes]) -> None:
    """Make `random.SystemRandom` and `secrets` read from `urandom`."""
    random._urandom = urandom  # type: ignore[attr-defined]
