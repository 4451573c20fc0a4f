"""Act when the program imports a module, without importing it. This file needs neither numpy nor a framework.

Python has no hook for "this module has been executed". So one finder goes to the front of `sys.meta_path`. It has
importlib ask the other finders, and wraps the loader that they find. Once the module runs, it has its own loader back
and cannot tell. For a name that nobody waits for, the finder does nothing.

Other hooks, such as wrapt's, work in the same way. So ours must expect to be asked again during its own search, and
must neither copy nor change a loader.
"""

import contextlib
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple


class _Hook(NamedTuple):
    callback: Callable[[ModuleType], object]
    around: Callable[[], AbstractContextManager[object]]


# The hooks, by module name and then by the token that cancels each.
_waiting: dict[str, dict[object, _Hook]] = {}
# The names that are being found or loaded. OpenCV's package imports its extension module under its own name.
_busy: set[str] = set()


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
        # `import_module` waits for another thread that is still importing it.
        callback(importlib.import_module(name))
        return lambda: None
    token = object()
    hooks = _waiting.setdefault(name, {})
    hooks[token] = _Hook(callback, around)
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)

    def cancel() -> None:
        hooks.pop(token, None)

    return cancel


@contextlib.contextmanager
def _busy_with(name: str) -> Iterator[None]:
    _busy.add(name)
    try:
        yield
    finally:
        _busy.discard(name)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _waiting.get(name) or name in _busy or name in sys.modules:
            return None
        with _busy_with(name):
            spec = importlib.util.find_spec(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _HookedLoader(spec)  # type: ignore[assignment]
        return spec


class _HookedLoader:
    """A proxy for a module's own loader, which runs the hooks around whichever of its methods loads the module."""

    _own: Any = None

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec, self._own = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._own, name)
        return functools.partial(self._load, found) if name in ("exec_module", "load_module") else found

    def _load(self, load: Callable[..., object], *module_or_name: object) -> object:
        name, hooks = self._spec.name, _waiting[self._spec.name]
        self._spec.loader = self._own
        for module in module_or_name:
            if isinstance(module, ModuleType):
                module.__loader__ = self._own
        with _busy_with(name), contextlib.ExitStack() as stack:
            for hook in list(hooks.values()):
                stack.enter_context(hook.around())
            loaded = load(*module_or_name)
        # A module that was executed by hand is not the one that the program will import.
        while hooks and name in sys.modules:
            hooks.pop(next(iter(hooks))).callback(sys.modules[name])
        return loaded
