import doctest
import functools
import importlib
import itertools
import json

import numpy as np
import pytest

import reprodata as rd
from tests.data import Noisy, digests, global_state, ids, jitter, stream
from tests.support import framework, installed, run_python

ms = framework("mindspore")
ds, vision = ms.dataset, ms.dataset.vision
from reprodata.mindspore import GeneratorDataset  # noqa: E402


def make(source=None, columns="x", **options):
    return GeneratorDataset(Noisy(8) if source is None else source, columns, **{"seed": 1, **options})


def read(dataset):
    return [row[0] for row in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)]


class Iterable:
    def __iter__(self):
        return stream(8)()


@pytest.mark.parametrize("source", [Noisy(8), Iterable(), stream(8), [np.array([n, n, n]) for n in range(8)]])
def test_the_data_is_the_same_for_any_workers(source):
    def epochs(**options):
        dataset = make(source, **options)
        assert isinstance(dataset, ds.GeneratorDataset)
        return digests(read(dataset)), digests(read(dataset))

    before, expected = global_state(), epochs()
    assert expected[0] != expected[1] and expected != epochs(seed=2)
    assert (
        epochs(num_parallel_workers=3)
        == epochs(num_parallel_workers=2, python_multiprocessing=False)
        == expected
    )
    assert global_state() == before


def test_the_stock_dataset_changes_with_the_worker_count():
    def stock(workers):
        np.random.seed(1)
        return digests(
            row[1]
            for row in read(ds.GeneratorDataset(Noisy(8), "x", num_parallel_workers=workers, shuffle=False))
        )

    assert stock(1) != stock(2)


class Pairs(Noisy):
    def __getitem__(self, index):
        return super().__getitem__(index).astype("f4"), np.zeros(1, "f4")


def pair_stream():
    return map(Pairs(8).__getitem__, range(8))


class Scene:
    """A dataset, and ways to read it that say which epochs the rows came from."""

    def __init__(self, source, beside=None):
        self.base, reference = make(source, ["x", "y"]), make(source, ["x", "y"])
        self.epoch_of = {row.tobytes(): epoch for epoch in range(8) for row in read(reference)}
        self.data = self.base.batch(2).map(lambda x: x, "x")
        if beside:  # beside a stock dataset, MindSpore's own pipeline does the zip and reads ahead
            self.data = ds.zip((self.data, beside([np.zeros(1)] * 4, "z"))).project(["x", "y"])

    def epochs(self, rows):
        columns = [(row["x"] if isinstance(row, dict) else row[0]).asnumpy() for row in rows]
        return [
            epoch
            for epoch, _ in itertools.groupby(
                self.epoch_of[row.tobytes()] for rows in columns for row in rows
            )
        ]

    def loop(self, count=1, data=None):
        return [epoch for _ in range(count) for epoch in self.epochs(self.data if data is None else data)]

    def held(self, declared, used):
        iterator = self.data.create_dict_iterator(num_epochs=declared)
        return [epoch for _ in range(used) for epoch in self.epochs(iterator)]

    def probed(self):
        data = self.data
        assert (data.get_dataset_size(), data.output_shapes(), data.get_col_names()) == (
            4,
            [[2, 3], [2, 1]],
            ["x", "y"],
        )
        assert data.output_types() == [np.float32] * 2
        return []

    def helper(self):
        helper = ms.DatasetHelper(self.data, False, -1, 2)
        return self.epochs(helper) + self.epochs(helper)

    @functools.cached_property
    def model(self):
        net = ms.nn.Dense(3, 1)
        return ms.Model(net, ms.nn.MSELoss(), ms.nn.SGD(net.trainable_params(), 1e-4), metrics={"mae"})

    def train(self, epochs, valid=None, stop=None, **options):
        rows = []

        class Spy(ms.Callback):
            def on_train_step_end(self, context):
                rows.append(context.original_args().train_dataset_element)

            def on_train_epoch_end(self, context):
                if context.original_args().cur_epoch_num == stop:
                    context.request_stop()

        if valid is None:
            self.model.train(epochs, self.data, [Spy()], **options)
        else:
            self.model.fit(epochs, self.data, valid, callbacks=[Spy()], **options)
        return self.epochs(rows)


