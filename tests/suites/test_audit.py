"""The audit blames lines inside installed suites. benchmarks/audit_suites.py times it on all of them."""

import json
import pathlib

import pytest

from tests.audit.support import AUDIT
from tests.launch.support import call, offline
from tests.suites.test_mindspore_suites import SCRIPTS, make_data
from tests.suites.test_paddle_suites import data  # noqa: F401


def audit(folder, script, *arguments):
    """The report, and the text of each cause's line."""
    line = [*offline(), *AUDIT, "--format", "json", SCRIPTS / script]
    env = {"HOME": str(folder), "OMP_NUM_THREADS": "1"}
    report = json.loads(call(folder, *line, *arguments, status=1, env=env, timeout=380).stdout)
    places = {finding["cause"]: finding["where"].rpartition(":") for finding in report["findings"]}
    return report, {
        cause: pathlib.Path(path).read_text().splitlines()[int(number) - 1].strip()
        for cause, (path, _, number) in places.items()
    }


@pytest.mark.timeout(400)
def test_paddlesegs_transforms_follow_the_workers_and_run_cures_that(tmp_path, data):  # noqa: F811
    report, lines = audit(tmp_path, "train_paddleseg.py", "--data", data)
    assert lines == {"worker-count": "np.random.shuffle(scale_factors)", "same-across-ranks": "seed(42)"}
    assert (report["differs_in"], report["reprodata_run"]["cured"]) == (["data"], True)
    assert not list(tmp_path.rglob("*.pdparams"))


@pytest.mark.timeout(400)
def test_mindyolos_mosaic_keeps_a_buffer_and_run_does_not_cure_that(tmp_path):
    make_data(tmp_path / "data")
    report, lines = audit(tmp_path, "train_mindyolo.py", "--data", "data")
    assert lines["history"] == "self.buffer.append(index)"
    assert (report["differs_in"], report["reprodata_run"]["cured"]) == (["data"], False)
    assert not list(tmp_path.rglob("*.ckpt"))
