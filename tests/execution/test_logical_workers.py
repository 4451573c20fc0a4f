"""With logical workers, code that remembers what it has read gives the same bytes on any workers, and resumes."""

import itertools
import json
import multiprocessing
import time

import pytest

import reprodata as rd
from reprodata.execution import pool
from tests.data import Noisy, Remembering, digests


def counting():
    return range(40)


PIPELINES = {
    "batches": lambda data: rd.Pipeline(data).shuffle().batch(3),
    "samples": lambda data: rd.Pipeline(data),
    "map on a stream": lambda data: rd.Pipeline(counting).map(data.__getitem__).batch(3),
    "filter": lambda data: rd.Pipeline(data).filter(lambda row: row[1] % 5).batch(3),
}
each_pipeline = pytest.mark.parametrize("make", PIPELINES.values(), ids=PIPELINES)


def test_batch_k_comes_from_a_copy_that_has_read_every_nth_batch_before_it():
    data = Remembering()
    reader = rd.Pipeline(data).batch(2).reader(0, logical_workers=3)
    for _ in range(2):
        totals = [batch[-1, 1] for batch in reader]
        assert totals == [sum(4 * each + 1 for each in range(k % 3, k + 1, 3)) for k in range(20)]
    assert data.total == 0


@each_pipeline
def test_only_the_logical_workers_decide_the_data(make):
    def read(seed=0, **options):
        return digests(make(Remembering()).reader(seed, **options))

    with pytest.warns(rd.ReproducibilityWarning):
        assert read(workers=0) != read(workers=2)
    expected = read(logical_workers=3)
    for options in ({"workers": 2, "prefetch": 1}, {"workers": 5}, {"workers": 2, "backend": "thread"}):
        assert read(logical_workers=3, **options) == expected
    assert read(logical_workers=2) != expected != read(1, logical_workers=3)


def test_pure_code_gives_what_it_gives_without_them():
    pipeline = rd.Pipeline(Noisy()).shuffle().batch(3)
    assert digests(pipeline.reader(0, logical_workers=2, start_method="spawn")) == digests(pipeline.reader(0))


@pytest.mark.parametrize(("workers", "at_once"), [(0, 1), (2, 2), (9, 4)])
def test_workers_limits_how_many_run_at_once(workers, at_once):
    running, together = (
        multiprocessing.get_context("fork").Value("i", 0),
        multiprocessing.get_context("fork").Barrier(at_once),
    )

    def work(index):
        with running.get_lock():
            running.value += 1
        if index < at_once:
            together.wait(30)
        time.sleep(0.01)
        with running.get_lock():
            running.value -= 1
            return running.value + 1

    assert max(rd.Pipeline(range(16)).map(work).reader(0, workers=workers, logical_workers=4)) == at_once


@each_pipeline
@pytest.mark.parametrize("shard", [None, rd.Shard(1, 2)])
def test_a_resume_replays_what_each_logical_worker_had_read(make, shard):
    def reader(workers):
        return make(Remembering()).reader(0, workers=workers, logical_workers=3, shard=shard)

    expected = digests(reader(0))
    for step in (4, len(expected)):
        first, resumed = reader(2), reader(0)
        list(itertools.islice(first, step))
        resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
        assert digests(resumed) == expected[step:]
    assert digests([reader(0).at(epoch=0, step=4)]) == expected[4:5]


def test_a_resume_on_another_world_size_loses_no_sample():
    def reader(shard):
        return rd.Pipeline(Remembering()).batch(1).reader(0, logical_workers=2, shard=shard)

    list(itertools.islice(first := reader(None), 7))
    rest = []
    for rank in range(3):
        (resumed := reader(rd.Shard(rank, 3))).load_state_dict(first.state_dict())
        rest += [batch[0, 0] for batch in resumed]
    assert sorted(rest) == list(range(7, 40))


@pytest.mark.parametrize("changed", [range(1, 40), range(4)])
def test_a_replay_of_a_changed_stream_is_refused(changed):
    def reader(numbers):
        return rd.Pipeline(lambda: numbers).map(abs).reader(0, logical_workers=2)

    list(itertools.islice(first := reader(range(40)), 5))
    (resumed := reader(changed)).load_state_dict(first.state_dict())
    with pytest.raises(rd.StateError, match="has changed"):
        list(resumed)


@each_pipeline
@pytest.mark.parametrize("workers", [0, 3])
def test_a_dead_workers_successor_replays_what_it_had_read(make, workers, tmp_path, leftovers):
    with pytest.warns(rd.ReproducibilityWarning, match="SIGKILL"):
        survived = digests(make(Remembering(tmp_path / "died")).reader(0, workers=workers, logical_workers=3))
    assert survived == digests(make(Remembering()).reader(0, logical_workers=3))
    assert not leftovers()


def test_a_dead_worker_that_cannot_be_replayed_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "HISTORY_BYTES", 10)
    with pytest.raises(rd.WorkerError, match="Resume from a state"):
        list(rd.wrap(Remembering(tmp_path / "died"), seed=0, logical_workers=2))


def test_a_state_keeps_their_number():
    def reader(count):
        return rd.wrap(range(9), seed=0, logical_workers=count)

    next(iter(three := reader(3))), next(iter(plain := reader(None)))
    assert three.state_dict() == plain.state_dict() | {"logical_workers": 3} != plain.state_dict()
    for saved, count, fix in [(three, None, 3), (three, 2, 3), (plain, 3, 1)]:
        with pytest.raises(rd.StateError, match=f"Pass logical_workers={fix}"):
            reader(count).load_state_dict(saved.state_dict())
    reader(3).load_state_dict(reader(None).state_dict())
    with pytest.raises(rd.StateError, match="positive integer"):
        three.load_state_dict(three.state_dict() | {"logical_workers": "3"})


def test_kept_logical_workers_that_remember_are_warned_of():
    reader = rd.Pipeline(Remembering()).batch(4).reader(0, logical_workers=2, persistent=True)
    with reader, pytest.warns(rd.ReproducibilityWarning, match="`total`"):
        list(reader)


@pytest.mark.parametrize("count", [0, -1, 1.5, True, "2"])
def test_a_count_that_is_no_positive_integer_is_refused(count):
    with pytest.raises(rd.UsageError, match="logical_workers"):
        rd.wrap(range(3), seed=0, logical_workers=count)
