"""A Paddle script says by its seeding which loops are equal. `reprodata run` agrees with `python`."""

import json
import textwrap

import pytest

from tests.frameworks.paddle.scripts import script
from tests.launch.habits import check, pattern

START = """
    import copy, pickle
    from paddle.io import DataLoader, DistributedBatchSampler
    WORKERS, N = int(os.environ.get("WORKERS", 0)), int(os.environ.get("N", 0))
    RANK = int(os.environ.get("PADDLE_TRAINER_ID", 0))

    class Draws(paddle.io.Dataset):
        def __init__(self, draw=lambda: np.random.rand()):
            self.draw = draw
        def __len__(self):
            return 12
        def __getitem__(self, index):
            return np.array([index, float(self.draw())])

    class Holds(Draws):
        def __init__(self, rng, name="rng"):
            self.name = name
            setattr(self, name, rng)
        def draw(self):
            return getattr(self, self.name).random()

    class Picks:
        def __init__(self, rng=np.random):
            self.rng = rng
        def __len__(self):
            return 1
        def __iter__(self):
            yield self.rng.permutation(12).tolist()

    class Flow(paddle.io.IterableDataset):
        def __iter__(self):
            return iter(np.random.permutation(12)[:, None])

    def seed_all(seed):
        random.seed(seed), np.random.seed(seed), paddle.seed(seed)
    def make(data=None, **options):
        options = options if "batch_sampler" in options else {"batch_size": 4, **options}
        return DataLoader(Draws() if data is None else data, **{"num_workers": WORKERS, **options})
    def rows(loader):
        return [row for batch in loader for row in batch.tolist()]
    def loop(loader):
        show(rows(loader))
    def order(loader):
        show([row[0] for row in rows(loader)])
    def noise(loader):
        show([row[1] for row in rows(loader)])
    def stream():
        return ((np.array([index, np.random.rand(), random.random()]),) for index in range(8))
"""


def runs(count=2):
    return [{"N": str(n)} for n in range(count)]


def ranks(*numbers, size=4):
    return [{"PADDLE_TRAINER_ID": str(n), "PADDLE_TRAINERS_NUM": str(size)} for n in numbers]


