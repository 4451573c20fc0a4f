"""Unedited MindSpore scripts under `reprodata run`: what is covered, and what is left to MindSpore."""

import json

import pytest

from tests.frameworks.mindspore.scripts import script
from tests.launch.support import RUN, call, loopback_only, recorded
from tests.support import installed

WAYS = """
    from mindspore.dataset import NumpySlicesDataset, vision
    from mindspore.dataset.engine.datasets_user_defined import GeneratorDataset
    from PIL import Image

    class Mine(ds.GeneratorDataset):
        def __init__(self, workers):
            self.before = 1
            super().__init__(Data(), "x", num_parallel_workers=workers)
        def get_dataset_size(self):
            return super().get_dataset_size() + self.before

    workers = int(sys.argv[1])
    ms.set_seed(int(sys.argv[2]))
    os.makedirs("images/a", exist_ok=True)
    for number in range(4):
        Image.fromarray(np.arange(number, number + 192, dtype="u1").reshape(8, 8, 3)).save(f"images/a/{number}.png")
    folder, mine = ds.ImageFolderDataset("images", decode=True, num_parallel_workers=workers), Mine(workers)
    slices = NumpySlicesDataset(np.arange(8.0), "x")
    assert isinstance(slices, GeneratorDataset) and isinstance(mine, Mine) and not isinstance(slices, Mine)
    assert isinstance(folder, ds.ImageFolderDataset) and not isinstance(folder, GeneratorDataset)
    assert ds.GeneratorDataset is GeneratorDataset and mine.get_dataset_size() == 9
    for data in (
        GeneratorDataset(Data(), "x", num_parallel_workers=workers).batch(2),
        mine,
        slices.map(lambda x: x + np.random.rand(), num_parallel_workers=workers),
        folder.map(vision.RandomCrop(2), "image", num_parallel_workers=workers),
        ds.GeneratorDataset(samples, "x") + Mine(workers),
    ):
        show(rows(data), rows(data))
"""


def test_data_follows_the_seeds_and_not_the_workers(tmp_path, mindspore_run):
    name = script(tmp_path, WAYS)
    first = mindspore_run(tmp_path, name, 1, 5, strict=True, record=str(tmp_path / "a.jsonl"))
    assert mindspore_run(tmp_path, name, 2, 5, strict=True).shown == first.shown
    for other in (mindspore_run(tmp_path, name, 1, 6), mindspore_run(tmp_path, name, 1, 5, seed=1)):
        assert all(a != b for a, b in zip(first.shown, other.shown, strict=True))
    # MindSpore's own shuffles and operators start again with a new iterator, and numpy's draws go on.
    assert [one == two for one, two in first.shown] == [False, False, False, True, False]
    assert len(recorded(tmp_path / "a.jsonl")) == 2 * (4 + 8 + 8 + 4 + 16)
    assert "ImageFolderDataset module#0: 8 batches, Seed(0).child('script', 5)." in first.stderr
    assert "Mine __init__#1: read with module#3" in first.stderr


def test_a_seed_keeps_its_data(tmp_path, mindspore_run):
    code = """
        def main():
            data = ds.NumpySlicesDataset(np.arange(4), "x").map(lambda x: 100 * x + np.random.randint(100))
            show(rows(data))
        main()
        ds.config.set_seed(2)
        main()
        ms.set_seed(1)
        ds.config.set_seed(3)
        main()
    """
    name = script(tmp_path, code)
    alone = mindspore_run(tmp_path, name, seed=7)
    second = mindspore_run(tmp_path, name, seed=7, env={"RANK_ID": "1", "RANK_SIZE": "2"})
    assert alone.shown == [[[9, 256, 396, 133]], [[159, 40, 248, 388]], [[321, 133, 33, 236]]]
    assert second.shown == [[[252, 110, 88, 354]], [[159, 40, 248, 388]], [[276, 81, 133, 336]]]


def test_without_protection_the_stock_datasets_are_only_watched(tmp_path, mindspore_run):
    code = """
        ms.set_seed(1)
        random.seed(1)
        data = ds.GeneratorDataset(Data(), "x").batch(2)
        show(type(data).__module__, rows(data), [row["x"] for row in data.create_dict_iterator(1)])
        ms.save_checkpoint(ms.nn.Dense(1, 1), "a.ckpt")
    """
    name = script(tmp_path, code)
    watched = mindspore_run(tmp_path, name, protect=False, record=str(tmp_path / "a.jsonl"))
    assert watched.shown == mindspore_run(tmp_path, name, bare=True).shown
    assert len(recorded(tmp_path / "a.jsonl")) == 8 and "reprodata:" not in watched.stderr
    assert not list(tmp_path.glob(".*"))


def test_a_dataset_keeps_its_own_seed(tmp_path, mindspore_run):
    code = """
        import reprodata.mindspore
        show(rows(reprodata.mindspore.GeneratorDataset(Data(), "x", seed=3).split([6, 2])[0]))
    """
    name = script(tmp_path, code)
    done = mindspore_run(tmp_path, name, seed=9, strict=True)
    assert done.shown == mindspore_run(tmp_path, name, bare=True).shown
    assert "6 batches, Seed(3)" in done.stderr


