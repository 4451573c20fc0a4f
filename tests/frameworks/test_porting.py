"""One dataset gives the same bytes through the unedited scripts of all three frameworks."""

import shutil
from pathlib import Path

import pytest

from tests.launch.support import RUN, call, recorded, write

EXAMPLE = Path(__file__).parents[2] / "docs/examples/porting"
# The example's dataset, changed by an expression of `image` and `label`.
CHANGED = """
    import runpy, sys
    sys.path.insert(0, ".")
    import dataset, numpy as np, {}
    stock = dataset.Stripes.__getitem__
    dataset.Stripes.__getitem__ = lambda self, index: (lambda image, label: ({}))(*stock(self, index))
    runpy.run_path("train_{}.py", run_name="__main__")
"""


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    return tmp_path


def changed(folder, name, expression="image, label"):
    return write(folder, CHANGED.format(name, expression, name), "changed.py")


def test_the_ports_match_the_pytorch_recording(folder, torch_run, paddle_run, mindspore_run):
    recording = str(folder / "torch.jsonl")
    torch_run(folder, changed(folder, "torch"), record=recording, seed=3, strict=True)
    assert (
        "18 batches matched" in call(folder, *RUN, "--strict", "--match", recording, "train_paddle.py").stderr
    )
    done = mindspore_run(folder, changed(folder, "mindspore"), match=recording, seed=3, strict=True)
    assert "18 batches matched" in done.stderr
    paddle_run(folder, changed(folder, "paddle"), record=str(folder / "own.jsonl"), seed=3)
    assert recorded(folder / "own.jsonl") != recorded(folder / "torch.jsonl")
    for expression, words in (
        ("image.astype('float64'), label", "`[0]` has another dtype"),
        ("image.transpose(1, 2, 0), label", "`[0]` has another layout"),
        ("image, 1 - label", "the same samples"),
    ):
        failed = paddle_run(folder, changed(folder, "paddle", expression), match=recording, seed=3, status=1)
        assert words in failed.stderr and "at step 0 of main#0" in failed.stderr and not failed.stdout


def test_a_frameworks_own_draws_are_named_as_the_cause(folder, torch_run, paddle_run):
    recording, noise = str(folder / "torch.jsonl"), "image + {}.rand([1]).numpy(), label"
    torch_run(folder, changed(folder, "torch", noise.format("torch")), record=recording)
    said = paddle_run(
        folder, changed(folder, "paddle", noise.format("paddle")), match=recording, status=1
    ).stderr
    assert "`[0]` has other values" in said and "Paddle's and PyTorch's own generator" in said


LOADERS = {
    "torch": (
        "torch.manual_seed(1)",
        "torch.utils.data.DataLoader(Stripes(), 8, shuffle=True, num_workers=2)",
    ),
    "paddle": ("paddle.seed(1)", "paddle.io.DataLoader(Stripes(), batch_size=8, shuffle=True)"),
    "mindspore": (
        "mindspore.set_seed(1)",
        "mindspore.dataset.dataloader.DataLoader(Stripes(), 8, shuffle=True)",
    ),
}


def test_with_equal_seeds_and_names_they_agree_with_no_recording(
    folder, torch_run, paddle_run, mindspore_run
):
    for (name, (seed, loader)), run in zip(
        LOADERS.items(), (torch_run, paddle_run, mindspore_run), strict=True
    ):
        code = f"""
            import random, sys, numpy, {name}
            sys.path.insert(0, ".")
            from dataset import Stripes
            {seed}, numpy.random.seed(1), random.seed(1)
            loader = {loader}
            list(loader), list(loader)
        """
        run(folder, write(folder, code), record=str(folder / f"{name}.jsonl"), strict=True)
    first, *others = (recorded(folder / f"{name}.jsonl") for name in LOADERS)
    assert others == [first, first] and len(first) == 12 and first[:6] != first[6:]
