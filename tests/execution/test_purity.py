"""Code that remembers what it has read gets one warning that names the attribute. Caches get none."""

import collections
import functools
import io
import itertools
import os
import random
import threading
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


class Reading:
    """A dataset whose `__getitem__` is `function(self, index)`."""

    def __init__(self, function, size=24, **attributes):
        self.function, self.size = function, size
        vars(self).update(attributes)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.function(self, index)


def test_a_dataset_that_keeps_one_file_open_at_a_time_is_read_like_any_other(tmp_path):
    def read(data, index):
        if data.number != index // 5:
            data.file.close()
            data.number, data.file = index // 5, (tmp_path / str(index // 5)).open("rb")
        data.file.seek(index % 5)
        return data.file.read(1)[0]

    for number in range(5):
        (tmp_path / str(number)).write_bytes(bytes(range(5 * number, 5 * number + 5)))
    data = Reading(read, number=None, file=io.BytesIO())
    assert np.concatenate(list(rd.Pipeline(data).batch(6).reader(0))).tolist() == list(range(24))
    data.file.close()


@pytest.mark.parametrize("source", ["file", "generator"])
def test_a_dataset_that_takes_the_next_item_of_something_is_warned_of_and_loses_none(source, tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(99)))
    with (tmp_path / "bytes").open("rb", buffering=0) as file, pytest.warns(match="changes something as"):
        take = {"file": lambda data, _: data.file.read(1)[0], "generator": lambda data, _: next(data.numbers)}
        data = Reading(take[source], file=file, numbers=(number for number in range(99)))
        assert list(rd.wrap(data, seed=0)) == list(range(24))


def test_what_the_loop_writes_during_a_check_stays():
    losses, checking, written, parent = [], threading.Event(), threading.Event(), os.getpid()

    def read(data, index):
        data.last = index, len(losses) >= 0
        if index == 2 and os.getpid() == parent:
            checking.set()
            written.wait(30)
        return index

    for index in rd.wrap(Reading(read), seed=0, workers=1, backend="thread"):
        checking.wait(30)
        losses.append(index)
        written.set()
    assert losses == list(range(24))


@pytest.mark.parametrize("workers", [0, 3])
def test_a_write_to_a_record_that_is_looked_up_by_id_is_found(workers):
    def scale(data, index):
        box = data.records[f"image {index}"]
        box += 1
        return box

    records = {f"image {index}": np.zeros(4) for index in range(400)}
    (message,) = warnings_of(rd.Pipeline(Reading(scale, 400, records=records)).batch(20), workers=workers)
    assert "Pipeline(Reading) changes something" in message


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("make", [np.random.default_rng, random.Random])
def test_a_generator_that_appears_during_an_epoch_is_reported_at_its_end(make, engine):
    def rarely(data, index):
        if index in (13, 14):
            data.rng = data.rng or make(1)
            return data.rng.random()
        return 0.0

    batches = iter(rd.Pipeline(Reading(rarely, rng=None)).batch(1).reader(0, **engine))
    assert len(list(itertools.islice(batches, 24))) == 24
    with pytest.warns(rd.ReproducibilityWarning, match="made the generator `rng` during epoch 0") as said:
        assert next(batches, None) is None
    assert sum(each.category is rd.ReproducibilityWarning for each in said) == 1


@pytest.mark.parametrize("engine", [{}, {"workers": 2}])
@pytest.mark.parametrize("make", [np.random.default_rng, lambda _: rd.current_rng()])
def test_a_generator_that_each_sample_sets_anew_is_not_reported(make, engine):
    def afresh(data, index):
        data.rng = make(index)
        return data.rng.random()

    assert warnings_of(rd.Pipeline(Reading(afresh)).batch(4), **engine) == []
