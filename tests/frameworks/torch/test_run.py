"""Unedited PyTorch scripts under `reprodata run`."""

import shlex
import sys

import pytest

from tests.frameworks.torch.scripts import script
from tests.launch.habits import check
from tests.launch.support import RUN, call, loopback_only, recorded
from tests.support import installed

START = """
    WORKERS, RANK = int(os.environ.get("WORKERS", 0)), int(os.environ.get("RANK", 0))
    class Draws(Data):
        def __init__(self, draw=lambda: torch.rand(1)):
            self.size, self.draw = 12, draw
        def __getitem__(self, index):
            return np.array([index, float(self.draw())])
    def make(dataset=None, **options):
        return DataLoader(dataset or Draws(), batch_size=4, num_workers=WORKERS, **options)
    def rows(loader):
        show(torch.cat(list(loader)))
    def order(loader):
        show(torch.cat(list(loader))[:, 0])
    def seeded(seed):
        return torch.Generator().manual_seed(seed)
"""
RANKS = [{"RANK": str(rank), "WORLD_SIZE": "2"} for rank in (0, 1)]
HABITS = {
    "seeded again": (
        "abab",
        """
        for _ in range(2):
            torch.manual_seed(1)
            loader = make(shuffle=True)
            rows(loader), rows(loader)
        """,
    ),
    "other seeds": ("aba", "for seed in (1, 2, 1): torch.manual_seed(seed), order(make(shuffle=True))"),
    "numpy's seed does not shuffle": (
        "ab",
        "for _ in range(2): np.random.seed(1), order(make(shuffle=True))",
    ),
    "a pinned validation set": (
        "abcb",
        """
        train, valid = make(shuffle=True), make(Draws(np.random.rand))
        for _ in range(2):
            rows(train), np.random.seed(0), rows(valid)
        """,
    ),
    "a state that is put back": (
        "abb",
        """
        torch.manual_seed(1)
        rows(loader := make(shuffle=True))
        state = torch.get_rng_state()
        rows(loader), torch.set_rng_state(state), rows(loader)
        """,
    ),
    "fork_rng": (
        "aab",
        """
        torch.manual_seed(1)
        loader = make(shuffle=True)
        with torch.random.fork_rng():
            rows(loader)
        rows(loader), rows(loader)
        """,
    ),
    "paired by generator=": (
        "aabcc",
        """
        one, two, other = (make(shuffle=True, generator=seeded(seed)) for seed in (3, 3, 4))
        order(one), order(two), order(other), order(one), order(two)
        """,
    ),
    "a generator that is seeded again": (
        "aba",
        """
        loader = make(shuffle=True, generator=(generator := seeded(3)))
        order(loader), order(loader), generator.manual_seed(3), order(loader)
        """,
    ),
    "generator= ignores the global seed": (
        "aa",
        "for seed in (1, 2): torch.manual_seed(seed), order(make(shuffle=True, generator=seeded(3)))",
    ),
    "paired weighted samplers": (
        "aab",
        """
        one, two = (make(sampler=data.WeightedRandomSampler([1] * 12, 12, generator=seeded(3))) for _ in "ab")
        order(one), order(two), order(one)
        """,
    ),
    "a sampler that draws globally": (
        "aba",
        """
        loader = make(sampler=data.SubsetRandomSampler(range(12)))
        torch.manual_seed(1), order(loader), order(loader), torch.manual_seed(1), order(loader)
        """,
    ),
    "set_epoch": (
        "abba",
        """
        loader = make(sampler=(sampler := data.DistributedSampler(Draws(), 1, 0)))
        torch.manual_seed(0)
        for epoch in (0, 1, None, 0):
            epoch is None or sampler.set_epoch(epoch)
            show(torch.cat(list(loader))[:, 0])
        """,
    ),
    "ranks with one seed": ("aa", "torch.manual_seed(1), rows(make(shuffle=True))", *RANKS),
    "ranks with their own": ("ab", "torch.manual_seed(RANK), order(make(shuffle=True))", *RANKS),
}


@pytest.mark.parametrize("habit", HABITS)
def test_loops_are_equal_where_they_are_under_python(habit, tmp_path, torch_run):
    name, ours, shown = check(torch_run, tmp_path, script, START, HABITS[habit])
    on_workers = (torch_run(tmp_path, name, env=env | {"WORKERS": "2"}) for env in HABITS[habit][2:] or [{}])
    assert [each for done in on_workers for each in done.shown] == ours
    assert (shown(seed=1) == ours) == (habit == "set_epoch")


@pytest.mark.parametrize(
    ("seeding", "expected"),
    [("np.random.seed(worker)", "aa"), ("np.random.seed(torch.initial_seed() % 2**32)", "ab")],
)
def test_worker_init_fn_pins_a_loop_if_it_seeds_alike(seeding, expected, tmp_path, torch_run):
    code = f"""
        WORKERS = 2
        loader = make(Draws(np.random.rand), worker_init_fn=lambda worker: {seeding})
        rows(loader), rows(loader)
    """
    check(torch_run, tmp_path, script, START, (expected, code))


def test_the_script_cannot_tell(tmp_path, torch_run):
    code = """
        import copy, pickle
        class Fragile(Data):
            def __getitem__(self, index):
                return 1 // (index - 1)
        loader = DataLoader(list(range(4)), batch_size=2)
        show(type(loader).__module__, [hasattr(loader, name) for name in ("set_epoch", "state_dict")])
        show(b"reprodata.launch" in pickle.dumps(loader), len(iter(loader)))
        for each in (copy.copy(loader), copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
            show(list(each))
        batches = iter(DataLoader(Fragile(3)))
        for _ in range(3):
            try:
                show(next(batches))
            except ZeroDivisionError:
                show("caught")
        class Endless(DataLoader):
            def __init__(self):
                super().__init__(range(3))
                self.batches = super().__iter__()
        show(next(Endless().batches))
    """
    name = script(tmp_path, code)
    assert torch_run(tmp_path, name, strict=True).shown == torch_run(tmp_path, name, bare=True).shown


