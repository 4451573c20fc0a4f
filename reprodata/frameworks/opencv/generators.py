"""OpenCV's generator. Checked against 4.11 and 5.1.

Each thread has one of its own, so a sample may use it on any thread. But its state cannot be read, so it cannot be
saved and restored. Instead each of a sample's draws is seeded from the scope, and each thread remembers who used the
generator last. Whoever expects to go on with a stream that someone else has replaced gets a warning. So a program
that never draws from OpenCV itself, or seeds it before each use as albumentations does, gets none.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import cv2

from reprodata.errors import warn
from reprodata.keys import Stream
from reprodata.scope.context import Scope, enclosing
from reprodata.scope.process_wide.generator import ProcessGenerator, small_seed
from reprodata.scope.redirect import redirect_function

_DRAWS = ("randu", "randn", "randShuffle", "kmeans", "grabCut")


class _Generator(ProcessGenerator):
    word, framework, title = Stream.OPENCV, "cv2", "OpenCV's generator"

    def seed(self, value: int) -> None:
        cv2.setRNGSeed(value)

    def get_state(self) -> None:
        return None

    def set_state(self, state: None) -> None:
        pass


class _Thread(threading.local):
    # The sample whose stream this thread's generator has, or None for the program's.
    user: Scope | None = None


GENERATOR = _Generator()
GENERATORS = (GENERATOR,)
_thread = _Thread()


def watch() -> None:
    """Redirect the functions in place, so that each alias is seen."""
    set_seed = redirect_function(cv2.setRNGSeed, _seeding)
    for name in _DRAWS:
        redirect_function(getattr(cv2, name), functools.partial(_drawing, set_seed))


def _seeding(stock: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
    stock(*args, **kwargs)
    sample = _thread.user = (scope := enclosing()) and scope.sample
    if sample is not None:
        sample.used = sample.streams[GENERATOR] = True


def _drawing(set_seed: Callable[[int], None], stock: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    sample = (scope := enclosing()) and scope.sample
    if scope is None or sample is None:
        if _thread.user is not None:
            warn(
                "A reader has replaced the state of OpenCV's generator, which cannot be saved, and now the program "
                "draws from it. Call cv2.setRNGSeed first, or give the reader workers."
            )
    elif GENERATOR not in sample.streams:
        set_seed(small_seed(scope.next_path(Stream.OPENCV)))
    elif _thread.user is not sample:
        warn(
            "A source seeded OpenCV's generator, and other code has used that since, so its draws depend on the "
            "workers. Call cv2.setRNGSeed for each sample, or not at all."
        )
    _thread.user = sample
    return stock(*args, **kwargs)
