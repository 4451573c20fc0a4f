"""Fit a line to noisy points. It is seeded, yet no two runs agree. Usage: python train.py RECORDING"""

import sys

import numpy as np

import reprodata as rd


class Points:
    def __len__(self):
        return 32

    def __getitem__(self, index):
        noise = np.random.default_rng().normal(0, 0.1)
        return np.array([index / 32, 3 * index / 32 + noise])


def make_loader(seed=0):
    np.random.seed(seed)
    points = Points()

    def batches():
        for indices in np.random.permutation(len(points)).reshape(-1, 8):
            yield np.stack([points[index] for index in indices])

    return batches


if __name__ == "__main__":
    loader, slope = make_loader(), 0.0
    with rd.Recorder(sys.argv[1]) as recorder:
        for _ in range(3):
            for batch in recorder.watch(loader):
                x, y = batch.T
                slope -= np.mean((slope * x - y) * x)
                recorder.note(slope=slope)
    print(f"slope {slope:.6f}")
