"""Datasets under MindSpore's concat, zip and buckets.

`VALUES` is what 0.1.0 gave, where MindSpore's own pipeline joined them. It had no states for `LOADERS`.
"""

import itertools
import json

import numpy as np

import reprodata as rd
from tests.data import Noisy, jitter, stream
from tests.golden.mindspore_loaders import GeneratorDataset, Permuting, ds, rows, single, two_epochs


def other(source=None, column="x", **options):
    return GeneratorDataset(source or Noisy(7), [column], seed=7, name="other", **options)


def sampled(data, sampler):
    data.use_sampler(sampler)
    return data


def added(data, sampler):
    data.add_sampler(sampler)
    return data


class Reshuffling(ds.Sampler):
    def __init__(self):
        super().__init__()
        self.order = list(range(9))

    def __iter__(self):
        return iter(self.order)

    def reset(self):
        np.random.shuffle(self.order)


def first(data, count):
    return list(itertools.islice(data.create_tuple_iterator(output_numpy=True), count))


def one_is_ahead():
    ahead, behind = single(), other()
    two_epochs(ahead)
    return two_epochs(behind + ahead), two_epochs(ahead), two_epochs(behind)


def told_the_epoch():
    left, right = single(), other()
    data = (left + right).batch(4).repeat(2)
    left.set_epoch(3)
    return two_epochs(data)


def resumed_from_the_parts_states(join):
    def build():
        parts = rows(), other(column="z")
        return parts, join(*parts).repeat(2)

    (parts, data), (new_parts, resumed) = build(), build()
    two_epochs(data)
    for part, new in zip(parts, new_parts, strict=True):
        new.load_state_dict(json.loads(json.dumps(part.state_dict())))
    return parts[0].state_dict()["epoch"], two_epochs(resumed)


def by_length(data, _=None):
    return data.bucket_batch_by_length(["y"], [2], [2, 3], len, {"y": (None, 0)})


VALUES = {
    "one is ahead": one_is_ahead,
    "told the epoch": told_the_epoch,
    "zip, from its parts' states": lambda: resumed_from_the_parts_states(lambda *parts: ds.zip(parts)),
    "buckets, from the source's state": lambda: resumed_from_the_parts_states(by_length),
    "nested": lambda: two_epochs(
        (single().repeat(2) + other(stream(4))).repeat(2) + other(sampler=Permuting())
    ),
    "endless": lambda: first((single() + other()).repeat(), 70),
    "fixed_epoch": lambda: two_epochs(single(fixed_epoch=4) + other()),
    "shards": lambda: two_epochs(
        other(num_shards=2, shard_id=1)
        + GeneratorDataset(rd.wrap(Noisy(), seed=1, shard=rd.Shard(2, 3, "keep")), ["x"])
    ),
}

LOADERS = {
    "concat": lambda: (single() + other()).map(jitter).shuffle(5).batch(3),
    "concat with a fixed epoch": lambda: single(fixed_epoch=4) + other(),
    "concat of a stream": lambda: (single() + other(stream(5))).map(jitter).repeat(2),
    "concat, mingled": lambda: sampled(single() + other(), ds.RandomSampler()),
    "concat, sharded": lambda: sampled(single() + other().map(jitter), ds.DistributedSampler(2, 1, False)),
    "zip": lambda: ds.zip((single(), other(column="z"))).map(jitter, "z").batch(2),
    "buckets": lambda: by_length(rows()).map(lambda x: x * jitter(x[0])[1]),
    "a function as batch_size": lambda: single().batch(lambda info: np.random.randint(1, 5)),
    "offset": lambda: single(sampler=ds.DistributedSampler(3, 0, offset=1)),
    "a sampler over another": lambda: added(single(sampler=Permuting()), ds.RandomSampler(True, 9)),
    "a sampler with reset()": lambda: single(sampler=Reshuffling()),
}
