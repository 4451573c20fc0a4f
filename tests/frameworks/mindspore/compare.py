"""Put what a dataset gives or answers into plain values, so that ours and MindSpore's can be compared with ==."""

import inspect

import numpy as np

from tests.support import framework

ms = framework("mindspore")
ds = ms.dataset


def plain(value):
    if isinstance(value, ds.Dataset):
        rows = list(value.create_tuple_iterator(num_epochs=1, output_numpy=True))
        answers = value.get_col_names(), len(value), value.get_batch_size(), value.get_repeat_count()
        return plain(rows), answers
    if isinstance(value, ms.Tensor):
        return "tensor", plain(value.asnumpy())
    if isinstance(value, np.ndarray):
        return value.dtype.kind if value.dtype.kind in "SU" else value.dtype.name, value.shape, value.tolist()
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(plain, value))
    return value


def column(dataset, place=0):
    return [row[place].tolist() for row in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)]


def changed(thing, method=None, *args, **attributes):
    """`thing`, after a call of one of its methods or with other attributes."""
    if method:
        getattr(thing, method)(*args)
    for name, value in attributes.items():
        setattr(thing, name, value)
    return thing


def _brief(value):
    """Numbers and names as they are, and any other object by its class's name."""
    if isinstance(value, list | tuple):
        return [_brief(member) for member in value]
    return value if isinstance(value, int | str | dict | np.dtype | None) else type(value).__name__


def _answer(thing, name):
    value = getattr(thing, name)
    if not inspect.ismethod(value):
        return _brief(value)
    parameters = inspect.signature(value).parameters.values()
    is_question = name.startswith(("get_", "is_", "num_", "output_"))
    if is_question and all(each.default is not each.empty for each in parameters):
        return _brief(value())
    return "a method"


def differing_attributes(ours, stock):
    """Each public attribute of the stock object for which ours has another value or answer, or none."""
    # Plain attributes first, as questions fill caches.
    names = sorted((name for name in dir(stock) if name[0] != "_"), key=lambda name: name not in vars(stock))
    pairs = {
        name: (_answer(ours, name) if hasattr(ours, name) else "missing", _answer(stock, name))
        for name in names
    }
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
