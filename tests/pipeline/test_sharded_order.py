import itertools
import random
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reprodata as rd
from tests.data import ENGINES, digests
from tests.shards.files import Numbers, flat

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
COUNTS = np.random.RandomState(0).randint(30, 50, 96).tolist()


def draw(sample):
    return np.array([*np.ravel(sample), np.random.rand(), random.random()])


def noisy_part(part):
    for number in range(10):
        yield part * 10 + number, np.random.rand()


def noisy():
    return rd.blocks(range(12), noisy_part, counts=10)


def draws(*readers):
    return {tuple(row) for reader in readers for batch in reader for row in batch}


@pytest.fixture
def numbers(tmp_path):
    return Numbers(COUNTS, tmp_path / "log")


def on_ranks(pipeline, ranks, **options):
    return [pipeline.reader(seed=1, shard=rd.Shard(rank, ranks, "keep"), **options) for rank in range(ranks)]


@settings(max_examples=60)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=12), *[st.integers(1, 5)] * 3)
def test_every_sample_comes_once_and_a_window_holds_whole_parts(counts, window, count, run):
    shuffled = Numbers(counts).blocks().shuffle(window=window)
    order = flat(shuffled.reader(seed=0))
    assert sorted(order) == list(range(sum(counts)))
    parts = np.repeat(range(len(counts)), counts)[order].tolist()
    first_seen = list(dict.fromkeys(parts))
    windows = [first_seen.index(part) // window for part in parts]
    assert windows == sorted(windows)

    dealt = flat(shuffled.lanes(count, run=run).reader(seed=0))
    lanes = [[each for place, each in enumerate(dealt) if place // run % count == n] for n in range(count)]
    assert list(itertools.chain(*lanes)) == order


def test_each_seed_and_epoch_has_its_own_parts_and_its_own_order_inside_a_window():
    pipeline = Numbers([50] * 8).blocks().shuffle(window=2)
    orders = [flat(pipeline.reader(seed=seed).epoch(epoch)) for seed in (0, 1) for epoch in (0, 1)]
    assert len({frozenset(order[:100]) for order in orders}) > 1
    inside = {tuple(np.array(order[start : start + 100]) % 50) for order in orders for start in (0, 100)}
    assert len(inside) == 8


@pytest.mark.filterwarnings("ignore::reprodata.ReproducibilityWarning")
def test_draws_ignore_the_window_the_lanes_the_shard_and_the_workers():
    plain = noisy().map(draw).batch(4)
    expected = draws(plain.reader(seed=1))
    assert len(expected) == 120 and not expected & draws(plain.reader(seed=1).epoch(1), plain.reader(seed=2))
    for window, count, engine in zip((1, 3, 20), (2, 5, 4), ENGINES, strict=True):
        pipeline = noisy().shuffle(window=window).lanes(count, run=4).map(draw).batch(4)
        assert draws(*on_ranks(pipeline, 2, **engine)) == expected


def test_the_bytes_ignore_the_back_end_and_a_part_that_is_kept_from_another_pass():
    pipeline = noisy().shuffle(window=12).lanes(2, run=4).map(draw).batch(4).repeat(2)
    reader = pipeline.reader(seed=1)
    expected = digests(reader)
    assert digests([reader.at(epoch=0, step=40)]) == expected[40:41]
    for engine in [*ENGINES, {"workers": 2, "start_method": "spawn"}]:
        assert digests(pipeline.reader(seed=1, **engine)) == expected


def test_a_stage_cannot_write_to_a_part_that_is_kept_and_a_reader_may_reuse_its_buffer():
    def read(_):
        buffer = np.zeros(1)
        for buffer[0] in range(3):
            yield buffer

    source = rd.blocks([0], read, counts=3)
    documents = source.map(lambda row: row.__iadd__(10)).map(lambda row: [int(row[0])] * 2)
    rows = rd.pack(documents, 1, lengths=[2] * 3)  # reads each sample twice
    assert flat(row["tokens"] for row in rows.reader(seed=0)) == [10, 10, 11, 11, 12, 12]


@pytest.mark.parametrize("engine", ENGINES)
def test_each_worker_of_each_rank_reads_only_its_share(numbers, engine):
    readers = 2 * engine.get("workers", 1)
    pipeline = numbers.blocks().shuffle(window=2).lanes(4, run=4).batch(4 * 4 // readers)
    assert sorted(flat(itertools.chain(*on_ranks(pipeline, 2, **engine)))) == list(range(sum(COUNTS)))
    assert len(numbers.opened()) <= len(COUNTS) + 3 * 2  # two lanes may meet inside a window


def test_without_lanes_every_rank_reads_everything_and_is_told(numbers):
    with pytest.warns(rd.ReproducibilityWarning, match=r"lanes\(3, run=batch_size\)"):
        flat(itertools.chain(*on_ranks(numbers.blocks().shuffle(window=2).batch(4), 3)))
    assert len(numbers.opened()) > 2.9 * len(COUNTS)


@pytest.mark.parametrize(
    ("finish", "workers", "fix"),
    [
        (lambda data: data.lanes(3, run=4).batch(4), 0, r"lanes\(2, run=4\)"),
        (lambda data: data.lanes(2, run=8).batch(4), 0, r"lanes\(2, run=4\)"),
        (lambda data: data.lanes(2, run=4).batch(4), 2, r"lanes\(4, run=4\)"),
        (lambda data: data.lanes(2, run=4).filter(bool).batch(4), 0, r"Put filter\(\) before"),
        (lambda data: data.lanes(2, run=4).repeat(2).batch(4), 0, r"Put repeat\(\) after"),
    ],
)
def test_lanes_that_do_not_fit_give_the_same_data_and_name_the_fix(finish, workers, fix):
    pipeline = finish(Numbers([7] * 9).blocks().shuffle(window=2))
    whole = digests(pipeline.reader(seed=1))
    with pytest.warns(rd.ReproducibilityWarning, match=fix):
        assert digests(on_ranks(pipeline, 2, workers=workers, backend="thread")[1]) == whole[1::2]


@pytest.mark.parametrize(
    "scatter", [rd.Pipeline.shuffle, lambda data: data.shuffle(20), lambda data: data.split([0.5, 0.5])[0]]
)
def test_an_order_that_would_read_a_part_for_each_sample_warns(scatter):
    with pytest.warns(rd.ReproducibilityWarning, match="whole shard file for each sample"):
        flat(scatter(Numbers([5] * 9).blocks()).reader(seed=0))


def test_a_resume_on_fewer_ranks_gives_the_same_global_batches_and_opens_only_what_it_needs(numbers):
    samples = numbers.blocks().shuffle(window=2).lanes(8, run=4).map(draw)
    eight = on_ranks(samples.batch(4), 8)
    loops = [iter(reader) for reader in eight]
    for loop in loops:
        list(itertools.islice(loop, 105))
    state = eight[3].state_dict()
    expected = np.concatenate([next(loop) for _ in range(3) for loop in loops])
    four = on_ranks(samples.batch(8), 4)
    numbers.opened()
    for reader in four:
        reader.load_state_dict(state)
    loops = [iter(reader) for reader in four]
    assert np.array_equal(np.concatenate([next(loop) for _ in range(3) for loop in loops]), expected)
    assert len(numbers.opened()) <= 8 * 2 * 2


def test_a_worker_keeps_two_windows_for_each_lane_and_none_after_the_epoch():
    class Samples(list):
        pass

    alive = weakref.WeakValueDictionary()

    def read(part):
        samples = alive[part] = Samples(range(10))
        return samples

    reader = rd.blocks(range(200), read, counts=10).shuffle(window=3).lanes(2, run=5).batch(5).reader(seed=0)
    assert max(len(alive) for _ in reader) == 2 * 3 * 2
    assert not alive


def test_a_window_follows_parts_through_other_stages(numbers):
    train, valid = numbers.blocks().map(int).shuffle(window=2).split([0.9, 0.1], shuffle=False)
    both = flat(train.reader(seed=0)), flat(valid.reader(seed=0))
    assert both[1] != sorted(both[1]) and sorted(both[0]) + sorted(both[1]) == list(range(sum(COUNTS)))
    assert len(numbers.opened()) <= len(COUNTS) + 1

    joined = (
        rd.chain([numbers.blocks().take(100), numbers.blocks()]).filter(lambda n: n % 2).shuffle(window=2)
    )
    assert sorted(flat(joined.reader(seed=0))) == sorted([*range(1, 100, 2), *range(1, sum(COUNTS), 2)])
    assert len(numbers.opened()) <= len(COUNTS) + 4


def test_lanes_over_a_mixture_keep_each_rank_to_its_share(numbers):
    sources = [numbers.blocks().shuffle(window=2).repeat() for _ in range(2)]
    pipeline = rd.mix(sources).take(2 * sum(COUNTS)).lanes(4, run=4).batch(4)
    assert len(flat(itertools.chain(*on_ranks(pipeline, 4)))) == 2 * sum(COUNTS)
    assert len(numbers.opened()) < 1.15 * 2 * len(COUNTS)


def test_ten_billion_samples_start_at_once_at_any_step():
    data = rd.blocks(range(10**5), lambda part: range(part * 10**5, (part + 1) * 10**5), counts=10**5)
    reader = data.shuffle(window=4).lanes(1024, run=8).batch(8).reader(seed=0, shard=rd.Shard(1000, 1024))
    assert len(reader) == 1220704
    assert len(set(reader.at(epoch=3, step=10**6) // 10**5)) <= 4


@pytest.mark.parametrize(
    ("build", "fix"),
    [
        (lambda data: rd.Pipeline(range(9)).shuffle(window=2), "no shard files, use shuffle"),
        (lambda data: data.batch(2).shuffle(window=2), "before any other"),
        (lambda data: data.shuffle(window=2).split([0.5, 0.5]), "shuffle=False"),
        (lambda data: data.shuffle(4, window=2), "not both"),
        (lambda data: data.shuffle(window=0), "at least 1"),
        (lambda data: data.repeat().lanes(2), "take"),
        (lambda data: data.filter(bool).lanes(2), "before filter"),
        (lambda data: data.lanes(2, run=0), "at least 1"),
    ],
)
def test_an_order_that_cannot_be_made_names_the_fix(build, fix):
    with pytest.raises(rd.UsageError, match=fix):
        build(Numbers([5, 5]).blocks())


@pytest.mark.parametrize("engine", ENGINES)
def test_flat_map_skips_an_element_with_all_that_it_had_yielded(engine):
    def pieces(number):
        yield number
        yield 6 // number

    reader = rd.Pipeline([1, 0, 2]).flat_map(pieces, on_error="skip").reader(seed=0, **engine)
    assert list(reader) == [1, 6, 2, 3] and reader.skipped == 1
    with pytest.raises(rd.SampleError, match=r'on_error="skip" to flat_map\(\)'):
        list(rd.Pipeline([0]).flat_map(pieces).reader(seed=0, **engine))
