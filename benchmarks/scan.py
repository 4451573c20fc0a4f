"""Time the scan of a package against `ast.parse` over the same files, on one core.

    python benchmarks/scan.py [FOLDER] [--rounds N]

The folder is Paddle's installed package by default.
"""

import argparse
import ast
import importlib.util
import platform
import time
import warnings
from pathlib import Path

from reprodata.scan import engine, report


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    paddle = importlib.util.find_spec("paddle")
    if options.folder is None and paddle is None:
        parser.error("Paddle is not installed. Install it, or name another folder.")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1.")
    folder = options.folder or Path(paddle.origin).parent

    result = engine.scan([folder])  # Also warms the file cache for both sides.
    sources = [path.read_bytes() for path in result.scanned if path.suffix.lower() != ".ipynb"]

    def parse():
        for source in sources:
            ast.parse(source)

    def scan():
        report.FORMATS["text"](engine.scan([folder]))

    warnings.simplefilter("ignore")
    rounds = [(cpu_seconds(parse), cpu_seconds(scan)) for _ in range(options.rounds)]
    parsing, scanning = map(min, zip(*rounds, strict=True))
    print(f"Python {platform.python_version()}, CPU time, best of {options.rounds}")
    print(f"{len(sources)} files, {sum(map(len, sources)) / 1e6:.1f} MB, {len(result.findings)} findings")
    print(f"ast.parse  {parsing:6.2f} s  (the files are already in memory)")
    print(f"scan       {scanning:6.2f} s  (finding, reading, parsing, rules and output)")
    print(f"ratio      {scanning / parsing:6.2f}")


if __name__ == "__main__":
    main()
