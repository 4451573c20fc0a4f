"""Collating never turns an integer into another number."""

import numpy as np
import pytest

import reprodata as rd

HUGE = 2**63 + 1


def batch_of(samples):
    return next(
        iter(rd.Pipeline(range(len(samples))).map(samples.__getitem__).batch(len(samples)).reader(seed=0))
    )


def padded(samples):
    return next(iter(rd.Pipeline(samples).bucket([100], len(samples)).reader(seed=0)))


@pytest.mark.parametrize(
    ("numbers", "dtype"),
    [
        ([1, HUGE], "uint64"),
        ([np.uint64(HUGE), 1], "uint64"),
        ([np.uint64(2**62 + 1), np.int8(-1)], "int64"),
        ([True, 1, HUGE], "uint64"),
        ([2**60, 0.5], "float64"),
        ([1, 2**70 + 1], "object"),
    ],
)
def test_numbers_get_a_type_that_holds_them(numbers, dtype):
    exact = [each.item() if isinstance(each, np.generic) else each for each in numbers]
    arrays = [np.array([each]) for each in numbers]
    for batch in (batch_of(numbers), batch_of(arrays), padded(arrays), padded([numbers])):
        assert batch.dtype == dtype and batch.ravel().tolist() == exact


@pytest.mark.parametrize(
    "numbers", [[-1, HUGE], [2**53 + 1, 0.5], [0.5, 2**53 + 1], [np.float32(1), np.uint64(HUGE)]]
)
def test_numbers_that_no_type_holds_are_refused(numbers):
    arrays = [np.array([each]) for each in numbers]
    for collate, samples in ((batch_of, numbers), (batch_of, arrays), (padded, arrays), (padded, [numbers])):
        with pytest.raises(rd.ReprodataError, match="Convert them to one type"):
            collate(samples)


def test_a_token_that_a_row_cannot_hold_is_refused():
    with pytest.raises(rd.SampleError, match=f"cannot hold the token {HUGE}"):
        list(rd.pack([[1, HUGE]], 2).reader(seed=0))