@pytest.mark.parametrize(
    "loader",
    [
        "DataLoader(data.datapipes.iter.IterableWrapper(range(3)))",
        "type('Own', (DataLoader,), {'_get_iterator': lambda self: data.dataloader._SingleProcessDataLoaderIter(self)})"
        "(range(3))",
    ],
)
def test_what_cannot_be_covered_runs_as_stock_and_says_so(loader, tmp_path, torch_run):
    name = script(tmp_path, f"show(list({loader}))")
    done = torch_run(tmp_path, name)
    assert done.shown == [[[[0], [1], [2]]]] and done.stderr.count("Not covered") == 1
    torch_run(tmp_path, name, strict=True, status=1)


TRAIN = """
    start, workers, ahead = map(int, sys.argv[1:])
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    generator = torch.Generator().manual_seed(1)
    loader = DataLoader(Data(), batch_size=2, shuffle=True, num_workers=workers, generator=generator)
    if start:
        with open(f"{start}.pt", "rb") as file:
            net.load_state_dict(torch.load(file))
    def prefetched():
        batches = iter(loader)
        held = next(batches)
        for batch in batches:
            yield held
            held = batch
        yield held
    step = start
    while step < 12:
        for batch in prefetched() if ahead else loader:
            optimizer.zero_grad()
            (loss := net(batch).square().mean()).backward()
            optimizer.step()
            show(batch, loss)
            if (step := step + 1) % 2:
                torch.save(net.state_dict(), f"{step}.pt")
            else:
                with open(f"{step}.pt", "wb") as file:
                    torch.save(net.state_dict(), file)
"""


def test_torch_save_and_load_carry_the_position(tmp_path, torch_run):
    name = script(tmp_path, TRAIN)
    whole = torch_run(tmp_path, name, 0, 0, 0, strict=True).shown
    for step in (3, 4, 6):
        assert torch_run(tmp_path, name, step, 2, 0, resume=True, strict=True).shown == whole[step:]
    assert torch_run(tmp_path, name, 6, 0, 0).shown[:2] != whole[6:8]


def test_a_script_that_reads_ahead_is_warned(tmp_path, torch_run):
    name = script(tmp_path, TRAIN)
    torch_run(tmp_path, name, 0, 0, 1, strict=True)
    assert "If it reads ahead" in torch_run(tmp_path, name, 6, 0, 1, resume=True).stderr


def test_torchrun_on_two_ranks(tmp_path):
    installed("torch")
    code = """
        torch.distributed.init_process_group("gloo")
        torch.manual_seed(0)
        net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        optimizer = torch.optim.SGD(net.parameters(), 0.01)
        sampler = data.DistributedSampler(Data())
        loader = DataLoader(Data(), 2, sampler=sampler, num_workers=int(sys.argv[1]))
        start = torch.load("last.pt")["epoch"] if sys.argv[2:] else 0
        for epoch in range(start, 2):
            sampler.set_epoch(epoch)
            for step, batch in enumerate(loader):
                net(batch).sum().backward()
                optimizer.step()
                if (epoch, step, torch.distributed.get_rank()) == (1, 0, 0) and not start:
                    torch.save({"epoch": epoch}, "last.pt")
        torch.distributed.destroy_process_group()
    """
    launch = shlex.split(
        "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29517"
    )
    command, env = [*launch, script(tmp_path, code)], {"GLOO_SOCKET_IFNAME": "lo"}
    call(tmp_path, *loopback_only(), *RUN, "--strict", "--record", "a.jsonl", *command, 0, env=env)
    call(tmp_path, *loopback_only(), *RUN, "--resume", "--record", "b.jsonl", *command, 1, "load", env=env)
    a0, a1, b0, b1 = (recorded(tmp_path / f"{run}.rank{rank}.jsonl") for run in "ab" for rank in (0, 1))
    assert (b0, b1) == (a0[3:], a1[3:]) and len(a0) == 4 and a0 != a1


def test_a_paddle_script_keeps_its_data_beside_a_torch_loader(tmp_path, paddle_run):
    installed("torch")
    code = """
        import paddle
        np.random.seed(1), paddle.seed(1)
        if sys.argv[1:]:
            torch.manual_seed(2), list(DataLoader(Data(), shuffle=True))
        show(*paddle.io.DataLoader(range(9), batch_size=9, shuffle=True))
    """
    name = script(tmp_path, code)
    assert paddle_run(tmp_path, name).shown == paddle_run(tmp_path, name, "with torch").shown


def test_the_audit_takes_a_script_and_finds_that_run_cures_it(tmp_path):
    installed("torch")
    code = """
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        net = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(net.parameters(), 0.01)
        for epoch in range(2):
            for batch in DataLoader(Data(), batch_size=2, shuffle=True, num_workers=2):
                net(batch).sum().backward()
                optimizer.step()
        torch.save(net.state_dict(), "model.pt")
    """
    done = call(
        tmp_path, sys.executable, "-m", "reprodata", "audit", "--in-place", script(tmp_path, code), status=1
    )
    assert "workers" in done.stdout and "train.py:" in done.stdout and "run` cures it" in done.stdout
    assert not (tmp_path / "model.pt").exists()
