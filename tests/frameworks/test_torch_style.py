"""The drop-ins for PyTorch's DataLoader and MindSpore's, case by case against stock."""

import json
import subprocess
import sys

import pytest

from tests.support import installed

# The drop-in calls a sampler's set_epoch if the program does not.
LISTED = {"distributed, 0 workers", "distributed, 2 workers"}
# On several workers, a stream that does not split itself is read once and not once by each. One that does is read by
# one worker, so its batches are cut elsewhere. PyTorch's workers cast a batch to the dtype of its first sample.
ON_WORKERS = {"stream, 2 workers", "stream, drop_last, 2 workers", "mixed dtypes, 2 workers"}


@pytest.mark.parametrize("name", ["torch", "mindspore"])
def test_it_gives_what_stock_gives_and_keeps_the_guarantee(name):
    installed(name)
    done = subprocess.run(
        [sys.executable, "-m", "tests.frameworks.torch_style", name],
        capture_output=True,
        text=True,
        timeout=170,
    )
    if "No module named 'mindspore.dataset.dataloader'" in done.stderr:
        pytest.skip("this MindSpore has no DataLoader")
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])
    assert set(seen["differ"]) == LISTED | (ON_WORKERS if name == "torch" else set())
    assert "ragged" in seen["errors"] and len(seen["errors"]) < 8
    assert all(all(each.values()) for each in seen["promises"]), seen["promises"]
    assert not seen["stock repeats"]
