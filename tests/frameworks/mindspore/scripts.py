"""The start of each MindSpore script in these tests. None of them mentions reprodata unless that is its point."""

import textwrap

from tests.launch.support import write

START = """\
import json, os, random, sys
import numpy as np
import mindspore as ms
import mindspore.dataset as ds

class Data:
    def __init__(self, size=8, first=0):
        self.size, self.first = size, first
    def __len__(self):
        return self.size
    def __getitem__(self, index):
        return np.array([self.first + index, np.random.rand(), random.random()], "f4")

def samples():
    return (Data()[index] for index in range(8))

def rows(data):
    return [row[0].tolist() for row in data.create_tuple_iterator(num_epochs=1, output_numpy=True)]

def show(*values):
    print("=", json.dumps(values, default=lambda value: value.asnumpy().tolist()), flush=True)

"""


def script(folder, code, name="train.py"):
    return write(folder, START + textwrap.dedent(code), name)
