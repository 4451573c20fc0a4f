"""How much of a sharded dataset the ranks read, what a start, a resume and a bad network cost, and how memory grows.

The shard files lie in a temporary folder. Every opening of one is logged, by whichever process does it. `remote` reads
them from a web server on loopback, through a proxy that refuses, drops, cuts short or stalls one request in five.
"""

import argparse
import functools
import gzip
import io
import itertools
import json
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
from reprodata.digest import digest
from reprodata.shards import remote as transport

sys.path.append(str(pathlib.Path(__file__).parents[1]))
from tests.shards.files import served, tar_bytes, write_parquet
from tests.shards.proxy import proxied

WINDOW, BATCH = 4, 4
# Distinct files. The others are hard links to these.
KINDS = 20
# How long a start and a resume are watched.
STEPS = 50
RANKS, ROUNDS = 4, 21
READERS = {"jsonl": rd.read_jsonl, "tar": rd.read_tar, "tgz": rd.read_tar, "parquet": rd.read_parquet}


def write_shards(folder, count, sample_bytes):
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


def logged_read(log, shard):
    with open(log, "a") as file:
        file.write(f"{shard}\n")
    return [{"name": f"{shard}/{sample['__key__']}", **sample} for sample in rd.read_tar(shard)]


def decode(sample):
    return sample["name"], np.frombuffer(sample["bin"], np.uint8)[:8] + np.random.rand()


class Dataset:
    def __init__(self, folder):
        self.log = folder / "opened.log"
        read = functools.partial(logged_read, self.log)
        self.blocks = rd.blocks(folder / "*.tar", read, index=folder / "index.json")
        self.files = len(self.blocks.root.shards)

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
    few, many = (Dataset(write_shards(scratch / f"{count} files", count, 100)) for count in (200, 4096))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rd.ReproducibilityWarning)
        opened = few.opened_by(lambda: side_by_side(few.readers(8, None)))
    print(f"200 files, 8 ranks, no lanes: {opened / few.files:.2f} times the data")
    opened = few.opened_by(lambda: side_by_side(few.readers(8, 8)))
    print(f"200 files, 8 ranks, 8 lanes: {opened / few.files:.2f} times the data")
    opened = few.opened_by(lambda: side_by_side(few.readers(2, 8, workers=4)))
    print(f"200 files, 2 ranks of 4 workers, 8 lanes: {opened / few.files:.2f} times the data")
    opened = many.opened_by(lambda: list(map(drain, many.readers(64, 64))))
    print(f"4,096 files, 64 ranks one after another, 64 lanes: {opened / many.files:.2f} times the data")


def resuming(scratch):
    data = Dataset(write_shards(scratch / "resumed", 200, 100))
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
        print(f"files that 8 ranks open in {steps} steps: at the start {start}; resumed at 90%, {resume}")
    unbroken = global_batches(data.readers(8, 8), step + STEPS)[step:]
    same = global_batches(resumed(4), STEPS) == unbroken
    print(f"saved on 8 ranks and resumed on 4: {'the same' if same else 'OTHER'} global batches and draws")


def checksum(sample):
    return np.frombuffer(sample["bin"], np.uint8)[:1000] + np.random.rand()


