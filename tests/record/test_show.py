"""`reprodata show`, `run --match`, and recordings and positions under `diff`."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import reprodata as rd
from reprodata.cli import main
from reprodata.launch.private_view import PrivateView
from reprodata.record import sheet
from tests.frameworks.mindspore.scripts import script as mindspore_script
from tests.frameworks.paddle.scripts import script
from tests.launch.support import call, recorded

TRAIN = """
    class Pictures:
        files = [f"{n}.npy" for n in range(8)]
        def __len__(self):
            return 8
        def __getitem__(self, index):
            noise = np.random.rand(3, 8, 12).astype("f4") * float(os.environ.get("NOISE", 1))
            return np.load(self.files[index]) + noise, index % 3
    class InPlace(paddle.io.Sampler):
        batches = None
        def __len__(self):
            return 4
        def __iter__(self):
            self.batches = self.batches or [[n, n + 1] for n in range(0, 8, 2)]
            random.shuffle(self.batches)
            return iter(self.batches)
    open("log.txt", "a").write("started")
    np.random.seed(int(os.environ.get("SEED", 1)))
    options = {"batch_sampler": InPlace()} if "sampler" in sys.argv else {"batch_size": 2, "shuffle": True}
    loader = paddle.io.DataLoader(Pictures(), num_workers=1, **options)
    def evaluate():
        show(*paddle.io.DataLoader(Data(2), batch_size=2))
    step = paddle.load("6")["step"] if "load" in sys.argv else 0
    while step < 12:
        for images, labels in loader:
            show(images, labels)
            paddle.save({"step": (step := step + 1)}, str(step))
            if step == int(os.environ.get("KILL", 0)):
                os._exit(9)
        evaluate()
