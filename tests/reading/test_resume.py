import itertools
import json
import logging
import pathlib

import numpy as np
import pytest

import reprodata as rd
from reprodata.reading import replay
from tests.data import Noisy, digests, ids, jitter, rows, stream

INDEXED = rd.Pipeline(Noisy()).shuffle().map(jitter).batch(4)
STREAM = rd.Pipeline(stream()).shuffle(buffer=4).map(jitter).batch(4)


def state_after(reader, steps):
    list(itertools.islice(reader, steps))
    return json.loads(json.dumps(reader.state_dict()))


def resumed(pipeline, state, **options):
    reader = pipeline.reader(1, **options)
    reader.load_state_dict(state)
    return reader


@pytest.mark.parametrize("pipeline", [INDEXED, STREAM])
def test_every_step_of_an_epoch_resumes(pipeline):
    first, second = (digests(pipeline.reader(1).epoch(number)) for number in (0, 1))
    for steps in range(6):
        state = state_after(pipeline.reader(1, workers=2, backend="thread"), steps)
        reader = resumed(pipeline, state)
        assert reader.state_dict() == state
        assert (digests(reader), digests(reader)) == (first[steps:], second)
    assert digests(resumed(pipeline, state_after(pipeline.reader(1), 6))) == second


def test_set_epoch_keeps_a_position_inside_that_epoch_only():
    state = state_after(INDEXED.reader(1), 2)
    for number, skipped in ((0, 2), (1, 0)):
        reader = resumed(INDEXED, state)
        reader.set_epoch(number)
        assert digests(reader) == digests(reader.epoch(number))[skipped:]


@pytest.mark.parametrize("source", [range(100), lambda: range(100)])
def test_no_map_runs_for_skipped_batches_or_other_ranks(source):
    calls = []
    pipeline = rd.Pipeline(source).map(lambda value: calls.append(value) or value).batch(10)
    state = state_after(pipeline.reader(1), 6)
    calls.clear()
    assert len(list(resumed(pipeline, state, shard=rd.Shard(1, 2)))) == 2
    checked = [5] if callable(source) else []  # a stream's last batch is made again, for its digest
    assert sorted({value // 10 for value in calls}) == [*checked, 7, 9]


def test_a_far_position_is_reached_without_reading_up_to_it():
    pipeline = rd.mix([rd.Pipeline(range(10**12)).shuffle(), rd.Pipeline(range(9)).shuffle().repeat()]).batch(
        4
    )
    reader = resumed(pipeline, {**pipeline.reader(1).state_dict(), "position": 10**9})
    assert digests([next(iter(reader))]) == digests([reader.at(epoch=0, step=10**9)])


@pytest.mark.parametrize("repeat", [False, True])
def test_two_ranks_of_eight_go_on_as_four_ranks_of_four(repeat):
    def pipeline(width):
        batches = rd.Pipeline(Noisy(64)).shuffle().map(jitter).batch(width)
        return batches.repeat(2) if repeat else batches

    def steps(readers):
        return [rows(step) for step in zip(*readers, strict=True)]

    done = 5 if repeat else 1
    state = state_after(pipeline(8).reader(1, shard=rd.Shard(1, 2)), done)
    unbroken = steps(pipeline(8).reader(1, shard=rd.Shard(rank, 2)) for rank in range(2))
    assert steps(resumed(pipeline(4), state, shard=rd.Shard(rank, 4)) for rank in range(4)) == unbroken[done:]


def test_a_batch_size_that_does_not_divide_loses_no_sample():
    samples, state, seen = rd.Pipeline(Noisy(23)).shuffle(), None, []
    for width, steps in ((4, 2), (5, 1), (3, 1), (6, 2), (2, 9)):
        reader = resumed(samples.batch(width), state) if state else samples.batch(width).reader(1)
        seen += itertools.islice(reader, steps)
        state = reader.state_dict()
    assert rows(seen) == rows(samples.reader(1))


GOOD = state_after(INDEXED.reader(1), 2)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (state_after(INDEXED.reader(2), 2), r"seed.*Seed\(2\).*Seed\(1\)"),
        (state_after(INDEXED.reader(1, "valid"), 2), "name.*valid"),
        (state_after(rd.Pipeline(Noisy(21)).shuffle().map(jitter).batch(4).reader(1), 2), "length.*21.*20"),
        (state_after(rd.Pipeline(Noisy()).map(jitter).batch(4).reader(1), 2), "pipeline.*shuffle"),
        ({**GOOD, "format": 2}, "Upgrade"),
        (json.dumps(GOOD), r"json\.loads"),
        *(({key: value for key, value in GOOD.items() if key != field}, f"no '{field}'") for field in GOOD),
        *(({**GOOD, field: bad}, field) for field in GOOD for bad in (1.5, True, -1, [[]])),
    ],
)
def test_a_wrong_state_is_refused_and_the_reader_stays_as_it_was(state, message):
    reader = resumed(INDEXED, state_after(INDEXED.reader(1), 1))
    with pytest.raises(rd.StateError, match=message):
        reader.load_state_dict(state)
    assert digests(reader) == digests(reader.epoch(0))[1:]


