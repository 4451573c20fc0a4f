"""With no workers, a drop-in loads on a thread while the model trains, and gives what it would without one."""

import threading
import time

import numpy as np
import pytest

from reprodata import ReproducibilityWarning
from reprodata.execution import overlap
from tests.data import Noisy, digests
from tests.support import framework

paddle = framework("paddle")
from reprodata.mindspore import GeneratorDataset  # noqa: E402
from reprodata.paddle import DataLoader  # noqa: E402


class Rows(Noisy):
    """Each row ends with whether a thread made it."""

    scale = 1

    def __init__(self, extra=lambda index: 0):
        super().__init__(24)
        self.extra = extra

    def __getitem__(self, index):
        ahead = threading.current_thread() is not threading.main_thread()
        return np.append(super().__getitem__(index) * self.scale + self.extra(index), ahead)


LOADERS = {
    "paddle": lambda data: DataLoader(data, batch_size=2, seed=1),
    "sampler": lambda data: DataLoader(
        data, batch_sampler=paddle.io.DistributedBatchSampler(data, 2, 1, 0), seed=1
    ),
    "mindspore": lambda data: GeneratorDataset(data, ["x"], shuffle=False, seed=1).batch(2),
}


@pytest.fixture
def train(monkeypatch, leftovers):
    def run(loader, overlapping, step=lambda number: None):
        monkeypatch.setattr(overlap, "WORTHWHILE", -1 if overlapping else 1e9)
        batches = []
        for number, batch in enumerate(loader):
            batches.append(batch[0].asnumpy() if isinstance(batch, list) else batch.numpy())
            np.random.rand(), step(number)
        assert not leftovers()
        return digests(batch[:, :-1] for batch in batches), [int(batch[0, -1]) for batch in batches]

    return run


@pytest.mark.parametrize("make", LOADERS.values(), ids=LOADERS)
def test_batches_are_made_ahead_and_are_the_same(make, train):
    (plain, _), (seen, ahead) = train(make(Rows()), False), train(loader := make(Rows()), True)
    assert seen == plain and ahead == [0] * 3 + [1] * 9
    assert loader.stats().samples == 24


def test_a_change_that_the_loop_makes_holds_from_the_next_batch(train):
    def run(overlapping):
        data = Rows()

        def step(number):
            time.sleep(0.02)  # lets the thread get ahead, so that it has used the old scale
            data.scale = 1 + (number >= 5)

        return train(LOADERS["paddle"](data), overlapping, step)

    (plain, _), (seen, ahead) = run(False), run(True)
    assert seen == plain and ahead == [0] * 3 + [1] * 3 + [0] * 6


def test_a_late_draw_from_the_models_generator_is_made_in_the_caller(train, recwarn):
    """`recwarn` keeps a warning from being raised, which would itself drop the batch that the thread made."""

    def run(overlapping):
        paddle.seed(0)
        masks, data = [], Rows(lambda index: paddle.rand([1]).item() if index >= 14 else 0)
        return *train(
            LOADERS["paddle"](data), overlapping, lambda _: masks.append(paddle.rand([1]).item())
        ), masks

    (plain, _, masks), (seen, ahead, same_masks) = run(False), run(True)
    assert (seen, same_masks) == (plain, masks) and ahead == [0] * 3 + [1] * 4 + [0] * 5
    assert not [each for each in recwarn if each.category is ReproducibilityWarning]


def test_a_sampler_that_listens_to_the_loop_is_not_asked_early(train):
    class Curriculum(paddle.io.BatchSampler):
        def __init__(self):
            self.due = 0

        def __len__(self):
            return 12

        def __iter__(self):
            return ([self.due, self.due + 1] for _ in range(12))

    def run(overlapping):
        sampler = Curriculum()
        loader = DataLoader(Rows(), batch_sampler=sampler, seed=1)
        with pytest.warns(ReproducibilityWarning, match="`due`.*a resume is not exact"):
            return train(loader, overlapping, lambda number: setattr(sampler, "due", number + 1))

    (plain, _), (seen, ahead) = run(False), run(True)
    assert seen == plain and not any(ahead)


def test_code_that_writes_to_itself_stays_in_the_caller(train):
    cache = {}
    assert not any(train(LOADERS["paddle"](Rows(lambda index: cache.setdefault(index, 0))), True)[1])


def test_an_error_comes_in_its_turn_and_a_break_leaves_no_thread(train, leftovers):
    steps = []
    with pytest.raises(RuntimeError, match="sample 15"):
        train(LOADERS["paddle"](Rows(lambda index: 1 // (index - 15))), True, steps.append)
    assert steps == list(range(7))
    loader = LOADERS["paddle"](Rows())
    for step, _ in enumerate(loader):
        if step == 5:
            break
    assert not leftovers() and loader.state_dict()["position"] == 6
