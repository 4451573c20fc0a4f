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
