"""Cases for a DataLoader in PyTorch's style. `python -m tests.frameworks.torch_style FRAMEWORK` prints what differs."""

import collections
import importlib
import itertools
import json
import random
import sys

import numpy as np

from reprodata.digest import digest
from reprodata.tensors import is_tensor

Pair = collections.namedtuple("Pair", "left right")
NAME = sys.argv[1]
data = importlib.import_module(
    {"torch": "torch.utils.data", "mindspore": "mindspore.dataset.dataloader"}[NAME]
)
Ours = importlib.import_module(f"reprodata.{NAME}").DataLoader
tensor = sys.modules[NAME].from_numpy if NAME == "torch" else sys.modules[NAME].Tensor.from_numpy
seeded = (
    (lambda seed: sys.modules[NAME].Generator().manual_seed(seed))
    if NAME == "torch"
    else np.random.default_rng
)
# MindSpore's own workers fail now and then under numpy 2, so ours are compared with its plain loop.
STOCK_WORKERS = 2 if NAME == "torch" else 0

SAMPLES = {
    "int": lambda n: n,
    "float": lambda n: n / 2,
    "bool": lambda n: n > 2,
    "str": str,
    "numpy scalar": np.float32,
    "array": lambda n: np.full((2, 3), n, "f4"),
    "empty array": lambda n: np.zeros((0, 4)),
    "0-d array": np.array,
    "large array": lambda n: np.full((3, 80, 80), n, "f4"),
    "transposed": lambda n: np.arange(n, n + 6).reshape(2, 3).T,
    "uint16": lambda n: np.full(2, n, "u2"),
    "mixed dtypes": lambda n: np.full(2, n, "f4" if n % 2 else "f8"),
    "ragged": lambda n: np.zeros(n),
    "strings in an array": lambda n: np.array([str(n)]),
    "tensor": lambda n: tensor(np.full(2, n, "f4")),
    "tuple": lambda n: (np.full(2, n, "u1"), n, str(n)),
    "list": lambda n: [n, n + 1, n + 2],
    "named tuple": lambda n: Pair(np.full(2, n), n),
    "dict": lambda n: {"image": np.full(2, n), "meta": {"id": n, "box": [np.ones(2), 0.5]}},
    "ordered dict": lambda n: collections.OrderedDict(b=n, a=np.ones(1)),
    "None": lambda n: (n, None),
}


class Rows:
    def __init__(self, make=SAMPLES["tuple"]):
        self.make = make

    def __len__(self):
        return 7

    def __getitem__(self, key):
        return self.make(key)


class WholeBatches(Rows):
    def __getitems__(self, keys):
        return [np.full(max(keys) + 1, key) for key in keys]


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(range(7))


