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
