import functools
import glob
import json
import os
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest

import reprodata as rd
from tests.shards.files import served, tar_bytes, write_jsonl, write_parquet
from tests.support import installed, run_python

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
ROWS = [{"n": number, "text": f"línea {number}\u2028", "words": ["a"] * number} for number in range(5)]
LINES = [json.dumps(row, ensure_ascii=False).encode() for row in ROWS]


def tool(*command, **options):
    if shutil.which(command[0]) is None:
        pytest.skip(f"{command[0]} is not installed")
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, **options).stdout


@pytest.mark.parametrize("flags", [["--format=gnu"], ["--format=pax"], ["--format=ustar"], ["-z"]])
def test_a_folder_that_tar_packed_gives_its_samples_in_any_order_of_files(tmp_path, flags):
    files = {
        "b.JPG": b"B",
        "a.jpg": b"A",
        "._a.jpg": b"junk",
        "README": b"",
        "b.seg.png": b"S",
        "a.cls": b"1",
    }
    (tmp_path / "in.put").mkdir()
    for name, data in files.items():
        (tmp_path / "in.put" / name).write_bytes(data)
    os.link(tmp_path / "in.put/a.cls", tmp_path / "in.put/b.cls")
    part = tmp_path / ("0.TGZ" if "-z" in flags else "0.tar")
    names = [f"./in.put/{name}" for name in ["", *files, "b.cls"]]
    tool("tar", "-c", *flags, "-f", part, "--no-recursion", *names, cwd=tmp_path)
    assert list(rd.read_tar(part)) == [
        {"__key__": "in.put/b", "jpg": b"B", "seg.png": b"S", "cls": b"1"},
        {"__key__": "in.put/a", "jpg": b"A", "cls": b"1"},
    ]


@pytest.mark.parametrize("end", [100, 512, 1024, 1100, 1540, 2048])
def test_a_tar_that_was_cut_anywhere_is_refused(tmp_path, end):
    (tmp_path / "0.tar").write_bytes(tar_bytes({"a.txt": b"first", "b.txt": b"second"})[:end])
    with pytest.raises(tarfile.ReadError):
        rd.read_tar(tmp_path / "0.tar")


@pytest.mark.parametrize(
    ("program", "suffix"), [("gzip", "gz"), ("bzip2", "bz2"), ("xz", "xz"), ("zstd", "zst")]
)
def test_compressed_lines_are_read_whole_or_refused(tmp_path, program, suffix):
    if program == "zstd":
        installed("backports")  # a namespace, which other packages share
        installed("backports.zstd")
    halves = [tool(program, "-c", input=b"\n".join([*half, b""])) for half in (LINES[:2], LINES[2:])]
    part = tmp_path / f"0.jsonl.{suffix}"
    part.write_bytes(b"".join(halves))
    assert list(rd.blocks([part], rd.read_jsonl).reader(seed=0)) == ROWS
    part.write_bytes(b"".join(halves)[:-6])
    with pytest.raises(rd.UsageError, match=rf"0\.jsonl\.{suffix}' cannot be counted"):
        rd.blocks([part], rd.read_jsonl)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"\xef\xbb\xbf\r\n"])
@pytest.mark.parametrize("between", [b"\n", b"\r\n", b"\r", b" \n\t\n\n", b"\n\xef\xbb\xbf"])
def test_lines_as_editors_save_them_give_the_same_rows(tmp_path, start, between):
    (tmp_path / "0.jsonl").write_bytes(start + between.join(LINES))
    assert list(rd.read_jsonl(tmp_path / "0.jsonl")) == ROWS


@pytest.mark.parametrize("bad", [b'{"n": 1', '"é"'.encode("latin-1")])
def test_a_bad_line_is_named_and_costs_only_itself(tmp_path, bad):
    (tmp_path / "0.jsonl").write_bytes(b"[1]\n\n" + bad + b"\n[3]\n")
    with pytest.raises(rd.SampleError, match=r"0\.jsonl.*line 3 is not JSON"):
        list(rd.blocks(tmp_path / "*", rd.read_jsonl).reader(seed=0))
    assert list(rd.blocks(tmp_path / "*", rd.read_jsonl, on_error="skip").reader(seed=0)) == [[1], [3]]


def test_parquet_gives_its_rows_and_the_columns_asked_for(tmp_path):
    parts = [
        write_parquet(tmp_path / "0.parquet", ROWS, row_group_size=2),
        write_parquet(tmp_path / "1.parquet", []),
    ]
    assert list(rd.blocks(parts, rd.read_parquet).reader(seed=0, workers=2)) == ROWS
    assert rd.read_parquet(parts[0], ["n"])[-2:] == [{"n": 3}, {"n": 4}]
    with pytest.raises(rd.UsageError, match="'n', 'text', 'words'"):
        rd.read_parquet(parts[0], ["label"])
    data = rd.blocks(parts, rd.read_parquet)
    write_parquet(parts[0], ROWS[::-1], row_group_size=2)
    with pytest.raises(rd.SampleError, match=r"0\.parquet.*changed since"):
        list(data.reader(seed=0))
    parts[0].write_bytes(parts[0].read_bytes()[:-9])
    with pytest.raises(rd.UsageError, match=r"0\.parquet' cannot be counted"):
        rd.blocks(parts, rd.read_parquet)


@pytest.mark.parametrize("read", [rd.read_tar, rd.read_jsonl, rd.read_parquet])
def test_an_empty_file_is_an_empty_part(tmp_path, read):
    if read is rd.read_parquet:
        installed("pyarrow")
    (tmp_path / "0").touch()
    assert list(read(tmp_path / "0")) == list(rd.blocks(tmp_path / "*", read).reader(seed=0)) == []


