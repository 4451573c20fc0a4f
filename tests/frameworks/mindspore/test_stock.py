"""The same programs on MindSpore's GeneratorDataset and on ours. docs/mindspore.md lists where they may differ."""

import copy
import functools
import io
import itertools

import numpy as np
import pytest
from PIL import Image

import reprodata as rd
from tests.frameworks.mindspore.compare import changed, column, differing_attributes, ds, ms, plain

from reprodata.mindspore import GeneratorDataset  # isort: skip

transforms, vision = ds.transforms, ds.vision
ours = functools.partial(GeneratorDataset, seed=0)
A = np.array  # under numpy 2, MindSpore takes nothing else in a row


class Lookup:
    def __init__(self, row, size):
        self.row, self.size = row, size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.row(index)


def table(make, row=A, size=6, names="n", **options):
    in_order = {} if options.keys() & {"sampler", "batch_sampler"} else {"shuffle": False}
    return make(Lookup(row, size), list(names), **in_order | options)


def wide(make, names="abcde"):
    return table(make, lambda n: tuple(A(n + 10 * place) for place in range(len(names))), 2, names)


def ragged(make, dtype="i4"):
    return table(make, lambda n: (np.ones((5 * n) % 7 + 1, dtype), A(n)), 7, "xn")


def counting():
    return (A(n) for n in range(5))


def over(top, beneath):
    return changed(top, "add_child", beneath)


def epochs(dataset, count=3):
    iterator = dataset.create_tuple_iterator(num_epochs=count, output_numpy=True)
    return [list(iterator) for _ in range(count)]


def schema(*columns):
    described = ds.Schema()
    for each in columns:
        described.add_column(*each)
    return described


class EveryOther(ds.Sampler):
    def __iter__(self):
        return iter(range(self.dataset_size - 1, -1, -2))


class Sliding(ds.Sampler):
    start = 0

    def __iter__(self):
        return iter(range(self.start, self.start + 2))

    def reset(self):
        self.start += 1


class Grouped(ds.Sampler):
    def __iter__(self):
        return iter([[4, 2], [0]])


def record(n):
    return {"number": int(n), "list": [1.5, float(n)], "text": "ab"[: n + 1], "array": np.ones(2, "f2")}


SOURCES = {
    "a dict of rows": lambda make: make({1: (A(5),), 0: (A(7),)}, "n", shuffle=False),
    "indices are numpy's": lambda make: table(make, lambda n: np.ones(1, "f4") * n.item() * n),
    "rows are generators": lambda make: table(make, lambda n: (A(n + step) for step in (1, 2)), names="ab"),
    "rows are views": lambda make: make(
        lambda: ({"p": n, "q": -n[None]}.values() for n in counting()), ["a", "b"]
    ),
    "a generator that is counted first": lambda make: [
        len(data := make(counting(), "n")),
        data.output_shapes(),
        data,
    ],
    "strings as tensors": lambda make: list(
        table(make, lambda n: (A("text"), A(b"bytes")), 2, "ab").batch(2)
    ),
    "dict columns": lambda make: list(table(make, record, 2)),
    "batches of dict columns": lambda make: list(table(make, record, 2).batch(2)),
    "column_types": lambda make: table(
        make, lambda n: (A("s"), A(n > 2)), names="ab", column_types=[ms.string, ms.bool_]
    ),
    "schema": lambda make: make(
        [(A([1], "i4"), A("s"))], schema=schema(("z", ms.int32, [1]), ("b", ms.string))
    ),
    "indexing": lambda make: [table(make, sampler=[4, 1])[np.int64(1)], wide(make)[1]],
}
SAMPLERS = {
    "a list and a count": lambda make: table(make, sampler=[5, 5, 1], num_samples=2),
    "a range": lambda make: table(make, sampler=range(1, 4)),
    "own": lambda make: table(make, sampler=EveryOther(2)),
    "own, with reset()": lambda make: epochs(table(make, sampler=Sliding())),
    "own, with reset() and repeat": lambda make: epochs(table(make, sampler=Sliding()).repeat(2), 2),
    "batch_sampler": lambda make: table(make, batch_sampler=Grouped()),
    "subset over own": lambda make: table(make, sampler=over(ds.SubsetSampler([2, 0]), EveryOther())),
    "own over sequential": lambda make: column(
        table(make, sampler=over(EveryOther(), ds.SequentialSampler(1, 3)))
    ),
    "random over subset": lambda make: sorted(
        column(table(make, sampler=over(ds.RandomSampler(), ds.SubsetSampler([5, 2]))))
    ),
    "offset": lambda make: [
        table(make, size=7, sampler=ds.DistributedSampler(3, shard, False, offset=offset))
        for shard, offset in itertools.product(range(3), (0, 2, 3))
    ],
    "added": lambda make: changed(
        table(make, num_shards=2, shard_id=1), "add_sampler", ds.SubsetSampler([2, 0])
    ),
    "added, then replaced": lambda make: changed(
        changed(table(make, sampler=[5, 3, 1]), "add_sampler", ds.SubsetSampler([0])),
        "use_sampler",
        ds.SubsetSampler([1, 2]),
    ),
}


