"""`--resume`, for the ways in which scripts save and load."""

import json
import shutil
import textwrap

import pytest

from tests.frameworks.paddle.scripts import script
from tests.frameworks.paddle.test_run import on_ranks

# Each script is called with the checkpoint to load, or 0, and its workers. It shows each step with the step's number.
COMMON = """
start, workers = map(int, sys.argv[1:3])
def load():
    return paddle.load(f"step{start}")["step"] if start else 0
def train(batch):
    global step
    step += 1
    show(step, batch, np.random.rand(), random.random(), paddle.rand([1]), np.random.default_rng().random())
def save():
    paddle.save({"step": step}, f"step{step}")
def make(data=Data(), **options):
    return paddle.io.DataLoader(data, **{"batch_size": 2, "shuffle": True, "num_workers": workers, **options})
"""
SCRIPTS = {
    "by steps, loading before the set-up": (
        [3, 4, 6],
        """
        step = load()
        loader = make(paddle.io.Subset(Data(99), np.random.permutation(99)[:8]))
        weights = paddle.rand([3])
        while step < 9:
            for batch in loader:
                train(batch)
                if step % 3 == 0:
                    show(step, *make(Data(2), shuffle=False))
                save()
        """,
    ),
    "by epochs, loading after the set-up": (
        [4],
        """
        peek = next(iter(make(batch_size=8)))
        loader, valid = make(), make(Data(4))
        step = load()
        weights = paddle.rand([3])
        for epoch in range(step // 4, 3):
            scale = np.random.rand()
            for batch in loader:
                train(batch * scale)
            show(step, next(iter(valid)))
            save()
        """,
    ),
    "a loader that the set-up drops": (
        [4],
        """
        step = load()
        mean = next(iter(make(batch_size=8))).mean()
        loader = make()
        for epoch in range(step // 4, 2):
            batches = iter(loader)
            for _ in range(len(loader)):
                train(next(batches) - mean)
            save()
        """,
    ),
    "a new loader for each epoch": (
        [8],
        """
        step = load()
        for epoch in range(step // 4, 5):
            loader = make()
            for batch in loader:
                train(batch)
            save()
        """,
    ),
    "a new loader for each evaluation, resumed twice": (
        [2, 4],
        """
        step = load()
        loader = make()
        while step < 6:
            for batch in loader:
                train(batch)
                show(step, *make(Data(2)))
                save()
        """,
    ),
    "epochs that are cut short": (
        [6],
        """
        loader, step = make(), load()
        for epoch in range(step // 3, 5):
            for number, batch in enumerate(loader):
                if number == 3:
                    break
                train(batch)
            save()
        """,
    ),
    "set_epoch on the sampler": (
        [2, 4],
        """
        sampler = paddle.io.DistributedBatchSampler(Data(), 2, shuffle=True)
        loader, step = paddle.io.DataLoader(Data(), batch_sampler=sampler, num_workers=workers), load()
        for epoch in range(max(step - 1, 0) // 4, 2):
            sampler.set_epoch(epoch + 1)
            for batch in loader:
                train(batch), save()
        """,
    ),
    "readers": (
        [3, 7],
        """
        step = load()
        reader = paddle.batch(paddle.reader.shuffle(samples, 8), 2)
        fed = paddle.base.reader.DataLoader.from_generator(capacity=2, return_list=True)
        fed.set_sample_list_generator(reader)
        for loader in [fed, reader, fed][step // 4 :]:
            for batch in loader():
                train(batch), save()
        """,
    ),
}


def prepared(folder, name):
    return script(folder, COMMON + textwrap.dedent(SCRIPTS[name][1]))


def after(step, done):
    return [line for line in done.shown if line[0] > step]


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_resumed_script_goes_on_as_the_unbroken_one(name, tmp_path, paddle_run):
    path = prepared(tmp_path, name)
    unbroken = paddle_run(tmp_path, path, 0, 0, strict=True)
    last = SCRIPTS[name][0][-1]
    for step in SCRIPTS[name][0]:  # each loads what the run before it has written again
        resumed = paddle_run(tmp_path, path, step, 2, resume=True, strict=True)
        assert resumed.shown == after(step, unbroken) != []
    afresh = paddle_run(tmp_path, path, last, 0)
    assert afresh.shown != after(last, unbroken) and "Pass --resume" in afresh.stderr


def test_a_loader_for_each_epoch_warns_where_it_cannot_be_told(tmp_path, paddle_run):
    path = prepared(tmp_path, "a new loader for each epoch")
    unbroken = paddle_run(tmp_path, path, 0, 0)
    for step in (8, 12):
        assert paddle_run(tmp_path, path, step, 0, resume=True).shown == after(step, unbroken)
    assert "a new DataLoader for each epoch" in paddle_run(tmp_path, path, 4, 0, resume=True).stderr


def test_model_fit_resumes_to_the_same_weights(tmp_path, paddle_run):
    code = """
        class Pairs(Data):
            def __getitem__(self, index):
                return super().__getitem__(index).astype("float32"), np.float32([index])
        net = paddle.nn.Sequential(paddle.nn.Linear(3, 8), paddle.nn.Dropout(), paddle.nn.Linear(8, 1))
        model = paddle.Model(net)
        model.prepare(paddle.optimizer.Adam(0.01, parameters=net.parameters()), paddle.nn.MSELoss())
        epochs, workers = map(int, sys.argv[1:])
        if epochs < 3:
            model.load("out/0")
        model.fit(Pairs(), batch_size=2, epochs=epochs, num_workers=workers, save_dir="out" * (epochs == 3) or None, verbose=0)
        show(*net.parameters())
    """  # noqa: E501
    path = script(tmp_path, code)
    unbroken = paddle_run(tmp_path, path, 3, 0, strict=True).shown
    assert paddle_run(tmp_path, path, 2, 2, resume=True, strict=True).shown == unbroken
    assert paddle_run(tmp_path, path, 2, 0).shown != unbroken


