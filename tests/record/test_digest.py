import collections
import dataclasses
import datetime
import enum
import os
import pathlib

import numpy as np
import pytest

from reprodata import UsageError
from reprodata.digest import digest, fields
from tests.support import framework, installed, run_python

Pair = collections.namedtuple("Pair", "image label")
Split = enum.Enum("Split", "train test")


@dataclasses.dataclass
class Sample:
    image: object
    label: int


GOLDEN = [
    (np.arange(6, dtype=np.float32).reshape(2, 3), "3d231a8086ea7f51"),
    (
        {"tokens": [1, 2, 3], "text": "naïve", "meta": {"id": 7, "weight": 0.5, "gone": None}},
        "a4d4c2522c8f4eb3",
    ),
    ((np.array([True, False]), np.array(["a", "bc"]), b"\x00raw", 2**70, float("nan")), "9fa4a6b6c160c95a"),
    (
        [{3: Split.train, (1, "a"): pathlib.PurePosixPath("a/b")}, {"x", "y"}, [], datetime.date(2020, 1, 2)],
        "f9e867d13e205699",
    ),
]


@pytest.mark.parametrize(("value", "expected"), GOLDEN)
def test_digests_never_change(value, expected):
    assert digest(value) == expected


def test_digests_ignore_the_hash_seed():
    code = """
        from reprodata.digest import digest
        words = {"ant", "bee", "cat", "dog", "eel"}
        print(list(words), digest([words, {word: 1 for word in words}]), sep="|")
    """
    runs = [run_python(code, env={**os.environ, "PYTHONHASHSEED": seed}).stdout.split("|") for seed in "12"]
    assert runs[0][0] != runs[1][0]
    assert runs[0][1] == runs[1][1]


def test_digests_ignore_layout_and_byte_order():
    array = np.arange(12, dtype=np.int32).reshape(3, 4)
    spellings = [np.asfortranarray(array), array.astype(">i4"), np.repeat(array, 2, axis=1)[:, ::2]]
    assert {digest(spelling) for spelling in spellings} == {digest(array)}
    assert digest(np.array(["a"], "U1")) == digest(np.array(["a"], "U9")) == digest(np.array(["a"], object))


def test_digests_ignore_padding_bytes():
    padded = np.dtype([("a", "u1"), ("b", "f8")], align=True)
    one, other = (np.full(2 * padded.itemsize, fill, np.uint8).view(padded) for fill in (0, 255))
    for array in (one, other):
        array["a"], array["b"] = 1, 2.0
    assert one.tobytes() != other.tobytes()
    assert digest(one) == digest(other)
    assert digest(np.ones(3, np.longdouble) / 3) == digest(np.full(3, np.longdouble(1) / 3))


def test_different_values_have_different_digests():
    zeros = np.zeros(4, np.float32)
    values = [
        *(zeros, zeros.reshape(2, 2), zeros.view(np.int32), zeros[:0], zeros[:0].reshape(0, 2), -zeros),
        *(np.ma.array(zeros, mask=[0, 0, 0, 1]), np.ma.array(zeros), np.datetime64(1, "s")),
        *(1, 1.0, True, "1", b"1", [1], (1,), {1}, None, "None", [], 2**64, 2**64 + 1, Split.train),
        *(["ab", "c"], ["a", "bc"], [[1], [2, 3]], [[1, 2], [3]], [1, 2.0], [1.0, 2.0]),
        *({"a": {"b": 1}}, {"a.b": 1}, {0: 1}, {"0": 1}, {"[0]": 1}, {"": 1}),
    ]
    assert len({digest(value) for value in values}) == len(values)


def test_fields_are_named_by_their_path():
    batch = {"pair": Pair(np.zeros(2), 1), "rest": [Sample("a", 2), (3, [4, 5, 6])]}
    shapes = {name: field.array.shape for name, field in fields(batch).items()}
    assert shapes == {
        "pair.image": (2,),
        "pair.label": (),
        "rest[0].image": (),
        "rest[0].label": (),
        "rest[1][0]": (),
        "rest[1][1]": (3,),
    }


@pytest.mark.parametrize("value", [object(), len, iter([1]), Sample, np.array([object()])])
def test_an_address_is_never_digested(value):
    with pytest.raises(UsageError, match=r"cannot digest field 'extra"):
        digest({"extra": value})


def test_a_cycle_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(UsageError, match="holds itself"):
        digest(loop)


def test_tables_and_sparse_matrices_are_digested_by_content():
    installed("pandas")
    installed("scipy")
    import pandas
    import scipy.sparse

    assert digest(pandas.DataFrame({"a": [1, 2], "b": ["x", "y"]})) == digest({"a": [1, 2], "b": ["x", "y"]})
    assert digest(scipy.sparse.csr_matrix(np.eye(3))) == digest(scipy.sparse.csc_matrix(np.eye(3)))
    assert digest(scipy.sparse.csr_matrix(np.eye(3))) != digest(scipy.sparse.csr_matrix(np.eye(3)[::-1]))


@pytest.mark.parametrize(("name", "make"), [("paddle", "to_tensor"), ("mindspore", "Tensor")])
def test_a_tensor_has_the_digest_of_its_array(name, make):
    library = framework(name)
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    tensor = getattr(library, make)(array)
    assert digest({"x": tensor}) == digest({"x": array})
    (half,) = fields(tensor.astype(library.bfloat16)).values()
    assert half.dtype == "bfloat16"
    assert half.array.tolist() == array.tolist()
