import gc
import multiprocessing
import threading

import pytest
from hypothesis import HealthCheck, settings

from tests.launch.support import Forks
from tests.support import installed

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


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
