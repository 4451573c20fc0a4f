"""MindSpore's datasets, with the same signatures and a seed."""

import sys

from reprodata.errors import FrameworkError
from reprodata.loaders.base import require

require("mindspore")
if sys.platform == "linux" and "paddle" in sys.modules and "mindspore" not in sys.modules:
    # Checked beforehand, because with some versions the import aborts the process.
    raise FrameworkError(
        "MindSpore cannot be imported after Paddle: the native libraries that they bundle clash. "
        "Import mindspore or reprodata.mindspore first, before paddle and reprodata.paddle."
    )

# First, since under `reprodata run` the end of this import loads our modules.
import mindspore  # noqa: E402

from reprodata.frameworks.mindspore.datasets.builtin import (  # noqa: E402
    Cifar10Dataset,
    Cifar100Dataset,
    FashionMnistDataset,
    ImageFolderDataset,
    MindDataset,
    MnistDataset,
    NumpySlicesDataset,
)
from reprodata.frameworks.mindspore.datasets.dataset import GeneratorDataset  # noqa: E402

__all__ = [
    "Cifar10Dataset",
    "Cifar100Dataset",
    "FashionMnistDataset",
    "GeneratorDataset",
    "ImageFolderDataset",
    "MindDataset",
    "MnistDataset",
    "NumpySlicesDataset",
]


def __getattr__(name: str) -> type:
    if name != "DataLoader":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from reprodata.frameworks.mindspore import private

    if not private.has_data_loader():
        raise FrameworkError(
            f"MindSpore {mindspore.__version__} has no DataLoader. Use GeneratorDataset, or 2.10."
        )
    from reprodata.frameworks.mindspore.data_loader import DataLoader

    return DataLoader
