"""Code that remembers what it has read gets one warning that names the attribute. Caches get none."""

import collections
import functools
import itertools
import random
import warnings

import numpy as np
import pytest

import reprodata as rd
from tests.data import ENGINES, Noisy

TOTAL = 0


class Data:
    """Each method is one way to write `__getitem__`."""

    shared_calls = 0

    def __init__(self, method):
        self.method, self.calls, self.hits, self.file, self.rng = method, 0, 0, None, None
        self.recent, self.cache, self.ids = (
            collections.deque(maxlen=9),
            collections.OrderedDict(),
            itertools.count(),
        )
        self.images, self.scratch, self.filled = np.ones((24, 4)), np.zeros(4), np.zeros(24, bool)
        self.large = np.ones((24, 30_000))
        self.records = [{"boxes": np.ones(4)} for _ in range(300)]
        self.bits = np.random.PCG64(0)

    def __len__(self):
        return 24

    def __getitem__(self, index):
        return getattr(self, self.method)(index)

    def counts(self, index):
        self.calls += 1
        self.scratch[:] = np.random.rand()
        return self.calls

    def counts_in_the_class(self, index):
        Data.shared_calls += 1
        return Data.shared_calls

    def counts_in_the_module(self, index):
        global TOTAL
        TOTAL += 1
        return TOTAL

    def takes_an_id(self, index):
        return next(self.ids)

    def picks_a_recent_partner(self, index):
        self.recent.append(index)
        return np.array(random.choices(self.recent, k=8))

    def writes_to_a_row(self, index):
        self.images[index] -= 0.25
        return self.images[index].copy()

    def writes_to_a_large_array(self, index):
        self.large[index] -= 0.25
        return self.large[index, 0]

    def writes_to_a_record(self, index):
        self.records[index]["boxes"] *= 2
        return self.records[index]

    def keeps_its_generator(self, index):
        self.rng = self.rng or np.random.default_rng()
        return self.rng.random()

    def advances_bits(self, index):
        return self.bits.random_raw()

    def keeps_an_augmented_sample(self, index):
        if index not in self.cache:
            self.cache[index] = np.random.rand()
        return self.cache[index]

    def caches(self, index):
        self.hits += index in self.cache
        self.cache[index] = self.cache.pop(index, index * 2)
        if len(self.cache) > 3:
            self.cache.popitem(last=False)
        return self.cache[index] + np.random.rand()

    def caches_in_an_array(self, index):
        if not self.filled[index]:
            self.images[index], self.filled[index] = index, True
        return self.images[index] + np.random.rand()

    @functools.lru_cache  # noqa: B019
    def memoizes(self, index):
        return index

    def opens_lazily(self, index):
        self.file = self.file or open(__file__, "rb", buffering=0)  # noqa: SIM115
        return self.file.name

    def uses_scratch(self, index):
        self.scratch[:] = self.params = np.random.rand(4)
        return self.scratch

    def only_keeps_count(self, index):
        self.calls += 1
        return index


IMPURE = {
    "counts": "calls",
    "counts_in_the_class": "shared_calls",
    "counts_in_the_module": "TOTAL",
    "takes_an_id": "ids",
    "picks_a_recent_partner": "recent",
    "writes_to_a_row": "images",
    "writes_to_a_large_array": "large",
    "writes_to_a_record": "records",
    "keeps_its_generator": "rng",
    "advances_bits": "bits",
    "keeps_an_augmented_sample": "cache",
}
PURE = ["caches", "caches_in_an_array", "memoizes", "opens_lazily", "uses_scratch", "only_keeps_count"]
ONE_AT_A_TIME = [{}, {"workers": 1, "backend": "thread"}, {"workers": 1}]


def warnings_of(pipeline, **engine):
    reader = pipeline.reader(0, **engine)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for _ in range(3):
            list(reader)
    return [str(each.message) for each in said if each.category is rd.ReproducibilityWarning]


@pytest.mark.parametrize("engine", ONE_AT_A_TIME)
@pytest.mark.parametrize("method", IMPURE)
def test_impure_code_gets_one_warning_that_names_the_attribute(method, engine):
    (message,) = warnings_of(rd.Pipeline(Data(method)).batch(4), **engine)
    assert f"Pipeline(Data) changes `{IMPURE[method]}` as" in message and "resume" in message


@pytest.mark.parametrize("engine", ONE_AT_A_TIME)
@pytest.mark.parametrize("method", PURE)
def test_caches_and_scratch_space_stay_quiet(method, engine):
    assert warnings_of(rd.Pipeline(Data(method)).batch(4), **engine) == []


@pytest.mark.filterwarnings("ignore::reprodata.ReproducibilityWarning")
@pytest.mark.parametrize("engine", ONE_AT_A_TIME)
@pytest.mark.parametrize(
    "method", ["counts", "takes_an_id", "writes_to_a_row", "writes_to_a_large_array", "advances_bits"]
)
def test_the_check_changes_no_data(method, engine):
    plain = Data(method)
    assert np.array_equal(
        list(rd.wrap(Data(method), seed=0, **engine)), [plain[index] for index in range(24)]
    )


@pytest.mark.parametrize("engine", ENGINES[:2])
def test_a_log_of_calls_has_each_sample_once(engine):
    calls = []
    list(rd.Pipeline(range(40)).map(calls.append).batch(2).reader(0, **engine))
    assert sorted(calls) == list(range(40))


@pytest.mark.parametrize("engine", [{}, {"workers": 2}])
def test_maps_collates_and_streams_are_checked_too(engine):
    class Schedule:
        step = 0

        def __call__(self, value):
            self.step += 1
            return value, self.step

    class Stored:
        def __init__(self):
            self.rows = np.ones((8, 2))

        def __len__(self):
            return 8

        def __getitem__(self, index):
            return self.rows[index]

    def halve(row):
        row /= 2
        return row

    def shuffling(items=list(range(20))):  # noqa: B006
        random.shuffle(items)
        yield from items

    for pipeline, expected in [
        (rd.Pipeline(lambda: range(9)).map(Schedule()), "map(Schedule) changes `step`"),
        (rd.Pipeline(range(9)).batch(2, collate=Schedule()), "batch(2) changes `step`"),
        (rd.Pipeline(Stored()).map(halve), "Pipeline(Stored) changes `rows`"),
        (rd.Pipeline(shuffling), "Pipeline(shuffling) changes `items`"),
    ]:
        (message,) = warnings_of(pipeline, **engine)
        assert expected in message


def test_a_stream_that_takes_from_an_iterator_loses_nothing_to_the_check():
    numbers, passes = iter(range(9)), []

    def next_three():
        passes.append(None)
        return itertools.islice(numbers, 3)

    reader = rd.wrap(next_three, seed=0)
    with pytest.warns(rd.ReproducibilityWarning, match="`numbers`"):
        assert [*reader, *reader, *reader] == list(range(9))


@pytest.mark.parametrize("engine", ENGINES)
def test_ranks_that_would_draw_alike_are_warned(engine, monkeypatch):
    monkeypatch.setenv("RANK", "1"), monkeypatch.setenv("WORLD_SIZE", "2")
    (message,) = warnings_of(rd.Pipeline(Noisy()).batch(4), **engine)
    assert "rank" in message and "Shard.from_env" in message
    assert warnings_of(rd.Pipeline(range(9)).shuffle(), **engine) == []
    for sign in ({"name": "train-1"}, {"shard": rd.Shard.from_env()}, {"fixed_epoch": 0}):
        assert warnings_of(rd.Pipeline(Noisy()), **engine, **sign) == []
