"""Paddle's loaders and reader decorators, with the same signatures and a seed."""

from reprodata.loaders.base import require

require("paddle")

# First, since under `reprodata run` the end of this import loads our modules.
import paddle  # noqa: E402, F401

from reprodata.frameworks.paddle.data_loader import DataLoader  # noqa: E402
from reprodata.frameworks.paddle.decorators import buffered, multiprocess_reader, xmap_readers  # noqa: E402

__all__ = ["DataLoader", "buffered", "multiprocess_reader", "xmap_readers"]