@pytest.mark.parametrize(
    "groups", [2, 1000]
)  # a footer that fits in the first request, and one that does not
def test_parquet_is_counted_from_its_footer_alone(tmp_path, groups):
    installed("fsspec")
    rows = [{"noise": np.random.RandomState(number).bytes(200)} for number in range(2000)]
    write_parquet(tmp_path / "0.parquet", rows, row_group_size=2000 // groups)
    with served(tmp_path) as (address, requests):
        data = rd.blocks([f"{address}/0.parquet"], functools.partial(rd.read_parquet, columns=["noise"]))
        assert len(data.reader(seed=0)) == 2000 and all(ranged for _, ranged in requests)
        assert list(data.reader(seed=0)) == rows


@pytest.mark.parametrize("ranges", [True, False])
def test_parts_on_a_web_server_are_fetched_once_and_fit_the_index_of_a_local_copy(tmp_path, ranges):
    installed("fsspec")
    write_jsonl(tmp_path, [3, 4])
    for number in range(2):
        (tmp_path / f"{number}.tar").write_bytes(tar_bytes({f"{number}.txt": bytes(100_000)}))
        write_parquet(tmp_path / f"{number}.parquet", ROWS)
    with served(tmp_path, ranges) as (address, requests):
        for suffix, read in (("jsonl", rd.read_jsonl), ("tar", rd.read_tar), ("parquet", rd.read_parquet)):
            local = rd.blocks(tmp_path / f"*.{suffix}", read, index=tmp_path / f"{suffix}.json")
            urls = list(rd.files(f"{address}/*.{suffix}").reader(seed=0))
            rd.blocks(urls, read, index=tmp_path / "remote.json")
            assert (tmp_path / "remote.json").read_text() == (tmp_path / f"{suffix}.json").read_text()
            (tmp_path / "remote.json").unlink()

            signed = [f"{url}?signature=1" for url in urls]
            remote = rd.blocks(signed, lambda part, read=read: read(part), index=f"{address}/{suffix}.json")
            requests.clear()
            assert list(remote.reader(seed=0, workers=1)) == list(local.reader(seed=0))
            assert len(requests) == 2


def test_a_bad_part_on_a_web_server_is_named_whoever_reads_it(tmp_path):
    installed("fsspec")
    import fsspec

    def own(url):
        return fsspec.filesystem("http").cat_file(url).split()

    parts = write_jsonl(tmp_path, [3, 4])
    with served(tmp_path) as (address, _):
        sources = [rd.blocks(f"{address}/*.jsonl", read) for read in (rd.read_jsonl, own)]
        with pytest.raises(rd.UsageError, match="cannot be written"):
            rd.blocks(f"{address}/*.jsonl", own, index=f"{address}/index.json")
        for spoil in (lambda: parts[1].write_text("6\n5\n4\n3\n"), parts[1].unlink):
            spoil()
            for source in sources:
                with pytest.raises(rd.SampleError, match=rf"shard file '{address}/001\.jsonl'"):
                    list(source.reader(seed=0))


def test_a_pattern_and_an_index_may_be_any_url_of_fsspecs(tmp_path):
    installed("fsspec")
    write_jsonl(tmp_path / "data", [3, 4])
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "data")
    for number, pattern in enumerate([f"file://{tmp_path}/data/*", f"zip://data/*.jsonl::{archive}"]):
        data = rd.blocks(rd.files(pattern), rd.read_jsonl, index=f"file://{tmp_path}/{number}.json")
        assert list(data.reader(seed=0)) == list(range(7)) and (tmp_path / f"{number}.json").exists()


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("fsspec", "fsspec", lambda _: rd.files("memory://*")),
        ("pyarrow.parquet", "parquet", lambda part: rd.blocks([part], rd.read_parquet)),
        ("backports.zstd", "zstd", lambda part: rd.blocks([part], rd.read_jsonl, counts=1, on_error="skip")),
    ],
)
def test_a_missing_library_names_its_extra_and_is_never_skipped(tmp_path, monkeypatch, module, extra, use):
    if extra == "zstd" and sys.version_info >= (3, 14):
        pytest.skip("Python has zstd built in")
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / "0.zst").write_bytes(b"data")
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        list(use(tmp_path / "0.zst").reader(seed=0))


def test_local_parts_load_no_optional_library(tmp_path):
    write_jsonl(tmp_path, [2])
    run_python(
        """
        import sys, reprodata as rd
        assert list(rd.blocks("*.jsonl", rd.read_jsonl, index="index.json").reader(seed=0)) == [0, 1]
        assert not sys.modules.keys() & {"fsspec", "pyarrow", "ray", "rich"}
        """,
        cwd=tmp_path,
    )


@pytest.mark.parametrize(
    "pattern", ["*", "./*.tar", "in//?.tar", "in/.*", "in/a**", "**", "*/[ab].tar", "in/a.tar"]
)
def test_a_pattern_matches_the_files_that_glob_finds(tmp_path, monkeypatch, pattern):
    monkeypatch.chdir(tmp_path)
    os.makedirs("in/d.tar")
    for name in ("x.tar", "in/a.tar", "in/.b.tar"):
        (tmp_path / name).touch()
    for name, target in {"in/b.tar": "a.tar", "in/c.tar": "nothing", "in/e.tar": "e.tar"}.items():
        os.symlink(target, name)
    found = sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
    assert list(rd.files(pattern).reader(seed=0)) == found
