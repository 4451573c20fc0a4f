"""A program in a private view writes as it likes, and no file changes: for root and for an ordinary user."""

import ctypes
import os
import pathlib
import shutil
import stat
import subprocess
import sys
import tempfile
import threading
import traceback

import pytest

from reprodata.launch import private_view
from reprodata.launch.private_view import PrivateView, mounts
from tests.launch.namespaces import refuse_namespaces, require_private_view

USER, LAB = 4141, 4242
OLD = "last week's"
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def contents(top):
    """All that a write could change below `top`."""
    found = {}
    for path in top.rglob("*"):
        status = path.lstat()
        data = path.read_bytes() if stat.S_ISREG(status.st_mode) else None
        found[path] = data, status.st_mode, status.st_mtime_ns, status.st_nlink
    return found


def in_fork(function, fork=os.fork):
    if (pid := fork()) == 0:
        try:
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0


def threads_in_a_fork():
    if (pid := os.fork()) == 0:
        os._exit(len(os.listdir("/proc/self/task")))
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


class Machine:
    """Folders for one user. The temporary folder takes writes anyway, so they are made where that is not so."""

    def __init__(self, top, user):
        self.top, self.user = top, user
        self.results = top / "results"
        self.results.mkdir()
        for name in ("work/out/old", "work/log", "home/.cache/old", "disk/run/old", "other/old"):
            self.write(name)

    def write(self, name):
        (self.top / name).parent.mkdir(parents=True, exist_ok=True)
        (self.top / name).write_text(OLD)

    def become_user(self):
        os.chdir(self.top / "work")
        os.environ["HOME"] = str(self.top / "home")
        if self.user != os.getuid():
            os.setgroups([LAB])
            os.setgid(self.user)
            os.setuid(self.user)
            # A process that has changed its user cannot write its own /proc files until it is dumpable again.
            ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)

    def run(self, shell, *arguments, prepare=lambda: None):
        """Run a shell script in a view. It has to succeed, and to change nothing."""

        def outside():
            subprocess.run(["chown", "-hR", f"{self.user}:{self.user}", self.top], check=not os.getuid())
            prepare()
            before = contents(self.top)
            in_fork(inside)
            after = contents(self.top)
            changed = {path for path in {*before, *after} if before.get(path) != after.get(path)}
            assert not {path for path in changed if not path.is_relative_to(self.results)}

        def inside():
            self.become_user()
            private_view.prepare()
            view = PrivateView.for_command(arguments, self.results)
            in_fork(lambda: subprocess.run(["sh", "-exc", shell], check=True, timeout=60), view.fork)

        in_fork(outside)


@pytest.fixture(params=["root", "user"])
def machine(request):
    require_private_view()
    if os.getuid():
        pytest.skip("it takes root to be both users, and to make mounts")
    if request.param == "user" and threads_in_a_fork() > 1:
        pytest.skip("a user namespace takes one thread, and Paddle 2.6 starts another in each fork")
    with tempfile.TemporaryDirectory(dir="/run") as top:
        os.chmod(top, 0o755)
        yield Machine(pathlib.Path(top), 0 if request.param == "root" else USER)


def test_the_comparison_notices_a_write_outside_a_view(machine, monkeypatch):
    monkeypatch.setattr(PrivateView, "fork", lambda view: os.fork())
    with pytest.raises(AssertionError):
        machine.run("echo new >> log")


def test_writes_are_seen_by_the_program_and_by_nobody_after_it(machine):
    shell = """
        test "$(cat log)" = "last week's"; test ! -e made
        echo new > log; test "$(cat log)" = new; chmod 600 log; ln log made; mv made ~/.cache/old
        rm -r out; mkdir out; test ! -e out/old; touch made
        echo kept >> ../results/answer
    """
    machine.run(shell)
    machine.run(shell)
    assert (machine.results / "answer").read_text() == "kept\nkept\n"


def test_all_else_can_be_read_and_not_written(machine):
    machine.run("""
        cat ../other/old; echo > /dev/null
        for command in "touch ../other/new" "rm ../other/old" "chmod 0 ../other/old" "ln ../other/old link"; do
            if $command; then exit 1; fi
        done
    """)


@pytest.mark.parametrize(
    "argument",
    ["{}/run", "--out={}/run", "-o{}/run", "save.dir='{}/run'", "a,{}/run", "{}/new/deep", "../disk/run"],
)
def test_a_named_folder_can_be_removed_and_made_again(machine, argument):
    shell = "cd ../disk; rm -r run; mkdir -p run new/deep; echo new > run/old"
    machine.run(shell, argument.format(machine.top / "disk"))


def test_a_named_file_can_be_replaced_whatever_its_folder_is_called(machine):
    machine.write("a b,c:d/file")
    shell = "cd ../a*; echo new >> file; echo new > draft; mv draft file"
    machine.run(shell, f"--log={machine.top}/a b,c:d/file", "/dev/null", "x" * 5000)


