import pathlib
import sys

import pytest

import reprodata as rd
from tests.loopback_ray import run_isolated, why_not_isolated
from tests.support import installed


@pytest.mark.timeout(330)
def test_ray_keeps_its_promises_on_a_cluster_of_two_nodes():
    installed("ray")
    if reason := why_not_isolated():
        pytest.skip(reason)
    cases = pathlib.Path(__file__).with_name("on_ray.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", cases]
    done = run_isolated(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"ray_options": {"num_cpus": 1}}, 'Pass backend="ray"'),
        ({"backend": "ray", "ray_options": {"max_restarts": 1}}, "some of num_cpus"),
        ({"backend": "ray", "start_method": "fork"}, "Leave start_method out"),
    ],
)
def test_options_that_ray_cannot_honour_are_refused(options, fix):
    with pytest.raises(rd.UsageError, match=fix):
        rd.wrap(range(3), seed=0, workers=1, **options)


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "reprodata.execution.ray.backend", raising=False)
    with pytest.raises(ImportError, match=r'pip install "\.\[ray\]"'):
        list(rd.wrap(range(3), seed=0, workers=1, backend="ray"))
