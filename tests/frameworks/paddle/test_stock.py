"""The same programs on Paddle's loaders and on ours. Whatever differs has its own test, and a row in docs/paddle.md."""

import collections
import contextlib
import doctest
import functools
import importlib
import inspect
import traceback

import numpy as np
import pytest

import reprodata as rd
from tests.support import framework

paddle = framework("paddle")
import reprodata.paddle  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*(deprecated|Please NOTE)")
io, Stock = paddle.io, paddle.io.DataLoader
Ours = functools.partial(reprodata.paddle.DataLoader, seed=1)
Point = collections.namedtuple("Point", "x y")


def plain(value):
    """A value that compares by container types, dtypes, shapes and contents."""
    if isinstance(value, paddle.Tensor):
        return "tensor", str(value.dtype), list(value.shape), value.numpy().tolist(), value.stop_gradient
    if isinstance(value, np.ndarray | np.generic) or hasattr(value, "lod"):
        return type(value).__name__, np.array(value).dtype.name, np.array(value).tolist()
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
    return (type(value), [*map(plain, value)]) if isinstance(value, list | tuple) else value


def epoch(loader):
    return [plain(batch) for batch in loader]  # list() would ask a stream for its length


def vector(index):
    return np.array([index, -index], "float32")


class Table(io.Dataset):
    def __init__(self, row=lambda index: (vector(index), index), size=5):
        self.row, self.size = row, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.row(index)


class Lookup(io.Dataset):
    def __getitem__(self, key):
        return vector(len(key))


class Flow(io.IterableDataset):
    numbers = range(5)

    def __iter__(self):
        return map(vector, self.numbers)


def alike(program):
    expected = program(Stock)
    assert expected, "the stock loader gave nothing to compare with"
    assert program(Ours) == expected


ROWS = {
    "numbers": lambda n: (n, n / 2, n > 1, np.float32(n), np.array(n, "int8")),
    "text": lambda n: (vector(n), f"{n}", b"x" * n),
    "records": lambda n: collections.OrderedDict(a=Point(vector(n), n), b={"c": [n, n]}),
    "other sequences": lambda n: (range(n, n + 2), {"last": collections.deque([vector(n)])}),
    "a list, then arrays": lambda n: (vector(n) if n % 2 else [0.5, 0.5],),
    "widening": lambda n: (np.ones(1, "float64" if n else "float32"), n or 0.5),
    "empty": lambda n: (np.zeros((0, 2)), [], n),
    "tensors": lambda n: (paddle.to_tensor(vector(n), stop_gradient=False), paddle.to_tensor([n > 1])),
}


@pytest.mark.parametrize("row", ROWS)
def test_samples_are_collated_alike(row):
    alike(lambda create: epoch(create(Table(ROWS[row]), batch_size=2)))


COLLATES = {
    "as they are": lambda rows: rows,
    "views": lambda rows: (np.eye(3)[::-1, :2].T, np.broadcast_to(rows[0][0], (2, 2))),
    "containers": lambda rows: collections.UserDict(a=collections.deque([rows[0][0]]), b=range(2), c=None),
    "a tensor with a gradient": lambda rows: [paddle.to_tensor(rows[0][0], stop_gradient=False) * 2],
}


@pytest.mark.parametrize("collate", COLLATES)
def test_what_collate_fn_returns_is_converted_alike(collate):
    alike(lambda create: epoch(create(Table(), batch_size=2, collate_fn=COLLATES[collate])))


def count(rows):
    return np.array([len(rows)])


INPUTS = {
    "a dict": lambda create: create({n: vector(n) for n in range(3)}, batch_size=2),
    "a dict by name": lambda create: create({"a": vector(1), "b": vector(2)}, batch_sampler=[["b", "a"]]),
    "no __len__": lambda create: create(Lookup(), batch_sampler=[["abc", "a"], ["ab"]], num_workers=1),
    "a generator": lambda create: create(Table(), batch_sampler=([n, 0] for n in range(3))),
    "an iterator": lambda create: create(Table(), batch_sampler=iter(np.array([[4, 1], [2, 2]]))),
    "an empty batch": lambda create: create(Table(), batch_sampler=[[0], [], [1, 2]], collate_fn=count),
    "ranks": lambda create: create(Table(), batch_sampler=io.DistributedBatchSampler(Table(), 2, 2, 1, True)),
    "a stream": lambda create: create(Flow(), batch_size=2, drop_last=True),
    "chained streams": lambda create: create(io.ChainDataset([Flow(), Flow()]), batch_size=3),
    "no batches": lambda create: create(io.Subset(Table(), [3, 1]), batch_size=None),
}


@pytest.mark.parametrize("name", INPUTS)
def test_nothing_sensible_is_refused(name):
    alike(lambda create: epoch(INPUTS[name](create)))


