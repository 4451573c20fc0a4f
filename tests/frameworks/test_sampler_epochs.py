"""Both drop-ins follow the program's `set_epoch` on a sampler, and refuse a state of another split."""

import itertools
import time
import warnings

import numpy as np
import pytest

import reprodata as rd
from tests.data import Noisy, digests
from tests.support import framework

paddle, ds = framework("paddle"), framework("mindspore").dataset
from reprodata.mindspore import GeneratorDataset  # noqa: E402
from reprodata.paddle import DataLoader  # noqa: E402


class ByEpoch:
    epoch = 0

    def __init__(self, world_size=1):
        super().__init__()
        self.world_size = world_size

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 8

    def __iter__(self):
        return iter(np.random.RandomState(self.epoch).permutation(20)[:8].tolist())


class PaddleSampler(ByEpoch, paddle.io.Sampler):
    pass


class MindSporeSampler(ByEpoch, ds.Sampler):
    pass


def distributed(world=1, batch_size=4, **options):
    sampler = paddle.io.DistributedBatchSampler(Noisy(), batch_size, world, 0, shuffle=True)
    return sampler, DataLoader(Noisy(), batch_sampler=sampler, seed=1, **options)


def inner(world=1, **options):
    batches = paddle.io.BatchSampler(sampler=PaddleSampler(world), batch_size=4)
    return batches.sampler, DataLoader(Noisy(), batch_sampler=batches, seed=1, **options)


def mindspore(world=1, **options):
    sampler = MindSporeSampler(world)
    return sampler, GeneratorDataset(Noisy(), ["x"], sampler=sampler, seed=1, **options).batch(4)


KEPT = {"num_workers": 1, "persistent_workers": True}


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (distributed, {}),
        (distributed, KEPT),
        (inner, {}),
        (inner, KEPT),
        (mindspore, {}),
        (mindspore, {"num_parallel_workers": 2}),
    ],
)
def test_a_restart_gives_the_order_and_draws_of_the_unbroken_run(make, options):
    def train(epochs, **options):
        sampler, loader = make(**options)
        seen = [(sampler.set_epoch(epoch), digests(loader))[1] for epoch in epochs]
        loader.close()
        return seen

    unbroken = train(range(4))
    assert len({*itertools.chain(*unbroken)}) == sum(map(len, unbroken))
    assert train([2, 3, 3], **options) == [unbroken[2], unbroken[3], unbroken[3]]


@pytest.mark.parametrize("make", [inner, mindspore])
def test_a_sampler_is_told_its_epoch_only_if_the_program_has_not(make, monkeypatch):
    calls = []

    def set_epoch(self, epoch, *more):
        self.epoch = epoch
        calls.append((epoch, *more))

    monkeypatch.setattr(ByEpoch, "set_epoch", set_epoch)
    sampler, loader = make()
    first, second = digests(loader), digests(loader)
    assert first != second and set(calls) == {(0,), (1,)}
    calls.clear()
    sampler.set_epoch(5, "skip some")
    digests(loader)
    assert set(calls) == {(5, "skip some")}


def test_under_a_fixed_epoch_the_sampler_still_has_the_programs():
    (sampler, fixed), (other, free) = distributed(fixed_epoch=0), distributed()
    sampler.set_epoch(3), other.set_epoch(3)
    ours, theirs = (next(iter(loader)).numpy() for loader in (fixed, free))
    assert (ours[:, 0] == theirs[:, 0]).all() and (ours[:, 1] != theirs[:, 1]).all()


@pytest.mark.parametrize("make", [distributed, inner, mindspore])
def test_another_world_size_is_refused_inside_an_epoch_only(make):
    (_, two), (_, four) = make(2), make(4)
    next(iter(two))
    with pytest.raises(rd.StateError, match="world size of 2, and this is 4"):
        four.load_state_dict(two.state_dict())
    list(two)
    four.load_state_dict(two.state_dict())
    assert four.state_dict()["epoch"] == 2


def test_another_batch_size_of_the_sampler_is_refused():
    _, loader = distributed()
    next(iter(loader))
    with pytest.raises(rd.StateError, match="batch size"):
        distributed(batch_size=2)[1].load_state_dict(loader.state_dict())


class Counting(Noisy):
    calls = 0

    def __init__(self, slow):
        super().__init__(24)
        self.slow = slow

    def __getitem__(self, index):
        time.sleep(0.3 * (index == self.slow))  # the other worker is free for all that time
        self.calls += 1
        return np.array([index, self.calls])


@pytest.mark.parametrize(
    ("make", "repeats"),
    [
        (lambda data: rd.Pipeline(data).batch(2).reader(0, workers=2), True),
        (lambda data: DataLoader(data, batch_size=2, num_workers=2, seed=0), True),
        (lambda data: DataLoader(data, batch_size=None, num_workers=2, seed=0), True),
        (
            lambda data: GeneratorDataset(data, ["x"], shuffle=False, num_parallel_workers=2, seed=0).batch(
                2
            ),
            True,
        ),
    ],
)
def test_a_counter_repeats_behind_the_drop_ins_whatever_the_timing(make, repeats):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        first, second = (digests(make(Counting(slow))) for slow in (0, 2))
    assert (first == second) == repeats
    assert sum("`calls`" in str(each.message) for each in said) == 2
