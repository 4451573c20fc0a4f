"""Shard files behind URLs: faults that pass and faults that last, what a URL means, and its secrets."""

import errno
import gzip
import json
import logging
import random
import traceback
import urllib.request
import zipfile

import numpy as np
import pytest
import xxhash

import reprodata as rd
from reprodata.shards import faults, remote
from tests.data import global_state
from tests.shards.files import served, tar_bytes, write_jsonl, write_parquet
from tests.shards.proxy import FAULTS, proxied
from tests.support import installed

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
SECRET = "made-up-s3cret"


def values(pipeline, **options):
    return list(pipeline.reader(seed=0, **options))


def with_urllib(url):
    with urllib.request.urlopen(url, timeout=0.5) as response:
        return list(map(json.loads, response.read().splitlines()))


def drawing(url):
    return [(before := random.random(), value, before + random.random()) for value in rd.read_jsonl(url)]


@pytest.fixture
def quick_stalls(monkeypatch):
    monkeypatch.setattr(remote, "STALL_SECONDS", 0.5)


@pytest.mark.parametrize("read", [rd.read_jsonl, with_urllib])
def test_passing_faults_change_nothing(proxy, tmp_path, quick_stalls, read):
    write_jsonl(tmp_path / "data", [30, 40])
    data = rd.blocks([f"{proxy.address}/00{n}.jsonl" for n in (0, 1)], read, counts=[30, 40], on_error="skip")
    proxy.spoil(*FAULTS, None, 429, 500, "cut unseen")
    assert values(data) == list(range(70))
    assert set(proxy.faults) == {None, *FAULTS, 429, 500, "cut unseen"}


def test_bytes_that_change_on_the_way_are_fetched_again(proxy, tmp_path):
    write_jsonl(tmp_path / "data", [5])
    data = rd.blocks([f"{proxy.address}/000.jsonl"], rd.read_jsonl, on_error="skip")
    proxy.spoil("flip", "cut unseen")
    assert values(data) == list(range(5)) and proxy.faults["flip"] == proxy.faults["cut unseen"] == 1


def test_retries_move_no_stream_of_a_sample_or_of_the_program(proxy, tmp_path, monkeypatch):
    import fsspec.implementations.http as http

    write_jsonl(tmp_path / "data", [3])
    url, encode = f"{proxy.address}/000.jsonl", http.HTTPFileSystem.encode_url
    # botocore draws like this after each fault.
    monkeypatch.setattr(http.HTTPFileSystem, "encode_url", lambda *args: random.random() and encode(*args))
    data = rd.blocks([url], drawing, counts=3)
    calm, before = values(data), global_state()
    proxy.spoil("refuse", "cut", None, "cut unseen", None, "refuse")
    assert values(data) == values(data) == calm != list(data.reader(seed=1))
    assert list(rd.read_jsonl(url)) == [0, 1, 2] and global_state() == before


@pytest.mark.parametrize("read", [rd.read_jsonl, with_urllib])
@pytest.mark.parametrize(
    ("fault", "tries"), [("refuse", faults.ATTEMPTS), ("cut", faults.ATTEMPTS), (403, 1)]
)
def test_a_file_that_cannot_be_reached_is_never_skipped(proxy, tmp_path, read, fault, tries):
    write_jsonl(tmp_path / "data", [30])
    data = rd.blocks([f"{proxy.address}/000.jsonl"], read, counts=30, on_error="skip")
    proxy.spoil(then=fault)
    with pytest.raises(rd.SampleError, match=r"000\.jsonl") as raised:
        values(data)
    assert "skip" not in str(raised.value) and proxy.faults[fault] == tries
    for status in (404, 410):
        proxy.spoil(then=status)
        assert values(data) == []


@pytest.mark.parametrize(
    "error", [MemoryError(), PermissionError(), *(OSError(n, "") for n in (errno.EIO, errno.EMFILE))]
)
def test_a_fault_of_this_machine_is_never_skipped(short_waits, error):
    def read(_):
        raise error

    with pytest.raises(rd.SampleError):
        values(rd.blocks([0], read, counts=1, on_error="skip"))


def test_listing_counting_and_the_index_outlast_faults(proxy, tmp_path):
    for folder in "abc":
        write_jsonl(tmp_path / "data" / folder, [2, 3])
        write_parquet(tmp_path / "data" / folder / "0.parquet", [{"n": 1}])
    for suffix, read in (("jsonl", rd.read_jsonl), ("parquet", rd.read_parquet)):
        index = tmp_path / "data" / f"{suffix}.index"
        calm = values(rd.blocks(tmp_path / f"data/*/*.{suffix}", read, index=index))
        proxy.spoil_one_in(3, ("refuse", "drop", "cut"))
        for where in (f"{proxy.address}/{index.name}", tmp_path / index.name):
            assert values(rd.blocks(f"{proxy.address}/**/*.{suffix}", read, index=where)) == calm
        assert (tmp_path / index.name).read_bytes() == index.read_bytes()
    proxy.spoil(then="refuse")
    for pattern in ("*/*.jsonl", "a/000.jsonl"):
        with pytest.raises(rd.UsageError, match=r"cannot be listed.*503"):
            rd.files(f"{proxy.address}/{pattern}")


