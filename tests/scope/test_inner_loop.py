"""The compiled loop gives what its reference gives, and the fused path what the stages give one by one."""

import collections
import gc
import os
import random
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reprodata as rd
from reprodata.digest import digest
from reprodata.execution import executor
from reprodata.scope import inner_loop
from reprodata.scope.inner_loop import reference
from tests.support import run_python

Pair = collections.namedtuple("Pair", "left right")
FIELDS = {
    "floats": lambda: np.random.rand(3).astype("f4"),
    "normals": lambda: np.random.randn(3),
    "many draws": lambda: np.random.rand(700)[-3:],
    "no draw": lambda: np.arange(3),
    "strided": lambda: np.random.rand(6)[::2],
    "big-endian": lambda: np.random.rand(3).astype(">f8"),
    "empty": lambda: np.zeros((0, 2)),
    "0-d": lambda: np.array(np.random.rand()),
    "large": lambda: np.full(70_001, np.random.randint(9), "u1"),
    "dates": lambda: np.array([1, 2, 3], "M8[s]"),
    "int": lambda: random.randrange(9),
    "float": np.random.rand,
    "scalar": lambda: np.float32(np.random.rand()),
    "text": lambda: str(np.random.rand()),
    "seeded": lambda: np.random.seed(1) or np.random.rand(3),
    "nested": lambda: (1, np.random.rand(2)),
}
CONTAINERS = {
    "bare": lambda values: values[0],
    "tuple": tuple,
    "list": list,
    "dict": lambda values: dict(enumerate(values)),
    "named": lambda values: Pair(values[0], values[-1]),
    "wide": lambda values: tuple(values * 9),
}
shapes = st.tuples(
    st.sampled_from(list(CONTAINERS)), st.lists(st.sampled_from(list(FIELDS)), min_size=1, max_size=3)
)


def outcome(pipeline, monkeypatch, fill):
    """With no `fill`, the stages run one by one."""
    monkeypatch.setattr(executor.Executor, "may_fuse", lambda self: fill is not None and self.in_bulk)
    monkeypatch.setattr(inner_loop, "fill", fill)
    try:
        return [digest(batch) for batch in pipeline.reader(seed=3)]
    except rd.SampleError as error:
        return str(error), type(error.__cause__)


@settings(max_examples=150)
@given(shapes, st.one_of(st.none(), shapes), st.integers(0, 11), st.integers(1, 7))
def test_all_three_give_the_same_batches_or_the_same_error(usual, odd, odd_index, width):
    def make(index):
        container, fields = odd if odd and index == odd_index else usual
        return CONTAINERS[container]([FIELDS[name]() for name in fields])

    pipeline = (
        rd.Pipeline(range(12)).shuffle().map(lambda n: n + 0 * np.random.randint(9)).map(make).batch(width)
    )
    with pytest.MonkeyPatch.context() as patch:
        staged, fused, in_use = (
            outcome(pipeline, patch, fill) for fill in (None, reference.fill, inner_loop.fill)
        )
    assert staged == fused == in_use


def test_a_batch_too_large_for_the_cache_is_whole():
    rows = np.random.default_rng(0).integers(0, 256, (24, 600_003), "u1")
    batches = rd.Pipeline(range(24)).map(lambda n: rows[n]).batch(8).reader(seed=0)
    assert np.array_equal(np.concatenate([*batches, *batches]), np.concatenate([rows, rows]))


@pytest.mark.parametrize("error", [KeyError, KeyboardInterrupt])
def test_an_error_keeps_its_cause_and_leaks_nothing(error, monkeypatch):
    monkeypatch.setattr(executor.Executor, "may_fuse", lambda self: self.in_bulk)
    made = []

    def make(index):
        if index == 5:
            raise error(index)
        made.append(weakref.ref(sample := np.random.rand(2)))
        return sample

    np.random.seed(0)
    with pytest.raises(rd.SampleError if error is KeyError else error) as caught:
        list(rd.Pipeline(range(8)).map(make).batch(8).reader(seed=0))
    assert error is not KeyError or (caught.value.sample, caught.value.__cause__.__traceback__ is None) == (
        5,
        False,
    )
    assert np.random.rand() == np.random.RandomState(0).rand()
    del caught
    gc.collect()
    assert made and not any(each() is not None for each in made)


def test_epochs_leave_no_objects_behind():
    reader = rd.Pipeline(range(2000)).map(lambda n: (np.random.rand(2), n)).batch(100).reader(seed=0)
    blocks = []
    for _ in range(6):
        list(reader), gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[-1] - blocks[2] < 500


def test_the_variable_forces_the_reference_and_stats_says_which():
    code = """
        import numpy as np, reprodata as rd
        reader = rd.Pipeline(range(600)).map(lambda n: np.random.rand()).batch(9).reader(seed=0)
        print(np.concatenate(list(reader)).sum().hex(), reader.stats().inner_loop, sep="\\n")
    """
    usual, pure = (
        run_python(code, env=os.environ | {"REPRODATA_PURE_PYTHON": on}).stdout.splitlines() for on in "01"
    )
    assert usual[0] == pure[0] and "REPRODATA_PURE_PYTHON" in pure[1]
    assert usual[1] == "C" or "native" not in os.environ.get("REPRODATA_REQUIRE", "").split(",")
