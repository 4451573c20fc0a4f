import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing, sys
import reprodata as rd

def main():
    for method in sys.argv[1:]:
        multiprocessing.set_start_method(method)
    kind = lambda _: type(multiprocessing.current_process()).__name__
    print(*rd.Pipeline([0]).map(kind).reader(seed=0, workers=1), multiprocessing.get_start_method(allow_none=True))
"""


def printed(tmp_path, ending, *args):
    (script := tmp_path / "script.py").write_text(SCRIPT + ending)
    done = subprocess.run([sys.executable, script, *args], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems spawn")
def test_a_script_with_no_main_guard_gets_forked_workers_on_every_python(tmp_path):
    assert printed(tmp_path, "main()") == ["ForkProcess", "None"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems spawn")
def test_a_reader_that_spawns_leaves_the_start_method_open(tmp_path):
    spawning = "list(rd.Pipeline([0]).reader(seed=0, workers=1, start_method='spawn'))"
    assert printed(tmp_path, f"if __name__ == '__main__': {spawning}, main()") == ["ForkProcess", "None"]


def test_the_start_method_that_the_program_sets_is_used(tmp_path):
    assert printed(tmp_path, "if __name__ == '__main__': main()", "spawn") == ["SpawnProcess", "spawn"]


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_script_that_needs_a_main_guard_is_told_so(tmp_path, method):
    (script := tmp_path / "script.py").write_text(SCRIPT + "main()")
    done = subprocess.run([sys.executable, script, method], capture_output=True, text=True, timeout=100)
    assert "WorkerError" in (last := done.stderr.splitlines()[-1]) and "__main__" in last
