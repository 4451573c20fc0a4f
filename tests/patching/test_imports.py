import contextlib
import importlib
import sys
import types

import pytest

from reprodata.patching.imports import when_imported
from tests.support import installed, run_python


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


def test_a_post_import_hook_of_wrapt_runs_too_whichever_came_first(late, tmp_path):
    installed("wrapt")
    code = """
        import sys, wrapt
        from reprodata.patching.imports import when_imported
        register = {
            "ours": lambda: when_imported("late_module", lambda module: print("ours")),
            "wrapt": lambda: wrapt.register_post_import_hook(lambda module: print("wrapt"), "late_module"),
        }
        for name in sys.argv[1:]:
            register[name]()
        import late_module
        print(type(late_module.__loader__).__name__, type(late_module.__spec__.loader).__name__)
    """
    for order in (["ours", "wrapt"], ["wrapt", "ours"]):
        printed = run_python(code, *order, cwd=tmp_path).stdout.split()
        assert sorted(printed) == ["SourceFileLoader", "SourceFileLoader", "body", "ours", "wrapt"]


@pytest.mark.filterwarnings("ignore::ImportWarning")
def test_finders_and_loaders_of_the_old_protocol_keep_working(monkeypatch):
    class Old:
        def find_module(self, name, path=None):
            return self if name == "old_module" else None

        def load_module(self, name):
            return sys.modules.setdefault(name, types.ModuleType(name))

    loaded = []
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Old()])
    cancel = when_imported("absent_module", loaded.append)
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("absent_module")
    cancel()
    # Later versions of Python pass over such a finder.
    if sys.version_info < (3, 12):
        when_imported("old_module", loaded.append)
        assert [importlib.import_module("old_module")] == loaded
        del sys.modules["old_module"]
