"""A script's seeding means something: the audit takes a pinned evaluation for meant, and holds `run` to it."""

import pathlib

import pytest

from reprodata.audit.checks import reruns
from reprodata.audit.isolation import Isolation
from reprodata.audit.script import engine, equalities
from tests.audit.test_script import blamed
from tests.launch.namespaces import refusal
from tests.launch.support import write
from tests.support import installed

HABITS = str(pathlib.Path(__file__).with_name("habits_script.py"))


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reruns, "hash_seeds", lambda trials: range(0))

    def run(script, *arguments):
        return engine.audit(script, arguments, False, 10, 2, 120, Isolation(in_place=bool(refusal())))

    return run


def causes(report):
    return {finding.cause for finding in report.findings}


def test_a_pinned_validation_set_and_proper_shares_are_no_fault(audit):
    installed("paddle")
    report = audit(HABITS, "shares", "--seed", "1")
    # With no workers, nothing calls the function that pins it.
    assert causes(report) == {"worker-count"}
    passed = {check.name for check in report.checks if check.status == "passed"}
    assert passed >= {
        "same-every-epoch",
        "duplicate-draws",
        "seed-ignored",
        "same-across-ranks",
        "rank-split",
    }


def test_a_pinned_training_set_is_a_fault(audit):
    installed("paddle")
    assert causes(audit(HABITS, "pin-training")) >= {"same-every-epoch", "duplicate-draws"}


def test_a_split_that_follows_the_rank_is_named_among_other_draws_and_not_cured(audit):
    installed("paddle")
    report = audit(HABITS, "leak", "no-steps")
    assert causes(report) == {"worker-count", "rank-split"}
    assert (blamed(report.to_dict())["rank-split"], report.cure.cured) == ("leak", False)


def test_mindspores_split_is_named_when_its_seed_follows_the_rank(audit, tmp_path):
    installed("mindspore")
    code = """
        import os, numpy as np, mindspore.dataset as ds
        ds.config.set_seed(1 + int(os.environ.get("RANK_ID", 0)))
        train, valid = ds.NumpySlicesDataset(np.eye(20), shuffle=False).split([16, 4])  # split
        list(train.batch(4).create_tuple_iterator(num_epochs=1))
    """
    assert blamed(audit(write(tmp_path, code)).to_dict()) == {"rank-split": "split"}


@pytest.mark.parametrize(
    ("own", "protected", "cured", "detail"),
    [
        (1, 1, True, "Runs agree"),
        (2, 2, True, "Runs agree"),
        (1, 2, False, "of epoch 0 are equal. Under `reprodata run` they differ."),
        (2, 1, False, "of epoch 0 differ. Under `reprodata run` they are equal."),
    ],
)
def test_run_cures_only_what_it_keeps_equal_or_different(audit, tmp_path, own, protected, cured, detail):
    # The script looks at who runs it, so that it has this fault however good `reprodata run` is.
    code = """
        import os, sys, reprodata as rd
        is_protected = any(path.endswith("startup") for path in os.getenv("PYTHONPATH", "").split(os.pathsep))
        list(rd.Pipeline(os.listdir("files")).reader(seed=0))
        list(rd.Pipeline(range(8)).shuffle().reader(seed=1, name="rows"))
        list(rd.Pipeline(range(8)).shuffle().reader(seed=int(sys.argv[1 + is_protected]), name="rows"))
    """
    for name in "ab":
        write(tmp_path, "", f"files/{name}")
    report = audit(write(tmp_path, code), str(own), str(protected))
    assert (causes(report), report.cure.cured) == ({"listing-order"}, cured)
    assert detail in report.cure.detail


@pytest.mark.parametrize(
    ("own", "protected", "precise", "is_broken"),
    [
        (["abcdef abcdef"], "fedcba fedcba", False, False),
        (["abcdef abcdef"], "abcdef fedcba", False, True),
        (["abcdefgh abcdef"], "fedcbagh fedcba", False, False),
        (["ab ab"], "cd ef", True, True),
        # Each of these may be chance.
        (["0110 0110"], "0110 1110", False, False),
        (["ab ab"], "ab ba", True, False),
        (["abcdef abcdef", "abcdef fedcba"], "abcdef fedcba", False, False),
    ],
)
def test_a_relation_counts_unless_it_may_be_chance(own, protected, precise, is_broken):
    def run(text):
        loops = enumerate(text.split())
        return {
            equalities.SeriesKey("", "", loop): equalities.Series([*rows], precise) for loop, rows in loops
        }

    assert any(equalities.broken([*map(run, own)], run(protected))) == is_broken
