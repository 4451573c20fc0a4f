"""The one place that names the frameworks, and through which lower layers reach their folders.

Importing a module of a framework's folder imports that framework. So callers ask only for frameworks that the
program has imported.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, Protocol, cast

if TYPE_CHECKING:
    from numpy.typing import NDArray

Reduced = tuple[Callable[..., object], tuple[object, ...]]

# Each framework's import name, and its folder in `reprodata/frameworks`. Every folder has `generators.py`.
FOLDERS = {"paddle": "paddle", "mindspore": "mindspore", "torch": "torch", "cv2": "opencv"}
NAMES = tuple(FOLDERS)
# The training frameworks. Their folders also have `run`, the plugin of `reprodata run`.
WITH_TENSORS = ("paddle", "mindspore", "torch")
# Those whose folders also have `audit.py`, the probes for a training script.
AUDITED = ("paddle", "mindspore")

# Programs and modules that only start ranks. They are not seeded: two jobs would draw the same ports and names.
LAUNCHERS = frozenset(
    {"paddle.distributed.launch", "paddle.distributed.fleet.launch", "fleetrun", "msrun"}
    | {"mindspore.parallel.cluster.run", "torch.distributed.run", "torchrun"}
)


class Generators(Protocol):
    """What a framework's `generators.py` has. OpenCV's has only the first two members."""

    GENERATORS: Sequence[Any]  # each a `scope.process_wide.generator.ProcessGenerator`

    def watch(self) -> None:
        """Make each draw and each seeding call report to `process_wide.seeding`. Called once in a process."""

    Tensor: type

    def to_numpy(self, tensor: Any) -> "NDArray[Any]":
        """Return the tensor's values. bfloat16 becomes float32."""

    def is_bfloat16(self, tensor: Any) -> bool:
        """Return whether the tensor has the one common dtype that numpy lacks."""

    def copy_tensor(self, tensor: Any) -> object:
        """Return a copy of the tensor with memory of its own."""

    def reduce_tensor(self, tensor: Any) -> Reduced | None:
        """Return how to pickle the tensor, or None where the framework's own way will do."""


def load(name: str, part: Literal["generators", "run", "audit"]) -> ModuleType:
    """Import one module of a framework's folder."""
    module = f"reprodata.frameworks.{FOLDERS[name]}.{part}"
    return sys.modules.get(module) or importlib.import_module(module)


def generators(name: str) -> Generators:
    """Return the `generators.py` of a framework."""
    return cast(Generators, load(name, "generators"))


def imported(names: Sequence[str] = NAMES) -> dict[str, Generators]:
    """Return the `generators.py` of each of these frameworks that the program has imported."""
    return {name: generators(name) for name in names if sys.modules.get(name) is not None}


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance(value, module.name)`, without importing the module: some cannot load side by side."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)
