"""How much of a sharded dataset the ranks read, what a start and a resume cost, and how memory grows.

The parts are real files in a temporary folder. Every opening of one is logged, by whichever process does it.
"""

import argparse
import functools
import io
import itertools
import multiprocessing
import os
import pathlib
import re
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings

import numpy as np

import reprodata as rd

WINDOW, BATCH = 4, 4
KINDS = 20  # distinct files; the other parts are hard links to these
STEPS = 50  # how long a start and a resume are watched


def write_parts(folder, count, sample_bytes):
    """Tar files of 80 to 120 samples."""
    folder.mkdir()
    random = np.random.RandomState(0)
    for number in range(count):
        path = folder / f"{number:06}.tar"
        if number >= KINDS:
            os.link(folder / f"{number % KINDS:06}.tar", path)
            continue
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
            for each in range(random.randint(80, 121)):
                member = tarfile.TarInfo(f"{each}.bin")
                member.size = sample_bytes
                archive.addfile(member, io.BytesIO(random.bytes(sample_bytes)))
    return folder


def logged_read(log, part):
    with open(log, "a") as file:
        file.write(f"{part}\n")
    return [{"name": f"{part}/{sample['__key__']}", **sample} for sample in rd.read_tar(part)]


def decode(sample):
    return sample["name"], np.frombuffer(sample["bin"], np.uint8)[:8] + np.random.rand()


class Dataset:
    def __init__(self, folder):
        self.log = folder / "opened.log"
        read = functools.partial(logged_read, self.log)
        self.blocks = rd.blocks(folder / "*.tar", read, index=folder / "index.json")
        self.parts = len(self.blocks.root.parts)

    def readers(self, ranks, lanes, batch=BATCH, **options):
        data = self.blocks.shuffle(window=WINDOW)
        data = (data.lanes(lanes, run=BATCH) if lanes else data).map(decode).batch(batch)
        return [data.reader(seed=0, shard=rd.Shard(rank, ranks), **options) for rank in range(ranks)]

    def opened_by(self, work):
        self.log.write_text("")
        work()
        return len(self.log.read_text().splitlines())


def drain(reader):
    for _ in reader.epoch(0):
        pass


def side_by_side(readers):
    ranks = [multiprocessing.get_context("fork").Process(target=drain, args=(each,)) for each in readers]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
        assert rank.exitcode == 0


def global_batches(readers, steps):
    batches = itertools.islice(zip(*readers, strict=True), steps)
    return [
        [(name, *row) for names, rows in step for name, row in zip(names, rows, strict=True)]
        for step in batches
    ]


def reading(scratch):
    few, many = (Dataset(write_parts(scratch / f"{count} parts", count, 100)) for count in (200, 4096))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rd.ReproducibilityWarning)
        opened = few.opened_by(lambda: side_by_side(few.readers(8, None)))
    print(f"200 parts, 8 ranks, no lanes: {opened / few.parts:.2f} times the data")
    opened = few.opened_by(lambda: side_by_side(few.readers(8, 8)))
    print(f"200 parts, 8 ranks, 8 lanes: {opened / few.parts:.2f} times the data")
    opened = few.opened_by(lambda: side_by_side(few.readers(2, 8, workers=4)))
    print(f"200 parts, 2 ranks of 4 workers, 8 lanes: {opened / few.parts:.2f} times the data")
    opened = many.opened_by(lambda: list(map(drain, many.readers(64, 64))))
    print(f"4,096 parts, 64 ranks one after another, 64 lanes: {opened / many.parts:.2f} times the data")


def resuming(scratch):
    data = Dataset(write_parts(scratch / "resumed", 200, 100))
    saved = data.readers(8, 8)
    step = len(saved[0]) * 9 // 10
    global_batches(saved, step)
    state = saved[0].state_dict()

    def resumed(ranks):
        readers = data.readers(ranks, 8, 8 * BATCH // ranks)
        for reader in readers:
            reader.load_state_dict(state)
        return readers

    def cost(readers, steps):
        batches = []
        opened = data.opened_by(lambda: batches.extend(global_batches(readers, steps)))
        used = {sample[0].rpartition("/")[0] for batch in batches for sample in batch}
        return f"{opened} for samples that lie in {len(used)}"

    for steps in (1, 10, STEPS):
        start, resume = cost(data.readers(8, 8), steps), cost(resumed(8), steps)
        print(f"parts that 8 ranks open in {steps} steps: at the start {start}; resumed at 90%, {resume}")
    unbroken = global_batches(data.readers(8, 8), step + STEPS)[step:]
    same = global_batches(resumed(4), STEPS) == unbroken
    print(f"saved on 8 ranks and resumed on 4: {'the same' if same else 'OTHER'} global batches and draws")


def alone(*arguments):
    """What a new interpreter prints for these arguments, and how long it takes to."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, __file__, *map(str, arguments)], stdout=subprocess.PIPE) as child:
        return child.stdout.readline(), time.perf_counter() - began


def memory(scratch):
    for count in (200, 2000):
        Dataset(folder := write_parts(scratch / f"{count} large parts", count, 10_000))
        print(
            f"{count:,} parts of 1 MB, one epoch: {int(alone('--epoch', folder)[0]) / 1024:.0f} MB at the peak"
        )


def starting(scratch):
    (folder := scratch / "tiny").mkdir()
    for number in range(100_000):
        (folder / f"{number:06}.jsonl").write_text("[1, 2, 3]\n" * 10)
    print(f"100,000 parts: {alone('--first', folder)[1]:.1f} s to build the index")
    seconds = [alone("--first", folder)[1] for _ in range(5)]
    print(
        f"100,000 indexed parts: {statistics.median(seconds):.2f} s from starting Python to the first batch "
        f"(from {min(seconds):.2f} to {max(seconds):.2f})"
    )


def main():
    figures = {each.__name__: each for each in (reading, resuming, memory, starting)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", nargs="+", choices=list(figures), default=list(figures))
    parser.add_argument("--epoch", type=pathlib.Path, help=argparse.SUPPRESS)
    parser.add_argument("--first", type=pathlib.Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.epoch:
        drain(*Dataset(options.epoch).readers(1, 8))
        # getrusage would give the peak of the parent, which outlives an exec.
        print(re.search(r"VmHWM:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1])
    elif options.first:
        data = rd.blocks(options.first / "*.jsonl", rd.read_jsonl, index=options.first / "index.json")
        reader = (
            data.shuffle(window=WINDOW).lanes(8, run=BATCH).batch(BATCH).reader(seed=0, shard=rd.Shard(3, 8))
        )
        print(len(next(iter(reader))), flush=True)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            for name in options.figures:
                figures[name](pathlib.Path(scratch))


if __name__ == "__main__":
    main()
