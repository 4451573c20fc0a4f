"""PyTorch under `reprodata run`: its DataLoader, its generators, its checkpoints and its optimizer steps."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from reprodata import registry
from reprodata.errors import warn
from reprodata.frameworks.torch import private, trainers
from reprodata.frameworks.torch.data_loader import DataLoader, Torch
from reprodata.frameworks.torch.generators import GENERATOR
from reprodata.keys import Stream
from reprodata.launch import frames, swap
from reprodata.launch.keys import Name
from reprodata.launch.seeding.ledger import Generator, GeneratorState, is_script
from reprodata.launch.session import Session
from reprodata.launch.stand_ins.torch_style import Cover
from reprodata.patching.callers import internally
from reprodata.patching.cpython import set_on_class
from reprodata.patching.imports import when_imported

Function = Callable[..., Any]
_session: Session
_cover: Cover


def _state_of(state: Any) -> GeneratorState:
    return GeneratorState(state, GENERATOR.noted_as([state]))


def _seed_of(generator: Any) -> int | str | None:
    """The seed that a generator stands at, or a digest of its state if it has drawn since. A loader never moves it."""
    birth = _session.ledger.births.get(id(generator))
    if private.is_default(generator) or (birth is not None and birth.unseeded):
        return None
    seed, state = internally(generator.initial_seed), internally(generator.get_state)
    fresh = internally(lambda: torch.Generator(generator.device).manual_seed(seed).get_state())
    return int(seed) if torch.equal(state, fresh) else _state_of(state).digest()


def _watch_generators() -> None:
    """Report what the script does to a generator. `torch.manual_seed` and its kind end in these methods too."""
    ledger = _session.ledger

    def name(generator: Any) -> Generator:
        return Stream.TORCH if private.is_default(generator) else id(generator)

    def reporting(method: str, report: Function) -> None:
        def call(stock: Function, generator: Any, *args: Any) -> Any:
            result = stock(generator, *args)
            if is_script():
                report(generator, *args, result)
            return result

        set_on_class(torch.Generator, method, swap.wrapped(getattr(torch.Generator, method), call))

    def seeded(generator: Any, *_: object) -> None:
        ledger.seeded(name(generator), generator.initial_seed(), _state_of(internally(generator.get_state)))

    reporting("manual_seed", seeded)
    reporting("seed", lambda generator, _: ledger.seeded(name(generator), None))
    reporting("get_state", lambda generator, state: ledger.got_state(name(generator), _state_of(state)))
    reporting("set_state", lambda generator, state, _: ledger.set_state(name(generator), _state_of(state)))


def _save(stock: Function, /, obj: object, f: Any, *args: Any, **kwargs: Any) -> Any:
    # A bare tensor is data, and a dataset may have a file for each sample.
    saved = _session.saving(None if isinstance(obj, torch.Tensor) else f)
    result = stock(obj, f, *args, **kwargs)
    if hasattr(f, "flush"):
        f.flush()
    saved()
    return result


def _load(stock: Function, /, f: object, *args: Any, **kwargs: Any) -> Any:
    result = stock(f, *args, **kwargs)
    if not isinstance(result, torch.Tensor):
        _session.loaded(f)
    return result


def _watch_distributed_checkpoints(module: ModuleType) -> None:
    """Their position lies beside the folder. It is that of the call, also for `async_save`."""

    def save(stock: Function, /, *args: Any, **kwargs: Any) -> Any:
        saved = _session.saving(_folder_of(kwargs) if frames.caller() != "torch" else None)
        result = stock(*args, **kwargs)
        saved()
        return result

    def load(stock: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = stock(*args, **kwargs)
        _session.loaded(_folder_of(kwargs))
        return result

    for name, wrapper in (("save", save), ("async_save", save), ("load", load)):
        swap.wrap(module, name, wrapper)


def _folder_of(arguments: dict[str, Any]) -> object:
    storage = arguments.get("storage_writer") or arguments.get("storage_reader")
    folder = arguments.get("checkpoint_id") or getattr(storage, "path", None)
    return None if "://" in str(folder) else folder


def _watch_steps() -> None:
    def unless_traced(report: Callable[[], None]) -> Function:
        return lambda *_: None if torch.compiler.is_compiling() else report()

    def scaled_step(stock: Function, /, *args: Any, **kwargs: Any) -> Any:
        """A scaler's step counts even if it leaves the weights alone."""
        before, result = _session.training.steps, stock(*args, **kwargs)
        if _session.training.steps == before:
            _session.training.end_step()
        return result

    hooks = sys.modules["torch.optim.optimizer"]
    hooks.register_optimizer_step_pre_hook(unless_traced(lambda: _session.training.begin_step()))
    hooks.register_optimizer_step_post_hook(unless_traced(lambda: _session.training.end_step()))
    swap.wrap(torch.amp.GradScaler, "step", scaled_step)


def _unwatched_iterator(stock: Function, iterator: object, loader: object) -> None:
    if not _cover.is_falling_back.get() and not frames.in_reader():
        warn(
            f"A {type(loader).__name__} makes its own iterator, and so runs as stock and is not covered. "
            "Use torch.utils.data.DataLoader."
        )
    stock(iterator, loader)


def _refusal(loader: object) -> str | None:
    return (
        "Its class has an iterator of its own. Use torch.utils.data.DataLoader."
        if private.has_own_iterator(loader)
        else None
    )


def _suffix() -> str:
    """Another framework's loaders keep the names, and so the data, that they have without PyTorch's."""
    return (
        Name.BESIDE if any(name in sys.modules for name in registry.WITH_TENSORS if name != "torch") else ""
    )


def install(session: Session) -> None:
    """See `session.RunPlugin`."""
    global _session, _cover
    _session, _cover = session, Cover(session, Torch(), _seed_of, _refusal, _suffix)
    _cover.install(torch.utils.data.DataLoader, DataLoader)
    stand_ins = {torch.save: swap.wrapped(torch.save, _save), torch.load: swap.wrapped(torch.load, _load)}
    swap.rebind(stand_ins, [torch, torch.serialization])
    if session.options.protect:
        swap.wrap(private.IteratorBase, "__init__", _unwatched_iterator)
        when_imported("torch.distributed.checkpoint", _watch_distributed_checkpoints)
        _watch_generators()
        _watch_steps()
        trainers.install(session, _cover)


def seeds() -> tuple[int, ...]:
    """See `session.RunPlugin`. PyTorch's seed is no part of another framework's data. Its own loaders follow it."""
    return ()
