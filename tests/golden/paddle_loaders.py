"""Both Paddle loaders and the reader decorators."""

import functools

import numpy as np

import reprodata as rd
from tests.data import Noisy, jitter, stream
from tests.support import framework

paddle = framework("paddle")
from reprodata.paddle import DataLoader, buffered, multiprocess_reader, xmap_readers  # noqa: E402


class Rows(Noisy, paddle.io.Dataset):
    def __init__(self):
        super().__init__()
        self.rng = np.random.RandomState(0)

    def __getitem__(self, index):
        return super().__getitem__(index), self.rng.rand(1)


class Native(Noisy, paddle.io.Dataset):
    def __getitem__(self, index):
        return paddle.rand([2]).numpy(), paddle.randint(0, 10**6, [1]).numpy()


class Flow(paddle.io.IterableDataset):
    def __iter__(self):
        return stream()()


class Permuting:
    def __init__(self, rank):
        self.rank, self.rng = rank, np.random.RandomState(0)

    def __iter__(self):
        return iter((np.random.permutation(10) + self.rng.randint(9)).reshape(5, 2).tolist())


def mixed(samples):
    return [np.stack([row for row, _ in samples]) * np.random.rand()]


def samples():
    rng = HELD
    for row in stream()():
        yield row, rng.rand(1)


def native_samples():
    for _ in range(5):
        yield (paddle.rand([2]).numpy(),)


HELD = np.random.RandomState(0)
loader = functools.partial(DataLoader, seed=2020, name="train")


def fed(**options):
    return DataLoader.from_generator(capacity=2, seed=2020, **options)


LOADERS = {
    "plain": lambda: loader(Rows()),
    "shuffled": lambda: loader(Rows(), batch_size=3, shuffle=True),
    "workers": lambda: loader(Rows(), batch_size=3, shuffle=True, drop_last=True, num_workers=1),
    "collate_fn": lambda: loader(Rows(), batch_size=3, shuffle=True, collate_fn=mixed),
    "unbatched": lambda: loader(Rows(), batch_size=None),
    "unbatched collate_fn": lambda: loader(Noisy(), batch_size=None, collate_fn=jitter),
    "iterable": lambda: loader(Flow(), batch_size=3),
    "Paddle's generator": lambda: loader(Native(), batch_size=3),
    "a Reader": lambda: DataLoader(rd.Pipeline(Noisy()).batch(2).reader(1, shard=rd.Shard(1, 2))),
    "list of batches": lambda: loader(Rows(), batch_sampler=[[3, 1], [1], [0, 2], [5]]),
    "BatchSampler": lambda: loader(Rows(), batch_sampler=paddle.io.BatchSampler(Rows(), None, True, 3)),
    "weighted": lambda: loader(
        Rows(),
        batch_sampler=paddle.io.BatchSampler(
            sampler=paddle.io.WeightedRandomSampler(np.arange(1.0, 4), 9), batch_size=2
        ),
    ),
    "distributed": lambda: loader(
        Rows(),
        batch_sampler=paddle.io.DistributedBatchSampler(Rows(), 2, 2, 1, shuffle=True),
        collate_fn=mixed,
    ),
    "own sampler": lambda: loader(Rows(), batch_sampler=Permuting(3)),
    "samples": lambda: fed().set_sample_generator(samples, 3),
    "samples, kept last": lambda: fed(name="a").set_sample_generator(samples, 3, drop_last=False),
    "lists": lambda: fed().set_sample_list_generator(paddle.batch(paddle.reader.shuffle(samples, 8), 3)),
    "batches": lambda: fed().set_batch_generator(samples),
    "process": lambda: fed(use_multiprocess=True).set_batch_generator(native_samples),
    "buffered": lambda: buffered(samples, 2, seed=1),
    "xmap_readers": lambda: xmap_readers(jitter, stream(), 2, 4, seed=1),
    "multiprocess_reader": lambda: multiprocess_reader([samples, samples], seed=1),
    "decorators in a reader": lambda: rd.wrap(buffered(xmap_readers(jitter, stream(), 2, 4), 2), seed=1),
    "stock buffered in a reader": lambda: fed().set_batch_generator(paddle.reader.buffered(samples, 2)),
}


def unseeded(decorated):
    np.random.seed(5)
    return [list(decorated()), list(decorated())]


VALUES = {
    "buffered": lambda: unseeded(buffered(samples, 2)),
    "xmap_readers": lambda: unseeded(xmap_readers(jitter, stream(), 2, 4)),
    "multiprocess_reader": lambda: unseeded(multiprocess_reader([samples, samples])),
}
