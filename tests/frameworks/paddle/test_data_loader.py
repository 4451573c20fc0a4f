import itertools
import multiprocessing

import numpy as np
import pytest

import reprodata as rd
from tests.data import Noisy, digests, global_state, ids, stream
from tests.support import framework

paddle = framework("paddle")
from reprodata.paddle import DataLoader  # noqa: E402


class Data(paddle.io.Dataset):
    def __init__(self, item, size=8):
        self.item, self.size = item, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.item(index)


class Endless(paddle.io.IterableDataset):
    def __iter__(self):
        return stream(10**9)()


def test_unedited_transforms_give_the_same_bytes_at_every_worker_count():
    T = paddle.vision.transforms
    image = np.random.RandomState(0).randint(0, 255, (16, 16, 3), "u1")
    augment = T.Compose(
        [T.RandomResizedCrop(8), T.ColorJitter(0.4, 0.4), T.ToTensor(), T.RandomErasing(1.0, value="random")]
    )
    data, before = Data(lambda index: (augment(image), index)), global_state()
    loaders = [DataLoader(data, batch_size=1, shuffle=True, num_workers=count, seed=1) for count in (0, 1, 3)]
    seen = [digests(images for _ in range(2) for images, _ in loader) for loader in loaders]
    assert seen[0] == seen[1] == seen[2] and len(set(seen[0])) == 16
    assert global_state() == before


def test_the_stock_loader_changes_with_the_worker_count():
    def read(workers):
        np.random.seed(1)
        return digests(paddle.io.DataLoader(Data(lambda _: np.random.rand(1)), num_workers=workers))

    assert read(1) != read(2)


OPERATORS = [
    lambda: paddle.rand([3]),
    lambda: paddle.randn([3]),
    lambda: paddle.normal(0.0, 1.0, [3]),
    lambda: paddle.randint(0, 10**6, [3]),
    lambda: paddle.randperm(30),
    lambda: paddle.bernoulli(paddle.full([60], 0.5)),
    lambda: paddle.multinomial(paddle.ones([50]), 9),
    lambda: paddle.poisson(paddle.full([9], 99.0)),
    lambda: paddle.ones([3]).exponential_(),
    lambda: paddle.ones([3]).uniform_(),
    lambda: paddle.ones([3]).normal_(),
    lambda: paddle.nn.functional.dropout(paddle.ones([60])),
    lambda: paddle.distribution.Beta(2.0, 2.0).sample([3]),
]


@pytest.mark.parametrize("operator", OPERATORS)
def test_paddles_generator_is_per_sample_and_the_models_is_untouched(operator):
    def read(model_seed, **options):
        paddle.seed(model_seed)
        loader = DataLoader(Data(lambda _: operator(), 3), seed=1, **options)
        return zip(
            *(digests([batch, paddle.nn.functional.dropout(paddle.ones([60]))]) for batch in loader),
            strict=True,
        )

    data, masks = read(5)
    paddle.seed(5)
    assert list(masks) == digests(paddle.nn.functional.dropout(paddle.ones([60])) for _ in range(3))
    assert data == next(read(6, num_workers=2)) and len(set(data)) == 3


def test_reseed_restores_the_models_generator():
    reader = (
        rd.Pipeline(range(3))
        .map(lambda _: paddle.rand([1]).item())
        .reader(1, reseed=[paddle.seed], fixed_epoch=0)
    )
    paddle.seed(1)
    expected = paddle.rand([1]).item()
    paddle.seed(1)
    assert list(reader) == list(reader)
    assert paddle.rand([1]).item() == expected


ROW = np.arange(2, dtype="f4")


@pytest.mark.parametrize("item", [ROW, (ROW,), (ROW, 1, "s", 2.5), {"a": ROW, "b": (ROW, ROW)}], ids=str)
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 3},
        {"batch_size": 3, "drop_last": True},
        {"batch_size": None},
        {"collate_fn": lambda rows: (ROW, 3)},
    ],
)
def test_batches_look_like_the_stock_loaders(item, options):
    ours, stock = (
        DataLoader(Data(lambda _: item), seed=1, **options),
        paddle.io.DataLoader(Data(lambda _: item), **options),
    )
    assert repr(list(ours)) == repr(list(stock)) and len(ours) == len(stock)


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"batch_size": None}, {"collate_fn": paddle.stack}])
def test_samples_may_be_tensors(options):
    data = Data(lambda index: paddle.full([2], index))
    assert ids(DataLoader(data, num_workers=1, seed=1, **options)) == list(range(8))