SCENES = {
    "for": (lambda s: s.loop(3), [0, 1, 2]),
    "probes": (lambda s: s.probed() + s.loop(2), [0, 1]),
    "list": (lambda s: s.epochs(list(s.data)) + s.loop(), [0, 1]),
    "held": (lambda s: s.held(5, 2) + s.held(-1, 1) + s.held(1, 0) + s.loop(), [0, 1, 2, 3]),
    "break": (lambda s: s.epochs(itertools.islice(s.data, 1)) + s.loop(), [0, 1]),
    "repeat": (lambda s: s.loop(2, s.data.repeat(2)), [0, 1, 2, 3]),
    "set_epoch": (lambda s: s.loop() + (s.base.set_epoch(5) or s.loop(2)), [0, 5, 6]),
    "helper": (lambda s: s.helper() + s.loop(), [0, 1, 2]),
    "train": (lambda s: s.train(2) + s.train(9, stop=2, dataset_sink_mode=True) + s.loop(), [0, 1, 2, 3, 4]),
    "fit": (lambda s: s.train(4, make(Pairs(2), ["x", "y"]).batch(2), initial_epoch=2), [2, 3]),
}


@pytest.mark.parametrize("beside", [None, make, ds.GeneratorDataset], ids=["alone", "zip", "stock zip"])
@pytest.mark.parametrize("source", [Pairs(8), pair_stream], ids=["sequence", "stream"])
@pytest.mark.parametrize(("use", "wanted"), SCENES.values(), ids=SCENES)
def test_epochs_advance_as_they_are_consumed(use, wanted, source, beside):
    assert use(Scene(source, beside)) == wanted


def test_set_epoch_reaches_a_held_iterator_and_set_init_step_skips():
    scene = Scene(Pairs(8))
    iterator = scene.data.create_tuple_iterator()
    next(iterator)
    scene.data.set_epoch(6)
    assert scene.epochs(iterator) == [6]
    scene.data.set_init_step(9)
    assert scene.held(4, 2) == [2, 3]


def test_rows_may_be_ragged_and_plain():
    def source():
        for size in (1, 3):
            yield np.ones(size), size, 0.5, True, "text", [1, 2], np.float32(1), {"n": size}

    dataset = make(source, list("abcdefgh"))
    rows = list(dataset)
    assert [row[0].shape for row in rows] == [(1,), (3,)] and dataset.output_shapes(estimate=True)[0] == [
        None
    ]
    assert [value.asnumpy().tolist() for value in rows[1][1:4]] == [3, 0.5, True]
    assert read(dataset.project("e"))[1] == "text" and rows[1][7]["n"].asnumpy() == 3
    with pytest.raises(rd.SampleError, match="no object column"):
        read(make([None]))


def by_id(rows):
    return {int(row[0]): row.tobytes() for row in rows}


def test_shards_splits_and_samplers_never_change_a_rows_draws():
    whole = by_id(read(make(Noisy(10))))
    shards = [read(make(Noisy(10), num_shards=3, shard_id=rank)) for rank in range(3)]
    assert [len(shard) for shard in shards] == [4, 4, 4] and by_id(itertools.chain(*shards)) == whole
    assert digests(read(make(Noisy(10), sampler=ds.DistributedSampler(3, 1)))) == digests(shards[1])
    assert len(by_id(read(make(Noisy(10), num_samples=9))).items() & whole.items()) == 9
    assert ids(read(make(shuffle=False))) == list(range(8)) != ids(read(make()))


@pytest.mark.parametrize("source", [Noisy(10), stream(10)])
@pytest.mark.parametrize(("sizes", "randomize"), [([7, 3], True), ([0.7, 0.3], True), ([7, 3], False)])
def test_parts_of_a_split_never_overlap(source, sizes, randomize):
    train, valid = make(source).split(sizes, randomize)
    assert (train.get_dataset_size(), len(valid)) == (7, 3)
    first, second = by_id(read(train)), by_id(read(valid))
    assert first | second == by_id(read(make(source)))
    assert by_id(read(train)).keys() == first.keys() and (set(second) == {7, 8, 9}) != randomize
    train.add_sampler(ds.DistributedSampler(7, 0, shuffle=False))
    assert len(read(train)) == 1


