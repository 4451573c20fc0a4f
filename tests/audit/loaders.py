"""Loaders that have never heard of reprodata. `expect` gives each one's causes, and `# <-` its line.

The first cause is the first finding's. One that starts with `>` is a symptom of it. A mark outside
the loader's own code has the loader's name after it.
"""

import datetime
import glob
import itertools
import multiprocessing
import os
import queue
import random
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import numpy as np

FOLDER = Path(np.__file__).parent / "random"


def expect(*causes):
    return lambda loader: loader


def prefetched(items):
    handed = queue.Queue(64)

    def fill():
        for item in items:
            handed.put(item)
        handed.put(None)

    threading.Thread(target=fill, daemon=True, name="prefetch").start()
    while (item := handed.get()) is not None:
        yield item


@expect()
def evaluation_set(seed=0):
    images = np.random.default_rng(0).random((12, 4))
    return [{"image": image, "label": index % 2} for index, image in enumerate(images)]


@expect()
def repeated_labels():
    for index in range(24):
        yield np.zeros((2, 3)), index % 3


@expect()
def local_generator(seed=0):
    rng = np.random.default_rng(seed)
    return lambda: prefetched(rng.random(3) for _ in range(10))


@expect()
class KeyedByEpoch:
    def __init__(self, seed, workers):
        self.seed, self.workers, self.epoch = seed, workers, 0
        self.names = sorted(set(os.listdir(FOLDER)))[:10]
        self.started = time.time()

    def set_epoch(self, epoch):
        self.epoch = epoch

    def load(self, index):
        return self.names[index], np.random.default_rng([self.seed, self.epoch, index]).random(2)

    def __iter__(self):
        with ThreadPoolExecutor(self.workers) as pool:
            yield from pool.map(self.load, range(10))


@expect()
def scratch_and_cache(seed):
    scratch, cache, rng = np.zeros(3), [None] * 6, random.Random(seed)

    def reader():
        while True:
            index = rng.randrange(6)
            cache[index] = cache[index] or [index, index + 0.123]
            scratch[:] = index
            yield scratch.copy(), cache[index]

    return reader


@expect("unseeded")
def fresh_entropy(seed=0, workers=0):
    def reader():
        np.random.default_rng().random()
        rng = np.random.default_rng()  # <-
        yield from ((index, rng.random(2)) for index in range(8))

    return reader


@expect("unseeded")
def nobody_seeded():
    for _ in range(8):
        yield random.random()  # <-


