"""A numpy or Python that lays its objects out differently is refused before anything is written."""

import pytest

from tests.support import run_python

# Each makes our idea of a layout wrong, which is what another version would do.
MISMATCHES = {
    "MT19937": "shift_state_of(np.random.MT19937)",
    "SFC64": "shift_state_of(np.random.SFC64)",
    "RandomState": "private.NORMAL = struct.Struct('>id')",
    "BitGenerator": "private._POINTER = struct.Struct('>Q')",
    "built-in functions": "redirect._FunctionFields = namedtuple("
    "'F', 'definition module owner weak_references vectorcall')",
    "objects": "sys._is_gil_enabled = lambda: False",
}
PRELUDE = """
import random, struct, sys, types
from collections import namedtuple
import numpy as np, pytest, reprodata as rd
from reprodata.patching.cpython import set_on_class
from reprodata.scope import private, redirect

def shift_state_of(kind, by=4):
    stock = vars(np.random.BitGenerator)["ctypes"]
    shifted = lambda bits: types.SimpleNamespace(state_address=stock.__get__(bits).state_address + by)
    set_on_class(kind, "ctypes", property(shifted))
"""


@pytest.mark.parametrize("what", MISMATCHES)
def test_an_unknown_layout_is_refused_and_the_generators_go_on(what):
    run_python(f"""{PRELUDE}
{MISMATCHES[what]}
np.random.seed(1), random.seed(1)
for _ in range(2):
    with pytest.raises(rd.ReprodataError, match="layout of {what} in numpy .* Upgrade reprodata"):
        list(rd.Pipeline(range(2)).map(lambda _: np.random.rand()).reader(seed=0))
assert (np.random.rand(), random.random()) == (np.random.RandomState(1).rand(), random.Random(1).random())
""")


def test_an_unknown_pcg_gives_the_same_numbers_through_its_state_property():
    read = """
held = np.random.default_rng(0)
print(list(rd.Pipeline(range(3)).map(lambda _: held.integers(99, size=3, dtype="i4")).reader(seed=0)), held.random())
print(type(held.bit_generator.lock).__name__)
"""
    known = run_python(PRELUDE + read).stdout.splitlines()
    unknown = run_python(PRELUDE + "shift_state_of(np.random.PCG64, 8)" + read).stdout.splitlines()
    assert known[0] == unknown[0] and unknown[1] == "Switch"
