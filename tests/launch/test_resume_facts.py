"""A resume goes by what the script was seen to do. Where that settles nothing, it stops and names the option."""

import json
import shutil
import signal
import textwrap

import pytest

from tests.frameworks.paddle.scripts import script

# `at(moment)` does what HAPPEN says, once, at that moment of step AT. The weights sum up all that was trained on.
COMMON = """
import copy, shutil, signal
AT, WHEN, WHAT = json.loads(os.environ.get("HAPPEN", "[0, 0, 0]"))
paddle.seed(0)
net = paddle.nn.Sequential(paddle.nn.Linear(3, 4), paddle.nn.Dropout())
optimizer, step = paddle.optimizer.SGD(0.1, parameters=net.parameters()), 0
def at(moment):
    if (step, moment) == (AT, WHEN):
        exec(WHAT)
def kill(number):
    os.kill(os.getpid(), number)
def save(path="last"):
    paddle.save({"step": step, **net.state_dict()}, path)
def load(path="last"):
    global step
    if os.path.exists(path):
        step = (state := paddle.load(path)).pop("step")
        net.set_state_dict(state)
def train(batch):
    global step
    loss = net(batch.astype("float32")).sum() * np.random.rand()
    at("forward")
    loss.backward(), optimizer.step(), optimizer.clear_grad()
    show((step := step + 1), batch, loss)
    at("after")
class Slow(Data):
    def __getitem__(self, index):
        paddle.rand([1]), at("loading")
        return super().__getitem__(index)
def make(**options):
    return paddle.io.DataLoader(Slow(), **(options or {"batch_size": 2, "shuffle": True}))
"""


@pytest.fixture
def run(tmp_path, paddle_run):
    def call(code, happen=None, **options):
        env = {"HAPPEN": json.dumps(happen)} if happen else {}
        return paddle_run(tmp_path, script(tmp_path, COMMON + textwrap.dedent(code)), env=env, **options)

    def whole(code):
        shown = call(code, strict=True).shown
        for path in (*tmp_path.glob("last"), *tmp_path.glob(".last*")):
            path.unlink()
        return shown

    call.whole = whole
    return call


PREEMPTED = """
    signal.signal(signal.SIGTERM, lambda *_: (save(), sys.exit(143)))
    load()
    loader = make()
    try:
        while step < 12:
            for batch in loader:
                train(batch)
            at("between")
    except (KeyboardInterrupt, ArithmeticError):
        save()
        sys.exit(143)
"""


@pytest.mark.parametrize("what", ["kill(signal.SIGTERM)", "kill(signal.SIGINT)"])
@pytest.mark.parametrize(
    ("step", "moment"),
    [
        (2, "loading"),
        (4, "loading"),
        (2, "forward"),
        (4, "forward"),
        (3, "forward"),
        (4, "after"),
        (4, "between"),
    ],
)
def test_a_save_on_a_signal_stands_at_the_last_finished_step(step, moment, what, run):
    whole = run.whole(PREEMPTED)
    before = run(PREEMPTED, [step, moment, what], status=143).shown
    assert len(before) == step and before + run(PREEMPTED, resume=True, strict=True).shown == whole


def test_a_save_inside_an_optimizer_step_is_refused(run):
    stop = "optimizer._apply_optimize = lambda *args, **kwargs: 1 / 0"
    run(PREEMPTED, [2, "forward", stop], status=143)
    refused = run(PREEMPTED, resume=True, status=1)
    assert "middle of an optimizer step" in refused.stderr and not refused.shown
    assert run(PREEMPTED, resume=True, resume_at="batch").shown[0][0] == 3


def test_with_no_steps_to_go_by_a_save_on_a_signal_needs_the_option(run):
    code = "    optimizer.step = lambda: None" + PREEMPTED
    whole = run.whole(code)
    run(code, [2, "forward", "kill(signal.SIGTERM)"], status=143)
    assert "--resume-at batch" in run(code, resume=True, status=1).stderr
    assert run(code, resume=True, resume_at="batch", strict=True).shown == whole[2:]


def test_the_script_gets_its_own_handlers_back(run):
    code = """
        mine = lambda *_: None
        show(signal.signal(signal.SIGUSR1, mine) == signal.SIG_DFL, signal.getsignal(signal.SIGUSR1) is mine)
        show(signal.signal(signal.SIGUSR1, signal.SIG_IGN) is mine, signal.getsignal(2) is signal.default_int_handler)
    """
    assert run(code).shown == [[True, True]] * 2


CAPPED = """
    loader = make()
    load()
    while step < 9:
        for number, batch in enumerate(loader):
            train(batch)
            if number == 2:
                break
        if step == 3:
            save()
        at("saved")
"""


def test_what_the_script_does_next_says_why_it_left_its_loop(run):
    whole = run(CAPPED, strict=True).shown
    assert run(CAPPED, resume=True, strict=True).shown == whole[3:]


