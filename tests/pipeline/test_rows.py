"""Stored rows are safe from stages, and a source may reuse its buffer, whatever a row's type."""

import collections
import dataclasses
import enum
import threading
import types

import attrs
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from PIL import Image

import reprodata as rd
from tests.support import framework, installed


@dataclasses.dataclass
class Record:
    x: object


@attrs.frozen
class Frozen:
    x: object


class Attributes(dict):
    __getattr__ = dict.__getitem__


def cells(array):
    table = np.empty(2, object)
    table[0] = array
    return table


def bump(array):
    array += 1


def paint(image):
    image.putpixel((0, 0), image.getpixel((0, 0)) + 1)


def holding(make, inside):
    """How to make a row, write to it and read it, given where its array is."""
    return lambda: make(np.zeros(1)), lambda row: bump(inside(row)), lambda row: inside(row)[0]


def tensor(name):
    library = framework(name) if name != "torch" else (installed(name), __import__(name))[1]
    make = library.to_tensor if name == "paddle" else library.tensor
    if name == "mindspore":  # its operators fail now and then on numpy 2, so write through the shared memory
        return (
            lambda: library.Tensor.from_numpy(np.zeros(1)),
            lambda row: bump(row.asnumpy()),
            lambda row: row.asnumpy()[0],
        )
    return lambda: make([0.0]), lambda row: row.add_(make([1.0])), lambda row: row.item()


KINDS = {
    "dataclass": lambda: holding(Record, lambda row: row.x),
    "nested": lambda: holding(lambda x: Record([Frozen({"x": x})]), lambda row: row.x[0].x["x"]),
    "namespace": lambda: holding(lambda x: types.SimpleNamespace(x=x), lambda row: row.x),
    "dict subclass": lambda: holding(lambda x: Attributes(x=x), lambda row: row.x),
    "UserDict": lambda: holding(lambda x: collections.UserDict(x=x), lambda row: row["x"]),
    "deque": lambda: holding(lambda x: collections.deque([x]), lambda row: row[0]),
    "object array": lambda: holding(cells, lambda row: row[0]),
    "sparse": lambda: holding(lambda x: scipy.sparse.csr_matrix((x, [0], [0, 1])), lambda row: row.data),
    "series": lambda: (
        lambda: pd.Series([0]),
        lambda row: row.__setitem__(0, row[0] + 1),
        lambda row: row[0],
    ),
    "set": lambda: (set, lambda row: row.add(len(row)), len),
    "image": lambda: (lambda: Image.new("L", (1, 1)), paint, lambda row: row.getpixel((0, 0))),
    **{name: lambda name=name: tensor(name) for name in ("paddle", "mindspore", "torch")},
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_stage_cannot_write_to_a_stored_row(kind):
    make, write, read = KINDS[kind]()
    row = make()
    reader = rd.Pipeline([row]).map(lambda row: (write(row), read(row))[1]).reader(0)
    assert [*reader, *reader, read(row)] == [1, 1, 0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("collate", [list, lambda rows: rows])
def test_a_stream_may_yield_one_object_again_and_again(kind, collate):
    make, write, read = KINDS[kind]()

    def rows():
        row = make()
        for _ in range(3):
            write(row)
            yield row

    (batch,) = rd.Pipeline(rows).batch(3, collate=collate).reader(0)
    assert list(map(read, batch)) == [1, 2, 3]


def test_an_indexed_source_may_reuse_an_object_too():
    class Reusing:
        row = Record(np.zeros(1))

        def __len__(self):
            return 3

        def __getitem__(self, index):
            self.row.x[0] = index
            return self.row, cells(self.row.x)

    ((records, table),) = rd.Pipeline(Reusing()).batch(3).reader(0)
    assert [row.x[0] for row in records] == [row[0][0] for row in table] == [0, 1, 2]


def test_what_cannot_be_written_to_or_belongs_to_all_rows_is_not_copied():
    constant = dataclasses.make_dataclass("Constant", ["name"], frozen=True)("a")
    shared = [
        constant,
        enum.Enum("Split", "train").train,
        threading.Lock(),
        np.random.default_rng(0),
        object(),
        len,
    ]
    vocabulary = {str(n): n for n in range(1000)}
    rows = [Record(vocabulary) for _ in range(100)]
    assert all(
        rd.Pipeline(shared).map(lambda row: any(row is each for each in shared)).reader(0, adopt=False)
    )
    assert all(row.x is vocabulary and row is not rows[0] for row in rd.wrap(rows, seed=0))


def test_a_row_that_refers_to_itself_is_copied_once():
    row = Record(None)
    row.x = [row]
    (twin,) = rd.wrap([row], seed=0)
    assert twin is not row and twin.x[0] is twin


def test_a_table_gives_its_rows():
    installed("pyarrow")
    import pyarrow

    frame = pd.DataFrame({"n": [1, 2, 3], "weight": [0.5, 1.5, 2.5], "name": list("abc")}, index=[7, 5, 9])
    table = pyarrow.Table.from_pandas(frame, preserve_index=False)
    for source in (frame, table, table.to_batches()[0]):
        (batch,) = rd.Pipeline(source).batch(3).reader(0, workers=1)
        assert (batch["n"].dtype, batch["weight"].tolist(), batch["name"]) == (
            int,
            [0.5, 1.5, 2.5],
            list("abc"),
        )
    assert list(rd.wrap(frame["name"], seed=0)) == list("abc")
    with pytest.raises(rd.UsageError, match="Rename"):
        rd.Pipeline(frame[["n", "n"]])


class Species:
    def __init__(self, name):
        self.name, self.aliases = name, [name]


HOLDERS = {
    "tuple": (lambda x: (x, 0), lambda row: row[0]),
    "dict": (lambda x: {"meta": {"x": x}}, lambda row: row["meta"]["x"]),
    "record": (Record, lambda row: row.x),
    "cells": (cells, lambda row: row[0]),
}


@pytest.fixture(params=HOLDERS)
def holder(request):
    """How to make a row round a value, and how to find that in the row."""
    return HOLDERS[request.param]


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"workers": 2, "backend": "thread"}])
def test_an_object_of_several_rows_stays_itself_up_to_the_collate(holder, options):
    wrap, inside = holder
    codes = {Species("oak"): 0, Species("elm"): 1}
    rows = [wrap(species) for species in [*codes] * 3]
    data = rd.Pipeline(rows).batch(2, collate=lambda rows: [codes[inside(row)] for row in rows])
    assert list(data.reader(0, **options)) == [[0, 1]] * 3


