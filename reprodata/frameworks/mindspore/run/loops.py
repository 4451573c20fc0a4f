"""Send each epoch of an iterator, ours or MindSpore's, through the loader of its dataset.

An iterator stops at the end of an epoch and then goes on with the next. So it keeps one generator for the epoch that
is under way. That refers to the iterator weakly: a program that leaves a loop must still free its workers at once.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import Any

from reprodata.errors import Refused, SampleError, UsageError, warn
from reprodata.frameworks.mindspore import private, stock
from reprodata.frameworks.mindspore.datasets import iterators
from reprodata.frameworks.mindspore.run import fallback, seeding
from reprodata.frameworks.mindspore.run.links import Link, beneath
from reprodata.frameworks.mindspore.stages.plan import Plan
from reprodata.launch import frames, swap
from reprodata.launch.loader import Loader
from reprodata.launch.session import Session
from reprodata.launch.stand_ins.loader import or_stock
from reprodata.reading.cursor import Restored

Function = Callable[..., Any]
Rows = Generator[Any, None, None]
_EPOCH, _STOCK_ITERATOR = "_reprodata_epoch", "_reprodata_stock_iterator"
_session: Session


def _next(begin: Callable[[Any, Function], Rows | None], step: Function, iterator: Any) -> Any:
    """In place of `__next__`, which is `step`."""
    attributes = vars(iterator)
    if (epoch := attributes.get(_EPOCH)) is None:
        if (epoch := begin(iterator, step)) is None:
            return step(iterator)
        attributes[_EPOCH] = epoch
    try:
        return next(epoch)
    except BaseException:
        attributes.pop(_EPOCH, None)
        raise


def _rest(step: Function, iterator: Callable[[], Any]) -> Iterator[Any]:
    """The rows up to the end of the epoch."""
    with contextlib.suppress(StopIteration):
        while True:
            yield step(iterator())


def _leader(dataset: stock.Dataset) -> Link | None:
    """The link that a loop over `dataset` belongs to. Those of its other sources are told of the loop."""
    sources = {link: source for source, link in beneath(dataset)}
    if not sources or frames.in_reader():  # the loader around it has the batches that count
        return None
    first, *others = sources
    for link, source in sources.items():
        link.looped = weakref.ref(dataset if link is first else source)
        link.attach(source)  # which may be a copy that has outlived the original
    for link in others:
        link.loader.join(first.loader)
    first.before_loop = first.loader.batches
    return first


def _begin_stock(iterator: stock.Iterator, step: Function) -> Rows | None:
    link = None if _STOCK_ITERATOR in vars(iterator) else _leader(private.dataset_of(iterator))
    if link is None:
        return None
    seeding.count_stock_epoch(iterator)
    return link.loader.watch(_rest(step, weakref.ref(iterator)))


def _keyed_rest(step: Function, iterator: Callable[[], Any]) -> Iterator[Any]:
    if (epochs := seeding.epochs_of(iterator())) is not None:
        epochs.begin()
    return _rest(step, iterator)


def _begin_ours(iterator: Any, step: Function) -> Rows | None:
    if iterator.has_ended() or (link := _leader(iterator.dataset)) is None:
        return None
    rows = functools.partial(_keyed_rest, step, weakref.ref(iterator))
    if not fallback.replaceable(iterator.dataset):
        return link.loader.loop(rows)
    as_stock = functools.partial(_stock_rows, weakref.ref(iterator))
    if fallback.is_left(iterator.dataset):
        return link.loader.watch(as_stock())
    return or_stock(
        functools.partial(_checked, link.loader.loop(rows), link.loader),
        lambda: link.loader.watch(as_stock()),
        functools.partial(fallback.replaceable, iterator.dataset),
    )


def _checked(rows: Rows, loader: Loader) -> Rows:
    """Our rows. A stage that finds its first row unusable has refused it."""
    before = loader.batches
    try:
        yield from rows
    except SampleError as error:
        if type(error.__cause__) is UsageError and loader.batches == before:
            raise Refused(str(error.__cause__)) from error
        raise


def _stock_rows(ours: Callable[[], Any]) -> Iterator[Any]:
    """The next epoch of a stock iterator that takes over from one of ours."""
    if _STOCK_ITERATOR not in vars(ours()):
        theirs = vars(ours())[_STOCK_ITERATOR] = ours().stock_iterator()
        vars(theirs)[_STOCK_ITERATOR] = None  # the mark of one that is watched already
    yield from _rest(next, weakref.ref(vars(ours())[_STOCK_ITERATOR]))


def _follow_model(follow: Function, plan: Plan) -> None:
    """`initial_epoch` never takes a restored position back. A peek at the data may have used up an epoch."""
    if epoch := private.initial_epoch():
        cursor = plan.begin().reader.tracker.cursor
        if not (_session.restorer.source and isinstance(cursor, Restored) and epoch <= cursor.next_epoch):
            follow(plan)


def _device_queue(make: Function, dataset: stock.Dataset, /, *args: Any, **kwargs: Any) -> Any:
    if (link := _leader(dataset)) is not None:
        link.loader.begin()
        if _session.observers:
            warn(
                f"In sink mode, the batches of {link.loader.name} cannot be seen. Pass dataset_sink_mode=False."
            )
    return make(dataset, *args, **kwargs)


def install(session: Session) -> None:
    """Wrap the iterators."""
    global _session
    _session = session
    swap.wrap(stock.Iterator, "__next__", functools.partial(_next, _begin_stock))
    for ours in (iterators.TupleIterator, iterators.DictIterator):
        swap.wrap(ours, "__next__", functools.partial(_next, _begin_ours))
    swap.wrap(iterators, "follow_model", _follow_model)
    swap.wrap(stock.Dataset, "device_que", _device_queue)
