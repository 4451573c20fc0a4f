"""What `reprodata run` does for any script, with no framework in it."""

import json
import os
import signal
import subprocess
import sys

import pytest

import reprodata as rd
from tests.launch.support import RUN, call, write

LOOKS = """
    import json, os, signal, sys, traceback, __main__
    print("=", json.dumps([
        __name__, __file__, vars(__main__) is globals(), sys.argv, sys.path, input(), len(traceback.extract_stack()),
        [str(signal.getsignal(each)) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)],
        [name for name in ("numpy", "click", "attrs", "paddle", "mindspore") if name in sys.modules],
    ]))
    sys.exit(7)
"""


@pytest.mark.parametrize("target", [["pkg/train.py"], ["-m", "pkg.train"]], ids=["script", "module"])
def test_the_script_sees_what_it_sees_under_python(target, tmp_path):
    write(tmp_path, LOOKS, "pkg/train.py")
    line = [*target, "--seed", "x", "--help", "-m", "--", "a b"]
    bare, ours = (call(tmp_path, *each, *line, status=7, input="typed\n") for each in ([sys.executable], RUN))
    assert ours.shown == bare.shown and ours.shown[0][-1] == []


@pytest.mark.parametrize(
    ("code", "status"),
    [
        ("def f(): 1 / 0\nf()", 1),
        ("def (", 1),
        ("import os, time; os.kill(os.getpid(), 2); time.sleep(9)", -2),
    ],
    ids=["error", "syntax", "Ctrl-C"],
)
def test_a_script_fails_as_it_does_under_python(code, status, tmp_path):
    script = write(tmp_path, code)
    interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    bare, ours = (
        call(tmp_path, *each, script, status=status, **interruptible) for each in ([sys.executable], RUN)
    )
    assert ours.stderr.startswith(bare.stderr) and ours.stderr.removeprefix(bare.stderr).startswith(
        "reprodata: "
    )
    assert os.listdir(tmp_path) == [script]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (["absent.py"], "absent.py"),
        (["-m", "absent"], "absent"),
        (["-m", "json.absent"], "json.absent"),
        ([], "SCRIPT"),
        (["--sed", "1", "train.py"], "--sed"),
        (["--seed", "x", "train.py"], "--seed"),
        (["--seed", "-1", "train.py"], "--seed"),
        (["--record", "train.py", "train.py"], "exists"),
        (["--record", "train.py/a.jsonl", "train.py"], "Cannot write"),
    ],
)
def test_bad_input_gets_one_line_and_runs_nothing(line, named, tmp_path):
    write(tmp_path, "print('ran')")
    done = call(tmp_path, *RUN, *line, status=2)
    assert not done.stdout and named in done.stderr and done.stderr.count("\n") == 1


DRAWS = """
    import json, random, tempfile
    first = random.Random().random()
    import numpy as np
    def reseeded(module):
        module.seed()
        return module.random()
    print("=", json.dumps([
        first, random.Random().random(), random.random(), np.random.rand(), np.random.default_rng().random(),
        np.random.default_rng().random(), np.random.RandomState().rand(), reseeded(random), reseeded(np.random),
    ]))
    print("=", json.dumps(list({f"name {n}" for n in range(30)})))
    np.random.seed(1), random.seed(1)
    print("=", json.dumps([np.random.rand(), random.random()]))
    with tempfile.TemporaryDirectory() as name:
        print("=", json.dumps(name))
"""


def test_every_generator_follows_the_seed_until_the_script_seeds_it(tmp_path):
    script = write(tmp_path, DRAWS)
    commands = [sys.executable], [sys.executable], RUN, [*RUN, "--seed", 0], [*RUN, "--seed", 2**70]
    draws, sets, own, temporary = zip(
        *(call(tmp_path, *each, script).shown for each in commands), strict=True
    )
    assert draws[2] == draws[3] and len({*draws[0], *draws[1], *draws[2], *draws[4]}) == 4 * 9
    assert sets[0] != sets[1] and sets[2] == sets[3] == sets[4]
    assert own == (own[0],) * 5 and len(set(temporary)) == 5


def test_listings_are_sorted_and_still_work(tmp_path):
    names = [f"{number * 7919 % 101:03}" for number in range(40)]
    for name in names:
        write(tmp_path, "", f"data/{name}")
    if os.listdir(tmp_path / "data") == sorted(names):
        pytest.skip("this file system sorts by itself")
    script = write(
        tmp_path,
        """
        import glob, json, os, pathlib, shutil
        folder = pathlib.Path("data")
        lists = os.listdir(path="data"), os.scandir("data"), next(os.walk("data"))[2], glob.glob("data/*")
        for each in (*lists, folder.iterdir(), folder.rglob("*")):
            print("=", json.dumps([os.path.basename(name) for name in each]))
        assert shutil.rmtree.avoids_symlink_attacks
        shutil.rmtree("data")
        """,
    )
    assert call(tmp_path, *RUN, script).shown == [sorted(names)] * 6


CHILDREN = """
    import json, multiprocessing, random, subprocess, sys
    import numpy as np
    import reprodata as rd
    def draw():
        print("=", json.dumps([random.random(), np.random.default_rng().random()]), flush=True)
    if __name__ == "__main__" and sys.argv[1] == "child":
        draw()
    elif __name__ == "__main__":
        list(rd.wrap(range(3), seed=0, workers=int(sys.argv[1])))
        subprocess.run([sys.executable, __file__, "child"], check=True)
        for method in ["fork", "spawn", "forkserver"] * 2:
            process = multiprocessing.get_context(method).Process(target=draw)
            process.start(), process.join()
"""