HABITS = {
    "training twice from one seed": (
        "abcdabcdef",
        """
        for epochs in (2, 3):
            seed_all(3)
            train, valid = make(shuffle=True), make()
            for _ in range(epochs):
                loop(train), loop(valid)
        """,
    ),
    "a pinned validation set, with the state put back": (
        "abcbdb",
        """
        seed_all(3)
        train, valid = make(shuffle=True), make()
        for _ in range(3):
            loop(train)
            state = np.random.get_state()
            np.random.seed(0)
            loop(valid)
            np.random.set_state(state)
        """,
    ),
    "every spelling of numpy's seed": (
        "aaaaaabb",
        """
        from numpy.random import seed as alias
        loader = make(shuffle=True)
        for seeding in (
            lambda: np.random.seed(5), lambda: alias(seed=np.int64(5)), lambda: np.random.mtrand._rand.seed(5),
            lambda: np.random.seed(np.array([5])), lambda: np.random.set_state(np.random.RandomState(5).get_state()),
            lambda: np.random.set_bit_generator(np.random.RandomState(5)._bit_generator),
            lambda: np.random.seed([5, 6]), lambda: np.random.seed(np.array([5, 6], "uint32")),
        ):
            seeding()
            loop(loader)
        """,
    ),
    "every spelling of Python's seed": (
        "aaabbc",
        """
        from random import seed as alias
        loader = make(Draws(random.random))
        for seeding in (
            lambda: random.seed(5), lambda: alias(a=-5), lambda: random.setstate(random.Random(5).getstate()),
            lambda: random.seed("text"), lambda: random.seed(b"text"), random.seed,
        ):
            seeding()
            loop(loader)
        """,
    ),
    "Paddle's seed and state": (
        "abacb",
        """
        loader = make(Draws(lambda: paddle.rand([1]).item()))
        paddle.seed(1), loop(loader)
        state = paddle.get_rng_state()
        loop(loader)
        paddle.seed(1), loop(loader)
        paddle.seed(2), loop(loader)
        paddle.set_rng_state(state), loop(loader)
        """,
    ),
    "two states with loops between them": (
        "abab",
        """
        np.random.seed(1)
        loader, states = make(), []
        for _ in range(2):
            states.append(np.random.get_state()), loop(loader)
        for state in states:
            np.random.set_state(state), loop(loader)
        """,
    ),
    "a state that went through a file": (
        "abb",
        """
        np.random.seed(1)
        loop(loader := make())
        state = pickle.dumps(np.random.get_state())
        loop(loader), np.random.set_state(pickle.loads(state)), loop(loader)
        """,
    ),
    "a state put back with no seed at all": (
        "aab",
        """
        images, masks, state = make(shuffle=True), make(shuffle=True), np.random.get_state()
        loop(images), np.random.set_state(state), loop(masks), loop(masks)
        """,
    ),
    "another generator's seed leaves numpy going": (
        "abcd",
        """
        seed_all(3)
        loader = make(Draws(random.random), shuffle=True)
        for _ in range(2):
            random.seed(0), paddle.seed(0)
            seen = rows(loader)
            show([row[0] for row in seen]), show(sorted(seen))
        """,
    ),
    "a seed for each epoch makes a restart exact": (
        "abcc",
        """
        kept = make(shuffle=True)
        for epoch in range(2 * N, 3):
            before = make(shuffle=True)
            seed_all(100 + epoch)
            show(rows(kept), rows(before), rows(make(shuffle=True)))
        """,
        *runs(),
    ),
    "a sweep that seeds after it has made the loader": (
        "ab",
        "loader = make(shuffle=True); np.random.seed(N); order(loader)",
        *runs(),
    ),
    "a sweep over the weights alone": (
        "aa",
        "np.random.seed(7); paddle.seed(N); loop(make(shuffle=True))",
        *runs(),
    ),
    "held generators with one seed, under any name": (
        "aabccdde",
        """
        for seed, name in ((3, "a"), (3, "b"), (4, "a")):
            loop(make(Holds(np.random.RandomState(seed), name)))
        for kind in (np.random.default_rng, random.Random):
            loop(make(Holds(kind(3)))), loop(loader := make(Holds(kind(3), "other")))
        loop(loader)
        """,
    ),
    "a held generator that is seeded again, shared or copied": (
        "abacd",
        """
        data = Holds(np.random.RandomState(3))
        twin = copy.deepcopy(data)
        loop(make(data)), loop(make(data)), loop(make(twin))
        data.rng.seed(9), loop(make(data))
        np.random.seed(3), loop(make(data))
        """,
    ),
    "a held generator whose state is put back": (
        "abb",
        """
        loop(loader := make(data := Holds(np.random.default_rng(3))))
        state = data.rng.bit_generator.state
        loop(loader)
        data.rng.bit_generator.state = state
        loop(loader)
        """,
    ),
    "unseeded held generators": ("ab", "[loop(make(Holds(np.random.default_rng()))) for _ in range(2)]"),
    "samplers with one seed": (
        "aab",
        "[order(make(batch_sampler=Picks(np.random.RandomState(seed)))) for seed in (3, 3, 4)]",
    ),
    "a constant set_epoch pins the order and not the draws": (
        "abac",
        """
        seed_all(0)
        loader = make(batch_sampler=DistributedBatchSampler(Draws(), 4, shuffle=True))
        for _ in range(2):
            loader.batch_sampler.set_epoch(21)
            seen = rows(loader)
            show([row[0] for row in seen]), show(seen)
        """,
    ),
    "a sampler that nobody tells its epoch": (
        "aa",
        """
        class Told(Picks):
            epoch = 0
            def set_epoch(self, epoch):
                self.epoch = epoch
            def __iter__(self):
                yield np.random.RandomState(self.epoch).permutation(12).tolist()
        loader = make(batch_sampler=Told())
        order(loader), order(loader)
        """,
    ),
    "reader decorators, made anew or kept": (
        "abaab",
        """
        def build():
            return paddle.batch(paddle.reader.shuffle(paddle.reader.buffered(lambda: iter(range(9)), 2), 9), 3)
        random.seed(4)
        show(*(reader := build())()), show(*reader())
        random.seed(4), show(*build()())
        random.seed(4), show(*reader()), show(*reader())
        """,
    ),
    "a drawing reader beneath a concurrent one": (
        "aab",
        """
        for seed in (1, 1, 2):
            seed_all(seed)
            show(*paddle.batch(paddle.reader.buffered(stream, 2), 4)())
        """,
    ),
    "from_generator": (
        "aab",
        """
        paddle.base.reader.DygraphGeneratorLoader._reset = lambda self: None  # it may deadlock
        for seed in (1, 1, 2):
            seed_all(seed)
            loader = paddle.base.reader.DataLoader.from_generator(capacity=2, return_list=True)
            show(*loader.set_sample_list_generator(paddle.batch(stream, 4)))
        """,
    ),
    "tensor-parallel ranks": (
        "aab",
        """
        seed_all(7 + RANK // 2), paddle.seed(1000 + RANK)
        loop(make(batch_sampler=DistributedBatchSampler(Draws(), 2, 2, RANK // 2, shuffle=True)))
        """,
        *ranks(0, 1, 2),
    ),
    "ranks that shuffle a stream alike": (
        "aa",
        "np.random.seed(7); paddle.seed(RANK); order(make(Flow(), num_workers=0))",
        *ranks(0, 1),
    ),
    "ranks with seeds of their own": (
        "abcd",
        "seed_all(7 + RANK); order(make(Flow(), num_workers=0)); order(make(batch_sampler=Picks()))",
        *ranks(0, 1),
    ),
}


