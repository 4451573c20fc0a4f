"""How PyTorch's trainers read and resume. Checked against transformers 5.27, accelerate 1.16 and Lightning 2.6.

- accelerate's loaders take one batch ahead. Its `skip_first_batches` makes a new loader for the rest of an epoch.
- Hugging Face's `Trainer` reads through accelerate, and skips by that function unless `ignore_data_skip` is set.
- Lightning does not skip. It takes one batch ahead of a loader with no length, and saves through a buffer in memory.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from reprodata.launch import frames, swap
from reprodata.launch.session import Session
from reprodata.launch.stand_ins.torch_style import Cover
from reprodata.launch.trainers import Habits
from reprodata.patching.functions import surround_everywhere
from reprodata.patching.imports import when_imported

Function = Callable[..., Any]
_ACCELERATE = "accelerate.data_loader"
_FETCHERS = ("lightning.pytorch.loops.fetchers", "pytorch_lightning.loops.fetchers")
_EVALUATION = ("lightning.pytorch.loops.evaluation_loop", "pytorch_lightning.loops.evaluation_loop")
_CHECKPOINT_IO = ("lightning.fabric.plugins.io.torch_io", "lightning_fabric.plugins.io.torch_io")
_session: Session
_cover: Cover


def _habits() -> Habits | None:
    if (frame := frames.running("__iter__", _ACCELERATE)) is not None:
        trainer = frames.running("_inner_training_loop", "transformers.trainer")
        skips = trainer is not None and not trainer.f_locals["self"].args.ignore_data_skip
        # A dispatcher takes a batch for each process at once.
        is_dispatched = (
            hasattr(loader := frame.f_locals["self"], "_fetch_batches") and not loader.split_batches
        )
        return Habits(skips=skips, read_ahead=loader.state.num_processes if is_dispatched else 1)
    if frames.running("run", *_EVALUATION) is not None:
        return Habits(evaluates=True)
    fetching = frames.running("__iter__", *_FETCHERS)
    return fetching and Habits(read_ahead=getattr(fetching.f_locals["self"], "prefetch_batches", 0))


def _skip_first_batches(stock: Function, dataloader: Any, num_batches: int = 0) -> Any:
    """The new loader stands for the old one. Over a stream it drops batches itself, and else its sampler would."""
    with _cover.continuing() as link:
        result = stock(dataloader, num_batches)
    rest, whole = (getattr(each, "base_dataloader", each) for each in (result, dataloader))
    is_stream = _cover.framework.is_stream(dataloader.dataset)
    link(rest, whole, 0 if is_stream else num_batches)
    return result


def _watch_checkpoint_io(module: ModuleType) -> None:
    def save(
        stock: Function, plugin: object, checkpoint: object, path: object, *args: Any, **kwargs: Any
    ) -> None:
        saved = _session.saving(None if "://" in str(path) else path)
        stock(plugin, checkpoint, path, *args, **kwargs)
        saved()

    def remove(stock: Function, plugin: object, path: object) -> None:
        stock(plugin, path)
        _session.removed(path)

    swap.wrap(module.TorchCheckpointIO, "save_checkpoint", save)
    swap.wrap(module.TorchCheckpointIO, "remove_checkpoint", remove)


def install(session: Session, cover: Cover) -> None:
    """Report to `session` from now on."""
    global _session, _cover
    _session, _cover = session, cover
    session.trainers.append(_habits)
    when_imported(
        _ACCELERATE, lambda module: surround_everywhere(module.skip_first_batches, _skip_first_batches)
    )
    for name in _CHECKPOINT_IO:
        when_imported(name, _watch_checkpoint_io)
