"""Call user functions, with a generator for each parameter that asks for one."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from reprodata.errors import UsageError
from reprodata.scope import reach
from reprodata.scope.blocks import current_rng
from reprodata.scope.numpy_generators import scoped_random_state

_PROVIDERS: dict[str, Callable[[], object]] = {"rng": current_rng, "random_state": scoped_random_state}


def name_of(function: object) -> str:
    """What to call a function or a source in messages and states."""
    while isinstance(function, functools.partial):
        function = function.func
    return str(reach.ask(function, "__name__", type(function).__name__))


class _Injecting:
    """A function with its generator parameters filled in. In `order`, None stands for an ordinary argument."""

    def __init__(self, function: Callable[..., Any], order: list[str | None], keywords: list[str]) -> None:
        self.__wrapped__, self.order, self.keywords = function, order, keywords

    def __call__(self, *args: Any) -> Any:
        given = iter(args)
        values = [next(given) if name is None else _PROVIDERS[name]() for name in self.order]
        return self.__wrapped__(*values, *given, **{name: _PROVIDERS[name]() for name in self.keywords})


def injecting(function: Any, stage: str, arguments: int) -> Callable[..., Any]:
    """`function`, as one that takes just `arguments` values. Required `rng` and `random_state` are filled in."""
    if not callable(function):
        raise UsageError(f"{stage} needs a function, not {function!r}.")
    try:
        # A decorator that takes *args passes on whatever the function under it asks for.
        signature = inspect.signature(function, follow_wrapped=False)
        if any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values()):
            signature = inspect.signature(function)
    except Exception:  # it has none, or its __getattr__ objects to being asked
        return function  # type: ignore[no-any-return]
    required = [
        each
        for each in signature.parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    others = [each.name for each in required if each.name not in _PROVIDERS]
    if len(others) > arguments and not hasattr(function, "__wrapped__"):
        raise UsageError(
            f"{stage} calls {name_of(function)} with {'one sample' if arguments else 'no arguments'}, but it also "
            f"requires {', '.join(others[arguments:])}. Bind that with functools.partial or a lambda."
        )
    if len(others) == len(required):
        return function  # type: ignore[no-any-return]
    order = [
        each.name if each.name in _PROVIDERS else None for each in required if each.kind < each.KEYWORD_ONLY
    ]
    return _Injecting(function, order, [each.name for each in required if each.kind is each.KEYWORD_ONLY])