CHANGES = {
    "collate_fn": count,
    "dataset": Table(lambda n: vector(n + 10), 9),
    "dataset.size": 3,
    "num_workers": 1,
    "batch_size": 4,
    "drop_last": True,
    "auto_collate_batch": False,
    "batch_sampler": [[4, 0], [1]],
    "batch_sampler.batch_size": 3,
    "batch_sampler.drop_last": True,
    "batch_sampler.sampler": [4, 2, 0],
}
if hasattr(io.BatchSampler([]), "_acc_steps"):  # from Paddle 3 on
    CHANGES["batch_sampler._acc_steps"] = 2


@pytest.mark.parametrize("attribute", CHANGES)
def test_a_change_after_construction_has_the_same_effect(attribute):
    def program(create):
        loader = create(Table(lambda n: (vector(n), io.get_worker_info() is None)), batch_size=2)
        first, (*path, name) = epoch(loader), attribute.split(".")
        setattr(functools.reduce(getattr, path, loader), name, CHANGES[attribute])
        return first, len(loader), epoch(loader)

    alike(program)


def test_a_streams_batches_can_be_changed_too():
    def program(create):
        loader = create(Flow(), batch_size=4)
        loader.batch_sampler.batch_size, loader.drop_last = 2, True
        return epoch(loader)

    alike(program)


def test_a_change_keeps_the_epoch_count_and_leaves_a_running_loop_alone(leftovers):
    data = Table(lambda _: np.random.rand(1))
    loader = Ours(data, batch_size=1, shuffle=True, num_workers=1, persistent_workers=True)
    loop = iter(loader)
    next(loop)
    loader.batch_sampler.batch_size = 2
    wide = Ours(data, batch_size=2, shuffle=True)
    assert epoch(wide) != epoch(loader) == epoch(wide)
    assert list(next(loop).shape) == [1, 1]
    loader.close()
    assert not leftovers()


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def answer(value):
    if type(value).__name__.endswith("Sampler"):
        return type(value), {name: answer(member) for name, member in vars(value).items()}
    return [str(place) for place in value] if isinstance(value, list) else value


@pytest.mark.parametrize("dataset", [Table(), Flow()], ids=["map", "stream"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": None, "use_buffer_reader": False, "collate_fn": count, "places": "cpu"},
        {"batch_size": 2, "drop_last": True, "num_workers": 2, "prefetch_factor": 3, "timeout": 9},
        {"num_workers": 1, "worker_init_fn": print, "use_shared_memory": False, "return_list": False},
    ],
)
def test_every_public_attribute_answers_alike(dataset, options):
    stock, ours = Stock(dataset, **options), Ours(dataset, **options)
    assert {name: answer(getattr(ours, name)) for name in public(stock)} == {
        name: answer(getattr(stock, name)) for name in public(stock)
    }


def test_every_argument_is_taken_with_its_default():
    ours, legacy = reprodata.paddle, paddle.base.reader.DataLoader
    pairs = [(Stock, ours.DataLoader), (legacy.from_generator, ours.DataLoader.from_generator)]
    pairs += [
        (getattr(paddle.reader, name), getattr(ours, name)) for name in set(ours.__all__) - {"DataLoader"}
    ]
    for pair in pairs:
        stock, taken = ([(p.name, p.default) for p in inspect.signature(f).parameters.values()] for f in pair)
        assert [each for each in taken if each in stock] == stock


def test_the_iterator_answers_alike():
    def program(create):
        loader = create(Table(), batch_sampler=[[0, 1], [2]])
        loop = loader()
        kind = paddle.io.dataloader.dataloader_iter._DataLoaderIterBase
        return isinstance(loop, kind), iter(loop) is loop, len(loop), public(loop) - {"close"}, epoch(loop)

    alike(program)


def test_the_profiler_sees_the_wait_for_a_batch():
    def program(create):
        with paddle.profiler.Profiler(timer_only=True) as profiler:
            for _ in create(Table(size=14)):
                profiler.step()
            return "reader_cost" in profiler.step_info()

    alike(program)


def test_a_worker_knows_itself_and_its_dataset():
    def open_files(number):
        info = io.get_worker_info()
        info.dataset.row = lambda n: np.array([n, number, info.id, io.get_worker_info().num_workers])
        np.random.seed(info.seed % 2**32)

    alike(lambda create: epoch(create(Table(), num_workers=2, worker_init_fn=open_files)))
    assert io.get_worker_info() is None


@pytest.mark.parametrize("workers", [1, 3])
def test_a_stream_that_worker_init_fn_splits_loses_nothing(workers):
    def split(number):
        info = io.get_worker_info()
        info.dataset.numbers = range(number, 5, info.num_workers)

    alike(lambda create: sorted(epoch(create(Flow(), num_workers=workers, worker_init_fn=split))))


@contextlib.contextmanager
def static():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            yield [paddle.static.data(name, [None, 2], "float32") for name in "ab"]
    finally:
        paddle.disable_static()


STATIC = {
    "one bare field": (vector, 1, {}),
    "lists": (lambda n: (vector(n), vector(1)), 2, {}),
    "feeds": (lambda n: ({"x": vector(n)}, "text", [vector(1)]), 2, {"return_list": False}),
    "two places": (vector, 1, {"places": ["cpu", "cpu"]}),
    "feeds of two places": (vector, 1, {"places": ["cpu", "cpu"], "return_list": False}),
}


