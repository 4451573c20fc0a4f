"""Each case in cases/ is a small file. A comment names the rules that must fire on its line; no other may."""

import re
from pathlib import Path

import pytest

from reprodata.scan import engine, rules

IMPORTS = (
    "import glob, os, random, time, unittest, numpy as np, paddle, pytest, torch; from pathlib import Path\n"
)
CASES = dict(
    block.split("\n", 1)
    for file in sorted(Path(__file__).with_name("cases").glob("*.txt"))
    for block in re.split(r"^--- ", file.read_text(), flags=re.MULTILINE)[1:]
)


def found(folder, code, name="module.py"):
    (folder / "pyproject.toml").touch()
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(IMPORTS + code)
    result = engine.scan([path])
    assert not result.skipped
    return sorted((finding.line - 1, finding.rule.code) for finding in result.findings)


@pytest.mark.parametrize("title", CASES)
def test_hazards_are_found_and_look_alikes_stay_quiet(title, tmp_path):
    lines = enumerate(CASES[title].split("\n"), 1)
    expected = [(number, code) for number, line in lines for code in re.findall(r"RD\d+", line)]
    assert bool(expected) != title.startswith("quiet")
    assert found(tmp_path, CASES[title]) == expected


def test_every_rule_has_a_case():
    assert set(re.findall(r"RD\d+", "".join(CASES.values()))) == set(rules.RULES)


def test_a_file_counts_as_data_code_by_its_place_in_the_project_only(tmp_path):
    code = "def f():\n    return random.random()\n"
    project = tmp_path / "data"
    project.mkdir()
    assert found(project, code, "util.py") == []
    assert found(project, code, "datasets/util.py") == [(2, "RD101")]


@pytest.mark.parametrize(
    ("conftest", "expected"),
    [
        ("", [(2, "RD105")]),
        ("import random, pytest\n@pytest.fixture(autouse=True)\ndef fix():\n    random.seed(0)\n", []),
    ],
)
def test_a_conftest_that_seeds_every_test_is_believed(tmp_path, conftest, expected):
    (tmp_path / "conftest.py").write_text(conftest)
    code = "def test_a():\n    assert random.random() == pytest.approx(1)\n"
    assert found(tmp_path, code, "unit/test_a.py") == expected


def test_the_rule_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "scan-rules.md"
    assert page.read_text() == rules.manual(), "Run: reprodata scan --explain all > docs/scan-rules.md"
