"""Each case in cases/ is a small project. A comment names the rules that must fire on its line; no other may.

A case starts with `--- title`. It is one file, or several that each start with `=== path`.
"""

import re
from pathlib import Path

import pytest

from reprodata.scan import engine, rules

IMPORTS = (
    "import glob, os, random, time, unittest, numpy as np, paddle, pytest, torch; from pathlib import Path\n"
)
PLACE = ("path", "line", "code")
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
def test_hazards_are_found_and_look_alikes_stay_quiet(title, project):
    case = CASES[title] if CASES[title].startswith("===") else "=== module.py\n" + CASES[title]
    files = dict(block.split("\n", 1) for block in re.split(r"^=== ", case, flags=re.MULTILINE)[1:])
    expected = []
    for name, text in sorted(files.items()):
        project.write(name, ("\n" if name.endswith("__init__.py") else IMPORTS) + text)
        lines = enumerate(text.split("\n"), 2)
        expected += [(name, number, code) for number, line in lines for code in re.findall(r"RD\d+", line)]
    assert bool(expected) != title.startswith("quiet")
    assert project.report()["skipped"] == []
    assert sorted(project.found(fields=PLACE)) == expected
    # pre-commit names single files, and has to see in each what a scan of the whole project sees.
    assert sorted(row for name in files for row in project.found(name, fields=PLACE)) == expected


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
