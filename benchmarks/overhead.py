"""What scopes, importing and resuming cost, each beside its yardstick in the same run."""

import contextvars
import functools
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import reprodata as rd
from reprodata.scope import held
from reprodata.scope.context import Scope, StageContext, current
from reprodata.seed import TWISTER_WORDS, Entropy

LARGE = 3**161  # a seed of 256 bits


class InScope(NamedTuple):
    """A function that is timed inside one scope of `stage`."""

    function: Callable[[], object]
    stage: StageContext


def microseconds(functions, number):
    """The least CPU time of each function. They take turns, so that a slow moment of the machine hits them all."""

    def once(function):
        context = contextvars.Context()
        if isinstance(function, InScope):
            context.run(current.set, Scope(b"", None, function.stage))
            function = function.function
        return context.run(timeit.timeit, function, timer=time.process_time, number=number) / number * 1e6

    rounds = [[once(function) for function in functions] for _ in range(200)]
    return [min(times) for times in zip(*rounds, strict=True)]


class Kind(NamedTuple):
    """One way to draw."""

    draw: Callable[[], object]
    stock: Callable[[], object]  # the same draw from a generator that no scope has touched
    seeding: Callable[
        [], object
    ]  # numpy's or Python's own share in starting the stream: the floor, with `stock`


def kinds():
    bits, python, legacy = np.random.PCG64(0), random.Random(0), np.random.RandomState(0)
    stock, ours, ours_python = np.random.Generator(bits), np.random.default_rng(1), random.Random(1)
    fill = functools.partial(np.random.SFC64(0).random_raw, TWISTER_WORDS // 2)
    set_state, entropy = functools.partial(setattr, bits, "state", bits.state), Entropy(bytes(70))
    return {
        "np.random": Kind(np.random.random, legacy.random, fill),
        "random": Kind(random.random, python.random, lambda: python.seed(LARGE)),
        "a held Generator": Kind(lambda: ours.random(), stock.random, set_state),
        "a held random.Random": Kind(lambda: ours_python.random(), python.random, lambda: python.seed(LARGE)),
        "rng": Kind(
            lambda: rd.current_rng().random(),
            stock.random,
            lambda: np.random.Generator(np.random.PCG64DXSM(entropy)),
        ),
        "default_rng()": Kind(
            lambda: np.random.default_rng().random(),
            lambda: np.random.default_rng(LARGE >> 128).random(),
            lambda: None,
        ),
    }


def first_draw(draw, stage):
    """Enter a new scope, as a source does for each sample, and draw once."""
    prefix, indices = bytes(70), itertools.count()

    def sample():
        current.set(Scope(prefix, next(indices), stage))
        draw()

    return sample


def draws():
    cases = {}
    for name, kind in kinds().items():
        stage = StageContext(0, *held.adopt(kind.draw)) if "held" in name else StageContext(0)
        outside = kind.stock if name == "rng" else kind.draw
        cases[name] = (
            first_draw(kind.draw, stage),
            InScope(kind.draw, stage),
            outside,
            kind.stock,
            kind.seeding,
        )
    costs = np.reshape(
        microseconds([each for case in cases.values() for each in case], 300), (len(cases), -1)
    )
    print(f"{'µs':22} {'first':>6} {'floor':>6} {'later':>6} {'outside':>7} {'stock':>6}")
    for name, (first, later, outside, stock, seeding) in zip(cases, costs, strict=True):
        print(f"{name:22} {first:6.2f} {seeding + stock:6.2f} {later:6.2f} {outside:7.2f} {stock:6.2f}")


def import_seconds():
    best = {"numpy": 9.0, "reprodata": 9.0, "reprodata; reprodata.Pipeline": 9.0}
    with tempfile.TemporaryDirectory() as cache:  # both are compiled, as after pip install
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        for _, name in itertools.product(range(15), best):
            code = f"import time; t = time.process_time(); import {name}; print(time.process_time() - t)"
            best[name] = min(
                best[name], float(subprocess.check_output([sys.executable, "-c", code], env=environment))
            )
    return best.values()


def resume(step):
    pipeline = rd.Pipeline(range(10**12)).shuffle().map(lambda value: value + np.random.rand()).batch(32)
    state = pipeline.reader(0).state_dict() | {"position": step}

    def first_batch():
        reader = pipeline.reader(0)
        reader.load_state_dict(state)
        next(iter(reader))

    return first_batch


def main():
    seed, stock = rd.Seed(0), np.random.RandomState(0)  # no scope ever touches this one

    def in_block():
        with rd.scope(seed):
            np.random.random()

    in_block()  # from here on the global generators follow scopes
    draws()
    cases = {
        "np.random.seed(5), the yardstick": lambda: stock.seed(5),
        "seed.child(i).generator()": lambda: seed.child(5).generator(),
        "with rd.scope(seed) and one global draw": in_block,
    }
    costs = microseconds(cases.values(), 2000)
    for what, cost in zip(cases, costs, strict=True):
        print(f"{what:40} {cost:6.2f} µs, {cost / costs[0]:.2f}x the yardstick")
    numpy, ours, used = import_seconds()
    print(f"import reprodata {ours * 1e3:.0f} ms, import numpy {numpy * 1e3:.0f} ms: {ours / numpy:.2f}x")
    print(f"import reprodata and load Pipeline {used * 1e3:.0f} ms: {used / numpy:.2f}x")
    near, far = microseconds([resume(1), resume(10**9)], 5)
    print(f"resume at step 10^9 {far:.0f} µs, at step 1 {near:.0f} µs: {far / near:.2f}x")


if __name__ == "__main__":
    main()