def test_kept_tensors_are_never_overwritten_and_never_alias_the_dataset():
    stored = np.arange(40.0)[:, None] * np.ones(9000)
    kept = [batch.reshape([-1]) for batch in DataLoader(Data(stored.__getitem__, 40), num_workers=2, seed=1)]
    assert [float(batch[-1]) for batch in kept] == list(range(40))
    next(iter(DataLoader(Data(stored.__getitem__), batch_size=None, seed=1))).add_(
        paddle.ones([1], "float64")
    )
    assert not stored[0].any()


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_an_iterable_dataset_is_read_once_and_a_break_harms_nothing(options, leftovers):
    loader, plain = (
        DataLoader(Endless(), batch_size=2, seed=1, **options),
        rd.Pipeline(Endless()).batch(2).reader(1),
    )
    for _ in range(2):
        assert digests(itertools.islice(loader, 3)) == digests(itertools.islice(plain, 3))
    loader.close()
    assert not leftovers()


class Repeated:
    """A repeated-augmentation sampler with tuple keys."""

    def __init__(self, rank):
        self.rank = rank

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 3

    def __iter__(self):
        return ([(self.epoch, int(index))] * 2 for index in np.random.permutation(3))


def test_a_users_batch_sampler_is_seeded_and_told_the_epoch():
    def epochs(rank, **options):
        data = Data(lambda key: np.array([*key, np.random.rand()]))
        loader = DataLoader(data, batch_sampler=Repeated(rank), seed=1, **options)
        assert len(loader) == 3 and loader.dataset is data and loader.batch_sampler.rank == rank
        return np.array([batch.numpy() for _ in range(2) for batch in loader]).reshape(-1, 3)

    first, other = epochs(0), epochs(1)
    assert (first == epochs(0, num_workers=2)).all()
    assert first[:, 0].tolist() == [0] * 6 + [1] * 6 and (first[:, :2] == other[:, :2]).all()
    assert len({*first[:, 2], *other[:, 2]}) == 24


def test_a_distributed_batch_sampler_resumes_from_another_ranks_state():
    def loader(rank):
        sampler = paddle.io.DistributedBatchSampler(Noisy(12), 2, num_replicas=2, rank=rank, shuffle=True)
        return DataLoader(Noisy(12), batch_sampler=sampler, seed=1)

    assert sorted(ids(loader(0)) + ids(loader(1))) == list(range(12))
    first, second = loader(0), loader(1)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert digests(second) == digests(loader(1))[1:]


def test_worker_init_fn_runs_in_each_worker_and_changes_no_draw():
    started = multiprocessing.SimpleQueue()

    def initialize(number):
        np.random.seed(number)
        started.put((number, paddle.io.get_worker_info().id))

    assert digests(DataLoader(Noisy(), num_workers=2, worker_init_fn=initialize, seed=1)) == digests(
        DataLoader(Noisy(), seed=1)
    )
    assert {started.get(), started.get()} == {(0, 0), (1, 1)}


def test_a_reader_that_batches_passes_through():
    reader = rd.Pipeline(Noisy()).batch(4).reader(1, shard=rd.Shard(1, 2))
    assert digests(DataLoader(reader, num_workers=2)) == digests(reader.epoch(0))


def test_static_mode_feeds_an_executor():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program()):
            x = paddle.static.data("x", [-1, 3], "float64")
            loader = DataLoader(Noisy(4), [x], return_list=False, batch_size=2, seed=1)
            doubled, executor = x * 2, paddle.static.Executor()
            assert ids(executor.run(feed=feed, fetch_list=[doubled])[0] for feed in loader) == [0, 2, 4, 6]
    finally:
        paddle.disable_static()


def test_model_fit_takes_it_and_repeats():
    def fit(workers):
        paddle.seed(0)
        net = paddle.nn.Sequential(paddle.nn.Linear(3, 8), paddle.nn.Dropout(), paddle.nn.Linear(8, 1))
        model = paddle.Model(net)
        model.prepare(paddle.optimizer.SGD(0.1, net.parameters()), paddle.nn.MSELoss())
        data = Data(lambda _: (np.random.rand(3).astype("f4"), paddle.rand([1])))
        loader = DataLoader(data, batch_size=4, shuffle=True, num_workers=workers, seed=1)
        model.fit(loader, epochs=2, verbose=0)
        assert loader.state_dict()["epoch"] == 2
        return digests(net.parameters())

    assert fit(0) == fit(2)


def test_what_cannot_be_honoured_is_refused_or_warns():
    with pytest.raises(rd.UsageError, match="batch_sampler"):
        DataLoader(Noisy(), batch_sampler=[[0]], shuffle=True, seed=1)
    with pytest.raises(rd.UsageError, match="buffer="):
        DataLoader(Endless(), shuffle=True, seed=1)
    with pytest.warns(rd.ReproducibilityWarning, match="bfloat16"):
        list(DataLoader([np.ones(1, "u2")], seed=1))
