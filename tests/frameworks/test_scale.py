"""Real training runs that are killed, and real launchers."""

import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys

import pytest

import reprodata as rd
from tests.data import Noisy, digests
from tests.frameworks import train
from tests.support import framework, installed


@pytest.mark.parametrize("trainer", train.TRAINERS)
def test_a_killed_run_resumes_to_identical_weights(trainer, tmp_path):
    framework("paddle" if trainer == "paddle" else "mindspore")
    run, checkpoint = train.TRAINERS[trainer], str(tmp_path / "killed.ckpt")
    killed = subprocess.run(
        [sys.executable, "-m", train.__name__, trainer, checkpoint, "2", "7"],
        capture_output=True,
        timeout=100,
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert run(checkpoint, 1, None) == run(str(tmp_path / "unbroken.ckpt"), 0, None)


RANK = """
import json, os, reprodata as rd
from tests.data import Noisy, digests
shard = rd.Shard.from_env()
seen = digests(rd.Pipeline(Noisy(24)).shuffle().batch(3).reader(1, shard=shard, workers=1))
if os.environ.get("MS_ROLE") != "MS_SCHED":
    with open(f"rank{shard.rank}.json", "x") as file: json.dump(seen, file)
"""
LAUNCHERS = {
    "paddle": "-m paddle.distributed.launch --host 127.0.0.1 --ips 127.0.0.1 --start_port 6170 --nproc_per_node 2",
    "mindspore": "-m mindspore.parallel.cluster.run --master_addr=127.0.0.1 --worker_num=2 --local_worker_num=2 "
    "--join=True",
}
# Paddle's launcher listens on every address, so it runs where loopback is the only one.
LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41));"  # SIOCSIFFLAGS: up and running
    "os.execv(sys.argv[1], sys.argv[1:])"
)


@pytest.mark.parametrize("name", LAUNCHERS)
def test_two_real_ranks_together_read_what_one_process_reads(name, tmp_path):
    installed(name)
    isolated = ["unshare", "-rn", sys.executable, "-c", LOOPBACK_UP, sys.executable]
    if not shutil.which("unshare") or subprocess.run([*isolated, "-c", ""], check=False).returncode:
        pytest.skip("cannot make a network namespace that has only loopback")
    (tmp_path / "rank.py").write_text(RANK)
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "PYTHONPATH": str(pathlib.Path(__file__).parents[2]),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    command = [*isolated, *LAUNCHERS[name].split(), "rank.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stdout + done.stderr
    whole = digests(rd.Pipeline(Noisy(24)).shuffle().batch(3).reader(1))
    assert [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1)] == [
        whole[::2],
        whole[1::2],
    ]