@pytest.mark.parametrize("workers", [0, 1])
def test_a_write_to_an_object_of_several_rows_warns(workers):
    def add_alias(row):
        row[0].aliases.append("tree")
        return len(row[0].aliases)

    oak = Species("oak")
    with pytest.warns(rd.ReproducibilityWarning, match="several rows of Pipeline.*Copy the object"):
        list(rd.Pipeline([(oak, 0), (oak, 1)]).map(add_alias).reader(0, workers=workers))


def test_a_tables_cells_are_shared_like_the_fields_of_rows():
    oak = Species("oak")
    frame = pd.DataFrame({"n": [1, 2, 3], "species": [oak, Species("elm"), oak]})
    own = rd.Pipeline(frame).map(lambda row: any(row["species"] is each for each in frame["species"]))
    assert list(own.reader(0)) == [True, False, True]


@pytest.mark.parametrize("make", [lambda: [0] * 19_999, lambda: Record([0]), lambda: np.zeros(124_999)])
def test_a_small_value_of_several_rows_is_copied_for_each_sample(holder, make):
    wrap, inside = holder

    def count(row):
        values = getattr(inside(row), "x", inside(row))
        values[0] += 1
        return values[0]

    common = make()
    reader = rd.Pipeline([wrap(common) for _ in range(40)]).map(count).reader(0)
    assert [*reader, *reader] == [1] * 80


@pytest.mark.parametrize(
    "common", [[0] * 20_000, dict.fromkeys(range(1000)), [[0] * 200 for _ in range(100)]]
)
def test_a_large_container_of_several_rows_is_shared(holder, common):
    wrap, inside = holder
    assert all(inside(row) is common for row in rd.wrap([wrap(common), wrap(common)], seed=0))


@pytest.mark.parametrize("around", ["tuple", "dict", "record"])
def test_a_large_array_of_several_rows_is_read_only_but_not_for_its_owner(holder, around):
    (wrap, inside), (wrap_array, array_in) = holder, HOLDERS[around]
    signal = np.zeros(125_000)
    common = wrap_array(signal)
    rows = rd.Pipeline([wrap(common), wrap(common)])
    assert all(rows.map(lambda row: np.shares_memory(array_in(inside(row)), signal)).reader(0))
    with pytest.raises(rd.SampleError, match="read-only"):
        list(rows.map(lambda row: bump(array_in(inside(row)))).reader(0))
    for row in rows.reader(0):
        bump(array_in(inside(row)))
    assert signal.flags.writeable and not signal.any()


@pytest.mark.parametrize("make", [lambda: np.zeros(200_000), lambda: Species("oak"), lambda: [0] * 30_000])
def test_what_one_row_alone_has_is_copied_whoever_else_refers_to_it(holder, make):
    wrap, inside = holder
    values = [make(), make()]
    outside = values * 100
    rows = [wrap(value) for value in values] * 2

    def is_own(row):
        value = inside(row)
        return all(value is not each for each in outside) and getattr(value, "base", None) is None

    assert list(rd.Pipeline(rows).map(is_own).reader(0)) == [True] * 4


def test_a_long_chain_of_objects_is_copied_to_its_end():
    end = chain = Record(np.zeros(1))
    for _ in range(3000):
        chain = Record(chain)

    def bump_end(row):
        while isinstance(row, Record):
            row = row.x
        bump(row)

    list(rd.Pipeline([chain]).map(bump_end).reader(0))
    assert end.x[0] == 0


def test_a_sample_may_refer_to_its_dataset_or_be_it():
    class Corpus:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            self.index = index
            return Record(self), self

    corpus = Corpus()
    ((records, copies),) = rd.Pipeline(corpus).batch(2).reader(0)
    assert all(record.x is corpus for record in records) and [each.index for each in copies] == [0, 1]


def test_a_series_is_read_by_position_like_its_table():
    frame = pd.DataFrame({"age": [30, 40, 50]}, index=[2, 0, 1])
    pairs = rd.zip([frame, frame["age"]]).reader(0)
    assert [(row["age"], age) for row, age in pairs] == [(30, 30), (40, 40), (50, 50)]


@pytest.mark.parametrize("name", ["SourceDataset", "IterableDataset"])
def test_a_classs_name_does_not_make_it_a_stream(name):
    kind = type(name, (), {"__len__": lambda _: 3, "__getitem__": lambda _, index: index})
    assert sorted(rd.Pipeline(kind()).shuffle().reader(0)) == [0, 1, 2]


def test_a_frameworks_stream_with_a_length_is_a_stream():
    base = framework("paddle").io.IterableDataset
    kind = type("Lines", (base,), {"__len__": lambda _: 2, "__iter__": lambda _: iter("ab")})
    assert list(rd.wrap(kind(), seed=0)) == ["a", "b"]
