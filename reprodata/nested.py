"""Walk the tuples, lists and mappings that samples and batches are made of. Everything else is a leaf."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

Container = tuple[Any, ...] | list[Any] | Mapping[Any, Any]


def is_container(value: object) -> TypeGuard[Container]:
    """Return True for a tuple, a list or a mapping."""
    return isinstance(value, (tuple, list, Mapping))


def keys_of(container: Container) -> Sequence[Any]:
    """Return a mapping's keys, or a sequence's indices."""
    return list(container) if isinstance(container, Mapping) else range(len(container))


def members(container: Container) -> Iterable[Any]:
    """Return a container's members, in the order of `keys_of`."""
    return container.values() if isinstance(container, Mapping) else container


def rebuild(like: Container, values: list[Any]) -> Any:
    """Return `values` in a container like `like`. A named tuple keeps its class, and any mapping gives a dict."""
    if isinstance(like, Mapping):
        return dict(zip(like, values, strict=True))
    if hasattr(like, "_fields"):
        return type(like)._make(values)  # type: ignore[union-attr]
    return tuple(values) if isinstance(like, tuple) else values


def leaves(value: Any, descend: Callable[[Any], bool] = is_container) -> Iterator[Any]:
    """Yield the leaves of `value`, depth first. `descend` says which containers are opened."""
    if descend(value):
        for member in members(value):
            yield from leaves(member, descend)
    else:
        yield value


def map_leaves(
    function: Callable[[Any], Any],
    value: Any,
    descend: Callable[[Any], bool] = is_container,
    build: Callable[[Container, list[Any]], Any] = rebuild,
) -> Any:
    """Return `value` with each leaf replaced by `function(leaf)`, in new containers that `build` makes."""
    if not descend(value):
        return function(value)
    return build(value, [map_leaves(function, member, descend, build) for member in members(value)])
