"""What the audit knows of Paddle, MindSpore and PyTorch. It touches only those that the target imports."""

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from reprodata.audit.probe.draws import Draws

NAMES = ("paddle", "mindspore", "torch")
_SEEDERS = {"paddle": "seed", "torch": "manual_seed"}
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
_NO_SEED = 5489  # MindSpore's


def _seeders() -> Iterator[tuple[Any, str]]:
    return ((sys.modules[name], seeder) for name, seeder in _SEEDERS.items() if name in sys.modules)


def install(draws: Draws) -> None:
    for module, seeder in _seeders():
        getattr(module, seeder)(draws.entropy("global", 31))
        for name in _DRAWS:
            if hasattr(module, name):
                setattr(module, name, _traced(draws, getattr(module, name), module.rand))


def _traced(draws: Draws, function: Callable[..., Any], rand: Callable[..., Any]) -> Callable[..., Any]:
    rand = getattr(rand, "_untraced", rand)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (where := draws.line()) is not None:
            own = {} if kwargs.get("generator") is None else {"generator": kwargs["generator"]}
            draws.trace.log("draw", where, shared=not own)
            if skips := draws.skips(not own):
                rand([skips], **own)
        return function(*args, **kwargs)

    call._untraced = function  # type: ignore[attr-defined]
    return call


def draw() -> None:
    for module, _ in _seeders():
        module.rand([3])


def rewind() -> None:
    for module, seeder in _seeders():
        getattr(module, seeder)(0)


def _is(value: object, module: str, name: str) -> bool:
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def is_ours(loader: object) -> bool:
    return any(
        kind.__module__.startswith("reprodata.") for node in _nodes(loader) for kind in type(node).__mro__
    )


def is_mindspore(loader: object) -> bool:
    return _is(loader, "mindspore.dataset", "Dataset")


def is_stream(loader: object) -> bool:
    """Iterable datasets have a __getitem__ that only raises."""
    return _is(loader, "paddle.io", "IterableDataset") or _is(loader, "torch.utils.data", "IterableDataset")


def _nodes(loader: Any) -> Iterator[Any]:
    yield loader
    if is_mindspore(loader):
        for child in loader.children:
            yield from _nodes(child)


def source(loader: Any) -> Any:
    """The dataset inside a stock loader, or None."""
    if is_ours(loader):
        return None
    if is_mindspore(loader):
        return getattr(list(_nodes(loader))[-1], "source", None)
    stock = _is(loader, "paddle.io", "DataLoader") or _is(loader, "torch.utils.data", "DataLoader")
    return loader.dataset if stock else None


def hidden_draws(loader: object) -> set[str]:
    """Traits for MindSpore's shuffles and transforms, which draw where no instrument sees them."""
    if not is_mindspore(loader) or is_ours(loader):
        return set()
    parts = [
        part
        for node in _nodes(loader)
        for part in (node, getattr(node, "sampler", None), *getattr(node, "operations", ()))
    ]
    kinds = [type(part) for part in parts if type(part).__module__.startswith("mindspore.")]
    if not any(kind.__name__.startswith(("Random", "Shuffle")) for kind in kinds):
        return set()
    seeded = sys.modules["mindspore.dataset"].config.get_seed() != _NO_SEED
    return {"hidden draws"} if seeded else {"hidden draws", "hidden entropy"}
