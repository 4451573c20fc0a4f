"""`reprodata audit train.py` on real Paddle and MindSpore. An audit takes seconds, so each has several faults."""

import json
import pathlib

import pytest

from reprodata.audit import engine
from reprodata.audit.checks import reruns
from reprodata.audit.isolation import Isolation
from reprodata.audit.script import engine as scripts
from tests.audit.support import AUDIT
from tests.launch.namespaces import refusal
from tests.launch.support import call, write
from tests.support import installed

PADDLE, MINDSPORE = (
    pathlib.Path(__file__).with_name(f"{name}_script.py") for name in ("paddle", "mindspore")
)


def audit(folder, script, *faults):
    installed(script.stem.removesuffix("_script"))
    done = call(folder, *AUDIT, "--format", "json", script, *faults, status=None)
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (not report["stable"])
    return report


def blamed(report):
    """Each root cause, with the comment at the end of its line."""
    found = {}
    for finding in report["findings"]:
        if not finding["symptom_of"]:
            path, _, number = finding["where"].rpartition(":")
            found[finding["cause"]] = (
                pathlib.Path(path).read_text().splitlines()[int(number) - 1].split("# ")[-1]
            )
    return found


def test_a_reproducible_script_is_stable_and_the_users_files_are_as_they_were(tmp_path):
    installed("paddle")
    (tmp_path / "output").mkdir()
    for name in ("log.txt", "output/model"):
        (tmp_path / name).write_text("last week's")
    done = call(tmp_path, *AUDIT, "-m", "tests.audit.paddle_script", "long", "ranks", env=_finding_tests())
    assert "20 to 40 times" in done.stderr.splitlines()[0]
    passed = {line.split()[1] for line in done.stdout.splitlines() if line.startswith("passed")}
    assert passed >= {
        "unseeded",
        "worker-count",
        "same-every-epoch",
        "same-across-ranks",
        "weights",
        "computation",
    }
    assert "Stable." in done.stdout and "after 8 batches" in done.stdout
    assert (tmp_path / "output/model").read_text() == "last week's"
    assert refusal() or (tmp_path / "log.txt").read_text() == "last week's"


def _finding_tests():
    return {"PYTHONPATH": str(PADDLE.parents[2])}


def test_an_unseeded_model_is_blamed_on_the_weights_and_not_the_data(tmp_path):
    report = audit(tmp_path, PADDLE, "model")
    assert (report["differs_in"], blamed(report)) == (["weights"], {"weights": "model"})
    assert "paddle.seed" in report["findings"][0]["fix"]
    assert report["reprodata_run"]["cured"] is True
    assert report["stopped"] == "after 4 batches, before the first checkpoint"
    assert not (tmp_path / "output").exists()


def test_each_fault_of_the_data_has_its_line_and_a_counter_is_not_cured(tmp_path):
    for name in ("a", "bb", "ccc"):
        write(tmp_path, "", f"files/{name}")
    report = audit(tmp_path, PADDLE, "listing", "set", "counter", "noise")
    lines = {"history": "counter", "hash-order": "set", "listing-order": "listing", "computation": "noise"}
    assert (report["differs_in"], blamed(report)) == (["data", "computation"], lines)
    assert report["reprodata_run"]["cured"] is False
    assert "calls" in report["reprodata_run"]["not_covered"][0]


def test_global_draws_follow_the_workers_and_repeat_on_each_rank(tmp_path):
    report = audit(tmp_path, PADDLE, "global", "ranks")
    assert blamed(report) == {"worker-count": "global", "same-across-ranks": "seeding"}
    assert report["reprodata_run"]["cured"] is True


def test_a_stock_shuffle_is_blamed_on_the_loader_and_not_on_the_samples_own_seeds(tmp_path):
    assert blamed(audit(tmp_path, PADDLE, "shuffle")) == {"worker-count": "shuffle"}


@pytest.mark.parametrize("fork", {False, engine.FORK})
def test_a_look_at_a_batch_and_a_second_loader_do_not_hide_a_fault(tmp_path, monkeypatch, fork):
    code = """
        import os, reprodata as rd
        first = rd.Pipeline(range(8)).shuffle().reader(seed=1)
        second = rd.Pipeline(range(50)).shuffle().reader(seed=int.from_bytes(os.urandom(4), "big"))
        next(iter(first))
        for number in first:
            pass
        for number in second:
            pass
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(engine, "FORK", fork)
    monkeypatch.setattr(reruns, "hash_seeds", lambda trials: range(0))
    report = scripts.audit(write(tmp_path, code), (), False, 10, 2, 60, Isolation(in_place=bool(refusal())))
    (finding,) = report.findings
    assert (finding.cause, finding.field, finding.where) == (
        "unseeded",
        "loader 2",
        f"{tmp_path}/train.py:4",
    )
    assert report.cure.cured is False


def test_a_seed_from_the_pid_is_told_from_a_pid_in_the_log(tmp_path):
    assert blamed(audit(tmp_path, PADDLE, "global", "pid")) == {"unseeded": "pid"}


def test_an_unseeded_mindspore_model_is_blamed_on_the_weights(tmp_path):
    meta = tmp_path / write(tmp_path, "last week's", "output/net-graph.meta")  # ModelCheckpoint removes it
    report = audit(tmp_path, MINDSPORE, "model", "graph")
    assert (report["differs_in"], blamed(report)) == (["weights"], {"weights": "model"})
    assert report["stopped"] == "after 6 batches, before the first checkpoint"
    assert refusal() or (list(meta.parent.iterdir()), meta.read_text()) == ([meta], "last week's")


def test_mindspores_dropout_is_named_whether_or_not_these_runs_show_it(tmp_path):
    report = audit(tmp_path, MINDSPORE, "dropout")
    *others, computation = report["checks"]
    assert "failed" not in {check["status"] for check in others}
    if computation["status"] == "failed":  # its threads race, which a few steps need not show
        assert (blamed(report), report["reprodata_run"]["cured"]) == ({"computation": "dropout"}, False)
    else:
        assert computation["status"] == "skipped" and f"Dropout of {MINDSPORE}" in computation["detail"]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 / 0", "raised ZeroDivisionError at"),
        ("sys.exit(3)", "exited with status 3"),
        ("os.abort()", "ended (status -6)"),
        ("threading.Event().wait()", "hung: after 2 s"),
        ("", "read no batch"),
    ],
)
def test_a_script_that_cannot_be_audited_exits_2_with_the_end_of_its_output(tmp_path, code, message):
    script = write(tmp_path, f"import os, sys, threading\nprint('given', *sys.argv[1:])\n{code}")
    done = call(
        tmp_path, *AUDIT, "--timeout", 2 if "hung" in message else 60, script, "--epochs", "x", status=2
    )
    assert message in done.stderr and not done.stdout
    assert "given --epochs x" in done.stderr.partition("The end of its output:")[2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (["gone.py"], "no script 'gone.py'"),
        (["-m", "gone"], "No module is named 'gone'"),
        (["-m", "paddle.distributed.launch", "train.py"], "only starts ranks"),
        (["sh", "train.sh"], "not a Python script"),
        (["data.py:make", "more"], "takes no arguments"),
    ],
)
def test_what_is_no_script_is_refused_in_one_line(tmp_path, line, message):
    (error,) = call(tmp_path, *AUDIT, *line, status=2).stderr.splitlines()
    assert message in error
