"""Reading many rows in one call gives what single reads give."""

import numpy as np
import pandas as pd
import pytest

import reprodata as rd
from reprodata.pipeline.permutation import permute
from tests.data import Noisy, digests
from tests.differential import observe
from tests.support import installed, run_python

X = np.arange(9000 * 3, dtype="f4").reshape(-1, 3)


def arrow(chunks):
    installed("pyarrow")
    import pyarrow

    table = pyarrow.table({"x": X[:, 0], "flag": X[:, 1] > 99})
    return pyarrow.Table.from_batches(table.to_batches(len(X) // chunks))


def mapped(folder):
    np.save(folder / "x.npy", X)
    return np.load(folder / "x.npy", mmap_mode="r")


SOURCES = {
    "array": lambda _: X,
    "Fortran order": lambda _: np.asfortranarray(X),
    "big-endian": lambda _: X.astype(">f8"),
    "big-endian scalars": lambda _: X[:, 0].astype(">i4"),
    "strings": lambda _: X[:, 0].astype("U6"),
    "memory map": mapped,
    "zip": lambda _: rd.zip([X, rd.Pipeline(X[:, 0] > 9).shuffle()]),
    "frame": lambda _: pd.DataFrame({"x": X[:, 0], "n": range(len(X))}),
    "arrow": lambda _: arrow(1),
    "arrow in chunks": lambda _: arrow(7),
}


@pytest.mark.parametrize("source", SOURCES)
def test_gathered_batches_equal_collated_ones(source, tmp_path):
    data = rd.Pipeline(SOURCES[source](tmp_path))
    for rows in (data.take(700), data.shuffle(), data.split([0.05, 0.95])[0].shuffle().repeat(2)):
        collated = observe(rows.map(lambda row: row).batch(500).reader(1))
        assert observe(rows.batch(500).reader(1)) == collated == observe(rows.batch(500).reader(1, workers=1))


@pytest.mark.parametrize("size", [4097, 8192, 8200, 70_000, 16_385**2 - 5, 10**15])
def test_a_permutation_is_the_same_by_runs_by_arrays_and_one_by_one(size):
    run = range(min(8100, size - 200), min(8300, size))
    singly = [permute(b"path", size, [position])[0] for position in run]
    assert permute(b"path", size, run) == permute(b"path", size, list(run)) == singly


class Batched:
    def __init__(self):
        self.log = []

    def __len__(self):
        return 64

    def __getitem__(self, index):
        self.log.append("one")
        return np.array([index])

    def __getitems__(self, indices):
        self.log.append("many")
        return list(np.array(indices)[:, None])


def test_getitems_is_used_when_the_user_asks():
    data = Batched()
    batches = list(rd.Pipeline(data, getitems=True).shuffle().batch(16).reader(0))
    assert digests(batches) == digests(rd.Pipeline(np.arange(64)[:, None]).shuffle().batch(16).reader(0))
    assert data.log == ["many"] * 4


class Drawing(Noisy):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


class DrawingLate(Drawing):
    def __getitem__(self, index):
        return super().__getitem__(index) if index > 9 else np.zeros(3)


class WrongLate(Batched):
    def __getitems__(self, indices):
        return [np.array([min(index, 40)]) for index in indices]


class Short(Batched):
    def __getitems__(self, indices):
        return [self[indices[0]]]


class Failing(Batched):
    def __getitems__(self, indices):
        raise NotImplementedError


@pytest.mark.parametrize(
    ("kind", "asked"), [(Drawing, True), (DrawingLate, True), (Failing, True), (WrongLate, False)]
)
def test_getitems_that_would_give_other_data_is_not_used(kind, asked):
    single = type("Single", (kind,), {"__getitems__": None})
    assert digests(rd.Pipeline(kind(), getitems=asked).batch(5).reader(0)) == digests(
        rd.Pipeline(single()).batch(5).reader(0)
    )


def test_asking_for_a_getitems_that_is_missing_or_loses_samples_names_the_fix():
    with pytest.raises(rd.UsageError, match="Leave it out"):
        rd.Pipeline([1, 2], getitems=True)
    with pytest.raises(rd.UsageError, match="1 samples for 4 indices"):
        list(rd.Pipeline(Short(), getitems=True).batch(4).reader(0))


def test_a_hugging_face_dataset_is_read_in_bulk_unless_it_has_a_transform():
    installed("datasets")
    run_python("""
        from unittest import mock
        import datasets, reprodata as rd

        def pad(rows):
            return {"ids": [(ids + [0, 0])[: max(map(len, rows["ids"]))] for ids in rows["ids"]]}

        plain = datasets.Dataset.from_dict({"ids": [[1], [2], [3], [4, 4]]})
        for data, in_bulk in ((plain, True), (plain.with_transform(pad), False)):
            real = datasets.Dataset.__getitems__
            with mock.patch.object(datasets.Dataset, "__getitems__", autospec=True, side_effect=real) as spy:
                batches = list(rd.Pipeline(data).batch(2, collate=list).reader(0))
            assert sum(batches, []) == [data[n] for n in range(4)] and spy.called == in_bulk
    """)
