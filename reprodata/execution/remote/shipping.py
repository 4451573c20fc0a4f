"""Send a pipeline to a worker that was not forked, so that it finds things as a fork would have.

Such a worker imports the program's modules afresh and unpickles the rest. That alone would give it two generators
where the program has one (a module's `RNG`, and the dataset's `self.rng = RNG`), and a module's variables as they
were before the program set them. So the imported code that the pipeline reaches travels first, by name. The worker
brings that code's generators and variables into the consumer's state, and the pipeline then refers to those.
"""

import contextlib
import io
import random
import types
import warnings
from contextvars import ContextVar
from typing import Any

import numpy as np

from reprodata.errors import warn
from reprodata.execution import epoch_calls
from reprodata.execution.remote import variables
from reprodata.execution.remote.pickling import (
    ProgramPickler,
    ProgramUnpickler,
    can_travel,
    cannot_travel,
    has_importable_name,
    meet_class,
)
from reprodata.execution.remote.variables import Imported
from reprodata.execution.spec import EpochSpec, WorkerSpec
from reprodata.scope import reach
from reprodata.scope.held import Generator, is_generator, origins_among, restore_origins


def ship(spec: WorkerSpec) -> bytes:
    """What `unship` makes the spec of, in the worker. It is a UsageError if something cannot be pickled."""
    code = [node.user_code() for node in spec.root.walk()]
    kinds: Any = Generator | Imported | ContextVar
    reached = [thing for root in code for _, thing in reach.reachable(root, is_generator, towards=kinds)]
    _warn_of_context(reached)
    imported = list(dict.fromkeys(thing for thing in reached if _is_imported(thing)))
    generators = _generators_under(imported)
    pickler = ProgramPickler(file := io.BytesIO())
    try:
        pickler.dump((imported, epoch_calls.tick(), [each for each in warnings.filters if can_travel(each)]))
        pickler.dump((generators, variables.collect(imported, generators, pickler.by_value)))
        pickler.references = {id(generator): path for path, generator in generators.items()}
        pickler.dump(spec)
        pickler.dump(list(origins_among(thing for _, thing in pickler.memo.copy().values())))
        pickler.dump([(cls, id(cls)) for cls in pickler.by_value])
    except Exception as error:
        raise cannot_travel(error) from error
    return file.getvalue()


def unship(data: bytes) -> WorkerSpec:
    """The spec that `ship` was given."""
    generators: dict[reach.Path, object] = {}
    unpickler = ProgramUnpickler(io.BytesIO(data), generators.__getitem__)
    imported, latest_call, filters = unpickler.load()
    epoch_calls.catch_up(latest_call)
    warnings.resetwarnings()
    warnings.filters[:] = filters  # type: ignore[index]
    sent, values = unpickler.load()
    ours = _generators_under(imported)
    generators |= {path: _merged(ours.get(path), generator) for path, generator in sent.items()}
    variables.restore(values, generators)
    _warn_of_lost_generators(generators, imported)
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


def _is_imported(thing: object) -> bool:
    if not issubclass(type(thing), Imported):
        return False
    return thing.__module__ != "__main__" and not reach.is_library(thing) and has_importable_name(thing)  # type: ignore[arg-type]


def _generators_under(imported: list[Imported]) -> dict[reach.Path, Any]:
    root = types.SimpleNamespace(**{f"{each.__module__}.{each.__qualname__}": each for each in imported})
    return {
        path: thing
        for path, thing in reach.search(root, Generator)
        if is_generator(thing) and not isinstance(thing, random.SystemRandom)
    }


def _merged(ours: Any, sent: Any) -> object:
    """The generator that importing has made, in the state of the consumer's. If it has made none, the consumer's."""
    if isinstance(sent, random.Random) and isinstance(ours, random.Random):
        ours.setstate(sent.getstate())
        return ours
    with contextlib.suppress(AttributeError, ValueError):  # it is missing, or of another kind
        if isinstance(sent, np.random.Generator):
            ours.bit_generator.state = sent.bit_generator.state
        else:
            ours.set_state(sent.get_state(legacy=False))
        return ours
    return sent


def _warn_of_lost_generators(generators: dict[reach.Path, object], imported: list[Imported]) -> None:
    present = set(map(id, _generators_under(imported).values()))
    for path, generator in generators.items():
        if id(generator) not in present:
            warn(
                f"The generator {path[-1]} that {path[0]} uses was made after its module was imported, and what "
                "holds it cannot be pickled, so a spawned worker lacks it. Make it at the top of the module, or keep "
                'it in the dataset, or use start_method="fork".'
            )


def _warn_of_context(reached: list[object]) -> None:
    for thing in reached:
        if type(thing) is ContextVar and not can_travel(thing.get(None)):
            warn(
                f"The value of the context variable {thing.name!r} cannot be pickled, so a spawned worker lacks it. "
                'Use start_method="fork" or backend="thread".'
            )
