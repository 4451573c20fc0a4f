"""The streams that the pytest plugin gives for a root seed and a test's id."""

import subprocess
import sys

import pytest

from tests.support import installed

PLAIN = """
import numpy as np, pytest
AT_IMPORT = np.random.randint(10**9)

@pytest.fixture(scope="module", params=["a"])
def shared():
    yield np.random.randint(10**9)
    print("drawn", np.random.randint(10**9))

def test_it(shared, seed):
    print("drawn", AT_IMPORT, shared, seed.integer(), np.random.randint(10**9))
"""
PADDLE = """
def test_it():
    import paddle
    print("drawn", paddle.get_rng_state()[0].current_seed())
"""
MINDSPORE = """
def test_it():
    import mindspore
    print("drawn", mindspore.get_seed(), mindspore.initial_seed())
"""
CASES = {
    "numpy": (PLAIN, ["735887177 866489468 1974533981 314843970", "476148252"]),
    "paddle": (PADDLE, ["60822754915116909"]),
    "mindspore": (MINDSPORE, ["1798995266 3292184423765440262"]),
}


@pytest.mark.parametrize("library", CASES)
def test_a_root_seed_keeps_its_streams(library, tmp_path):
    installed(library)
    code, expected = CASES[library]
    (tmp_path / "test_it.py").write_text(code)
    command = [sys.executable, "-m", "pytest", "-qs", "--reprodata-seed", "7", "test_it.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100).stdout
    assert [line.partition("drawn ")[2] for line in output.splitlines() if "drawn " in line] == expected
