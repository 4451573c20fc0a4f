"""Run each example as its reader would. The examples hold their own checks."""

import re
import shlex
import sys
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from tests.support import installed, quick_environment

EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
SCRIPTS = {
    "paddle_digits.py": (["paddle", "sklearn"], "two shards join up to the 20 batches of one process"),
    "mindspore_dynamic_shapes.py": (["mindspore"], "BatchNorm2d: 9 gradients match on the replayed epoch"),
    "two_frameworks.py": (["paddle", "mindspore"], "Paddle and MindSpore got the same bytes in both epochs"),
    "hunt/hunt.py": ([], "The runs agree on all 12 steps."),
}


@pytest.fixture
def python(tmp_path_factory):
    def run(*args, status=0):
        env, pipes = quick_environment(tmp_path_factory), {"stdout": PIPE, "stderr": PIPE, "text": True}
        with psutil.Popen([sys.executable, *args], cwd=EXAMPLES, env=env, **pipes) as process:
            try:
                output, errors = process.communicate(timeout=100)
            finally:
                if process.poll() is None:  # a stuck example must not leave its workers behind
                    for member in [*process.children(recursive=True), process]:
                        member.kill()
        assert process.returncode == status, output + errors
        assert "ReproducibilityWarning" not in errors
        return output

    return run


@pytest.mark.parametrize("script", SCRIPTS)
def test_the_example_reaches_its_last_check(python, script):
    needs, last_line = SCRIPTS[script]
    for name in needs:
        installed(name)
    assert python(script).splitlines()[-1] == last_line


def test_the_sweep_exposes_the_tight_tolerance_and_its_seed_replays_the_same_mismatch(python):
    installed("paddle")
    quiet = ["-m", "pytest", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", "--tb=short"]
    sweep = python(*quiet, "paddle_batch_norm.py", "--reprodata-sweep", "20", status=1)
    ((count, command),) = re.findall(r"(\d+) of 20 seeds failed: pytest (.*)", sweep)
    assert 0 < int(count) < 20 and "::test_too_tight" in command and "1 failed, 3 passed" in sweep
    replay = python(*quiet, *shlex.split(command), status=1)
    mismatch = re.compile(r"^E .*(?:ACTUAL|DESIRED|Max| x:| y:).*", re.MULTILINE)
    assert mismatch.findall(replay) == mismatch.findall(sweep) != []


def test_every_example_is_run_and_indexed():
    files = {path.relative_to(EXAMPLES).as_posix() for path in EXAMPLES.rglob("*.py")}
    files -= {name for name in files if name.startswith("porting/train_")}
    # frameworks/test_porting.py runs the scripts of porting/.
    assert files == {*SCRIPTS, "paddle_batch_norm.py", "hunt/train.py", "porting/dataset.py"}
    assert files == set(re.findall(r"\]\((\S+\.py)\)", (EXAMPLES / "README.md").read_text()))
