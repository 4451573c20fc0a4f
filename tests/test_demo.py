import re

import pytest

from tests.support import installed, run_python


@pytest.mark.parametrize(
    ("framework", "hidden", "named"),
    [
        ("paddle", [], "Paddle's"),
        ("mindspore", ["paddle"], "MindSpore's"),
        ("numpy", ["paddle", "mindspore"], "a plain"),
    ],
)
def test_the_demo_names_its_loader_and_shows_bare_runs_that_differ_and_ours_that_do_not(
    framework, hidden, named
):
    installed(framework)
    code = (
        f"import sys; sys.modules |= dict.fromkeys({hidden}); from reprodata.cli import main; main(['demo'])"
    )
    output = run_python(code).stdout
    counts = re.findall(r"(\d+) bare, (\d+) with reprodata", output)
    assert f"Loader: {named}" in output and "reprodata run train.py" in output
    assert [(int(bare) > 1, int(ours)) for bare, ours in counts] == [(True, 1)] * 2
