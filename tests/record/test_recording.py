import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from reprodata import UsageError
from reprodata.cli import main
from reprodata.record import Recorder
from tests.support import run_python

VERSION_1 = Path(__file__).parents[1] / "golden/recording-v1.jsonl"


def record(path, batches, notes=lambda step: {}):
    with Recorder(path) as log:
        for step, _ in enumerate(log.watch(batches)):
            log.note(**notes(step))
    return path


def diff(*arguments):
    return CliRunner().invoke(main, ["diff", *map(str, arguments)])


def first(*arguments):
    result = diff(*arguments, "--format", "json")
    found = json.loads(result.stdout)["first"]
    assert result.exit_code == (found is not None)
    return found


def record_sample(path):
    batches = [{"tokens": [step, 2, 3], "text": "é"} for step in range(3)]
    return record(path, batches, lambda step: {"loss": step / 4, "logits": np.arange(20.0), "bad": np.inf})


def test_a_version_1_recording_equals_one_made_today(tmp_path):
    assert first(VERSION_1, record_sample(tmp_path / "new")) is None


def test_differing_data_is_blamed_before_the_result(tmp_path):
    a, b = (
        record(
            tmp_path / str(size),
            [{"tokens": [0] * n} for n in [5] * 13 + [size]],
            lambda step, size=size: {"loss": size * (step == 13)},
        )
        for size in (645, 666)
    )
    assert {"kind": "data", "epoch": 0, "step": 13, "field": "tokens"}.items() <= first(a, b).items()
    assert "`tokens` has 645 elements against 666" in diff(a, b).stdout


@pytest.mark.parametrize("size", [2, 1000])
def test_a_result_is_blamed_beyond_the_tolerance_only(tmp_path, size):
    one, other = np.ones(size, np.float32), np.ones(size, np.float32)
    one[0] = other[0] = np.nan
    other[-1] = 1.001
    a = record(tmp_path / "a", range(3), lambda step: {"logits": one})
    b = record(tmp_path / "b", range(3), lambda step: {"logits": other if step else one})
    for options in ([], ["--atol", "1e-4"]):
        expected = {"kind": "value", "step": 1, "field": "logits", "element": [size - 1]}
        assert expected.items() <= first(a, b, *options).items()
    assert first(a, b, "--rtol", "0.01") is None
    assert "not to blame" in diff(a, b).stdout


@pytest.mark.parametrize(
    ("batches", "expected"),
    [
        ([0, 1, 4, 3, 2, 5], {"kind": "data", "step": 2, "reordered": True, "shift": None}),
        ([2, 3, 4, 5, 6, 7], {"kind": "data", "step": 0, "reordered": False, "shift": -2}),
        ([0, 9, 1, 2, 3, 4], {"kind": "data", "step": 1, "shift": 1}),
        ([0, 1, 7, 8, 9, 6], {"kind": "data", "step": 2, "reordered": False, "shift": None}),
        ([0, 1, 2], {"kind": "length", "step": 3}),
    ],
)
def test_order_shift_and_length_are_told_apart(tmp_path, batches, expected):
    assert (
        expected.items() <= first(record(tmp_path / "a", range(6)), record(tmp_path / "b", batches)).items()
    )


def test_each_watch_is_an_epoch_and_a_repeated_note_is_kept(tmp_path):
    for name in (1, 2):
        with Recorder(tmp_path / str(name)) as log:
            log.note(weights=1.0)
            for epoch in range(2):
                for _ in log.watch(lambda: iter("ab")):
                    log.note(loss=name * epoch)
                    log.note(loss=0)
    assert {"epoch": 1, "step": 0, "field": "loss"}.items() <= first(tmp_path / "1", tmp_path / "2").items()


