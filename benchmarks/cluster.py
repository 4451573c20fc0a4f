"""Samples a second on Ray actors, as a ratio to worker processes, side by side on this machine.

It starts a Ray cluster of two nodes that can reach nothing but loopback. The actors are once on the consumer's node
and once on the other, from which each batch is sent over a socket. Every round times all three, one after another.
"""

import argparse
import pathlib
import statistics
import sys
import time

from throughput import report
from workloads import WORKLOADS

import reprodata as rd
from reprodata.digest import digest

sys.path.append(str(pathlib.Path(__file__).parents[1]))
from tests.loopback_ray import cluster, run_isolated, why_not_isolated

WAYS = {
    "processes": {},
    "Ray on this node": {"backend": "ray", "ray_options": {"resources": {"node:__internal_head__": 0.01}}},
    "Ray on the other node": {"backend": "ray", "ray_options": {"resources": {"other": 1}}},
}


def rate(reader):
    began = time.perf_counter()
    return sum(len(images) for images, _ in reader) / (time.perf_counter() - began)


def compare(workload, workers, rounds):
    data = WORKLOADS[workload]()
    pipeline = rd.Pipeline(data).shuffle().batch(data.batch)
    readers = {
        name: pipeline.reader(seed=0, workers=workers, persistent=True, **way) for name, way in WAYS.items()
    }
    assert len({tuple(map(digest, reader)) for reader in readers.values()}) == 1  # also starts the workers
    rates = [{name: rate(reader) for name, reader in readers.items()} for _ in range(rounds)]
    print(f"{workload}, {workers} workers: the same bytes on all three")
    for name, reader in readers.items():
        reader.close()
        print(f"  {name:22} {statistics.median(each[name] for each in rates):9,.0f} samples/s")
    for name in list(WAYS)[1:]:
        report(f"{name} to processes", [each[name] / each["processes"] for each in rates])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=list(WORKLOADS), default=["jpeg"])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        sys.exit(why_not_isolated() or run_isolated([sys.executable, *sys.argv, "--isolated"]).returncode)
    with cluster(options.workers, options.workers):
        for workload in options.workloads:
            compare(workload, options.workers, options.rounds)


if __name__ == "__main__":
    main()
