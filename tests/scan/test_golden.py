"""tests/golden/scan has a project with a finding for each rule of release 0.1.0, and what that release wrote for it.

Those files never change. The project's files end in .txt, so that no tool takes them for our code.
"""

import json
import shutil
from pathlib import Path

import pytest

GOLDEN = Path(__file__).parents[1] / "golden/scan"
SARIF = json.loads((GOLDEN / "report.sarif").read_bytes())
CODES = [rule["id"] for rule in SARIF["runs"][0]["tool"]["driver"]["rules"]]
RELEASED = ("--select", ",".join(CODES))


@pytest.fixture(autouse=True)
def sources(project):
    for file in (GOLDEN / "project").rglob("*.txt"):
        project.write(file.relative_to(GOLDEN / "project").with_suffix(""), file.read_bytes())
    shutil.copy(GOLDEN / "baseline.json", "baseline.json")


def test_the_released_baseline_hides_its_findings_and_no_other(project):
    assert set(project.found(*RELEASED, fields=("code",))) == set(CODES)
    result = project.run(*RELEASED, "--baseline", "baseline.json")
    assert "Not shown: 19 findings" in result.stderr
    assert result.stdout.startswith("0 findings")

    faces = Path("data/faces.py")
    line = b"        shift = np.random.rand()\n"
    project.write(faces, faces.read_bytes().replace(line, line * 2, 1))
    assert project.found(*RELEASED, "--baseline", "baseline.json", fields=("code",)) == ["RD101"]


def test_a_baseline_is_written_as_released(project):
    project.run(*RELEASED, "--baseline", "new.json", "--write-baseline")
    assert Path("new.json").read_text() == (GOLDEN / "baseline.json").read_text()


@pytest.mark.parametrize("style", ["json", "github"])
def test_a_report_is_printed_as_released(project, style):
    assert project.run(*RELEASED, "--format", style).stdout == (GOLDEN / f"report.{style}").read_text()


def without_advice(log):
    """The released rules only, and of their explanations only the names of the fields."""
    driver = log["runs"][0]["tool"]["driver"]
    driver["rules"] = [
        rule | {"fullDescription": list(rule["fullDescription"]), "help": list(rule["help"])}
        for rule in driver["rules"]
        if rule["id"] in CODES
    ]
    return log


def test_sarif_keeps_its_fields_and_each_rule_its_code_name_and_level(project):
    log = json.loads(project.run(*RELEASED, "--format", "sarif").stdout)
    assert without_advice(log) == without_advice(SARIF)


def test_later_rules_keep_their_codes_names_and_levels(project):
    rules = json.loads(project.run("--format", "sarif").stdout)["runs"][0]["tool"]["driver"]["rules"]
    assert [
        (r["id"], r["name"], r["defaultConfiguration"]["level"]) for r in rules if r["id"] not in CODES
    ] == [
        ("RD205", "hard-coded-seed", "warning"),
        ("RD206", "seed-not-passed", "warning"),
        ("RD207", "same-across-ranks", "warning"),
        ("RD307", "sample-history", "warning"),
        ("RD308", "source-mutated", "error"),
    ]
