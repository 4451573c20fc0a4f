import pytest

import reprodata as rd
from tests.golden import large, pins

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.mark.parametrize("name", large.LOADERS)
def test_a_seed_keeps_its_data_and_a_stored_state_resumes(name):
    pins.check_loader(large, name)


@pytest.mark.parametrize("name", large.VALUES)
def test_lanes_keep_their_order(name):
    pins.check_value(large, name)


def test_the_same_parts_give_the_stored_index(tmp_path):
    rd.blocks(large.PARTS / "**/*.jsonl", rd.read_jsonl, index=tmp_path / "index.json")
    assert (tmp_path / "index.json").read_bytes() == (large.PARTS / "index-v1.json").read_bytes()
