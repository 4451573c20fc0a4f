"""Kill a training script at random moments and resume it, and time what positions cost.

Each framework's script is stopped 100 times, in turn by SIGTERM, whose handler saves, by SIGINT, which an `except`
block saves on, and by SIGKILL, after which the latest of its regular checkpoints counts. A checkpoint holds a chain of
digests of the batches that reached the optimizer, so a resumed run must end with the unbroken run's chain.
"""

import argparse
import collections
import os
import pathlib
import random
import signal
import subprocess
import sys
import tempfile

sys.path.insert(0, str(pathlib.Path(__file__).parents[1]))
from tests.launch.support import Forks

SCRIPT = """
import hashlib, os, signal, sys, threading, time, numpy as np
name, workers, delay, number = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4])
framework = sys.modules[name]
class Data:
    def __len__(self):
        return 40
    def __getitem__(self, index):
        time.sleep(0.0005)
        return np.array([index, np.random.rand()], "float32")
state = {"chain": np.zeros(16, "uint8"), "step": np.array(0)}
def update(batch):
    chain = hashlib.md5(state["chain"].tobytes() + batch.numpy().tobytes()).digest()
    state.update(chain=np.frombuffer(chain, "uint8").copy(), step=state["step"] + 1)
if name == "mindspore":
    loader = framework.dataset.GeneratorDataset(Data(), "x", num_parallel_workers=workers + 1).batch(4)
    train = lambda batch: update(batch[0])
    def write(path):
        tensors = [{"name": key, "data": framework.Tensor(np.array(each))} for key, each in state.items()]
        framework.save_checkpoint(tensors, path)
    read = lambda path: {key: each.asnumpy() for key, each in framework.load_checkpoint(path).items()}
else:
    data = framework.io if name == "paddle" else framework.utils.data
    loader = data.DataLoader(Data(), batch_size=4, shuffle=True, num_workers=workers)
    class Optimizer(framework.optimizer.SGD if name == "paddle" else framework.optim.Optimizer):
        def step(self):
            update(self.batch)
    parameters = framework.nn.Linear(1, 1).parameters()
    optimizer = Optimizer(parameters=parameters) if name == "paddle" else Optimizer(parameters, {})
    def train(batch):
        optimizer.batch = batch
        optimizer.step()
    write = lambda path: framework.save({key: each.tolist() for key, each in state.items()}, path)
    read = lambda path: {key: np.array(each, state[key].dtype) for key, each in framework.load(path).items()}
def save():
    write("draft.ckpt"), os.replace("draft.ckpt", "last.ckpt")
def stop(*_):
    save(), sys.exit(143)
if os.path.exists("last.ckpt"):
    state.update(read("last.ckpt"))
signal.signal(signal.SIGTERM, stop)
try:
    while state["step"] < 30:
        for batch in loader:
            time.sleep(0.003)
            train(batch)
            if state["step"] % 3 == 1:
                save()
            if state["step"] == 1 and number:
                (timer := threading.Timer(delay, os.kill, (os.getpid(), number))).start()
    print("=", state["chain"].tolist(), flush=True)
    number and timer.cancel()
except KeyboardInterrupt:
    stop()
"""
SCALE = """
import sys, time, paddle
kind, count, began = sys.argv[1], int(sys.argv[2]), time.perf_counter()
if kind == "living loaders":
    for loader in [paddle.io.DataLoader(range(2)) for _ in range(count)]:
        list(loader)
    paddle.save({}, "last")
if kind == "checkpoints":
    for step, _ in enumerate(paddle.io.DataLoader(range(count))):
        paddle.save({"step": step}, f"out/{step}")
if kind == "epochs, each with a new loader and a checkpoint":
    loader = paddle.io.DataLoader(range(2))
    for epoch in range(count):
        list(loader), list(paddle.io.DataLoader(range(2))), paddle.save({"epoch": epoch}, f"out/{epoch}")
print(time.perf_counter() - began)
"""


def soak(framework, kills):
    forks, chance, outcomes = Forks(framework), random.Random(0), collections.Counter()
    for kill in range(-1, kills):
        with tempfile.TemporaryDirectory() as name:
            (folder := pathlib.Path(name)).joinpath("train.py").write_text(SCRIPT)
            if kill < 0:
                whole = forks(folder, "train.py", framework, 0, 0, 0).shown
                continue
            number = (signal.SIGTERM, signal.SIGINT, signal.SIGKILL)[kill % 3]
            stopped = forks(
                folder, "train.py", framework, kill % 2, chance.uniform(0, 0.17), int(number), status=None
            )
            resumed = forks(folder, "train.py", framework, 1 - kill % 2, 0, 0, resume=True, status=None)
            is_refused = "StateError" in resumed.stderr and not resumed.shown
            outcome = "exact" if resumed.shown == whole else "refused" if is_refused else "INEXACT"
            outcomes[number.name, "came too late" if stopped.shown else outcome] += 1
            if outcome == "INEXACT" and not stopped.shown:
                print(stopped.stderr, resumed.stderr, file=sys.stderr)
    forks.close()
    print(
        f"{framework}:",
        ", ".join(f"{name} {outcome} {count}" for (name, outcome), count in sorted(outcomes.items())),
    )


def scale(kind):
    seconds = []
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, "scale.py").write_text(SCALE)
            command = [sys.executable, "-m", "reprodata", "run", "scale.py", kind, str(count)]
            seconds.append(float(subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL)))
    print(
        f"{kind}: {seconds[1] / 10:.1f} ms each, and {seconds[1] / seconds[0]:.1f} times the time for ten times as many"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frameworks", nargs="*", default=["paddle", "torch", "mindspore"])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument(
        "--scale", action="store_true", help="time 1,000 and 10,000 loaders and checkpoints too"
    )
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = sys.path[0]
    for each in options.frameworks:
        soak(each, options.kills)
    for each in (
        "living loaders",
        "checkpoints",
        "epochs, each with a new loader and a checkpoint",
    ) * options.scale:
        scale(each)
