"""Spare each trial the imports that take seconds, by doing them once in its supervisor.

A module that is imported before the instruments are installed could draw or list unseen. So only known libraries are,
which do neither as they load. Each is imported in the target's order, and with the variables that it would have set.
"""

import contextlib
import gc
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from reprodata.audit.messages import Import
from reprodata.audit.probe.trace import is_user
from reprodata.registry import NAMES, WITH_TENSORS

_SLOW = frozenset(
    {
        "PIL",
        "albucore",
        "albumentations",
        "matplotlib",
        "pandas",
        "pyarrow",
        "pydantic",
        "scipy",
        "shapely",
    }
    | {"skimage", "sklearn", "sympy", "torchvision", *NAMES}
)
# Most trials would import these again.
_COMMON = ("numpy.ma", "concurrent.futures.thread", "multiprocessing.pool", "multiprocessing.synchronize")
_tried: set[str] = set()


def is_known_library(package: str) -> bool:
    """Return True for a package that is imported ahead, and so is never the user's own code."""
    return package in _SLOW


def preload(imports: Iterable[Import]) -> None:
    """Import each module that this process has not tried to import yet."""
    for module, environ in (*imports, *(Import(name, {}) for name in _COMMON)):
        if module not in _tried:
            _tried.add(module)
            os.environ.update(environ)
            # The target's own import will report it.
            with contextlib.suppress(Exception):
                importlib.import_module(module)
    # Searches for generators need not look through the libraries.
    gc.freeze()


class Imports:
    """Records the target's slow imports.

    A framework cannot be instrumented once the trial has begun, so its import calls `at_framework`, which ends the
    trial.
    """

    def __init__(self, at_framework: Callable[[Import], None]) -> None:
        self._at_framework, self._environ = at_framework, dict(os.environ)
        self._packages: set[str] = set()
        self._seen: list[Import] = []

    def listen(self) -> None:
        """Start recording. The audit hook cannot be removed, and slows down each call of `id`."""
        sys.addaudithook(self._notice)

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "import" or (package := arguments[0].partition(".")[0]) not in _SLOW:
            return
        environ = {}
        if package not in self._packages:
            self._packages.add(package)
            environ = dict(os.environ.items() - self._environ.items())
        if package in WITH_TENSORS and package not in _tried and importlib.util.find_spec(package):
            self._at_framework(Import(package, environ))
        self._seen.append(Import(arguments[0], environ))

    def done(self) -> list[Import]:
        """Return the imports that succeeded, except the user's own modules that have a library's name."""
        files = ((each, getattr(sys.modules.get(each.module), "__file__", None)) for each in self._seen)
        return [each for each, file in files if file and not is_user(file) and each.module not in _tried]
