"""The start of each PyTorch script in these tests."""

import textwrap

from tests.launch.support import write

START = """\
import json, os, random, sys
import numpy as np
import torch
from torch.utils import data
from torch.utils.data import DataLoader

class Data(data.Dataset):
    def __init__(self, size=8):
        self.size = size
    def __len__(self):
        return self.size
    def __getitem__(self, index):
        return np.array([index, np.random.rand(), random.random(), torch.rand(1).item()], "float32")

def show(*values):
    print("=", json.dumps(values, default=lambda value: value.tolist()), flush=True)

"""


def script(folder, code, name="train.py"):
    return write(folder, START + textwrap.dedent(code), name)
