import json
import os
import pathlib

import pytest

from tests.support import installed, run_python

installed("webdataset")
installed("datasets")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HOME": str(folder / "home")}
    code = pathlib.Path(__file__).with_name("streaming_libraries.py").read_text(encoding="utf-8")
    return json.loads(run_python(code, cwd=folder, env=os.environ | offline).stdout.splitlines()[-1])


WARNED = {
    "webdataset's shuffle": "from the clock",
    "webdataset's shuffle inside a function": "from the clock",
    "webdataset's shardshuffle": "shardshuffle=False",
    "webdataset's detshuffle": "own count of epochs",
    "webdataset's resampling": "ResampledShards",
    "webdataset's splitter under torchrun": "split the data twice",
    "webdataset's splitter under Paddle": "all the data",
    "Hugging Face with no seed": "shuffle(seed=0)",
    "Hugging Face's splitter": "Shard.from_env()",
}


# One test, so that the libraries load once however the tests are spread over processes.
def test_their_files_read_alike_and_their_streams_keep_the_guarantee_or_warn_with_the_fix(seen):
    assert seen["files"] == {kind: [40, True] for kind in ("tar", "parquet", "jsonl")}
    for name in ("webdataset with a seed", "webdataset with generators", "Hugging Face"):
        first, second, second_in_a_worker = seen[name]
        assert second == second_in_a_worker and (first == second) == (name == "webdataset with a seed"), name
    for name, fix in WARNED.items():
        assert fix in seen[name], name
    assert seen["unprotected"][0] != seen["unprotected"][1]  # the warning is no false alarm
