"""Digest a script's weights before its first step, and its loss and weights at each step."""

from typing import Any, NamedTuple

from reprodata.audit.messages import TensorDigest, Training, TrainingStep
from reprodata.audit.probe.trace import user_line
from reprodata.digest import fields
from reprodata.record.values import summary


class _Parameter(NamedTuple):
    tensor: Any
    name: str | None
    where: str | None


def _value(tensor: Any, where: str | None) -> TensorDigest:
    (field,) = fields(tensor).values()
    digest = field.digest()
    whole = f"{summary(field.dtype, field.array.shape)}, digest {digest}"
    return TensorDigest(digest, str(field.array.flat[0]) if field.array.size == 1 else whole, where)


class Model:
    """The parameters that the script trains.

    A step is a backward pass, or else a change of them between two batches.
    """

    def __init__(self, training: Training) -> None:
        self._training = training
        self._parameters: list[_Parameter] = []
        # True if an optimizer exists whose backward passes cannot be observed.
        self.steps_are_hidden = False
        # The epoch and step of the batch that the script has.
        self._at: tuple[int, int] | None = None
        self._before: dict[str, TensorDigest] = {}
        self._loss: TensorDigest | None = None
        self._stepped = False

    def add(self, parameter: Any, unseeded: str | None, name: str | None = None) -> None:
        """Track a new parameter. `unseeded` names the framework's seeding function if the script has not called it."""
        if not self._parameters:
            self._training.unseeded = unseeded
        self._parameters.append(_Parameter(parameter, name, user_line() or None))

    def _weights(self) -> dict[str, TensorDigest]:
        found: dict[str, TensorDigest] = {}
        for number, (tensor, given, where) in enumerate(self._parameters):
            name = given or tensor.name
            found[f"{name} ({number})" if name in found else name] = _value(tensor, where)
        return found

    def before_step(self, epoch: int, step: int) -> None:
        """Begin a step, as the script is about to get a batch."""
        self.after_step()
        self._at, self._loss, self._stepped = (epoch, step), None, False
        if self.steps_are_hidden:
            self._before = self._weights()

    def computed(self, loss: Any) -> None:
        """Record a scalar that the script has computed. The last one before the next batch is taken for the loss."""
        if self._at is not None:
            self._loss = _value(loss, user_line() or None)

    def backward(self, loss: Any) -> None:
        """Record that the script is starting a backward pass from `loss`."""
        if self._at is not None:
            self._training.weights = self._training.weights or self._weights()
            self._stepped = True
            self.computed(loss)

    def after_step(self) -> None:
        """End the current step, if there is one, and keep it if the script trained in it."""
        at, self._at = self._at, None
        if at is None or not (self._stepped or self._before):
            return
        after = self._weights()
        if self._stepped or any(after.get(name) != value for name, value in self._before.items()):
            self._training.weights = self._training.weights or self._before
            self._training.steps.append(TrainingStep(*at, self._loss, after))
