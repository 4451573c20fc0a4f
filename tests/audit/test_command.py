import json
import os
import subprocess
import sys
import textwrap

import psutil
import pytest
from click.testing import CliRunner

from reprodata import UsageError
from reprodata.audit import check, engine
from reprodata.audit.checks import reruns
from reprodata.cli import audit as cli
from reprodata.cli import main
from tests.audit.support import IN_PLACE_IF_REFUSED
from tests.support import installed


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_SILENT_SECONDS", 600)  # a busy machine must not add lines of progress

    def run(source, *options, target="data.py:make"):
        (tmp_path / "data.py").write_text(textwrap.dedent(source))
        return CliRunner().invoke(main, ["audit", target, *options, *IN_PLACE_IF_REFUSED])

    return run


def test_json_is_alone_on_standard_output_and_names_skipped_checks(audit, capfd):
    source = """
        import os, numpy as np
        def make():
            os.write(1, b"noise")
            while True:
                yield {"id": 1, "image": np.random.default_rng().random(3)}
    """
    result = audit(source, "--format", "json", "--batches", "3", target="data:make")
    report = json.loads(result.stdout)
    (finding,) = report["findings"]
    assert (result.exit_code, report["stable"], capfd.readouterr().out) == (1, False, "")
    assert [finding[key] for key in ("cause", "epoch", "step", "field")] == ["unseeded", 0, 0, "image"]
    assert finding["where"].endswith("data.py:6")
    skipped = {check["name"] for check in report["checks"] if check["status"] == "skipped"}
    assert skipped == {"seed-ignored", "worker-count", "same-across-ranks"}


def test_a_clean_loader_exits_0_with_a_plain_row_for_each_check(audit):
    result = audit("make = [1, 2, 3]")
    assert result.exit_code == 0
    assert "\x1b" not in result.output
    assert sorted(line.split()[1] for line in result.stdout.splitlines()[:13]) == sorted(engine.CHECKS)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("", "data.py:", "file.py:name"),
        ("", "gone.py:make", "no file gone.py"),
        ("", "gone:make", "no module 'gone'"),
        ("def build(): ...", "data.py:make", "It defines: build"),
        ("import gone", "data.py:make", "ModuleNotFoundError"),
        ("def make(:", "data.py:make", "SyntaxError"),
        ("def make():\n yield 1 / 0", "data.py:make", "data.py:2 while reading epoch 0, step 0"),
        ("def make(root): ...", "data.py:make", "'root'"),
        ("def make(): ...", "data.py:make", "not a loader"),
        ("make = []", "data.py:make", "yields nothing"),
        ("make = [{'x': object()}]", "data.py:make", "cannot digest field 'x'"),
        ("import os; os._exit(3)", "data.py:make", "status 3"),
    ],
)
def test_bad_input_exits_2_with_one_message(audit, source, target, message):
    result = audit(source, "--format", "json", target=target)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert message in result.stderr


@pytest.mark.parametrize("option", ["batches", "epochs", "timeout"])
def test_bounds_must_be_positive(option):
    with pytest.raises(UsageError, match=option):
        check([1], **{option: 0})


def test_a_closure_is_audited_from_python():
    words = ["ant", "bee", "cat"]
    (finding,) = check(lambda: list(set(words))).findings
    assert (finding.cause, finding.where) == ("hash-order", f"{__file__}:{sys._getframe().f_lineno - 1}")


@pytest.mark.parametrize("fork", {False, engine.FORK})
def test_a_hung_target_is_reported_and_leaves_no_process(audit, monkeypatch, fork):
    monkeypatch.setattr(engine, "FORK", fork)
    before = psutil.Process().children(recursive=True)
    result = audit("import threading; threading.Event().wait()", "--timeout", "0.5")
    assert result.exit_code == 2
    assert "hung" in result.stderr
    assert set(psutil.Process().children(recursive=True)) <= set(before)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands a supervisor the orphans of its run")
def test_nothing_outlives_a_killed_audit(tmp_path):
    os.mkfifo(tmp_path / "pid")
    (tmp_path / "data.py").write_text(
        "import subprocess, sys, threading\n"
        "command = [sys.executable, '-c', 'import time; time.sleep(100)']\n"
        "child = subprocess.Popen(command, start_new_session=True)\n"
        "with open('pid', 'w') as pipe: print(child.pid, file=pipe)\n"
        "threading.Event().wait()\n"
    )
    command = [sys.executable, "-m", "reprodata", "audit", "--in-place", "data.py:make"]
    with subprocess.Popen(command, cwd=tmp_path, env={**os.environ, "TMPDIR": str(tmp_path)}) as audit:
        stray = int((tmp_path / "pid").read_text())
        family = psutil.Process(audit.pid).children(recursive=True)
        audit.kill()
    assert stray in [process.pid for process in family]
    # The first is the supervisor. It is an orphan now, and not every container's init reaps those.
    assert psutil.wait_procs(family[1:], timeout=60)[1] == []


def test_slow_libraries_are_imported_once_and_a_slow_audit_shows_progress(audit, tmp_path, monkeypatch):
    installed("scipy")
    monkeypatch.setattr(cli, "_SILENT_SECONDS", 0)
    source = """
        import os, sys
        with open("imported", "a") as log:
            print("scipy.fft" in sys.modules, os.environ["NO_ALBUMENTATIONS_UPDATE"], file=log)
        import scipy.fft
        make = [1, 2, 3]
    """
    monkeypatch.delenv("NO_ALBUMENTATIONS_UPDATE", raising=False)
    monkeypatch.setattr(reruns, "hash_seeds", lambda trials: range(0))
    result = audit(source, "--in-place")
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (0, "Auditing: hash-order")
    first, *later = (tmp_path / "imported").read_text().splitlines()
    assert (first, set(later)) == ("False 1", {f"{engine.FORK} 1"})
