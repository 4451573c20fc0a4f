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
def test_the_demo_names_its_loader_and_shows_one_wrapped_result(framework, hidden, named):
    installed(framework)
    code = (
        f"import sys; sys.modules |= dict.fromkeys({hidden}); from reprodata.cli import main; main(['demo'])"
    )
    output = run_python(code).stdout
    assert f"Loader: {named}" in output and "1 with reprodata" in output
