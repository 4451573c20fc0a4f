"""Samples a second of reprodata and its peers, side by side. Needs `pip install -r benchmarks/requirements.txt`.

Each loader gets its best worker count. Then every round times all of them, one after another, and the
result is the median of the rounds' ratios. Each measurement is a process of its own.
"""

import argparse
import contextlib
import functools
import importlib
import itertools
import os
import pathlib
import signal
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

import loaders
import psutil
from workloads import WORKLOADS

PEERS = ["paddle", "mindspore", "pytorch", "grain"]
SHARED = pathlib.Path("/dev/shm")
WORKERS = [0, 1, 2, 3]
PATIENCE = 1.5  # seconds; a loader that needs longer for its warm-up epoch is judged on that much of it
MEASURED = 0.8  # seconds of whole epochs after that one


class Result(NamedTuple):
    rate: float  # samples a second
    first: float  # seconds from making the loader to its first batch
    memory: float  # the most MB that the loader adds to its process and workers in an epoch's first batches


def memory():
    """Proportional set size, so that a page that several of the processes share counts once."""
    total = 0
    for each in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += each.memory_full_info().pss
    return total / 1e6


def measure(loader, workload, workers):
    data = WORKLOADS[workload]()
    before, began = memory(), time.perf_counter()
    epoch = getattr(loaders, loader)(data, workers)

    def batches():
        for x, _ in epoch():
            data.train(x)
            yield x.shape[0]

    warm_up = batches()
    next(warm_up)
    first, began, seen, seconds = time.perf_counter() - began, time.perf_counter(), 0, []
    for size in warm_up:
        seen += size
        if (elapsed := time.perf_counter() - began) > PATIENCE:
            return Result(seen / elapsed, first, memory() - before)
    while sum(seconds) < MEASURED:
        began = time.perf_counter()
        seen = sum(batches())
        seconds.append(time.perf_counter() - began)
        assert seen == len(data), seen
    peak = max(memory() for step, _ in zip(range(13), batches(), strict=False) if step % 6 == 0)
    return Result(len(data) / statistics.median(seconds), first, peak - before)


def shared_files(pid):
    """The files in /dev/shm that this process and its workers have mapped, or named after themselves."""
    paths = set()
    for each in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            paths.update(pathlib.Path(region.path) for region in each.memory_maps())
        paths.update(SHARED.glob(f"*_{each.pid}_*"))
    return {path for path in paths if path.parent == SHARED}


@functools.cache
def server(modules):
    """A process that has done the imports, and measures in a fork of itself for each line that it is sent."""
    return subprocess.Popen(
        [sys.executable, __file__, "--serve", *modules],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )


def serve(modules):
    for name in modules:
        importlib.import_module(name)
    for request in sys.stdin:
        if child := os.fork():
            os.waitpid(child, 0)
            print("ended", flush=True)
            continue
        os.setsid()
        loader, workload, workers = request.split()
        print("rate", os.getpid(), *measure(loader, workload, int(workers)), flush=True)
        signal.pause()


def run(loader, workload, workers):
    serving = server(tuple(loaders.IMPORTS.get(loader, ())))
    print(loader, workload, workers, file=serving.stdin, flush=True)
    _, pid, *figures = next(line for line in serving.stdout if line.startswith(("rate ", "ended"))).split()
    os.killpg(int(pid), signal.SIGSTOP)
    left = shared_files(int(pid))
    # Its own group: some peers take many seconds to shut down.
    os.killpg(int(pid), signal.SIGKILL)
    next(line for line in serving.stdout if line.startswith("ended"))
    for path in left:
        path.unlink(missing_ok=True)
    return Result(*map(float, figures))


def check_same_output(workload):
    from reprodata.digest import digest

    outputs = set()
    for workers in WORKERS:
        with loaders.reprodata(WORKLOADS[workload](), workers) as reader:
            outputs.add(tuple(map(digest, reader)))
    assert len(outputs) == 1, f"{workload} changes with the worker count"


def best_workers(loader, workload):
    # MindSpore takes 1 up to the number of cores.
    counts = [1, 2] if loader == "mindspore" else [0, 2, 3]
    return max(counts, key=lambda workers: run(loader, workload, workers).rate)


def compare(workload, counts, rounds):
    results = [
        {name: run(name, workload, workers) for name, workers in counts.items()} for _ in range(rounds)
    ]
    for name, workers in counts.items():
        rate, first, added = map(statistics.median, zip(*(each[name] for each in results), strict=True))
        print(
            f"  {name:20} {workers} workers {rate:9,.0f} samples/s, first batch {first * 1e3:5.0f} ms, "
            f"peak {added:4.0f} MB",
            flush=True,
        )
    return [{name: result.rate for name, result in each.items()} for each in results]


def report(what, ratios):
    print(
        f"  {what}: {statistics.median(ratios):.2f}x (from {min(ratios):.2f} to {max(ratios):.2f})",
        flush=True,
    )


def plot(results, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 2.4), layout="constrained")
    for axes, (workload, rates) in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results.items(), strict=True
    ):
        medians = {
            name: statistics.median(each[name] for each in rates) for name in [*PEERS[::-1], "reprodata"]
        }
        bars = axes.barh(list(medians), list(medians.values()), color=["#aab"] * len(PEERS) + ["#16a"])
        axes.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=8)
        axes.set(title=f"{workload}, samples/s", xticks=[], xlim=(0, 1.25 * max(medians.values())))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=pathlib.Path, help="write a bar chart here")
    parser.add_argument(
        "--drop-ins", action="store_true", help="only compare the drop-ins with the stock loaders"
    )
    parser.add_argument("--serve", nargs="*", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve is not None:
        serve(options.serve)
        return
    results = {}
    for workload in options.workloads:
        for stock, workers in itertools.product(("paddle", "mindspore", "pytorch"), (0, 2)):
            print(f"{workload}: the drop-in and stock {stock}", flush=True)
            ours = f"reprodata_{stock}"
            rates = compare(workload, {ours: workers, stock: workers}, options.rounds)
            report("the drop-in to stock", [each[ours] / each[stock] for each in rates])
        if workload == "busy" or options.drop_ins:  # it is about loading with no workers
            continue
        check_same_output(workload)
        print(f"{workload}: the same bytes on {WORKERS} workers", flush=True)
        best = {name: best_workers(name, workload) for name in ["reprodata", *PEERS]}
        rates = results[workload] = compare(workload, best | {"ceiling": 2}, options.rounds)
        report(
            "reprodata to the fastest peer", [each["reprodata"] / max(map(each.get, PEERS)) for each in rates]
        )
        report(
            "the ceiling to the fastest peer", [each["ceiling"] / max(map(each.get, PEERS)) for each in rates]
        )
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
