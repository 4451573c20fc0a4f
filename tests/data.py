"""Sources and stages that draw, and ways to compare what readers give."""

import os
import random
import signal

import numpy as np

from reprodata.digest import digest


class Noisy:
    """A sequence whose rows are their index and a draw from each global generator."""

    def __init__(self, size=20):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return np.array([index, np.random.randn(), random.random()])


class Remembering:
    """Each row has its index, the sum of the indices that this copy has read, and a draw."""

    def __init__(self, fatal=None):
        self.total, self.fatal = 0, fatal

    def __len__(self):
        return 40

    def __getitem__(self, index):
        if index == 25 and self.fatal and not self.fatal.exists():
            self.fatal.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        self.total += index
        return np.array([index, self.total, np.random.rand()])


def stream(size=20):
    def reader():
        for index in range(size):
            yield np.array([index, np.random.randn(), random.random()])

    return reader


def jitter(sample):
    return sample + np.array([0, np.random.rand(), 0])


def digests(batches):
    return [digest(batch) for batch in batches]


def ids(batches):
    return [int(index) for batch in batches for index in np.asarray(batch)[..., 0].ravel()]


def rows(batches):
    return [tuple(row) for batch in batches for row in np.asarray(batch).reshape(-1, 3)]


def global_state():
    return digest(np.random.get_state()), random.getstate()


ENGINES = [{}, {"workers": 2, "backend": "thread"}, {"workers": 2}]
