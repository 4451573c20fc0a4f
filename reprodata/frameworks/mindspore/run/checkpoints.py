"""Report the checkpoints that MindSpore saves, loads and removes.

With `async_save`, a thread or a fork writes the file while training goes on. So the position is taken when
`save_checkpoint` is called, and written by whoever writes the checkpoint, straight after it.
"""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import mindspore

from reprodata.frameworks.mindspore import private
from reprodata.launch import swap
from reprodata.launch.session import Session

Function = Callable[..., Any]
_session: Session


def _save(stock: Function, *args: Any, **kwargs: Any) -> Any:
    if private.is_scheduler():  # it has read nothing, and would pass for rank 0
        return stock(*args, **kwargs)
    given = inspect.signature(stock).bind_partial(*args).arguments | kwargs
    name = given.get("ckpt_file_name", given.get("file"))
    # MindSpore adds the suffix if it is missing.
    suffix = "." + str(given.get("format", "ckpt"))
    planned = name + suffix if isinstance(name, str) and not name.endswith(suffix) else name
    with private.after_writing_checkpoint(_session.saving(planned)):
        result = stock(*args, **kwargs)
    if given.get("async_save") == "process" and _session.options.protect:
        # The fork's own count is lost.
        _session.saver.written += 1
    return result


def _load(stock: Function, *args: Any, **kwargs: Any) -> Any:
    result = stock(*args, **kwargs)
    if not private.is_scheduler():
        _session.loaded(args[0] if args else kwargs.get("ckpt_file_name", kwargs.get("file")))
    return result


def _remove(stock: Function, manager: object, file_name: str) -> None:
    stock(manager, file_name)
    _session.removed(file_name)


def install(session: Session) -> None:
    """Wrap the two functions under all their names, since MindSpore's callbacks have imported them too."""
    global _session
    _session = session
    wrappers = {mindspore.save_checkpoint: _save, mindspore.load_checkpoint: _load}
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "mindspore"]
    swap.rebind({stock: swap.wrapped(stock, wrapper) for stock, wrapper in wrappers.items()}, modules)
    swap.wrap(private.CheckpointManager, "remove_ckpoint_file", _remove)
