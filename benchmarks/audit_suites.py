"""How long `reprodata audit` takes on each suite's script, and what it blames.

Run it from the repository's root, where the suites are installed: python -m benchmarks.audit_suites [NAME...]
"""

import inspect
import json
import pathlib
import re
import subprocess
import sys
import tempfile
import time
import types

from tests.suites import test_mindspore_suites, test_paddle_suites

NAMES = ("paddleseg", "paddledet", "mindcv", "mindocr", "mindyolo")


def audit(name, folder):
    data = folder / "data"
    data.mkdir()
    if name.startswith("mind"):
        test_mindspore_suites.make_data(data)
    else:
        inspect.unwrap(test_paddle_suites.data)(types.SimpleNamespace(mktemp=lambda _: data))
    script = test_paddle_suites.SCRIPTS / f"train_{name}.py"
    command = [sys.executable, "-m", "reprodata", "audit", "--format", "json", script, "--data", data]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    if done.returncode == 2:
        sys.exit(done.stderr)
    report = json.loads(done.stdout)
    cured = report["reprodata_run"]["cured"]
    print(f"{name:10} {time.perf_counter() - start:5.1f} s  {report['runs']} runs  cured: {cured}")
    for finding in report["findings"]:
        print(
            f"    {finding['cause']:18} {re.sub('.*site-packages/', '', str(finding['where']))}", flush=True
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        with tempfile.TemporaryDirectory() as folder:
            audit(name, pathlib.Path(folder))
