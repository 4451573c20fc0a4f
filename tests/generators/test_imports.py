import contextlib
import importlib
import sys

import pytest

from reprodata.frameworks.imports import when_imported
from tests.support import run_python


@pytest.fixture
def late(tmp_path, monkeypatch):
    """The name of a module that can be imported, and is not yet."""
    (tmp_path / "late_module.py").write_text("print('body')\nready = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield "late_module"
    sys.modules.pop("late_module", None)


def test_a_callback_runs_once_after_the_body_or_at_once(late, capsys):
    @contextlib.contextmanager
    def around():
        print("before")
        yield
        print("after")

    when_imported(late, lambda module: print(module.ready), around=around)
    when_imported(late, lambda module: print("cancelled"))()
    assert importlib.util.find_spec(late) and late not in sys.modules
    module = importlib.import_module(late)
    when_imported(late, lambda module: print("at once"))
    importlib.reload(module)
    assert capsys.readouterr().out.splitlines() == ["before", "body", "after", "True", "at once", "body"]
    assert "exec_module" not in vars(module.__loader__)


def test_importing_reprodata_loads_no_numpy_and_leaves_a_plain_module():
    run_python("""
        import pickle, sys, cloudpickle
        import reprodata as rd
        assert "numpy" not in sys.modules
        import reprodata.scope.context
        assert callable(rd.scope) and pickle.loads(cloudpickle.dumps(lambda: rd.Seed(1)))() == rd.Seed(1)
    """)