@pytest.mark.parametrize("habit", HABITS)
def test_loops_are_equal_where_they_are_under_python(habit, tmp_path, paddle_run):
    name, ours, shown = check(paddle_run, tmp_path, script, START, HABITS[habit])
    processes = HABITS[habit][2:] or [{}]
    on_workers = [paddle_run(tmp_path, name, env=env | {"WORKERS": "2"}).shown for env in processes]
    assert [each for process in on_workers for each in process] == ours
    assert (shown(seed=1) == ours) == (habit == "a sampler that nobody tells its epoch")


# Forks of one interpreter share its entropy, so `python` cannot be the control of these.
APART = {
    "ranks that nobody seeded": (
        "abcade",
        """
        show(np.random.rand(), random.random())
        paddle.seed(7)
        order(make(batch_sampler=Picks()))
        show(np.random.rand())
        """,
        *ranks(0, 1),
    ),
    "an unseeded generator in each rank's sampler": (
        "ab",
        "order(make(batch_sampler=Picks(np.random.default_rng())))",
        *ranks(0, 1),
    ),
    "data-parallel ranks with one seed": (
        "ab",
        "seed_all(7); noise(make(batch_sampler=DistributedBatchSampler(Draws(), 2)))",
        *ranks(0, 1),
    ),
    "ranks under mpirun": (
        "ab",
        "order(make(shuffle=True))",
        *({"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": "2"} for rank in "01"),
    ),
}


@pytest.mark.parametrize("habit", APART)
def test_ranks_start_alike_and_then_draw_apart(habit, tmp_path, paddle_run):
    check(paddle_run, tmp_path, script, START, APART[habit], bare=False)


WORKER_INIT = {
    "a constant": ("aaa", "np.random.seed(123 + worker)"),
    "the worker's seed": ("abc", "np.random.seed(paddle.io.get_worker_info().seed % 2**32)"),
    "numpy's own state": ("abc", "np.random.seed(int(np.random.get_state()[1][1]))"),
    "another generator": ("abc", "random.seed(1)"),
    "a value that changes once": ("abb", "np.random.seed(min(epoch, 1))"),
}


@pytest.mark.parametrize("seeding", WORKER_INIT)
def test_worker_init_fn_pins_a_loop_if_it_seeds_alike(seeding, tmp_path, paddle_run):
    expected, call = WORKER_INIT[seeding]
    code = f"""
        loader = make(num_workers=WORKERS or 1, worker_init_fn=lambda worker: {call})
        for epoch in range(3):
            loop(loader)
    """
    name, ours, _ = check(paddle_run, tmp_path, script, START, (expected, code))
    assert paddle_run(tmp_path, name, env={"WORKERS": "3"}).shown == ours


def test_a_loop_takes_the_seeds_that_iter_finds(tmp_path, paddle_run):
    code = """
        def started(loader):
            seed_all(5)
            return iter(loader)
        for batches in zip(*[started(make(shuffle=True, num_workers=1, batch_size=12)) for _ in range(2)]):
            show(batches[0]), show(batches[1])
    """
    check(paddle_run, tmp_path, script, START, ("aa", code), bare=False)


