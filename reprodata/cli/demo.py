"""`reprodata demo`: the bug and its cure, on built-in data."""

import functools
import importlib.util
import queue
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import click
import numpy as np

from reprodata.api import wrap
from reprodata.digest import digest

RUNS, BATCHES, SEED = 4, 12, 2020


def reader() -> Iterator[Any]:
    """Ordinary code, the same in both columns."""
    for _ in range(BATCHES):
        yield (np.random.random((4, 3, 64, 64)).astype("float32"),)


def _paddle(seeded: bool) -> Iterable[Any]:
    from reprodata.paddle import DataLoader, private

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


def _run(load: Callable[[bool], Iterable[Any]], seeded: bool, pause: float) -> str:
    np.random.seed(SEED)
    batches = []
    for batch in load(seeded):
        batches.append(batch)
        time.sleep(pause)  # a training step, which never takes the same time twice
        np.random.random()  # and draws, for mixup say
    return digest(batches)


@click.command()
def command() -> None:
    """Show the bug and its cure, on built-in data."""
    load, name = _thread, "a plain prefetch thread (neither Paddle nor MindSpore is installed)"
    if importlib.util.find_spec("paddle"):
        load, name = _paddle, "Paddle's DataLoader.from_generator"
    elif importlib.util.find_spec("mindspore"):
        load, name = _mindspore, "MindSpore's GeneratorDataset"
    click.echo(f"Loader: {name}")
    click.echo(
        f"Each run calls np.random.seed({SEED}), then reads {BATCHES} batches while the loop also draws.\n"
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the frameworks' own notices
        bare, wrapped = (
            [_run(load, seeded, 0.0004 * run**2) for run in range(RUNS)] for seeded in (False, True)
        )
    click.echo(f"{'run':<5}{'bare':<20}with reprodata")
    for run, pair in enumerate(zip(bare, wrapped, strict=True), 1):
        click.echo(f"{run:<5}{pair[0]:<20}{pair[1]}")
    click.echo(
        f"\nDistinct results in {RUNS} runs: {len(set(bare))} bare, {len(set(wrapped))} with reprodata."
    )
    if len(set(wrapped)) > 1:
        raise SystemExit(1)
