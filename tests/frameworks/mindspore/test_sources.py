"""The built-in sources give MindSpore's rows and answers, under the guarantee."""

import functools
import itertools

import numpy as np
import pytest

import reprodata as rd
from tests.data import digests
from tests.frameworks.mindspore import files
from tests.frameworks.mindspore.compare import changed, column, differing_attributes, ds, plain

from reprodata import mindspore as covered  # isort: skip

PADDING = {"columns_list": ["id", "text"], "padded_sample": {"id": -1, "text": "none"}, "num_padded": 1}


@pytest.fixture(scope="module")
def at(tmp_path_factory):
    """The path of each format's files."""
    writers = {
        "folders": files.image_folders,
        "mnist": files.mnist,
        "records": files.mindrecord,
        "shards": lambda folder: files.mindrecord(folder, shards=2)[0] + "1",
        # MindSpore takes no other sizes.
        "cifar10": lambda folder: files.cifar(
            folder, {"test_batch.bin": 10000, "data_batch_1.bin": 10000}, 1
        ),
        "cifar100": lambda folder: files.cifar(folder, {"test.bin": 10000}, 2),
        "slices": lambda _: {"x": np.eye(7, dtype="f4"), "y": np.arange(14).reshape(7, 2)},
    }
    return functools.cache(lambda name: writers[name](tmp_path_factory.mktemp(name)))


def both(at, kind, files, **options):
    return getattr(covered, kind)(at(files), seed=0, **options), getattr(ds, kind)(at(files), **options)


IN_ORDER = [
    ("ImageFolderDataset", "folders", {}),
    (
        "ImageFolderDataset",
        "folders",
        {"decode": True, "extensions": [".png"], "num_shards": 4, "shard_id": 3},
    ),
    ("ImageFolderDataset", "folders", {"class_indexing": {"dog": 1, "Cat": 5}, "decrypt": str.encode}),
    ("MnistDataset", "mnist", {}),
    ("MnistDataset", "mnist", {"usage": "test", "num_samples": 3}),
    ("FashionMnistDataset", "mnist", {"usage": "train"}),
    ("Cifar10Dataset", "cifar10", {"num_shards": 1999, "shard_id": 7}),
    ("Cifar100Dataset", "cifar100", {"usage": "test", "num_samples": 12}),
    ("MindDataset", "records", {}),
    ("MindDataset", "shards", {"columns_list": ["vector", "id"]}),
    ("MindDataset", "records", {"num_shards": 3, "shard_id": 2, **PADDING}),
    ("NumpySlicesDataset", "slices", {}),
    ("NumpySlicesDataset", "slices", {"column_names": ["a", "b"], "num_samples": 2}),
]


@pytest.mark.parametrize(("kind", "files", "options"), IN_ORDER)
def test_unshuffled_rows_and_answers_are_stocks(at, kind, files, options):
    ours, stock = both(at, kind, files, shuffle=False, **options)
    assert isinstance(ours, type(stock))
    differences = differing_attributes(ours, stock)
    if "decrypt" in options:  # stock's count takes in the folders that class_indexing leaves out
        assert differences.pop("get_dataset_size") == (7, 9)
        stock.dataset_size = 7
    assert not differences
    assert plain(ours) == plain(stock)


@pytest.mark.parametrize(("kind", "files"), [("ImageFolderDataset", "folders"), ("MindDataset", "records")])
@pytest.mark.parametrize(
    "sampler",
    [
        lambda: ds.SequentialSampler(2, 4),
        lambda: ds.SubsetSampler([5, 0, 5]),
        lambda: ds.DistributedSampler(2, 1, False, 3),
    ],
)
def test_a_sampler_that_does_not_draw_gives_stocks_rows(at, kind, files, sampler):
    ours, stock = both(at, kind, files, sampler=sampler())
    assert plain(ours) == plain(stock)


def test_a_pk_sampler_gives_stocks_classes(at):
    ours, stock = both(at, "MnistDataset", "mnist", sampler=ds.PKSampler(4))
    assert column(ours, 1) == column(stock, 1)
    by_label = covered.MindDataset(at("records"), ["id"], sampler=ds.PKSampler(2), seed=0)
    assert [n % 3 for n in column(by_label)] == [0, 0, 1, 1, 2, 2]


class Drawing:
    def __iter__(self):
        return iter(np.random.permutation(7))


SOURCES = [("ImageFolderDataset", "folders"), ("MnistDataset", "mnist"), ("MindDataset", "records")]
SAMPLERS = [None, ds.WeightedRandomSampler([1] * 7), ds.PKSampler(3), ds.DistributedSampler(2, 0), Drawing()]
GUARANTEED = [
    *((*source, sampler) for source, sampler in zip(itertools.cycle(SOURCES), SAMPLERS * 2)),
    ("Cifar10Dataset", "cifar10", ds.RandomSampler(True, 9)),
    ("NumpySlicesDataset", "slices", ds.SubsetRandomSampler(range(6))),
]


@pytest.mark.parametrize(("kind", "files", "sampler"), GUARANTEED)
def test_the_data_is_the_same_on_any_workers_and_after_a_resume(at, kind, files, sampler):
    def build(workers, seed=1):
        data = getattr(covered, kind)(at(files), sampler=sampler, num_parallel_workers=workers, seed=seed)
        return data.map(lambda first: (first, np.random.rand()), None, [data.get_col_names()[0], "draw"])

    def read(data, count=None):
        return digests(itertools.islice(data.create_tuple_iterator(output_numpy=True), count))

    unbroken, broken = build(1), build(2)
    epochs = [read(unbroken), read(unbroken)]
    assert epochs[0] != epochs[1] and epochs[0] != read(build(1, seed=2))
    assert read(broken) == epochs[0]
    assert read(broken, 2) + read(changed(build(3), "load_state_dict", broken.state_dict())) == epochs[1]


