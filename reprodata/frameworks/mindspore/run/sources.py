"""Give each source that the program makes a loader, and turn it into a drop-in if there is one.

A drop-in derives from its stock class. So the stock constructor can change the class of the object that it is given,
and go on with the drop-in's. What reprodata and MindSpore construct for themselves passes through untouched.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from reprodata.errors import Refused, refusing
from reprodata.frameworks.mindspore import private, stock
from reprodata.frameworks.mindspore.datasets import builtin
from reprodata.frameworks.mindspore.datasets.base import Covered
from reprodata.frameworks.mindspore.run.links import Link
from reprodata.keys import Stream
from reprodata.launch import frames, swap
from reprodata.launch.loader import Loader
from reprodata.launch.session import Session
from reprodata.reading.reader import Reader

Function = Callable[..., Any]
_DROP_INS: dict[type, Any] = {getattr(stock, ours.__name__): ours for ours in builtin.SOURCES}
_OUR_ARGUMENTS = ("seed", "name", "fixed_epoch", "logical_workers")
_session: Session


@functools.cache
def _covering(cls: type) -> type:
    """The class that an instance of `cls` gets. The methods of the program's own subclass still come first."""
    drop_in: type = _DROP_INS[private.stock_class(cls)]
    if cls in _DROP_INS or issubclass(cls, Covered):
        return drop_in if cls in _DROP_INS else cls
    return type(cls.__name__, (cls, drop_in), {"__module__": cls.__module__})


def _construct(constructor: Function, dataset: Any, /, *args: Any, **kwargs: Any) -> None:
    """In place of the constructor of each drop-in, and of its stock class."""
    stock_class = private.stock_class(type(dataset))
    if frames.caller() in ("reprodata", "mindspore") or stock_class not in _DROP_INS:
        constructor(dataset, *args, **kwargs)
        return
    names = list(inspect.signature(stock_class).parameters)
    arguments = dict(zip(names, args, strict=False), **kwargs)
    shards = (getattr(arguments.get(name), "num_shards", None) for name in ("sampler", "batch_sampler"))
    split = any(count not in (None, 1) for count in (arguments.get("num_shards"), *shards))
    loader = _session.new_loader(type(dataset).__name__, Stream.MINDSPORE, split=split)
    if kwargs.get("seed") is not None or isinstance(arguments.get("source"), Reader):
        _cover(dataset, args, kwargs)
        loader.keep_own(dataset.reading_plan().reader.options.seed)
        Link(loader).attach(dataset)
    else:
        _cover_or_leave(dataset, loader, args, kwargs)


def _cover(dataset: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    dataset.__class__ = _covering(dataset.__class__)
    _DROP_INS[private.stock_class(type(dataset))].__init__(dataset, *args, **kwargs)


def _cover_or_leave(dataset: Any, loader: Loader, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    cls, attributes, refusal = type(dataset), dict(vars(dataset)), ""
    stock_class: Any = private.stock_class(cls)
    stock_kwargs = {name: value for name, value in kwargs.items() if name not in _OUR_ARGUMENTS}
    if isinstance(dataset, Covered):  # the program names a drop-in, so nothing stock is behind it
        loader.covered = True
    if loader.covered:
        defaults = {"name": loader.name, "logical_workers": _session.options.logical_workers}
        try:
            with refusing():
                _cover(dataset, args, {**defaults, **kwargs, "seed": loader.seed})
        except Refused as error:
            if issubclass(cls, Covered):
                raise
            dataset.__class__, dataset.__dict__, refusal = cls, attributes, str(error)
        else:
            loader.own_name = kwargs.get("name", "")
            loader.follows_script = _session.options.protect and kwargs.get("fixed_epoch") is None
            dataset.follow_script()
            make_stock = functools.cache(lambda: stock_class(*args, **stock_kwargs))
            return Link(loader, None if issubclass(cls, Covered) else make_stock).attach(dataset)
    stock_class.__init__(dataset, *args, **stock_kwargs)  # what MindSpore refuses too is raised in its words
    Link(loader).attach(dataset)
    loader.leave_to_stock(refusal)


def _construct_other(constructor: Function, dataset: Any, /, *args: Any, **kwargs: Any) -> None:
    """In place of the constructor that all datasets share."""
    constructor(dataset, *args, **kwargs)
    if not getattr(dataset, "children", None) and private.stock_class(type(dataset)) not in _DROP_INS:
        loader = _session.new_loader(type(dataset).__name__)
        Link(loader).attach(dataset)
        loader.leave_to_stock("There is no drop-in for it. Read its data through a GeneratorDataset.")


def install(session: Session) -> None:
    """Wrap the constructors."""
    global _session
    _session = session
    for cls in (*_DROP_INS, *_DROP_INS.values()):
        swap.wrap(cls, "__init__", _construct)
    swap.wrap(stock.Dataset, "__init__", _construct_other)
