"""Import the target, build its loader, and iterate over any kind of loader."""

import dis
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
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from reprodata.audit.messages import Conditions
from reprodata.audit.probe import frameworks, sets
from reprodata.audit.probe.trace import Trace, caller, is_user, target_files
from reprodata.errors import UsageError
from reprodata.reading.shard import Shard


class TargetError(UsageError):
    """The target is not a loader, and does not build one."""


class Built(NamedTuple):
    """A loader, and the arguments with which the audit built it."""

    loader: Any
    arguments: dict[str, int]


def load(target: str | bytes, conditions: Conditions) -> Any:
    """Return what a pickle holds, or the object that a name such as `data.py:make` stands for."""
    if isinstance(target, bytes):
        thing = pickle.loads(target)
        if conditions.sets:
            sets.recompile_unpickled()
        return thing
    source, _, name = target.rpartition(":")
    thing = _import_file(Path(source)) if is_file(source) else _import_module(source)
    for attribute in name.split("."):
        if not hasattr(thing, attribute):
            known = [
                key
                for key, value in getattr(thing, "__dict__", {}).items()
                if callable(value) and getattr(value, "__module__", None) == getattr(thing, "__name__", "")
            ]
            raise TargetError(f"{source} has no {name!r}. It defines: {', '.join(known) or 'no function'}.")
        thing = getattr(thing, attribute)
    return thing


def is_file(source: str) -> bool:
    """Return True if the text before the colon in a target's name is a path, and False if it is a module."""
    return source.endswith(".py") or "/" in source or os.sep in source


def own_package(name: str) -> None:
    """Count the top-level package of a module as the user's, even if it is installed."""
    spec = importlib.util.find_spec(name.partition(".")[0])
    if spec is None:
        raise TargetError(
            f"there is no module {name!r}. Run from its folder, or name its file as file.py:name."
        )
    target_files.extend(spec.submodule_search_locations or [str(spec.origin)])
    is_user.cache_clear()


def _import_module(name: str) -> ModuleType:
    own_package(name)
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    path = path.absolute()
    target_files.append(str(path))
    sys.path.insert(0, str(path.parent))
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents))
    # Its relative imports need its package.
    if packages:
        sys.path.insert(1, str(packages[-1].parent))
    name = ".".join([*(folder.name for folder in reversed(packages)), path.stem.replace(".", "_")])
    if name in sys.modules:
        name += "_target"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(sets.compiled(str(path)), vars(module))
    return module


def _true_zero(trace: Trace) -> int:
    """Return a 0 that is true when the user's code tests it, and that logs the test."""

    class Zero(int):
        def __bool__(self) -> bool:
            if where := caller():
                trace.log("truth", where)
            return where is not None

        def __reduce__(self) -> tuple[Any, ...]:
            return int, (0,)

    return Zero(0)


def _first_use(factory: Any, parameter: str) -> str | None:
    """Return the factory's first line that reads the parameter, or its own first line if none does."""
    function = inspect.unwrap(factory.__init__ if inspect.isclass(factory) else factory)
    code: CodeType | None = getattr(function, "__code__", None)
    if code is None or not is_user(code.co_filename):
        return None
    lines = []
    for each in (code, *sets.codes_below(code)):
        starts, line = dict(dis.findlinestarts(each)), each.co_firstlineno
        for instruction in dis.get_instructions(each):
            line = starts.get(instruction.offset) or line
            names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
            if instruction.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) and parameter in names:
                lines.append(line)
    return f"{code.co_filename}:{min(lines, default=code.co_firstlineno)}"


def _arguments(factory: Callable[..., object], conditions: Conditions, trace: Trace) -> dict[str, int]:
    """Return the values of `seed`, `workers`, `rank` and `world_size` for those that the factory takes."""
    try:
        parameters = inspect.signature(factory).parameters
    # A built-in has no signature.
    except ValueError:
        return {}
    arguments = {}
    for name, chosen, least in (("seed", conditions.seed, 1), ("workers", conditions.workers, 2)):
        if name in parameters:
            default = parameters[name].default
            usual = max(default, least) if isinstance(default, int) else least
            arguments[name] = usual if chosen is None else chosen
    if {"rank", "world_size"} <= parameters.keys():
        shard = conditions.rank or Shard(0, 1)
        for name, chosen in (("rank", shard.rank), ("world_size", shard.world_size)):
            default = parameters[name].default
            keeps_default = conditions.rank is None and default is not inspect.Parameter.empty
            arguments[name] = default if keeps_default else chosen
    for name in arguments:
        trace.log("parameter", _first_use(factory, name), state=name)
    if conditions.true_zero:
        arguments["seed"] = _true_zero(trace)
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise TargetError(
            f"the target cannot be called ({error}). The audit passes only `seed`, `workers`, `rank` and "
            "`world_size`: give the other parameters defaults, or write a function that fills them in."
        ) from None
    return arguments


def build(thing: Any, conditions: Conditions, trace: Trace) -> Built:
    """Return `thing` if it is a loader, and else the loader that it builds."""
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
    return Built(thing, {name: int(value or 0) for name, value in arguments.items()})


def _is_iterable(thing: object) -> bool:
    return hasattr(type(thing), "__iter__") or hasattr(type(thing), "__getitem__")


def is_sequence(loader: object) -> bool:
    """Return True if the loader can be read by index."""
    kind = type(loader)
    indexed = hasattr(kind, "__getitem__") and hasattr(kind, "__len__")
    return indexed and not frameworks.is_stream(loader) and not isinstance(loader, Mapping)


def has_one_epoch(loader: object) -> bool:
    """Return True for an iterator that cannot start again. One that defines its own `__iter__` may be able to."""
    return inspect.isgenerator(loader) or (
        isinstance(loader, Iterator) and not inspect.isfunction(type(loader).__iter__)
    )


def iterate(loader: Any) -> Iterator[Any]:
    """Return an iterator over the loader's next epoch."""
    if graphs := frameworks.graphs_of(loader):
        batches = graphs.one_epoch(loader)
    elif is_sequence(loader) and not hasattr(type(loader), "__iter__"):
        batches = (loader[index] for index in range(len(loader)))
    else:
        batches = loader if _is_iterable(loader) else loader()
    if not _is_iterable(batches):
        raise TargetError(f"the reader returned {type(batches).__name__}, not batches. Yield them.")
    iterator: Iterator[Any] = iter(batches)
    return iterator
