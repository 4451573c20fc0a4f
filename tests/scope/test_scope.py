import contextlib
import copy
import functools
import os
import pickle
import random
import sys
import tempfile
import threading
import types
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import sklearn.utils

import reprodata as rd
from tests.data import global_state
from tests.support import run_python

MODULE_RNG = np.random.RandomState(1)


def reseeded():
    np.random.seed(None)
    random.seed()
    return np.random.rand(), random.random()


DRAWS = {
    "numpy": lambda: (np.random.rand(), np.random.randn(), np.random.permutation(9).tolist()),
    "python": lambda: (random.random(), random.gauss(0, 1), random.sample(range(99), 5)),
    "scipy": lambda: scipy.stats.norm.rvs(size=2).tolist(),
    "sklearn": lambda: sklearn.utils.shuffle(list(range(20))),
    "pandas": lambda: pd.Series(range(20)).sample(5).tolist(),
    "default_rng": lambda: (np.random.default_rng().random(), np.random.default_rng().random()),
    "RandomState": lambda: np.random.RandomState().rand(),
    "Random": lambda: random.Random().random(),
    "seed(None)": reseeded,
}


def scoped(seed, draw):
    with rd.scope(seed):
        return draw()


@contextlib.contextmanager
def racing(work):
    """Run `work` over and over on another thread, with switches as often as Python allows."""
    stop, started, interval = threading.Event(), threading.Event(), sys.getswitchinterval()

    def loop():
        while not stop.is_set():
            work()
            started.set()

    thread = threading.Thread(target=loop)
    sys.setswitchinterval(1e-6)
    thread.start()
    started.wait()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_scope_covers_every_way_to_draw(draw):
    assert draw() != draw()
    before = global_state()
    assert scoped(1, draw) == scoped(1, draw) != scoped(2, draw)
    assert global_state() == before


def test_names_bound_before_the_first_scope_are_covered_and_outside_numbers_are_stock():
    run_python("""
        import functools, random as module, threading
        import numpy as np
        from numpy.random import randn, seed as np_seed
        from random import random, getrandbits, seed, getstate, setstate, gauss
        start = threading.Thread.start
        import reprodata as rd
        assert module.random is random and threading.Thread.start is start  # importing patches nothing

        class Holder:
            draw = random
            def __init__(self): self.own = random
        def default(draw=random): return draw()
        def closure():
            from random import random
            return lambda: random()
        holder, inner, bits, table = Holder(), closure(), functools.partial(getrandbits, 60), [(random,)]
        def draws():
            state = getstate(); first = random(); setstate(state)
            assert random() == first
            return [first, bits(), default(), inner(), holder.draw(), holder.own(), table[0][0](), gauss(0, 1), randn()]
        def run(between):
            seed(5); np_seed(5)
            return [(draws(), between())[0] for _ in range(3)]
        def inside():
            with rd.scope(1):
                seen.append(draws())
                seed(9); np_seed(9)
        seen = []
        assert run(lambda: None) == run(inside)
        assert seen[0] == seen[1] == seen[2]
    """)


def test_scopes_hold_while_another_thread_draws_and_reseeds():
    def draw():
        np.random.set_state(np.random.get_state())
        return [(np.random.randn(), random.gauss(0, 1)) for _ in range(5)]

    def disturb():
        np.random.seed(1), np.random.randn(), random.seed(1), random.gauss(0, 1)
        np.random.set_state(np.random.get_state())
        outside.append(np.random.randn())

    outside, expected = [], scoped(7, draw)
    with racing(disturb), racing(lambda: scoped(8, draw)):
        assert all(scoped(7, draw) == expected for _ in range(150))
    assert set(outside) == {np.random.RandomState(1).randn(2)[1]}


def test_seeding_inside_gives_stock_values_and_stays_inside():
    before = global_state()
    with rd.scope(1):
        np.random.randn()
        np.random.seed(5), random.seed(5)
        assert (np.random.randn(), random.random()) == (
            np.random.RandomState(5).randn(),
            random.Random(5).random(),
        )
    assert global_state() == before


def test_an_inner_scope_and_an_exception_leave_the_outer_stream_alone():
    with rd.scope(1):
        first = np.random.randn()
        with pytest.raises(KeyError), rd.scope(2):
            raise KeyError(np.random.randn())
        assert [first, np.random.randn()] == rd.Seed(1).random_state().randn(2).tolist()
    with pytest.raises(rd.UsageError, match="needs a scope"):
        rd.current_rng()


def test_an_interrupt_in_the_middle_of_a_switch_loses_no_state(monkeypatch):
    scoped(0, np.random.rand)
    np.random.seed(3)
    lock = np.random.get_bit_generator().lock

    def interrupted(lock, path):
        lock.words[:9] = bytes(9)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(type(lock), "start", interrupted)
        scoped(1, np.random.rand)
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(np.random.rand).result(20) == np.random.RandomState(3).rand()


def test_one_callers_entropy_does_not_shift_anothers():
    def lazy_set_up():
        np.random.default_rng()

    assert scoped(1, lambda: (lazy_set_up(), DRAWS["default_rng"]())[1]) == scoped(1, DRAWS["default_rng"])


def test_secrets_keep_real_entropy():
    for draw in (uuid.uuid4, random.SystemRandom().random, lambda: next(tempfile._RandomNameSequence())):
        assert scoped(1, draw) != scoped(1, draw)