"""


def tool(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def run(tmp_path, paddle_run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(8):
        image = np.full((3, 8, 12), number, "f4")
        image[0, 2, 3] = np.nan if number == 5 else 0
        np.save(f"{number}.npy", image)
    script(tmp_path, TRAIN)

    def call(*argv, **options):
        paths = {name: str(tmp_path / options[name]) for name in options.keys() & {"record", "match"}}
        return paddle_run(tmp_path, "train.py", *argv, **options | paths)

    return call


def rebuild(folder, *arguments, **options):
    in_place = ["--in-place"] if PrivateView.for_command([], folder).refusal() else []
    return call(
        folder, sys.executable, "-m", "reprodata", "show", "a.jsonl", *in_place, *arguments, **options
    )


def test_a_recording_tells_a_steps_samples_and_a_samples_steps(run):
    run(record="a.jsonl", strict=True)
    listed = tool("show", "a.jsonl", "--sample", "5.npy").stdout.splitlines()
    assert len(listed) == 3 and listed == tool("show", "a.jsonl", "--sample", 5).stdout.splitlines()
    shown = tool("show", "a.jsonl", "--step", listed[1].split()[1]).stdout
    assert "epoch 1" in shown and "5  5.npy" in shown and "float32 of shape (2, 3, 8, 12)" in shown
    assert "Samples: 0, 1" in tool("show", "a.jsonl", "--loader", "evaluate#2", "--step", 0).stdout
    assert tool("show", "a.jsonl", "--sample", 99).exit_code == 1
    for lacking in (("--step", 12), ("--step", -1), ("--step", 0, "--loader", "train")):
        refused = tool("show", "a.jsonl", *lacking)
        assert (
            refused.exit_code == 2
            and "steps 0 to 11 of module#0, steps 0 to 0 of evaluate#0" in refused.stderr
        )


@pytest.mark.parametrize("kind", ["shuffle", "sampler"])
def test_a_late_batch_is_made_again(kind, run, tmp_path):
    batches = [each for each in run(kind, record="a.jsonl", seed=4).shown if len(each) == 2]
    step = int(tool("show", "a.jsonl", "--sample", 5).stdout.splitlines()[-1].split()[1])
    done = rebuild(tmp_path, "--step", step, "--out", "batch.npz", "train.py", kind, "--step", "is its own")
    assert "`[0]` has 1 NaN in sample 5  5.npy" in done.stdout
    np.testing.assert_array_equal(np.load("batch.npz")["[0]"], np.array(batches[step][0], "f4"))
    assert "--in-place" in done.args or (tmp_path / "log.txt").read_text() == "started"
    assert "exists" in tool("show", "a.jsonl", "--step", 0, "--out", "batch.npz", "train.py").stderr


def test_a_later_loaders_batch_is_made_again_and_other_data_is_never_shown(run, tmp_path):
    shown = run(record="a.jsonl").shown
    rebuild(tmp_path, "--loader", "evaluate#1", "--step", 0, "--out", "valid.npz", "train.py")
    assert np.load("valid.npz")["batch"].tolist() == shown[9][0]
    failed = rebuild(tmp_path, "--step", 9, "--out", "b.png", "train.py", env={"NOISE": "2"}, status=2)
    assert "other data" in failed.stderr and not (tmp_path / "b.png").exists()


def test_a_mindspore_batch_is_made_again(tmp_path, mindspore_run):
    code = """
        ms.set_seed(1)
        data = (ds.GeneratorDataset(Data(), "x") + ds.GeneratorDataset(Data(4, 100), "x")).batch(2)
        iterator = data.create_dict_iterator(num_epochs=3)
        for epoch in range(3):
            for batch in iterator:
                show(batch["x"])
    """
    shown = mindspore_run(tmp_path, mindspore_script(tmp_path, code), record=str(tmp_path / "a.jsonl")).shown
    rebuild(tmp_path, "--step", 14, "--out", "batch.npz", "train.py")
    assert np.load(tmp_path / "batch.npz")["x"].tolist() == shown[14][0]


def test_match_takes_the_recordings_seeds_and_stops_before_a_batch_that_differs(run, tmp_path):
    whole = run(record="a.jsonl").stdout
    assert (
        run(env={"SEED": "2"}).stdout != whole == run(match="a.jsonl", env={"SEED": "2"}, strict=True).stdout
    )
    assert "matched" in run("load", resume=True, match="a.jsonl").stderr
    other = run("sampler", match="a.jsonl", status=1)
    assert "at step 0 of module#0" in other.stderr and "other samples" in other.stderr and not other.shown
    np.save("5.npy", np.zeros((3, 8, 12), "f4"))
    changed = run(match="a.jsonl", status=1)
    step = int(tool("show", "a.jsonl", "--sample", 5).stdout.split()[1])
    assert (
        f"at step {step} of" in changed.stderr
        and "the same samples" in changed.stderr
        and len(changed.shown) == step
    )
    script(tmp_path, "")
    assert "No batch of this run" in run(match="a.jsonl", status=1).stderr


def test_a_resumed_run_goes_on_in_its_recording_and_checks_what_it_repeats(run, tmp_path):
    run(record="whole.jsonl")
    run("load", resume=True, record="rest.jsonl")
    assert "agree on all 8 steps that both made" in tool("diff", "whole.jsonl", "rest.jsonl").stdout
    assert tool("diff", "rest.jsonl", "whole.jsonl").exit_code == 0
    run(record="a.jsonl", env={"KILL": "7"}, status=9)
    with open("a.jsonl", "a") as file:
        file.write('{"loader":"mod')
    assert "parts from" in run("load", resume=True, record="a.jsonl", env={"NOISE": "2"}, status=1).stderr
    assert "1 batch matched" in run("load", resume=True, record="a.jsonl").stderr
    assert recorded(tmp_path / "a.jsonl") == recorded(tmp_path / "whole.jsonl")


def test_diff_names_the_loader_and_its_own_epoch(run):
    run(record="a.jsonl")
    lines = [json.loads(line) for line in Path("a.jsonl").read_text().splitlines()]
    next(each for each in lines if each.get("step") == 9 and "data" in each)["data"]["[1]"]["digest"] = "0"
    Path("b.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    first = json.loads(tool("diff", "a.jsonl", "b.jsonl", "--format", "json").stdout)["first"]
    assert [first[key] for key in ("loader", "step", "epoch", "batch", "field")] == [
        "module#0",
        9,
        2,
        1,
        "[1]",
    ]


def test_two_checkpoints_say_whether_they_saw_the_same_data(run, tmp_path):
    def keep(name):
        (tmp_path / name).mkdir()
        for each in ("12", ".12.reprodata.json"):
            (tmp_path / each).rename(tmp_path / name / each)

    run(), keep("whole")
    run("load", resume=True), keep("resumed")
    run(env={"NOISE": "2"}), keep("other")
    statuses = [
        tool("diff", "whole/12", other).exit_code
        for other in ("resumed/12", "resumed", "other/12", "11", "0.npy")
    ]
    assert statuses == [0, 0, 1, 1, 2]


def test_a_cell_that_records_can_be_run_twice(tmp_path, paddle_run):
    code = """
        import reprodata
        for size in (8, 4):
            reprodata.activate(seed=1, record="cell.jsonl")
            list(paddle.io.DataLoader(Data(size)))
    """
    paddle_run(tmp_path, script(tmp_path, code), bare=True)
    assert len(recorded(tmp_path / "cell.jsonl")) == 4


class Graph:
    def __init__(self, features):
        self.features, self.itself = features, self


def test_objects_are_compared_by_their_contents_or_reported(tmp_path):
    for name, value in (("a", 1), ("b", 1), ("c", 2)):
        with (
            rd.Recorder(tmp_path / name) as log,
            pytest.warns(rd.ReproducibilityWarning, match="not compared"),
        ):
            list(log.watch([{"graph": Graph(np.full(3, value)), "odd": iter([value])}]))
    same = tool("diff", tmp_path / "a", tmp_path / "b")
    assert same.exit_code == 0 and "`odd` was not compared" in same.stdout
    assert "`graph.features` has other values" in tool("diff", tmp_path / "a", tmp_path / "c").stdout


def test_a_recorder_keeps_loaders_apart_and_knows_a_readers_samples(tmp_path):
    train = rd.Pipeline(range(10, 16)).shuffle().batch(2).reader(seed=0)
    with rd.Recorder(tmp_path / "a") as log:
        for _ in range(2):
            batches = list(log.watch(train, "train"))
            list(log.watch([0], "valid"))
    batch, keys = train.at(epoch=1, step=2, keys=True)
    assert batch.tolist() == batches[2].tolist() == [key + 10 for key in keys]
    assert (
        f"epoch 1, batch 2\nSamples: {keys[0]}, {keys[1]}" in tool("show", tmp_path / "a", "--step", 5).stdout
    )


RED = np.array([255, 0, 0], "u1") * np.ones((2, 20, 30, 1), "u1")
LAYOUTS = {
    "bytes, channels last": RED,
    "0 to 1, channels first": RED.transpose(0, 3, 1, 2) / 255,
    "0 to 255 as floats": RED.astype("f4"),
    "normalised": (RED.transpose(0, 3, 1, 2) / 255 - 0.5) / 0.2,
    "with alpha": np.concatenate([RED, RED[..., :1]], axis=3),
}


def drawn(tmp_path, fields):
    with open(tmp_path / "sheet.png", "wb") as file:
        sheet.draw(sheet.by_sample(fields, 2), ["0", "1"], file)
    return Image.open(tmp_path / "sheet.png")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sheet_shows_an_image_in_any_usual_layout_and_range(layout, tmp_path):
    picture = drawn(
        tmp_path, {"image": LAYOUTS[layout], "mask": np.ones((2, 20, 30), int), "label": np.arange(2)}
    )
    assert picture.getpixel((60, 40)) == (255, 0, 0) and picture.getpixel((60, 120)) == (255, 255, 255)
    assert picture.getpixel((190, 40)) == (97, 211, 149)


def test_a_caption_names_each_single_value_by_its_field():
    assert sheet.labels_of({"[0]": np.zeros((3, 8, 8)), "[1]": np.array([7])}) == "label 7"
    assert sheet.labels_of({"im_id": np.array(12), "scale": np.array(1 / 3)}) == "im_id 12, scale 0.3333"


def test_a_sheet_shows_images_of_unequal_sizes_and_marks_nan(tmp_path):
    picture = drawn(tmp_path, {"images[0]": np.full((3, 20, 20), np.nan), "images[1]": np.zeros((3, 30, 20))})
    assert picture.getpixel((60, 40)) == (255, 0, 255)
    with pytest.raises(rd.UsageError, match="npz"):
        drawn(tmp_path, {"tokens": np.zeros((2, 9), int)})
