"""Random programs of seedings, loaders and loops agree with `python` on which loops are equal."""

import json
import random

import pytest

from tests.frameworks.paddle.scripts import script
from tests.launch.habits import pattern

START = """
import json
GENERATORS = {
    "numpy": (np.random.seed, np.random.get_state, np.random.set_state),
    "python": (random.seed, random.getstate, random.setstate),
    "paddle": (paddle.seed, paddle.get_rng_state, paddle.set_rng_state),
}

class Rows(paddle.io.Dataset):
    def __init__(self, rng):
        self.rng = rng
    def __len__(self):
        return 10
    def __getitem__(self, index):
        return np.array([index, np.random.rand(), random.random(), paddle.rand([1]).item(), self.rng.rand()])

shuffle, workers, steps = json.loads(sys.argv[1])
held, loaders, states = [], [], {}
def functions(generator):
    if generator in GENERATORS:
        return GENERATORS[generator]
    rng = held[generator % len(held)]
    return rng.seed, rng.get_state, rng.set_state
for step, generator, number in steps:
    if step == "seed":
        functions(generator)[0](number)
    elif step == "get":
        states[number] = functions(generator)[2], functions(generator)[1]()
    elif step == "set" and number in states:
        states[number][0](states[number][1])
    elif step in ("make", "share"):
        held += [np.random.RandomState(number)] if step == "make" else []
        rows = Rows(held[-1 if step == "make" else number % len(held)])
        loaders.append(paddle.io.DataLoader(rows, batch_size=5, shuffle=shuffle, num_workers=workers))
    elif step == "loop":
        rows = paddle.concat(list(loaders[number % len(loaders)])).numpy()
        show(rows[:, 0], *rows[rows[:, 0].argsort()].T[1:])
"""


def program(seed):
    rng = random.Random(seed)
    kinds = rng.choices(["seed", "get", "set", "make", "share", "loop"], [6, 2, 3, 1, 1, 6], k=60)
    steps = [
        (kind, rng.choice(["numpy", "numpy", "python", "paddle", 0, 1]), rng.randrange(3)) for kind in kinds
    ]
    return [("make", None, 0), *steps]


@pytest.mark.parametrize("seed", range(12))
def test_each_generator_repeats_where_it_does_under_python(seed, tmp_path, paddle_run):
    name, shuffle, steps = script(tmp_path, START), seed % 2 == 1, program(seed)
    stock = paddle_run(tmp_path, name, json.dumps([shuffle, 0, steps]), bare=True).shown
    ours = paddle_run(tmp_path, name, json.dumps([shuffle, seed % 3 // 2, steps]), strict=True).shown
    patterns = [[pattern(list(column)) for column in zip(*shown, strict=True)] for shown in (stock, ours)]
    assert patterns[1] == patterns[0]
    assert any(1 < len(set(each)) < len(each) for each in patterns[0]), "nothing repeats, or everything does"
