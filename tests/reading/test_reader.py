import functools
import multiprocessing
import random
import warnings

import numpy as np
import pytest

import reprodata as rd
from tests.data import ENGINES, Noisy, digests, global_state, stream
from tests.support import run_python


def test_batches_ignore_main_thread_draws():
    def read(reader, draws):
        np.random.seed(0), random.seed(0)
        return [(digests([sample]), np.random.rand(draws))[0] for sample in reader()]

    assert read(stream(), 0) != read(stream(), 1)
    assert read(rd.wrap(stream(), seed=1), 0) == read(rd.wrap(stream(), seed=1), 1)


@pytest.mark.parametrize("source", [stream(), Noisy()])
def test_seeds_names_and_epochs_differ_and_global_state_stands_still(source):
    before = global_state()
    readers = [rd.wrap(source, seed=seed, name=name) for seed, name in [(0, ""), (1, ""), (0, "a")]]
    seen = [each for reader in readers for _ in range(2) for each in digests(reader)]
    assert len(set(seen)) == len(seen)
    assert global_state() == before


def test_an_epoch_is_claimed_at_the_first_next():
    reader = rd.wrap(stream(), seed=1)
    epochs = [digests(reader.epoch(epoch)) for epoch in range(4)]
    unused = iter(reader)
    assert digests(reader()) == epochs[0]
    assert digests([next(unused)]) == epochs[1][:1]
    assert digests(reader) == epochs[2]
    reader.set_epoch(1)
    assert digests(reader) == epochs[1]
    fixed = rd.wrap(stream(), seed=1, fixed_epoch=3)
    assert digests(fixed) == digests(fixed) == epochs[3]


def test_the_loop_body_is_never_in_scope():
    def reader():
        with rd.scope(5):
            yield from (np.random.rand() for _ in range(3))

    np.random.seed(1)
    pairs = [(value, np.random.rand()) for value in rd.wrap(reader, seed=1)]
    assert pairs == list(
        zip(rd.Seed(5).random_state().rand(3), np.random.RandomState(1).rand(3), strict=True)
    )


def test_generators_are_injected_into_required_parameters_only():
    @rd.wrap(seed=1)
    def reader(rng, *, random_state):
        yield rng is rd.current_rng(), isinstance(random_state, np.random.RandomState), random_state.rand()

    assert list(reader.epoch(0)) == list(reader.epoch(0)) != list(reader.epoch(1))
    assert next(iter(reader))[:2] == (True, True)
    for function in (lambda x, rng=None: rng, functools.partial(lambda x, rng: rng, rng=None)):
        assert list(rd.Pipeline([1]).map(function).reader(1)) == [None]
    assert list(rd.Pipeline([1]).map(lambda rng, x: (x, rng is rd.current_rng())).reader(1)) == [(1, True)]
    with pytest.raises(rd.UsageError, match=r"requires path.*partial"):
        rd.wrap(lambda path, rng: [], seed=1)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_nested_reader_follows_the_outer_scope_and_keeps_its_position(engine):
    inner = rd.wrap(stream(3), seed=1, **engine)
    outer = rd.wrap(lambda: [digests(inner), digests(inner)], seed=2, **engine)
    first, second = list(outer), list(outer)
    assert len({*first[0], *first[1], *second[0]}) == 9
    assert list(outer.epoch(0)) == first
    assert digests(inner) == digests(inner.epoch(0))


def test_a_reader_in_a_plain_scope_counts_its_epochs():
    reader = rd.wrap(stream(), seed=1)
    with rd.scope(9):
        seen = digests(reader), digests(reader)
    assert seen == (digests(reader.epoch(0)), digests(reader.epoch(1)))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_one_shot_source_is_refused_a_second_epoch(engine):
    class Counter:
        left = 2

        def __iter__(self):
            return self

        def __next__(self):
            if not self.left:
                raise StopIteration
            self.left -= 1
            return self.left

    for source in ((each for each in (1, 0)), iter([1, 0]), Counter()):
        reader = rd.Pipeline(source).map(abs).reader(1, **engine)
        assert list(reader) == [1, 0]
        with pytest.raises(rd.UsageError, match="pass the function"):
            list(reader)


@pytest.mark.parametrize(
    ("call", "fix"),
    [
        (lambda: rd.wrap({1}, seed=1), "sorted"),
        (lambda: rd.wrap("*.jpg", seed=1), r"rd\.files"),
        (lambda: rd.wrap({"a": 1}, seed=1), "values"),
        (lambda: rd.wrap(5, seed=1), "reader function"),
        (lambda: rd.wrap([1], seed=1, workers=-1), "workers"),
        (lambda: rd.wrap([1], seed=1, backend="gpu"), "'thread'"),
        (lambda: rd.wrap([1], seed=1, prefetch=0), "prefetch"),
        (lambda: rd.wrap([1], seed=1, shard=(0, 2)), r"rd\.Shard"),
        (lambda: rd.wrap([1], seed=1, reseed=print), "list of functions"),
        (lambda: rd.wrap([1], seed=1, timeout=-1), "positive"),
        (lambda: rd.wrap([1], seed=1).at(epoch=0, step=1), "no batch at step 1"),
        (lambda: len(rd.wrap(stream(), seed=1)), "Only reading"),
        (lambda: iter(rd.Pipeline([1])), "reader"),
        (lambda: rd.Pipeline(stream()).shuffle(), "buffer="),
        (lambda: rd.Pipeline([1]).repeat().shuffle(), "before repeat"),
        (lambda: rd.Pipeline([1]).batch(0), "batch_size"),
        (lambda: rd.Pipeline([1]).map(abs, on_error="ignore"), "'skip'"),
        (lambda: rd.Pipeline([1, 2]).split([1, 2]), "has 2 elements"),
        (lambda: rd.Pipeline([1, 2]).split([0.5, 0.4]), "add up to 1"),
        (lambda: rd.mix([[1], [2]], [1]), "2 weights"),
        (lambda: rd.files("no/such/*.jpg"), "No file matches"),
    ],
)
def test_bad_input_names_the_fix(call, fix):
    with pytest.raises(rd.UsageError, match=fix):
        call()


def test_an_epoch_that_advances_only_in_a_fork_warns_once():
    context = multiprocessing.get_context("fork")
    reader, counts = rd.wrap([1], seed=1), context.SimpleQueue()

    def read():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            list(reader)
        counts.put(sum("forked child" in str(each.message) for each in caught))

    for _ in range(2):
        child = context.Process(target=read)
        child.start()
        child.join()
    assert [counts.get(), counts.get()] == [1, 0]


def test_importing_loads_no_framework_and_a_missing_one_names_the_extra():
    run_python("""
        import sys, pytest, reprodata
        assert not {"paddle", "mindspore", "click", "rich", "cloudpickle"} & set(sys.modules)
        for name in ("paddle", "mindspore"):
            sys.modules[name] = None
            with pytest.raises(ImportError, match=rf"reprodata\\[{name}\\]"):
                __import__(f"reprodata.{name}")
    """)


@pytest.mark.parametrize("reader", ["rd.wrap(numbers, seed=0)", "rd.Pipeline(numbers).batch(2).reader(0)"])
def test_a_loop_that_is_open_at_exit_says_nothing(reader):
    code = f"""
        import sys, reprodata as rd
        numbers = lambda: (n for n in range(99))
        next(batches := iter({reader}))
        # Some libraries keep all modules alive, and Python then clears their variables.
        sys.kept = list(sys.modules.values())
    """
    assert run_python(code).stderr == ""
