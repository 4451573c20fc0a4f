"""MindSpore's GeneratorDataset with each sampler and each chained operation."""

import functools

import numpy as np

import reprodata as rd
from tests.data import Noisy, jitter, stream
from tests.support import framework

ds = framework("mindspore").dataset
from reprodata.mindspore import GeneratorDataset  # noqa: E402

vision, transforms = ds.vision, ds.transforms
IMAGE = np.arange(8 * 8 * 3, dtype="uint8").reshape(8, 8, 3)


class Rows(Noisy):
    def __init__(self):
        super().__init__()
        self.rng = np.random.RandomState(0)

    def __getitem__(self, index):
        return super().__getitem__(index), self.rng.rand(index % 3 + 1)


class Cropping(Noisy):
    def __getitem__(self, index):
        return vision.RandomCrop(4)(IMAGE), vision.RandomCrop(4)(IMAGE)


class Permuting(ds.Sampler):
    def __iter__(self):
        return iter(np.random.permutation(self.dataset_size).tolist())


class Scaling:
    def __init__(self):
        self.rng = np.random.RandomState(0)

    def __call__(self, value):
        return value * self.rng.rand()


def rows(source=None, **options):
    return GeneratorDataset(source or Rows(), ["x", "y"], seed=2020, name="train", **options)


def single(source=None, **options):
    return GeneratorDataset(source or Noisy(), ["x"], seed=2020, **options)


def images(*operations):
    return single([(IMAGE,)] * 6).map(list(operations), "x")


def mixed(x, info):
    return ([row * np.random.rand() + info.get_batch_num() + info.get_epoch_num() for row in x],)


def with_child(parent, child):
    parent.add_child(child)
    return parent


def changed(data, method, sampler):
    getattr(data, method)(sampler)
    return data


SAMPLERS = {
    "sequential": lambda: ds.SequentialSampler(3, 9),
    "random": ds.RandomSampler,
    "random, some": lambda: ds.RandomSampler(False, 7),
    "replacement": lambda: ds.RandomSampler(True, 25),
    "distributed": lambda: ds.DistributedSampler(3, 1),
    "distributed in order": lambda: ds.DistributedSampler(3, 2, False, 5),
    "subset": lambda: ds.SubsetSampler([4, 0, 2, 9]),
    "subset random": lambda: ds.SubsetRandomSampler([4, 0, 2, 9, 7], 4),
    "weighted": lambda: ds.WeightedRandomSampler(list(range(20)), 9),
    "weighted, once each": lambda: ds.WeightedRandomSampler(list(range(20)), 9, False),
    "own": Permuting,
    "list": lambda: [3, 1, 3, 0],
    "sequential over random": lambda: with_child(ds.SequentialSampler(2), ds.RandomSampler()),
    "distributed over own": lambda: with_child(ds.DistributedSampler(2, 1, False), Permuting()),
}
LOADERS = {
    **{f"sampler, {name}": lambda make=make: rows(sampler=make()) for name, make in SAMPLERS.items()},
    "default": rows,
    "in order": functools.partial(rows, shuffle=False),
    "workers": functools.partial(rows, num_parallel_workers=2),
    "num_samples": functools.partial(rows, num_samples=7),
    "num_shards": lambda: single(num_shards=3, shard_id=2).batch(2),
    "stream": lambda: single(stream()).batch(3),
    "stream, num_shards": lambda: single(stream(), num_shards=3, shard_id=2),
    "a Pipeline": lambda: single(rd.Pipeline(Noisy()).map(jitter), shuffle=True),
    "a Reader": lambda: GeneratorDataset(rd.wrap(Noisy(), seed=1, shard=rd.Shard(1, 2)), ["x"]),
    "batch_sampler": lambda: single(batch_sampler=[[3, 1], [1], [0, 2], [5]]),
    "collate_fn": lambda: single(
        batch_sampler=[[3, 1], [1], [0, 2], [5]], collate_fn=lambda x: ([jitter(row) for row in x],)
    ),
    "use_sampler": lambda: changed(rows(), "use_sampler", ds.DistributedSampler(2, 1)),
    "add_sampler": lambda: changed(rows(), "add_sampler", ds.SequentialSampler(2, 9)),
    "map": lambda: rows().map([jitter, Scaling()], "x").map(Scaling(), "y", "z"),
    "filter": lambda: rows().filter(lambda x: np.random.rand() < 0.7, "x").map(jitter, "x"),
    "shuffle": lambda: rows().shuffle(4),
    "batch": lambda: single().batch(3, True).map(Scaling()),
    "per_batch_map": lambda: single().batch(3, per_batch_map=mixed),
    "padded_batch": lambda: rows().padded_batch(3, pad_info={"y": ([4], -1)}),
    "repeat": lambda: single().repeat(2).batch(7),
    "repeat after batch": lambda: single().batch(7).repeat(2),
    "endless": lambda: single().repeat().take(30),
    "skip and take": lambda: rows().skip(3).take(9),
    "project and rename": lambda: rows().project(["y", "x"]).rename("x", "z").map(jitter, "z"),
    "split": lambda: rows().split([14, 6])[1].map(jitter, "x"),
    "split in order": lambda: rows(shuffle=False).split([0.5, 0.5], False)[1],
    "transforms": lambda: images(
        vision.RandomCrop(6), vision.RandomHorizontalFlip(), vision.RandomVerticalFlip()
    ),
    "compound transforms": lambda: images(
        transforms.Compose([vision.RandomCrop(6), transforms.RandomApply([vision.RandomCrop(4)])]),
        transforms.RandomChoice([vision.HorizontalFlip(), vision.VerticalFlip()]),
    ),
    "transforms on PIL images": lambda: images(vision.ToPIL(), vision.RandomCrop(6), vision.ToNumpy()),
    "transforms in a source": lambda: rows(Cropping()),
}


def two_epochs(data):
    return [list(data.create_tuple_iterator(num_epochs=1, output_numpy=True)) for _ in range(2)]


VALUES = {
    "concat": lambda: two_epochs(single() + single(name="other").map(jitter)),
    "concat, batch and repeat": lambda: two_epochs((single() + single(name="other")).batch(3).repeat(2)),
    "zip": lambda: two_epochs(single().zip(rows().project("y"))),
    "bucket_batch_by_length": lambda: two_epochs(
        rows().bucket_batch_by_length(["y"], [2], [2, 3], pad_info={"y": (None, 0)})
    ),
    "a function as batch_size": lambda: two_epochs(single().batch(lambda info: info.get_batch_num() + 1)),
}
