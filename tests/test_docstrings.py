import doctest
import gzip
import importlib

import numpy as np
import pytest

import reprodata as rd
from tests.shards.files import tar_bytes, write_parquet

MODULES = ["api", "audit", "errors", "pipeline.builder", "reading.reader", "reading.shard", "seed"]
MODULES += ["pytest_plugin", "scope.blocks"]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings_hold(name):
    names = {"np": np, "rd": rd, "__name__": "example"}  # an example is a user's code, and not the module's
    outcome = doctest.testmod(importlib.import_module(f"reprodata.{name}"), extraglobs=names)
    assert outcome.attempted and not outcome.failed


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("name", ["large", "shards.jsonl", "shards.parquet", "shards.tar", "record.recorder"])
def test_the_examples_that_read_files_hold(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pets.tar").write_bytes(tar_bytes({"cat.jpg": b"JPEG data", "cat.cls": b"3"}))
    (tmp_path / "talk.jsonl.gz").write_bytes(gzip.compress(b'{"text": "hello"}\n{"text": "goodbye"}\n'))
    if name == "shards.parquet":
        write_parquet("table.parquet", [{"label": 3, "image": b""}])
    test_the_examples_in_docstrings_hold(name)
