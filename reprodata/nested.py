"""Walk the tuples, lists and mappings that samples and batches are made of. Everything else is a leaf."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

Container = tuple[Any, ...] | list[Any] | Mapping[Any, Any]


def is_container(value: object) -> TypeGuard[Container]:
    """Whether `value` is a tuple, a list or a mapping."""
    return isinstance(value, (tuple, list, Mapping))


def keys_of(container: Container) -> Sequence[Any]:
    """What its members are looked up by: a mapping's keys, or else their indices."""
    return list(container) if isinstance(container, Mapping) else range(len(container))


def members(container: Container) -> Iterable[Any]:
    """Its members, in the order of `keys_of`."""
    return container.values() if isinstance(container, Mapping) else container


def rebuild(like: Container, values: list[Any]) -> Any:
    """A container of the same kind and keys as `like`. A named tuple keeps its class; any mapping gives a dict."""
    if isinstance(like, Mapping):
        return dict(zip(like, values, strict=True))
    if hasattr(like, "_fields"):
        return type(like)._make(values)  # type: ignore[union-attr]
    return tuple(values) if isinstance(like, tuple) else values


def leaves(value: Any, descend: Callable[[Any], bool] = is_container) -> Iterator[Any]:
    """The leaves of `value`, depth first. `descend` says which containers are looked into."""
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
    """`value` with each leaf replaced by `function(leaf)`, in new containers that `build` makes."""
    if not descend(value):
        return function(value)
    return build(value, [map_leaves(function, member, descend, build) for member in members(value)])
