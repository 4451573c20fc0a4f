"""Send a pipeline to a worker that was not forked, so that it finds things as a fork would have.

Such a worker imports the program's modules afresh and unpickles the rest. That alone would give it two generators
where the program has one (a module's `RNG`, and the dataset's `self.rng = RNG`), and a module's variables as they
were before the program set them. So the imported code that the pipeline reaches travels first, by name. The worker
brings that code's generators and plain variables into the consumer's state, and the pipeline then refers to those.
"""

import argparse
import contextlib
import io
import pickle
import random
import sys
import types
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from reprodata import reach
from reprodata.errors import warn
from reprodata.execution import epoch_calls
from reprodata.execution.pickling import (
    CodePickler,
    can_travel,
    cannot_travel,
    has_importable_name,
    meet_class,
)
from reprodata.execution.spec import EpochSpec, WorkerSpec
from reprodata.nested import leaves
from reprodata.scope.held import is_generator, origins_among, restore_origins

Imported = type | types.FunctionType
_OPAQUE = ...  # in place of a variable's value that is not plain data


def ship(spec: WorkerSpec) -> bytes:
    """What `unship` makes the spec of, in the worker. It is a UsageError if something cannot be pickled."""
    code = [node.user_code() for node in spec.root.walk()]
    reached = [thing for root in code for _, thing in reach.reachable(root, is_generator)]
    _warn_of_context(reached)
    imported = list(dict.fromkeys(thing for thing in reached if _is_imported(thing)))
    generators = _generators_under(imported)
    pickler = _Shipper(file := io.BytesIO())
    try:
        pickler.dump((imported, epoch_calls.tick(), [each for each in warnings.filters if can_travel(each)]))
        pickler.dump((generators, _plain_variables(imported)))
        pickler.paths = {id(generator): path for path, generator in generators.items()}
        pickler.dump(spec)
        pickler.dump(list(origins_among(thing for _, thing in pickler.memo.copy().values())))
        pickler.dump([(cls, id(cls)) for cls in pickler.by_value])
    except Exception as error:
        raise cannot_travel(error) from error
    return file.getvalue()


def unship(data: bytes) -> WorkerSpec:
    """The spec that `ship` was given."""
    unpickler = _Receiver(io.BytesIO(data))
    imported, latest_call, filters = unpickler.load()
    epoch_calls.catch_up(latest_call)
    warnings.resetwarnings()
    warnings.filters[:] = filters  # type: ignore[index]
    generators, variables = unpickler.load()
    ours = _generators_under(imported)
    unpickler.generators = {path: _merged(ours.get(path), sent, path) for path, sent in generators.items()}
    for owner, values in variables:
        _update(sys.modules[owner] if isinstance(owner, str) else owner, values)
    spec: WorkerSpec = unpickler.load()
    restore_origins(unpickler.load())
    for cls, token in unpickler.load():
        meet_class(cls, token)
    return spec


def portable(epoch: EpochSpec) -> EpochSpec:
    """`epoch` without the settings that cannot be pickled. A fork has those anyway."""
    if (settings := epoch.settings) is None:
        return epoch
    variables = dict(filter(can_travel, settings.variables.items()))
    callback = (
        settings.float_callback if settings.float_callback and can_travel(settings.float_callback) else None
    )
    return epoch._replace(settings=settings._replace(variables=variables, float_callback=callback))


class _Shipper(CodePickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.paths: dict[int, reach.Path] = {}  # of the generators that the worker has already
        self.by_value: list[type] = []

    def persistent_id(self, value: object) -> reach.Path | None:
        return self.paths.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and value.__module__ != "builtins":
            self.by_value.append(value)
        return reduced


class _Receiver(pickle.Unpickler):
    generators: dict[reach.Path, object]

    def persistent_load(self, path: reach.Path) -> object:
        return self.generators[path]


def _is_imported(thing: object) -> bool:
    if not issubclass(type(thing), Imported):
        return False
    return thing.__module__ != "__main__" and not reach.is_library(thing) and has_importable_name(thing)  # type: ignore[arg-type]


def _generators_under(imported: list[Imported]) -> dict[reach.Path, Any]:
    root = types.SimpleNamespace(**{f"{each.__module__}.{each.__qualname__}": each for each in imported})
    return {
        path: thing
        for path, thing in reach.reachable(root, is_generator)
        if is_generator(thing) and not isinstance(thing, random.SystemRandom)
    }


def _merged(ours: Any, sent: Any, path: reach.Path) -> object:
    """The generator that importing has made, in the state of the consumer's."""
    if isinstance(sent, random.Random) and isinstance(ours, random.Random):
        ours.setstate(sent.getstate())
        return ours
    with contextlib.suppress(AttributeError, ValueError):  # it is missing, or of another kind
        if isinstance(sent, np.random.Generator):
            ours.bit_generator.state = sent.bit_generator.state
        else:
            ours.set_state(sent.get_state(legacy=False))
        return ours
    warn(
        f"The generator {path[-1]} that {path[0]} uses was made after its module was imported, so a spawned worker "
        'lacks it. Make it at the top of the module, or keep it in the dataset, or use start_method="fork".'
    )
    return sent


def _is_plain(value: object) -> bool:
    """Numbers, strings, paths, and containers and namespaces of those: what a configuration is made of."""
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        value = vars(value)

    def is_short(each: Any) -> bool:
        return isinstance(each, tuple | list | dict) and len(each) <= reach.LONG

    with contextlib.suppress(RecursionError):
        return all(
            isinstance(leaf, reach.ATOMS) or hasattr(type(leaf), "__fspath__")
            for leaf in leaves(value, is_short)
        )
    return False


def _named_variables(imported: list[Imported]) -> Iterator[tuple[str | type, str, object]]:
    for each in imported:
        if isinstance(each, type):
            yield from ((each, name, value) for name, value in vars(each).items() if not name.startswith("_"))
        else:
            for _, namespace, name in reach.globals_of(each):
                if namespace.get("__name__") in sys.modules and not name.startswith("__"):
                    yield namespace["__name__"], name, namespace[name]


def _plain_variables(imported: list[Imported]) -> list[tuple[str | type, dict[str, object]]]:
    """The variables that the code names, by their module's name or their class."""
    owners: dict[str | type, dict[str, object]] = {}
    for owner, name, value in _named_variables(imported):
        owners.setdefault(owner, {})[name] = value if _is_plain(value) and can_travel(value) else _OPAQUE
    return list(owners.items())


def _update(owner: object, values: dict[str, object]) -> None:
    present = vars(owner)
    # Something here is opened on first use. A flag that says so has to stay as the import left it.
    opens_lazily = any(value is _OPAQUE and present.get(name) is None for name, value in values.items())
    for name, value in values.items():
        if value is _OPAQUE or (opens_lazily and isinstance(value, bool)):
            continue
        if name not in present or (_is_plain(present[name]) and present[name] != value):
            setattr(owner, name, value)


def _warn_of_context(reached: list[object]) -> None:
    for thing in reached:
        if type(thing) is ContextVar and not can_travel(thing.get(None)):
            warn(
                f"The value of the context variable {thing.name!r} cannot be pickled, so a spawned worker lacks it. "
                'Use start_method="fork" or backend="thread".'
            )