def test_links_that_lead_out_take_writes(machine):
    (machine.top / "work/out/latest").symlink_to(machine.top / "disk/run")
    (machine.top / "home/notes").symlink_to("../other/old")
    (machine.top / "work/loop").symlink_to("loop")
    machine.run("echo new > out/latest/old; echo new > ~/notes; test $(cat ../other/old) = new")


@pytest.mark.parametrize("folder", ["/tmp", "/var/tmp", "/dev/shm"])
def test_temporary_folders_show_their_files_and_keep_them(machine, folder):
    with tempfile.NamedTemporaryFile("w+", dir=folder) as file:
        print(OLD, end="", file=file, flush=True)
        os.chown(file.name, machine.user, machine.user)
        machine.run(f"grep week {file.name}; echo new > {file.name}; mv {file.name} {file.name}.moved")
        assert pathlib.Path(file.name).read_text() == OLD
        assert not os.path.exists(f"{file.name}.moved")


def test_mounts_below_a_folder_stay_visible_and_take_writes(machine):
    (machine.top / "work/large").write_bytes(bytes(mounts._COPIED_OF_EACH + 1))
    (machine.top / "work/link").symlink_to("log")
    (machine.top / "work/data/my disk").mkdir(parents=True)
    machine.write("work/config")

    def mount():
        mounts._call("unshare", mounts._CLONE_NEWNS)
        mounts._mount("none", "/", flags=mounts._MS_REC | mounts._MS_PRIVATE)
        for source, place in (("disk", "work/data/my disk"), ("other", "work/data/my disk/run")):
            mounts._mount(str(machine.top / source), str(machine.top / place), flags=mounts._MS_BIND)
        mounts._mount(str(machine.top / "other/old"), str(machine.top / "work/config"), flags=mounts._MS_BIND)

    shell = """
        test -s large; grep week config; echo new > config || true
        for file in link out/old data/my*/run/old; do grep week "$file"; echo new > "$file"; done
        test $(cat log) = new; touch new data/new "data/my disk/new"
    """
    machine.run(shell, prepare=mount)


def test_a_project_that_belongs_to_a_group_takes_writes(machine):
    def share():
        subprocess.run(["chown", "-R", f"{LAB}:{LAB}", machine.top / "work"], check=True)
        subprocess.run(["chmod", "-R", "g+w", machine.top / "work"], check=True)

    machine.run("echo new >> log; grep week log; touch new out/new; rm -r out", prepare=share)


def test_layers_go_to_disk_where_memory_takes_no_attributes(machine, monkeypatch):
    monkeypatch.setattr(mounts, "_takes_attribute", lambda folder, name: False)
    with tempfile.TemporaryDirectory() as results:
        machine.results = pathlib.Path(results)
        shutil.chown(results, machine.user, machine.user)
        machine.run("rm -r out; mkdir out; test ! -e out/old; echo new > log")
        assert list(machine.results.glob("layers-*/*/upper/log"))


@pytest.fixture
def view(tmp_path, monkeypatch):
    require_private_view()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "results").mkdir()
    (tmp_path / "log").write_text(OLD)
    return PrivateView.for_command([], tmp_path / "results")


def test_a_command_becomes_the_program(view, tmp_path):
    code = "import pathlib; log = pathlib.Path('log'); log.write_text('new'); print(log.read_text()); exit(3)"
    done = subprocess.run(view.command([sys.executable, "-c", code]), capture_output=True, text=True)
    assert (done.returncode, done.stdout, (tmp_path / "log").read_text()) == (3, "new\n", OLD)


def test_a_system_that_refuses_says_why_and_runs_nothing(view, tmp_path):
    def refused():
        refuse_namespaces()
        assert "unshare: Operation not permitted" in view.refusal()
        assert subprocess.run(view.command(["rm", "log"])).returncode == 1

    in_fork(refused)
    assert (tmp_path / "log").exists()


def test_a_thread_that_a_fork_handler_starts_is_in_the_view_and_the_parent_is_not(view, tmp_path):
    def write_on_a_thread():
        thread = threading.Thread(target=pathlib.Path("log").write_text, args=["new"])
        thread.start()
        thread.join()

    def child():
        assert pathlib.Path("log").read_text() == "new"

    def parent():
        private_view.prepare()
        waiting = lambda: threading.Thread(target=threading.Event().wait, daemon=True).start()  # noqa: E731
        os.register_at_fork(after_in_child=write_on_a_thread, after_in_parent=waiting)
        for _ in range(2):
            in_fork(child, view.fork)
        pathlib.Path("real").touch()

    in_fork(parent)
    assert (tmp_path / "log").read_text() == OLD and (tmp_path / "real").exists()