def test_threads_get_child_scopes_by_start_order():
    def draws(order):
        gates, results = [threading.Event(), threading.Event()], {}

        def work(number):
            gates[number].wait()
            results[number] = np.random.rand(), random.random()

        threads = [threading.Thread(target=work, args=(number,)) for number in (0, 1)]
        for thread in threads:
            thread.start()
        for number in order:
            gates[number].set()
            threads[number].join()
        return results

    results = scoped(1, lambda: draws([0, 1]))
    assert results == scoped(1, lambda: draws([1, 0])) != scoped(2, lambda: draws([0, 1]))
    assert results[0] != results[1]


def test_a_pool_that_hands_out_draws_by_timing_warns():
    both = threading.Barrier(2)
    with (
        pytest.warns(rd.ReproducibilityWarning, match="thread pool"),
        rd.scope(1),
        ThreadPoolExecutor(2) as pool,
    ):
        list(pool.map(lambda _: (both.wait(20), np.random.rand()), range(2)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forking_while_another_thread_draws_does_not_deadlock_the_child():
    code = """
        import os, signal, sys, threading
        import numpy as np
        import reprodata as rd
        if sys.argv[1] == "scoped":
            with rd.scope(1): pass
        inside = threading.Event()
        class Slow(list):
            def __setitem__(self, *_):  # shuffle calls this while it holds the lock
                inside.set(); threading.Event().wait()
        threading.Thread(target=np.random.shuffle, args=(Slow([1, 2]),), daemon=True).start()
        inside.wait()
        if not os.fork():
            signal.alarm(int(sys.argv[2])); np.random.rand(); os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(code, "bare", 1).stdout.strip() != "0"
    assert run_python(code, "scoped", 60).stdout.strip() == "0"


def test_a_later_bit_generator_is_followed_with_a_warning():
    run_python("""
        import numpy as np, pytest, reprodata as rd
        def draw():
            with rd.scope(1): return np.random.rand()
        before = draw()
        np.random.set_bit_generator(np.random.PCG64(4))
        with pytest.warns(rd.ReproducibilityWarning, match="PCG64"):
            assert draw() == draw() != before
        assert np.random.rand() == np.random.RandomState(np.random.PCG64(4)).rand()
        np.random.set_bit_generator(np.random.MT19937(4))
        assert draw() == before
    """)


KINDS = [
    np.random.RandomState,
    np.random.default_rng,
    random.Random,
    lambda s: np.random.Generator(np.random.Philox(s)),
]


class Slotted:
    __slots__ = ("rng",)

    def __init__(self, rng):
        self.rng = rng

    def __call__(self, _):
        return self.rng.random()


HOLDERS = {
    "attribute": lambda rng: (lambda holder: lambda _: holder.deep[0]["rng"].random())(
        types.SimpleNamespace(deep=[{"rng": rng}])
    ),
    "closure": lambda rng: lambda _: rng.random(),
    "default": lambda rng: lambda _, source=rng: source.random(),
    "partial": lambda rng: functools.partial(lambda source, _: source.random(), rng),
    "slots": Slotted,
    "method": lambda rng: (lambda draw: lambda _: draw())(rng.random),
}


@pytest.mark.parametrize("make", KINDS)
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_held_generators_follow_the_reader_and_go_on_outside(make, hold):
    def read(rng, **options):
        return list(rd.Pipeline(range(4)).map(hold(rng)).reader(**{"seed": 1, **options}))

    rng, untouched = make(5), make(5)
    assert rng.random() == untouched.random()
    values = read(rng)
    assert values == read(rng) == read(make(6)) != read(rng, seed=2)
    assert len(set(values)) == 4
    assert rng.random() == untouched.random()
    assert read(rng, adopt=False) == [untouched.random() for _ in range(4)]


def test_a_module_global_generator_survives_workers():
    pipeline = rd.Pipeline(range(6)).map(lambda _: MODULE_RNG.rand())
    assert len(set(pipeline.reader(1, workers=2, adopt=False, prefetch=3))) < 6
    assert list(pipeline.reader(1, workers=2)) == list(pipeline.reader(1))


def test_twins_stay_twins_and_others_are_keyed_by_path():
    def read(**generators):
        return next(iter(rd.wrap(lambda: [{name: each.rand() for name, each in generators.items()}], seed=1)))

    image, mask, other = (np.random.RandomState(seed) for seed in (1, 1, 2))
    drawn = read(image=image, mask=mask, other=other)
    assert drawn["image"] == drawn["mask"] != drawn["other"]
    assert read(other=other, extra=np.random.RandomState(3))["other"] == drawn["other"]


@pytest.mark.parametrize("make", KINDS)
def test_a_copy_of_an_adopted_generator_is_plain(make):
    rng = make(1)

    def reader():
        copies = copy.deepcopy(rng), pickle.loads(pickle.dumps(rng))
        yield copies, rng.random()

    ((copies, drawn),) = rd.wrap(reader, seed=1)
    for each in copies:
        assert each.random() == drawn
        assert type(getattr(each, "_bit_generator", each)) is type(
            getattr(make(1), "_bit_generator", make(1))
        )


def test_setting_a_held_generators_state_stays_inside_the_scope():
    rng, saved = np.random.RandomState(1), np.random.RandomState(9).get_state()
    rng.randn()  # leaves a cached normal

    def reader():
        rng.set_state(saved)
        yield rng.randn()
        rng.seed(9)
        yield rng.randn()

    assert list(rd.wrap(reader, seed=1)) == [np.random.RandomState(9).randn()] * 2
    assert rng.randn() == np.random.RandomState(1).randn(2)[1]
