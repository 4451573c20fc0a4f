"""Shard files on SeaweedFS, through a proxy that spoils requests. test_s3.py runs this where only loopback exists."""

import json
import os
import random
import socket
import subprocess
import time
import traceback

import pytest
import s3fs

import reprodata as rd
from tests.shards.files import tar_bytes, write_jsonl, write_parquet
from tests.shards.proxy import proxied
from tests.shards.test_cache import on_ranks

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
KEY, SECRET = "made-up-key", "made-up-s3cret"
ENDPOINT = "http://127.0.0.1:8333"


def options_for(endpoint, **changes):
    # botocore's own retries are off, so that every refusal reaches ours.
    config = {"read_timeout": 1, "retries": {"total_max_attempts": 1}, "signature_version": "s3v4"}
    client = {"region_name": "us-east-1"}
    return {
        "endpoint_url": endpoint,
        "key": KEY,
        "secret": SECRET,
        "config_kwargs": config,
        "client_kwargs": client,
    } | changes


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """s3fs on a new server that has the bucket `shards`."""
    assert subprocess.check_output(["ip", "-brief", "link", "show", "up"]).split()[::4] == [b"lo"]
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    folder = tmp_path_factory.mktemp("seaweed")
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    flags = {
        "dir": folder,
        "ip": "127.0.0.1",
        "master.telemetry": "false",
        "master.electionTimeout": "300ms",
        "master.volumeSizeLimitMB": 64,
        "volume.minFreeSpace": 0,
        "filer.localSocket": folder / "filer.sock",
        "s3": "true",
        "s3.config": folder / "users.json",
        "s3.localSocket": folder / "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "-logtostderr", "server", *(f"-{name}={value}" for name, value in flags.items())]
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            while not listens(8333):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
            system = s3fs.S3FileSystem(**options_for(ENDPOINT, config_kwargs={"signature_version": "s3v4"}))
            system.mkdir("shards")
            yield system
        finally:
            server.kill()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def proxy(store, short_waits):
    with proxied(ENDPOINT) as proxy:
        yield proxy


def test_every_format_gives_its_local_samples_while_one_request_in_five_fails(store, proxy, tmp_path):
    write_jsonl(tmp_path, [5, 6, 7])
    for number in range(3):
        write_parquet(tmp_path / f"{number}.parquet", [{"n": number}] * 4)
        # The last is fetched in two ranges.
        size = 17_000_000 if number == 2 else 1000
        (tmp_path / f"{number}.tar").write_bytes(tar_bytes({"0.bin": random.Random(number).randbytes(size)}))
    store.pipe({f"shards/formats/{path.name}": path.read_bytes() for path in tmp_path.iterdir()})
    proxy.spoil_one_in(5)
    for suffix, read in (("jsonl", rd.read_jsonl), ("parquet", rd.read_parquet), ("tar", rd.read_tar)):
        local = rd.blocks(tmp_path / f"*.{suffix}", read, index=tmp_path / "index")
        data = rd.blocks(
            f"s3://shards/formats/*.{suffix}",
            read,
            index=f"s3://shards/{suffix}.json",
            on_error="skip",
            storage_options=options_for(proxy.address),
        )
        assert list(data.reader(seed=0)) == list(local.reader(seed=0))
        assert store.cat_file(f"shards/{suffix}.json") == (tmp_path / "index").read_bytes()
        (tmp_path / "index").unlink()
    assert all(proxy.faults[fault] for fault in ("refuse", "drop", "cut", "stall"))


def test_four_ranks_fetch_each_file_once(store, proxy, tmp_path):
    paths = write_jsonl(tmp_path, [16] * 8)
    store.pipe({f"shards/ranks/{path.name}": path.read_bytes() for path in paths})

    def pipeline(pattern, **options):
        data = rd.blocks(pattern, rd.read_jsonl, index=tmp_path / "index.json", **options)
        return data.shuffle(window=2).lanes(8, run=2).batch(2)

    calm = on_ranks(lambda: pipeline(paths), 4)
    proxy.spoil_one_in(5)
    options = {"storage_options": options_for(proxy.address), "cache": tmp_path / "cache"}
    assert on_ranks(lambda: pipeline("s3://shards/ranks/{000..007}.jsonl", **options), 4) == calm
    assert proxy.delivered == {f"/shards/ranks/{path.name}": 1 for path in paths} and proxy.faults["refuse"]


def test_only_a_missing_object_is_skipped_and_no_secret_shows(store, proxy):
    store.pipe("shards/one/a b+c.jsonl", b"1\n")
    urls = ["s3://shards/one/a b+c.jsonl", "s3://shards/one/missing.jsonl"]

    def read(urls, **options):
        return list(rd.blocks(urls, rd.read_jsonl, counts=1, on_error="skip", **options).reader(seed=0))

    signed = [store.sign(url) for url in urls]
    assert read(urls, storage_options=options_for(ENDPOINT)) == read(signed) == [1]
    proxy.spoil(then="refuse")
    failures = {
        "refused": lambda: read(urls, storage_options=options_for(ENDPOINT, secret="wrong-s3cret")),
        "403": lambda: read([signed[0].replace("Signature=", "Signature=s3cret")]),
        "cannot be reached": lambda: read(urls, storage_options=options_for(proxy.address)),
    }
    for reason, action in failures.items():
        with pytest.raises(rd.SampleError, match=reason) as raised:
            action()
        assert "s3cret" not in str(raised.value) + "".join(traceback.format_exception(raised.value.__cause__))
