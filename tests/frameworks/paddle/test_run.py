"""Paddle's loaders under `reprodata run`."""

import json
import sys

import pytest

from tests.frameworks.paddle.scripts import script
from tests.launch.support import RUN, call, loopback_only, recorded, write
from tests.support import installed

installed("paddle")

EVERY_WAY = """
    import paddle.io.reader, paddle.base.io
    from paddle.io import DataLoader
    from paddle.reader.decorator import xmap_readers
    workers = int(sys.argv[1])
    class Mine(DataLoader):
        def __init__(self, data):
            DataLoader.__init__(self, data, batch_size=4, num_workers=workers)
    def noisy(sample):
        return sample[0] + np.random.rand()
    fed = paddle.base.io.DataLoader.from_generator(capacity=2, return_list=True)
    for loader in [
        DataLoader(Data(), None, None, True, None, 4, True, num_workers=workers, timeout=5),
        paddle.io.reader.DataLoader(Data(), batch_size=4, num_workers=workers),
        Mine(Data()),
        fed.set_sample_list_generator(paddle.batch(paddle.reader.shuffle(samples, 8), 4)),
        paddle.batch(xmap_readers(noisy, samples, workers + 1, 2), 4),
        xmap_readers(noisy, paddle.reader.buffered(samples, 2), workers + 1, 2),
        paddle.reader.multiprocess_reader([lambda: [[np.random.rand()]]] * 2),
    ]:
        for epoch in range(2):
            np.random.rand(workers), random.sample(range(9), workers)
            show(*loader())
"""


def test_every_loader_repeats_however_it_is_imported(tmp_path, paddle_run):
    name = script(tmp_path, EVERY_WAY)
    real = call(tmp_path, *RUN, "--strict", "--record", "a.jsonl", name, 0)
    again = paddle_run(tmp_path, name, 2, strict=True, record=str(tmp_path / "b.jsonl"))
    other = paddle_run(tmp_path, name, 0, seed=1, record=str(tmp_path / "c.jsonl"))
    assert real.shown == again.shown and len({json.dumps(each) for each in real.shown + other.shown}) == 28
    assert "reprodata: DataLoader module#1: 4 batches, Seed(0)." in real.stderr
    diff = [sys.executable, "-m", "reprodata", "diff", "a.jsonl"]
    assert "agree on all 40 steps" in call(tmp_path, *diff, "b.jsonl").stdout
    assert "data differs" in call(tmp_path, *diff, "c.jsonl", status=1).stdout


def test_the_stand_in_passes_for_the_stock_class(tmp_path):
    code = """
        import abc
        stock = paddle.io.reader.DataLoader
        class Mine(paddle.io.DataLoader, abc.ABC): pass
        ours, plain = reprodata.paddle.DataLoader(Data(), seed=3), paddle.io.DataLoader(Data())
        for loader in (ours, plain, Mine(Data())):
            assert isinstance(loader, paddle.io.DataLoader) and isinstance(loader, stock)
        assert not isinstance(plain, Mine) and stock.__module__ == "paddle.io.reader"
        assert paddle.hapi.model.DataLoader is stock and type(plain).__name__ == "DataLoader"
        assert np.array_equal(list(ours), list(reprodata.Pipeline(Data()).batch(1).reader(3)))
    """
    name = script(tmp_path, code)
    write(tmp_path, "import reprodata.paddle\n" + (tmp_path / name).read_text())
    assert "8 batches, Seed(3)" in call(tmp_path, *RUN, "--strict", name).stderr


def test_a_name_survives_edits_and_the_scripts_seed_counts(tmp_path, paddle_run):
    code = """
        def build():
            return [paddle.io.DataLoader(Data(), batch_size=8, shuffle=True) for _ in range(2)]
        def main():
            paddle.seed(int(sys.argv[1]))
            for loader in build():
                show(*loader)
        main()
    """
    first = paddle_run(tmp_path, script(tmp_path, code), 1)
    edited = script(tmp_path, "\n        print(np.random.rand())" + code, "elsewhere/other.py")
    assert first.shown == paddle_run(tmp_path, edited, 1).shown and first.shown[0] != first.shown[1]
    assert paddle_run(tmp_path, edited, 2).shown[0] not in first.shown
    assert "main>build#0 to #1: 2 batches, Seed(0).child('script', 1)." in first.stderr


def test_a_reader_that_is_set_again_goes_on_to_the_next_epoch(tmp_path, paddle_run):
    code = """
        loader = paddle.base.reader.DataLoader.from_generator(capacity=2, return_list=True)
        for epoch in range(2):
            show(*loader.set_sample_generator(samples, 8))
    """
    first, second = paddle_run(tmp_path, script(tmp_path, code)).shown
    assert first != second


