import json
import multiprocessing
import os
import pty
import shutil
import subprocess
import sys

import numpy as np
import pytest

import reprodata as rd
from tests.data import ENGINES, global_state
from tests.shards.files import Numbers, flat, tar_bytes, write_jsonl

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


def own_reader(part):
    with open(part) as file:
        yield from map(json.loads, file)


@pytest.fixture
def parts(tmp_path):
    return write_jsonl(tmp_path / "data", [3, 0, 4, 3])


@pytest.fixture
def index(tmp_path):
    return tmp_path / "index.json"


def test_parts_are_counted_once_and_only_new_ones_later(tmp_path, index):
    numbers = Numbers([3, 0, 4, 2], tmp_path / "log")
    assert len(rd.blocks(range(3), numbers, index=index).reader(seed=0)) == 7
    assert sorted(numbers.opened()) == [0, 1, 2]
    assert flat(rd.blocks([2, 1, 0], numbers, index=index).take(1).reader(seed=0)) == [3]
    assert numbers.opened() == [2]
    assert len(rd.blocks(range(4), numbers, index=index).reader(seed=0)) == 9
    assert numbers.opened() == [3]


def test_parts_are_counted_side_by_side_and_apart_from_the_programs_draws():
    together = multiprocessing.get_context("fork").Barrier(2)

    def read(_):
        together.wait(60)
        return [np.random.rand()]

    before = global_state()
    assert len(rd.blocks(range(2), read).reader(seed=0)) == 2
    assert global_state() == before


@pytest.mark.parametrize("daemon", [False, True])
def test_of_ranks_that_start_together_one_counts(tmp_path, index, daemon):
    context, numbers = multiprocessing.get_context("fork"), Numbers([2] * 40, tmp_path / "log")
    together, lengths = context.Barrier(4), context.SimpleQueue()

    def rank():
        together.wait(60)
        lengths.put(len(rd.blocks(range(40), numbers, index=index).reader(seed=0)))

    ranks = [context.Process(target=rank, daemon=daemon) for _ in range(4)]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join()
    assert [each.exitcode for each in ranks] == [0] * 4 and [lengths.get() for _ in ranks] == [80] * 4
    assert sorted(numbers.opened()) == list(range(40))


def test_a_write_that_fails_leaves_the_old_index(parts, index, monkeypatch):
    rd.blocks(parts[:2], rd.read_jsonl, index=index)
    before = index.read_bytes()

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(rd.UsageError, match=r"cannot be written .*No space"):
        rd.blocks(parts, rd.read_jsonl, index=index)
    assert index.read_bytes() == before
    assert [path.name for path in index.parent.glob(".*") if path.suffix != ".lock"] == []


def test_progress_shows_on_a_terminal_and_nowhere_else(capfd):
    code = (
        "import random, reprodata as rd; random.seed(0); rd.blocks(range(3), range);"
        "assert random.random() == random.Random(0).random()"
    )
    ours, theirs = pty.openpty()
    subprocess.run(
        [sys.executable, "-c", code], stderr=theirs, check=True, env=os.environ | {"TERM": "xterm"}
    )
    os.close(theirs)
    assert b"Indexing shard files" in os.read(ours, 10_000)
    os.close(ours)
    rd.blocks(range(3), range)
    assert capfd.readouterr() == ("", "")


def test_the_folder_may_move_with_its_index_inside(parts, tmp_path):
    def reader(folder):
        return rd.blocks(folder / "*", rd.read_jsonl, index=folder / "index.json").reader(seed=0)

    first = reader(tmp_path / "data")
    next(iter(first))
    shutil.copytree(tmp_path / "data", tmp_path / "moved", copy_function=shutil.copy)
    shutil.rmtree(tmp_path / "data")
    moved = reader(tmp_path / "moved")
    moved.load_state_dict(first.state_dict())
    assert list(moved) == list(range(1, 10))


DAMAGE = {
    "missing": (lambda part: part.unlink(), "FileNotFoundError"),
    "truncated": (lambda part: part.write_text("3\n4\n"), "4 bytes, and had 8"),
    "changed": (lambda part: part.write_text("3\n9\n5\n6\n"), "other bytes"),
}


@pytest.mark.parametrize("read", [rd.read_jsonl, own_reader])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_part_is_named_or_skipped_and_moves_no_boundary(parts, index, read, damage, caplog):
    rd.blocks(parts, read, index=index)
    spoil, reason = DAMAGE[damage]
    spoil(parts[2])
    with pytest.raises(rd.SampleError, match=rf'(?s)002\.jsonl.*{reason}.*"skip" to blocks'):
        list(rd.blocks(parts, read, index=index).reader(seed=0, workers=1))
    for engine in ENGINES:
        reader = rd.blocks(parts, read, index=index, on_error="skip").batch(4).reader(seed=0, **engine)
        assert [batch.tolist() for batch in reader] == [[0, 1, 2], [7], [8, 9]] and reader.skipped == 4
    assert "002.jsonl" in caplog.text


