"""Outside a scope, numpy and `random` behave as if reprodata were not there. Inside, no alias escapes."""

import copy
import importlib.util
import pickle
import random
import textwrap

import numpy as np
import pytest

import reprodata as rd
from tests.support import installed, run_python

BITS = [np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64]


def read(function, **options):
    return list(rd.Pipeline(range(3)).map(function).reader(0, **options))


def test_numpys_own_tests_pass_after_a_scope(tmp_path):
    run_python(
        """
        import sys, numpy as np, pytest, reprodata as rd
        held = [np.random.Generator(kind(0)) for kind in (np.random.PCG64, np.random.Philox, np.random.SFC64)]
        list(rd.wrap(lambda: [np.random.randn(), *(each.random() for each in held)], seed=0))
        modules = [f"numpy.random.tests.test_{name}" for name in ("randomstate", "direct", "seed_sequence")]
        options = ["-q", "-p", "no:cacheprovider", "--noconftest", "-W", "error::reprodata.ReproducibilityWarning"]
        sys.exit(pytest.main([*options, "--pyargs", *modules]))
        """,
        cwd=tmp_path,
    )


def test_pythons_own_tests_pass_after_a_scope(tmp_path):
    if not (importlib.util.find_spec("test") and importlib.util.find_spec("test.test_random")):
        pytest.skip("this Python was installed without its tests")
    run_python(
        """
        import random, unittest, reprodata as rd
        with rd.scope(0):
            random.random()
        unittest.main("test.test_random", argv=["", "MersenneTwister_TestBasicOps", "TestModule"])
        """,
        cwd=tmp_path,
    )


@pytest.mark.parametrize("kind", BITS)
@pytest.mark.parametrize("drawer", [np.random.Generator, np.random.RandomState])
def test_a_bit_generator_that_the_program_holds_stays_in_control(kind, drawer):
    bits = kind(0)
    rng, untouched, spelled = drawer(bits), drawer(kind(0)), repr(bits)
    samples = read(lambda _: rng.random())
    saved = bits.state
    assert rng.random() == untouched.random()
    bits.state = saved
    assert rng.random() == drawer(kind(0)).random()
    assert rng._bit_generator is bits and type(bits) is kind and repr(bits) == spelled
    assert pickle.dumps(rng) == pickle.dumps(untouched)
    assert read(lambda _: rng.random()) == samples


@pytest.mark.parametrize("kind", BITS[:2])
def test_the_quick_start_of_a_pcg_stream_gives_numpys_state(kind):
    def draws(bits):
        rng = np.random.Generator(bits)
        return read(lambda _: (rng.integers(9, dtype="u4"), rng.random(), rng.integers(99, dtype="u4")))

    assert draws(kind(0)) == draws(type(kind.__name__, (kind,), {})(0))  # a subclass takes the general way


def test_a_bit_generators_methods_stay_inside_the_scope():
    rng = np.random.default_rng(0)

    def sample(_):
        bits = rng.bit_generator
        return bits.advance(5).random_raw(), bits.jumped().random_raw(), rng.spawn(1)[0].random()

    assert read(sample) == read(sample, workers=2) and len(set(read(sample))) == 3
    assert rng.random() == np.random.default_rng(0).random()


def test_the_global_generators_keep_their_identity_and_their_looks():
    run_python("""
        import copy, pickle, random, numpy as np, reprodata as rd
        def looks():
            np.random.seed(1), random.seed(1)
            things = np.random.get_bit_generator(), np.random.rand, random.random, random.getrandbits, random.choice
            return [(thing, type(thing), repr(thing), pickle.dumps(thing)) for thing in things]
        before = looks()
        with rd.scope(0):
            np.random.randn(), random.random()
        assert looks() == before and copy.deepcopy(random.random) is random.random
        bits = before[0][0]
        saved, first = bits.state, np.random.rand()
        bits.state = saved
        assert np.random.rand() == first

        np.random.seed(1), np.random.rand()
        with rd.scope(0):
            np.random.randn()
        np.random.set_bit_generator(np.random.MT19937(0))
        assert np.random.Generator(bits).random() == np.random.RandomState(1).random(2)[1]
    """)


def test_a_held_python_generator_keeps_its_looks():
    rng = random.Random(1)
    before = repr(rng), pickle.dumps(rng)
    read(lambda _: rng.random())
    assert (repr(rng), pickle.dumps(rng)) == before and type(copy.copy(rng)) is random.Random


AUGMENT = """
    import itertools, numpy as np
    from random import Random, getrandbits, random

    held = Random(1).random
    bits = np.random.PCG64(1)
    first, second = np.random.Generator(bits), np.random.Generator(bits)
    calls = iter(random, None)

    def augment(_):
        return random(), getrandbits(40), held(), first.random(), second.random(), next(calls)
"""
TRAIN = """
    import gc, warnings, numpy as np, reprodata as rd
    import augment

    def main():
        from random import random
        gc.freeze()
        pipeline = rd.Pipeline(range(3)).map(augment.augment)
        expected = list(pipeline.reader(0))
        assert len(np.unique(expected)) == 18 and gc.get_freeze_count()
        for options in ({"backend": "thread"}, *({"start_method": each} for each in ("fork", "spawn", "forkserver"))):
            assert list(pipeline.reader(0, workers=1, **options)) == expected, options
        with rd.scope(5):
            assert random() == rd.Seed(5).python().random()
        assert [augment.second.random(), augment.first.random()] == np.random.default_rng(1).random(2).tolist()

    if __name__ == "__main__":
        warnings.simplefilter("error", rd.ReproducibilityWarning)
        main()
"""


def test_every_alias_is_in_scope_on_every_back_end_and_after_a_freeze(tmp_path):
    for name, code in (("augment.py", AUGMENT), ("train.py", TRAIN)):
        (tmp_path / name).write_text(textwrap.dedent(code))
    run_python(
        "import subprocess, sys; sys.exit(subprocess.call([sys.executable, 'train.py']))", cwd=tmp_path
    )


class Twins:
    def __init__(self, make):
        self.crop, self.noise = make(0), make(0)

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.crop.random(), self.noise.random(), self.noise.random()


def are_twins(samples):
    return all(crop == noise for crop, noise, _ in samples)


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_look_at_a_sample_changes_no_epoch(make):
    expected, data = list(rd.wrap(Twins(make), seed=0)), Twins(make)
    pipeline = rd.Pipeline(data)
    data[0]
    reader = pipeline.reader(0, fixed_epoch=0)
    assert list(reader) == expected and are_twins(expected)
    data[0]
    assert list(reader) == list(pipeline.reader(0, workers=1, start_method="spawn")) == expected


@pytest.mark.parametrize("make", [np.random.RandomState, random.Random])
def test_seeding_between_epochs_parts_twins_and_joins_them(make):
    reader = rd.wrap(data := Twins(make), seed=0)
    data.noise.seed(1)
    assert not are_twins(list(reader))
    data.crop.seed(2), data.noise.seed(2)
    data[0]
    assert are_twins(list(reader))


def test_numba_compiles_and_draws_as_before():
    installed("numba")
    run_python("""
        import random, numba, numpy as np, reprodata as rd
        draw, rng = numba.njit(lambda rng: rng.random()), np.random.default_rng(0)
        first = draw(rng)
        read = lambda function: list(rd.Pipeline(range(3)).map(lambda _: function(rng)).reader(0))
        assert read(draw) == read(draw.py_func)
        assert [first, draw(rng)] == np.random.default_rng(0).random(2).tolist()
        numba.njit(lambda: (np.random.seed(1), random.random(), random.getrandbits(3)))()
    """)
