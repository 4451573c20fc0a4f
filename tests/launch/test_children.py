"""Child processes draw apart and ranks start alike, whatever starts them. A run that covers none says so."""

import shlex
import signal
import subprocess
import sys

import pytest

from tests.launch.habits import pattern
from tests.launch.support import RUN, call, write

PYTHON = shlex.quote(sys.executable)
MEMBER = (
    'import json, random; print("=", json.dumps([random.random(), random.Random().random()]), flush=True)'
)


def test_commands_draw_apart_and_ranks_alike(tmp_path):
    write(tmp_path, MEMBER, "member.py")
    driver = f"""
        import os, subprocess, sys
        command = [sys.executable, "member.py"]
        subprocess.run(command), subprocess.run(command, env=dict(os.environ)), os.system("{PYTHON} member.py")
        for rank in "01":
            subprocess.run(command, env=dict(os.environ, RANK=rank, WORLD_SIZE="2"))
    """
    first, again = (call(tmp_path, *RUN, write(tmp_path, driver)).shown for _ in range(2))
    assert first == again and pattern(first + call(tmp_path, *RUN, "member.py").shown) == "abcddd"


def test_a_shell_script_numbers_its_pythons_and_keeps_the_first(tmp_path):
    write(tmp_path, MEMBER, "member.py")
    write(tmp_path, f"{PYTHON} -c pass\n{PYTHON} member.py\n{PYTHON} member.py\nexit 3", "train.sh")
    first, again = (call(tmp_path, *RUN, "--strict", "sh", "train.sh", status=3).shown for _ in range(2))
    assert first == again and pattern(first + call(tmp_path, *RUN, "member.py").shown) == "aba"


@pytest.mark.parametrize("line", [f"PYTHONPATH=. {PYTHON}", f"{PYTHON} -I", "true"])
def test_a_run_that_covers_no_python_says_so(line, tmp_path):
    write(tmp_path, f"{line} -c pass", "train.sh")
    assert "Not covered: no Python that sh started" in call(tmp_path, *RUN, "sh", "train.sh").stderr
    call(tmp_path, *RUN, "--strict", "sh", "train.sh", status=1)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_reaches_the_program_and_ends_the_run_as_it(number, tmp_path):
    write(tmp_path, f"exec {PYTHON} -c 'import signal; print(flush=True); signal.pause()'", "train.sh")
    with subprocess.Popen([*RUN, "sh", "train.sh"], cwd=tmp_path, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        run.send_signal(number)
        run.communicate(timeout=30)  # ends only when the program has closed its output too
    assert run.returncode == -number


def test_what_is_replaced_pickles_as_what_it_replaces(tmp_path):
    code = """
        import os, pickle, random, subprocess, sys
        import numpy as np
        things = [os.listdir, os.scandir, os.system, subprocess.Popen, np.random.seed, np.random.set_bit_generator]
        if sys.argv[1] == "dump":
            assert pickle.loads(pickle.dumps(things)) == things
            pickle.dump([things, random.seed, random.Random(1), np.random.default_rng(1)], open("file", "wb"))
        else:
            assert pickle.load(open("file", "rb"))[0] == things and "reprodata" not in sys.modules
    """
    call(tmp_path, *RUN, write(tmp_path, code), "dump")
    call(tmp_path, sys.executable, "train.py", "load")
