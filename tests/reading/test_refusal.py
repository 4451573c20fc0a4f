"""A state is refused when it would lose data, and only then."""

import itertools
import shutil

import numpy as np
import pytest

import reprodata as rd
from tests.data import Noisy, jitter, rows, stream

INDEXED, STREAM = rd.Pipeline(Noisy(7)).shuffle(), rd.Pipeline(stream(7))
SHAPES = {
    "steps": lambda data, n: data.repeat().batch(2).take(4 * n),
    "samples": lambda data, n: data.repeat().take(7 * n).map(jitter).batch(3),
    "passes": lambda data, n: data.repeat(n).batch(3),
    "passes of batches": lambda data, n: data.batch(3).repeat(n),
    "filtered": lambda data, n: data.repeat(n).filter(lambda row: row[1] < 1).batch(2),
    "chained last": lambda data, n: rd.chain([Noisy(2), data.repeat(n)]).batch(2),
    "chained first": lambda data, n: rd.chain([data.repeat(n), Noisy(4)]).batch(2),
    "repeated": lambda data, n: data.take(2 * n).repeat(2),
    "buffered": lambda data, n: data.repeat(n).shuffle(3),
    "permuted": lambda data, n: INDEXED.repeat(n).shuffle(),
}


@pytest.mark.parametrize("data", [INDEXED, STREAM], ids=["indexed", "stream"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_longer_run_goes_on_exactly_or_is_refused(shape, data):
    short, long = (SHAPES[shape](data, count) for count in (2, 3))
    whole, accepted = rows(long.reader(0)), []
    for steps in range(1, len(list(short.reader(0))) + 1):
        before, after = short.reader(0), long.reader(0)
        seen = rows(itertools.islice(before, steps))
        try:
            after.load_state_dict(before.state_dict())
            assert seen + rows(after) == whole
            accepted.append(steps)
        except rd.StateError:
            assert seen != whole[: len(seen)] or not data.root.indexed or shape in ("filtered", "permuted")
    assert (1 in accepted) == (shape != "permuted")


def test_the_padding_of_the_shorter_runs_last_step_skips_nothing():
    short, long = (rd.Pipeline(range(20)).take(n).reader(0, shard=rd.Shard(0, 4)) for n in (10, 20))
    list(itertools.islice(short, 3))
    long.load_state_dict(short.state_dict())
    assert next(iter(long)) == 10


def test_an_endless_repeat_takes_over_from_a_counted_one():
    short, endless = INDEXED.repeat(2).reader(0), INDEXED.repeat().reader(0)
    list(itertools.islice(short, 9))
    endless.load_state_dict(short.state_dict())
    assert np.array_equal(next(iter(endless)), endless.at(epoch=0, step=9))


@pytest.mark.parametrize(
    "listing",
    [
        lambda folder: rd.files(f"{folder}/**/*.txt"),
        lambda folder: rd.Pipeline([(path, 0) for path in sorted(folder.rglob("*.txt"))]),
    ],
)
def test_other_files_are_refused_inside_an_epoch_and_a_moved_folder_is_not(listing, tmp_path):
    for name in ("a/1", "a/2", "b/1"):
        (path := tmp_path / "data" / f"{name}.txt").parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    reader = listing(tmp_path / "data").reader(0)
    between, _, inside = reader.state_dict(), next(iter(reader)), reader.state_dict()
    moved = shutil.move(tmp_path / "data", tmp_path / "elsewhere")
    resumed = listing(moved).reader(0)
    resumed.load_state_dict(inside)
    assert len(list(resumed)) == 2

    (moved / "a/2.txt").rename(moved / "a/0.txt")
    with pytest.raises(rd.StateError, match="list of files"):
        listing(moved).reader(0).load_state_dict(inside)
    (moved / "c.txt").touch()
    resumed = listing(moved).reader(0)
    resumed.load_state_dict(between)
    assert len(list(resumed)) == 4
