"""How the audit inspects and reads a graph of MindSpore datasets. See `audit.probe.frameworks.Graphs`."""

from collections.abc import Iterable, Iterator
from typing import Any

from mindspore import dataset

from reprodata.scope.process_wide.generator import NO_SEED


def nodes(last: Any) -> Iterator[Any]:
    """Yield a dataset and every dataset that it reads from, depth first."""
    yield last
    if isinstance(last, dataset.Dataset):
        for child in last.children:
            yield from nodes(child)


def source(last: Any) -> Any:
    """Return the user's object behind the first source node, or None if that node is built in."""
    return getattr(next(node for node in nodes(last) if not node.children), "source", None)


def draws_natively(node: object) -> bool:
    """Return True if one node shuffles or transforms at random in compiled code, where no draw can be logged."""
    members = [node, getattr(node, "sampler", None), *getattr(node, "operations", ())]
    classes = [type(each) for each in members if type(each).__module__.startswith("mindspore.")]
    return any(each.__name__.startswith(("Random", "Shuffle")) for each in classes)


def is_seeded() -> bool:
    """Return True if the program has set the seed of those draws."""
    return bool(dataset.config.get_seed() != NO_SEED)


def one_epoch(last: Any) -> Iterable[Any]:
    """Return the batches of one epoch, as dicts of arrays."""
    batches: Iterable[Any] = last.create_dict_iterator(num_epochs=1, output_numpy=True)
    return batches
