"""Nothing that code does in the purity check's fork reaches the program. Each effect is first shown to be real."""

import contextlib
import multiprocessing
import os
import signal
import socket
import subprocess
import threading

import numpy as np
import psutil
import pytest

from reprodata.execution.purity import sandbox, system_calls

pytestmark = pytest.mark.skipif(not system_calls.is_supported(), reason="the check is skipped on this system")


def ask(action):
    return sandbox.ask(lambda: (action(), "answered")[1], 30)


def files_in(folder):
    return {path.name: (path.stat().st_mode, path.read_bytes()) for path in folder.iterdir()}


WRITES = {
    "write": lambda path: path.write_text("new"),
    "create": lambda path: path.with_name("other").touch(),
    "rename": lambda path: path.rename(path.with_name("other")),
    "remove": os.remove,
    "truncate": lambda path: os.truncate(path, 0),
    "chmod": lambda path: path.chmod(0o400),
    "numpy": lambda path: np.zeros(3).tofile(path),
    "a command": lambda path: subprocess.run(["rm", path], check=False),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_no_file_is_changed_even_by_code_that_catches_errors(write, tmp_path):
    def careless():
        with contextlib.suppress(OSError):
            write(tmp_path / "data")

    (tmp_path / "data").write_text("old")
    before = files_in(tmp_path)
    assert ask(careless) is None and files_in(tmp_path) == before
    careless()
    assert files_in(tmp_path) != before


@pytest.mark.parametrize(("mode", "answer"), [("ab", "answered"), ("r+b", None)])
def test_an_open_file_is_not_written(mode, answer, tmp_path):
    (path := tmp_path / "log").write_bytes(b"old")
    with path.open(mode, buffering=0) as file:
        assert ask(lambda: file.write(b"new")) == answer and path.read_bytes() == b"old"
        file.write(b"new")
    assert b"new" in path.read_bytes()


def test_an_open_file_is_read_from_its_offset_which_does_not_move(tmp_path):
    (path := tmp_path / "data").write_bytes(b"abcd")
    with path.open("rb", buffering=0) as file:
        file.read(1)
        path.unlink()
        assert sandbox.ask(lambda: file.read(2), 30) == b"bc" == file.read(2)


def test_shared_memory_and_mapped_files_are_read_and_not_written(tmp_path):
    for shared in (
        multiprocessing.get_context("fork").RawArray("b", 1),
        np.memmap(tmp_path / "map", mode="w+", shape=1),
    ):
        shared[0] = 7
        assert sandbox.ask(lambda shared=shared: int(shared[0]), 30) == 7
        assert ask(lambda shared=shared: shared.__setitem__(0, 1)) is None and shared[0] == 7


def test_no_pipe_socket_or_queue_is_consumed(tmp_path):
    os.mkfifo(named := tmp_path / "named")
    (near, far), queue = socket.socketpair(), multiprocessing.get_context("fork").SimpleQueue()
    with near, far, named.open("r+b", buffering=0) as pipe:
        near.send(b"x"), queue.put(b"x"), pipe.write(b"xx")

        def by_name():
            with named.open("rb", buffering=0) as again:
                return again.read(1)

        for take in (lambda: far.recv(1), queue.get, lambda: pipe.read(1), by_name):
            assert ask(take) is None and take() == b"x"


def test_it_prints_nothing_sends_no_signal_and_runs_no_handler(capfd):
    heard = []
    before = signal.signal(signal.SIGUSR1, lambda *_: heard.append(1))
    try:
        assert ask(lambda: os.write(1, b"noise")) == "answered"
        assert ask(lambda: os.kill(os.getppid(), signal.SIGUSR1)) is None and not heard
        assert sandbox.ask(lambda: signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, []), 30)
        signal.raise_signal(signal.SIGUSR1)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert heard and capfd.readouterr() == ("", "")


def test_ordinary_work_is_answered(tmp_path):
    np.save(tmp_path / "array.npy", np.ones((300, 300)))

    def work():
        import colorsys  # noqa: F401

        array = np.load(tmp_path / os.listdir(tmp_path)[0], mmap_mode="r")
        (thread := threading.Thread(target=print)).start(), thread.join()
        return float((array @ array).max())

    with contextlib.redirect_stdout(None):
        assert sandbox.ask(work, 30) == 300


def test_a_fork_that_hangs_or_raises_gives_no_answer_and_leaves_nothing():
    process = psutil.Process()
    before = process.children(), process.num_fds()
    assert sandbox.ask(threading.Event().wait, 0.1) is None and ask(lambda: 1 / 0) is None
    assert (process.children(), process.num_fds()) == before
