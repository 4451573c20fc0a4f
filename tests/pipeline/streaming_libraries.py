"""Run in a process of its own, since these libraries load much that no other test should meet. Prints what it saw."""

import json
import os
import random
import warnings
from unittest import mock

import datasets
import webdataset as wds
from datasets.distributed import split_dataset_by_node

import reprodata as rd
from reprodata.digest import digest

datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0  # it would sleep for 5 s after each pass
TARS = [f"{number}.tar" for number in range(3)] + ["3.tar.gz"]
for number, name in enumerate(TARS):
    with wds.TarWriter(name) as writer:
        for each in range(number * 10, number * 10 + 10):
            writer.write(
                {"__key__": f"dir/{each:03}", "cls": each, "meta.json": {"n": each}, "txt": "é" * each}
            )
    table = datasets.Dataset.from_dict({"n": range(number * 10, number * 10 + 10), "ids": [[number, 1]] * 10})
    table.to_parquet(f"{number}.parquet")
    table.to_json(f"{number}.jsonl.gz", compression="gzip")


def web(**options):
    return wds.WebDataset(TARS, **{"shardshuffle": False} | options)


def keys(dataset):
    return dataset.to_tuple("__key__")


def hugging():
    return datasets.load_dataset("parquet", data_files="*.parquet", split="train", streaming=True)


def inside_a_function():
    dataset = keys(web().shuffle(10))
    return lambda: iter(dataset)


TORCH, PADDLE = {"RANK": "1", "WORLD_SIZE": "2"}, {"PADDLE_TRAINER_ID": "1", "PADDLE_TRAINERS_NUM": "2"}
KEPT = {
    "webdataset with a seed": lambda: keys(web(nodesplitter=wds.split_by_node).shuffle(10, seed=3)),
    "webdataset with generators": lambda: wds.RandomMix(
        [keys(web().shuffle(10, rng=random.Random())), keys(web().rsample(0.5))]
    ),
    "Hugging Face": lambda: datasets.interleave_datasets(
        [hugging().shuffle(seed=1, buffer_size=8), hugging()], [0.5, 0.5]
    ),
}
WARNED = {
    "webdataset's shuffle": lambda: keys(web().shuffle(10)),
    "webdataset's shuffle inside a function": inside_a_function,
    "webdataset's shardshuffle": lambda: keys(web(shardshuffle=4)),
    "webdataset's detshuffle": lambda: keys(web(shardshuffle=4, detshuffle=True, seed=1)),
    "webdataset's resampling": lambda: keys(web(resampled=True)).with_epoch(100),
    "webdataset's splitter under torchrun": lambda: keys(web(nodesplitter=wds.split_by_node)),
    "webdataset's splitter under Paddle": lambda: keys(web(nodesplitter=wds.split_by_node)),
    "Hugging Face with no seed": lambda: hugging().shuffle(buffer_size=8),
    "Hugging Face's splitter": lambda: split_dataset_by_node(hugging(), 1, 2),
}


def kept(make):
    """Two epochs in the caller, and the second again from a new object in a worker."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", rd.ReproducibilityWarning)
        reader = rd.wrap(make(), seed=0)
        return [digest(list(each)) for each in (reader, reader, rd.wrap(make(), seed=0, workers=1).epoch(1))]


def warned(name):
    """The warning that comes before any data."""
    variables = TORCH if "torchrun" in name else PADDLE if "Paddle" in name else {}
    with warnings.catch_warnings(), mock.patch.dict(os.environ, variables):
        warnings.simplefilter("error", rd.ReproducibilityWarning)
        try:
            next(iter(rd.wrap(WARNED[name](), seed=0)))
        except rd.ReproducibilityWarning as warning:
            return str(warning)
    return ""


theirs = [{key: value for key, value in each.items() if key == "__key__" or key[0] != "_"} for each in web()]
read = {
    "tar": [list(rd.blocks(TARS, rd.read_tar).reader(seed=0)), theirs],
    "parquet": [
        [
            row | {"ids": row["ids"].tolist()}
            for row in rd.blocks("*.parquet", rd.read_parquet).reader(seed=0)
        ],
        list(hugging()),
    ],
    "jsonl": [list(rd.blocks("*.jsonl.gz", rd.read_jsonl).reader(seed=0)), list(hugging())],
}
files = {kind: [len(ours), ours == theirs] for kind, (ours, theirs) in read.items()}
seen = (
    {"files": files}
    | {name: kept(make) for name, make in KEPT.items()}
    | {name: warned(name) for name in WARNED}
)
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    seen["unprotected"] = [digest(list(rd.wrap(WARNED["webdataset's shuffle"](), seed=0))) for _ in range(2)]
print(json.dumps(seen))
