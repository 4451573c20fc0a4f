"""The start of each Paddle script in these tests. None of them mentions reprodata unless that is its point."""

import textwrap

from tests.launch.support import write

START = """\
import json, os, random, sys
import numpy as np
import paddle

class Data(paddle.io.Dataset):
    def __init__(self, size=8):
        self.size = size
    def __len__(self):
        return self.size
    def __getitem__(self, index):
        return np.array([index, np.random.rand(), random.random()])

def samples():
    return ((Data()[index],) for index in range(8))

def show(*values):
    print("=", json.dumps(values, default=lambda value: np.array(value).tolist()), flush=True)

"""


def script(folder, code, name="train.py"):
    return write(folder, START + textwrap.dedent(code), name)
