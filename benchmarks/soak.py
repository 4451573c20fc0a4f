"""Kill workers 200 times, and read for 20 epochs: no byte may change, and nothing may leak or grow."""

import gc
import os
import random
import threading
import warnings

import numpy as np
import psutil

import reprodata as rd
from reprodata.digest import digest

KILLS = 200
ME = psutil.Process()


def image(index):
    return np.random.rand(64, 64, 3), index


def resources():
    gc.collect()
    shared = sum("memfd" in region.path for region in ME.memory_maps(grouped=False))
    return {
        "processes": len(ME.children()),
        "threads": threading.active_count(),
        "descriptors": ME.num_fds(),
        "mappings": shared,
        "/dev/shm": len(os.listdir("/dev/shm")),
    }


def kill_workers():
    indexed = rd.Pipeline(range(200)).shuffle()
    pipeline = rd.interleave([indexed, lambda: np.random.randint(99, size=200)]).map(image).batch(4)
    before, kills, batches, chance = resources(), 0, 0, random.Random(0)
    with (
        warnings.catch_warnings(record=True) as caught,
        pipeline.reader(1, workers=2, persistent=True) as reader,
    ):
        warnings.simplefilter("always")
        for expected in (pipeline.reader(1).epoch(epoch) for epoch in range(99)):
            for step, pair in enumerate(zip(reader, expected, strict=True)):
                assert digest(pair[0]) == digest(pair[1])
                batches += 1
                if step % 5 == 0 and step < 90 and kills < KILLS:
                    alive = [each for each in ME.children() if each.status() != psutil.STATUS_ZOMBIE]
                    if alive:
                        chance.choice(alive).kill()
                        kills += 1
            if kills == KILLS:
                break
    del pair
    replaced = sum("SIGKILL" in str(each.message) for each in caught)
    assert resources() == before, (before, resources())
    print(
        f"{kills} kills, {replaced} workers replaced, {batches} batches unchanged, nothing leaked: {before}"
    )


def peak_megabytes(samples, epochs):
    """For each epoch, the most that this process and its workers used together (proportional set size)."""
    peaks = []
    with (
        rd.Pipeline(range(samples))
        .shuffle()
        .map(image)
        .batch(32)
        .reader(1, workers=2, persistent=True) as reader
    ):
        for _ in range(epochs):
            sizes = [
                sum(each.memory_full_info().pss for each in [ME, *ME.children()])
                for step, _ in enumerate(reader)
                if step % 30 == 29
            ]
            peaks.append(max(sizes) / 1e6)
    return peaks


if __name__ == "__main__":
    kill_workers()
    _, second, *_, last = peak_megabytes(4000, 20)
    print(f"memory in epoch 20 to epoch 2: {last:.0f} MB / {second:.0f} MB = {last / second:.2f}x")
    tenfold = peak_megabytes(40_000, 2)[1]
    print(f"memory with ten times the samples: {tenfold:.0f} MB / {second:.0f} MB = {tenfold / second:.2f}x")
