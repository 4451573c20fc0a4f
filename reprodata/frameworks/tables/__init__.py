"""One table for each framework. Importing a table imports its framework, so they are reached through `imported`."""

import importlib
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from reprodata.frameworks.generator import ProcessGenerator

Reduced = tuple[Callable[..., object], tuple[object, ...]]

NAMES = ("paddle", "mindspore", "torch", "cv2")  # of the packages, and of their tables
WITH_TENSORS = NAMES[:3]


class Table(Protocol):
    """What each module here has. OpenCV's has only the first two."""

    GENERATORS: Sequence["ProcessGenerator"]

    def watch(self) -> None:
        """Make each draw and each seeding call report to `frameworks.seeding`. Called once in a process."""

    Tensor: type

    def to_numpy(self, tensor: Any) -> "NDArray[Any]":
        """Its values. bfloat16 becomes float32."""

    def is_bfloat16(self, tensor: Any) -> bool:
        """Whether it has the one common dtype that numpy lacks."""

    def copy_tensor(self, tensor: Any) -> object:
        """A copy with memory of its own."""

    def reduce_tensor(self, tensor: Any) -> Reduced | None:
        """How to pickle it, or None where the framework's own way will do."""


def table(name: str) -> Table:
    """The table of a framework that is imported."""
    return cast(Table, sys.modules.get(module := f"{__name__}.{name}") or importlib.import_module(module))


def imported(names: Sequence[str] = NAMES) -> dict[str, Table]:
    """The table of each of these frameworks that the program has imported."""
    return {name: table(name) for name in names if sys.modules.get(name) is not None}


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance(value, module.name)`, without importing the module: some cannot load side by side."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)
