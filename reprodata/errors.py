"""One exception tree, and the warning for when the guarantee cannot hold."""

import numbers
import sys
import warnings
from types import FrameType


class ReprodataError(Exception):
    """The base of every error that reprodata raises."""


class UsageError(ReprodataError, ValueError, TypeError):
    """An argument or input that cannot be honoured. The message names the fix."""


class StateError(UsageError):
    """A saved state that does not fit this reader."""


class FrameworkError(ReprodataError, ImportError):
    """A framework that an adapter needs cannot be imported."""


class WorkerError(ReprodataError, RuntimeError):
    """A task that killed or stalled every worker that it was given to."""


class SampleError(ReprodataError, RuntimeError):
    """A source or stage raised. The original exception is the `__cause__`."""

    def __init__(self, stage: str, sample: object, reason: str) -> None:
        super().__init__(stage, sample, reason)
        self.stage, self.sample, self._reason = stage, sample, reason
        self.epoch: int | None = None
        self.step: int | None = None
        self._in_adapter = False  # its user has no reader to call

    def __str__(self) -> str:
        what = f"{self.stage} failed" + ("" if self.sample is None else f" on sample {self.sample}")
        if self.epoch is None:
            return f"{what}: {self._reason}"
        skip = ', or pass on_error="skip" to map()' if self.stage.startswith("map(") else ""
        replay = f"reader.at(epoch={self.epoch}, step={self.step}){skip}"
        if self._in_adapter:
            replay = f"set_epoch({self.epoch}) and a new loop. With no workers, a debugger can follow it"
        return f"{what} (epoch {self.epoch}, batch {self.step}): {self._reason}\nReplay it with {replay}."


class ReproducibilityWarning(UserWarning):
    """Something happened that the guarantee does not cover."""


def warn(message: str) -> None:
    """Issue a ReproducibilityWarning that points at the nearest line outside this package."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "reprodata":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ReproducibilityWarning, stacklevel=level)


def whole(name: str, value: object, least: int = 0) -> int:
    """Return `value` as an int, or refuse it unless it is a whole number of at least `least`."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    raise UsageError(
        f"{name} must be an integer of at least {least}, not {value!r}. Pass {name}={least}, say."
    )


def one_of(name: str, value: object, *choices: object) -> None:
    """Refuse `value` unless it is among `choices`."""
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