def later(change):
    def case(make):
        source = table(make, sampler=ds.SequentialSampler(0, 5))
        mapped = source.map(lambda n: n + 1)
        batched = mapped.batch(2)
        before = column(batched)
        change(source, mapped, batched)
        return before, column(batched)

    return case


CHANGES = {
    "batch_size": later(lambda source, mapped, batched: changed(batched, batch_size=3, drop_remainder=True)),
    "operations": later(lambda source, mapped, batched: mapped.operations.append(lambda n: -n)),
    "use_sampler": later(lambda source, mapped, batched: source.use_sampler(ds.SubsetSampler([3, 1, 0]))),
    "a sampler's count": later(lambda source, mapped, batched: changed(source.sampler, num_samples=3)),
    "the source": later(
        lambda source, mapped, batched: changed(source, source=Lookup(lambda n: A(9 * n), 6))
    ),
    "set_init_step": lambda make: list(
        changed(table(make), "set_init_step", 8).map(abs).create_tuple_iterator(num_epochs=2)
    ),
    "dataset_size": lambda make: len(changed(table(make), dataset_size=4)),
    "input_indexs": lambda make: changed(wide(make), input_indexs=(1, 0)).take(1).input_indexs,
    "a copy's sampler": lambda make: [
        changed(copy.deepcopy(data := table(make)), "use_sampler", ds.SubsetSampler([1])),
        data,
    ],
}


def picture(make, *operations, **options):
    file = io.BytesIO()
    Image.fromarray(np.random.RandomState(0).randint(0, 255, (9, 7, 3), "u1")).save(file, "png")
    return table(make, lambda n: np.frombuffer(file.getvalue(), "u1"), 1).map(list(operations), **options)


def cubic():
    return vision.Resize(4, vision.Inter.BICUBIC)


TRANSFORMS = {
    "after PIL, PIL's": lambda make: picture(make, vision.Decode(True), cubic(), vision.ToTensor()),
    "after a function, C++": lambda make: picture(make, vision.Decode(), Image.fromarray, cubic()),
    "after a function in a process, PIL's": lambda make: picture(
        make, vision.Decode(), Image.fromarray, cubic(), python_multiprocessing=True, num_parallel_workers=1
    ),
    "after ToNumpy, C++": lambda make: picture(make, vision.Decode(True), vision.ToNumpy(), cubic()),
    "in a Compose": lambda make: picture(
        make,
        vision.Decode(),
        transforms.Compose([vision.ToPIL(), cubic(), vision.ToTensor()]),
        vision.Normalize([0.3] * 3, [0.7] * 3, False),
    ),
    "in a RandomApply": lambda make: picture(
        make, vision.Decode(True), transforms.RandomApply([cubic()], 1.0)
    ),
    "a function gets PIL's image": lambda make: picture(
        make, vision.Decode(True), lambda image: A(image.size)
    ),
    "on a plain number": lambda make: table(make).map([lambda n: int(n), transforms.TypeCast(ms.float16)]),
}


def two_for_one(values, info):
    return values, [value + info.get_batch_num() for value in values]


def split_columns(data):
    return data.batch(2, per_batch_map=two_for_one, input_columns=["b"], output_columns=["p", "q"])


def buckets(make, *args, **options):
    return ragged(make).bucket_batch_by_length(["x"], [3, 8], [2, 3, 1], *args, **options)


