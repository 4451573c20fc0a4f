import pytest

from reprodata.shards import faults
from tests.shards.files import served
from tests.shards.proxy import proxied
from tests.support import installed


@pytest.fixture
def short_waits(monkeypatch):
    """Retry as often as ever, with almost no wait. Forked workers inherit this."""
    monkeypatch.setattr(faults, "LONGEST_WAIT", 0.002)


@pytest.fixture
def proxy(tmp_path, short_waits):
    """A web server for `tmp_path / "data"`, behind a proxy that is calm until a test tells it otherwise."""
    installed("fsspec")
    (tmp_path / "data").mkdir()
    with served(tmp_path / "data") as (address, requests), proxied(address) as proxy:
        proxy.requests = requests
        yield proxy
