import ast
import contextlib
import sys
from pathlib import Path

import numpy as np
import pytest

from reprodata.audit.checks import reruns
from reprodata.audit.engine import CHECKS, audit
from reprodata.audit.isolation import Isolation
from reprodata.audit.runner import TrialRunner
from tests.launch.namespaces import refusal
from tests.support import installed

HERE = Path(__file__).parent


def expectations(file):
    """Read from the text, since importing a framework here would only cost time."""
    text = (HERE / file).read_text()
    lines, cases = dict(enumerate(text.splitlines(), 1)), []
    for node in ast.parse(text).body:
        for expect in getattr(node, "decorator_list", ()):
            own = [
                number for number in range(node.lineno, node.end_lineno + 1) if lines[number].endswith("# <-")
            ]
            named = [number for number, line in lines.items() if line.endswith(f"# <- {node.name}")]
            causes = [cause.value for cause in expect.args]
            cases.append(pytest.param(node.name, causes, next(iter(own + named), None), id=node.name))
    return cases


@pytest.fixture(scope="class")
def runner():
    with contextlib.closing(TrialRunner()) as shared:
        yield shared


def assert_verdict(runner, file, name, causes, line):
    with pytest.MonkeyPatch.context() as patch:
        if "hash-order" not in causes:  # each hash seed costs an interpreter
            patch.setattr(reruns, "hash_seeds", lambda trials: range(1, 2))
        report = audit(f"{HERE / file}:{name}", 16, 2, 60, Isolation(in_place=bool(refusal())), runner=runner)
    assert [">" * bool(finding.symptom_of) + finding.cause for finding in report.findings] == causes, name
    failed = {check.name for check in report.checks if check.status == "failed"}
    assert failed == {cause.lstrip(">") for cause in causes}
    assert all(finding.where for finding in report.findings), name
    if line is not None:
        assert report.findings[0].where == f"{HERE / file}:{line}", name
    return report


def test_each_cause_has_two_loaders_of_its_own():
    causes = [case.values[1] for case in expectations("loaders.py")]
    assert [cause for cause in CHECKS if causes.count([cause]) < 2] == []


class TestPlainLoaders:
    @pytest.mark.parametrize(("name", "causes", "line"), expectations("loaders.py"))
    def test_a_loader_gets_its_causes_and_no_others(self, runner, name, causes, line):
        if name == "copied_to_workers" and sys.platform != "linux":
            pytest.skip("it forks")
        assert_verdict(runner, "loaders.py", name, causes, line)

    @pytest.mark.parametrize(("name", "causes", "line"), expectations("scoped_loaders.py"))
    def test_a_reader_gets_only_what_scopes_cannot_cure(self, runner, name, causes, line):
        report = assert_verdict(runner, "scoped_loaders.py", name, causes, line)
        assert not any(
            "rd.Pipeline" in finding.fix or "rd.wrap" in finding.fix for finding in report.findings
        )

    def test_a_race_gives_the_same_report_every_time(self, runner):
        one, other = (
            assert_verdict(runner, "loaders.py", "global_on_thread", ["shared-global"], None)
            for _ in range(2)
        )
        assert one == other
        assert "rd.wrap" in one.findings[0].fix
        (finding,) = one.findings
        assert (finding.epoch, finding.step, finding.element, finding.thread) == (0, 0, (0,), "prefetch")
        # Undisturbed, the thread draws the first number of its seed.
        first = np.random.RandomState([1, 0]).rand()
        assert [float(value) == first for value in finding.values] == [True, False]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("library", ["paddle", "mindspore", "torch"])
def test_stock_loaders_get_their_causes(library):
    installed(library)
    with contextlib.closing(TrialRunner()) as runner:
        for case in expectations(f"{library}_loaders.py"):
            assert_verdict(runner, f"{library}_loaders.py", *case.values)
