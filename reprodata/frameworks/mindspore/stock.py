"""MindSpore's own classes, from the modules that define them."""

from mindspore.dataset.engine.datasets import (
    BatchDataset,
    BucketBatchByLengthDataset,
    ConcatDataset,
    Dataset,
    FilterDataset,
    MapDataset,
    MappableDataset,
    PaddedBatchDataset,
    ProjectDataset,
    RenameDataset,
    RepeatDataset,
    Schema,
    ShuffleDataset,
    SkipDataset,
    TakeDataset,
    ZipDataset,
)
from mindspore.dataset.engine.datasets_standard_format import MindDataset
from mindspore.dataset.engine.datasets_user_defined import GeneratorDataset, NumpySlicesDataset
from mindspore.dataset.engine.datasets_vision import (
    Cifar10Dataset,
    Cifar100Dataset,
    FashionMnistDataset,
    ImageFolderDataset,
    MnistDataset,
)
from mindspore.dataset.engine.iterators import DictIterator, Iterator, TupleIterator
from mindspore.dataset.engine.samplers import BuiltinSampler, IterSampler

__all__ = [
    "BatchDataset",
    "BucketBatchByLengthDataset",
    "BuiltinSampler",
    "Cifar10Dataset",
    "Cifar100Dataset",
    "ConcatDataset",
    "Dataset",
    "DictIterator",
    "FashionMnistDataset",
    "FilterDataset",
    "GeneratorDataset",
    "ImageFolderDataset",
    "IterSampler",
    "Iterator",
    "MapDataset",
    "MappableDataset",
    "MindDataset",
    "MnistDataset",
    "NumpySlicesDataset",
    "PaddedBatchDataset",
    "ProjectDataset",
    "RenameDataset",
    "RepeatDataset",
    "Schema",
    "ShuffleDataset",
    "SkipDataset",
    "TakeDataset",
    "TupleIterator",
    "ZipDataset",
]