@expect("unseeded")
def clock_seed():
    rng = np.random.RandomState(int(time.time()) // 60)  # <-
    return lambda: iter(rng.rand(8, 2))


@expect("unseeded")
def calendar_seed():
    rng = random.Random(int(datetime.datetime.now().timestamp()))  # <-
    return [rng.random() for _ in range(8)]


@expect("unseeded")
def pid_seed():
    rng = np.random.default_rng(os.getpid())  # <-
    return lambda: prefetched(rng.permutation(12))


@expect("shared-global")
def global_on_thread(seed=0):
    epochs = itertools.count()

    def samples():
        np.random.seed([seed, next(epochs)])
        for _ in range(4):
            yield np.random.rand(2)  # <-

    return lambda: prefetched(samples())


@expect("shared-global")
class GlobalDataset:
    def __init__(self):
        random.seed(3)

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index + random.gauss(0, 1)  # <-


@expect("shared-global")
def global_in_pool():
    np.random.seed(0)
    return lambda: ThreadPoolExecutor(3).map(lambda index: (index, np.random.rand()), range(16))  # <-


@expect("worker-count")
def seeded_by_worker(seed=0, workers=1):
    rngs = [np.random.default_rng([seed, worker]) for worker in range(max(workers, 1))]  # <-
    return lambda: (rngs[index % len(rngs)].random() for index in range(12))


@expect("worker-count")
def sharded_by_worker(workers):
    return [index for worker in range(workers) for index in range(worker, 12, workers)]  # <-


@expect("duplicate-draws")
def reseeding_transform():
    epochs = itertools.count()

    def reader():
        epoch = next(epochs)
        for index in range(8):
            rng = np.random.RandomState(epoch)  # <-
            yield np.arange(3) * index + rng.randint(100, size=3)

    return reader


def _work(rng, share):
    return [index + rng.random() for index in share]  # <- copied_to_workers


@expect("duplicate-draws")
def copied_to_workers():
    epochs = itertools.count()

    def reader():
        rng = random.Random(next(epochs))
        results = [multiprocessing.SimpleQueue() for _ in range(2)]
        for worker, out in enumerate(results):
            share = range(worker, 12, 2)
            fork = multiprocessing.get_context("fork")
            fork.Process(target=lambda out=out, share=share: out.put(_work(rng, share))).start()
        for out in results:
            yield from out.get()

    return reader


@expect("duplicate-draws")
def replayed_by_workers():
    def stream():
        for index in range(8):  # noqa: UP028
            yield index  # <-

    return lambda: itertools.chain(*zip(prefetched(stream()), prefetched(stream()), strict=True))


@expect("same-every-epoch")
def reseeded_each_epoch():
    rng = np.random.default_rng(7)  # <-
    yield from rng.permutation(12)


@expect("same-every-epoch")
def seeded_by_index(seed):
    order = random.Random(seed)

    def reader():
        for index in order.sample(range(12), 12):
            yield np.random.default_rng([seed, index]).random(2)  # <-

    return reader


@expect("seed-ignored")
def constant_seed(seed=0):
    rng = random.Random(42)  # <-
    return lambda: (rng.random() for _ in range(8))


@expect("seed-ignored")
def zero_dropped(seed=None):
    rng = np.random.default_rng(seed or 1234)  # <-
    return lambda: iter(rng.random((8, 2)))


@expect("seed-ignored")
def zero_unseeded(seed=-1):
    rng = np.random.default_rng(seed if seed > 0 else None)  # <-
    return lambda: iter(rng.random((8, 2)))


@expect("hash-order")
def labels_from_set():
    labels = {name: index for index, name in enumerate({"cat", "dog"})}  # <-
    return [labels[name] for name in ("cat", "dog", "dog")]


@expect("hash-order")
def split_by_hash():
    return [name for name in "abcdefghijklmnop" if hash(name) % 2]  # <-


@expect("listing-order")
def globbed():
    count = len(os.listdir(FOLDER))
    return [(count, path) for path in glob.glob(str(FOLDER / "*"))]  # <-


@expect("listing-order")
def iterated_folder():
    for path in FOLDER.glob("*.py*"):  # <-
        yield path.name


@expect("arrival-order")
def completed_first():
    with ThreadPoolExecutor(2) as pool:
        for future in as_completed([pool.submit(np.full, 2, index) for index in range(12)]):  # <-
            yield future.result()


@expect("arrival-order")
def unordered_pool():
    with multiprocessing.Pool(2) as pool:
        yield from pool.imap_unordered(abs, range(12))  # <-


@expect("history")
class CallCounter:
    calls = 0

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.calls += 1  # <-
        return index * 100 + self.calls


@expect("history")
def shuffled_in_place(seed):
    items, epochs = list(range(12)), itertools.count()

    def reader():
        random.Random(f"{seed}/{next(epochs)}").shuffle(items)  # <-
        yield from items

    return reader


@expect("history")
def mixed_with_recent():
    recent = [0.0]

    def reader():
        for index in range(8):
            yield index + recent[-1]
            recent.append(index / 2)  # <-

    return reader


@expect("buffer-reuse")
def one_buffer():
    buffer = np.zeros(3)
    for index in range(8):
        buffer[:] = index
        yield {"x": buffer}  # <-


@expect("buffer-reuse")
def stacked_buffer():
    def samples(buffer):
        for index in range(12):
            buffer[:] = index
            yield buffer  # <-

    stream = samples(np.zeros(3))
    while batch := list(itertools.islice(stream, 4)):
        yield np.stack(batch)


@expect("source-mutated")
class ScaledInPlace:
    def __init__(self):
        self.images = np.ones((8, 3))

    def __len__(self):
        return 8

    def __getitem__(self, index):
        image = self.images[index]
        image /= 255  # <-
        return image


@expect("source-mutated")
def records_rewritten():
    records = [{"box": [index, index + 1]} for index in range(8)]

    def reader():
        for record in records:
            record["box"] = [2 * side for side in record["box"]]  # <-
            yield dict(record)

    return reader


@expect("source-mutated")
def tokens_appended():
    sentences = [[index, index + 1] for index in range(8)]

    def reader():
        for tokens in sentences:
            tokens.append(0)  # <-
            yield np.array(tokens)

    return reader


@expect("source-mutated")
class BoxesGrown:
    def __init__(self):
        self.boxes = [types.SimpleNamespace(width=index) for index in range(8)]

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.boxes[index].width *= 2  # <-
        return self.boxes[index].width


@expect("history")
class EpochFromCalls:
    calls = -1

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.calls += 1  # <-
        return index + self.calls // len(self)


@expect("unseeded", "hash-order", "listing-order", "buffer-reuse")
def four_at_once():
    buffer, rng = np.zeros(2), np.random.default_rng()
    for name, word in zip(os.listdir(FOLDER), {"a", "be", "cat", "deer"}, strict=False):
        buffer[:] = rng.random(2) + len(word)
        yield name, buffer


@expect("hash-order")
def one_set_of_several():
    names = ["ant", "bee", "cat", "deer"]
    lengths = {name: len(name) for name in set(names)}
    kept = sorted(list(set(names) - {"ant"}))  # noqa: C414
    classes = list(set(names))  # <-
    return [(classes.index(name), lengths[name]) for name in kept]


@expect("hash-order")
def popped_from_set():
    left = {Path(name) for name in "abcdef"}
    while left:
        yield left.pop().name  # <-


@expect("arrival-order")
def one_queue_for_all():
    tasks, results = queue.Queue(), queue.Queue()

    def work():
        for _ in range(6):
            results.put(2 * tasks.get())

    for index in range(12):
        tasks.put(index)
    for _ in range(2):
        threading.Thread(target=work).start()
    for _ in range(12):
        yield results.get()  # <-


@expect("history")
class CounterAmongHarmlessWrites:
    def __init__(self):
        self.cache, self.step, self.reads = {}, 0, 0

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.cache.setdefault(index, 10 * index)
        self.step += 1  # <-
        self.reads += 1
        return self.cache[index] + self.step


def _centre(image, scratch):
    scratch[:] = image.mean()
    np.subtract(image, scratch / 2, out=image)  # <- written_by_a_helper


@expect("source-mutated")
def written_by_a_helper():
    a_scratch, images = np.zeros(3), np.arange(24.0).reshape(8, 3) + 1

    def reader():
        for image in images:
            _centre(image, a_scratch)
            yield image.copy()

    return reader


@expect()
def shared_order_and_own_draws(seed=0, rank=0, world_size=1):
    order, noise = random.Random(seed), np.random.default_rng([seed, rank])

    def reader():
        left = list(range(24))
        shuffled = [left.pop(order.randrange(len(left))) for _ in range(24)]
        for index in shuffled[rank::world_size]:
            yield index, noise.random()

    return reader


@expect()
def draws_for_all_and_keeps_its_share(rank, world_size):
    rng = np.random.default_rng(5)
    return lambda: itertools.islice((index + rng.random() for index in range(16)), rank, None, world_size)


@expect("same-across-ranks")
def one_seed_for_all_ranks(rank=0, world_size=1):
    rng = np.random.default_rng(5)  # <-
    return lambda: (index + rng.random() for index in range(rank, 16, world_size))


@expect("same-across-ranks")
def one_generator_without_the_rank(rank=None, world_size=None):
    noise = np.random.default_rng([5, rank or 0])
    flips = random.Random(5)  # <-
    share = range(rank or 0, 24, world_size or 1)
    return lambda: ((index, noise.random(), flips.random() < 0.5) for index in share)


@expect("same-across-ranks")
def never_split(rank, world_size):
    print(f"rank {rank} of {world_size}")  # <-
    return list(range(8))
