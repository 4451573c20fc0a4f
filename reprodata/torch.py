"""PyTorch's DataLoader, with the same signature and a seed."""

from reprodata.loaders.base import require

require("torch")

# First, since under `reprodata run` the end of this import loads our modules.
import torch  # noqa: E402, F401

from reprodata.frameworks.torch.data_loader import DataLoader  # noqa: E402

__all__ = ["DataLoader"]
