"""Let the audit see a DataLoader in PyTorch's style, and vary its workers."""

import inspect
from collections.abc import Callable
from typing import Any

from reprodata.audit.probe.trace import user_line
from reprodata.audit.script.probe.loops import Loops
from reprodata.launch import swap

Function = Callable[..., Any]
_NEED_WORKERS = ("persistent_workers", "prefetch_factor", "multiprocessing_context", "timeout")


def watch_loaders(loops: Loops, stock: Any) -> None:
    """Report the loaders of this class to `loops`."""
    names = list(inspect.signature(stock.__init__).parameters)[1:]

    def construct(constructor: Function, loader: Any, /, *args: Any, **kwargs: Any) -> None:
        arguments = dict(zip(names, args, strict=False), **kwargs)
        loops.note_suite(arguments.get("dataset"))
        loops.made("DataLoader", arguments.get("num_workers", 0), user_line())
        if (count := loops.conditions.workers) is not None:
            arguments["num_workers"] = count
            for name in () if count else _NEED_WORKERS:
                arguments.pop(name, None)
        constructor(loader, **arguments)

    def iterate(begin: Function, loader: Any) -> Any:
        with loops.opening(loader):
            return begin(loader)

    swap.wrap(stock, "__init__", construct)
    swap.wrap(stock, "__iter__", iterate)