def test_children_are_covered_and_draw_apart(tmp_path):
    script = write(tmp_path, CHILDREN)
    first, again = (call(tmp_path, *RUN, script, workers).shown for workers in (0, 2))
    assert first == again and len({number for pair in first for number in pair}) == 14


def test_a_shell_script_is_covered_and_another_sitecustomize_still_runs(tmp_path):
    write(tmp_path, "import sys; sys.customized = True", "site/sitecustomize.py")
    write(tmp_path, "import random, sys; print('=', random.random() * sys.customized)")
    write(tmp_path, f"#!/bin/sh\n{sys.executable} train.py", "train.sh")
    (tmp_path / "train.sh").chmod(0o755)
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), *sys.path])}
    lines = ["train.py"], ["./train.sh"], ["sh", "train.sh"]
    assert len({call(tmp_path, *RUN, *line, env=env).stdout for line in lines}) == 1


@pytest.mark.parametrize(("flags", "status"), [([], 0), (["--strict"], 1)])
def test_a_python_without_reprodata_says_that_it_is_not_covered(flags, status, tmp_path):
    write(tmp_path, "raise ImportError", "site/reprodata.py")
    command = 'PYTHONPATH="site:$PYTHONPATH" "$0" -c pass'
    done = call(tmp_path, *RUN, *flags, "sh", "-c", command, sys.executable, status=status)
    assert "is not covered" in done.stderr


def test_a_launcher_keeps_real_entropy_for_its_ports(tmp_path):
    script = tmp_path / write(
        tmp_path, "import random; print(random.random())", "fleetrun"
    )  # only its name is real
    assert len({call(tmp_path, *RUN, script, "x").stdout for _ in range(2)}) == 2


def test_a_script_here_comes_before_a_program_of_its_name(tmp_path):
    assert call(tmp_path, *RUN, write(tmp_path, "print('mine')", "true")).stdout == "mine\n"


def test_a_silenced_warning_is_in_the_closing_lines_and_strict_fails_even_if_caught(tmp_path):
    script = write(
        tmp_path,
        """
        import warnings, reprodata as rd
        warnings.simplefilter("ignore")
        try:
            rd.wrap([1], seed=0, timeout=1)
        except Exception:
            print("caught")
        """,
    )
    lenient, strict = call(tmp_path, *RUN, script), call(tmp_path, *RUN, "--strict", script, status=1)
    assert "Not covered: timeout=" in lenient.stderr and (lenient.stdout, strict.stdout) == ("", "caught\n")


def test_activate_does_the_same_and_can_be_run_again(tmp_path):
    draw = "print('=', [random.random(), np.random.rand(), np.random.default_rng().random()])"
    start = "import random, numpy as np, reprodata\n"
    (expected,) = call(tmp_path, *RUN, "--seed", 5, write(tmp_path, start + draw)).shown
    script = write(tmp_path, start + f"reprodata.activate(seed=5)\n{draw}\n" * 2)
    alone, inside = call(tmp_path, sys.executable, script), call(tmp_path, *RUN, script)
    assert alone.shown == inside.shown == [expected] * 2
    assert "PYTHONHASHSEED" in alone.stderr and "PYTHONHASHSEED" not in inside.stderr


def test_the_functions_refuse_what_they_cannot_honour(tmp_path):
    for function in (rd.save_position, rd.load_position):
        with pytest.raises(rd.UsageError, match="activate"):
            function(tmp_path)
    for arguments in ({"seed": -1}, {"seed": 1.5}, {"record": 3}, {"record": __file__}):
        with pytest.raises(rd.UsageError):
            rd.activate(**arguments)


def test_positions_work_for_a_checkpoint_of_any_kind(tmp_path):
    script = write(
        tmp_path,
        """
        import os, random, sys, numpy as np, reprodata as rd
        def draw():
            print("=", [random.gauss(0, 1), np.random.normal(), np.random.default_rng().random()])
        if sys.argv[1] == "save":
            draw(), os.mkdir("folder"), rd.save_position("folder/")
        else:
            rd.load_position("folder")
        draw(), draw()
        """,
    )
    assert call(tmp_path, *RUN, script, "save").shown[1:] == call(tmp_path, *RUN, script, "load").shown
    assert json.loads((tmp_path / ".folder.reprodata.json").read_text())["version"] == 2


def test_a_signal_reaches_the_script_itself(tmp_path):
    script = write(
        tmp_path,
        """
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
        print("ready", flush=True)
        # Python handles a signal that comes just before a sleep only after it.
        for _ in range(6000):
            time.sleep(0.01)
        """,
    )
    with subprocess.Popen([*RUN, script], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline(), process.terminate()
        assert process.wait(60) == 42


def test_a_script_that_looks_after_its_checkpoints_never_meets_a_position_file(tmp_path):
    script = write(
        tmp_path,
        """
        import json, os, pathlib, shutil
        import reprodata

        for folder in ("pruned", "whole"):
            os.mkdir(folder)
            pathlib.Path(folder, "7.ckpt").write_text("weights")
            reprodata.save_position(f"{folder}/7.ckpt")
        listed = os.listdir("pruned"), next(os.walk("pruned"))[2], [p.name for p in pathlib.Path("pruned").glob("*")]
        print("=", json.dumps(listed))
        try:
            os.rmdir("pruned")
        except OSError:
            os.remove("pruned/7.ckpt")
        pathlib.Path("pruned").rmdir()
        shutil.copytree("whole", "copy")
        shutil.rmtree("whole")
        """,
    )
    assert call(tmp_path, *RUN, script).shown == [[["7.ckpt"]] * 3]
    assert sorted(os.listdir(tmp_path)) == ["copy", script]
    assert sorted(os.listdir(tmp_path / "copy")) == [".7.ckpt.reprodata.json", "7.ckpt"]
