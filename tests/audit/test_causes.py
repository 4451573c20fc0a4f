import contextlib
import linecache
import re
import sys
from pathlib import Path

import pytest

from reprodata.audit.checks import reruns
from reprodata.audit.engine import CHECKS, audit
from reprodata.audit.launcher import Launcher
from tests.audit.loaders import EXPECTED
from tests.support import installed

HERE = Path(__file__).parent


def expectations(file):
    """Read from the text, since importing a framework here would only cost time."""
    found = re.findall(
        r"@expect\(([^)]*)\)\n(?:def|class) (\w+)(.*?)(?=\n@expect|\Z)", (HERE / file).read_text(), re.S
    )
    return [
        pytest.param(name, set(re.findall(r"[\w-]+", causes)), "# <-" in body, id=name)
        for causes, name, body in found
    ]


@pytest.fixture(scope="class")
def launcher():
    with contextlib.closing(Launcher()) as shared:
        yield shared


def assert_verdict(launcher, file, name, causes, marked):
    report = audit(f"{HERE / file}:{name}", 16, 2, 60, launcher=launcher)
    assert {finding.cause for finding in report.findings} == causes, name
    assert {check.name for check in report.checks if check.status == "failed"} == causes
    assert report.stable == (not causes)
    if marked and causes:
        path, _, line = report.findings[0].where.rpartition(":")
        assert "# <-" in linecache.getline(path, int(line))
    return report


def test_each_cause_has_two_loaders_of_its_own():
    for cause in CHECKS:
        assert list(EXPECTED.values()).count({cause}) >= 2


class TestPlainLoaders:
    @pytest.mark.parametrize(("name", "causes", "marked"), expectations("loaders.py"))
    def test_a_loader_gets_its_causes_and_no_others(self, launcher, name, causes, marked):
        if name == "copied_to_workers" and sys.platform != "linux":
            pytest.skip("it forks")
        assert_verdict(launcher, "loaders.py", name, causes, marked)

    @pytest.mark.parametrize(("name", "causes", "marked"), expectations("scoped_loaders.py"))
    def test_a_reader_gets_only_what_scopes_cannot_cure(self, launcher, name, causes, marked):
        assert_verdict(launcher, "scoped_loaders.py", name, causes, marked)

    def test_a_race_gives_the_same_report_every_time(self, launcher):
        one, other = (
            assert_verdict(launcher, "loaders.py", "global_on_thread", {"shared-global"}, True)
            for _ in range(2)
        )
        assert one == other
        (finding,) = one.findings
        assert (finding.epoch, finding.step, finding.element, finding.thread) == (0, 0, (0,), "prefetch")
        assert finding.values[0] != finding.values[1]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("library", ["paddle", "mindspore", "torch"])
def test_stock_loaders_get_their_causes(library, monkeypatch):
    installed(library)
    # Each hash seed costs an import of the framework, and the plain loaders try them all.
    monkeypatch.setattr(reruns, "hash_seeds", lambda lab: range(1, 2))
    with contextlib.closing(Launcher()) as launcher:
        for case in expectations(f"{library}_loaders.py"):
            assert_verdict(launcher, f"{library}_loaders.py", *case.values)