@pytest.mark.parametrize("end", ["kill(signal.SIGKILL)", "1 / 0"])
def test_a_run_that_died_after_break_and_save_is_unsettled(end, run):
    whole = run.whole(CAPPED)
    run(CAPPED, [3, "saved", end], status=None)
    refused = run(CAPPED, resume=True, status=1)
    assert "--resume-at epoch" in refused.stderr and not refused.shown
    assert run(CAPPED, resume=True, resume_at="epoch", strict=True).shown == whole[3:]


def test_a_batch_that_was_taken_and_not_trained_on_comes_again(run):
    code = """
        loader = make()
        load()
        def fit():
            while step < 8:
                for batch in loader:
                    if step == AT > 0:
                        return
                    train(batch)
        fit(), save()
    """
    whole = run.whole(code)
    assert run(code, [2, 0, 0]).shown + run(code, resume=True, strict=True).shown == whole


SKIPPING = """
    loader = make()
    load()
    for epoch in range(step // 4, 3):
        for number, batch in enumerate(loader):
            if epoch * 4 + number >= step:
                train(batch)
                if step == 6:
                    save()
"""


def test_a_script_that_skips_by_itself_is_stopped_before_it_skips_twice(run):
    whole = run(SKIPPING, strict=True).shown
    refused = run(SKIPPING, resume=True, status=1)
    assert "--resume-at script" in refused.stderr and not refused.shown
    assert run(SKIPPING, resume=True, resume_at="script", strict=True).shown == whole[6:]
    assert "Pass --resume" not in run(SKIPPING).stderr


def test_a_script_that_was_to_skip_and_does_not_is_stopped(run):
    code = SKIPPING.replace("epoch * 4 + number >= step", "True")
    run(code)
    refused = run(code, resume=True, resume_at="script", status=1)
    assert "--resume-at batch" in refused.stderr and not refused.shown


SAMPLED = """
    class Sampler:
        def __init__(self):
            self.batches, self.start = [[n] for n in range(8)], 0
        def __len__(self):
            return 8
        def __iter__(self):
            {}
    loader = make(batch_sampler=(sampler := Sampler()))
    load()
    sampler.start = step % 8
    while step < 24:
        for batch in loader:
            train(batch)
            if step == AT:
                save(), exec(WHAT)
        sampler.start = 0
"""
SAMPLERS = {
    "stateless": "yield from random.sample(self.batches, 8)",
    "in place": "random.shuffle(self.batches); yield from self.batches",
    "moved by the script": "yield from random.sample(self.batches, 8)[self.start :]",
}


@pytest.mark.parametrize("then", ["0", "sys.exit()"])
@pytest.mark.parametrize("step", [8, 19])
@pytest.mark.parametrize("kind", SAMPLERS)
def test_a_sampler_gives_the_keys_that_are_due(kind, step, then, run):
    code = SAMPLED.format(SAMPLERS[kind])
    whole = run.whole(code)
    run(code, [step, 0, then])
    assert run(code, resume=True, strict=True).shown == whole[step:]


def test_a_sampler_that_gives_other_keys_is_refused(run):
    run(SAMPLED.format("yield from self.batches"), [11, 0, "0"])
    refused = run(SAMPLED.format("yield from self.batches[::-1]"), resume=True, status=1)
    assert "does not give the keys" in refused.stderr and not refused.shown


SAVING = """
    loader = make()
    load(os.environ.get("FROM", "out/last"))
    os.makedirs("out", exist_ok=True)
    while step < 8:
        for batch in loader:
            train(batch)
            if not os.path.exists("resumed"):
                {}
"""
# Kills the process at the n-th time that anyone opens, renames or removes a file after step 3.
KILL_AT_CALL = """
def counting(event, _, calls=[]):
    if step == 3 and event in ("open", "os.rename", "os.remove") and not calls.append(0) and len(calls) == {}:
        kill(signal.SIGKILL)
sys.addaudithook(counting)
"""
WAYS = {
    "in place": 'save("out/last")',
    "through a temporary name": 'save("out/draft"); os.replace("out/draft", "out/last")',
    "through another folder": 'save("out/new/last"); shutil.move("out/new/last", "out/last"); os.rmdir("out/new")',
}


@pytest.mark.parametrize("way", WAYS)
def test_after_a_kill_at_any_file_operation_the_checkpoint_has_its_position(way, run, tmp_path):
    code, steps = SAVING.format(WAYS[way]), set()
    whole = run(code, strict=True).shown
    for call in range(1, 40):
        shutil.rmtree(tmp_path / "out")
        if not run(code, [3, "after", KILL_AT_CALL.format(call)], status=None).returncode:
            break
        (tmp_path / "resumed").touch()
        rest = run(code, resume=True, strict=True).shown
        (tmp_path / "resumed").unlink()
        assert rest == whole[-len(rest) :], call
        steps.add(8 - len(rest))
    assert steps == {2, 3} and call < 39


