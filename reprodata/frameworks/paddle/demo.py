"""Paddle's side of `reprodata demo`. See `cli.demo.FrameworkDemo`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from reprodata.frameworks.paddle import private
from reprodata.frameworks.paddle.data_loader import DataLoader

LOADER = "Paddle's DataLoader.from_generator"
SCRIPT = """
import sys, numpy as np, paddle
class Images(paddle.io.Dataset):
    def __len__(self): return 8
    def __getitem__(self, index): return np.random.random(4) + index
if __name__ == "__main__":
    np.random.seed(2020), paddle.seed(2020)
    for batch in paddle.io.DataLoader(Images(), batch_size=2, shuffle=True, num_workers=int(sys.argv[1])):
        print(batch.tolist())
"""


def load(reader: Callable[[], Iterable[Any]], seed: int | None) -> Iterable[Any]:
    """Read through the drop-in with this seed, or through the stock loader if it is None."""
    create = (
        private.from_generator if seed is None else functools.partial(DataLoader.from_generator, seed=seed)
    )
    return (batch[0].numpy() for batch in create(capacity=2).set_batch_generator(reader))
