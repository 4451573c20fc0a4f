"""No test here compares two measured times: each slow part sleeps, which takes at least as long as it is told."""

import itertools
import time

import pytest

import reprodata as rd
from tests.data import ENGINES

NAP = 0.02


def slow(value):
    time.sleep(NAP)
    return value


def slow_rows():
    return map(slow, range(12))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("pipeline", "stage"),
    [
        (rd.Pipeline(range(12)).shuffle().map(abs).map(slow).batch(4), "map(slow)"),
        (rd.Pipeline(range(12)).map(abs).batch(1, collate=slow), "batch(1)"),
        (rd.Pipeline(lambda: range(12)).filter(lambda _: slow(True)).map(abs).batch(5), "filter(<lambda>)"),
        (rd.Pipeline(slow_rows).map(abs), "Pipeline(slow_rows)"),
        (rd.Pipeline(slow_rows), "Pipeline(slow_rows)"),
    ],
)
def test_stats_count_the_samples_and_give_the_time_to_the_slow_stage(pipeline, stage, engine):
    reader = pipeline.reader(0, **engine)
    list(reader)
    stats = reader.stats()
    assert (stats.samples, stats.skipped) == (12, 0)
    assert stats.stages[stage] == max(stats.stages.values()) and stats.seconds >= stats.waited >= 3 * NAP
    assert f"\n{stage} " in str(stats) and "12 samples" in str(stats)


def test_the_bottleneck_is_the_slow_stage_or_the_loop():
    reader = rd.Pipeline(range(4)).map(slow).reader(0)
    list(reader)
    assert reader.stats().bottleneck == "map(slow)" and str(reader.stats()).endswith("Bottleneck: map(slow)")
    for _ in (reader := rd.wrap(range(4), seed=0)):
        time.sleep(10 * NAP)
    assert reader.stats().bottleneck == "the training loop"


@pytest.mark.parametrize("engine", ENGINES)
def test_only_what_the_loop_has_received_is_counted(engine):
    reader = (
        rd.Pipeline(range(99))
        .map(lambda n: 1 // n, on_error="skip")
        .map(abs)
        .map(abs)
        .batch(4)
        .reader(0, **engine)
    )
    assert reader.stats().samples == 0
    list(itertools.islice(reader, 3))
    stats = reader.stats()
    assert (stats.samples, stats.skipped) == (11, 1) and {"map(abs)", "map(abs) #2"} < stats.stages.keys()


@pytest.mark.parametrize(("workers", "advised"), [(0, True), (1, False)])
def test_a_loop_that_both_waits_and_works_is_advised_to_take_a_worker(workers, advised):
    for _ in (reader := rd.Pipeline(range(8)).map(slow).reader(0, workers=workers)):
        slow(None)
    assert ("One worker would" in str(reader.stats())) == advised