def epoch_on_ranks(source, epoch):
    """The digest of each rank's batches, and the seconds that the slowest rank took."""
    context = multiprocessing.get_context("fork")
    together, results = context.Barrier(RANKS), context.SimpleQueue()
    data = source.shuffle(window=WINDOW).lanes(RANKS, run=32).map(checksum).batch(32)

    def run(rank):
        reader = data.reader(seed=0, shard=rd.Shard(rank, RANKS))
        together.wait()
        began = time.perf_counter()
        results.put((rank, digest(list(reader.epoch(epoch))), time.perf_counter() - began))

    ranks = [context.Process(target=run, args=(rank,)) for rank in range(RANKS)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
        assert rank.exitcode == 0
    _, digests, seconds = zip(*sorted(results.get() for _ in ranks), strict=True)
    return digests, max(seconds)


def remote(scratch):
    folder = write_shards(scratch / "remote", files := 100, 50_000)
    index = folder / "index.json"
    local = rd.blocks(folder / "*.tar", rd.read_tar, index=index)
    # Every stall would otherwise last 30 s.
    transport.STALL_SECONDS = 2.0
    with served(folder) as (address, _), proxied(address) as proxy:
        arguments = f"{proxy.address}/{{000000..{files - 1:06}}}.tar", rd.read_tar
        calm = epoch_on_ranks(rd.blocks(*arguments, index=index), 0)[0]
        assert calm == epoch_on_ranks(local, 0)[0] != epoch_on_ranks(local, 1)[0]
        for cache in (None, scratch / "cache"):
            source = rd.blocks(*arguments, index=index, on_error="skip", cache=cache)
            proxy.spoil_one_in(5)
            proxy.faults.clear()
            proxy.delivered.clear()
            same = epoch_on_ranks(source, 0)[0] == calm
            print(
                f"{files} files of 5 MB, {RANKS} ranks, {'a' if cache else 'no'} cache: "
                f"{proxy.faults.total() - proxy.faults[None]} of {proxy.faults.total()} requests failed; "
                f"{'the same' if same else 'OTHER'} bytes as a calm run; {proxy.delivered.total()} whole transfers, "
                f"at most {max(proxy.delivered.values())} of one file"
            )
        proxy.faults.clear()
        ratios = []
        for number in range(ROUNDS):
            ways = (local, source) if number % 2 else (source, local)
            outcomes = {way: epoch_on_ranks(way, 1) for way in ways}
            assert outcomes[local][0] == outcomes[source][0]
            ratios.append(outcomes[local][1] / outcomes[source][1])
        print(
            f"the second epoch, from the cache: {statistics.median(ratios):.2f} times the speed of local files "
            f"(from {min(ratios):.2f} to {max(ratios):.2f} in {ROUNDS} rounds), with {proxy.faults.total()} requests"
        )


def memory_in_use(field):
    """In bytes. getrusage would give the peak of the parent, which outlives an exec."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", pathlib.Path("/proc/self/status").read_text())[1])


def open_file(scratch):
    (folder := scratch / "single").mkdir()
    random, size = np.random.RandomState(0), 200_000_000
    texts = [random.bytes(500).hex() for _ in range(size // 1000)]
    archive = tar_bytes({f"{number}.bin": random.bytes(50_000) for number in range(size // 50_000)})
    for name, count in (("large", None), ("small", 1)):
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, texts[:count])))
        write_parquet(folder / f"{name}.parquet", [{"text": text} for text in texts[:count]])
        data = tar_bytes({"0.bin": b""}) if count else archive
        (folder / f"{name}.tar").write_bytes(data)
        (folder / f"{name}.tgz").write_bytes(gzip.compress(data, 0))
    with served(folder) as (address, _):
        for suffix in READERS:
            local, web = (
                json.loads(alone("--open", f"{each}/large.{suffix}")[0]) for each in (folder, address)
            )
            print(
                f"memory for 200 MB of {suffix}, to its decoded size: {local[0] / size:.2f} while open and "
                f"{local[1] / size:.2f} at the peak; from a web server, {web[0] / size:.2f} and {web[1] / size:.2f}"
            )


def alone(*arguments):
    """What a new interpreter prints for these arguments, and how long it takes to."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, __file__, *map(str, arguments)], stdout=subprocess.PIPE) as child:
        return child.stdout.readline(), time.perf_counter() - began


def memory(scratch):
    for count in (200, 2000):
        Dataset(folder := write_shards(scratch / f"{count} large files", count, 10_000))
        print(
            f"{count:,} files of 1 MB, one epoch: {int(alone('--epoch', folder)[0]) / 2**20:.0f} MB at the peak"
        )


def starting(scratch):
    (folder := scratch / "tiny").mkdir()
    for number in range(100_000):
        (folder / f"{number:06}.jsonl").write_text("[1, 2, 3]\n" * 10)
    print(f"100,000 files: {alone('--first', folder)[1]:.1f} s to build the index")
    seconds = [alone("--first", folder)[1] for _ in range(5)]
    print(
        f"100,000 indexed files: {statistics.median(seconds):.2f} s from starting Python to the first batch "
        f"(from {min(seconds):.2f} to {max(seconds):.2f})"
    )


def main():
    figures = {each.__name__: each for each in (remote, open_file, reading, resuming, memory, starting)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--figures", nargs="+", choices=list(figures), default=list(figures))
    parser.add_argument("--epoch", type=pathlib.Path, help=argparse.SUPPRESS)
    parser.add_argument("--first", type=pathlib.Path, help=argparse.SUPPRESS)
    parser.add_argument("--open", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.epoch:
        drain(*Dataset(options.epoch).readers(1, 8))
        print(memory_in_use("VmHWM"))
    elif options.open:
        read = READERS[options.open.rpartition(".")[2]]
        # This loads the libraries.
        read(options.open.replace("large.", "small."))[0]
        before, samples = memory_in_use("VmRSS"), read(options.open)
        assert all(samples)
        print([memory_in_use(field) - before for field in ("VmRSS", "VmHWM")])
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
