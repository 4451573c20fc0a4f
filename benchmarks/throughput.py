"""Samples a second of reprodata and its peers, side by side. Needs `pip install -r benchmarks/requirements.txt`.

Each loader gets its best worker count. Then every round times all of them, one after another, and the
result is the median of the rounds' ratios. Each measurement is a process of its own.
"""

import argparse
import contextlib
import os
import pathlib
import signal
import statistics
import subprocess
import sys
import time

import loaders
import psutil
from workloads import WORKLOADS

PEERS = ["paddle", "mindspore", "pytorch", "grain"]
SHARED = pathlib.Path("/dev/shm")
WORKERS = [0, 1, 2, 3]
PATIENCE = 3.0  # seconds; a loader that needs longer for its warm-up epoch is judged on that much of it
MEASURED = 2.0  # seconds of whole epochs after that one


def measure(loader, workload, workers):
    data = WORKLOADS[workload]()
    epoch = getattr(loaders, loader)(data, workers)
    seen, began = 0, None
    for x, _ in epoch():
        if began is None:
            began = time.perf_counter()  # leaves start-up out
        else:
            seen += x.shape[0]
        if (elapsed := time.perf_counter() - began) > PATIENCE:
            return seen / elapsed
    seconds = []
    while sum(seconds) < MEASURED:
        began = time.perf_counter()
        seen = sum(x.shape[0] for x, _ in epoch())
        seconds.append(time.perf_counter() - began)
        assert seen == len(data), seen
    return len(data) / statistics.median(seconds)


def shared_files(pid):
    """The files in /dev/shm that this process and its workers have mapped, or named after themselves."""
    paths = set()
    for each in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            paths.update(pathlib.Path(region.path) for region in each.memory_maps())
        paths.update(SHARED.glob(f"*_{each.pid}_*"))
    return {path for path in paths if path.parent == SHARED}


def rate(loader, workload, workers):
    command = [sys.executable, __file__, "--one", loader, workload, str(workers)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as child:
        line = next(line for line in child.stdout if line.startswith(b"rate "))
        os.killpg(child.pid, signal.SIGSTOP)
        left = shared_files(child.pid)
        os.killpg(child.pid, signal.SIGKILL)  # its own group: some peers take many seconds to shut down
    for path in left:
        path.unlink(missing_ok=True)
    return float(line.split()[1])


def check_same_output(workload):
    from reprodata.digest import digest

    outputs = set()
    for workers in WORKERS:
        with loaders.reprodata(WORKLOADS[workload](), workers) as reader:
            outputs.add(tuple(map(digest, reader)))
    assert len(outputs) == 1, f"{workload} changes with the worker count"


def best_workers(loader, workload):
    """Each count is tried twice, so that one slow moment of the machine does not decide."""
    counts = [1, 2] if loader == "mindspore" else WORKERS  # it takes 1 up to the number of cores
    return max(counts * 2, key=lambda workers: rate(loader, workload, workers))


def compare(workload, counts, rounds):
    rates = [{name: rate(name, workload, workers) for name, workers in counts.items()} for _ in range(rounds)]
    for name, workers in counts.items():
        median = statistics.median(each[name] for each in rates)
        print(f"  {name:20} {workers} workers {median:9,.0f} samples/s", flush=True)
    return rates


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
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print("rate", measure(*options.one[:2], int(options.one[2])), flush=True)
        return
    results = {}
    for workload in options.workloads:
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
        for stock in ("paddle", "mindspore"):
            ours = f"reprodata_{stock}"
            rates = compare(workload, {ours: 2, stock: 2}, options.rounds)
            report(f"the adapter to stock {stock}", [each[ours] / each[stock] for each in rates])
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
