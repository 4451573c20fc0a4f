"""MindSpore's side of `reprodata demo`. See `cli.demo.FrameworkDemo`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from mindspore import dataset

from reprodata.frameworks.mindspore.datasets.dataset import GeneratorDataset

LOADER = "MindSpore's GeneratorDataset"
SCRIPT = None


def load(reader: Callable[[], Iterable[Any]], seed: int | None) -> Iterable[Any]:
    """Read through the drop-in with this seed, or through the stock dataset if it is None."""
    create = dataset.GeneratorDataset if seed is None else functools.partial(GeneratorDataset, seed=seed)
    rows = create(reader, ["image"]).create_tuple_iterator(num_epochs=1, output_numpy=True)
    return (row[0] for row in rows)
