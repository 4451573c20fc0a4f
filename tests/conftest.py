import gc
import multiprocessing
import threading

import pytest
from hypothesis import HealthCheck, settings

from tests import support
from tests.launch.support import Forks
from tests.support import installed
from tests.tiers import TIERS

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="leave out slow tests and those that need a framework"
    )


def pytest_configure(config):
    for name, (meaning, _) in TIERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    if config.getoption("--quick"):
        config.option.markexpr = "not slow and not framework"
        support.LEFT_OUT.update(("paddle", "mindspore", "torch"))


def pytest_itemcollected(item):
    path = item.nodeid.removeprefix("tests/")
    for name, (_, starts) in TIERS.items():
        if path.startswith(starts):
            item.add_marker(name)
    if {"paddle_run", "mindspore_run", "torch_run"} & set(getattr(item, "fixturenames", ())):
        item.add_marker("framework")


@pytest.fixture
def leftovers():
    """A function that lists the threads and child processes that the test has left running."""
    gc.collect()
    before = {*threading.enumerate(), *multiprocessing.active_children()}

    def running():
        now = {*threading.enumerate(), *multiprocessing.active_children()}
        return [each for each in now - before if not isinstance(each, threading._DummyThread)]

    return running


@pytest.fixture(scope="session")
def paddle_run():
    installed("paddle")
    forks = Forks("paddle")
    yield forks
    forks.close()


@pytest.fixture(scope="session")
def torch_run():
    installed("torch")
    forks = Forks("torch")
    yield forks
    forks.close()


@pytest.fixture(scope="session")
def mindspore_run():
    installed("mindspore")
    forks = Forks("mindspore")
    yield forks
    forks.close()
