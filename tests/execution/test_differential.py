import pytest

from reprodata.execution import executor
from tests.differential import compare


@pytest.mark.parametrize("first", [0, 30])
def test_random_pipelines_read_alike_everywhere(first):
    assert sum(compare(number) for number in range(first, first + 20)) > 50


@pytest.mark.parametrize(("number", "method"), [(207, "spawn"), (214, "forkserver"), (203, "spawn")])
def test_also_in_workers_that_are_not_forks(number, method):
    assert compare(number, start_methods=[method])


def test_it_notices_when_batches_are_not_copied(monkeypatch):
    monkeypatch.setattr(executor, "snapshot", lambda value: value)
    with pytest.raises(AssertionError, match="case"):
        for number in range(25):
            compare(number)