def test_stock_crops_change_with_the_worker_count_and_ours_do_not(at):
    def crops(make, workers):
        ds.config.set_seed(1)
        data = make(at("folders"), shuffle=False, decode=True)
        return column(data.map(ds.vision.RandomCrop(2), num_parallel_workers=workers))

    seed, ours = ds.config.get_seed(), functools.partial(covered.ImageFolderDataset, seed=1)
    try:
        assert crops(ds.ImageFolderDataset, 1) != crops(ds.ImageFolderDataset, 2)
        assert crops(ours, 1) == crops(ours, 2)
    finally:
        ds.config.set_seed(seed)


def test_the_shuffle_modes_of_records_move_files_or_rows_within_them(at):
    def epochs(**options):
        data = covered.MindDataset(
            at("records"), seed=0, num_parallel_workers=1, **{"columns_list": ["id"]} | options
        )
        return {tuple(column(data)) for _ in range(6)}

    stored = [(0, 1, 2, 3), (4, 5, 6), (7, 8, 9, 10)]
    by_files, within = epochs(shuffle=ds.Shuffle.FILES), epochs(shuffle=ds.Shuffle.INFILE)
    assert len(by_files) > 1 and by_files <= {sum(order, ()) for order in itertools.permutations(stored)}
    assert len(within) > 1
    assert all([tuple(sorted(ids[run[0] : run[-1] + 1])) for run in stored] == stored for ids in within)
    assert {ids[-1] for ids in epochs(**PADDING)} == {-1}
    sharded = covered.MindDataset(at("shards"), ["id"], shuffle=ds.Shuffle.FILES, seed=0)
    assert sorted(column(sharded)) == [0, 1, 2, 3]


def test_nothing_is_listed_or_read_before_it_is_needed(tmp_path):
    data = covered.ImageFolderDataset(tmp_path, shuffle=False, num_parallel_workers=1, seed=0).map(len)
    files.image_folders(tmp_path)
    rows = iter(data)
    next(rows)
    (tmp_path / "Cat/2.x.png").write_bytes(b"abc")
    assert int(next(rows)[0].asnumpy()) == 3


def test_a_part_of_a_split_is_a_source_with_the_same_answers(at):
    train, valid = covered.ImageFolderDataset(at("folders"), seed=0).split([6, 3])
    assert (train.num_classes(), train.batch(2).get_class_indexing()["dog"], len(valid)) == (4, 1, 3)
    assert len({bytes(image) for image in column(train) + column(valid)}) == 9


def test_a_state_survives_a_move_of_the_folder_but_not_another_file(tmp_path):
    (tmp_path / "here").mkdir()
    data = covered.ImageFolderDataset(files.image_folders(tmp_path / "here"), num_parallel_workers=1, seed=0)
    next(iter(data))
    moved = (tmp_path / "here").rename(tmp_path / "there")
    assert (
        len(column(changed(covered.ImageFolderDataset(moved, seed=0), "load_state_dict", data.state_dict())))
        == 8
    )
    (moved / "Cat/1.png").rename(moved / "Cat/3.png")
    with pytest.raises(rd.StateError, match="another list of files"):
        covered.ImageFolderDataset(moved, seed=0).load_state_dict(data.state_dict())


def test_archives_and_stray_folders_beside_the_data_change_nothing(tmp_path, at):
    (tmp_path / "mnist").mkdir(), (tmp_path / "images").mkdir()
    files.mnist(tmp_path / "mnist"), files.image_folders(tmp_path / "images")
    (tmp_path / "mnist/train-images-idx3-ubyte.gz").write_bytes(b"\x1f\x8b")
    (tmp_path / "images/dog/.ipynb_checkpoints").mkdir()
    for kind, messy, clean in (
        ("MnistDataset", "mnist", "mnist"),
        ("ImageFolderDataset", "images", "folders"),
    ):
        make = functools.partial(getattr(covered, kind), num_parallel_workers=1, seed=0)
        assert plain(make(tmp_path / messy)) == plain(make(at(clean)))


def test_bad_files_and_arguments_are_named(tmp_path, at):
    files.mnist(tmp_path), files.cifar(tmp_path, {"test_batch.bin": 2}, 1)
    for name in ("t10k-images-idx3-ubyte", "test_batch.bin"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-784])
    for build, message in (
        (lambda: covered.MnistDataset(tmp_path, seed=0), "t10k-images-idx3-ubyte is not a whole"),
        (lambda: covered.Cifar10Dataset(tmp_path, seed=0), "test_batch.bin does not hold whole"),
        (lambda: covered.Cifar10Dataset(tmp_path, "train", seed=0), "no file such as data_batch"),
        (lambda: covered.ImageFolderDataset(at("folders"), extensions=["png"], seed=0), "extensions"),
        (
            lambda: covered.ImageFolderDataset(at("folders"), class_indexing={"cat": 0}, seed=0),
            "no folder 'cat'",
        ),
        (lambda: covered.ImageFolderDataset(at("folders")), "seed must be given"),
        (
            lambda: covered.MindDataset(at("records"), num_shards=5, shard_id=0, seed=0, **PADDING),
            "num_padded",
        ),
    ):
        with pytest.raises(rd.UsageError, match=message):
            len(build())
    (tmp_path / "dog").mkdir(), (tmp_path / "dog/notes.txt").write_text("no image")
    with pytest.raises(rd.SampleError, match=r"notes\.txt cannot be decoded"):
        column(covered.ImageFolderDataset(tmp_path, decode=True, seed=0))