class Shuffler(ds.Sampler):
    def __iter__(self):
        return iter(np.random.permutation(self.dataset_size))


@pytest.mark.parametrize(
    ("sampler", "count", "allowed"),
    [
        (ds.SequentialSampler(2, 3), 3, {2, 3, 4}),
        (ds.RandomSampler(), 8, set(range(8))),
        (ds.RandomSampler(True, 20), 20, set(range(8))),
        (ds.SubsetRandomSampler([1, 5, 6]), 3, {1, 5, 6}),
        (ds.WeightedRandomSampler([0, 1, 3], 9), 9, {1, 2}),
        (Shuffler(5), 5, set(range(8))),
        ([3, 3, 0], 3, {0, 3}),
    ],
)
def test_samplers_repeat(sampler, count, allowed):
    dataset = make(sampler=sampler)
    assert dataset.get_dataset_size() == count
    rows = read(dataset)
    assert (
        digests(rows)
        == digests(read(make(sampler=sampler, num_parallel_workers=2)))
        != digests(read(dataset))
    )
    assert len(set(digests(rows))) == count and set(ids(rows)) <= allowed


def plain():
    return [(np.arange(1 + n % 2, dtype="f4") + n, np.array(n), np.array([n, -n])) for n in range(7)]


def per_batch(values, info):
    return ([value + info.get_batch_num() for value in values],)


CHAINS = [
    lambda d: d.map(lambda a: a * 2).skip(1).take(4),
    lambda d: d.map([lambda b, c: (c, b), lambda c, b: c * b], ["b", "c"], ["p"]),
    lambda d: d.map(lambda c: (c[0], c[1]), "c", ["u", "v"]),
    lambda d: d.map(ds.transforms.TypeCast(ms.int32), "c", "d").rename("a", "z"),
    lambda d: d.project(["c", "b"]).batch(3, True).repeat(2),
    lambda d: d.project(["c", "b"]).batch(3, per_batch_map=per_batch, input_columns=["b"]),
    lambda d: d.filter(lambda b: b % 2 == 0, "b").batch(2),
    lambda d: d.padded_batch(3, pad_info={"a": ([4], -1)}),
    lambda d: d.padded_batch(3, pad_info={}),
    lambda d: d.bucket_batch_by_length(["a"], [2], [2, 2]),
]


@pytest.mark.parametrize("chain", CHAINS)
def test_chained_operations_give_what_mindspores_own_give(chain):
    def summary(dataset):
        sizes = dataset.get_dataset_size(), dataset.get_batch_size(), dataset.get_repeat_count()
        return dataset.get_col_names(), sizes, digests(dataset.create_dict_iterator(1, output_numpy=True))

    columns = ["a", "b", "c"]
    assert summary(chain(make(plain(), columns, shuffle=False))) == summary(
        chain(ds.GeneratorDataset(plain(), columns, shuffle=False))
    )


def test_a_batch_sampler_and_collate_fn_work():
    dataset = make(batch_sampler=[[0, 1], [5]], collate_fn=lambda rows: (np.stack(rows) * 2,))
    assert [batch[:, 0].tolist() for batch in read(dataset)] == [[0, 2], [10]]


IMAGE = np.random.RandomState(0).randint(0, 255, (32, 32, 3), "u1")


def test_random_transforms_repeat_and_vary_when_chained_or_called_in_the_source():
    operations = [vision.RandomCrop(8), vision.RandomColorAdjust(0.4), lambda x: x + np.random.rand()]

    def mixup(images, info):
        return ([image * np.random.rand() for image in images],)

    def chained(workers, **options):
        return (
            make([IMAGE] * 8, **options)
            .map(operations, "x", num_parallel_workers=workers)
            .batch(1, per_batch_map=mixup)
        )

    def direct(workers):
        source = rd.Pipeline([IMAGE] * 8).map(lambda image: operations[1](operations[0](image)))
        return make(source, num_parallel_workers=workers)

    seed = ds.config.get_seed()
    for build in (chained, direct, lambda workers: chained(workers, python_multiprocessing=False)):
        seen = [digests(read(dataset) + read(dataset)) for dataset in map(build, (1, 2, 3))]
        assert seen[0] == seen[1] == seen[2] and len(set(seen[0])) == 16
    assert ds.config.get_seed() == seed


