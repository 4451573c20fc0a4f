"""`reprodata demo`: the bug and its cure, on built-in data."""

import contextlib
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
from typing import Any, Protocol, cast

import click
import numpy as np

from reprodata import registry
from reprodata.api import wrap
from reprodata.digest import digest
from reprodata.errors import ReprodataError

RUNS, BATCHES, SEED = 4, 12, 2020

# A script that sets a seed, knows nothing of reprodata and prints its data.
_PLAIN_SCRIPT = """
import numpy as np
np.random.seed(2020)
print(list({"cat", "dog", "ship"}), np.random.default_rng().random())
"""


Reader = Callable[[], Iterable[Any]]
Load = Callable[[Reader, int | None], Iterable[Any]]


class FrameworkDemo(Protocol):
    """The `demo.py` of a framework."""

    # The name of the loader that `load` uses.
    LOADER: str
    # A script that reads the framework's DataLoader, and takes a number of workers. None if it has no such loader.
    SCRIPT: str | None
    load: Load


def _reader() -> Iterator[Any]:
    """Yield random batches. This is ordinary code, and the same in both columns."""
    for _ in range(BATCHES):
        yield (np.random.random((4, 3, 64, 64)).astype("float32"),)


def _load_on_thread(reader: Reader, seed: int | None) -> Iterable[Any]:
    source = reader if seed is None else wrap(reader, seed=seed)
    batches: queue.Queue[Any] = queue.Queue(2)

    def prefetch() -> None:
        for (batch,) in source():
            batches.put(batch)

    threading.Thread(target=prefetch, daemon=True).start()
    return (batches.get() for _ in range(BATCHES))


def _train(load: Load, seed: int | None, run: int) -> str:
    """Return the digest of the batches that one run of a training loop gets."""
    np.random.seed(SEED)
    batches = []
    for batch in load(_reader, seed):
        batches.append(batch)
        # A training step never takes the same time twice, and it draws too, for mixup say.
        time.sleep(0.0004 * run**2)
        np.random.random()
    return digest(batches)


def _compare(heads: tuple[str, str, str], labels: Iterable[int], bare: list[str], ours: list[str]) -> bool:
    """Print the digests side by side, and return True if ours are all equal."""
    for label, left, right in (heads, *zip(labels, bare, ours, strict=True)):
        click.echo(f"{label:<9}{left:<20}{right}")
    click.echo(
        f"Distinct results in {len(bare)} runs: {len(set(bare))} bare, {len(set(ours))} with reprodata."
    )
    return len(set(ours)) == 1


def _show_script(title: str, source: str | None) -> bool:
    """Run a framework's script, or else the plain one, with and without `reprodata run`."""
    what = f"reads {title}'s DataLoader" if source else "lists a set and draws from default_rng()"
    click.echo(f"Script: train.py calls np.random.seed({SEED}), then {what}. It is never edited.\n")
    arguments = (0, 2) if source else (1, 2)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        script = pathlib.Path(folder, "train.py")
        script.write_text(source or _PLAIN_SCRIPT)

        def output(start: list[str], argument: int) -> str:
            line = [sys.executable, *start, str(script), str(argument)]
            done = subprocess.run(line, capture_output=True, text=True, check=False)
            if done.returncode:
                raise ReprodataError(f"The demo's script failed:\n{done.stderr}")
            return digest(done.stdout)

        starts: list[list[str]] = [[], ["-m", "reprodata", "run"]]
        bare, ours = (list(pool.map(functools.partial(output, start), arguments)) for start in starts)
    heads = "workers" if source else "run", "python train.py", "reprodata run train.py"
    return _compare(heads, arguments, bare, ours)


def _show_loader(name: str, load: Load) -> bool:
    """Train several times on a racy loader, bare and with a seed."""
    click.echo(f"\nLoader: {name}")
    click.echo(
        f"Each run calls np.random.seed({SEED}), then reads {BATCHES} batches while the loop also draws.\n"
    )
    with _without_notices():
        bare, wrapped = ([_train(load, seed, run) for run in range(RUNS)] for seed in (None, SEED))
    return _compare(("run", "bare", "with reprodata"), range(1, RUNS + 1), bare, wrapped)


@contextlib.contextmanager
def _without_notices() -> Iterator[None]:
    """Hide the frameworks' own warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@click.command()
def command() -> None:
    """Show the bug and its cure, on built-in data."""
    titles = {name: facts.title for name, facts in registry.facts().items() if facts.has_demo}
    installed = next(filter(importlib.util.find_spec, titles), None)
    if installed is None:
        loader = f"a plain prefetch thread (neither {' nor '.join(titles.values())} is installed)"
        agreed = [_show_script("", None), _show_loader(loader, _load_on_thread)]
    else:
        with _without_notices():
            demo = cast(FrameworkDemo, registry.load(installed, "demo"))
        agreed = [_show_script(titles[installed], demo.SCRIPT), _show_loader(demo.LOADER, demo.load)]
    if not all(agreed):
        raise SystemExit(1)
