"""On random files, the readers give what webdataset and pyarrow give."""

import decimal
import io
import random
import tarfile

import numpy as np
import pytest

import reprodata as rd
from tests.shards.files import tar_bytes
from tests.support import installed

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
KEYS = ["0", "1", "a/0", "v1.2/cat", "ü ñ", "long" * 40, "__x__/0"]
EXTENSIONS = ["jpg", "CLS", "seg.png", "json"]
NUMBERS = ["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64", "float16", "float32", "float64"]


def from_webdataset(urls):
    import webdataset

    samples = webdataset.WebDataset(urls, shardshuffle=False, empty_check=False)
    return [
        {name: each[name] for name in each if name not in ("__url__", "__local_path__")} for each in samples
    ]


def write_random_tar(path, draw):
    """Either no key comes twice, or some name does. Only archives that are neither are read in another way."""
    keys = draw.sample(KEYS, draw.randint(0, len(KEYS)))
    if len(keys) > 2 and draw.random() < 0.5:
        keys = [key for key in keys if key != "__x__/0"]
        keys += keys[:-1]
    mode, form = (
        draw.choice(["w", "w:gz", "w:bz2", "w:xz"]),
        draw.choice([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    )
    with tarfile.open(path, mode, format=form) as archive:
        for key in keys:
            extensions = ["jpg", *draw.sample(EXTENSIONS[1:], draw.randint(0, 3))]
            for name in draw.sample(
                [f"{key}.{each}" for each in extensions] + ["README", ".hidden"], len(extensions) + 2
            ):
                member = tarfile.TarInfo(name)
                member.size = draw.choice([0, 1, 511, 512, 513, 3000])
                archive.addfile(member, io.BytesIO(draw.randbytes(member.size)))
            member = tarfile.TarInfo(f"{key}.other")
            member.type = draw.choice([tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
            member.linkname = draw.choice(["../outside.txt", f"{key}.other".rpartition("/")[2]])
            archive.addfile(member)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_tar_files_give_the_samples_of_webdataset(tmp_path):
    installed("webdataset")
    draw = random.Random(0)
    for folder in "ba":
        (tmp_path / folder).mkdir()
        for number in range(40):
            write_random_tar(tmp_path / folder / f"{number:03}.tar", draw)
    pattern = f"{tmp_path}/{{b,a}}/{{000..039}}.tar"
    expected = from_webdataset(pattern)
    assert len(expected) > 200 and list(rd.blocks(pattern, rd.read_tar).reader(seed=0)) == expected


def test_a_key_that_comes_again_at_once_is_split_only_where_that_is_clear(tmp_path):
    def read(*names):
        # Letter case lets a dict hold one extension twice.
        (tmp_path / "0.tar").write_bytes(tar_bytes({name: str(n).encode() for n, name in enumerate(names)}))
        return [(sample["jpg"], sample["cls"]) for sample in rd.read_tar(tmp_path / "0.tar")]

    assert read("0.jpg", "0.cls", "0.CLS", "0.JPG") == [(b"0", b"1"), (b"3", b"2")]
    with pytest.raises(tarfile.ReadError, match="unclear which of them belong together"):
        read("0.jpg", "0.cls", "0.JPG")


def test_links_inside_a_tar_give_the_bytes_that_tarfile_finds(tmp_path):
    links = [
        ("a/0.cls", "../b/1.cls", tarfile.SYMTYPE),
        ("b/1.cls", "../label", tarfile.SYMTYPE),
        ("2.cls", "label", tarfile.LNKTYPE),
    ]
    (part := tmp_path / "0.tar").write_bytes(tar_bytes({"label": b"7"}))
    with tarfile.open(part, "a") as archive:
        for name, target, kind in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    with tarfile.open(part) as archive:
        assert (
            [sample["cls"] for sample in rd.read_tar(part)]
            == [archive.extractfile(name).read() for name, *_ in links]
            == [b"7"] * 3
        )


def random_numbers(draw, dtype, shape):
    if dtype == "bool" or dtype.startswith("float"):
        return (draw.normal(size=shape) > 0 if dtype == "bool" else draw.normal(size=shape)).astype(dtype)
    return draw.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def write_with_random_layout(table, path, draw):
    import pyarrow.parquet

    pyarrow.parquet.write_table(
        table,
        path,
        row_group_size=int(draw.integers(3, 40)),
        use_dictionary=bool(draw.integers(2)),
        compression=str(draw.choice(["none", "snappy", "zstd"])),
        write_page_checksum=bool(draw.integers(2)),
    )
    return pyarrow.parquet.read_table(path)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_parquet_keeps_its_types_through_batch(tmp_path, dtype):
    installed("pyarrow")
    import pyarrow as pa

    draw = np.random.default_rng(NUMBERS.index(dtype))
    shapes = {
        "number": (),
        "list": (3,),
        "fixed": (4,),
        "nested": (2, 3),
        "tensor": (2, 3),
        "turned": (2, 3, 4),
    }
    arrays = {name: random_numbers(draw, dtype, (30, *shape)) for name, shape in shapes.items()}
    kind, flat = (
        pa.from_numpy_dtype(np.dtype(dtype)),
        {name: pa.array(each.ravel()) for name, each in arrays.items()},
    )

    def tensor(name, size, **options):
        storage = pa.FixedSizeListArray.from_arrays(flat[name], size)
        return pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(kind, shapes[name], **options), storage)

    table = pa.table(
        {
            "number": flat["number"],
            "list": pa.ListArray.from_arrays(range(0, 91, 3), flat["list"]),
            "fixed": pa.FixedSizeListArray.from_arrays(flat["fixed"], 4),
            "nested": pa.LargeListArray.from_arrays(
                range(0, 61, 2), pa.FixedSizeListArray.from_arrays(flat["nested"], 3)
            ),
            "tensor": tensor("tensor", 6),
            "turned": tensor("turned", 24, permutation=[0, 2, 1]),
            "record": pa.StructArray.from_arrays([flat["number"]], ["number"]),
        }
    )
    arrays["turned"], arrays["record"] = arrays["turned"].transpose(0, 1, 3, 2), arrays["number"]
    # Older releases of pyarrow cannot convert a permuted tensor.
    if dtype != "bool" and int(pa.__version__.partition(".")[0]) >= 27:
        assert np.array_equal(table["turned"].chunk(0).to_numpy_ndarray(), arrays["turned"])
    write_with_random_layout(table, tmp_path / "0.parquet", draw)
    batches = list(rd.blocks(tmp_path / "*", rd.read_parquet).batch(2).reader(seed=0))
    for name, expected in arrays.items():
        found = [batch[name]["number"] if name == "record" else batch[name] for batch in batches]
        assert {str(each.dtype) for each in found} == {dtype} and np.array_equal(
            np.concatenate(found), expected
        )


def random_column(draw, depth):
    """An Arrow type, and a function that draws a value of it or None."""
    import pyarrow as pa

    choice = draw.integers(6 if depth else 3)
    if choice < 2:
        dtype = str(draw.choice([each for each in NUMBERS if each != "float16"]))
        kind, make = pa.from_numpy_dtype(np.dtype(dtype)), lambda: random_numbers(draw, dtype, (1,)).item()
    elif choice == 2:
        others = [
            (pa.string(), str),
            (pa.binary(), bytes),
            (pa.decimal128(5), decimal.Decimal),
            (pa.timestamp("ms"), int),
        ]
        kind, convert = others[draw.integers(4)]
        make = lambda: convert(int(draw.integers(9)))  # noqa: E731
    elif choice < 5:
        inner, item = random_column(draw, depth - 1)
        kind, make = (
            (pa.list_, pa.large_list)[choice - 3](inner),
            lambda: [item() for _ in range(draw.integers(3))],
        )
    else:
        fields = {name: random_column(draw, depth - 1) for name in "xy"}
        kind = pa.struct([(name, each) for name, (each, _) in fields.items()])
        make = lambda: {name: item() for name, (_, item) in fields.items()}  # noqa: E731
    nulls = draw.choice([0, 0.3])
    return kind, lambda: None if draw.random() < nulls else make()


def test_parquet_gives_the_values_of_pyarrow(tmp_path):
    installed("pyarrow")
    import pyarrow as pa

    draw = np.random.default_rng(0)
    for _ in range(25):
        columns = [random_column(draw, 3) for _ in range(6)]
        table = pa.table(
            {str(n): pa.array([make() for _ in range(30)], kind) for n, (kind, make) in enumerate(columns)}
        )
        expected = write_with_random_layout(table, tmp_path / "0.parquet", draw).to_pylist()
        assert plain(list(rd.read_parquet(tmp_path / "0.parquet"))) == expected


def test_parquet_that_would_lose_values_is_read_whole_or_refused(tmp_path):
    installed("pyarrow")
    import pyarrow as pa
    import pyarrow.parquet as pq

    path, numbers = tmp_path / "0.parquet", np.arange(1000, 1005)
    pq.write_table(
        pa.table({"n": numbers}), path, write_page_checksum=True, compression="none", use_dictionary=False
    )
    sound = path.read_bytes()
    # In Thrift, the total of 5 rows and then the list of row groups.
    path.write_bytes(sound.replace(b"\x16\x0a\x19\x1c", b"\x16\x00\x19\x1c"))
    assert (
        pq.read_metadata(path).num_rows == 0
        and len(list(rd.blocks([path], rd.read_parquet).reader(seed=0))) == 5
    )
    path.write_bytes(sound.replace(numbers[2].tobytes(), bytes(8)))
    assert pq.read_table(path)["n"][2].as_py() == 0
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        rd.read_parquet(path)
    pq.write_table(pa.table([[1], [2], [3]], ["a", "a", "b"]), path)
    with pytest.raises(rd.UsageError, match="several columns named 'a'"):
        rd.read_parquet(path)
    assert list(rd.read_parquet(path, ["b"])) == [{"b": 3}]