@pytest.mark.parametrize("read", [rd.read_tar, lambda part: [part.read_bytes()[:1]] * 2])
def test_a_change_far_from_the_end_that_keeps_the_size_is_found(tmp_path, index, read):
    part = tmp_path / "0.tar"
    part.write_bytes(tar_bytes({"a.cls": b"1", "b.jpg": bytes(200_000)}))
    data = rd.blocks([part], read, index=index)
    part.write_bytes(tar_bytes({"a.cls": b"2", "b.jpg": bytes(200_000)}))
    with pytest.raises(rd.SampleError, match="changed since it was indexed"):
        list(data.reader(seed=0))


def test_a_part_that_no_longer_matches_the_pattern_is_missed(parts, index):
    pattern = parts[0].parent / "*.jsonl"
    rd.blocks(rd.files(pattern), rd.read_jsonl, index=index)
    with pytest.raises(rd.UsageError, match="index of its own"):  # those that are left out are still there
        rd.blocks(parts[:2], rd.read_jsonl, index=index, on_error="skip")
    parts[2].unlink()
    with pytest.raises(rd.UsageError, match=r"002\.jsonl.*Restore"):
        rd.blocks(pattern, rd.read_jsonl, index=index)
    reader = rd.blocks(pattern, rd.read_jsonl, index=index, on_error="skip").batch(4).reader(seed=0)
    assert [batch.tolist() for batch in reader] == [[0, 1, 2], [7], [8, 9]]


def test_a_skipped_part_is_tried_once(tmp_path):
    numbers = Numbers([50, 50], tmp_path / "log")
    reader = rd.blocks([0, 1], numbers, counts=[50, 49], on_error="skip").reader(seed=0)
    assert list(reader) == list(range(50)) and numbers.opened() == [0, 1]


def test_a_part_that_cannot_be_counted_is_named_and_no_index_is_written(parts, index):
    parts[3].unlink()
    with pytest.raises(rd.UsageError, match=r"003\.jsonl' cannot be counted: FileNotFoundError"):
        rd.blocks(parts, rd.read_jsonl, index=index, on_error="skip")
    assert not index.exists()


@pytest.mark.parametrize(
    ("spoil", "fix"),
    [
        (lambda text: text[:-20], "Delete it"),
        (lambda text: "", "Delete it"),
        (lambda text: "[3, 0, 4, 3]", "another file"),
        (lambda text: '{"lr": 0.1}', "another name"),
        (lambda text: text.replace('.jsonl", 4', '.jsonl", 0'), "edited. Delete it"),
        (lambda text: text.replace('index": 1', 'index": 2'), "Upgrade"),
    ],
)
def test_a_corrupt_index_names_the_fix_and_is_left_alone(parts, index, spoil, fix):
    rd.blocks(parts, rd.read_jsonl, index=index)
    index.write_text(spoiled := spoil(index.read_text()))
    with pytest.raises(rd.UsageError, match=rf"index\.json.*{fix}"):
        rd.blocks(parts, rd.read_jsonl, index=index)
    assert index.read_text() == spoiled


def test_an_index_that_an_editor_saved_again_still_opens(parts, index):
    rd.blocks(parts, rd.read_jsonl, index=index)
    index.write_text(json.dumps(json.loads(index.read_text()), indent=2), "utf-8-sig", newline="\r\n")
    assert len(rd.blocks(parts, rd.read_jsonl, index=index).reader(seed=0)) == 10


def test_a_wrong_count_is_an_error(parts):
    with pytest.raises(rd.SampleError, match=r"000\.jsonl.*3 samples, and was counted as 2"):
        list(rd.blocks(parts, rd.read_jsonl, counts=2).reader(seed=0))


def test_a_reader_may_return_a_table_and_a_part_may_be_a_folder(parts):
    pandas = pytest.importorskip("pandas")
    data = rd.blocks([parts[0].parent], lambda _: pandas.DataFrame({"a": [1, 2], "b": [3, 4]}))
    assert list(data.reader(seed=0)) == [{"a": 1, "b": 3}, {"a": 2, "b": 4}]


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ({"parts": []}, "at least one"),
        ({"parts": {1, 2}}, "fixed order"),
        ({"parts": rd.Pipeline([1]).shuffle()}, "no stage"),
        ({"parts": "nowhere/*.tar"}, "No file matches"),
        ({"read": "tar"}, "needs a function"),
        ({"read": lambda _: {"a": [1]}}, "Return a list"),
        ({"counts": [1]}, "one count for each"),
        ({"counts": [1, -1]}, "at least 0"),
        ({"counts": 1, "index": "index.json"}, "Pass one of them"),
        ({"index": [1, 2]}, "counts="),
        ({"index": "."}, "cannot be read"),
        ({"on_error": "ignore"}, "one of"),
    ],
)
def test_bad_arguments_name_the_fix(arguments, fix):
    with pytest.raises(rd.UsageError, match=fix):
        rd.blocks(**{"parts": [1, 2], "read": range} | arguments)
