"""Scripts on real Paddle suites, none of which mentions reprodata. Each trains 3 epochs of 4 batches."""

import json
import pathlib
import sys
from typing import NamedTuple

import numpy as np
import pytest

from tests.launch.support import RUN, call, offline
from tests.support import installed

installed("paddleseg")
installed("ppdet")
from PIL import Image  # noqa: E402

SCRIPTS = pathlib.Path(__file__).with_name("scripts")


class Suite(NamedTuple):
    script: str
    checkpoint: str
    steps_at_checkpoint: int
    impure: str | None = None  # the attribute that its dataset changes as it is read


SUITES = {
    "paddleseg": Suite("train_paddleseg.py", "output/iter_6", 6),
    "paddledet": Suite("train_paddledet.py", "output/paddledet/0", 4, "_curr_iter"),
    "paddleclas": Suite("train_like_paddleclas.py", "output/epoch_1", 4),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    (folder / "images").mkdir()
    for number in range(8):
        Image.fromarray(rng.integers(0, 256, (24, 24, 3), "u1")).save(folder / f"images/{number}.jpg")
        Image.fromarray(rng.integers(0, 2, (24, 24), "u1")).save(folder / f"{number}.png")
    (folder / "masks.txt").write_text("".join(f"images/{number}.jpg {number}.png\n" for number in range(8)))
    box = {"category_id": 1, "bbox": [4, 4, 12, 12], "area": 144, "iscrowd": 0}
    coco = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 24, "height": 24} for n in range(8)],
        "annotations": [{"id": n, "image_id": n, **box} for n in range(8)],
        "categories": [{"id": 1, "name": "box"}],
    }
    (folder / "boxes.json").write_text(json.dumps(coco))
    return folder


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", SUITES)
def test_an_unedited_suite_repeats_and_resumes(name, data, tmp_path):
    suite = SUITES[name]
    assert "reprodata" not in (SCRIPTS / suite.script).read_text()

    def train(start, workers, *more):
        line = [*offline(), *start, SCRIPTS / suite.script, "--data", data, "--workers", workers, *more]
        return call(tmp_path, *line, env={"HOME": str(tmp_path), "OMP_NUM_THREADS": "1"})

    assert train([sys.executable], 0).shown[:12] != train([sys.executable], 2).shown[:12]

    other, first = train([*RUN, "--seed", 1], 0), train([*RUN, "--record", "a.jsonl"], 0)
    assert [kind for kind, _ in first.shown[:12] + first.shown[-1:]] == ["batch"] * 12 + ["weights"]
    assert len({digest for _, digest in first.shown[:12] + other.shown[:12]}) == 24  # by seed and by epoch

    resumed = train([*RUN, "--resume"], 2, "--checkpoint", suite.checkpoint)
    assert resumed.shown == first.shown[suite.steps_at_checkpoint :]

    assert train([*RUN, "--record", "b.jsonl"], 2).shown == first.shown
    diff = [sys.executable, "-m", "reprodata", "diff"]
    if suite.impure:
        assert "curr_iter" in call(tmp_path, *diff, "a.jsonl", "b.jsonl", status=1).stdout
        assert suite.impure in train([*RUN, "--record", "c.jsonl"], 2).stderr.partition("Not covered: ")[2]
        call(tmp_path, *diff, "b.jsonl", "c.jsonl")
    else:
        assert "Not covered" not in first.stderr + resumed.stderr
        call(tmp_path, *diff, "a.jsonl", "b.jsonl")


@pytest.mark.timeout(400)
def test_with_logical_workers_paddledetections_counter_is_the_same_on_any_workers(data, tmp_path):
    for workers in (0, 3):
        start = [*RUN, "--strict", "--logical-workers", 2, "--record", f"{workers}.jsonl"]
        line = [
            *offline(),
            *start,
            SCRIPTS / SUITES["paddledet"].script,
            "--data",
            data,
            "--workers",
            workers,
        ]
        done = call(tmp_path, *line, env={"HOME": str(tmp_path), "OMP_NUM_THREADS": "1"})
        assert len(done.shown) == 13
    # A recording has every field of a batch, `curr_iter` among them.
    call(tmp_path, sys.executable, "-m", "reprodata", "diff", "0.jsonl", "3.jsonl")