BATCHES = {
    "the order of columns after per_batch_map": lambda make: [
        split_columns(data)
        for data in (
            wide(make),
            wide(make).map(abs, "c"),
            wide(make).rename("a", "z"),
            wide(make, "ba").zip(wide(make, "cde")),
        )
    ],
    "a function as batch_size": lambda make: [
        table(make, size=8).batch(lambda info: info.get_batch_num() + 1, drop) for drop in (False, True)
    ],
    "a function as batch_size, by epoch": lambda make: epochs(
        table(make).batch(lambda info: info.get_epoch_num() + 2).repeat(2)
    ),
    "padding by a function's sizes": lambda make: ragged(make).padded_batch(lambda info: 3, pad_info={}),
    "padding of each dtype": lambda make: [
        ragged(make, dtype).padded_batch(3, pad_info={"x": ([4], fill)})
        for dtype, fill in (
            ("U1", "<pad>"),
            ("S1", b"<pad>"),
            ("u1", -1),
            ("i1", 300),
            ("i8", -1.7),
            ("?", 2),
            ("f2", 0.1),
        )
    ],
    "padding of strings with nothing": lambda make: ragged(make, "U1").padded_batch(2, pad_info={}),
    "buckets": buckets,
    "buckets by a function": lambda make: buckets(make, lambda x: 9 - len(x), drop_remainder=True),
    "buckets to their boundaries": lambda make: buckets(make, None, {"x": ([None], -1)}, True),
    "buckets by the first column, whichever is named": lambda make: (
        ragged(make).map(lambda n: n[None], "n").bucket_batch_by_length(["n"], [3], [2, 2])
    ),
}


def three(make, then=lambda data: data):
    first, *others = (then(table(make, lambda n, size=size: A(10 * size + n), size)) for size in (5, 1, 4))
    return first.concat(others)


def shards_of(build):
    return [changed(build(), "use_sampler", ds.DistributedSampler(3, shard, False)) for shard in range(3)]


OPERATORS = {
    "concat": lambda make: (three(make).batch(4) + table(make).batch(2).repeat(2)).skip(1),
    "concat, sharded": lambda make: (
        shards_of(lambda: three(make)) + shards_of(lambda: three(make, lambda data: data.map(abs)))
    ),
    "concat of shuffled sources, sharded": lambda make: shards_of(
        lambda: table(make, shuffle=True) + table(make, shuffle=True)
    ),
    "concat with a stock dataset, sharded": lambda make: shards_of(
        lambda: table(make, size=4) + table(ds.GeneratorDataset)
    ),
    "concat, mingled": lambda make: sorted(
        column(changed(three(make), "use_sampler", ds.RandomSampler())), key=lambda n: n // 10
    ),
    "zip": lambda make: [
        ds.zip((wide(make), table(make).batch(2))),
        table(make).zip((wide(make), wide(make, "x"))),
    ],
    "flat_map": lambda make: table(make, size=3).flat_map(lambda n: table(make, size=int(n) + 1)),
    "a filter that writes": lambda make: ragged(make).filter(lambda x: x.fill(0) or len(x) > 2, "x"),
    "split": lambda make: [
        table(make, size=size).split(shares, False)
        for size, shares in ((10, [0.35, 0.35, 0.3]), (11, [0.7, 0.15, 0.15]), (9, [0.5, 0.5]), (6, [4, 2]))
    ],
    "split of a concat": lambda make: three(make).map(abs).split([0.45, 0.55], False),
    "a sampler on a part": lambda make: changed(
        table(make).split([2, 4], False)[1], "use_sampler", ds.SubsetSampler([3, 0])
    ),
    "iterators' private steps": lambda make: [
        iterator._get_next()
        for iterator in (
            table(make, size=1).create_tuple_iterator(),
            table(make, size=1).create_dict_iterator(),
        )
        for _ in range(3)
    ],
}
CASES = SOURCES | SAMPLERS | CHANGES | TRANSFORMS | BATCHES | OPERATORS


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_program_gets_what_stock_gives_it(case):
    assert plain(case(ours)) == plain(case(ds.GeneratorDataset))


