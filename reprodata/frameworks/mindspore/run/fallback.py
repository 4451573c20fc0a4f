"""Hand a dataset to MindSpore when a drop-in refuses something later in its chain.

The program holds our objects by then, so they stay, and only their loaders are marked as not covered. MindSpore runs
every pipeline on a deep copy. The deep copy of such a dataset is a tree of stock classes, whose sources are made anew
from the program's arguments, and its other methods are MindSpore's too.

The parts of a split are never handed over: MindSpore would cut elsewhere, and rows would leak from one to another.
"""

import contextlib
import copy
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from reprodata.errors import Refused, refusing, warn
from reprodata.frameworks.mindspore import private, stock
from reprodata.frameworks.mindspore.datasets import builtin, chained
from reprodata.frameworks.mindspore.datasets.base import Covered
from reprodata.frameworks.mindspore.run.links import Link, beneath, link_of
from reprodata.launch import swap
from reprodata.launch.loader import Loader
from reprodata.launch.session import Session
from reprodata.loaders.base import DropIn

Function = Callable[..., Any]
_SAMPLER_CALLS = "_reprodata_sampler_calls"  # what a dataset's stock copy has to be told too
_SETS_SAMPLER = ("use_sampler", "add_sampler")
_ASKS_SAMPLER = ("is_shuffled", "is_sharded", "__getitem__")
_NOT_WRAPPED = ("__init__", "__deepcopy__", "parse", "parse_tree")
_session: Session


def replaceable(dataset: stock.Dataset) -> list[Loader]:
    """The loaders of those of its sources that MindSpore's own could replace."""
    return [link.loader for _, link in beneath(dataset) if link.make_stock]


def is_left(dataset: stock.Dataset) -> bool:
    """Whether MindSpore has taken over."""
    return not all(loader.covered for loader in replaceable(dataset))


def _deep_copy(ours: Function, dataset: Any, memo: dict[int, Any]) -> Any:
    if not is_left(dataset):
        return ours(dataset, memo)
    if (link := link_of(dataset)) and link.make_stock:
        stock_copy = copy.deepcopy(link.make_stock())
        link.attach(stock_copy)
    else:
        stock_copy = private.stock_node(dataset)
        stock_copy.children = [copy.deepcopy(child, memo) for child in dataset.children]
        for child in stock_copy.children:
            child.parent.append(weakref.ref(stock_copy))
        if isinstance(stock_copy, stock.FilterDataset):
            stock_copy.predicate = functools.partial(_is_true, stock_copy.predicate)
    for name, sampler, child in vars(dataset).get(_SAMPLER_CALLS, ()):
        getattr(stock_copy, name)(_as_given(sampler, child))
    memo[id(dataset)] = stock_copy
    return stock_copy


def _as_given(sampler: Any, child: object) -> Any:
    """A copy of it from before a dataset put its own sampler beneath."""
    stock_copy = copy.copy(sampler)
    if isinstance(stock_copy, stock.BuiltinSampler):
        stock_copy.child_sampler = child
    return stock_copy


def _is_true(predicate: Function, *columns: object) -> bool:
    return bool(predicate(*columns))


def _as_stock(name: str, dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
    if name in _SETS_SAMPLER or name in _ASKS_SAMPLER or name == "split":
        return getattr(copy.deepcopy(dataset), name)(*args, **kwargs)
    return getattr(super(DropIn, dataset), name)(*args, **kwargs)


def _forgiving(name: str, ours: Function, dataset: Any, /, *args: Any, **kwargs: Any) -> Any:
    """In place of each method of ours that MindSpore has too."""
    as_stock = functools.partial(_as_stock, name, dataset, *args, **kwargs)
    if name in _SETS_SAMPLER:
        sampler = next(iter((*args, *kwargs.values())), None)
        child = getattr(sampler, "child_sampler", None)
        as_stock = functools.partial(_as_stock, name, dataset, _as_given(sampler, child))
    if is_left(dataset):
        result = as_stock()
    else:
        refusal = None
        try:
            with refusing():
                result = ours(dataset, *args, **kwargs)
        except Refused as error:
            if not _can_hand_over(name, dataset):
                raise
            refusal = str(error)
        if refusal is not None:
            result = _hand_over(dataset, as_stock, refusal)
        elif name == "split":
            _link_parts(dataset, result)
    if name in _SETS_SAMPLER:
        vars(dataset)[_SAMPLER_CALLS] = (*vars(dataset).get(_SAMPLER_CALLS, ()), (name, sampler, child))
        dataset.dataset_size = None
    if isinstance(result, Covered):  # a position from inside an epoch fits once the chain is whole
        for _, link in beneath(result):
            link.loader.on_hold()
    return result


def _can_hand_over(name: str, dataset: stock.Dataset) -> bool:
    """Over a part of a split, MindSpore can still run an operator. It is given our rows."""
    is_operator = name != "split" and name in vars(chained.Chained)
    return bool(replaceable(dataset)) or (is_operator and any(link.is_part for _, link in beneath(dataset)))


@contextlib.contextmanager
def _left_for_now(dataset: stock.Dataset) -> Iterator[list[Loader]]:
    loaders = [loader for loader in replaceable(dataset) if loader.covered]
    for loader in loaders:
        loader.covered = False
    try:
        yield loaders
    finally:
        for loader in loaders:
            loader.covered = True


def _to_json(to_json: Function, dataset: stock.Dataset, /, *args: Any, **kwargs: Any) -> Any:
    """`serialize` describes MindSpore's own pipeline, which `deserialize` can build again."""
    with _left_for_now(dataset):
        return to_json(dataset, *args, **kwargs)


def _hand_over(dataset: stock.Dataset, as_stock: Callable[[], Any], refusal: str) -> Any:
    """If MindSpore refuses too, that is raised in its words, and the dataset stays covered."""
    with _left_for_now(dataset) as loaders:
        result = as_stock()
    for loader in loaders:
        loader.leave_to_stock(refusal)
    if not loaders:
        warn(f"An operation on a part of a split runs as MindSpore's own, and is not covered. {refusal}")
    return result


def _link_parts(whole: stock.Dataset, parts: tuple[stock.Dataset, ...]) -> None:
    if (first := next((link for _, link in beneath(whole)), None)) is not None:
        for part in parts:
            loader = _session.new_loader("split", first.loader.lead)
            loader.keep_own(first.loader.seed)
            loader.follows_script, loader.named_after = first.loader.follows_script, first.loader.named_after
            link = Link(loader)
            link.is_part = first.is_part or first.make_stock is not None
            link.attach(part)


def install(session: Session) -> None:
    """Wrap the drop-ins' methods."""
    global _session
    _session = session
    classes = [chained.ConcatDataset, *builtin.SOURCES]
    methods = {
        (owner, name)
        for cls in classes
        for owner in cls.__mro__[: cls.__mro__.index(DropIn)]
        for name, value in vars(owner).items()
        if inspect.isfunction(value) and name not in _NOT_WRAPPED and hasattr(private.stock_class(cls), name)
    }
    for owner, name in methods:
        swap.wrap(owner, name, functools.partial(_forgiving, name))
    for name in ("output_shapes", "output_types"):  # MindSpore's own, but they read our rows
        setattr(Covered, name, getattr(stock.Dataset, name))
        swap.wrap(Covered, name, functools.partial(_forgiving, name))
    swap.wrap(Covered, "__deepcopy__", _deep_copy)
    swap.wrap(stock.Dataset, "to_json", _to_json)