def test_another_numpy_warns():
    with pytest.warns(rd.ReproducibilityWarning, match="Generator"):
        resumed(INDEXED, {**GOOD, "numpy": "1.0.0"})


@pytest.mark.parametrize("changed", [[0, 1, 9, 3], [0]])
def test_a_stream_that_replays_differently_is_an_error_until_it_is_restored(changed):
    data = [0, 1, 2, 3]
    pipeline = rd.Pipeline(lambda: data)
    reader = resumed(pipeline, state_after(pipeline.reader(1), 3))
    data[:] = changed
    with pytest.raises(rd.StateError, match="has changed"):
        list(reader)
    data[:] = [0, 1, 2, 3]
    assert list(reader) == [3]


def test_writing_to_a_batch_does_not_spoil_the_state():
    reader = STREAM.reader(1)
    next(iter(reader))[:] = 0
    assert len(list(resumed(STREAM, reader.state_dict()))) == 4


def test_a_long_replay_logs_its_progress(monkeypatch, caplog):
    monkeypatch.setattr(replay, "PROGRESS_SECONDS", -1)
    with caplog.at_level(logging.INFO):
        list(resumed(STREAM, state_after(STREAM.reader(1), 3)))
    assert "batch 2 of 3" in caplog.text


@pytest.mark.filterwarnings("ignore:The state was saved with numpy")
def test_states_of_the_first_format_load():
    saved = json.loads((pathlib.Path(__file__).parents[1] / "golden/states-v1.json").read_text())
    for name, pipeline in (("indexed", INDEXED), ("stream", STREAM)):
        assert ids(resumed(pipeline, saved[name]["state"])) == saved[name]["rest"]


@pytest.fixture
def launch(monkeypatch):
    def set_variables(**variables):
        for name in (
            "RANK",
            "WORLD_SIZE",
            "RANK_ID",
            "RANK_SIZE",
            "PADDLE_TRAINER_ID",
            "PADDLE_TRAINERS_NUM",
        ):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        return rd.Shard.from_env()

    return set_variables


def test_each_launchers_variables_give_the_shard(launch):
    assert launch() == rd.Shard(0, 1)
    assert launch(RANK=1, WORLD_SIZE=2) == launch(RANK_ID=1, RANK_SIZE=2) == rd.Shard(1, 2)
    assert launch(PADDLE_TRAINER_ID=2, PADDLE_TRAINERS_NUM=np.int64(3)) == rd.Shard(2, 3)
    assert launch(MS_ROLE="MS_SCHED", RANK_ID=0, MS_WORKER_NUM=2) == rd.Shard(0, 2)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RANK": 1}, "WORLD_SIZE is not"),
        ({"PADDLE_TRAINERS_NUM": 2}, "PADDLE_TRAINER_ID is not"),
        ({"RANK": "one", "WORLD_SIZE": 2}, "integer"),
        ({"RANK": 2, "WORLD_SIZE": 2}, "below 2"),
        ({"RANK": 0, "WORLD_SIZE": 2, "RANK_ID": 1, "RANK_SIZE": 2}, "disagree"),
    ],
)
def test_half_set_or_wrong_variables_are_an_error(launch, variables, message):
    with pytest.raises(rd.UsageError, match=message):
        launch(**variables)