@pytest.mark.parametrize("backend", ["process", "thread"])
def test_a_slow_link_does_not_time_out_while_bytes_arrive(proxy, tmp_path, monkeypatch, backend):
    import aiohttp

    write_jsonl(tmp_path / "data", [100])
    data = rd.blocks([f"{proxy.address}/000.jsonl"], rd.read_jsonl, counts=100)
    values(data)
    # The file takes 2.4 s, which is more than each of these limits.
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=1))
    monkeypatch.setattr(remote, "STALL_SECONDS", 1.9)
    proxy.spoil(then="slow")
    assert values(data.batch(100), workers=1, backend=backend, timeout=1.9)[0].tolist() == list(range(100))
    assert proxy.faults["slow"] == 1


def test_storage_options_reach_the_listing_the_index_and_the_workers(proxy, tmp_path):
    write_jsonl(tmp_path / "data", [2, 3])
    rd.blocks(tmp_path / "data/*.jsonl", rd.read_jsonl, index=tmp_path / "data/index.json")
    proxy.choose = lambda _, path: None if "ticket=7" in path else 401
    arguments = f"{proxy.address}/*.jsonl", rd.read_jsonl
    with pytest.raises(rd.UsageError, match=r"401.*storage_options"):
        rd.blocks(*arguments)
    for options in ({"params": {"ticket": 7}}, {"http": {"params": {"ticket": 7}}}):
        data = rd.blocks(*arguments, index=f"{proxy.address}/index.json", storage_options=options)
        assert values(data, workers=1) == list(range(5))


def test_a_query_reaches_the_server_as_it_was_written(proxy, tmp_path):
    write_jsonl(tmp_path / "data", [2, 3])
    query = "?Policy=a%2Fb%7E*&Signature=c%2B%3D"
    for pattern in ("000.jsonl", "*.jsonl", "{000..001}.jsonl"):
        proxy.requests.clear()
        assert values(rd.blocks(f"{proxy.address}/{pattern}{query}", rd.read_jsonl))[:2] == [0, 1]
        assert all(path.endswith(query) for path, _ in proxy.requests)


def test_urls_that_differ_in_their_query_alone_are_different_files(tmp_path):
    def blocks(signature, numbers=(2, 3)):
        shards = [f"own://host/download?id={number}&Signature={signature}" for number in numbers]
        return rd.blocks(
            shards, lambda url: range(int(url.partition("=")[2][0])), index=tmp_path / "index.json"
        )

    installed("fsspec")
    assert values(blocks(SECRET)) == values(blocks("another")) == [0, 1, 0, 1, 2]
    assert values(blocks(SECRET, (3, 2))) == [0, 1, 2, 0, 1]
    assert SECRET not in (tmp_path / "index.json").read_text()


