"""The trainers of paddleformers and paddlenlp resume with --resume alone. requirements.txt has their environment."""

import json
import shlex
from pathlib import Path

import pytest

from tests.launch.support import RUN, Forks, call, loopback_only
from tests.support import installed

SCRIPT = Path(__file__).parent / "scripts/train_paddle.py"


@pytest.fixture(scope="module", params=["paddleformers", "paddlenlp"])
def trainer(request):
    installed(request.param)
    forks = Forks("paddle", also=f"{request.param}.trainer.trainer")
    yield forks, request.param
    forks.close()


def taken(folder, rank=0):
    """Each batch with its loss, from the latest run."""
    lines = (path := folder / f"shown{rank}").read_text().splitlines()
    path.unlink()
    return list(map(json.loads, lines))


# An epoch of rows, or of the short stream, has 6 batches.
@pytest.mark.parametrize(
    ("kind", "accumulation", "steps", "env"),
    [
        ("rows", 1, [2, 6, 8], {}),
        ("rows", 2, [1, 4], {}),
        ("rows", 1, [8], {"IGNORE_DATA_SKIP": "1"}),
        ("stream", 2, [4], {}),
        ("short stream", 1, [2, 8], {}),
    ],
)
def test_a_trainer_resumes_on_other_workers(trainer, kind, accumulation, steps, env, tmp_path):
    run, package = trainer
    run(tmp_path, SCRIPT, package, kind, accumulation, 0, strict=True, env=env)
    whole = taken(tmp_path)
    assert len(whole) == 18 and len(list((tmp_path / "out/checkpoint-1").glob(".*reprodata*"))) == 1
    for step in steps:
        run(
            tmp_path,
            SCRIPT,
            package,
            kind,
            accumulation,
            2,
            f"out/checkpoint-{step}",
            resume=True,
            strict=True,
            env=env,
        )
        assert taken(tmp_path) == whole[step * accumulation :], step
    if 8 in steps and kind == "rows":
        run(tmp_path, SCRIPT, package, kind, accumulation, 0, "out/checkpoint-8", env=env)
        assert taken(tmp_path) != whole[8:]


def test_paddlenlp_resumes_on_two_ranks(tmp_path):
    installed("paddlenlp")
    launch = shlex.split("-m paddle.distributed.launch --host 127.0.0.1 --ips 127.0.0.1 --nproc_per_node 2")
    command = [*launch, SCRIPT, "paddlenlp", "rows", 1]
    env = {"PADDLE_DISTRI_BACKEND": "gloo", "GLOO_SOCKET_IFNAME": "lo"}
    call(tmp_path, *loopback_only(), *RUN, *command, 0, env=env)
    whole = [taken(tmp_path, rank) for rank in (0, 1)]
    call(tmp_path, *loopback_only(), *RUN, "--resume", *command, 1, "out/checkpoint-8", env=env)
    assert [taken(tmp_path, rank) for rank in (0, 1)] == [each[8:] for each in whole] and whole[0] != whole[1]
