import multiprocessing
import os
import threading

import pytest

import reprodata as rd
from tests.shards.files import flat, write_jsonl

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
COUNTS = [20] * 12


@pytest.fixture
def blocks(proxy, tmp_path):
    """Makes a cached source of 12 files behind the proxy. Their index is there already."""
    paths = write_jsonl(tmp_path / "data", COUNTS)
    rd.blocks(paths, rd.read_jsonl, index=tmp_path / "index.json")

    def make(read=rd.read_jsonl, query="", **options):
        options = {"index": tmp_path / "index.json", "cache": tmp_path / "cache"} | options
        return rd.blocks([f"{proxy.address}/{path.name}{query}" for path in paths], read, **options)

    return make


def copies(tmp_path):
    return sorted(tmp_path.glob("cache/*/*/*.jsonl"), key=lambda path: path.name)


def read_all(pipeline, **options):
    """The values of an epoch, once all fetching ahead has ended."""
    values = flat(pipeline.reader(seed=0, **options))
    for thread in threading.enumerate():
        if "_fetch_all" in thread.name:
            thread.join(60)
    return values


def on_ranks(make, count):
    context = multiprocessing.get_context("fork")
    together, results = context.Barrier(count), context.SimpleQueue()

    def rank(number):
        together.wait(60)
        results.put((number, flat(make().reader(seed=0, workers=2, shard=rd.Shard(number, count)))))

    ranks = [context.Process(target=rank, args=(number,)) for number in range(count)]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join()
    assert [each.exitcode for each in ranks] == [0] * count
    return dict(results.get() for _ in ranks)


@pytest.mark.parametrize("indexed", [True, False])
def test_ranks_and_workers_fetch_each_file_once_through_faults(blocks, proxy, tmp_path, indexed):
    def pipeline(**options):
        return blocks(**options).shuffle(window=3).lanes(8, run=2).batch(2)

    calm = on_ranks(lambda: pipeline(cache=None), 4)
    assert max(proxy.delivered.values()) > 1
    proxy.delivered.clear()
    proxy.spoil_one_in(5, ("refuse", "drop", "cut"))
    if not indexed:
        (tmp_path / "index.json").unlink()
        # fsspec asks with a GET after a HEAD that has failed, and that would count as a delivery.
        spoil, proxy.choose = (
            proxy.choose,
            lambda method, path: None if method == "HEAD" else spoil(method, path),
        )
    assert on_ranks(lambda: pipeline(query=f"?Signature={os.getpid()}"), 4) == calm
    assert list(proxy.delivered.values()) == [1] * 12 and proxy.faults["refuse"]
    proxy.spoil(then=403)
    assert on_ranks(pipeline, 4) == calm


@pytest.mark.parametrize("window", [None, 2])
def test_the_next_files_are_fetched_ahead(blocks, proxy, tmp_path, window):
    data = blocks().shuffle(window=window) if window else blocks()
    order = list(dict.fromkeys(f"{value // 20:03}.jsonl" for value in read_all(data)))
    for path in copies(tmp_path):
        path.unlink()
    due, arrived, seen = set(order[: 4 if window else 3]), threading.Event(), set()

    def note(_, path):
        seen.add(path[1:])
        if seen >= due:
            arrived.set()

    proxy.choose = note
    with data.reader(seed=0) as reader:
        next(samples := iter(reader))
        assert arrived.wait(60) and seen == due
        del samples
    read_all(data)


def test_the_files_used_longest_ago_are_evicted_and_nothing_else(blocks, tmp_path):
    (mine := tmp_path / "cache" / ("0" * 32)).mkdir(parents=True)
    assert read_all(blocks(cache_limit="0.4kB")) == list(range(240))
    kept = copies(tmp_path)
    assert sum(path.stat().st_size for path in kept) == 400 and kept[-1].name == "011.jsonl" and mine.exists()
    assert int(kept[0].stem) >= 4


@pytest.mark.parametrize("read", [rd.read_jsonl, lambda file: list(map(int, open(file)))])  # noqa: SIM115
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_cache_that_holds_one_file_loses_no_sample(blocks, read):
    data = blocks(read, cache_limit=80, on_error="skip").shuffle(window=4).batch(2)
    assert read_all(data, workers=3) == read_all(blocks(cache=None).shuffle(window=4).batch(2))


@pytest.mark.parametrize(
    "spoil",
    [
        os.remove,
        lambda path: os.truncate(path, 5),
        lambda path: path.write_bytes(path.read_bytes().replace(b"1", b"2")),
    ],
)
def test_a_bad_copy_is_fetched_again(blocks, proxy, tmp_path, spoil):
    read_all(data := blocks(on_error="skip"))
    spoil(copies(tmp_path)[3])
    proxy.delivered.clear()
    assert read_all(data) == list(range(240)) and proxy.delivered == {"/003.jsonl": 1}


def test_a_bad_copy_that_is_mended_while_it_is_read_does_not_pass(blocks, tmp_path):
    def read(file):
        with open(file) as lines:
            numbers = list(map(int, lines))
        if numbers[0] == 7:
            (tmp_path / "mended").write_bytes((tmp_path / "data/000.jsonl").read_bytes())
            os.replace(tmp_path / "mended", file)
        return numbers

    read_all(data := blocks(read))
    first = copies(tmp_path)[0]
    first.write_bytes(b"7" + first.read_bytes()[1:])
    assert read_all(data) == list(range(240))


def test_a_file_that_differs_from_the_index_is_reported_and_not_kept(blocks, tmp_path):
    (tmp_path / "data/000.jsonl").write_text("1\n" * 20)
    with pytest.raises(rd.SampleError, match=r"000\.jsonl.*changed since it was indexed"):
        read_all(blocks())
    read_all(rd.Pipeline([]))
    assert "000.jsonl" not in [path.name for path in copies(tmp_path)]


def test_with_no_index_a_copy_follows_the_file(blocks, proxy, tmp_path):
    data = blocks(index=None, counts=20)
    assert read_all(data) == read_all(data) == list(range(240)) and max(proxy.delivered.values()) == 1
    (tmp_path / "data/000.jsonl").write_text("1\n" * 20)
    assert read_all(data)[:20] == [1] * 20


def test_a_reader_opens_the_copy_and_sees_the_url(blocks, proxy):
    data = blocks(
        lambda file: [f"{file} {os.path.basename(file)} {os.path.isfile(file)}"], index=None, counts=1
    )
    assert next(iter(data.reader(seed=0))) == f"{proxy.address}/000.jsonl 000.jsonl True"


def test_a_cache_that_cannot_serve_is_an_error_and_never_a_skip(blocks, tmp_path):
    with pytest.raises(rd.SampleError, match="has 50 bytes, and cache_limit is 10"):
        read_all(blocks(cache_limit=10, on_error="skip"))
    with pytest.raises(rd.SampleError, match=r"cannot be written.*cache="):
        read_all(blocks(cache=tmp_path / "index.json", on_error="skip"))


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"cache_limit": 1}, "Pass a folder"),
        ({"cache": True}, "local folder"),
        ({"cache": "s3://bucket"}, "local folder"),
        ({"cache": "here", "cache_limit": "lots"}, "200GB"),
        ({"cache": "here", "cache_limit": 0}, "at least 1"),
        ({"storage_options": "key"}, "must be a dict"),
    ],
)
def test_bad_arguments_name_the_fix(options, fix):
    with pytest.raises(rd.UsageError, match=fix):
        rd.blocks([1], range, **options)