def test_a_pattern_keeps_the_host_and_login_that_its_listing_drops():
    installed("fsspec")
    import fsspec
    from fsspec.implementations.memory import MemoryFileSystem

    class Hosted(MemoryFileSystem):
        protocol, store, pseudo_dirs = "hosted", {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            return fsspec.utils.infer_storage_options(path)["path"].rstrip("/")

    fsspec.register_implementation("hosted", Hosted, clobber=True)
    Hosted().pipe({"/data/a/0.jsonl": b"0", "/data/b/1.jsonl": b"1"})
    for start in ("hosted://me:word@node:8020", "simplecache::hosted://node"):
        assert values(rd.files(f"{start}/data/*/*.jsonl")) == [
            f"{start}/data/a/0.jsonl",
            f"{start}/data/b/1.jsonl",
        ]


def test_a_compressed_file_is_decompressed_once_wherever_it_lies(proxy, tmp_path):
    packed = gzip.compress(b"1\n2\n")
    (tmp_path / "data/0.jsonl.gz").write_bytes(packed)
    index = tmp_path / "index.json"
    rd.blocks(tmp_path / "data/*.gz", rd.read_jsonl, index=index)
    with zipfile.ZipFile(tmp_path / "data/all.zip", "w") as archive:
        archive.writestr("0.jsonl.gz", packed)
    for archive in (tmp_path / "data/all.zip", f"simplecache::{proxy.address}/all.zip?sig=1"):
        assert values(rd.blocks(f"zip://*.gz::{archive}", rd.read_jsonl)) == [1, 2]
    proxy.spoil(then="label as gzip")
    assert values(rd.blocks([f"{proxy.address}/0.jsonl.gz"], rd.read_jsonl, index=index)) == [1, 2]
    proxy.spoil()
    # As Google Cloud Storage sends it, and as a server does that compresses everything.
    for sent in (b"1\n2\n", gzip.compress(packed)):
        (tmp_path / "data/0.jsonl.gz").write_bytes(sent)
        assert list(rd.read_jsonl(f"{proxy.address}/0.jsonl.gz")) == [1, 2]


def shown(action):
    with pytest.raises((rd.ReprodataError, OSError)) as raised:
        action()
    return "".join(traceback.format_exception(raised.value)) + repr(raised.value)


def failing(url):
    raise ValueError(f"cannot open {url}")


@pytest.mark.parametrize("fault", [404, 403, "refuse"])
@pytest.mark.parametrize(
    "form",
    [
        "http://{host}/0.jsonl?sig={secret}",
        "http://me:{secret}@{host}/0.jsonl",
        "http://{secret}@{host}/0.jsonl",
        "zip://0.jsonl::http://{host}/all.zip?sig={secret}",
    ],
)
def test_no_secret_reaches_an_error_or_a_log(proxy, tmp_path, caplog, fault, form):
    url = form.format(host=proxy.address.removeprefix("http://"), secret=SECRET)
    proxy.spoil(then=fault)
    caplog.set_level(logging.DEBUG)
    texts = [
        shown(lambda: rd.read_jsonl(url)),
        shown(lambda: rd.files(url.replace("0.jsonl", "*.jsonl"))),
        shown(lambda: rd.blocks([url], rd.read_jsonl)),
        shown(lambda: values(rd.blocks([url], rd.read_jsonl, counts=1, cache=tmp_path))),
        shown(lambda: values(rd.blocks([url], failing, counts=1))),
        shown(lambda: rd.blocks([1], range, index=url)),
    ]
    assert values(rd.blocks([url], failing, counts=1, on_error="skip")) == []
    for text in [*texts, caplog.text]:
        assert ".jsonl" in text and SECRET not in text, text


def test_an_index_and_a_state_hold_no_secret_and_outlast_it(proxy, tmp_path):
    write_jsonl(tmp_path / "data", [2, 3])
    index = tmp_path / "index.json"
    with served(tmp_path / "data") as (address, _), proxied(address) as other:
        hosts = [each.address.removeprefix("http://") for each in (proxy, other)]

        def reader(password):
            shards = [f"http://me:{password}@{host}/00{n}.jsonl" for n, host in enumerate(hosts)]
            return rd.blocks(shards, rd.read_jsonl, index=index).reader(seed=0)

        first = reader(SECRET)
        next(iter(first))
        assert SECRET not in index.read_text() + json.dumps(first.state_dict())
        (later := reader("changed")).load_state_dict(first.state_dict())
        assert list(later) == [1, 2, 3, 4]

        # Release 0.2.0 kept the password in each name.
        def digest(value, **options):
            return xxhash.xxh3_64_hexdigest(json.dumps(value, **options).encode())

        rows = [[f"me:{SECRET}@{name}", *rest] for name, *rest in json.loads(index.read_text())["parts"]]
        stored = json.dumps(
            {"reprodata_index": 1, "checksum": digest(rows, separators=(",", ":")), "parts": rows}
        )
        index.write_text(stored)
        state = first.state_dict() | {"contents": [digest([[row[0] for row in rows], [2, 3]])]}
        (later := reader(SECRET)).load_state_dict(state)
        assert list(later) == [1, 2, 3, 4] and index.read_text() == stored
        assert SECRET not in shown(lambda: reader("changed"))


def test_a_signed_file_that_has_vanished_keeps_its_place(proxy, tmp_path):
    for number in range(3):
        (tmp_path / f"data/{number}.tar").write_bytes(tar_bytes({f"{number}.txt": b""}))
    proxy.choose = lambda _, path: None if path.endswith("?sig=1") else 403
    arguments = {
        "parts": f"{proxy.address}/*.tar?sig=1",
        "read": rd.read_tar,
        "index": tmp_path / "index.json",
    }
    rd.blocks(**arguments)
    (tmp_path / "data/1.tar").unlink()
    data = rd.blocks(**arguments, on_error="skip").map(lambda sample: int(sample["__key__"])).batch(2)
    assert list(map(np.ndarray.tolist, values(data))) == [[0], [2]]
