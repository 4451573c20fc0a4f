"""`reprodata demo`: the bug and its cure, on built-in data."""

import functools
import importlib.util
import pathlib
import queue
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import click
import numpy as np

from reprodata.api import wrap
from reprodata.digest import digest
from reprodata.errors import ReprodataError

RUNS, BATCHES, SEED = 4, 12, 2020

# Scripts that set a seed and know nothing of reprodata. Each prints its data, and takes a number of workers.
_PADDLE_SCRIPT = """
import sys, numpy as np, paddle
class Images(paddle.io.Dataset):
    def __len__(self): return 8
    def __getitem__(self, index): return np.random.random(4) + index
if __name__ == "__main__":
    np.random.seed(2020), paddle.seed(2020)
    for batch in paddle.io.DataLoader(Images(), batch_size=2, shuffle=True, num_workers=int(sys.argv[1])):
        print(batch.tolist())
"""
_PLAIN_SCRIPT = """
import numpy as np
np.random.seed(2020)
print(list({"cat", "dog", "ship"}), np.random.default_rng().random())
"""


def reader() -> Iterator[Any]:
    """Ordinary code, the same in both columns."""
    for _ in range(BATCHES):
        yield (np.random.random((4, 3, 64, 64)).astype("float32"),)


def _paddle(seeded: bool) -> Iterable[Any]:
    from reprodata.frameworks.paddle import private
    from reprodata.paddle import DataLoader

    create = functools.partial(DataLoader.from_generator, seed=SEED) if seeded else private.from_generator
    return (batch[0].numpy() for batch in create(capacity=2).set_batch_generator(reader))


def _mindspore(seeded: bool) -> Iterable[Any]:
    import mindspore.dataset

    from reprodata.mindspore import GeneratorDataset

    create = functools.partial(GeneratorDataset, seed=SEED) if seeded else mindspore.dataset.GeneratorDataset
    return (
        row[0] for row in create(reader, ["image"]).create_tuple_iterator(num_epochs=1, output_numpy=True)
    )


def _thread(seeded: bool) -> Iterable[Any]:
    source = wrap(reader, seed=SEED) if seeded else reader
    batches: queue.Queue[Any] = queue.Queue(2)

    def prefetch() -> None:
        for (batch,) in source():
            batches.put(batch)

    threading.Thread(target=prefetch, daemon=True).start()
    return (batches.get() for _ in range(BATCHES))


def _run(load: Callable[[bool], Iterable[Any]], seeded: bool, run: int) -> str:
    np.random.seed(SEED)
    batches = []
    for batch in load(seeded):
        batches.append(batch)
        time.sleep(0.0004 * run**2)  # a training step, which never takes the same time twice
        np.random.random()  # and draws, for mixup say
    return digest(batches)


def _table(heads: tuple[str, str, str], labels: Iterable[int], bare: list[str], ours: list[str]) -> bool:
    """Print the digests side by side, and say whether ours are all equal."""
    for label, left, right in (heads, *zip(labels, bare, ours, strict=True)):
        click.echo(f"{label:<9}{left:<20}{right}")
    click.echo(
        f"Distinct results in {len(bare)} runs: {len(set(bare))} bare, {len(set(ours))} with reprodata."
    )
    return len(set(ours)) == 1


def _show_script() -> bool:
    has_paddle = importlib.util.find_spec("paddle") is not None
    what = "reads Paddle's DataLoader" if has_paddle else "lists a set and draws from default_rng()"
    click.echo(f"Script: train.py calls np.random.seed({SEED}), then {what}. It is never edited.\n")
    arguments = (0, 2) if has_paddle else (1, 2)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        script = pathlib.Path(folder, "train.py")
        script.write_text(_PADDLE_SCRIPT if has_paddle else _PLAIN_SCRIPT)

        def output(start: list[str], argument: int) -> str:
            line = [sys.executable, *start, str(script), str(argument)]
            done = subprocess.run(line, capture_output=True, text=True, check=False)
            if done.returncode:
                raise ReprodataError(f"The demo's script failed:\n{done.stderr}")
            return digest(done.stdout)

        starts: list[list[str]] = [[], ["-m", "reprodata", "run"]]
        bare, ours = (list(pool.map(functools.partial(output, start), arguments)) for start in starts)
    heads = "workers" if has_paddle else "run", "python train.py", "reprodata run train.py"
    return _table(heads, arguments, bare, ours)


def _show_loader() -> bool:
    load, name = _thread, "a plain prefetch thread (neither Paddle nor MindSpore is installed)"
    if importlib.util.find_spec("paddle"):
        load, name = _paddle, "Paddle's DataLoader.from_generator"
    elif importlib.util.find_spec("mindspore"):
        load, name = _mindspore, "MindSpore's GeneratorDataset"
    click.echo(f"\nLoader: {name}")
    click.echo(
        f"Each run calls np.random.seed({SEED}), then reads {BATCHES} batches while the loop also draws.\n"
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the frameworks' own notices
        bare, wrapped = ([_run(load, seeded, run) for run in range(RUNS)] for seeded in (False, True))
    return _table(("run", "bare", "with reprodata"), range(1, RUNS + 1), bare, wrapped)


@click.command()
def command() -> None:
    """Show the bug and its cure, on built-in data."""
    if not all([_show_script(), _show_loader()]):
        raise SystemExit(1)
