"""What scopes, importing and resuming cost, each beside its yardstick in the same run."""

import contextvars
import itertools
import os
import subprocess
import sys
import tempfile
import timeit

import numpy as np

import reprodata as rd
from reprodata.scope.context import Scope, StageContext, current


def microseconds(functions, number):
    """The best time of each function. They take turns, so that a slow moment of the machine hits them all."""

    def once(function):
        return contextvars.Context().run(timeit.timeit, function, number=number) / number * 1e6

    rounds = [[once(function) for function in functions] for _ in range(200)]
    return [min(times) for times in zip(*rounds, strict=True)]


def per_sample(draw):
    """Enter a new scope, as a source does for each sample, and draw once."""
    prefix, setting, indices = bytes(70), StageContext(0), itertools.count()

    def sample():
        current.set(Scope(prefix, next(indices), setting))
        draw()

    return sample


def import_seconds():
    best = {"numpy": 9.0, "reprodata": 9.0, "reprodata; reprodata.Pipeline": 9.0}
    with tempfile.TemporaryDirectory() as cache:  # both are compiled, as after pip install
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        for _, name in itertools.product(range(15), best):
            code = f"import time; t = time.perf_counter(); import {name}; print(time.perf_counter() - t)"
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

    in_block()  # from here on numpy's global generator follows scopes
    cases = {
        "np.random.seed(5), the yardstick": lambda: stock.seed(5),
        "a sample's scope and Generator": per_sample(rd.current_rng),
        "a sample's scope and one global draw": per_sample(np.random.random),
        "seed.child(i).generator()": lambda: seed.child(5).generator(),
        "with rd.scope(seed) and one global draw": in_block,
    }
    plain, patched, *costs = microseconds([stock.random, np.random.random, *cases.values()], 2000)
    for what, cost in zip(
        [*cases, "added to a draw outside any scope"], [*costs, patched - plain], strict=True
    ):
        print(f"{what:40} {cost:6.2f} µs, {cost / costs[0]:.2f}x the yardstick")
    numpy, ours, used = import_seconds()
    print(f"import reprodata {ours * 1e3:.0f} ms, import numpy {numpy * 1e3:.0f} ms: {ours / numpy:.2f}x")
    print(f"import reprodata and load Pipeline {used * 1e3:.0f} ms: {used / numpy:.2f}x")
    near, far = microseconds([resume(1), resume(10**9)], 5)
    print(f"resume at step 10^9 {far:.0f} µs, at step 1 {near:.0f} µs: {far / near:.2f}x")


if __name__ == "__main__":
    main()
