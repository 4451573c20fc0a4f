import pathlib
import shutil
import sys

import pytest

from tests.loopback_ray import run_isolated, why_not_isolated
from tests.support import installed


def test_shard_files_on_a_real_s3_server():
    installed("s3fs")
    if shutil.which("weed") is None:
        pytest.skip("SeaweedFS is not installed")
    if reason := why_not_isolated():
        pytest.skip(reason)
    cases = pathlib.Path(__file__).with_name("on_s3.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", cases]
    done = run_isolated(command, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
