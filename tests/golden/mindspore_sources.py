"""MindSpore's built-in sources, on files that are written when they are first asked for."""

import functools
import importlib
import tempfile

import numpy as np

from tests.frameworks.mindspore import files
from tests.golden.mindspore_loaders import Permuting, ds, vision

ours = importlib.import_module("reprodata.mindspore")  # only once the test has not been skipped

_FOLDER = tempfile.TemporaryDirectory()


@functools.cache
def written(write):
    return write(tempfile.mkdtemp(dir=_FOLDER.name))


def folders(**options):
    return ours.ImageFolderDataset(written(files.image_folders), decode=True, seed=2020, **options)


def records(**options):
    return ours.MindDataset(written(files.mindrecord), ["id", "vector"], seed=2020, **options)


def cifar(folder):
    return files.cifar(folder, {"data_batch_1.bin": 7, "test_batch.bin": 3}, labels=1)


def cifar100(folder):
    return files.cifar(folder, {"train.bin": 7, "test.bin": 3}, labels=2)


CROP = [vision.RandomCrop(4), vision.RandomHorizontalFlip()]
PADDING = {"padded_sample": {"id": -1, "vector": np.float32([0])}, "num_padded": 1}

LOADERS = {
    "folders": lambda: folders().map(CROP, "image").batch(3),
    "folders, num_samples": lambda: folders(num_samples=5, name="some"),
    "folders, num_shards": lambda: folders(num_shards=2, shard_id=1),
    "folders, own sampler": lambda: folders(sampler=Permuting()).map(CROP, "image"),
    "folders, PK": lambda: folders(sampler=ds.PKSampler(3)).map(CROP, "image"),
    "folders, PK shuffled": lambda: folders(sampler=ds.PKSampler(2, shuffle=True, num_samples=5)),
    "records": records,
    "records, files": lambda: records(shuffle=ds.Shuffle.FILES),
    "records, within files": lambda: records(shuffle=ds.Shuffle.INFILE),
    "records, padded": lambda: records(num_shards=2, shard_id=1, **PADDING),
    "records, PK": lambda: records(sampler=ds.PKSampler(2)),
    "CIFAR-10": lambda: ours.Cifar10Dataset(written(cifar), seed=2020).map(CROP, "image"),
    "CIFAR-100": lambda: ours.Cifar100Dataset(written(cifar100), "train", seed=2020).map(CROP, "image"),
    "MNIST": lambda: ours.MnistDataset(written(files.mnist), seed=2020).map(CROP, "image"),
    "Fashion-MNIST": lambda: ours.FashionMnistDataset(written(files.mnist), "train", seed=2020).batch(2),
    "slices": lambda: ours.NumpySlicesDataset({"x": np.eye(9), "y": range(9)}, seed=2020).batch(2),
}
VALUES = {}
