"""Everything that touches the private names of PyTorch's DataLoader. Checked against 2.13."""

from typing import Any

import torch
from torch.utils.data import dataloader
from torch.utils.data._utils import collate, pin_memory, worker

WorkerInfo = worker.WorkerInfo
IteratorBase = dataloader._BaseDataLoaderIter
collate_by, collate_functions, pinned = collate.collate, collate.default_collate_fn_map, pin_memory.pin_memory
STOCK_FUNCTIONS = collate.collate_tensor_fn, collate.collate_numpy_array_fn
_get_iterator = dataloader.DataLoader._get_iterator


def set_worker_info(info: Any) -> None:
    """Make `get_worker_info` return `info` in this process."""
    worker._worker_info = info


def has_own_iterator(loader: Any) -> bool:
    """Return True if a subclass reads through an iterator of its own."""
    return type(loader)._get_iterator is not _get_iterator


def is_default(generator: Any) -> bool:
    """Return True for the generator that `torch.manual_seed` seeds on the CPU."""
    return bool(generator._cdata == torch.default_generator._cdata)