@pytest.mark.parametrize(
    ("saving", "checkpoint"),
    [
        ('save("out/last"); step == 3 and shutil.copy("out/last", "out/best")', "out/best"),
        ('save("out/last"); step == 3 and save("out/best")', "out/best"),
        ('paddle.save({"n": step}, "out/other"); step == 3 and save("out/best")', "out/best"),
        ('save("out/draft/model"); os.rename("out/draft", f"out/{step}")', "out/3/model"),
        ('save(f"out/{step}/model"); step == 3 and os.system("mv out/3/model out/best")', "out/best"),
        (
            'step == 3 and paddle.async_save({"step": 3, **copy.deepcopy(net.state_dict())}, "out/best")',
            "out/best",
        ),
    ],
)
def test_a_position_stays_with_its_checkpoint(saving, checkpoint, run, tmp_path, paddle_run):
    whole = run(SAVING.format(saving), strict=True).shown
    (tmp_path / "resumed").touch()
    assert (
        paddle_run(tmp_path, "train.py", env={"FROM": checkpoint}, resume=True, strict=True).shown
        == whole[3:]
    )


def test_the_files_of_one_save_share_a_position(run, tmp_path):
    run(SAVING.format('[paddle.save({"part": part}, f"out/{step}/{part}") for part in range(5)]'))
    assert [path.name for path in (tmp_path / "out/3").glob(".*")] == [".0.reprodata.json"]


def test_a_distributed_checkpoint_has_a_position(run, tmp_path):
    code = """
        if not hasattr(paddle.distributed, "save_state_dict") or paddle.__version__ < "3":
            sys.exit()
        loader = make()
        if os.path.exists("out"):
            paddle.distributed.load_state_dict(net.state_dict(), "out")
            step = 3
        for batch in loader:
            train(batch)
            if step == 3:
                paddle.distributed.save_state_dict(net.state_dict(), "out")
    """
    whole = run(code).shown
    assert run(code, resume=True).shown == whole[3:]


FINE_TUNING = """
    for path in sys.argv[2:]:
        paddle.load(path)
    load(sys.argv[1])
    for batch in make():
        train(batch), save(sys.argv[1])
        at("saved")
"""


def test_one_command_starts_and_resumes_a_fine_tune(tmp_path, paddle_run):
    name = script(tmp_path, COMMON + textwrap.dedent(FINE_TUNING))
    paddle_run(tmp_path, name, "pretrained", seed=5)
    whole = paddle_run(tmp_path, name, "other", "pretrained").shown
    options = {"resume": True, "auto_resume": True, "strict": True}
    killed = {"env": {"HAPPEN": json.dumps([2, "saved", "kill(signal.SIGKILL)"])}, "status": -signal.SIGKILL}
    first = paddle_run(tmp_path, name, "tuned", "pretrained", **options, **killed)
    assert "starts from the beginning" in first.stderr
    assert first.shown + paddle_run(tmp_path, name, "tuned", "pretrained", **options).shown == whole
    two_runs = paddle_run(tmp_path, name, "tuned", "other", resume=True, status=1)
    assert "from two runs" in two_runs.stderr and not two_runs.shown


@pytest.mark.parametrize(
    ("habit", "loop", "words"),
    [
        ("rng = np.random.default_rng(0)", "rng.random()", "The generator `rng`"),
        ("holder = Data(); holder.rng = random.Random(0)", "holder.rng.random()", "`holder.rng`"),
        ("rng = np.random.default_rng(0); rng.random()", "0", None),
    ],
)
def test_a_generator_that_the_loop_holds_gets_a_warning(habit, loop, words, run):
    code = f"""
        {habit}
        loader = make()
        load()
        for batch in loader:
            train(batch), {loop}, step == 2 and save()
    """
    run(code, strict=True)
    said = run(code, resume=True).stderr
    assert words in said if words else "Not covered" not in said


def test_a_prefetch_thread_gets_a_warning(run):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        batches = iter(make())
        load()
        with ThreadPoolExecutor(1) as pool:
            train(pool.submit(next, batches).result()), save()
    """
    run(code)
    assert "One thread took the batches" in run(code, resume=True).stderr


def test_tensor_parallel_dropout_goes_on(run):
    code = """
        from paddle.distributed.fleet.meta_parallel import get_rng_state_tracker
        load()
        get_rng_state_tracker().add("local_seed", 11)
        for batch in make():
            with get_rng_state_tracker().rng_state("local_seed"):
                train(batch)
            step == 2 and save()
    """
    whole = run(code, strict=True).shown
    assert run(code, resume=True, strict=True).shown == whole[2:]


def test_a_dataset_that_remembers_says_what_it_needs_before_the_first_step(run):
    code = """
        class Slow(Data):
            calls = 0
            def __getitem__(self, index):
                self.calls += 1
                return super().__getitem__(self.calls)
        load()
        for batch in make():
            train(batch), step == 3 and save()
    """
    run(code)
    refused = run(code, resume=True, strict=True, status=1)
    assert "--logical-workers" in refused.stderr and not refused.shown
    whole = run(code.replace("load()", ""), logical_workers=2, strict=True).shown
    assert run(code, resume=True, logical_workers=2, strict=True).shown == whole[3:]