class SplitStream(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        return iter(range(7) if info is None else range(info.id, 7, info.num_workers))


class SetUp(data.IterableDataset):
    share = slice(None)

    def __iter__(self):
        return iter(range(7)[self.share])


def take_share(number):
    info = data.get_worker_info()
    info.dataset.share = slice(number, None, info.num_workers)


def worker(_):
    info = data.get_worker_info()
    return np.array([-1] if info is None else [info.id * 10 + info.num_workers])


CASES = {
    **{name: lambda make=make: {"dataset": Rows(make), "batch_size": 3} for name, make in SAMPLES.items()},
    **{
        f"unbatched {name}": lambda name=name: {"dataset": Rows(SAMPLES[name]), "batch_size": None}
        for name in ("tuple", "dict")
    },
    "drop_last": lambda: {"dataset": Rows(), "batch_size": 3, "drop_last": True},
    "sampler": lambda: {"dataset": Rows(), "batch_size": 2, "sampler": [5, 1, 1]},
    "sampler, unbatched": lambda: {"dataset": Rows(np.array), "batch_size": None, "sampler": [[5, 1], [2]]},
    "batch_sampler": lambda: {"dataset": Rows(), "batch_sampler": [[5, 1], [0]]},
    "stock batch_sampler": lambda: {
        "dataset": Rows(),
        "batch_sampler": data.BatchSampler([3, 2, 1], 2, False),
    },
    "string keys": lambda: {"dataset": {"a": 1, "b": 2}, "sampler": ["b", "a"]},
    "distributed": lambda: {
        "dataset": Rows(),
        "batch_size": 2,
        "sampler": data.DistributedSampler(Rows(), 2, 1, seed=3),
    },
    "collate_fn": lambda: {"dataset": Rows(int), "batch_size": 3, "collate_fn": sum},
    "getitems": lambda: {"dataset": WholeBatches(), "batch_size": 3},
    "pin_memory": lambda: {"dataset": Rows(), "pin_memory": True},
    "worker info": lambda: {"dataset": Rows(worker), "batch_size": 2},
    "stream": lambda: {"dataset": Stream(), "batch_size": 3},
    "stream, drop_last": lambda: {"dataset": SplitStream(), "batch_size": 3, "drop_last": True},
    "stream that worker_init_fn splits": lambda: {
        "dataset": SetUp(),
        "batch_size": 2,
        "worker_init_fn": take_share,
    },
    "persistent": lambda: {"dataset": Rows(), "persistent_workers": True},
    "shuffle with a sampler": lambda: {"dataset": Rows(), "shuffle": True, "sampler": [0]},
}
NEED_WORKERS = {"worker info", "stream that worker_init_fn splits", "persistent"}


def types_of(value):
    if isinstance(value, dict | list | tuple):
        return [type(value).__name__, *map(types_of, value.values() if isinstance(value, dict) else value)]
    return "tensor" if is_tensor(value) else type(value).__name__


def outcome(cls, arguments):
    try:
        loader = cls(**arguments)
        length = None if isinstance(loader.dataset, data.IterableDataset) else len(loader)
        return [length, *([digest(batch), types_of(batch)] for _ in range(2) for batch in loader)]
    except Exception:
        return "error"


def noisy(index):
    return np.array([index, np.random.rand(), random.random()])


def epochs(loader):
    return [digest(list(loader)) for _ in range(2)]


def promises(**options):
    """Two epochs on several numbers of workers and seeds, and the rest after a state and from `at`."""

    def make(workers=0, seed=1, **more):
        given = {name: make() if callable(make) else make for name, make in options.items()}
        return Ours(Rows(noisy), num_workers=workers, seed=seed, **given, **more)

    loader, resumed = make(2), make()
    list(loader)
    first = next(rest := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    spawned = (
        make(1, multiprocessing_context="spawn") if "shuffle" in options and len(options) == 2 else make(1)
    )
    return {
        "equal": epochs(make())
        == epochs(make(2))
        == epochs(spawned)
        == epochs(make(2, persistent_workers=True)),
        "apart": len({*epochs(make()), *epochs(make(seed=2))}) == 4,
        "fixed": len(set(epochs(make(fixed_epoch=3)))) == 1,
        "resumed": digest(list(resumed)) == digest(list(rest)),
        "at": digest(make().at(epoch=1, step=0)) == digest(first),
        "keys": make().at(epoch=1, step=0, keys=True)[1] == [int(row[0]) for row in first],
    }


if __name__ == "__main__":
    seen = {"differ": [], "errors": []}
    for (name, case), workers in itertools.product(CASES.items(), (0, 2)):
        if NAME == "mindspore" and workers and name in NEED_WORKERS:
            continue
        theirs = outcome(data.DataLoader, case() | {"num_workers": min(workers, STOCK_WORKERS)})
        if outcome(Ours, case() | {"num_workers": workers, "seed": 0}) != theirs:
            seen["differ"].append(f"{name}, {workers} workers")
        seen["errors"] += [name] if theirs == "error" and workers else []
    seen["promises"] = [
        promises(batch_size=2, shuffle=True),
        promises(batch_size=2, shuffle=True, generator=lambda: seeded(5)),
        promises(batch_size=2, sampler=lambda: data.RandomSampler(Rows(), True, 9, seeded(5))),
        promises(batch_sampler=lambda: data.BatchSampler(data.DistributedSampler(Rows(), 2, 1), 2, False)),
    ]
    stock = [epochs(data.DataLoader(Rows(noisy), num_workers=workers)) for workers in (0, STOCK_WORKERS)]
    print(json.dumps(seen | {"stock repeats": stock[0] == stock[1]}))
