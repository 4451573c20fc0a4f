"""The one place that names the frameworks, and through which lower layers reach their folders.

A folder's `facts.py` imports no framework, so it may be read at any time. Each of its other modules imports the
framework, so callers ask for those only when the program has imported it.
"""

import functools
import importlib
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, cast

if TYPE_CHECKING:
    from numpy.typing import NDArray

Reduced = tuple[Callable[..., object], tuple[object, ...]]

# Each framework's import name, and its folder in `reprodata/frameworks`.
# Every folder has `facts.py` and `generators.py`.
FOLDERS = {"paddle": "paddle", "mindspore": "mindspore", "torch": "torch", "cv2": "opencv"}
NAMES = tuple(FOLDERS)
# The training frameworks. Their folders also have `run`, the plugin of `reprodata run`, and `audit.py`.
WITH_TENSORS = ("paddle", "mindspore", "torch")


class LaunchedRank(NamedTuple):
    """The rank that a launcher has given this process."""

    rank: int
    world_size: int
    # Why the numbers may be wrong, and how to settle them.
    doubt: str | None = None


class Facts(NamedTuple):
    """What can be said of a framework without importing it. A class is named by its module and its name."""

    title: str
    # Programs and modules that only start ranks. They are not seeded: two jobs would draw the same ports and names.
    launchers: tuple[str, ...] = ()
    # The variables in which its launcher passes the rank and the number of ranks.
    rank_variables: tuple[str, str] | None = None
    # Returns the rank where the launcher passes it in some other way, and else None.
    special_rank: Callable[[], LaunchedRank | None] = lambda: None
    # Returns True in a helper process of the launcher that runs the script and trains nothing.
    is_scheduler: Callable[[], bool] = lambda: False
    # Its loader class in PyTorch's style, which has a `dataset` attribute.
    loader_class: tuple[str, str] | None = None
    # The base class of its dataset graphs. A framework that has one also has `graph.py`.
    graph_class: tuple[str, str] | None = None
    # The base class of its datasets that must be iterated, even if they have `__len__` and `__getitem__`.
    stream_class: tuple[str, str] | None = None
    # The class of the generators that a program can make for itself. They have a `get_state`.
    generator_class: tuple[str, str] | None = None
    # Prefixes of the modules whose code reads data on behalf of a loader.
    loader_modules: tuple[str, ...] = ()
    # The thread functions of its pools that give each piece of work to whichever thread is free.
    pool_functions: tuple[tuple[str, str], ...] = ()
    checkpoint_suffixes: tuple[str, ...] = ()
    # A pattern for the files that a killed worker leaves in /dev/shm, with `{pid}` in it.
    shared_memory: str | None = None
    # The top-level functions whose calls the audit logs as draws. They must include `rand`.
    traced_draws: tuple[str, ...] = ()
    # Whether the pytest plugin seeds its generators for each test.
    seeded_in_tests: bool = False
    # Whether its folder has `demo.py`.
    has_demo: bool = False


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


def load(name: str, module: Literal["facts", "generators", "run", "audit", "graph", "demo"]) -> ModuleType:
    """Import one module of a framework's folder."""
    path = f"reprodata.frameworks.{FOLDERS[name]}.{module}"
    return sys.modules.get(path) or importlib.import_module(path)


@functools.cache
def facts() -> dict[str, Facts]:
    """Return the facts of every framework, installed or not, by its import name."""
    return {name: load(name, "facts").FACTS for name in NAMES}


def is_launcher(program: str) -> bool:
    """Return True for a program or module that only starts ranks."""
    return any(program in each.launchers for each in facts().values())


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