def test_activate_covers_names_that_were_imported_before_it(tmp_path, paddle_run):
    code = """
        from paddle import batch
        from paddle.io import DataLoader
        class Early(DataLoader): pass
        import reprodata
        for workers in (0, 2):
            reprodata.activate(seed=4)
            np.random.rand(workers)
            show(*DataLoader(Data(), shuffle=True, num_workers=workers), *batch(samples, 2)())
        list(Early(Data()))
    """
    done = paddle_run(tmp_path, script(tmp_path, code), bare=True)
    assert done.shown[0] == done.shown[1] and "Not covered: A Early runs as Paddle's own" in done.stderr


REFUSED = {
    "a set as sampler": "loader = paddle.io.DataLoader(range(3), batch_sampler={(0, 1)})",
    "a one-shot sampler": "loader = paddle.io.DataLoader(range(3), batch_sampler=iter([[0], [1]]))",
    "a reader of a set": "loader = paddle.reader.buffered(lambda: {1, 2}, 2)",
    "a generator loader of a set": """
        loader = paddle.base.reader.DataLoader.from_generator(capacity=2, return_list=True)
        paddle.base.reader.DygraphGeneratorLoader._reset = lambda self: None  # it may deadlock
        loader.set_batch_generator(lambda: {(1, 2)})
    """,
    "a stream that needs its worker": """
        class Flow(paddle.io.IterableDataset):
            def __iter__(self):
                yield np.array([paddle.io.get_worker_info().id])
        loader = paddle.io.DataLoader(Flow(), num_workers=2)
    """,
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_the_drop_in_refuses_runs_as_stock_and_is_named(case, tmp_path, paddle_run):
    name = script(tmp_path, REFUSED[case])
    write(tmp_path, (tmp_path / name).read_text() + "\nfor _ in range(2): show([each for each in loader()])")
    done = paddle_run(tmp_path, name)
    assert done.shown == paddle_run(tmp_path, name, bare=True).shown
    assert "ReproducibilityWarning" in done.stderr and "module#0 runs as the stock loader" in done.stderr
    assert "NotCovered" in paddle_run(tmp_path, name, strict=True, status=1).stderr


def test_what_only_paddle_forgives_still_runs_and_stays_covered(tmp_path, paddle_run):
    code = """
        import argparse
        rows = [{"x": n} | ({"extra": 0} if n == 3 else {}) for n in range(6)]
        show(*paddle.io.DataLoader(rows, batch_size=2))
        def failing():
            yield 1
            raise KeyError("mine")
        try:
            list(paddle.batch(paddle.reader.shuffle(failing, 1), 1)())
        except KeyError:
            show("caught")
        for _ in paddle.io.DataLoader(Data(), collate_fn=lambda rows: (rows[0], argparse.Namespace(size=1))):
            pass
    """
    name = script(tmp_path, code)
    done = paddle_run(tmp_path, name, strict=True, record=str(tmp_path / "run.jsonl"))
    assert done.shown == paddle_run(tmp_path, name, bare=True).shown
    assert len(recorded(tmp_path / "run.jsonl")) == 3 + 1 + 8


def test_an_observer_can_watch_a_program_that_is_left_as_it_is(tmp_path, paddle_run):
    write(
        tmp_path,
        """
        class Observer:
            def __init__(self, session): pass
            def loop(self, loader, batches):
                print("seen", loader.name)
                return batches
            def saved(self, path): print("saved", path.name)
            def loaded(self, path): print("loaded", path.name)
        """,
        "watching.py",
    )
    code = """
        np.random.seed(1), random.seed(1)
        show(*paddle.io.DataLoader(Data(), shuffle=True, num_workers=2), *paddle.batch(samples, 2)())
        paddle.save({}, "model"), paddle.load("model")
    """
    name = script(tmp_path, code)
    done = paddle_run(tmp_path, name, protect=False, observer="watching:Observer")
    assert (
        done.shown == paddle_run(tmp_path, name, bare=True).shown != paddle_run(tmp_path, name, seed=1).shown
    )
    assert [line for line in done.stdout.splitlines() if line[0] != "="] == [
        *("seen module#0", "seen module#1", "saved model", "loaded model")
    ]
    assert "reprodata" not in done.stderr


def on_ranks(run, *args, **options):
    ranks = ({"PADDLE_TRAINER_ID": str(rank), "PADDLE_TRAINERS_NUM": "2"} for rank in range(2))
    return [run(*args, env=env, **options) for env in ranks]


def test_ranks_with_one_seed_share_each_order_that_they_might_split(tmp_path, paddle_run):
    code = """
        rank = int(os.environ["PADDLE_TRAINER_ID"])
        np.random.seed(1), paddle.seed(rank)
        class Flow(paddle.io.IterableDataset):
            def __iter__(self):
                return (np.array([index]) for index in np.random.permutation(40)[rank::2])
        class Sampler:
            def __iter__(self):
                yield np.random.permutation(40)[rank::2]
        show(*next(iter(paddle.io.DataLoader(Flow(), batch_size=20))))
        show(*next(iter(paddle.io.DataLoader(Data(40), batch_sampler=Sampler()))))
        show(*next(iter(paddle.io.DataLoader(Data(40), batch_size=40, shuffle=True))).numpy()[rank::2])
    """
    first, second = on_ranks(paddle_run, tmp_path, script(tmp_path, code), strict=True)
    for ours, theirs in zip(first.shown, second.shown, strict=True):
        assert sorted(row[0] for row in ours + theirs) == list(range(40))


def test_launchers_that_disagree_are_reported(tmp_path, paddle_run):
    name = script(tmp_path, "list(paddle.io.DataLoader(Data()))")
    env = {"PADDLE_TRAINER_ID": "1", "PADDLE_TRAINERS_NUM": "2", "RANK": "0", "WORLD_SIZE": "1"}
    assert "reprodata, rank 1: Not covered: This process's rank" in paddle_run(tmp_path, name, env=env).stderr
    assert "WORLD_SIZE disagree" in paddle_run(tmp_path, name, env=env, strict=True, status=1).stderr


def test_stand_ins_pickle_as_what_they_replace(tmp_path, paddle_run):
    code = """
        import pickle
        things = [paddle.save, paddle.load, paddle.static.save, paddle.batch, paddle.reader.shuffle, paddle.io.DataLoader]
        things += [paddle.Model.load, paddle.base.reader.DataLoader.from_generator]
        things += [getattr(paddle.distributed, name) for name in ("save_state_dict", "load_state_dict")]
        print("=", json.dumps([each.__module__ for each in things if not isinstance(each, type) and each is not paddle.batch]))
        class Mine(paddle.io.DataLoader): pass
        if sys.argv[1] == "dump":
            assert pickle.loads(pickle.dumps([*things, Mine])) == [*things, Mine]
            pickle.dump(things, open("file", "wb"))
        assert pickle.load(open("file", "rb")) == things and b"reprodata" not in open("file", "rb").read()
    """  # noqa: E501
    ours = paddle_run(tmp_path, script(tmp_path, code), "dump").shown
    assert "paddle.framework.io" in str(ours)
    assert ours == paddle_run(tmp_path, "train.py", "load", bare=True).shown


LOOPBACK = ["--host", "127.0.0.1", "--ips", "127.0.0.1", "--start_port", "6170"]
LAUNCH = ["-m", "paddle.distributed.launch", *LOOPBACK, "--nproc_per_node", "2"]


def test_a_real_launcher_works_on_either_side_of_run(tmp_path):
    code = """
        paddle.distributed.init_parallel_env()
        sampler = paddle.io.DistributedBatchSampler(Data(), 2, shuffle=True)
        rows = paddle.concat(list(paddle.io.DataLoader(Data(), batch_sampler=sampler, num_workers=int(sys.argv[1]))))
        paddle.distributed.all_gather(everyone := [], rows)
        if paddle.distributed.get_rank() == 0:
            json.dump(paddle.concat(everyone).tolist(), open(f"rows{sys.argv[1]}.json", "w"))
        import ctypes  # Paddle's store aborts if a rank disconnects during the C++ destructors, so leave before them
        (libc := ctypes.CDLL(None)).on_exit(libc._exit, None)
    """
    name, env = script(tmp_path, code), {"GLOO_SOCKET_IFNAME": "lo", "PADDLE_DISTRI_BACKEND": "gloo"}
    call(tmp_path, *loopback_only(), *RUN, "--strict", "--record", "a.jsonl", *LAUNCH, name, 0, env=env)
    call(tmp_path, *loopback_only(), sys.executable, *LAUNCH, *RUN, "--record", "b.jsonl", name, 1, env=env)
    rows, again = (json.loads((tmp_path / f"rows{workers}.json").read_text()) for workers in (0, 1))
    assert (
        rows == again
        and sorted(row[0] for row in rows) == list(range(8))
        and len({row[1] for row in rows}) == 8
    )
    a0, a1, b0, b1 = (recorded(tmp_path / f"{run}.rank{rank}.jsonl") for run in "ab" for rank in (0, 1))
    assert a0 == b0 != a1 == b1 and len(a0) == 2
