import collections
import itertools
import logging

import numpy as np
import pytest
import scipy.stats

import reprodata as rd
from tests.data import ENGINES, Noisy, digests, ids, jitter, rows, stream

BOTH = pytest.mark.parametrize(
    "source", [lambda values: values, lambda values: lambda: iter(values)], ids=["list", "stream"]
)


def read(pipeline, seed=1, **options):
    return list(pipeline.reader(seed, **options))


@pytest.mark.parametrize("size", [0, 1, 2, 4096, 4097, 10_007])
def test_shuffle_is_a_permutation_at_any_batch_size(size):
    shuffled = rd.Pipeline(range(size)).shuffle()
    order = read(shuffled)
    assert sorted(order) == list(range(size))
    assert [each for batch in read(shuffled.batch(100)) for each in batch] == order


def test_every_order_of_a_short_sequence_is_equally_likely():
    orders = itertools.islice(rd.Pipeline(range(4)).shuffle().repeat().batch(4).reader(1), 4800)
    counts = collections.Counter(map(tuple, orders))
    assert len(counts) == 24
    assert scipy.stats.chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize("size", [5000, 10**12])
def test_neighbours_in_a_long_shuffle_are_independent(size):
    pairs = np.array(read(rd.Pipeline(range(size)).shuffle().take(2).repeat(3000).batch(2)))
    cells = np.bincount(pairs[:, 0] * 8 // size * 8 + (pairs[:, 1] - pairs[:, 0]) % size % 8, minlength=64)
    assert scipy.stats.chisquare(cells).pvalue > 0.001


def test_a_buffer_shuffles_a_stream_within_its_reach():
    order = read(rd.Pipeline(lambda: range(200)).shuffle(buffer=10))
    assert sorted(order) == list(range(200)) != order
    assert all(value < position + 10 for position, value in enumerate(order))


def test_shuffle_works_after_filter_and_flat_map():
    for pipeline in (
        rd.Pipeline(range(40)).filter(lambda x: x < 20),
        rd.Pipeline([0, 10]).flat_map(lambda x: range(x, x + 10)),
    ):
        assert sorted(read(pipeline.shuffle())) == list(range(20)) != read(pipeline.shuffle())


def test_a_samples_draws_ignore_order_batch_size_split_and_shard():
    base = rd.Pipeline(Noisy())
    expected = sorted(rows(read(base.map(jitter))))
    assert sorted(rows(read(base.shuffle().map(jitter).batch(3)))) == expected
    assert sorted(rows(row for part in base.split([0.3, 0.7]) for row in read(part.map(jitter)))) == expected
    shards = [read(base.map(jitter).batch(7), shard=rd.Shard(rank, 2, "keep")) for rank in (0, 1)]
    assert sorted(rows(shards[0] + shards[1])) == expected


def test_a_named_map_keeps_its_draws_when_another_is_added():
    def draw(_):
        return np.random.rand()

    base = rd.Pipeline(range(3))
    assert read(base.map(draw, name="a")) == read(base.map(abs).map(draw, name="a"))
    assert read(base.map(draw)) != read(base.map(abs).map(draw))


@pytest.mark.parametrize("data", [Noisy(6), stream(6)])
def test_what_comes_twice_draws_afresh(data):
    base = rd.Pipeline(data)
    twice = [
        base.repeat(2).repeat(2),
        base.flat_map(lambda x: [x, x]),
        rd.chain([base, base]),
        rd.interleave([base, base]),
    ]
    for pipeline in [*twice, rd.mix([base, base])]:
        draws = read(pipeline.map(lambda _: np.random.rand()))
        assert len(set(draws)) == len(draws) > 6
    assert all((left != right).any() for left, right in read(rd.zip([base, base])))


def test_a_map_after_batch_has_its_own_stream():
    def pair(value):
        return value, np.random.rand()

    batches = read(rd.Pipeline(range(6)).map(pair).batch(1).map(pair))
    assert len({draw for (_, inner), outer in batches for draw in (inner[0], outer)}) == 12


@BOTH
def test_stages_do_what_their_names_say(source):
    numbers, letters = rd.Pipeline(source([0, 1, 2, 3, 4])), source(["a", "b"])
    assert read(numbers.filter(lambda x: x % 2).flat_map(lambda x: [x] * x)) == [1, 3, 3, 3]
    assert read(numbers.take(2).repeat().take(5)) == [0, 1, 0, 1, 0]
    assert read(numbers.take(0).repeat()) == []
    assert read(numbers.batch(2, collate=sum)) == [1, 5, 4]
    assert [batch.tolist() for batch in read(numbers.batch(2, drop_last=True))] == [[0, 1], [2, 3]]
    assert read(rd.chain([letters, numbers])) == ["a", "b", 0, 1, 2, 3, 4]
    assert read(rd.interleave([letters, numbers, source([]), numbers.take(3)])) == [
        "a",
        0,
        0,
        "b",
        1,
        1,
        2,
        2,
        3,
        4,
    ]
    assert read(rd.zip([letters, numbers])) == [("a", 0), ("b", 1)]


@BOTH
def test_mix_keeps_its_proportions_until_a_source_runs_out(source):
    mixed = rd.mix([source(range(900)), source(range(-1, -9000, -1)), source([None])], weights=[3, 1, 0])
    values = read(mixed)
    assert [value for value in values if value >= 0] == list(range(900))
    assert sum(value < 0 for value in values[:1024]) == 256
    assert values != read(mixed, seed=2)


@pytest.mark.parametrize(
    "pipeline",
    [
        rd.Pipeline(Noisy(40)).shuffle().map(jitter),
        rd.Pipeline(Noisy(40)).shuffle().batch(3).repeat(2),
        rd.Pipeline(Noisy(40)).filter(lambda x: True).shuffle(buffer=9),
        rd.Pipeline(stream(40)).shuffle(buffer=9),
    ],
    ids=str,
)
def test_parts_of_a_split_are_disjoint_and_the_same_for_any_reader(pipeline):
    parts = pipeline.split([0.75, 0.25])
    members = [
        {frozenset(ids(part.reader(seed, str(seed)).epoch(seed))) for seed in range(3)} for part in parts
    ]
    (train,), (valid,) = members
    assert train | valid == set(range(40)) and not train & valid and len(train) > len(valid) > 0
    assert set(ids(read(pipeline.split([0.75, 0.25], seed=1)[1]))) != valid


def test_a_split_by_counts_is_exact_and_still_shuffles_each_epoch():
    train, valid = (part.reader(1) for part in rd.Pipeline(range(30)).shuffle().take(20).split([13, 7]))
    assert (len(train), len(valid)) == (13, 7)
    assert list(train) != list(train)
    assert not {*train, *train, *train} & {*valid, *valid, *valid}
    assert [read(part) for part in rd.Pipeline(range(3)).split([2, 1], shuffle=False)] == [[0, 1], [2]]


def test_batch_keeps_structure_and_widens_dtypes():
    point = collections.namedtuple("point", "x label")
    samples = [
        {"point": point(np.array([1], "i1"), "a"), "pair": [1, np.array("s")], "none": None},
        {"none": None, "point": point(np.array([0.5]), "b"), "pair": [2.5, np.array("long")]},
    ]
    (batch,) = read(rd.Pipeline(samples).batch(2))
    assert batch["point"].x.tolist() == [[1], [0.5]] and batch["point"].label == ["a", "b"]
    assert [field.tolist() for field in batch["pair"]] == [[1, 2.5], ["s", "long"]]
    assert batch["none"] == [None, None]


@pytest.mark.parametrize(
    ("first", "second"), [(np.zeros(3), np.zeros(1)), ([0] * 3, [0]), (np.zeros(3), 0), (0, np.zeros(3))]
)
def test_ragged_samples_name_the_field_and_both_shapes(first, second):
    with pytest.raises(rd.SampleError, match=r"sample 1.*\['tokens'\].*bucket") as caught:
        read(rd.Pipeline([{"tokens": first}, {"tokens": second}]).batch(2))
    assert str(np.shape(first)) in str(caught.value) and str(np.shape(second)) in str(caught.value)


def test_bucket_groups_by_length_and_pads():
    samples = [{"ids": [7] * length, "label": length, "text": "t"} for length in (1, 5, 2, 4, 3)]
    batches = read(rd.Pipeline(samples).bucket([4], 2, pad_value=-1))
    assert [batch["label"].tolist() for batch in batches] == [[1, 2], [5, 4], [3]]
    assert batches[0]["ids"].tolist() == [[7, -1], [7, 7]] and batches[0]["text"] == ["t", "t"]
    assert len(read(rd.Pipeline(samples).bucket([4], 2, drop_last=True))) == 2


@pytest.mark.parametrize("engine", ENGINES)
def test_a_reused_buffer_and_an_in_place_map_corrupt_nothing(engine):
    buffer, stored = np.zeros(1), np.arange(6.0)[:, None]

    def fill(value):
        buffer[:] = value
        return buffer

    def double(row):
        row *= 2
        return row

    shared = [rd.Pipeline(lambda: map(fill, range(6)))]
    if engine.get("backend") != "thread":  # one buffer is not thread-safe
        shared.append(rd.Pipeline(range(6)).map(fill))
    for base in shared:
        for pipeline in (base, base.batch(3), base.batch(3, collate=np.stack), base.filter(len).batch(2)):
            assert ids(read(pipeline, **engine)) == [0, 1, 2, 3, 4, 5]
    assert ids(read(rd.Pipeline(stored).map(double), **engine)) == [0, 2, 4, 6, 8, 10]
    assert ids(stored) == [0, 1, 2, 3, 4, 5]


class Odd(Exception):
    def __init__(self, what, number):
        super().__init__(f"{what} {number}")


def decode(value):
    if value in (7, 10, 11):
        raise Odd("truncated", value)
    return value


@BOTH
@pytest.mark.parametrize("engine", ENGINES)
def test_an_error_comes_after_all_earlier_batches_and_says_where(source, engine, leftovers):
    reader, seen = rd.Pipeline(source(range(20))).map(decode).batch(2).reader(1, **engine), []
    reader.set_epoch(2)
    with pytest.raises(rd.SampleError) as caught:
        seen.extend(reader)
    assert len(seen) == 3
    assert "map(decode) failed on sample 7 (epoch 2, batch 3): Odd: truncated 7" in str(caught.value)
    assert type(caught.value.__cause__) is Odd
    assert not leftovers()
    with pytest.raises(rd.SampleError, match="truncated 7"):
        reader.at(epoch=2, step=3)


@BOTH
@pytest.mark.parametrize("engine", ENGINES)
def test_a_skip_shortens_its_batch_and_moves_no_boundary(source, engine, caplog):
    skipping = rd.Pipeline(source(range(14))).map(decode, on_error="skip")
    for pipeline in (skipping, skipping.filter(lambda _: True).map(abs)):
        caplog.clear()
        reader = pipeline.batch(2).reader(1, **engine)
        with caplog.at_level(logging.WARNING):
            assert [batch.tolist() for batch in reader][3:] == [[6], [8, 9], [12, 13]]
        assert reader.skipped == len(caplog.records) == 3


@pytest.mark.parametrize("data", [Noisy(), stream()])
def test_at_gives_one_batch_again(data):
    reader = rd.Pipeline(data).map(jitter).batch(3).reader(1, shard=rd.Shard(1, 2))
    assert digests(reader.at(epoch=2, step=step) for step in range(4)) == digests(reader.epoch(2))
    assert digests(reader) == digests(reader.epoch(0))


def test_a_pipeline_prints_as_its_stages():
    pipeline = rd.mix([rd.Pipeline(Noisy()).shuffle(), stream()], [3, 1]).map(jitter).batch(4, drop_last=True)
    assert str(pipeline) == (
        "mix([Pipeline(Noisy).shuffle(), Pipeline(reader)], weights=[3, 1]).map(jitter).batch(4, drop_last=True)"
    )


def test_files_are_sorted(tmp_path):
    for name in ("b/2.txt", "a/9.txt", "b/10.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert read(rd.files(tmp_path / "**")) == [
        str(tmp_path / name) for name in ("a/9.txt", "b/10.txt", "b/2.txt")
    ]
