"""Follow the program's optimizer steps and signal handlers, so that a save knows which batches were trained on.

A framework's plugin reports each step. A signal handler is known by a wrapper that `signal.signal` puts round it, and
that `signal.getsignal` takes off again. No signal is held back or changed.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextvars
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from reprodata.launch import frames, swap

if TYPE_CHECKING:
    from reprodata.launch.loader import Loader


class _Handler:
    """One of the program's signal handlers."""

    running = 0
    # Whether one has ended the program.
    has_exited = False

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function

    def __call__(self, *args: object) -> object:
        _Handler.running += 1
        try:
            return self._outside_any_sample(*args) if frames.in_scope() else self.function(*args)
        except SystemExit:
            _Handler.has_exited = True
            raise
        finally:
            _Handler.running -= 1

    def _outside_any_sample(self, *args: object) -> object:
        """With no workers the signal may find a sample being loaded. What the handler saves is no data for that."""
        from reprodata.scope.context import current

        context = contextvars.copy_context()
        context.run(current.set, None)
        return context.run(self.function, *args)


def _unwrapped(handler: object) -> object:
    return handler.function if isinstance(handler, _Handler) else handler


def _set_handler(stock: Callable[..., object], number: int, handler: Any, /) -> object:
    is_programs = callable(handler) and handler is not _signal.default_int_handler
    return _unwrapped(stock(number, _Handler(handler) if is_programs else handler))


def watch_signals() -> None:
    """Wrap the handlers that the program has set, and those that it will set."""
    handlers = {number: _signal.getsignal(number) for number in _signal.valid_signals()}
    swap.replace_builtin(_signal, "signal", _set_handler)
    swap.replace_builtin(_signal, "getsignal", lambda stock, number: _unwrapped(stock(number)))
    for number, handler in handlers.items():
        if callable(handler) and frames.in_main_thread():
            _signal.signal(number, handler)


def was_stopped() -> bool:
    """At exit: return True if a signal or an exception ended the program, and not its own plan."""
    return _Handler.has_exited or hasattr(sys, "last_value")


class OptimizerSteps:
    """The optimizer steps of one process. `before_step` may raise, and so keep a wrong step from being taken."""

    def __init__(self, snapshot: Callable[[], Any], before_step: Callable[[], None]) -> None:
        self._snapshot, self._before_step = snapshot, before_step
        self.steps = 0
        # The loader that gave the last batch before the latest step.
        self.leader: Loader | None = None
        # A `snapshot` of the global generators, from when the first batch that has not been trained on was asked for.
        self.generators: Any = None
        # The loaders that have given a batch since the latest step, the latest last, with their loops.
        self._given: dict[Loader, int] = {}
        self._given_before: dict[Loader, int] = {}
        self._is_stepping = False
        # How many steps the latest batch has had, and the fewest that an earlier one had.
        self._steps_on_batch = self._fewest_on_batch = 0
        self._handled: BaseException | None = None

    def before_batch(self, loader: Loader) -> None:
        """The program asks `loader` for a batch."""
        progress = loader.progress
        is_fresh = not progress.untrained if progress.gaps.most else self.leader is None
        if self.generators is None or is_fresh:
            self.generators = self._snapshot()
        self._handled, self._is_stepping = sys.exc_info()[1], False
        if self._steps_on_batch:
            self._fewest_on_batch = min(self._fewest_on_batch or sys.maxsize, self._steps_on_batch)
            self._steps_on_batch = 0

    def after_batch(self, loader: Loader) -> None:
        """`loader` has given a batch."""
        self._given.pop(loader, None)
        self._given[loader] = loader.loops
        if len(self._given) > _MOST_LOADERS:
            del self._given[next(iter(self._given))]

    def begin_step(self) -> None:
        """An optimizer is about to change the weights."""
        if not frames.in_reader():
            self._before_step()
            self._is_stepping = True

    def end_step(self) -> None:
        """The optimizer has done so. The step counts for the latest loader, and for any that is read beside it."""
        if frames.in_reader():
            return
        if self._given:
            *others, self.leader = self._given
            self.leader.progress.step()
            for loader in others:
                # A loop for evaluation does not last from one step to the next.
                if self._given_before.get(loader) == loader.loops:
                    loader.progress.step()
                else:
                    loader.progress.untrained = 0
            self._given_before, self._given = self._given, {}
        elif self.leader is not None:
            # A trainer that reads ahead takes its last step with no new batch.
            self.leader.progress.step()
        self.steps += 1
        self._steps_on_batch += 1
        self.generators, self._is_stepping = None, False

    @property
    def is_torn(self) -> bool:
        """True if the weights have had only a part of a batch's update."""
        return self._is_stepping or (self.is_interrupted and 0 < self._steps_on_batch < self._fewest_on_batch)

    @property
    def is_interrupted(self) -> bool:
        """True in a signal handler, and while an exception from the latest batch's time is being handled."""
        error = sys.exc_info()[1]
        is_new = error is not None and error is not self._handled and not isinstance(error, StopIteration)
        return is_new or (_Handler.running > 0 and frames.in_main_thread())


# That one step may take batches from.
_MOST_LOADERS = 64
