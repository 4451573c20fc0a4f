"""Import the target, build its loader, and iterate over any kind of loader."""

import importlib
import importlib.machinery
import importlib.util
import inspect
import itertools
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from reprodata.audit.messages import Conditions
from reprodata.audit.probe import frameworks
from reprodata.audit.probe.trace import Trace, caller, is_user, target_files
from reprodata.errors import UsageError


class TargetError(UsageError):
    """The target is not what an audit needs."""


class Built(NamedTuple):
    """A loader, and the arguments with which the audit built it."""

    loader: Any
    arguments: dict[str, int]


def load(target: str | bytes) -> Any:
    """What a pickle holds, or what a name such as `data.py:make` stands for."""
    if isinstance(target, bytes):
        return pickle.loads(target)
    source, _, name = target.rpartition(":")
    thing: Any = _import_file(Path(source)) if is_file(source) else _import_module(source)
    for part in name.split("."):
        if not hasattr(thing, part):
            known = [
                key
                for key, value in getattr(thing, "__dict__", {}).items()
                if callable(value) and getattr(value, "__module__", None) == getattr(thing, "__name__", "")
            ]
            raise TargetError(f"{source} has no {name!r}. It defines: {', '.join(known) or 'no function'}.")
        thing = getattr(thing, part)
    return thing


def is_file(source: str) -> bool:
    """Whether the part of a target's name before its colon is a path, and not a module."""
    return source.endswith(".py") or "/" in source or os.sep in source


def _import_module(name: str) -> ModuleType:
    spec = importlib.util.find_spec(name.partition(".")[0])
    if spec is None:
        raise TargetError(
            f"there is no module {name!r}. TrialResult from its folder, or name its file as file.py:name."
        )
    target_files.extend(spec.submodule_search_locations or [str(spec.origin)])
    is_user.cache_clear()
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    path = path.absolute()
    target_files.append(str(path))
    sys.path.insert(0, str(path.parent))
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents))
    if packages:  # Its relative imports need its package.
        sys.path.insert(1, str(packages[-1].parent))
    name = ".".join([*(folder.name for folder in reversed(packages)), path.stem.replace(".", "_")])
    if name in sys.modules:
        name += "_target"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Compiled afresh, since cached bytecode misses an edit made within the same second.
    exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    return module


def _true_zero(trace: Trace) -> int:
    class Zero(int):
        def __bool__(self) -> bool:
            if where := caller():
                trace.log("truth", where)
            return where is not None

        def __reduce__(self) -> tuple[Any, ...]:
            return int, (0,)

    return Zero(0)


def _arguments(factory: Callable[..., object], conditions: Conditions, trace: Trace) -> dict[str, int]:
    try:
        parameters = inspect.signature(factory).parameters
    except ValueError:  # A built-in has no signature.
        return {}
    arguments = {}
    for name, chosen, least in (("seed", conditions.seed, 1), ("workers", conditions.workers, 2)):
        if name in parameters:
            default = parameters[name].default
            usual = max(default, least) if isinstance(default, int) else least
            arguments[name] = usual if chosen is None else chosen
    if conditions.true_zero:
        arguments["seed"] = _true_zero(trace)
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise TargetError(
            f"the target cannot be called ({error}). The audit passes only `seed` and `workers`: give the "
            "other parameters defaults, or write a function that fills them in."
        ) from None
    return arguments


def build(thing: Any, conditions: Conditions, trace: Trace) -> Built:
    """The loader that `thing` is or gives."""
    arguments: dict[str, int] = {}
    if isinstance(thing, type) or (callable(thing) and not _is_iterable(thing)):
        arguments = _arguments(thing, conditions, trace)
        reads = inspect.isgeneratorfunction(thing) or inspect.isgeneratorfunction(type(thing).__call__)
        if arguments or not reads:
            thing = thing(**arguments)
    if isinstance(thing, str | bytes | Mapping) or not (callable(thing) or _is_iterable(thing)):
        raise TargetError(
            f"the target gave {'None' if thing is None else f'a {type(thing).__name__}'}, not a loader. "
            "Return a reader function, an iterable or a sequence."
        )
    if type(thing).__name__ == "Pipeline" and frameworks.is_ours(thing):
        raise TargetError("the target gave a Pipeline. Return its .reader(seed=...).")
    return Built(thing, {name: int(value) for name, value in arguments.items()})


def _is_iterable(thing: object) -> bool:
    return hasattr(type(thing), "__iter__") or hasattr(type(thing), "__getitem__")


def is_sequence(loader: object) -> bool:
    """Whether it can be read by index."""
    kind = type(loader)
    indexed = hasattr(kind, "__getitem__") and hasattr(kind, "__len__")
    return indexed and not frameworks.is_stream(loader) and not isinstance(loader, Mapping)


def has_one_epoch(loader: object) -> bool:
    """Whether the loader is an iterator that cannot start again. Some with a __next__ of their own can."""
    return inspect.isgenerator(loader) or (
        isinstance(loader, Iterator) and not inspect.isfunction(type(loader).__iter__)
    )


def iterate(loader: Any) -> Iterator[Any]:
    """The batches of the loader's next epoch."""
    if frameworks.is_mindspore(loader):
        batches = loader.create_dict_iterator(num_epochs=1, output_numpy=True)
    elif is_sequence(loader) and not hasattr(type(loader), "__iter__"):
        batches = (loader[index] for index in range(len(loader)))
    else:
        batches = loader if _is_iterable(loader) else loader()
    if not _is_iterable(batches):
        raise TargetError(f"the reader returned {type(batches).__name__}, not batches. Yield them.")
    iterator: Iterator[Any] = iter(batches)
    return iterator