OBJECTS = {
    "source": lambda make: wide(make),
    "source with options": lambda make: table(
        make,
        num_shards=2,
        shard_id=1,
        shuffle=True,
        num_parallel_workers=2,
        column_types=[ms.int64],
        max_rowsize=4,
    ),
    "source with a list": lambda make: table(make, sampler=[1, 0]),
    "source with a batch_sampler": lambda make: table(make, batch_sampler=[[1, 0]]),
    "part": lambda make: table(make).split([4, 2], False)[0],
    "map": lambda make: table(make).map(abs, "n", "m"),
    "filter": lambda make: table(make).filter(lambda n: n > 1),
    "batch": lambda make: table(make).batch(4, True),
    "padded_batch": lambda make: ragged(make).padded_batch(2, pad_info={}),
    "buckets": buckets,
    "shuffle": lambda make: table(make).shuffle(3),
    "repeat": lambda make: table(make).repeat(2),
    "take and skip": lambda make: table(make).take(3).skip(1),
    "project": lambda make: wide(make).project("c"),
    "rename": lambda make: wide(make).rename("c", "z"),
    "concat": three,
    "zip": lambda make: ds.zip((wide(make), table(make))),
    "tuple iterator": lambda make: iter(table(make)),
    "dict iterator": lambda make: table(make).create_dict_iterator(),
}


@pytest.mark.parametrize("build", OBJECTS.values(), ids=OBJECTS)
def test_every_public_attribute_answers_as_stocks_does(build):
    mine, stock = build(ours), build(ds.GeneratorDataset)
    assert isinstance(mine, type(stock))
    assert differing_attributes(mine, stock).keys() <= {"ir_tree"}  # an iterator of ours runs no C++ tree


def test_a_schema_may_be_a_file_and_its_types_are_checked(tmp_path):
    (tmp_path / "schema.json").write_text(schema(("n", ms.int32)).to_json())
    assert column(ours([A(3, "i4")], schema=str(tmp_path / "schema.json"))) == [3]
    with pytest.raises(rd.SampleError, match="int64, not int32"):
        column(ours([A(3)], schema=str(tmp_path / "schema.json")))


def test_where_stock_loses_rows_or_digits_we_do_not():
    def facts(make):
        return (
            len(column(table(make, sampler=ds.RandomSampler(True, 9)))),
            len(set(column(table(make, size=40, shuffle=True, num_samples=40)))) == 40,
            len(table(make, sampler=ds.SequentialSampler(4, 5))),
            column(ragged(make, "i8").padded_batch(1, pad_info={"x": ([2], 2**40 + 1)}))[0][0][1] - 2**40,
            column(table(make, size=1, sampler=ds.DistributedSampler(2, 1, False, offset=0))),
        )

    assert facts(ours) == (9, True, 2, 1, [])
    assert facts(ds.GeneratorDataset) == (6, False, 1, 0, [0])


def test_a_generator_object_is_replayed_with_one_warning_and_a_look_changes_no_draw():
    def noise():
        return (np.random.rand(1) for _ in range(4))

    looked_at = ours(noise(), "n")
    assert looked_at.output_shapes() == [[1]]
    assert column(looked_at) == (first := column(ours(noise, "n")))
    with pytest.warns(rd.ReproducibilityWarning, match="Pass the function") as caught:
        assert column(looked_at) == column(looked_at) == first
    assert len(caught) == 1


def test_a_generator_object_that_is_too_large_to_keep_serves_one_epoch(monkeypatch):
    monkeypatch.setattr("reprodata.frameworks.mindspore.stages.source_nodes.RECORDED_BYTES", 300)
    data = ours(counting(), "n", fixed_epoch=0)
    assert column(data) == [0, 1, 2, 3, 4]
    with pytest.raises(rd.SampleError, match="too large to keep"):
        column(data)


def test_the_calls_of_reset_follow_the_epoch_in_any_order():
    data = table(ours, sampler=Sliding())
    assert [column(changed(data, "set_epoch", epoch)) for epoch in (3, 1, 2)] == [[3, 4], [1, 2], [2, 3]]


def test_the_older_transforms_repeat_and_vary():
    crop = pytest.importorskip("mindspore.dataset.vision.c_transforms", reason="2.7 has them").RandomCrop(2)

    def crops():
        return column(table(ours, lambda n: np.arange(100, dtype="u1").reshape(10, 10)).map(crop))

    assert crops() == crops() and len(set(map(str, crops()))) > 1
