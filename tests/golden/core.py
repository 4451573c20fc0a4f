"""Every source, stage and combinator, and every way to draw."""

# ruff: noqa: B008 (a default is one of the places that hold a generator)

import collections
import contextlib
import functools
import itertools
import os
import pathlib
import random
import tempfile
import threading
import types

import numpy as np

import reprodata as rd
from tests.data import Noisy, jitter, stream

MODULE_RNG = np.random.RandomState(1)
augmentations = types.ModuleType("augmentations")
augmentations.shared = random.Random(2)


def raw(generator):
    """Generator's methods may change with numpy. Its bits may not."""
    return generator.bit_generator.random_raw()


def draw(_):
    return np.random.randint(10**6), random.random()


def noisy(value):
    return value, np.random.rand()


def half(_):
    return np.random.rand() < 0.7


def pieces(sample):
    return [sample] * np.random.randint(1, 3)


def fragile(sample):
    return 1 // int(sample[0] % 5), np.random.rand()


def sentence(index):
    return [index] * np.random.randint(1, 9)


def injected(_, rng, *, random_state):
    return raw(rng), random_state.randn(), raw(rd.current_rng()), raw(rng.spawn(2)[1])


def unseeded(_):
    first = [raw(np.random.default_rng()) for _ in range(2)], np.random.RandomState().rand()
    np.random.seed(None), random.seed()
    return first, random.Random().random(), np.random.rand(), random.random()


def in_threads(_):
    drawn = []

    def work():
        drawn.append(draw(0))

    class Helper(threading.Thread):
        def run(self):
            work()

    for thread in (threading.Thread(target=work), threading.Thread(target=work), Helper()):
        thread.start()
        thread.join()
    return drawn


def in_forks(_):
    drawn = []
    for _ in range(2):
        out, into = os.pipe()
        if not (child := os.fork()):
            os.write(into, np.random.bytes(8))
            os._exit(0)
        drawn.append(os.read(out, 8))
        os.waitpid(child, 0), os.close(out), os.close(into)
    return drawn


def in_block(index):
    with rd.scope(rd.Seed(index).child("block")):
        inside = draw(0), MODULE_RNG.rand()
    return inside, draw(0)


class Slotted:
    __slots__ = ("slot",)

    def __init__(self):
        self.slot = np.random.RandomState(3)


IN_GETTER, IN_STATIC, IN_METHOD = (np.random.RandomState(seed) for seed in (20, 21, 22))


class Holder:
    """Holds a generator in each kind of place."""

    of_class = np.random.RandomState(4)

    def __init__(self):
        self.modern, self.python = np.random.default_rng(5), random.Random(6)
        self.philox = np.random.Generator(np.random.Philox(7))
        self.image, self.mask = np.random.RandomState(8), np.random.RandomState(8)
        self.deep = [{"key": (np.random.RandomState(9),), 4: np.random.RandomState(10)}, Slotted()]
        self.queue = collections.deque([np.random.RandomState(11)])
        self.method, self.builtin = np.random.RandomState(12).rand, random.Random(13).random
        self.bound = random.Random(14).uniform
        self.partial = functools.partial(
            lambda first, second, third=np.random.RandomState(15): (
                first.rand() + second.rand() + third.rand()
            ),
            np.random.RandomState(16),
            second=np.random.RandomState(17),
        )

    @property
    def getter(self):
        return IN_GETTER.rand()

    @staticmethod
    def static():
        return IN_STATIC.rand()

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return [
            *(raw(each) for each in (self.modern, self.philox, self.modern.spawn(1)[0])),
            *(each.rand() for each in (self.of_class, self.image, self.mask, self.queue[0], IN_METHOD)),
            *(each.rand() for each in (self.deep[0]["key"][0], self.deep[0][4], self.deep[1].slot)),
            *(self.python.gauss(0, 1), self.method(), self.builtin(), self.bound(0, 1), self.partial()),
            *(self.getter, self.static()),
        ]


def closure():
    kept = np.random.RandomState(18)

    def stage(_, *, keyword=random.Random(19)):
        return kept.rand(), keyword.random(), MODULE_RNG.rand(), augmentations.shared.random()

    return stage


class Iterable:
    def __iter__(self):
        return stream()()


class Rewinding:
    def __iter__(self):
        self.rows = map(tuple, stream()())
        return self

    def __next__(self):
        return next(self.rows)