def test_other_draws_change_nothing(tmp_path, paddle_run):
    code = """
        seed_all(1)
        loader = make(shuffle=True)
        for _ in range(2):
            np.random.rand(N), loop(loader)
    """
    name, *_ = check(paddle_run, tmp_path, script, START, ("abab", code, *runs()), bare=False)
    assert pattern([paddle_run(tmp_path, name, env=env, bare=True).shown for env in runs()]) == "ab"


def test_no_set_epoch_is_called(tmp_path, paddle_run):
    code = """
        class Skipping(Picks):
            def __init__(self, skip):
                self.skip = skip
            def set_epoch(self, epoch, skip=0):
                self.skip = skip
            def __iter__(self):
                yield list(range(self.skip, 12))
        class Staged(Draws):
            def set_epoch(self, epoch):
                raise AssertionError
        built, told = make(batch_sampler=Skipping(9)), make(batch_sampler=Skipping(0))
        told.batch_sampler.set_epoch(0, skip=9)
        order(built), order(told)
        rows(make(Staged(), num_workers=1, persistent_workers=True))
    """
    _, ours, _ = check(paddle_run, tmp_path, script, START, ("aa", code), bare=False)
    assert ours[0] == [[9, 10, 11]]


def test_a_repeated_order_gets_a_closing_line_and_no_warning(tmp_path, paddle_run):
    code = """
        loader = paddle.io.DataLoader(Data(), shuffle=True)
        for epoch in range(3):
            np.random.seed(epoch * int(sys.argv[1]))
            list(loader)
    """
    name = script(tmp_path, code)
    line = 1 + (tmp_path / name).read_text().splitlines().index(
        "    np.random.seed(epoch * int(sys.argv[1]))"
    )
    said = paddle_run(tmp_path, name, 0, strict=True).stderr
    assert "repeated its order in 2 loops" in said and f"train.py:{line}." in said and "Warning" not in said
    assert "repeated" not in paddle_run(tmp_path, name, 1, strict=True).stderr


# Each trains 4 epochs of 3 steps, and saves after every step and every epoch.
RESUMED = {
    "one seeding": ("seed_all(1)", ""),
    "a seeding for each epoch": ("seed_all(1)", "seed_all(100 + epoch)"),
    "one seed for all epochs": ("", "seed_all(5)"),
    "a rank's own seed": ("seed_all(1 + RANK)", ""),
}


@pytest.mark.parametrize("loads_first", [True, False])
@pytest.mark.parametrize("habit", RESUMED)
def test_the_counts_come_back_with_a_position(habit, loads_first, tmp_path, paddle_run):
    set_up, each_epoch = RESUMED[habit]
    code = f"""
        start = sys.argv[1]
        load = lambda: paddle.load(start)["step"] if start != "0" else 0
        step = load() if {loads_first} else None
        {set_up}
        rng, shared = np.random.RandomState(RANK), Holds(random.Random(2))
        train, valid = make(Draws(lambda: rng.rand() + np.random.rand() + random.random()), shuffle=True), make()
        step = load() if step is None else step
        for epoch in range(step // 3, 4):
            {each_epoch}
            for batch in train:
                step += 1
                show(step, batch)
                if step % 3 and RANK == 0:
                    paddle.save({{"step": step}}, str(step))
            state = np.random.get_state()
            np.random.seed(0)
            show(step, rows(valid), rows(make(shared)))
            np.random.set_state(state)
            if RANK == 0:
                paddle.save({{"step": step}}, str(step))
    """
    name = script(tmp_path, textwrap.dedent(START) + textwrap.dedent(code))
    for env in ranks(0, 1, size=2) if "RANK" in set_up else [{}]:
        unbroken = paddle_run(tmp_path, name, 0, env=env).shown
        for step in (6, 7) if env else (4, 6, 9):
            resumed = paddle_run(tmp_path, name, step, resume=True, env=env | {"WORKERS": "1"}).shown
            assert resumed == [line for line in unbroken if line[0] > step]
    assert "seedings" in json.loads((tmp_path / ".6.reprodata.json").read_text())
