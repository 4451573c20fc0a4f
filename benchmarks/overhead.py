"""What scopes, importing and resuming cost, each beside its yardstick in the same run."""

import itertools
import os
import subprocess
import sys
import tempfile
import timeit

import numpy as np

import reprodata as rd
from reprodata.scope.context import Scope, Setting, current


def microseconds(function, number=20_000):
    return min(timeit.repeat(function, number=number, repeat=15)) / number * 1e6


def per_sample(draw):
    """Enter a new scope, as a source does for each sample, and draw once."""
    prefix, setting, indices = bytes(70), Setting(0), itertools.count()

    def sample():
        current.set(Scope(prefix, next(indices), setting))
        draw()

    cost = microseconds(sample)
    current.set(None)
    return cost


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

    return microseconds(first_batch, 50)


def main():
    seed = rd.Seed(0)

    def in_block():
        with rd.scope(seed):
            np.random.random()

    yardstick = microseconds(lambda: np.random.seed(5))
    stock = microseconds(np.random.random)
    with rd.scope(0):
        pass
    print(f"np.random.seed(5), the yardstick         {yardstick:6.2f} µs")
    for what, cost in [
        ("a sample's Generator", per_sample(rd.current_rng)),
        ("a sample's scope and one global draw", per_sample(np.random.random)),
        ("seed.child(i).generator()", microseconds(lambda: seed.child(5).generator())),
        ("with rd.scope(seed) and one global draw", microseconds(in_block)),
        ("added to a draw outside any scope", microseconds(np.random.random) - stock),
    ]:
        print(f"{what:40} {cost:6.2f} µs, {cost / yardstick:.2f}x the yardstick")
    numpy, ours, used = import_seconds()
    print(f"import reprodata {ours * 1e3:.0f} ms, import numpy {numpy * 1e3:.0f} ms: {ours / numpy:.2f}x")
    print(f"import reprodata and load Pipeline {used * 1e3:.0f} ms: {used / numpy:.2f}x")
    near, far = resume(1), resume(10**9)
    print(f"resume at step 10^9 {far:.0f} µs, at step 1 {near:.0f} µs: {far / near:.2f}x")


if __name__ == "__main__":
    main()
