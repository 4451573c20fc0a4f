"""Scripts on real MindSpore suites, none of which mentions reprodata. Each trains 3 epochs of 4 batches."""

import json
import pathlib
import sys
from typing import NamedTuple

import numpy as np
import pytest

from tests.launch.support import RUN, call, offline
from tests.support import installed

for package in ("mindcv", "mindocr", "mindyolo"):
    installed(package)
from PIL import Image  # noqa: E402

SCRIPTS = pathlib.Path(__file__).with_name("scripts")


class Suite(NamedTuple):
    checkpoint: str
    steps_at_checkpoint: int
    flags: tuple[str, ...] = ()


SUITES = {
    "mindcv": Suite("output/net-2_2.ckpt", 6),
    "mindocr": Suite("output/net-1_4.ckpt", 4),
    "mindyolo": Suite("output/weights/net-1_4.ckpt", 4, ("--no-mosaic",)),
}


def make_data(folder):
    rng = np.random.default_rng(0)
    for name in ("images", "labels", "classes/train/0", "classes/train/1"):
        (folder / name).mkdir(parents=True)
    for number in range(8):
        image = Image.fromarray(rng.integers(0, 256, (32, 32, 3), "u1"))
        image.save(folder / f"images/{number}.jpg")
        image.save(folder / f"classes/train/{number % 2}/{number}.jpg")
        (folder / f"labels/{number}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    words = json.dumps([{"transcription": "word", "points": [[8, 8], [24, 8], [24, 20], [8, 20]]}])
    (folder / "words.txt").write_text("".join(f"{number}.jpg\t{words}\n" for number in range(8)))


@pytest.fixture
def train(tmp_path):
    make_data(tmp_path / "data")

    def train(name, start, workers, *more):
        line = [
            *offline(),
            *start,
            SCRIPTS / f"train_{name}.py",
            "--data",
            "data",
            "--workers",
            workers,
            *more,
        ]
        return call(tmp_path, *line, env={"HOME": str(tmp_path), "OMP_NUM_THREADS": "1"})

    return train


@pytest.mark.timeout(400)
@pytest.mark.parametrize("name", SUITES)
def test_an_unedited_suite_repeats_and_resumes(name, train):
    checkpoint, steps, flags = SUITES[name]
    assert "reprodata" not in (SCRIPTS / f"train_{name}.py").read_text()

    first = train(name, [*RUN, "--strict"], 1, *flags)
    resumed = train(name, [*RUN, "--strict", "--resume"], 2, "--checkpoint", checkpoint, *flags)
    assert [kind for kind, _ in first.shown] == ["batch"] * 12 + ["weights"]
    assert resumed.shown == first.shown[steps:]
    assert train(name, [*RUN, "--strict"], 2, *flags).shown == first.shown

    other = train(name, [*RUN, "--seed", 1], 1, *flags)
    assert len({digest for _, digest in first.shown[:12] + other.shown[:12]}) == 24  # by seed and by epoch

    stock = [train(name, [sys.executable], workers, *flags).shown[:12] for workers in (1, 2)]
    assert stock[0] != stock[1]


@pytest.mark.timeout(400)
def test_a_mosaic_that_is_not_pure_repeats_on_the_same_workers_and_warns(train):
    first, again = (train("mindyolo", RUN, 2) for _ in range(2))
    assert first.shown == again.shown and len(first.shown) == 13
    assert "buffer" in first.stderr.partition("Not covered: ")[2]


@pytest.mark.timeout(400)
def test_with_logical_workers_the_mosaic_is_the_same_on_any_workers_and_resumes(train):
    start, (checkpoint, steps, _) = [*RUN, "--strict", "--logical-workers", 2], SUITES["mindyolo"]
    first = train("mindyolo", start, 1)
    assert len(first.shown) == 13 and train("mindyolo", start, 2).shown == first.shown
    assert train("mindyolo", [*start, "--resume"], 2, "--checkpoint", checkpoint).shown == first.shown[steps:]
