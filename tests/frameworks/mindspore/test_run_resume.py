"""Unedited MindSpore scripts go on exactly where their checkpoint was saved."""

import pytest

from tests.frameworks.mindspore.scripts import script

# Three epochs of four steps. A resumed run is given its checkpoint, and the steps that lie before it.
MODEL = """
    workers, how, *resume = sys.argv[1:]
    class Show(ms.Callback):
        def on_train_step_end(self, context):
            show(context.original_args().train_dataset_element[0], np.random.rand(), net.weight)
    ms.set_seed(1)
    net = ms.nn.Dense(3, 3)
    data = ds.GeneratorDataset(Data(), "x", num_parallel_workers=int(workers))
    data = data.map(lambda x: (x, x), "x", ["x", "y"]).batch(2)
    next(iter(data))
    if resume:
        ms.load_checkpoint(resume[0], net)
    config = ms.CheckpointConfig(2, keep_checkpoint_max=5, async_save=how != "now" and how)
    model = ms.Model(net, ms.nn.MSELoss(), ms.nn.SGD(net.trainable_params(), 0.01))
    callbacks = [Show(), ms.ModelCheckpoint("net", "again" if resume else "out", config)]
    model.train(3, data, callbacks, initial_epoch=int(resume[1]) // 4 if resume else 0)
"""


@pytest.mark.parametrize(
    ("how", "name", "steps"), [("now", "1_4", 4), ("thread", "2_2", 6), ("process", "2_2", 6)]
)
def test_model_checkpoint_resumes_on_other_workers(tmp_path, mindspore_run, how, name, steps):
    train = script(tmp_path, MODEL)
    whole = mindspore_run(tmp_path, train, 1, how, strict=True)
    kept = [path.name for path in (tmp_path / "out").glob("*.ckpt")]
    assert {path.name for path in (tmp_path / "out").glob(".*")} == {
        f".{each}.reprodata.json" for each in kept
    }
    assert len(kept) == 5 and "beside 6 files" in whole.stderr
    again = train, 2, how, f"out/net-{name}.ckpt", steps
    assert mindspore_run(tmp_path, *again, resume=True, strict=True).shown == whole.shown[steps:]
    if how == "now":
        afresh = mindspore_run(tmp_path, *again)
        assert afresh.shown != whole.shown[steps:] and "Pass --resume" in afresh.stderr


# It saves at each step. The first of its arguments says whether it loads before or after it makes its datasets.
LOOP = """
    from mindspore.train.serialization import load_checkpoint, save_checkpoint
    when, done, workers, *kinds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), *sys.argv[4:]
    def source(size=8, first=0, **options):
        return ds.GeneratorDataset(Data(size, first), "x", num_parallel_workers=workers, **options)
    def stream():
        return ds.GeneratorDataset(samples, "x").shuffle(4).batch(2)
    def concat():
        ahead = source(2, 100)
        rows(ahead)
        return (source(3).repeat(2) + ahead).batch(2)
    def zipped():
        return ds.zip((source(), source().rename("x", "y"))).batch(2)
    def part():
        return source(10).split([8, 2])[0].batch(2)
    def beneath_stock():
        return (source(7) + ds.PaddedDataset([{"x": np.zeros(3, "f4")}])).batch(2)
    if when == "before":
        load_checkpoint(f"{done}.ckpt")
    data = globals()[kinds[0]]()
    assert data.get_dataset_size() == 4
    if when == "after":
        load_checkpoint(f"{done}.ckpt")
    while done < 12:
        for batch in data:
            done += 1
            show(batch, random.random())
            if when == "never":
                save_checkpoint([{"name": "step", "data": ms.Tensor(done)}], str(done))
        show("end")
"""


@pytest.mark.parametrize(
    ("kind", "resumes"),
    [
        ("stream", [("before", 6), ("after", 4)]),
        ("concat", [("after", 6), ("after", 4)]),
        ("zipped", [("before", 5), ("before", 8)]),
        ("part", [("before", 6), ("after", 8)]),
        ("beneath_stock", [("before", 4)]),
    ],
)
def test_each_kind_of_dataset_resumes(tmp_path, mindspore_run, kind, resumes):
    train = script(tmp_path, LOOP)
    whole = mindspore_run(tmp_path, train, "never", 0, 1, kind)
    assert ("goes on with its next epoch" in whole.stderr) == (kind == "beneath_stock")
    for when, done in resumes:
        resumed = mindspore_run(tmp_path, train, when, done, 2, kind, resume=True)
        assert resumed.shown == whole.shown[done + done // 4 :]


def test_a_position_that_does_not_fit_is_an_error_before_the_first_step(tmp_path, mindspore_run):
    train = script(tmp_path, LOOP)
    mindspore_run(tmp_path, train, "never", 0, 1, "stream")
    (tmp_path / ".1.ckpt.reprodata.json").unlink()
    (tmp_path / ".2.ckpt.reprodata.json").write_text("{")
    (tmp_path / ".4.ckpt.reprodata.json").replace(tmp_path / ".3.ckpt.reprodata.json")
    for done, kind, words in (
        (1, "stream", "found no"),
        (2, "stream", "damaged"),
        (3, "stream", "another checkpoint"),
        (5, "zipped", "the program reads"),
    ):
        failed = mindspore_run(tmp_path, train, "before", done, 1, kind, resume=True, status=1)
        assert f".{done}.ckpt.reprodata.json" in failed.stderr and words in failed.stderr and not failed.shown


def test_a_position_that_cannot_be_written_never_costs_the_checkpoint(tmp_path, mindspore_run):
    (tmp_path / ".a.ckpt.reprodata.json").mkdir()
    train = script(tmp_path, 'ms.save_checkpoint(ms.nn.Dense(1, 1), "a.ckpt", async_save=True)')
    assert "could not be written" in mindspore_run(tmp_path, train).stderr
    assert (tmp_path / "a.ckpt").stat().st_size and not list(tmp_path.glob("*.tmp"))


def test_a_look_at_the_data_after_loading_warns(tmp_path, mindspore_run):
    train = script(tmp_path, LOOP.replace("    while done", "    next(iter(data))\n    while done"))
    mindspore_run(tmp_path, train, "never", 0, 1, "part", strict=True)
    assert "only a peek" in mindspore_run(tmp_path, train, "after", 6, 1, "part", resume=True).stderr
