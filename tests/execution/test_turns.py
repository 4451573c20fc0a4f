"""Element k goes to worker k % workers, whatever the timing, the read-ahead and the size of the tasks."""

import itertools
import os
import threading
import time

import numpy as np
import pytest

import reprodata as rd
from reprodata.execution.pool import Pool


def whose(index, slow=None):
    time.sleep(0.1 * (index == slow))
    return os.getpid(), threading.get_ident()


@pytest.mark.parametrize("backend", ["process", "thread"])
@pytest.mark.parametrize(("slow", "prefetch"), [(4, 1), (301, 3)])
@pytest.mark.parametrize("batched", [False, True])
def test_a_slow_element_moves_no_other_to_another_worker(backend, slow, prefetch, batched):
    pipeline = rd.Pipeline(range(500)).map(lambda index: whose(index, slow))
    pipeline = pipeline.batch(1, collate=tuple) if batched else pipeline
    seen = list(pipeline.reader(0, workers=3, backend=backend, prefetch=prefetch))
    assert len(set(seen)) == 3 and seen == list(itertools.islice(itertools.cycle(seen[:3]), 500))


@pytest.mark.parametrize(("length", "largest"), [(1, 64), (1 << 20, 2)])
def test_small_elements_travel_in_groups_and_large_ones_do_not(length, largest, monkeypatch):
    sizes, submit = [], Pool.submit

    def counting(pool, task, slot):
        sizes.append(len(getattr(task, "jobs", ())))
        return submit(pool, task, slot)

    monkeypatch.setattr(Pool, "submit", counting)
    pipeline = rd.Pipeline(range(500)).map(lambda _: np.empty(length, np.uint8))
    assert sum(1 for _ in pipeline.reader(0, workers=1, backend="thread")) == 500
    assert max(sizes) == largest


@pytest.mark.parametrize("count", [0, 5, 301])
def test_an_error_in_listing_jobs_comes_after_every_element_before_it(count):
    def failing():
        yield from range(count)
        raise OSError

    seen = []
    with pytest.raises(rd.SampleError, match="OSError"):
        seen.extend(rd.Pipeline(failing).map(abs).reader(0, workers=3, backend="thread"))
    assert seen == list(range(count))


def test_the_timeout_counts_for_one_element_of_a_group():
    pipeline = rd.Pipeline(range(400)).map(lambda index: time.sleep(0.1 * (330 <= index < 350)) or index)
    assert list(pipeline.reader(0, workers=1, timeout=0.9)) == list(range(400))
