import os
import random

import numpy as np

import reprodata as rd
from tests.audit.loaders import FOLDER, expect, prefetched


@expect()
def wrapped(seed=0):
    held = np.random.RandomState(3)

    def samples():
        for _ in range(6):
            yield np.random.rand(2), random.random(), np.random.default_rng().random(), held.rand()

    return rd.wrap(lambda: prefetched(samples()), seed=seed)


def augment(index):
    return index + np.random.rand(2)


@expect()
def pipeline(seed=0, workers=0):
    return rd.Pipeline(range(12)).shuffle().map(augment).batch(4).reader(seed=seed, workers=workers)


@expect("listing-order")
def wrapped_listing():
    return rd.wrap(lambda: iter(os.listdir(FOLDER)), seed=1)  # <-


@expect("shared-global")
def half_wrapped(seed=0):
    np.random.seed(seed)
    inner = rd.wrap(lambda: (np.random.rand(2) for _ in range(8)), seed=seed)

    def reader():
        for sample in inner:
            yield sample + np.random.rand()  # <-

    return reader


class Images:
    def __init__(self):
        self.images = [np.ones(3) for _ in range(300)]

    def __len__(self):
        return 12

    def __getitem__(self, index):
        image = self.images[-index]
        image *= 2  # <- written_under_a_reader
        return image.copy()


@expect("source-mutated", ">worker-count")
def written_under_a_reader(seed=0, workers=0):
    return rd.Pipeline(Images()).shuffle().batch(4).reader(seed=seed, workers=workers)


class Warmup:
    calls = 0

    def __call__(self, value):
        self.calls += 1  # <- counter_in_a_stage
        return value * self.calls


@expect("history")
def counter_in_a_stage():
    return rd.Pipeline(range(12)).map(Warmup()).batch(4).reader(seed=0)


@expect()
def sharded(seed=0, rank=0, world_size=1):
    return rd.Pipeline(range(24)).shuffle().map(augment).reader(seed=seed, shard=rd.Shard(rank, world_size))


@expect("same-across-ranks")
def split_before_the_reader(seed=0, rank=0, world_size=1):
    share = range(rank, 24, world_size)  # <-
    return rd.Pipeline(share).map(lambda index: (index, np.random.rand())).reader(seed=seed)
