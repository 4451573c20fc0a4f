"""What an open shard file costs in memory, and what happens when that is too much."""

import gzip
import json
import random
import sys
import tracemalloc

import numpy as np
import pytest

import reprodata as rd
from reprodata.shards import decoding
from tests.shards.files import tar_bytes, write_parquet

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
SIZE = 24 << 20


def peak_of(read, location):
    tracemalloc.start()
    try:
        assert read(location)[-1]
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def lines_of(length):
    return (json.dumps("x" * (length - 3)) + "\n").encode() * (SIZE // length)


def files_of(length):
    return tar_bytes({f"{number}.bin": bytes(length) for number in range(SIZE // length)})


@pytest.mark.parametrize(
    ("read", "make", "length"),
    [(rd.read_jsonl, lines_of, 16), (rd.read_jsonl, lines_of, 50_000), (rd.read_tar, files_of, 50_000)],
)
def test_reading_a_file_takes_little_more_than_its_decoded_size(tmp_path, read, make, length):
    data = make(length)
    (tmp_path / "plain").write_bytes(data)
    # Level 0 stands for data that does not compress.
    (tmp_path / "packed").write_bytes(gzip.compress(data, 0))
    for name in ("plain", "packed"):
        assert peak_of(read, tmp_path / name) < 1.3 * len(data)


def test_an_open_parquet_file_holds_only_its_decoded_columns(tmp_path):
    rows = [{"noise": random.Random(number).randbytes(1000)} for number in range(SIZE // 1000)]
    write_parquet(tmp_path / "0.parquet", rows)
    pool = sys.modules["pyarrow"].system_memory_pool()
    before, samples = pool.bytes_allocated(), rd.read_parquet(tmp_path / "0.parquet")
    held = pool.bytes_allocated() - before
    assert (
        samples[-1] == rows[-1]
        and SIZE * 0.9 < held + peak_of(rd.read_parquet, tmp_path / "0.parquet") < 1.3 * SIZE
    )


@pytest.mark.parametrize("name", ["plain.jsonl", "packed.jsonl.gz", "packed.tgz", "packed.parquet"])
def test_a_file_that_is_too_large_is_refused_and_never_skipped(tmp_path, monkeypatch, name):
    path, read = (
        tmp_path / name,
        {"tgz": rd.read_tar, "parquet": rd.read_parquet}.get(name.rpartition(".")[2], rd.read_jsonl),
    )
    if read is rd.read_parquet:
        write_parquet(path, [{"text": "x" * 1000}] * 4000)
    else:
        data = tar_bytes({"0.bin": bytes(4_000_000)}) if read is rd.read_tar else b"1" * 4_000_000
        path.write_bytes(gzip.compress(data) if "packed" in name else data)
    monkeypatch.setattr(decoding, "largest_size", lambda: 2_000_000)
    with pytest.raises(rd.SampleError, match=r"needs over 2 MB.*split it"):
        list(rd.blocks([path], read, counts=1, on_error="skip").reader(seed=0))


def test_a_file_larger_than_memory_is_refused_before_it_is_read(tmp_path):
    with open(tmp_path / "0.jsonl", "wb") as sparse:
        sparse.truncate(decoding.largest_size() + 1)
    with pytest.raises(rd.UsageError, match="half of this machine's memory"):
        rd.blocks(tmp_path / "*", rd.read_jsonl)


def test_braces_that_give_too_many_names_are_refused_at_once():
    with pytest.raises(rd.UsageError, match="more than 10,000,000 names"):
        rd.blocks("{0..99999999999}.tar", rd.read_tar, counts=1)


@pytest.mark.parametrize("source", ["shard files", "map"])
def test_a_long_document_is_not_made_again_for_each_of_its_rows(tmp_path, monkeypatch, source):
    documents = [list(range(start, start + 3000)) for start in range(-3000, 9000, 3000)]
    made, loads = [], json.loads
    if source == "map":
        tokenized = rd.Pipeline(range(4)).map(lambda number: json.loads(json.dumps(documents[number])))
        rows = rd.pack(tokenized, 10, lengths=[3000] * 4)
    else:
        for number in range(2):
            (tmp_path / f"{number}.jsonl").write_text("\n".join(map(json.dumps, documents[2 * number :][:2])))
        rows = rd.pack(rd.blocks(tmp_path / "*", rd.read_jsonl), 10).shuffle(window=2)
    monkeypatch.setattr(json, "loads", lambda text: made.append(1) or loads(text))
    tokens = np.concatenate([row["tokens"] for row in rows.reader(seed=0)])
    assert sorted(tokens) == list(range(-3000, 9000)) and 4 <= len(made) <= 10
