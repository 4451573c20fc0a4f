"""Readers with no workers, each against the plainest code that does the same job, in CPU time."""

import statistics
import time
import tracemalloc

import numpy as np
from workloads import Jpeg, Tiny

import reprodata as rd
from reprodata.execution import executor, monitor

ROUNDS = 15


def seconds(batches):
    began = time.process_time()
    for _ in batches():
        pass
    return time.process_time() - began


def compare(what, ours, plain, samples, rounds=ROUNDS):
    """They take turns, so that a slow moment of the machine hits both."""
    times = [(seconds(ours), seconds(plain)) for _ in range(rounds)]
    ratios = [theirs / mine for mine, theirs in times]
    mine, theirs = (statistics.median(each) / samples * 1e6 for each in zip(*times, strict=True))
    print(
        f"{what:44} {statistics.median(ratios):.2f}x (from {min(ratios):.2f} to {max(ratios):.2f}), "
        f"{mine:.3f} µs a sample against {theirs:.3f}"
    )


def two_arrays(size, width):
    features, labels = np.random.RandomState(0).rand(size, width).astype("f4"), np.arange(size)

    def by_hand():
        order = np.random.permutation(size)
        for start in range(0, size, 256):
            rows = order[start : start + 256]
            yield features[rows], labels[rows]

    return rd.zip([features, labels]).shuffle().batch(256).reader(seed=0), by_hand


def streams(size):
    tiny = Tiny()
    return {
        "one float": lambda: (np.random.rand() for _ in range(size)),
        "tiny's two arrays": lambda: (tiny[index % len(tiny)] for index in range(size)),
        "a 28x28 image and a label": lambda: (
            (np.random.random((28, 28)).astype("f4"), n) for n in range(size)
        ),
    }


def without(owner, name, value, batches):
    """`batches`, with one of the reader's own checks switched off."""

    def run():
        kept = getattr(owner, name)
        setattr(owner, name, value)
        try:
            yield from batches()
        finally:
            setattr(owner, name, kept)

    return run


def growth(what, make):
    """`make(size)` gives a reader. Its data exists already, so only the reader's own memory is traced."""
    costs = []
    for reader in (make(40_000), make(400_000)):
        spent = min(seconds(reader) for _ in range(3))
        tracemalloc.start()
        seconds(reader)
        costs.append((spent, tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    (time_one, memory_one), (time_ten, memory_ten) = costs
    print(f"{what:44} {time_ten / time_one:.1f}x the time, {memory_ten / memory_one:.1f}x the peak memory")


def main():
    for width in (16, 784):
        compare(f"two arrays, {width} floats a row, to numpy", *two_arrays(100_000, width), 100_000)
    for what, stream in streams(20_000).items():
        compare(f"wrapped to bare: {what}", rd.wrap(stream, seed=0), stream, 20_000)
    for data in (Tiny(), Jpeg()):
        name, pipeline = type(data).__name__.lower(), rd.Pipeline(data).shuffle().batch(data.batch)
        first_epoch, rounds = lambda pipeline=pipeline: pipeline.reader(seed=0), 31 if name == "tiny" else 9
        unchecked = without(monitor.Monitor, "inspects_next", lambda *_: False, first_epoch)
        compare(f"{name}: first epoch, to no purity check", first_epoch, unchecked, len(data), rounds)
        untimed = without(executor, "perf_counter", float, first_epoch)
        compare(f"{name}: to no timing of stages", first_epoch, untimed, len(data), rounds)
    growth("ten times the arrays", lambda size: two_arrays(size, 16)[0])
    growth("ten times the arrays, by hand", lambda size: two_arrays(size, 16)[1])
    growth("ten times the stream", lambda size: rd.wrap(streams(size)["one float"], seed=0))
    growth(
        "ten times the samples",
        lambda size: rd.Pipeline(range(size)).shuffle().map(np.float32).batch(256).reader(0),
    )


if __name__ == "__main__":
    main()
