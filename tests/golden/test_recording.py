"""A recording of every kind of field, as the first release wrote it."""

import datetime
import decimal
import enum
import fractions
import json
import pathlib
import types
import uuid

import numpy as np
import pandas as pd
import scipy.sparse
from click.testing import CliRunner

import reprodata as rd
from reprodata.cli import main

STORED = pathlib.Path(__file__).with_name("recording.jsonl")
Split = enum.Enum("Split", "train test")
BATCH = {
    "arrays": (
        np.arange(6, dtype="f4").reshape(2, 3),
        np.array(["a", "bc"]),
        np.array([b"a"]),
        np.zeros(1, "V2"),
    ),
    "scalars": [
        None,
        True,
        2**70,
        0.5,
        1j,
        "é",
        b"\0",
        bytearray(b"a"),
        Split.test,
        pathlib.PurePosixPath("a/b"),
    ],
    "spelled": (
        *(datetime.date(2020, 1, 2), datetime.time(3), datetime.timedelta(4)),
        *(decimal.Decimal("0.5"), fractions.Fraction(1, 3), uuid.UUID(int=5)),
    ),
    "containers": [[], {}, {"x", "y"}, {3: 1, (1, "a"): 2, "a.b": 3}, types.SimpleNamespace(a=range(2))],
    "masked": np.ma.masked_equal([1, 2], 1),
    "tables": (pd.DataFrame({"a": [1]}), pd.DataFrame([[1, 2]], columns=["a", "a"])),
    "sparse": scipy.sparse.eye(2),
}


def record(path):
    with rd.Recorder(path) as log:
        log.note(weights=np.arange(40.0))
        for _ in range(2):
            for _ in log.watch([BATCH, np.arange(3)]):
                log.note(loss=0.25, odd=[float("nan"), float("inf")], text="note")
                log.note(loss=0.5)
    return [json.loads(line) for line in path.read_text().splitlines()]


def names(header):
    return {
        (name, inner) for name, value in header.items() for inner in (value if name == "threads" else [""])
    }


def test_the_same_run_is_recorded_as_it_was(tmp_path):
    header, *steps = record(tmp_path / "new.jsonl")
    old_header, *old_steps = map(json.loads, STORED.read_text().splitlines())
    assert [(each.get("data"), each.get("notes", {})) for each in steps] == [
        (each.get("data"), each["notes"]) for each in old_steps
    ]
    assert names(header) >= names(old_header) and header["versions"].keys() >= {
        "python",
        "reprodata",
        "numpy",
    }
    assert header["format"] == old_header["format"]


def test_a_stored_recording_equals_a_new_one(tmp_path):
    record(tmp_path / "new.jsonl")
    assert CliRunner().invoke(main, ["diff", str(STORED), str(tmp_path / "new.jsonl")]).exit_code == 0
