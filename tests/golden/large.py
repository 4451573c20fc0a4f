"""The orders of windows and lanes, the draws of parts and rows, and the index file."""

import pathlib

import numpy as np

import reprodata as rd

COUNTS = [7, 0, 12, 5, 9, 1, 14, 8]
STARTS = np.cumsum([0, *COUNTS]).tolist()
PARTS = pathlib.Path(__file__).with_name("parts")


def read(part):
    for number in range(STARTS[part], STARTS[part + 1]):
        yield np.array([number, np.random.rand()])


def jitter(sample):
    return sample + np.random.rand()


def sentences(part):
    return [[number] * (number % 7) for number in range(STARTS[part], STARTS[part + 1])]


def mask(row):
    return row | {"mask": np.random.rand(len(row["tokens"]))}


def blocks():
    return rd.blocks(range(len(COUNTS)), read, counts=COUNTS)


def huge(part):
    return range(part * 10**5, (part + 1) * 10**5)


def stored_index():
    parts = [PARTS / "0.jsonl", PARTS / "more" / "1.jsonl"]
    return rd.blocks(parts, rd.read_jsonl, index=PARTS / "index-v1.json")


PIPELINES = {
    "blocks": lambda: blocks().map(jitter).batch(4),
    "window": lambda: blocks().shuffle(window=3).map(jitter).batch(4),
    "lanes": lambda: blocks().shuffle(window=2).lanes(5, run=2).map(jitter).batch(4).repeat(2),
    "window of a chain": lambda: rd.chain([blocks().take(20), blocks()]).shuffle(window=2).batch(4),
    "window of a split": lambda: blocks().shuffle(window=2).split([0.3, 0.7], shuffle=False)[1].batch(4),
    "large windows": lambda: (
        rd.blocks(range(5000), huge, counts=10**5).shuffle(window=4).lanes(3).take(40).batch(4)
    ),
    "pack": lambda: rd.pack(sentences(2) + sentences(6), 5).shuffle().map(mask).batch(2),
    "pack of parts": lambda: rd.pack(rd.blocks(range(8), sentences), 5).shuffle(window=2).map(mask).batch(2),
    "pack of a stream": lambda: rd.pack(rd.Pipeline(sentences(6)).shuffle(), 5).map(mask),
    "stored index": lambda: rd.pack(stored_index(), 2).shuffle(window=1),
}
LOADERS = {name: lambda make=make: make().reader(seed=2020, name="train") for name, make in PIPELINES.items()}
VALUES = {"lanes with some left over": lambda: list(rd.Pipeline(range(17)).lanes(3, run=2).reader(seed=0))}
