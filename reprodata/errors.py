"""One exception tree, and the warning for when the guarantee cannot hold."""

import contextlib
import importlib
import inspect
import numbers
import os
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType


class ReprodataError(Exception):
    """The base of every error that reprodata raises."""


class UsageError(ReprodataError, ValueError, TypeError):
    """An argument or input that cannot be honoured. The message names the fix."""


class Refused(UsageError):
    """A drop-in cannot do what the program asks, and has changed nothing. `reprodata run` then falls back."""


class StateError(UsageError):
    """A saved state that does not fit this reader."""


class FrameworkError(ReprodataError, ImportError):
    """A framework or an optional library cannot be imported."""


class WorkerError(ReprodataError, RuntimeError):
    """A task that killed or stalled every worker that it was given to."""


class SampleError(ReprodataError, RuntimeError):
    """A source or stage raised. The original exception is the `__cause__`.

    Attributes:
        stage: The stage that failed, as in `map(decode)`.
        kind: The kind of that stage, as in `map`.
        sample: The sample's index or key, or None if the stage was working on a batch.
        epoch: The epoch in which it failed.
        step: The step of that epoch, counted from 0.

    Example:
        >>> try:
        ...     list(rd.Pipeline([1, 0]).map(lambda n: 1 / n).reader(seed=0))
        ... except rd.SampleError as error:
        ...     print(error.sample, repr(error.__cause__))
        1 ZeroDivisionError('division by zero')
    """

    def __init__(self, stage: str, sample: object, reason: str, kind: str = "") -> None:
        super().__init__(stage, sample, reason)
        self.stage, self.sample, self._reason, self.kind = stage, sample, reason, kind
        self.epoch: int | None = None
        self.step: int | None = None
        self._advice = ""
        # The name of the attribute, if the cause is an AttributeError on None. Pickling the cause loses that.
        self.asked_of_none: str | None = None

    def locate(self, epoch: int, step: int, advice: str) -> None:
        """Add what only the reader knows: where the sample was due, and how to get at it again."""
        self.epoch, self.step, self._advice = epoch, step, advice

    def __str__(self) -> str:
        what = f"{self.stage} failed" + ("" if self.sample is None else f" on sample {self.sample}")
        if self.epoch is None:
            return f"{what}: {self._reason}"
        return f"{what} (epoch {self.epoch}, batch {self.step}): {self._reason}\n{self._advice}"


class ReproducibilityWarning(UserWarning):
    """Something happened that the guarantee does not cover. The message names the fix.

    To make every such warning an error: `warnings.simplefilter("error", rd.ReproducibilityWarning)`.
    """


# Each is called with every warning, whatever the program's filters say.
listeners: list[Callable[[str], None]] = []
# The diverted warnings, by process id, so that a fork of a worker does not divert its own.
_outboxes: dict[int, list[str]] = {}


def divert_warnings() -> list[str]:
    """Collect this worker process's warnings in the returned list, for the consumer to issue."""
    return _outboxes.setdefault(os.getpid(), [])


def warn(message: str) -> None:
    """Issue a ReproducibilityWarning that points at the nearest line outside this package."""
    if (outbox := _outboxes.get(os.getpid())) is not None:
        if message not in outbox:
            outbox.append(message)
        return
    for listener in listeners:
        listener(message)
    level = 1
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "reprodata":
        frame = frame.f_back
        level += 1
    warnings.warn(message, ReproducibilityWarning, stacklevel=level)


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """A block that changes nothing before it has checked its input, so a plain UsageError from it is a refusal."""
    try:
        yield
    except UsageError as error:
        if type(error) is not UsageError:
            raise
        raise Refused(str(error)) from error


def optional(module: str, extra: str, user: str) -> ModuleType:
    """Import a library that comes with an extra. If it is missing, say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise FrameworkError(
            f"{user} needs {module}, which is not installed. In reprodata's folder, install the extra "
            f'reprodata[{extra}] with: pip install ".[{extra}]"'
        ) from error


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
