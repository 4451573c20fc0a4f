"""Random pipelines give the same bytes however they are run, stopped and resumed."""

import itertools
import json
import os
import time

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import reprodata as rd
from reprodata.seed import encode, tag
from tests.data import Noisy, digests, stream

HELD = np.random.default_rng(0)


def delay():
    time.sleep(0.002 * (os.urandom(1)[0] < 20))


def noise(sample, rng):
    delay()
    return sample + np.random.randn() + rng.random() + HELD.random() + np.random.default_rng().random()


def coin(sample):
    delay()
    return np.random.rand() < 0.7


def copies(sample):
    return [sample] * np.random.randint(3)


def stage(name, *arguments):
    return st.tuples(*arguments).map(lambda values: lambda pipeline: getattr(pipeline, name)(*values))


def extended(inner):
    several = st.lists(inner, min_size=1, max_size=3)
    stages = st.one_of(
        stage("map", st.just(noise)),
        stage("filter", st.just(coin)),
        stage("flat_map", st.just(copies)),
        stage("shuffle", st.integers(1, 8)),
        stage("repeat", st.integers(1, 2)),
        stage("take", st.integers(5, 30)),
        st.just(lambda pipeline: pipeline.split([0.8, 0.2])[0]),
    )
    return st.one_of(
        st.builds(lambda pipeline, add: add(pipeline), inner, stages),
        st.builds(lambda pipeline, add, more: more(add(pipeline)), inner, stages, stages),
        st.builds(
            lambda combine, parts: combine(parts), st.sampled_from([rd.chain, rd.interleave, rd.mix]), several
        ),
        several.map(lambda parts: rd.zip(parts).map(sum)),
    )


sizes = st.sampled_from([17, 24, 9, 1, 0])
sources = st.one_of(
    sizes.map(lambda size: rd.Pipeline(Noisy(size)).shuffle()),
    sizes.map(lambda size: rd.Pipeline(stream(size))),
)
endings = st.sampled_from(
    [
        lambda pipeline: pipeline.batch(3),
        lambda pipeline: pipeline,
        lambda pipeline: pipeline.batch(2, drop_last=True).map(noise).repeat(2),
        lambda pipeline: pipeline.map(lambda sample: sample[: np.random.randint(1, 4)]).bucket([2], 2),
    ]
)
pipelines = st.builds(
    lambda pipeline, end: end(pipeline), st.recursive(sources, extended, max_leaves=4), endings
)
engines = st.fixed_dictionaries(
    {
        "workers": st.sampled_from([2, 1, 3, 0]),
        "backend": st.sampled_from(["process", "thread"]),
        "prefetch": st.integers(1, 5),
        "persistent": st.booleans(),
    }
)


@settings(max_examples=60)
@given(pipelines, engines)
def test_any_workers_give_the_bytes_of_a_sequential_run(pipeline, engine):
    reference = pipeline.reader(7)
    with pipeline.reader(7, **engine) as reader:
        assert digests(itertools.islice(reader, 2)) == digests(reference.epoch(0))[:2]
        assert digests(reader) == digests(reference.epoch(1))


@settings(max_examples=20)
@given(st.integers(0, 12), st.integers(1, 4), engines)
def test_workers_give_what_a_plain_loop_over_the_documented_paths_gives(size, width, engine):
    def draw(stage, index):
        seed = rd.Seed(0)
        object.__setattr__(
            seed, "path", encode(7) + tag("reader", "") + tag("epoch", 0) + stage + encode(index)
        )
        return seed.random_state().rand()

    kept = [index for index in range(size) if draw(tag("filter", "", 0), index) < 0.7]
    values = [draw(tag("map", "", 0), index) for index in kept]
    pipeline = (
        rd.Pipeline(range(size)).filter(coin).map(lambda _: np.random.rand()).batch(width, collate=list)
    )
    with pipeline.reader(7, **engine) as reader:
        assert list(reader) == [values[start : start + width] for start in range(0, len(values), width)]


def share(batches, start, shard):
    """What a rank should get, worked out from the unsharded batches."""
    rest = batches[start:]
    if short := -len(rest) % shard.world_size:
        if shard.uneven == "pad":
            rest += itertools.islice(itertools.cycle(batches), short)
        elif shard.uneven == "drop":
            rest = rest[: len(rest) + short - shard.world_size]
    return rest[shard.rank :: shard.world_size]


@st.composite
def shards(draw):
    world = draw(st.integers(1, 4))
    return rd.Shard(draw(st.integers(0, world - 1)), world, draw(st.sampled_from(["pad", "drop", "keep"])))


@settings(max_examples=80)
@given(pipelines, shards(), shards(), engines, engines, st.integers(1, 8))
def test_a_stop_at_any_step_resumes_on_any_workers_and_world(pipeline, before, after, first, second, steps):
    whole = pipeline.reader(7)
    batches = digests(whole.epoch(0))
    steps = min(steps, len(share(batches, 0, before)))
    with pipeline.reader(7, shard=before, **first) as reader:
        assert digests(itertools.islice(reader, steps)) == share(batches, 0, before)[:steps]
        state = json.loads(json.dumps(reader.state_dict()))
    with pipeline.reader(7, shard=after, **second) as reader:
        reader.load_state_dict(state)
        assert digests(reader) == share(batches, steps * before.world_size, after)
        assert digests(reader) == share(digests(whole.epoch(1)), 0, after)
