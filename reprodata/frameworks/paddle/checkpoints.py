"""Under `reprodata run`, report the checkpoints that Paddle saves and loads."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from typing import Any

import paddle

from reprodata.launch import swap
from reprodata.launch.session import Session

Function = Callable[..., Any]
_WEIGHTS = ".pdparams"
_session: Session
_stock_of: dict[Function, Function] = {}


def _arguments(stock: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return inspect.signature(stock).bind_partial(*args).arguments | kwargs


def _path(given: dict[str, Any], suffix: str = "") -> Any:
    """The checkpoint's path. Functions that take a prefix get a `suffix`. Paddle 3.3 takes PyTorch's name too."""
    path = next((given[name] for name in ("path", "model_path", "f") if name in given), None)
    return re.sub(r"\.pd(params|opt|model)$", "", os.fspath(path)) + suffix if suffix and path else path


def _save(stock: Function, *args: Any, _suffix: str = "", **kwargs: Any) -> Any:
    given = _arguments(stock, args, kwargs)
    # A bare tensor is data, and a dataset may have a file for each sample.
    saved = _session.saving(None if isinstance(given.get("obj"), paddle.Tensor) else _path(given, _suffix))
    result = stock(*args, **kwargs)
    saved()
    return result


def _load(stock: Function, *args: Any, _suffix: str = "", **kwargs: Any) -> Any:
    result = stock(*args, **kwargs)
    path = _path(_arguments(stock, args, kwargs), _suffix)
    if not isinstance(result, paddle.Tensor) and (not _suffix or os.path.isfile(path)):
        _session.loaded(path)
    return result


def _save_on_thread(stock: Function, *args: Any, **kwargs: Any) -> Any:
    """`async_save` starts a thread on its module's `save`. The position is that of the call."""
    module, saved = inspect.getmodule(stock), _session.saving(_path(_arguments(stock, args, kwargs)))
    write = module.save  # type: ignore[union-attr]

    def write_and_report(*args: Any) -> None:
        # Our own `save` would report the position at which the thread runs.
        _stock_of.get(write, write)(*args)
        saved()

    module.save = write_and_report  # type: ignore[union-attr]
    try:
        return stock(*args, **kwargs)
    finally:
        module.save = write  # type: ignore[union-attr]


def install(session: Session) -> None:
    """Give the public names to wrappers."""
    global _session
    _session = session
    save_weights, load_weights = (functools.partial(each, _suffix=_WEIGHTS) for each in (_save, _load))
    wrappers: dict[Function, Function] = {
        paddle.save: _save,
        paddle.load: _load,
        paddle.static.save: save_weights,
        paddle.static.load: load_weights,
    }
    distributed = paddle.distributed
    # Their position lies beside the folder. With async_save, another process writes the files.
    for module, name, wrapper in (
        (paddle, "async_save", _save_on_thread),
        (distributed, "save_state_dict", _save),
        (distributed, "load_state_dict", _load),
    ):
        if hasattr(module, name):
            wrappers[getattr(module, name)] = wrapper
    stand_ins = {stock: swap.wrapped(stock, wrapper) for stock, wrapper in wrappers.items()}
    _stock_of.update({ours: stock for stock, ours in stand_ins.items()})
    swap.rebind(stand_ins, [paddle, paddle.framework, paddle.static, distributed])  # type: ignore[arg-type]
    # Model.save calls paddle.save in dygraph mode, but Model.load reads the files by itself.
    swap.wrap(paddle.Model, "load", load_weights)
