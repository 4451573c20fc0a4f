"""Hugging Face's Trainer and Lightning, unedited: equal batches and losses on any workers, and after --resume."""

from pathlib import Path

import pytest

from tests.frameworks.torch.scripts import script
from tests.launch.support import Forks
from tests.support import installed

SCRIPTS = Path(__file__).with_name("scripts")
IMPORTS = {"transformers": "transformers.trainer", "lightning": "lightning"}


@pytest.fixture(scope="module", params=IMPORTS)
def trainer(request):
    installed(request.param)
    forks = Forks("torch", also=IMPORTS[request.param])
    yield forks, SCRIPTS / f"train_{request.param}.py"
    forks.close()


# An epoch of rows has 6 batches. The steps lie inside the first and the second, before an end and at one.
@pytest.mark.parametrize(
    ("kind", "accumulation", "steps"), [("rows", 1, [2, 5, 6, 8]), ("rows", 2, [3, 4]), ("stream", 2, [4])]
)
def test_a_trainer_repeats_and_resumes(trainer, kind, accumulation, steps, tmp_path):
    run, path = trainer
    whole = run(tmp_path, path, kind, accumulation, 0, strict=True).shown
    assert len(whole) == 18 and run(tmp_path, path, kind, accumulation, 2, strict=True).shown == whole
    for step in steps:
        resumed = run(
            tmp_path, path, kind, accumulation, 2, f"out/checkpoint-{step}", resume=True, strict=True
        )
        assert resumed.shown == whole[step * accumulation :], step
    if steps[0] == 2:
        stock = [run(tmp_path, path, kind, accumulation, workers, bare=True).shown for workers in (0, 2)]
        assert stock[0] != stock[1]


@pytest.mark.parametrize("skips", [False, True])
def test_an_accelerate_loop_resumes_whether_or_not_it_skips(skips, tmp_path, torch_run):
    installed("accelerate")
    code = f"""
        import accelerate
        start = int(sys.argv[1])
        torch.manual_seed(0)
        accelerator, net = accelerate.Accelerator(cpu=True), torch.nn.Linear(4, 1)
        net, optimizer, loader = accelerator.prepare(
            net, torch.optim.SGD(net.parameters(), 0.01), DataLoader(Data(), batch_size=2, shuffle=True)
        )
        if start:
            accelerator.load_state(f"step{{start}}")
        step = start
        for epoch in range(start // 4, 3):
            skipping = {skips} and step == start
            for batch in accelerator.skip_first_batches(loader, start % 4) if skipping else loader:
                optimizer.zero_grad()
                accelerator.backward(loss := net(batch).square().mean())
                optimizer.step()
                show(batch, loss)
                accelerator.save_state(f"step{{(step := step + 1)}}")
    """
    name = script(tmp_path, code)
    whole = torch_run(tmp_path, name, 0, strict=True).shown
    assert torch_run(tmp_path, name, 7, resume=True, strict=True).shown == whole[7:]
