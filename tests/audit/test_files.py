"""What an audit does to the user's files: nothing in a private view, and without one only what they agreed to."""

import contextlib
import os
import pathlib
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import textwrap

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

from reprodata.audit import check, engine
from reprodata.audit.checks import reruns
from reprodata.cli import main
from reprodata.launch.private_view import PrivateView
from tests.launch.namespaces import refuse_namespaces, require_private_view
from tests.launch.support import call, write
from tests.launch.test_private_view import OLD, contents

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="private views and seccomp are Linux's")
AUDIT = [sys.executable, "-m", "reprodata", "audit"]
LOOP = "import reprodata as rd\nfor batch in rd.Pipeline(range(8)).reader(seed=0): pass\n"
WRITES = """
import os, sqlite3, subprocess, numpy as np
assert os.listdir("output") == ["best"], "an earlier run shows"
with open("log", "r+") as log:
    log.truncate(2)
np.load("features.npy", mmap_mode="r+")[:] = 0
with sqlite3.connect("runs.db") as database:
    database.execute("drop table scores")
subprocess.run("rm -r output && mkdir output && mv log output", shell=True, check=True)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reruns, "hash_seeds", lambda trials: range(0))
    for name in ("log", "output/best"):
        write(tmp_path, OLD, name)
    np.save("features.npy", np.arange(9))
    with contextlib.closing(sqlite3.connect("runs.db")) as database:
        database.execute("create table scores(value)")
    write(tmp_path, WRITES + LOOP)
    write(tmp_path, WRITES + "make = [1, 2, 3]", "data.py")
    return tmp_path


@pytest.mark.parametrize(
    ("target", "fork"), [("train.py", True), ("data.py:make", True), ("data.py:make", False)]
)
def test_each_trial_finds_the_files_as_they_were_and_leaves_them_so(project, monkeypatch, target, fork):
    require_private_view()
    monkeypatch.setattr(engine, "FORK", fork)
    before = contents(project)
    result = CliRunner().invoke(main, ["audit", target])
    assert (result.exit_code, contents(project)) == (0, before), result.output
    assert "an earlier run shows" in CliRunner().invoke(main, ["audit", "--in-place", target]).output


def test_an_ordinary_user_gets_a_view_although_numpy_starts_threads(project):
    require_private_view()
    ordinary = ["unshare", "--map-user=4141", "--map-group=4141"]
    if not shutil.which("unshare") or subprocess.run([*ordinary, "true"]).returncode:
        pytest.skip("no user namespace can be made here")
    before = contents(project)
    call(project, *ordinary, *AUDIT, "train.py", env={"OPENBLAS_NUM_THREADS": "2"})
    assert contents(project) == before


def test_a_trial_that_cannot_enter_its_view_does_not_run(project, monkeypatch):
    monkeypatch.setattr(PrivateView, "refusal", lambda view: None)
    monkeypatch.setattr(PrivateView, "for_command", lambda *_: PrivateView((), str(project / "gone")))
    before = contents(project)
    result = CliRunner().invoke(main, ["audit", "train.py"])
    assert (result.exit_code, contents(project)) == (2, before)


def test_a_write_elsewhere_names_the_option_that_takes_it(project):
    require_private_view()
    if os.getuid():
        pytest.skip("an ordinary user has no folder to write to but those that take writes anyway")
    with tempfile.TemporaryDirectory(dir="/run") as elsewhere:
        write(project, f"open('{elsewhere}/cache', 'w').close()\nmake = [1]", "data.py")
        result = CliRunner().invoke(main, ["audit", "data.py:make"])
        assert result.exit_code == 2 and "--writable" in result.stderr and elsewhere in result.stderr
        assert CliRunner().invoke(main, ["audit", "data.py:make", "--writable", elsewhere]).exit_code == 0
        assert check("data.py:make", writable=[pathlib.Path(elsewhere)]).stable
        assert not os.listdir(elsewhere)


def test_a_descriptor_that_the_audit_inherits_does_not_reach_the_script(project):
    require_private_view()
    with open("log", "a") as log:
        write(project, f"import os\nos.system('echo new >&{log.fileno()}; echo new >&0')")
        call(project, *AUDIT, "train.py", status=2, pass_fds=[log.fileno()], stdin=log)
    assert (project / "log").read_text() == OLD


@pytest.mark.parametrize("ending", ["SIGINT", "SIGHUP", "SIGKILL"])
def test_an_audit_that_is_ended_leaves_no_change_and_no_process(project, tmp_path_factory, ending):
    require_private_view()
    temporary = tmp_path_factory.mktemp("temporary")
    with socket.create_server(("127.0.0.1", 0)) as server:
        waiting = f"""
            import socket, threading
            subprocess.Popen(["sleep", "100"], start_new_session=True)
            socket.create_connection({server.getsockname()})
            threading.Event().wait()
        """
        write(project, WRITES + textwrap.dedent(waiting))
        before = contents(project)
        server.settimeout(60)
        with subprocess.Popen(
            [*AUDIT, "train.py"],
            env=os.environ | {"TMPDIR": str(temporary)},
            preexec_fn=lambda: [
                signal.signal(each, signal.SIG_DFL) for each in (signal.SIGINT, signal.SIGHUP)
            ],
        ) as audit:
            server.accept()[0].close()
            _supervisor, *trial = psutil.Process(audit.pid).children(recursive=True)
            assert "sleep" in [each.name() for each in trial]
            audit.send_signal(getattr(signal, ending))
    assert psutil.wait_procs(trial, timeout=60)[1] == []
    assert contents(project) == before
    assert ending == "SIGKILL" or not list(temporary.iterdir())


class TestWhereTheSystemRefusesAView:
    @pytest.fixture(autouse=True)
    def script(self, project):
        code = """
            import os, time
            os.makedirs(f"runs/{time.time()}")
            open("log", "w").close()
        """
        write(project, textwrap.dedent(code) + LOOP + "open('output/last.ckpt', 'w')")

    def audit(self, project, *line, status, typed=None):
        keyboard, terminal = os.openpty()
        with open(keyboard, "wb", buffering=0) as keys, open(terminal) as terminal:
            keys.write((typed or "").encode())
            source = {"stdin": terminal} if typed else {"input": "y\n"}
            return call(project, *AUDIT, *line, status=status, preexec_fn=refuse_namespaces, **source)

    @pytest.mark.parametrize("typed", ["n\n", "\n", None], ids=["no", "enter", "no terminal"])
    def test_a_script_does_not_run_without_a_yes(self, project, typed):
        before = contents(project)
        said = self.audit(project, "train.py", status=2, typed=typed).stderr
        assert "no private view" in said and "is real" in said and "--in-place" in said
        assert contents(project) == before

    @pytest.mark.parametrize(
        ("options", "typed"), [([], "y\n"), (["--in-place"], None)], ids=["yes", "option"]
    )
    def test_a_script_runs_in_place_up_to_its_first_checkpoint(self, project, options, typed):
        done = self.audit(project, *options, "train.py", status=0, typed=typed)
        assert "is real" in done.stderr and "before the first checkpoint" in done.stdout
        assert ((project / "log").read_text(), os.listdir(project / "output")) == ("", ["best"])

    def test_a_factory_needs_no_yes_and_says_so(self, project):
        write(project, "open('log', 'w').close()\nmake = []", "data.py")
        assert "what it writes is real" in self.audit(project, "data.py:make", status=2).stderr
        assert (project / "log").read_text() == ""

    def test_check_warns_unless_in_place_was_asked_for(self, monkeypatch, recwarn):
        monkeypatch.setattr(PrivateView, "refusal", lambda view: "not permitted")
        assert check([1], in_place=True).stable and not recwarn
        with pytest.warns(UserWarning, match="not permitted.*in_place=True"):
            assert check([1]).stable
