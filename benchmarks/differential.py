"""A long run of the differential test: random pipelines across back ends, start methods, shards and resume."""

import argparse
import pathlib
import sys
import traceback

sys.path.insert(0, str(pathlib.Path(__file__).parents[1]))
from tests.differential import compare


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1000, help="the number of the first case")
    parser.add_argument("--cases", type=int, default=2000)
    options = parser.parse_args()
    batches = failures = 0
    for number in range(options.first, options.first + options.cases):
        try:  # a fresh interpreter takes a hundred times as long to start as a fork
            batches += compare(number, start_methods=["fork"] if number % 20 else ["spawn", "forkserver"])
        except AssertionError:
            failures += 1
            traceback.print_exc(limit=-2)
    print(f"{options.cases} pipelines, {batches} batches an epoch in all, {failures} failures")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