@pytest.mark.parametrize(
    "wrap", [list, ds.transforms.Compose, lambda flips: ds.transforms.RandomApply(flips, 1.0)]
)
def test_two_flips_of_one_sample_are_independent(wrap):
    flips = wrap([vision.RandomHorizontalFlip(), vision.RandomVerticalFlip()])
    assert len(set(digests(read(make([IMAGE] * 60).map(flips))))) == 4


def test_what_falls_outside_warns_once():
    outside = make().concat([make(), ds.GeneratorDataset([np.zeros(3)], "x")]).map(jitter).shuffle(4)
    with pytest.warns(rd.ReproducibilityWarning, match="stock") as caught:
        assert len(read(outside) + read(outside)) == 34
    assert len(caught) == 1


def test_a_chained_state_resumes_on_another_world_beside_a_checkpoint(tmp_path):
    def shard(rank, world, **options):
        base = make(Noisy(32), num_shards=world, shard_id=rank, **options)
        return base, base.map(jitter).batch(8 // world).project("x")

    base, data = shard(1, 2, num_parallel_workers=2)
    next(iter(data))
    assert base.state_dict() == data.state_dict()
    path = str(tmp_path / "model.ckpt")
    ms.save_checkpoint(ms.nn.Dense(1, 1), path, append_dict={"data": json.dumps(data.state_dict())})
    ranks = [shard(rank, 4) for rank in range(4)]
    for number, datasets in enumerate(ranks):
        datasets[number % 2].load_state_dict(json.loads(ms.load_checkpoint(path)["data"]))
    steps = [by_id(np.concatenate(step)) for step in zip(*(read(data) for _, data in ranks), strict=True)]
    assert steps == [by_id(batch) for batch in read(shard(0, 1)[1])[1:]]


def test_an_error_keeps_its_cause_and_a_break_leaves_nothing(leftovers):
    dataset, seen = make(range(50), shuffle=False, num_parallel_workers=2).map(lambda x: 1 // int(x - 30)), []
    next(iter(dataset))
    assert not leftovers()
    with pytest.raises(rd.SampleError, match="sample 30") as caught:
        seen.extend(iter(dataset))
    assert len(seen) == 30 and isinstance(caught.value.__cause__, ZeroDivisionError)


def test_kept_tensors_are_never_overwritten():
    dataset = make(range(40), shuffle=False, num_parallel_workers=2).map(lambda n: np.full(9000, n)).batch(2)
    assert [int(row[0].asnumpy()[1, -1]) for row in list(dataset)] == list(range(1, 40, 2))


def test_what_cannot_be_honoured_is_refused():
    for build in (
        lambda: make(stream(), shuffle=True),
        lambda: make({1}),
        lambda: make(seed=None),
        lambda: make().map(abs, "y"),
    ):
        with pytest.raises(rd.UsageError):
            build()
    once = make(rd.Pipeline(stream(2)()))
    assert len(list(once)) == 2
    with pytest.raises(rd.UsageError, match="pass the function"):
        list(once)


def test_importing_after_paddle_explains_the_clash():
    installed("paddle")
    assert (
        "Import mindspore or reprodata.mindspore first"
        in run_python("import paddle, reprodata.mindspore", check=False).stderr
    )


@pytest.mark.parametrize("name", ["base", "builtin", "chained", "dataset"])
def test_the_examples_in_docstrings_hold(name):
    module = importlib.import_module(f"reprodata.frameworks.mindspore.datasets.{name}")
    outcome = doctest.testmod(module, extraglobs={"np": np, "GeneratorDataset": GeneratorDataset})
    assert outcome.attempted and not outcome.failed
