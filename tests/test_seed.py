import pickle
import random

import numpy as np
import pytest

import reprodata as rd


@pytest.mark.parametrize("bad", [None, -1, True, np.True_, 1.0, "7", np.array([1, 2])])
@pytest.mark.parametrize(
    "call", [rd.Seed, rd.scope, lambda seed: rd.wrap([1], seed=seed), lambda s: rd.wrap(seed=s)]
)
def test_a_bad_seed_is_refused_at_the_call(call, bad):
    with pytest.raises(rd.UsageError, match="seed must be an integer"):
        call(bad)


def test_children_compose_and_numpy_integers_are_integers():
    seed = rd.Seed(np.uint8(7))
    assert seed.child("a", np.int64(3)) == rd.Seed(7).child("a").child(3) == rd.Seed(seed.child("a", 3))
    assert eval(repr(seed.child("a", 3)), vars(rd)) == pickle.loads(pickle.dumps(seed.child("a", 3)))
    with pytest.raises(rd.UsageError, match="ints, strings or bytes"):
        seed.child(1.5)


def test_paths_that_look_alike_give_unrelated_streams():
    seven = rd.Seed(7)
    paths = [
        (),
        (0,),
        (0, 0),
        ("0",),
        (b"0",),
        ("",),
        ("ab", "c"),
        ("a", "bc"),
        (-1,),
        (2**64 - 1,),
        (2**63,),
    ]
    seeds = [*(seven.child(*path) for path in paths), rd.Seed(8), rd.Seed(7 + 2**64), rd.Seed(0).child(7)]
    assert len({seed.integer(64) for seed in seeds}) == len(set(seeds)) == len(seeds)
    assert seven.integer(1000).bit_length() > 900


def test_a_scope_draws_its_seeds_own_streams():
    seed = rd.Seed(3).child("x")
    with rd.scope(seed):
        drawn = np.random.rand(700).tolist(), random.random(), rd.current_rng().random()
    assert drawn == (
        seed.random_state().rand(700).tolist(),
        seed.python().random(),
        seed.generator().random(),
    )


def test_generators_spawn_and_pickle():
    rng = rd.Seed(1).generator()
    assert len({child.random() for child in rng.spawn(2) + rng.spawn(2)}) == 4
    assert pickle.loads(pickle.dumps(rng)).random() == rng.random()