@pytest.mark.parametrize("name", STATIC)
def test_static_mode_gives_the_same_steps(name):
    row, fields, options = STATIC[name]
    with static() as variables:
        alike(lambda create: epoch(create(Table(row), variables[:fields], batch_size=2, **options)))


def test_a_worker_runs_operators_at_once_in_static_mode():
    with static():
        eager = Ours(Table(lambda n: paddle.to_tensor(vector(n)) * 1), num_workers=1)
        assert epoch(eager) == epoch(Stock(Table(vector)))


def pairs():
    return ((vector(n), [n, 0.5]) for n in range(5))


SETTERS = {
    "samples": lambda loader: loader.set_sample_generator(pairs, 2, places="cpu"),
    "all samples": lambda loader: loader.set_sample_generator(pairs, 2, False, "cpu"),
    "lists": lambda loader: loader.set_sample_list_generator(paddle.batch(pairs, 2), "cpu"),
    "batches": lambda loader: loader.set_batch_generator(lambda: [(np.eye(2, dtype="f4"),) * 2], "cpu"),
}


@pytest.mark.parametrize("mode", [contextlib.nullcontext, static])
@pytest.mark.parametrize("setter", SETTERS)
def test_a_generator_loader_gives_and_answers_alike(setter, mode):
    with mode() as variables:
        stock = SETTERS[setter](paddle.base.reader.DataLoader.from_generator(variables, 2))
        ours = SETTERS[setter](reprodata.paddle.DataLoader.from_generator(variables, 2, seed=1))
        stock._reset = lambda: None  # it may deadlock at the end of an epoch
        assert epoch(ours()) == epoch(stock()) != []
    assert public(stock) <= public(ours) and isinstance(ours, paddle.base.reader.DataLoaderBase)
    assert (ours.iterable, type(ours.queue)) == (stock.iterable, type(stock.queue))


@pytest.mark.parametrize("size", [2, 0, -1])
def test_decorators_take_any_size(size):
    def program(module):
        return (
            epoch(module.buffered(pairs, size)()),
            epoch(module.xmap_readers(len, pairs, 2, size, True)()),
            sorted(module.multiprocess_reader([lambda: [[1], [2]]] * 2, False, size)()),
        )

    assert program(reprodata.paddle) == program(paddle.reader)


@pytest.mark.parametrize(
    ("options", "lost"),
    [
        ({"dataset": Table(str)}, 5),
        ({"dataset": Table(), "collate_fn": lambda rows: None if rows[0][1] == 3 else rows}, 2),
        ({"dataset": Table(size=4), "places": ["cpu", "cpu"]}, 2),
    ],
    ids=["no array", "None", "two places in dygraph"],
)
def test_we_keep_the_batches_that_paddle_loses(options, lost):
    assert len(epoch(Stock(**options))) + lost == len(epoch(Ours(**options))) == len(options["dataset"])


def test_we_refuse_where_paddle_drops_a_field_or_an_epoch():
    data = Table(lambda n: {"x": n, "y": n} if n else {"x": n}, 2)
    assert list(epoch(Stock(data, batch_size=2))[0]) == ["x"]
    with pytest.raises(rd.SampleError, match="keys"):
        epoch(Ours(data, batch_size=2))
    stock, ours = (create(Table(), batch_sampler=iter([[0]])) for create in (Stock, Ours))
    assert epoch(stock) == epoch(ours) != epoch(stock) == []
    with pytest.raises(rd.UsageError, match="one-shot"):
        epoch(ours)


def test_we_shuffle_without_a_batch_size_too():
    stock, ours = (epoch(create(Table(vector, 9), batch_size=None, shuffle=True)) for create in (Stock, Ours))
    assert stock == epoch(Ours(Table(vector, 9), batch_size=None)) != ours and sorted(ours) == stock


def test_autotuning_uses_up_no_epoch(monkeypatch):
    monkeypatch.setattr(paddle.io.reader, "USE_AUTOTUNE", True)
    assert Ours(Table(), batch_size=2).state_dict()["epoch"] == 0 and paddle.io.reader.USE_AUTOTUNE


@pytest.mark.parametrize(
    "inside", [lambda reader: reader, lambda reader: reprodata.paddle.buffered(reader, 1)]
)
def test_an_unseeded_decorator_advises_nothing_that_it_lacks(inside):
    with pytest.raises(rd.SampleError) as caught:
        list(reprodata.paddle.xmap_readers(abs, inside(lambda: (1 / n for n in [0])), 1, 1)())
    assert "set_epoch" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("module", ["data_loader", "decorators"])
def test_the_examples_in_docstrings_hold(module):
    outcome = doctest.testmod(
        importlib.import_module(f"reprodata.frameworks.paddle.{module}"), extraglobs={"np": np}
    )
    assert outcome.attempted and not outcome.failed
