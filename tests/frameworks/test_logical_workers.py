"""Logical workers behind the drop-ins give what the stock loader gives on that many workers."""

import functools
import itertools
import random

import numpy as np
import pytest

import reprodata as rd
from tests.data import Remembering, digests
from tests.support import framework

paddle = framework("paddle")
from reprodata.paddle import DataLoader  # noqa: E402

Ours = functools.partial(DataLoader, seed=1)


def rows(batches):
    return [np.array(batch).tolist() for batch in batches]


class Flow(paddle.io.IterableDataset):
    """It reads `numbers`, or with `by_info` this worker's share of them."""

    def __init__(self, by_info=False):
        self.numbers, self.by_info = range(17), by_info

    def __iter__(self):
        info = paddle.io.get_worker_info()
        share = self.numbers[info.id :: info.num_workers] if self.by_info and info else self.numbers
        return (np.array([number]) for number in share)


def take_a_third(number):
    paddle.io.get_worker_info().dataset.numbers = range(number, 17, 3)


@pytest.mark.parametrize("arguments", [{}, {"drop_last": True}, {"collate_fn": np.concatenate}])
def test_a_stream_that_splits_itself_gives_paddles_batches_on_any_workers(arguments):
    expected = sorted(rows(paddle.io.DataLoader(Flow(True), batch_size=4, num_workers=3, **arguments)))
    first, *others = (
        rows(Ours(Flow(True), batch_size=4, num_workers=workers, logical_workers=3, **arguments))
        for workers in (0, 2, 5)
    )
    assert sorted(first) == expected and others == [first, first]
    assert [np.ravel(batch)[0] for batch in first[:3]] == [0, 1, 2]


def test_a_stream_that_worker_init_fn_splits_gets_them_by_default_and_resumes():
    def loader(**arguments):
        return Ours(Flow(), batch_size=2, worker_init_fn=take_a_third, **arguments)

    expected, first = rows(loader(num_workers=3)), loader(num_workers=3)
    assert sorted(number for batch in expected for (number,) in batch) == list(range(17))
    assert len(np.concatenate(rows(loader(num_workers=1)))) == 6
    list(itertools.islice(first, 4))
    (resumed := loader(num_workers=0, logical_workers=3)).load_state_dict(first.state_dict())
    assert rows(resumed) == expected[4:]
    with pytest.raises(rd.StateError, match="logical_workers=3"):
        loader(num_workers=2).load_state_dict(first.state_dict())


SET_UPS = {
    "an iterator": (lambda data, number: setattr(data, "numbers", (n for n in range(number, 17, 2))), 2),
    "a class variable": (lambda data, number: setattr(Flow, "share", number), 2),
    "a closure": (lambda data, number: setattr(data, "keeps", lambda n: n % 2 == number), 2),
    "the same file": (lambda data, number: setattr(data, "file", open(__file__)), None),  # noqa: SIM115
    "a seed": (lambda data, number: np.random.seed(number), None),
}


@pytest.mark.parametrize(("set_up", "count"), SET_UPS.values(), ids=SET_UPS)
def test_a_stream_is_split_only_if_its_workers_are_set_up_differently(set_up, count, caplog):
    data = Flow()
    loader = Ours(data, num_workers=2, worker_init_fn=functools.partial(set_up, data))
    assert loader.state_dict().get("logical_workers") == count
    list(loader)
    assert caplog.text.count("pass logical_workers=2") == (count is None)
    assert vars(data) == vars(Flow()) and not hasattr(Flow, "share")


def test_one_logical_worker_gives_what_none_give():
    class Drawing(paddle.io.IterableDataset):
        def __iter__(self):
            return iter(np.random.rand(5, 2))

    assert rows(Ours(Drawing(), logical_workers=1)) == rows(Ours(Drawing()))


@pytest.mark.parametrize("shuffler", ["numpy", "python", "seeded by worker_init_fn"])
def test_a_stream_that_shuffles_before_it_splits_loses_nothing_and_its_workers_draw_apart(shuffler):
    class Shuffling(paddle.io.IterableDataset):
        held = {"numpy": np.random.default_rng(), "python": random.Random()}.get(shuffler, np.random)

        def __iter__(self):
            info, numbers = paddle.io.get_worker_info(), list(range(30))
            self.held.shuffle(numbers)
            return (np.array([n, random.random()]) for n in numbers[info.id :: info.num_workers])

    def loader():
        return Ours(Shuffling(), logical_workers=3, worker_init_fn=lambda _: np.random.seed(5))

    first, second = (np.concatenate(rows(each)) for each in [loader()] * 2)
    assert sorted(first[:, 0]) == list(range(30)) != list(first[:, 0])
    assert len({*first[:, 1], *second[:, 1]}) == 60
    assert np.array_equal(first, np.concatenate(rows(loader())))


def test_a_stream_that_does_not_split_itself_says_that_it_is_read_several_times():
    with pytest.warns(rd.ReproducibilityWarning, match="each of the 2 logical workers read all"):
        assert len(list(Ours(Flow(), logical_workers=2))) == 34


def test_a_dataset_that_remembers_gives_paddles_batches_of_that_many_workers():
    class Counting(paddle.io.Dataset):
        calls = 0

        def __len__(self):
            return 14

        def __getitem__(self, index):
            self.calls, info = self.calls + 1, paddle.io.get_worker_info()
            return np.array([index, self.calls, info.id, info.num_workers])

    expected = rows(paddle.io.DataLoader(Counting(), batch_size=2, num_workers=3))
    for workers in (0, 2):
        assert rows(Ours(Counting(), batch_size=2, num_workers=workers, logical_workers=3)) == expected


def test_mindspore_datasets_have_them_too():
    framework("mindspore")
    from reprodata.mindspore import GeneratorDataset

    def dataset(workers, count=3, **arguments):
        options = {"num_parallel_workers": workers, "logical_workers": count, **arguments}
        one, two = (GeneratorDataset(Remembering(), "row", seed=seed, **options).batch(4) for seed in (1, 2))
        return one + two

    def read(data):
        return data.create_tuple_iterator(output_numpy=True)

    expected = digests(read(dataset(1)))
    assert digests(read(dataset(2, python_multiprocessing=False))) == expected != digests(read(dataset(1, 2)))
    first, resumed = dataset(2), dataset(1)
    list(itertools.islice(batches := read(first), 7))
    resumed.load_state_dict(first.state_dict())
    assert digests(read(resumed)) == expected[7:] == digests(batches)
