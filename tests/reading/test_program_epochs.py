"""When the program calls `set_epoch` on a source, that is the reader's epoch."""

import copy
import os
import pickle

import numpy as np
import pytest

import reprodata as rd
from tests.data import Noisy


class Staged:
    def __init__(self):
        self.epoch, self.calls = 0, 0

    def set_epoch(self, epoch):
        self.epoch, self.calls = epoch, self.calls + 1

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.epoch, np.random.rand()


class Wrapper:
    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]


KEPT = {"workers": 1, "persistent": True}


@pytest.mark.parametrize("engine", [{}, {"workers": 1}, KEPT, KEPT | {"start_method": "spawn"}])
@pytest.mark.parametrize("wrap", [lambda data: data, Wrapper])
def test_a_restart_gives_the_epoch_of_the_unbroken_run(engine, wrap):
    def train(epochs, **engine):
        data = Staged()
        with rd.wrap(wrap(data), seed=0, **engine) as reader:
            return [(data.set_epoch(epoch), list(reader))[1] for epoch in epochs]

    unbroken = train(range(1, 5))
    assert [rows[0][0] for rows in unbroken] == [1, 2, 3, 4] and len({rows[0][1] for rows in unbroken}) == 4
    assert train([3, 4, 4, 1], **engine) == [unbroken[epoch - 1] for epoch in (3, 4, 4, 1)]


def draws(reader):
    return [value for _, value in reader]


def test_a_call_before_the_reader_is_made_counts_and_then_we_count_on():
    class Unheard(Staged):
        def set_epoch(self, epoch):
            self.epoch = epoch

    data = Unheard()
    data.set_epoch(5)
    reader = rd.wrap(data, seed=0)
    assert [draws(reader), draws(reader)] == [draws(reader.epoch(5)), draws(reader.epoch(6))]
    data.set_epoch(epoch=9)
    assert draws(rd.wrap(data, seed=0)) == draws(reader.epoch(9))


def test_the_public_epoch_is_the_first_however_the_class_is_spelled():
    class Literal(Staged):
        def __init__(self):
            self.epoch = 1

    class Curriculum(Staged):
        def set_epoch(self, epoch):
            self.epoch_size, self.epoch = 5000, epoch

    (grown := Curriculum()).set_epoch(0)
    for data, epoch in ((Literal(), 1), (grown, 0)):
        reader = rd.wrap(data, seed=0)
        assert list(reader) == list(reader.epoch(epoch))


def test_the_readers_own_epoch_a_fixed_one_and_a_later_state_win():
    data = Staged()
    reader, fixed = rd.wrap(data, seed=0), rd.wrap(data, seed=0, fixed_epoch=2)
    reader.set_epoch(2), data.set_epoch(7)
    assert list(reader) == list(fixed) == list(reader.epoch(2))
    next(iter(reader))
    state = reader.state_dict()
    data.set_epoch(0)
    reader.load_state_dict(state)
    assert list(reader) == list(reader.epoch(3))[1:]
    reader.load_state_dict(state)
    data.set_epoch(3)
    assert list(reader) == list(reader.epoch(3))[1:]


def test_a_kept_worker_makes_each_call_once():
    class Reporting(Staged):
        def __getitem__(self, index):
            return self.calls, os.getpid()

    data = Reporting()
    with rd.wrap(data, seed=0, **KEPT) as reader:
        seen = [(data.set_epoch(0), *reader)[1], (data.set_epoch(1), *reader)[1], next(iter(reader))]
    assert [calls for calls, _ in seen] == [1, 2, 2] and len({pid for _, pid in seen}) == 1


def test_a_call_that_draws_reaches_kept_workers_with_its_result():
    class Reshuffling(Staged):
        def set_epoch(self, epoch):
            self.epoch = np.random.rand()

    data = Reshuffling()
    with rd.wrap(data, seed=0, **KEPT) as reader:
        for epoch in range(3):
            np.random.rand()
            data.set_epoch(epoch)
            assert next(iter(reader))[0] == data.epoch


def test_our_own_call_for_kept_workers_warns_only_if_it_changes_the_source():
    class Indifferent(Noisy):
        def set_epoch(self, epoch):
            pass

    with rd.wrap(Indifferent(), seed=0, **KEPT) as reader:
        assert len([*reader, *reader]) == 40
    with rd.wrap(Staged(), seed=0, **KEPT) as reader, pytest.warns(rd.ReproducibilityWarning) as said:
        assert [next(iter(reader))[0] for _ in range(3)] == [0, 1, 2]
    assert sum("changes it" in str(each.message) for each in said) == 1


def test_copies_of_a_source_are_their_own():
    data = Staged()
    reader = rd.wrap(data, seed=0)
    for twin in (copy.copy(data), copy.deepcopy(data), pickle.loads(pickle.dumps(data))):
        twin.set_epoch(4)
        assert (twin.epoch, vars(data)) == (4, vars(Staged()))
    assert list(reader) == list(reader.epoch(0))
