"""What it costs to record batches, to keep a position's running digest, and to compare two long recordings."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from workloads import Jpeg

import reprodata as rd
from reprodata.digest import RunningDigest

STEPS = 10**6


def seconds(batches):
    times = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as folder, rd.Recorder(Path(folder, "run.jsonl")) as log:
            start = time.perf_counter()
            for _ in log.watch(batches):
                log.note(loss=0.5)
            times.append(time.perf_counter() - start)
    return statistics.median(times)


def recording():
    rng = np.random.default_rng(0)
    # Together they are larger than any cache.
    images = [{"image": rng.random((64, 3, 224, 224), np.float32), "label": np.arange(64)} for _ in range(16)]
    size = sum(batch["image"].nbytes for batch in images)
    print(f"64x3x224x224 float32 batches: {size / seconds(images) / 1e9:.1f} GB/s")
    small = [(np.zeros((32, 10)), np.arange(32))] * 2000
    print(f"small batch and one note: {seconds(small) / len(small) * 1e6:.0f} us a step")


def running_digest(workers, rounds=15):
    """The digest is timed by itself, since two epochs differ by more than it costs."""

    def share_of_epoch():
        began, spent, so_far = time.perf_counter(), 0, RunningDigest()
        for batch in reader:
            spent -= time.thread_time()
            so_far = so_far.after(batch)
            spent += time.thread_time()
        return spent / ((time.perf_counter() - began) * max(workers, 1))

    pipeline = rd.Pipeline(Jpeg()).shuffle().batch(Jpeg.batch)
    with pipeline.reader(0, workers=workers, persistent=True) as reader:
        shares = [share_of_epoch() for _ in range(rounds)]
    print(
        f"the running digest on jpeg, {workers} workers: {statistics.median(shares):.1%} of the busy cores' time "
        f"(from {min(shares):.1%} to {max(shares):.1%})"
    )


def write_long(path, first_digest):
    """One real step of 32 samples, repeated under other numbers."""
    with rd.Recorder(path) as log:
        next(iter(log.watch(rd.zip([np.zeros((32, 10)), np.arange(32)]).batch(32).reader(0))))
    header, line = path.read_text().splitlines()
    entry = json.loads(line)
    with path.open("w") as file:
        print(header, file=file)
        for step in range(STEPS):
            entry["step"] = entry["batch"] = step
            entry["data"]["[0]"]["digest"] = f"{first_digest + step:016x}"
            print(json.dumps(entry, separators=(",", ":")), file=file)


def long_diff(folder):
    write_long(folder / "a", 0), write_long(folder / "b", STEPS)
    for other, what in (("a", "agree"), ("b", "part at step 0")):
        began = time.perf_counter()
        command = [sys.executable, "-m", "reprodata", "diff", folder / "a", folder / other]
        diff = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(diff.pid, 0)
        assert os.waitstatus_to_exitcode(status) == (other == "b")
        print(
            f"diff of {STEPS:,} steps that {what}: {time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB"
        )


if __name__ == "__main__":
    # First, while this process is small: a child's peak memory starts at its parent's.
    with tempfile.TemporaryDirectory() as scratch:
        long_diff(Path(scratch))
    recording()
    running_digest(0)
    running_digest(2)
