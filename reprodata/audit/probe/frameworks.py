"""Trace the frameworks' draws and look inside their loaders, by the facts in the registry.

Only the frameworks that the target has imported are touched.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, cast

from reprodata import registry
from reprodata.audit.probe.draws import Draws
from reprodata.registry import is_instance
from reprodata.scope.process_wide import states

_FACTS = registry.facts()
_TRACED = [name for name, facts in _FACTS.items() if facts.traced_draws]


class Graphs(Protocol):
    """The `graph.py` of a framework whose loaders are graphs of datasets. `last` is the dataset that is read."""

    def nodes(self, last: Any) -> Iterator[Any]: ...

    def source(self, last: Any) -> Any: ...

    def draws_natively(self, node: object) -> bool: ...

    def is_seeded(self) -> bool: ...

    def one_epoch(self, last: Any) -> Iterable[Any]: ...


def install(draws: Draws) -> None:
    """Seed the frameworks' generators from pinned entropy, and log the common ways to draw from them."""
    for name in registry.imported(_TRACED):
        states.seed(name, draws.entropy("global", 31))
        module = sys.modules[name]
        rand = module.rand
        for function in _FACTS[name].traced_draws:
            if hasattr(module, function):
                setattr(module, function, _traced(draws, getattr(module, function), rand))


def _traced(draws: Draws, function: Callable[..., Any], rand: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (where := draws.line()) is not None:
            own = {} if kwargs.get("generator") is None else {"generator": kwargs["generator"]}
            draws.trace.log("draw", where, shared=not own)
            if skips := draws.skips(where, not own):
                rand([skips], **own)
        return function(*args, **kwargs)

    return call


def draw() -> None:
    """Draw from the frameworks' generators, as a model would."""
    for name in registry.imported(_TRACED):
        sys.modules[name].rand([3])


def rewind() -> None:
    """Put the frameworks' generators into one fixed state."""
    for name in registry.imported(_TRACED):
        states.seed(name, 0)


def graphs_of(loader: object) -> Graphs | None:
    """Return the module that can inspect `loader` if it is a graph of datasets, and else None."""
    for name, facts in _FACTS.items():
        if facts.graph_class and is_instance(loader, *facts.graph_class):
            return cast(Graphs, registry.load(name, "graph"))
    return None


def is_ours(loader: object) -> bool:
    """Return True if reprodata made `loader`, or a dataset that it reads from."""
    nodes = graphs.nodes(loader) if (graphs := graphs_of(loader)) else [loader]
    return any(base.__module__.startswith("reprodata.") for node in nodes for base in type(node).__mro__)


def is_stream(dataset: object) -> bool:
    """Return True for a DataLoader's iterable dataset, whose `__getitem__` only raises."""
    classes = (facts.stream_class for facts in _FACTS.values() if facts.loader_class and facts.stream_class)
    return any(is_instance(dataset, *each) for each in classes)


def source(loader: Any) -> Any:
    """Return the user's dataset inside a stock loader, or None. Of several, return the first."""
    if is_ours(loader):
        return None
    if graphs := graphs_of(loader):
        return graphs.source(loader)
    classes = (facts.loader_class for facts in _FACTS.values() if facts.loader_class)
    return loader.dataset if any(is_instance(loader, *each) for each in classes) else None


def has_hidden_draws(loader: object) -> bool:
    """Return True if a stock graph shuffles or transforms in compiled code, where no instrument sees the draws."""
    graphs = graphs_of(loader)
    return (
        graphs is not None and not is_ours(loader) and any(map(graphs.draws_natively, graphs.nodes(loader)))
    )
