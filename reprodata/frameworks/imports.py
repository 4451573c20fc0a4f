"""Act when the program imports a module, without importing it. This file needs neither numpy nor a framework.

Python has no hook for "this module has been executed". So one finder goes to the front of `sys.meta_path`. It lets
the other finders find the module, and puts the callbacks behind its loader. Once the module runs, it has its own
loader back and cannot tell. For a name that nobody waits for, the finder does nothing.
"""

import contextlib
import copy
import importlib
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NamedTuple


class _Hook(NamedTuple):
    callback: Callable[[ModuleType], object]
    around: Callable[[], AbstractContextManager[object]]


_waiting: dict[str, dict[object, _Hook]] = {}  # by module name, and then by the token that cancels the hook
_loading: set[str] = set()  # OpenCV's package imports its extension module under its own name


def when_imported(
    name: str,
    callback: Callable[[ModuleType], object],
    *,
    around: Callable[[], AbstractContextManager[object]] = contextlib.nullcontext,
) -> Callable[[], None]:
    """Call `callback(module)` once: now if the module `name` is imported, or else at the end of its import.

    The module's own code then runs under `around()`. Returns a function that cancels the call.
    """
    if sys.modules.get(name) is not None:
        callback(importlib.import_module(name))  # waits for another thread that is still importing it
        return lambda: None
    token = object()
    hooks = _waiting.setdefault(name, {})
    hooks[token] = _Hook(callback, around)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)

    def cancel() -> None:
        hooks.pop(token, None)

    return cancel


class _Finder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _waiting.get(name) or name in _loading:
            return None
        later = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None or spec.loader is None:
            return spec
        loader, hooks = spec.loader, _waiting[name]

        def exec_module(module: ModuleType) -> None:
            spec.loader = module.__loader__ = loader
            with contextlib.ExitStack() as stack:
                _loading.add(name)
                stack.callback(_loading.discard, name)
                for hook in list(hooks.values()):
                    stack.enter_context(hook.around())
                loader.exec_module(module)
            while hooks:
                hooks.pop(next(iter(hooks))).callback(sys.modules[name])

        spec.loader = copy.copy(loader)
        spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