def test_header_differences_are_shown_and_are_no_finding(tmp_path, monkeypatch):
    for rank in "01":
        monkeypatch.setenv("PADDLE_TRAINER_ID", rank)
        monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
        monkeypatch.setenv("OMP_NUM_THREADS", f"1{rank}")
        record(tmp_path / rank, [1])
    result = diff(tmp_path / "0", tmp_path / "1")
    assert result.exit_code == 0
    assert "rank is 0 against 1" in result.stdout
    assert "threads.OMP_NUM_THREADS is 10 against 11" in result.stdout


def test_a_killed_run_is_readable_to_its_last_step(tmp_path):
    code = """
        import os, signal, sys
        from reprodata.record import Recorder
        with Recorder(sys.argv[1]) as log:
            for step in log.watch(range(9)):
                if step == 4:
                    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
                log.note(loss=step)
    """
    assert run_python(code, tmp_path / "killed", check=False).returncode != 0
    with (tmp_path / "killed").open("a") as file:
        file.write('{"epoch":0,"st')
    whole = record(tmp_path / "whole", range(9), lambda step: {"loss": step})
    assert {"kind": "length", "step": 5}.items() <= first(tmp_path / "killed", whole).items()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_line_endings_marks_and_blank_lines_do_not_matter(tmp_path, encoding):
    (tmp_path / "saved").write_bytes(
        ("\n" + VERSION_1.read_text()).replace("\n", "\r\n\r\n").encode(encoding)
    )
    assert json.loads(diff(VERSION_1, tmp_path / "saved", "--format", "json").stdout) == {"first": None}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a recording"),
        (b"\x80\x04binary", "not a recording"),
        (b"\xff\xfebinary!", "not a recording"),
        (b'{"loss": 1}', "not a recording"),
        (b'{"format": "reprodata-recording", "version": 3}', "Upgrade"),
        (b'{"format": "reprodata-recording", "version": 1}\n{"epo\n{}', "line 2"),
        (b'{"format": "reprodata-recording", "version": 1}\n[]', "line 2"),
        (b'{"format": "reprodata-recording", "version": 1}\n{"epoch": 0,}\n', "line 2"),
        (None, "cannot read"),
    ],
)
def test_other_files_exit_2(tmp_path, content, message):
    if content is not None:
        (tmp_path / "other").write_bytes(content)
    result = diff(VERSION_1, tmp_path / "other")
    assert result.exit_code == 2
    assert message in result.stderr


def test_an_existing_file_is_kept_unless_told(tmp_path):
    path = record_sample(tmp_path / "run")
    with pytest.raises(UsageError, match="overwrite=True"):
        Recorder(path)
    assert first(path, VERSION_1) is None
    Recorder(path, overwrite=True).close()
    assert first(path, VERSION_1)["kind"] == "length"


def test_misuse_is_refused(tmp_path):
    with Recorder(tmp_path / "run") as log:
        with pytest.raises(UsageError, match="cannot digest field 'model'"):
            log.note(model=object())
        with pytest.raises(UsageError, match="iterable"):
            log.watch(3)
    with pytest.raises(UsageError, match="closed"):
        log.note(loss=1)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RANK": "0"}, None),
        ({"RANK": "captain", "WORLD_SIZE": "2"}, None),
        ({"RANK": "1", "WORLD_SIZE": "2"}, 1),
    ],
)
def test_a_recorder_opens_whatever_the_launchers_variables_say(tmp_path, monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert json.loads(record(tmp_path / "run", []).read_text())["rank"] == expected


def test_the_report_keeps_its_keys(tmp_path, monkeypatch):
    a = record(tmp_path / "a", [1], lambda step: {"loss": [0.0, 1.0]})
    monkeypatch.setenv("PYTHONHASHSEED", "77")
    b = record(tmp_path / "b", [1], lambda step: {"loss": [0.0, 2.0]})
    report = json.loads(diff(a, b, "--format", "json").stdout)
    assert report.keys() == {"first", "header"}
    assert report["first"] == {
        "kind": "value",
        "epoch": 0,
        "step": 0,
        "field": "loss",
        "detail": "is 1.0 against 2.0 at [1]",
        "element": [1],
        "reordered": False,
        "shift": None,
    }
