"""Under `reprodata run`, report Paddle's optimizer steps, and say how its trainers resume.

Checked against paddlenlp 3.0.0b4 and paddleformers 1.2.0. Both trainers skip by themselves, unless `ignore_data_skip`
is set: they read and drop batches, or they move their sampler on. Over a stream they count from the run's first batch.
"""

import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import paddle

from reprodata.launch import frames, swap
from reprodata.launch.session import Session
from reprodata.launch.trainers import Habits
from reprodata.patching.callers import internally
from reprodata.patching.imports import when_imported

Function = Callable[..., Any]
_TRAINERS = ("paddlenlp.trainer.trainer", "paddleformers.trainer.trainer")
_watched: "weakref.WeakSet[type]" = weakref.WeakSet()
_is_stepping = False
_session: Session


def _habits() -> Habits | None:
    frame = frames.running("_inner_training_loop", *_TRAINERS)
    if frame is None:
        return None
    skips = not frame.f_locals["self"].args.ignore_data_skip
    return Habits(skips=skips, skips_epochs=skips)


def _load_generators_once(stock: Function, trainer: Any, checkpoint: object) -> None:
    """The trainers load the checkpoint's generators after a loop has begun, and with some samplers in each epoch.

    Where a position has been restored that must neither take back the count of loops, nor happen twice.
    """
    loaded = vars(trainer).setdefault("_reprodata_loaded", set())
    if _session.restorer.saved is None:
        stock(trainer, checkpoint)
    elif checkpoint not in loaded:
        loaded.add(checkpoint)
        internally(stock, trainer, checkpoint)


def _watch_trainer(module: ModuleType) -> None:
    if hasattr(getattr(module, "Trainer", None), "_load_rng_state"):
        swap.wrap(module.Trainer, "_load_rng_state", _load_generators_once)


def _step(stock: Function, *args: Any, **kwargs: Any) -> Any:
    """In static mode these methods only build a graph. A scaler's step counts even if it leaves the weights alone."""
    global _is_stepping
    if _is_stepping or not paddle.in_dynamic_mode():
        return stock(*args, **kwargs)
    _session.training.begin_step()
    _is_stepping = True
    try:
        result = stock(*args, **kwargs)
    finally:
        _is_stepping = False
    _session.training.end_step()
    return result


def _watch_steps(kind: type) -> None:
    for each in kind.__mro__:
        if each not in _watched:
            _watched.add(each)
            for name in vars(each).keys() & {"step", "minimize"}:
                swap.wrap(each, name, _step)


def _new_optimizer(kind: type, *args: object, **kwargs: object) -> object:
    """Each optimizer has a `step` of its own, and not all call the constructor of their base."""
    _watch_steps(kind)
    return object.__new__(kind)


def install(session: Session) -> None:
    """Report to `session` from now on."""
    global _session
    _session = session
    paddle.optimizer.Optimizer.__new__ = staticmethod(_new_optimizer)
    _watch_steps(paddle.amp.GradScaler)
    session.trainers.append(_habits)
    for name in _TRAINERS:
        when_imported(name, _watch_trainer)
