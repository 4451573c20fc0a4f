import pickle

import cv2
import numpy as np
import pytest
from cv2 import randu

import reprodata as rd
from tests.data import ENGINES


def draw(*_):
    return float(randu(np.zeros(1), 0, 1)[0])


def seeding(index):
    cv2.setRNGSeed(index + 1)
    return draw()


def read(function, seed=1, **options):
    return list(rd.Pipeline(range(6)).map(function).reader(seed, **options))


@pytest.mark.parametrize("options", [*ENGINES, {"workers": 1, "start_method": "spawn"}])
def test_samples_repeat_on_any_workers(options):
    samples = read(draw, **options)
    assert samples == read(draw) and len({*samples, *read(draw, seed=2)}) == 12
    assert read(seeding, **options) == list(map(seeding, range(6)))


def test_the_program_is_warned_only_when_it_draws_from_a_replaced_state():
    expected = seeding(3)
    cv2.setRNGSeed(4)
    read(draw, workers=1), read(draw, workers=1, backend="thread"), read(abs)
    assert draw() == expected
    read(draw)
    assert seeding(3) == expected
    read(draw)
    with pytest.warns(rd.ReproducibilityWarning, match="cannot be saved"):
        draw()


def test_a_stream_that_seeds_once_warns_only_when_other_code_draws_in_between():
    def source():
        cv2.setRNGSeed(3)
        yield from map(draw, range(3))

    assert list(rd.wrap(source, seed=1)) == list(source())
    with pytest.warns(rd.ReproducibilityWarning, match="depend on the workers"):
        list(rd.Pipeline(source).map(draw).reader(1))


def test_its_functions_stay_what_they_were():
    read(draw)
    assert (
        cv2.randu is randu is pickle.loads(pickle.dumps(randu)) and repr(randu) == "<built-in function randu>"
    )
    assert "uniformly" in randu.__doc__
