"""PyTorch under `reprodata run`: its loader is not covered, and says so."""

from collections.abc import Callable
from typing import Any

import torch

from reprodata.errors import warn
from reprodata.launch import frames, swap
from reprodata.launch.session import Session


def _iterate(stock: Callable[[Any], Any], loader: Any) -> Any:
    if not frames.in_reader():
        warn(
            "PyTorch's DataLoader runs as stock, and is not covered. Read its dataset through an rd.Pipeline."
        )
    return stock(loader)


def install(session: Session) -> None:
    """See `session.Plugin`."""
    if session.options.protect:
        swap.wrap(torch.utils.data.DataLoader, "__iter__", _iterate)


def seeds() -> tuple[int, ...]:
    """See `session.Plugin`. PyTorch's seed is no part of another framework's data."""
    return ()
