"""A MindSpore script says by its seeding which rows belong together. `reprodata run` agrees with `python`."""

import pytest

from tests.frameworks.mindspore.scripts import script
from tests.launch.habits import check

START = """
    from mindspore.dataset import transforms, vision
    WORKERS, RANK = int(os.environ.get("WORKERS", 1)), int(os.environ.get("RANK_ID", 0))
    PICTURE = np.arange(256, dtype="uint8").reshape(16, 16, 1).repeat(3, axis=2)

    def source(column="x", data=[(np.array(n),) for n in range(16)], **options):
        return ds.GeneratorDataset(data, column, num_parallel_workers=WORKERS, **options)
    def pictures(*columns):
        return source(list(columns), [(PICTURE,) * len(columns)] * 12, shuffle=False)
    def read(iterator):
        return [[each.ravel()[:2].astype("f4").tolist() for each in row] for row in iterator]
    def once(data):
        return read(data.create_tuple_iterator(num_epochs=1, output_numpy=True))
    def columns(data):
        for column in zip(*once(data)):
            show(column)
    def crop_and_flip():
        return [vision.RandomCrop(4), vision.RandomHorizontalFlip()]
"""


def ranks(*numbers):
    return [{"RANK_ID": str(n), "RANK_SIZE": "4"} for n in numbers]


HABITS = {
    "predictions, then labels": (
        "aab",
        "ms.set_seed(1); data = source(); columns(data); columns(data); ms.set_seed(2); columns(data)",
    ),
    "no seed": ("ab", "data = source(); columns(data); columns(data)"),
    "one iterator goes on, and a new one starts again": (
        "abab",
        """
        ds.config.set_seed(1)
        for data in (source(), source()):
            iterator = data.create_tuple_iterator(num_epochs=2, output_numpy=True)
            show(read(iterator)), show(read(iterator))
        """,
    ),
    "a repeat starts again too": (
        "aa",
        "ms.set_seed(1); data = source().repeat(2).shuffle(8); columns(data); columns(data)",
    ),
    "zipped sources": ("aa", "ms.set_seed(1); columns(ds.zip((source('x'), source('y'))))"),
    "zipped shuffles": (
        "aa",
        "ms.set_seed(1); columns(ds.zip(tuple(source(name, shuffle=False).shuffle(8) for name in 'xy')))",
    ),
    "zipped shards": (
        "aa",
        "ms.set_seed(1); columns(ds.zip(tuple(source(name, num_shards=2, shard_id=1) for name in 'xy')))",
    ),
    "a concat that is shuffled and repeated": (
        "aa",
        "ms.set_seed(1); data = (source() + source()).shuffle(8).repeat(2); columns(data); columns(data)",
    ),
    "a built-in sampler": (
        "aa",
        "ms.set_seed(1); data = source(sampler=ds.WeightedRandomSampler([1.0] * 16, 8)); columns(data); columns(data)",
    ),
    "rows held out with take and skip": (
        "aa",
        "ms.set_seed(1); show(once(source().take(10)) + once(source().skip(10))); show(once(source()))",
    ),
    "a map for each column": (
        "aa",
        """
        ms.set_seed(1)
        data = pictures("image", "mask").map([transforms.TypeCast("uint8"), *crop_and_flip()], "image")
        columns(data.map(crop_and_flip(), "mask"))
        """,
    ),
    "a compound operator for each column": (
        "aa",
        """
        ms.set_seed(1)
        data = pictures("image", "mask")
        for column in ("image", "mask"):
            data = data.map(transforms.RandomApply([vision.VerticalFlip()]), column)
        columns(data)
        """,
    ),
    "a dataset for each column": (
        "aa",
        """
        ms.set_seed(1)
        columns(pictures("image").map(crop_and_flip()))
        columns(pictures("mask").map([*crop_and_flip(), transforms.TypeCast("int32")]))
        """,
    ),
    "a seed before each transform": (
        "aa",
        """
        class Pairs:
            def __len__(self):
                return 8
            def __getitem__(self, index):
                return tuple((ds.config.set_seed(1 + int(index)), vision.RandomCrop(4)(PICTURE))[1] for _ in "xy")
        ms.set_seed(1)
        columns(source(["image", "mask"], Pairs(), shuffle=False))
        """,
    ),
    "numpy goes on until it is seeded": (
        "aba",
        """
        ms.set_seed(1)
        data = source("x", Data())
        columns(data), columns(data), ms.set_seed(1), columns(data)
        """,
    ),
    "maps that hold generators with one seed": (
        "aa",
        """
        one, two = np.random.RandomState(3), np.random.RandomState(3)
        def for_image(x):
            return x + one.rand()
        def for_mask(y):
            return y + two.rand()
        data = source(["x", "y"], [(np.zeros(1), np.zeros(1))] * 8, shuffle=False)
        columns(data.map(for_image, "x", num_parallel_workers=1).map(for_mask, "y", num_parallel_workers=1))
        """,
    ),
    "beneath a stock operator": (
        "aba",
        """
        ms.set_seed(1)
        data = ds.engine.TakeDataset(source(), 16)
        iterator = data.create_tuple_iterator(num_epochs=2, output_numpy=True)
        show(read(iterator)), show(read(iterator)), show(once(data))
        """,
    ),
    "model-parallel ranks": (
        "aab",
        "ms.set_seed(7); columns(source('x', Data(), num_shards=2, shard_id=RANK // 2))",
        *ranks(0, 1, 2),
    ),
    "ranks with seeds of their own": ("ab", "ms.set_seed(7 + RANK); columns(source())", *ranks(0, 1)),
}


@pytest.mark.parametrize("habit", HABITS)
def test_rows_belong_together_where_they_do_under_python(habit, tmp_path, mindspore_run):
    name, ours, shown = check(mindspore_run, tmp_path, script, START, HABITS[habit])
    processes = HABITS[habit][2:] or [{}]
    on_workers = [mindspore_run(tmp_path, name, env=env | {"WORKERS": "2"}).shown for env in processes]
    assert [each for process in on_workers for each in process] == ours
    assert (shown(seed=1) == ours) == (habit == "a seed before each transform")


def test_shards_share_one_order_whatever_their_seeds(tmp_path, mindspore_run):
    code = """
        ms.set_seed(7 + RANK)
        if RANK == 0:
            once(source())
        def train():
            show([row[0][0] for row in once(source(num_shards=2, shard_id=RANK))])
        train()
    """
    _, ours, _ = check(mindspore_run, tmp_path, script, START, ("ab", code, *ranks(0, 1)), bare=False)
    assert sorted(ours[0][0] + ours[1][0]) == list(range(16))


def test_the_dataset_seed_of_a_rank_counts_only_without_the_main_seed(tmp_path, mindspore_run):
    code = """
        if os.environ["MAIN"]:
            ms.set_seed(1)
        ds.config.set_seed(10 + WORKERS)
        columns(source("x", Data()))
    """
    processes = [*({"MAIN": main, "WORKERS": n} | ranks(1)[0] for main in ("yes", "") for n in "12")]
    check(mindspore_run, tmp_path, script, START, ("aabc", code, *processes), bare=False)


def test_a_new_iterator_for_each_epoch_gets_a_closing_line(tmp_path, mindspore_run):
    code = """
        ms.set_seed(1)
        data = ds.GeneratorDataset(Data(), "x")
        for epoch in range(2):
            for row in data:
                pass
    """
    name = script(tmp_path, code)
    line = 1 + (tmp_path / name).read_text().splitlines().index("    for row in data:")
    assert f"train.py:{line}." in mindspore_run(tmp_path, name, strict=True).stderr
