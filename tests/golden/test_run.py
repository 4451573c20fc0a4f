"""What `reprodata run --seed 7` gives run/train.py.txt, and position files of version 1. The files never change."""

import json
import pathlib
import shutil

import pytest

from tests.launch.support import RUN, call
from tests.support import installed

FOLDER = pathlib.Path(__file__).with_name("run")
PINNED = json.loads((FOLDER / "shown.json").read_text())
POSITION = (FOLDER / "position-v1.json").read_text()
POSITIONS = json.loads((FOLDER / "positions-v1.json").read_text())  # of run/epochs.py.txt
SECOND_RANK = {"PADDLE_TRAINER_ID": "1", "PADDLE_TRAINERS_NUM": "2"}


@pytest.fixture
def run(tmp_path):
    shutil.copy(FOLDER / "train.py.txt", tmp_path / "train.py")
    (tmp_path / "checkpoint").write_text("weights")
    return lambda mode, **options: call(tmp_path, *RUN, "--seed", 7, "train.py", mode, **options).shown


def test_a_seed_keeps_its_global_generators(run):
    assert run("seeds") == PINNED["seeds"]


def test_a_seed_keeps_its_batches_on_one_rank_and_on_two(run, tmp_path):
    installed("paddle")
    assert run("train") == PINNED["train"]
    assert (
        json.loads((tmp_path / ".checkpoint.reprodata.json").read_text()).keys()
        >= json.loads(POSITION).keys()
    )
    assert run("train", env=SECOND_RANK) == json.loads((FOLDER / "second-rank.json").read_text())
    assert (tmp_path / ".checkpoint.reprodata-rank1.json").exists()


def test_a_stored_position_resumes_however_an_editor_has_saved_it(run, tmp_path):
    installed("paddle")
    resaved = json.dumps(json.loads(POSITION), indent=1, sort_keys=True).replace("\n", "\r\n")
    (tmp_path / ".checkpoint.reprodata.json").write_bytes(resaved.encode("utf-8-sig"))
    rest = PINNED["train"][PINNED["train"].index(["saved"]) + 1 :]
    assert run("resume")[2:] == rest != []


def samples(shown):
    return [[index for index, _ in batch] for batch, _ in shown]


@pytest.mark.parametrize("case", POSITIONS)
def test_positions_of_version_1_resume_to_the_run_that_wrote_them(case, tmp_path):
    installed("paddle")
    stored = POSITIONS[case]
    shutil.copy(FOLDER / "epochs.py.txt", tmp_path / "train.py")
    (tmp_path / "checkpoint").write_bytes(bytes.fromhex(stored["checkpoint"]))
    for name, text in stored["files"].items():
        (tmp_path / name).write_text(text)
    command = (*RUN, "--seed", 7, "--resume", "train.py", "resume", stored["moment"])
    shown = call(tmp_path, *command, env=stored["env"]).shown
    assert samples(shown) == samples(stored["rest"]) != []
    # The changelog says why the draws of a second rank are not those of 0.2.0.
    assert (shown == stored["rest"]) is (stored["env"] == {})


def test_a_loader_inside_a_dataset_keeps_its_data(tmp_path):
    installed("paddle")
    (tmp_path / "train.py").write_text(
        "import paddle\n"
        "class Outer:\n"
        "    def __len__(self): return 2\n"
        "    def __getitem__(self, _):\n"
        "        return next(iter(paddle.io.DataLoader(range(50), batch_size=3, shuffle=True)))\n"
        "print('=', [batch.tolist() for batch in paddle.io.DataLoader(Outer())])\n"
    )
    assert call(tmp_path, *RUN, "--seed", 7, "train.py").shown == [[[[33, 30, 24]], [[37, 36, 17]]]]


def test_batch_imported_from_its_own_module_keeps_its_data(tmp_path):
    installed("paddle")
    (tmp_path / "train.py").write_text(
        "import numpy as np, paddle\n"
        "from paddle.batch import batch\n"
        "print('=', list(batch(lambda: (np.random.randint(1000) for _ in range(4)), 2)()))\n"
        "print('=', [each.tolist() for each in paddle.io.DataLoader(range(50), batch_size=3, shuffle=True)][0])\n"
    )
    assert call(tmp_path, *RUN, "--seed", 7, "train.py").shown == [[[274, 774], [517, 547]], [12, 46, 22]]