STOPPING = """
paddle.load("pretrained")
loader = make(Data(int(os.environ.get("SIZE", 8))))
try:
    step = load()
except Exception:
    step = 0
for batch in loader:
    train(batch)
    if step == 2:
        break
paddle.save({"step": step}, "draft")
os.replace("draft", f"step{step}") if os.environ.get("RENAME") else save()
paddle.load(f"step{step}")
"""


@pytest.fixture(scope="module")
def stopped(tmp_path_factory, paddle_run):
    folder = tmp_path_factory.mktemp("stopped")
    paddle_run(folder, script(folder, "paddle.save({}, 'pretrained')", "pretrain.py"), bare=True)
    paddle_run(folder, script(folder, COMMON + STOPPING), 0, 0)
    (folder / ".draft.reprodata.json").unlink()
    return folder


def edited(change):
    return lambda path: path.write_text(change(path.read_text()))


SPOILED = {
    "missing": (lambda path: path.unlink(), {}, "found no"),
    "cut short": (edited(lambda text: text[:99]), {}, "damaged"),
    "edited": (edited(lambda text: text.replace('"position": 2', '"position": 1')), {}, "damaged"),
    "another format": (edited(lambda text: "[]"), {}, "not a position file"),
    "newer": (edited(lambda text: text.replace('"version": 2', '"version": 3')), {}, "Upgrade"),
    "another checkpoint": (
        lambda path: (path.parent / "step2").open("ab").write(b"."),
        {},
        "another checkpoint",
    ),
    "another seed": (str, {"seed": 1}, "--seed 0"),
    "another dataset": (str, {"env": {"SIZE": "9"}}, "dataset length"),
    "another script": (
        lambda path: edited(lambda text: text.replace("make(", "build("))(path.parent / "train.py"),
        {},
        "the program reads build#0",
    ),
}


@pytest.mark.parametrize("case", SPOILED)
def test_a_position_that_does_not_fit_is_named_before_any_step(case, stopped, tmp_path, paddle_run):
    spoil, options, words = SPOILED[case]
    shutil.copytree(stopped, tmp_path, dirs_exist_ok=True)
    spoil(tmp_path / ".step2.reprodata.json")
    done = paddle_run(tmp_path, "train.py", 2, 0, resume=True, status=1, **options)
    assert not done.shown and ".step2.reprodata.json" in done.stderr and words in done.stderr


def test_a_stop_goes_on_mid_epoch_from_a_renamed_checkpoint(stopped, tmp_path, paddle_run):
    for name in ("train.py", "pretrained"):
        shutil.copy(stopped / name, tmp_path)
    first = paddle_run(tmp_path, "train.py", 0, 0, env={"RENAME": "1"}).shown
    rest = paddle_run(tmp_path, "train.py", 2, 0, resume=True).shown
    assert sorted(row[0] for line in first + rest for row in line[1]) == list(range(8))


def test_a_position_that_cannot_be_written_costs_no_checkpoint(stopped, tmp_path, paddle_run):
    for name in ("train.py", "pretrained"):
        shutil.copy(stopped / name, tmp_path)
    (tmp_path / ".step2.reprodata.json").mkdir()
    assert "could not be written" in paddle_run(tmp_path, "train.py", 0, 0).stderr
    assert (tmp_path / "step2").read_bytes() == (stopped / "step2").read_bytes() and not list(
        tmp_path.glob("*.tmp")
    )
    assert json.loads((tmp_path / ".draft.reprodata.json").read_text())["batches"] == 2


@pytest.mark.parametrize(("by_rank", "all_save", "exact"), [(0, 0, True), (1, 1, True), (1, 0, False)])
def test_each_rank_resumes_its_own_share(by_rank, all_save, exact, tmp_path, paddle_run):
    code = f"""
        rank = int(os.environ["PADDLE_TRAINER_ID"])
        paddle.seed(rank * {by_rank}), np.random.seed(0), random.seed(0)
        sampler = paddle.io.DistributedBatchSampler(Data(), 1, 2, rank, shuffle=True)
        loader, step = paddle.io.DataLoader(Data(), batch_sampler=sampler), load()
        for batch in loader:
            train(batch)
            if step == 2 and (rank == 0 or {all_save}):
                save()
    """
    path = script(tmp_path, COMMON + textwrap.dedent(code))
    unbroken = [after(2, done) for done in on_ranks(paddle_run, tmp_path, path, 0, 0)]
    first, second = on_ranks(paddle_run, tmp_path, path, 2, 0, resume=True)
    assert first.shown == unbroken[0] and [line[:4] for line in second.shown] == [
        line[:4] for line in unbroken[1]
    ]
    is_exact = [line[4] for line in second.shown] == [line[4] for line in unbroken[1]]
    assert is_exact == exact == ("a seed of its own for paddle" not in second.stderr)
