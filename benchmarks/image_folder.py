"""A folder of JPEGs through MindSpore's ImageFolderDataset: one script under `reprodata run` and under `python`.

The two take turns, so that a slow moment of the machine hits both. Each run times a whole epoch, with the start
and the end of its workers, after two batches that are not timed.
"""

import itertools
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from PIL import Image

IMAGES, BATCH, ROUNDS = 1536, 32, 7
CASES = [("decode, then crop", 2), ("decode the crop", 2), ("decode, then crop", 1)]


def make_images(folder):
    """Of ImageNet's usual size, and with enough detail to take about as long to decode."""
    rng = np.random.default_rng(0)
    for number in range(IMAGES):
        path = folder / str(number % 8) / f"{number}.jpg"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (94, 125, 3), "u1")).resize((500, 375)).save(path, quality=90)


def read(folder):
    """The script that is timed. It prints the images per second of each case."""
    from mindspore.dataset import ImageFolderDataset, vision

    rates = []
    for how, workers in CASES:
        fused = how == "decode the crop"
        crop = (
            [vision.RandomCropDecodeResize(224)]
            if fused
            else [vision.Decode(), vision.RandomResizedCrop(224)]
        )
        rest = [
            vision.RandomHorizontalFlip(),
            vision.Normalize([124, 116, 104], [58, 57, 57]),
            vision.HWC2CHW(),
        ]
        data = ImageFolderDataset(folder, num_parallel_workers=workers)
        data = data.map(crop + rest, "image", num_parallel_workers=workers)
        data = data.batch(BATCH, num_parallel_workers=workers)
        sum(1 for _ in itertools.islice(data, 2))
        began = time.perf_counter()
        count = sum(len(labels) for _, labels in data)
        rates.append(count / (time.perf_counter() - began))
    print(json.dumps(rates))


def rates_under(start, folder):
    line = [sys.executable, *start, __file__, folder]
    return json.loads(
        subprocess.run(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=True).stdout
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        make_images(pathlib.Path(folder))
        starts = ["-m", "reprodata", "run", "--strict"], []
        rounds = np.array([[rates_under(start, folder) for start in starts] for _ in range(ROUNDS)])
    for (how, workers), (ours, stock) in zip(CASES, rounds.T, strict=True):
        ratios = ours / stock
        print(
            f"{how}, {workers} worker(s): {statistics.median(ratios):.2f}x (from {min(ratios):.2f} to "
            f"{max(ratios):.2f}), {statistics.median(ours):.0f} images/s against {statistics.median(stock):.0f}"
        )


if __name__ == "__main__":
    read(sys.argv[1]) if sys.argv[1:] else main()
