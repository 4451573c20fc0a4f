"""concat, zip, buckets, a function as batch_size and the rarer samplers keep the guarantee."""

import itertools
import json

import numpy as np
import pytest

import reprodata as rd
from tests.data import Noisy, digests, ids, jitter, stream
from tests.frameworks.mindspore.compare import changed, ds

from reprodata.mindspore import GeneratorDataset  # isort: skip


def make(source=None, columns="x", seed=1, **options):
    return GeneratorDataset(source or Noisy(9), columns, seed=seed, **options)


def read(dataset):
    return list(dataset.create_tuple_iterator(num_epochs=1, output_numpy=True))


def first_column(dataset):
    return [row[0] for row in read(dataset)]


class Labelled(Noisy):
    def __getitem__(self, index):
        return super().__getitem__(index), index % 3


def random_length(x):
    return np.random.randint(1, 9)


def random_size(info):
    return np.random.randint(1, 4)


def mixup(values, info):
    return ([value * np.random.rand() for value in values],)


JOINS = {
    "concat": lambda **given: (make(**given) + make(Noisy(5), name="b")).map(jitter).batch(3),
    "concat of a stream": lambda **given: (make(stream(5)) + make(**given)).shuffle(4).repeat(2).batch(3),
    "mingled": lambda **given: changed(make(**given) + make(stream(5)), "use_sampler", ds.RandomSampler()),
    "zip": lambda **given: make(**given).zip(make(stream(8), "y")).map(jitter, "y"),
    "ds.zip": lambda **given: ds.zip((make(**given), make(None, "y"))).batch(2),
    "buckets": lambda **given: make(**given).bucket_batch_by_length(["x"], [4], [2, 1], random_length),
    "a function's sizes": lambda **given: make(**given).batch(random_size, per_batch_map=mixup),
    "PKSampler": lambda **given: make(
        Labelled(9), ["x", "label"], sampler=ds.PKSampler(2, shuffle=True), **given
    ),
    "offset": lambda **given: make(sampler=ds.DistributedSampler(2, 0, offset=1), **given),
}


@pytest.mark.parametrize("build", JOINS.values(), ids=JOINS)
def test_the_data_is_the_same_on_any_workers_and_after_a_resume(build):
    unbroken = build()
    epochs = [digests(read(unbroken)) for _ in range(3)]
    assert epochs[0] != epochs[1] and epochs[0] != digests(read(build(seed=2)))

    broken, resumed = (
        build(num_parallel_workers=2),
        build(num_parallel_workers=3, python_multiprocessing=False),
    )
    assert digests(read(broken)) == epochs[0]
    before = digests(itertools.islice(broken.create_tuple_iterator(output_numpy=True), 2))
    resumed.load_state_dict(state := json.loads(json.dumps(broken.state_dict())))
    assert resumed.state_dict() == state
    resumed.set_epoch(1)  # as a training loop would
    assert [before + digests(read(resumed)), digests(read(resumed))] == epochs[1:]
    assert digests(read(changed(resumed, "set_epoch", 1))) == epochs[1]


def test_each_dataset_gives_what_it_gives_alone_and_later_draws_differ_even_under_one_seed():
    alone = [make(), make(name="b", seed=5)]
    joint = make() + make(name="b", seed=5)
    for _ in range(2):
        assert digests(read(joint)) == digests(read(alone[0]) + read(alone[1]))
    assert len(set(digests(read(make() + make())))) == 9
    assert len(set(digests(read((make() + make()).map(jitter))))) == 18


def test_a_state_holds_each_datasets_epoch_and_any_of_them_takes_or_loads_it():
    def build():
        parts = make(), make(name="b")
        return parts, (parts[0] + parts[1]).batch(4)

    (parts, data), (new_parts, resumed) = build(), build()
    read(parts[1])
    loop = data.create_tuple_iterator(output_numpy=True)
    next(loop)
    assert parts[1].state_dict() == data.state_dict()
    new_parts[0].load_state_dict(data.state_dict())
    assert digests(read(resumed) + read(new_parts[1])) == digests(list(loop) + read(parts[1]))


def test_a_state_of_other_datasets_is_refused():
    data = make() + make(name="b")
    next(iter(data))
    for other in (make() + make(name="c"), make() + make(name="b") + make(), make()):
        with pytest.raises(rd.StateError):
            other.load_state_dict(data.state_dict())

    for build in (make, lambda: make() + make(name="b")):
        part, new_part = build(), build()
        next(iter(part))
        new_part.load_state_dict(part.state_dict())
        with pytest.raises(rd.StateError, match="the dataset that you loop over"):
            read(new_part + make())


def test_a_sharded_concat_resumes_on_another_world_size():
    def shard(rank, world):
        joint = make(Noisy(7)).map(jitter) + make(Noisy(5), name="b").map(jitter)
        return changed(joint, "use_sampler", ds.DistributedSampler(world, rank, False))

    whole, saved = digests(read(shard(0, 1))), shard(1, 2)
    list(itertools.islice(saved, 2))
    shares = [
        digests(read(changed(shard(rank, 3), "load_state_dict", saved.state_dict()))) for rank in range(3)
    ]
    assert shares == [whole[4 + rank :: 3] for rank in range(3)]


def test_the_parts_of_a_concat_never_overlap():
    train, valid = (make(range(10)) + make(range(10, 20), name="b")).split([0.8, 0.2])
    members = [sorted(map(int, first_column(part))) for part in (train, valid, train, valid)]
    assert members[:2] == members[2:] and sorted(members[0] + members[1]) == list(range(20))


def test_a_pk_sampler_gives_each_class_its_share():
    data = make(Labelled(10), ["x", "label"], sampler=ds.PKSampler(3))
    chosen = ids(first_column(data))
    assert [index % 3 for index in chosen] == [0, 0, 0, 1, 1, 1, 2, 2, 2] and len(set(chosen)) == len(
        data
    ) == 9


def test_counting_under_a_sampler_loads_no_row():
    class Unreadable(Noisy):
        def __getitem__(self, index):
            raise AssertionError

    data = make(Unreadable(9), sampler=ds.WeightedRandomSampler([1] * 9, 7)).map(jitter)
    assert len((data + make()).batch(random_size).take(2)) == 2 and len(data.batch(2)) == 4


def test_closing_one_dataset_stops_the_workers_of_the_joint_one(leftovers):
    part = make(num_parallel_workers=2)
    loop = iter(make(name="b") + part)
    next(loop)
    assert leftovers()
    part.close()
    assert not leftovers()


@pytest.mark.parametrize(
    ("build", "fix"),
    [
        (lambda: make() + make(None, "y"), "project"),
        (lambda: make().zip(make()), "rename"),
        (lambda: (make() + make()).use_sampler(ds.DistributedSampler(2, 0)), "shuffle=False"),
        (lambda: make().bucket_batch_by_length(["x"], [4, 2], [1, 1, 1]), "rise"),
        (lambda: make(sampler=ds.DistributedSampler(2, 0, offset=3)), "offset"),
        (lambda: make(num_samples=3).add_sampler(ds.PKSampler(1)), "use_sampler"),
        (lambda: make().batch(2, pad_info={}), "no argument pad_info"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_the_fix(build, fix):
    with pytest.raises(rd.UsageError, match=fix):
        build()