INDEXED, STREAM = rd.Pipeline(Noisy()), rd.Pipeline(stream())
SIX = rd.Pipeline(range(6))
INNER = SIX.shuffle().map(noisy)
STAGES = {
    "alone": lambda data: data,
    "map": lambda data: data.map(jitter).map(jitter),
    "named map": lambda data: data.map(jitter).map(jitter, name="augment"),
    "partial": lambda data: data.map(functools.partial(jitter)),
    "skip": lambda data: data.map(fragile, on_error="skip").batch(3),
    "filter": lambda data: data.filter(half).map(jitter),
    "flat_map": lambda data: data.flat_map(pieces).map(jitter),
    "buffer": lambda data: data.shuffle(4).map(jitter),
    "batch": lambda data: data.batch(3).map(noisy),
    "drop_last": lambda data: data.batch(3, drop_last=True),
    "batch twice": lambda data: data.batch(2).batch(2, collate=noisy),
    "collate": lambda data: data.batch(3, collate=noisy),
    "bucket": lambda data: data.map(lambda row: sentence(row[0])).bucket([4, 6], 2, pad_value=-1).map(noisy),
    "bucket, drop_last": lambda data: data.bucket([5], 2, True, length=lambda _: np.random.randint(9)),
    "repeat": lambda data: data.repeat(2).batch(7),
    "repeat after batch": lambda data: data.batch(7).repeat(2),
    "endless": lambda data: data.repeat().take(50).map(jitter),
    "take": lambda data: data.take(5),
    "split": lambda data: data.map(jitter).split([0.6, 0.4], seed=rd.Seed(3).child("a", 1, b"b"))[1],
    "chain": lambda data: rd.chain([data, INDEXED]).map(jitter),
    "interleave": lambda data: rd.interleave([data.take(3), INDEXED]).map(jitter),
    "mix": lambda data: rd.mix([data.repeat(20), INDEXED.repeat(9)], [2.5, 1]).batch(50),
    "zip": lambda data: rd.zip([data, INDEXED.shuffle()]).map(noisy),
}
PIPELINES = {
    **{f"indexed, {name}": stage(INDEXED) for name, stage in STAGES.items()},
    **{f"stream, {name}": stage(STREAM) for name, stage in STAGES.items()},
    "list": rd.Pipeline([{"x": [n, 0.5], "name": str(n)} for n in range(9)]).shuffle().batch(2),
    "array": rd.Pipeline(np.arange(60.0).reshape(20, 3)).shuffle().batch(3).map(jitter),
    "zipped arrays": rd.zip([np.arange(60.0).reshape(20, 3), np.arange(20)]).shuffle().batch(3),
    "iterable": rd.Pipeline(Iterable()),
    "reader with rng": rd.Pipeline(lambda rng: [raw(rng) for _ in range(4)]),
    "shuffle": INDEXED.shuffle().map(jitter).batch(4),
    "shuffle twice": INDEXED.shuffle().batch(2).shuffle(),
    "long shuffle": rd.Pipeline(range(5000)).shuffle().batch(700),
    "vast shuffle": rd.Pipeline(range(10**12)).shuffle().batch(30).take(4),
    "shuffle after filter": INDEXED.filter(half).shuffle(),
    "shuffle after flat_map": INDEXED.flat_map(pieces).shuffle(),
    "split by counts": INDEXED.shuffle().split([13, 7])[0],
    "split in order": INDEXED.split([0.5, 0.5], shuffle=False)[1],
    "injected": SIX.map(injected),
    "unseeded": SIX.map(unseeded),
    "threads": SIX.map(in_threads),
    "forks": SIX.take(3).map(in_forks),
    "block": SIX.map(in_block),
    "held by a source": rd.Pipeline(Holder()),
    "held by a method": SIX.map(Holder().__getitem__),
    "held by a closure": SIX.map(closure()),
    "nested source": rd.Pipeline(INNER.reader(1, "inner")).map(noisy),
    "nested twice": SIX.map(lambda _, inner=INNER.reader(1): [list(inner), list(inner)]),
    "nested and fixed": SIX.map(lambda _, inner=INNER.reader(1, fixed_epoch=4): list(inner)),
}
LOADERS = {
    **{name: functools.partial(data.reader, 2020, "train") for name, data in PIPELINES.items()},
    "rewinding": lambda: rd.wrap(Rewinding(), seed=2020),
    "child seed": lambda: rd.wrap(Noisy(), seed=rd.Seed(2**70).child("é'", -1, b"\0")),
    "fixed epoch": lambda: rd.wrap(Noisy(), seed=0, fixed_epoch=3),
    **{
        f"{kind}, rank {rank} of 3, {uneven}": functools.partial(
            data.batch(2).reader, 7, shard=rd.Shard(rank, 3, uneven)
        )
        for kind, data in (("indexed", INDEXED.shuffle()), ("stream", STREAM))
        for rank, uneven in itertools.product((0, 2), ("pad", "drop", "keep"))
    },
}


@contextlib.contextmanager
def listed_files():
    with tempfile.TemporaryDirectory() as folder:
        for name in ("b/1.txt", "a.txt", "b/10.txt", "B.txt", "b.txt"):
            pathlib.Path(folder, name).parent.mkdir(exist_ok=True)
            pathlib.Path(folder, name).write_text(name)
        yield rd.files(f"{folder}/**/*.txt").shuffle().map(lambda path: noisy(pathlib.Path(path).read_text()))


def files():
    with listed_files() as data:
        return list(data.reader(1))


def files_resumed():
    state = {
        "format": 1,
        "seed": "Seed(1)",
        "name": "",
        "pipeline": "source().shuffle().map(<lambda>)",
        "lengths": [5],
        "groups": [],
        "epoch": 1,
        "position": 2,
        "last": None,
        "numpy": np.__version__,
    }
    with listed_files() as data:
        reader = data.reader(1)
        reader.load_state_dict(state)
        return list(reader)


def reseeded(source):
    values = []
    list(rd.Pipeline(source).map(draw).batch(2, collate=draw).reader(1, reseed=[values.append] * 2))
    return values


def in_a_scope():
    with rd.scope(rd.Seed(1).child("init")):
        return injected(0, rd.current_rng(), random_state=np.random), unseeded(0), in_threads(0), in_forks(0)


def resized():
    before, after = (INDEXED.shuffle().batch(size).reader(1) for size in (3, 4))
    next(iter(before))
    after.load_state_dict(before.state_dict())
    return next(iter(after)), after.state_dict()["groups"]


VALUES = {
    "files": files,
    "files, resumed": files_resumed,
    "generator object": lambda: list(rd.wrap(stream()(), seed=1)),
    "generator object that holds one": lambda: list(
        rd.wrap((lambda rng: (rng.rand() for _ in range(3)))(np.random.RandomState(0)), seed=1)
    ),
    "reseed, indexed": lambda: reseeded(range(3)),
    "reseed, stream": lambda: reseeded(lambda: range(3)),
    "scope": in_a_scope,
    "another batch size": resized,
}
