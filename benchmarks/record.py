"""How fast a Recorder digests image batches, and what a small step costs. Run: python benchmarks/record.py"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from reprodata.record import Recorder


def seconds(batches):
    times = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as folder, Recorder(Path(folder, "run.jsonl")) as log:
            start = time.perf_counter()
            for _ in log.watch(batches):
                log.note(loss=0.5)
            times.append(time.perf_counter() - start)
    return statistics.median(times)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    # Together they are larger than any cache.
    images = [{"image": rng.random((64, 3, 224, 224), np.float32), "label": np.arange(64)} for _ in range(16)]
    size = sum(batch["image"].nbytes for batch in images)
    print(f"64x3x224x224 float32 batches: {size / seconds(images) / 1e9:.1f} GB/s")
    small = [(np.zeros((32, 10)), np.arange(32))] * 2000
    print(f"small batch and one note: {seconds(small) / len(small) * 1e6:.0f} us a step")