REFUSED = """
    def numbers():
        return (np.array([n]) for n in range(6))
    def listed(**options):
        return ds.GeneratorDataset(list(numbers()), "x", **options)
    class Hashable(tuple):
        __hash__ = object.__hash__
    def at_construction():
        return ds.GeneratorDataset(numbers, "x", shuffle=True).batch(2)
    def in_the_chain():
        data = listed(sampler=[5, 1, 3, 2]).filter(lambda x: x > 1).map(lambda x: x * 2)
        return data.split([2, 1], randomize=False)[0]
    def in_place():
        data = listed(sampler=ds.SequentialSampler(1, 4))
        chain = data.batch(2)
        data.add_sampler(ds.SubsetSampler([2, 0]))
        data.split([1, 1], randomize=False)
        data.add_sampler(ds.SequentialSampler(1, 1))
        return chain
    def at_the_first_row():
        return ds.GeneratorDataset(lambda: {Hashable([np.array(4)])}, "x")
    def no_drop_in():
        open("a.csv", "w").write("1\\n2\\n")
        return ds.CSVDataset("a.csv", column_defaults=[0], column_names=["x"], shuffle=False).batch(2)
    def derived_by_mindspore():
        return ds.PaddedDataset([{"x": np.array([7])}]) + listed(shuffle=False)
    for name in sys.argv[1:]:
        data = globals()[name]()
        epochs = data.create_dict_iterator(2, output_numpy=True)
        show([[row["x"].tolist() for row in epochs] for _ in range(2)], data.get_dataset_size(), data.output_shapes())
"""
CASES = [
    "at_construction",
    "in_the_chain",
    "in_place",
    "at_the_first_row",
    "no_drop_in",
    "derived_by_mindspore",
]


def test_what_a_drop_in_refuses_runs_as_stock(tmp_path, mindspore_run):
    name = script(tmp_path, REFUSED)
    done = mindspore_run(tmp_path, name, *CASES)
    assert done.shown == mindspore_run(tmp_path, name, *CASES, bare=True).shown
    gaps = [line for line in done.stderr.splitlines() if line.startswith("reprodata: Not covered: ")]
    assert [case in gap for case, gap in zip(CASES, gaps, strict=True)] == [True] * len(CASES)
    assert "CSVDataset no_drop_in#0: 2 batches, not covered." in done.stderr


@pytest.mark.parametrize("case", CASES)
def test_strict_makes_that_an_error(tmp_path, mindspore_run, case):
    done = mindspore_run(tmp_path, script(tmp_path, REFUSED), case, strict=True, status=1)
    assert "NotCovered" in done.stderr and not done.shown


def test_what_mindspore_refuses_too_is_its_error_and_leaves_the_dataset_covered(tmp_path, mindspore_run):
    code = """
        data = ds.GeneratorDataset(Data(), "x")
        for wrong in (lambda: data.batch(0), lambda: data.map(3), lambda: ds.GeneratorDataset(3, "x")):
            try:
                wrong()
            except (TypeError, ValueError) as error:
                show(type(error).__name__, str(error))
        rows(data)
    """
    name = script(tmp_path, code)
    done = mindspore_run(tmp_path, name, strict=True)
    assert done.shown == mindspore_run(tmp_path, name, bare=True).shown and len(done.shown) == 3
    assert "8 batches, Seed(0)" in done.stderr


def test_other_habits_of_scripts_work_as_under_python(tmp_path, mindspore_run):
    code = """
        import multiprocessing
        os.makedirs("files/a", exist_ok=True)
        open("files/a/1.jpg", "w").write("x")
        show(rows(ds.deserialize(ds.serialize(ds.ImageFolderDataset("files").batch(1)))))
        data = ds.GeneratorDataset(Data(), "x", num_parallel_workers=int(sys.argv[1]))
        show(len(list(once := data.create_tuple_iterator(num_epochs=1))))
        try:
            next(once)
        except RuntimeError:
            show("ended")
        for _ in data:
            break
        show(len(multiprocessing.active_children()))
        if hasattr(ds, "dataloader"):
            show(list(ds.dataloader.DataLoader([1, 2], batch_size=2)))
            print("has DataLoader")
    """
    name = script(tmp_path, code)
    done = mindspore_run(tmp_path, name, 2)
    assert done.shown == mindspore_run(tmp_path, name, 1, bare=True).shown
    assert ("DataLoader module#3: 1 batch, Seed(" in done.stderr) == ("has DataLoader" in done.stdout)


def test_msrun_works_on_either_side_of_run(tmp_path):
    installed("mindspore")
    code = """
        from mindspore import communication
        rank, workers = int(os.environ["RANK_ID"]), int(sys.argv[1])
        if workers == 1:  # without this, the scheduler reads the data too
            ms.set_device("CPU")
            communication.init()
        ms.set_seed(1 + rank)
        ds.config.set_seed(7 + rank * workers)
        shared = ds.GeneratorDataset(Data(), "x", num_parallel_workers=workers, num_shards=2, shard_id=rank)
        whole = ds.GeneratorDataset(Data(), "x", shuffle=False)
        both = [rows(shared), rows(whole)]
        if os.environ["MS_ROLE"] == "MS_WORKER":
            json.dump(both, open(f"rows{workers}{rank}.json", "w"))
    """
    name = script(tmp_path, code)
    msrun = ["msrun", "--worker_num=2", "--local_worker_num=2", "--master_addr=127.0.0.1", "--join=True"]
    call(tmp_path, *loopback_only(), *RUN, "--strict", "--record", "a.jsonl", *msrun, name, 1)
    call(tmp_path, *loopback_only(), *msrun, "python", *RUN[1:], "--record", "b.jsonl", name, 2)
    first, again = (
        [json.loads((tmp_path / f"rows{n}{rank}.json").read_text()) for rank in "01"] for n in "12"
    )
    (shard0, whole0), (shard1, whole1) = first
    assert first == again and sorted(row[0] for row in shard0 + shard1) == list(range(8))
    assert len({row[1] for row in whole0 + whole1}) == 16
    a0, a1, b0, b1 = (recorded(tmp_path / f"{run}.rank{rank}.jsonl") for run in "ab" for rank in (0, 1))
    assert a0 == b0 != a1 == b1 and len(a0) == 12 and len(list(tmp_path.glob("*.jsonl"))) == 4
