"""What the audit knows of Paddle, MindSpore and PyTorch. It touches only those that the target imports."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from reprodata import registry
from reprodata.audit.probe.draws import Draws
from reprodata.registry import is_instance
from reprodata.scope.process_wide import states
from reprodata.scope.process_wide.generator import NO_SEED

# MindSpore is left out: an operator of the audit's own would make the target's forked workers hang.
_TRACED = ("paddle", "torch")
_DRAWS = (
    "rand",
    "randn",
    "randint",
    "randperm",
    "uniform",
    "normal",
    "bernoulli",
    "multinomial",
    "randn_like",
)


def install(draws: Draws) -> None:
    """Start the frameworks' generators from pinned entropy, and log the common ways to draw from them."""
    for name in registry.imported(_TRACED):
        states.seed(name, draws.entropy("global", 31))
        module = sys.modules[name]
        rand = module.rand
        for function in _DRAWS:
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


def is_ours(loader: object) -> bool:
    """Whether reprodata made `loader`, or a dataset below it."""
    return any(
        kind.__module__.startswith("reprodata.") for node in nodes(loader) for kind in type(node).__mro__
    )


def is_mindspore(loader: object) -> bool:
    """Whether it is a MindSpore dataset."""
    return is_instance(loader, "mindspore.dataset", "Dataset")


def is_stream(loader: object) -> bool:
    """Iterable datasets have a __getitem__ that only raises."""
    return is_instance(loader, "paddle.io", "IterableDataset") or is_instance(
        loader, "torch.utils.data", "IterableDataset"
    )


def nodes(loader: Any) -> Iterator[Any]:
    """The loader, and each MindSpore dataset below it."""
    yield loader
    if is_mindspore(loader):
        for child in loader.children:
            yield from nodes(child)


def source(loader: Any) -> Any:
    """The dataset inside a stock loader, or None. Of several, it is the first."""
    if is_ours(loader):
        return None
    if is_mindspore(loader):
        return getattr(next(node for node in nodes(loader) if not node.children), "source", None)
    stock = is_instance(loader, "paddle.io", "DataLoader") or is_instance(
        loader, "torch.utils.data", "DataLoader"
    )
    return loader.dataset if stock else None


def has_hidden_draws(loader: object) -> bool:
    """Whether it has shuffles or transforms of MindSpore's, which draw where no instrument sees them."""
    return is_mindspore(loader) and not is_ours(loader) and any(map(draws_unseen, nodes(loader)))


def draws_unseen(node: object) -> bool:
    """The same for one dataset of a chain."""
    parts = [node, getattr(node, "sampler", None), *getattr(node, "operations", ())]
    kinds = [type(part) for part in parts if type(part).__module__.startswith("mindspore.")]
    return any(kind.__name__.startswith(("Random", "Shuffle")) for kind in kinds)


def has_dataset_seed() -> bool:
    """Whether those have been seeded."""
    return bool(sys.modules["mindspore.dataset"].config.get_seed() != NO_SEED)
