import pytest

from tests.launch.support import Forks
from tests.support import installed


@pytest.fixture(scope="session")
def paddle_run():
    installed("paddle")
    forks = Forks("paddle")
    yield forks
    forks.close()


@pytest.fixture(scope="session")
def mindspore_run():
    installed("mindspore")
    forks = Forks("mindspore")
    yield forks
    forks.close()
