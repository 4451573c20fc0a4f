"""Generators that belong to a whole process, and so can only be reseeded, never made private."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import Context
from typing import Any, TypeVar

from reprodata import keys
from reprodata.errors import warn
from reprodata.scope.context import Scope, StageContext, background, current
from reprodata.seed import integer, tag

T = TypeVar("T")
_UNSEEDED = 5489  # MindSpore reads this value as "no seed"


def small_seed(path: bytes) -> int:
    """A seed that every framework takes: OpenCV's is a signed 32-bit integer."""
    value = integer(path, 31)
    return value + (value == _UNSEEDED)


class Cover:
    """An adapter's care for its own framework's generator."""

    # Called before each sample, wherever reseeding is safe. None if the adapter restores the state by itself.
    begin_sample: Callable[[], None] | None = None


class FrameworkSeeder:
    """Seeds the process-wide generators for the samples of one worker, and puts the program's state back."""

    def __init__(self, functions: Sequence[Callable[[int], object]], cover: Cover | None) -> None:
        self.functions = functions
        self.per_sample = bool(functions or (cover and cover.begin_sample))  # whether to call begin_sample

    def begin_sample(self, scope: Scope) -> None:
        """Call this before a stage works on the sample that `scope` belongs to."""
        reseed(self.functions, scope)

    def run(self, context: Context, function: Callable[..., T], *args: Any) -> T:
        """`context.run(function, *args)`, which leaves the process-wide generators as they were."""
        if not self.per_sample:
            return context.run(function, *args)
        with preserved():
            return context.run(function, *args)


def reseed(functions: Sequence[Callable[[int], object]], scope: Scope) -> None:
    """Seed the process-wide generators for the sample that `scope` belongs to."""
    if background.get():
        if functions:
            warn(
                "reseed= is not safe on a background thread, where it would disturb the model, and was not "
                'applied. Give this reader workers=1 and backend="process".'
            )
        return
    if (cover := scope.stage.cover) and cover.begin_sample:
        cover.begin_sample()
    if functions:
        for number, function in enumerate(functions):
            call_apart(function, small_seed(scope.path() + tag(keys.Stream.RESEED, number)))


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Leave the generators of the imported frameworks as they were. OpenCV offers no way to read its own."""
    with contextlib.ExitStack() as restore:
        if not background.get():
            if paddle := sys.modules.get("paddle"):
                cpu = paddle.framework.core.default_cpu_generator()
                restore.callback(cpu.set_state, cpu.get_state())
                restore.callback(paddle.set_rng_state, paddle.get_rng_state())  # the current device's
            if dataset := sys.modules.get("mindspore.dataset"):
                restore.callback(call_apart, dataset.config.set_seed, dataset.config.get_seed())
        yield


def call_apart(function: Callable[[int], object], value: int) -> None:
    # MindSpore's set_seed also seeds numpy and `random`: let it do that to a scope that nobody uses.
    token = current.set(Scope(b"", None, StageContext()))
    try:
        function(value)
    finally:
        current.reset(token)
