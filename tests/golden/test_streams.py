"""A seed gives the same data in every release. Add vectors to streams.json; never change one."""

import json
import pathlib
import random
import struct
import threading
import types

import numpy as np
import pytest
import xxhash

import reprodata as rd
from tests.data import Noisy, digests, stream

SEED = rd.Seed(2020).child("train", 3, b"x", -1, 2**70)
HELD = {"legacy": np.random.RandomState(1), "modern": np.random.default_rng(1), "python": random.Random(1)}


def raw(generator):
    """Generator's methods may change with numpy. Its bits may not."""
    return generator.bit_generator.random_raw()


def everything(_, rng, random_state):
    unseeded = raw(np.random.default_rng()), np.random.RandomState().rand(), random.Random().random()
    held = HELD["legacy"].rand(), raw(HELD["modern"]), HELD["python"].random()
    return [np.random.rand(), random.random(), raw(rng), random_state.rand(), *unseeded, *held]


# An unseeded generator's stream goes by the module that makes it, and the vectors were pinned under this name.
everything = types.FunctionType(everything.__code__, globals() | {"__name__": "tests.core.test_golden"})


def threaded():
    drawn = []
    thread = threading.Thread(target=lambda: drawn.append(np.random.rand()))
    thread.start()
    thread.join()
    return drawn


def reseeded():
    values = []
    list(rd.wrap(range(2), seed=2020, reseed=[values.append]))
    return values


def draw(_):
    return np.random.randint(10**6)


def read(pipeline):
    return list(pipeline.reader(2020, "train").epoch(3))


TEN, FLOW = rd.Pipeline(range(10)), rd.Pipeline(lambda: range(10))
VECTORS = {
    "integer": lambda: [SEED.integer(), SEED.integer(200)],
    "generator": lambda: [raw(SEED.generator()), raw(SEED.generator().spawn(2)[1])],
    "random_state": lambda: SEED.random_state().rand(400)[[0, -1]].tolist(),
    "python": lambda: SEED.python().random(),
    "sources": lambda: digests(read(rd.Pipeline(Noisy(2))) + read(rd.Pipeline(stream(2)))),
    "map": lambda: read(TEN.take(1).map(everything)),
    "named map": lambda: read(TEN.take(2).map(draw, name="a")),
    "thread": lambda: read(rd.Pipeline(threaded)),
    "nested": lambda: read(rd.Pipeline(TEN.take(2).map(draw).reader(1))),
    "reseed": reseeded,
    "shuffle": lambda: read(TEN.shuffle().repeat(2)),
    "long shuffle": lambda: read(rd.Pipeline(range(10**12)).shuffle().take(4)),
    "buffer": lambda: read(FLOW.shuffle(4)),
    "filter": lambda: read(TEN.filter(lambda _: np.random.rand() < 0.5)),
    "flat_map": lambda: read(TEN.take(1).flat_map(lambda _: [draw(_), draw(_)]).map(draw)),
    "batch": lambda: read(TEN.batch(5, collate=draw)) + read(TEN.batch(5).map(draw)),
    "split": lambda: [read(TEN.split([7, 3])[1]), read(FLOW.split([0.7, 0.3])[1])],
    "mix": lambda: read(rd.mix([TEN, range(-9, 0)], [3, 1])) + read(rd.mix([FLOW, range(-9, 0)], [3, 1])),
    "children": lambda: [read(each([[0], [0]]).map(draw)) for each in (rd.chain, rd.interleave, rd.zip)],
}
GOLDEN = json.loads(pathlib.Path(__file__).with_name("streams.json").read_text())


@pytest.mark.parametrize("name", VECTORS)
def test_streams_never_change(name):
    assert VECTORS[name]() == GOLDEN[name]


def test_the_documented_derivation_is_the_real_one():
    def part(kind, payload):
        return kind + struct.pack("<I", len(payload)) + payload

    path = part(b"i", struct.pack("<q", 7)) + part(b"s", b"a") + part(b"t", b"integer")
    assert rd.Seed(7).child("a").integer(128) == int.from_bytes(xxhash.xxh3_128_digest(path), "little")


def test_neighbouring_samples_draw_independently():
    draws = np.array(
        list(rd.Pipeline(range(4000)).map(lambda _, rng: [*np.random.rand(3), rng.random()]).reader(0))
    )
    correlations = np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) - np.eye(8)
    assert abs(correlations).max() < 4 / 4000**0.5 and abs(draws.mean(0) - 0.5).max() < 0.02
