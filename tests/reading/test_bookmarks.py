"""A stream with a state of its own resumes without a replay, and only where that gives the same data."""

import itertools
import json
import multiprocessing

import numpy as np
import pytest

import reprodata as rd
from tests.data import digests
from tests.support import installed, run_python

READ = multiprocessing.get_context("fork").Value("q")


class Stateful:
    """Like Hugging Face's streams, it goes to a loaded state in every later pass too."""

    start = place = 0

    def __iter__(self):
        for place in range(self.start + 1, 2001):
            self.place = place
            READ.value += 1
            yield self.sample()

    def sample(self):
        return self.place

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.start = state["place"]


class Drawing(Stateful):
    def sample(self):
        return np.random.rand()


class Wrong(Stateful):
    def load_state_dict(self, state):
        self.start = state["place"] + 1


class Failing(Stateful):
    def load_state_dict(self, state):
        raise NotImplementedError


class NotJson(Stateful):
    def state_dict(self):
        return {"place": np.array(self.place)}


def noise(value):
    return value + np.random.rand()


PIPELINES = {
    "bare": (rd.Pipeline, 1500),
    "batched": (lambda source: rd.Pipeline(source).map(noise).batch(10).map(noise), 150),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("shape", PIPELINES)
@pytest.mark.parametrize("kind", [Stateful, Drawing, Wrong, Failing, NotJson])
def test_the_rest_is_the_same_and_only_a_sound_state_saves_the_replay(kind, shape, workers):
    build, steps = PIPELINES[shape]
    with build(kind()).reader(1, workers=workers) as reader:
        list(itertools.islice(batches := iter(reader), steps))
        state = json.loads(json.dumps(reader.state_dict()))
        rest, later = digests(batches), digests(reader)
    with build(kind()).reader(1, workers=2 - workers) as resumed:
        resumed.load_state_dict(state)
        READ.value = 0
        assert digests(resumed) == rest
        assert (READ.value < 1000) == (kind is Stateful)
        assert digests(resumed) == later


@pytest.mark.parametrize("rank", range(3))
def test_each_rank_goes_on_from_any_ranks_bookmark(rank):
    def make(rank):
        return rd.Pipeline(Stateful()).batch(10).reader(1, shard=rd.Shard(rank, 3))

    list(itertools.islice(saving := make(1), 50))
    rest, resumed = digests(make(rank))[50:], make(rank)
    resumed.load_state_dict(saving.state_dict())
    READ.value = 0
    assert digests(resumed) == rest and READ.value < 1000


def test_hugging_faces_streams_resume_without_a_replay_unless_they_shuffle():
    installed("datasets")
    code = """
        import datasets, itertools, reprodata as rd
        read = []
        def make(shuffles):
            stream = datasets.Dataset.from_dict({"n": range(3000)}).to_iterable_dataset(num_shards=30)
            stream = stream.map(lambda row: read.append(0) or row)
            return rd.Pipeline(stream.shuffle(0, buffer_size=50) if shuffles else stream).batch(10).reader(0)
        for shuffles in (False, True):
            reader, resumed = make(shuffles), make(shuffles)
            list(itertools.islice(batches := iter(reader), 250))
            resumed.load_state_dict(reader.state_dict())
            rest = [batch["n"].tolist() for batch in batches]
            read.clear()
            print([batch["n"].tolist() for batch in resumed] == rest, len(read) < 1000, len(list(resumed)))
    """
    assert run_python(code).stdout.split() == ["True", "True", "300", "True", "False", "300"]
