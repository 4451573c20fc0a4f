import contextlib
import itertools
import os
import threading
import traceback

import numpy as np
import pytest

import reprodata as rd
from tests.data import digests, global_state, ids, stream
from tests.support import framework, run_python

paddle = framework("paddle")
from reprodata.paddle import DataLoader, buffered, multiprocess_reader, xmap_readers  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|Please NOTE)")
MODES = pytest.mark.parametrize("process", [False, True])


def samples():
    return ((row,) for row in stream(8)())


def batches():
    return ([np.stack([row for (row,) in batch])] for batch in paddle.batch(samples, 2)())


SETTERS = [
    lambda loader, *place: loader.set_sample_generator(samples, 2, True, *place),
    lambda loader, *place: loader.set_sample_list_generator(paddle.batch(samples, 2), *place),
    lambda loader, *place: loader.set_batch_generator(batches, *place),
]
EXPECTED = [digests(batch for (batch,) in rd.wrap(batches, seed=1).epoch(epoch)) for epoch in (0, 1)]


def make(**options):
    return DataLoader.from_generator(capacity=4, **{"seed": 1, **options})


def arrays(loader):
    return [batch[0].numpy() for batch in loader]


def test_a_broken_loop_steals_no_draws_from_the_next(leftovers):
    def first_batches(create, runs):
        """Each loader's thread is let go on just when the next one has been seeded: the race, forced."""
        seen, gates, loaders = set(), [], []
        for run in range(runs):
            resume, drawn = threading.Event(), threading.Event()

            def reader(resume=resume, drawn=drawn):
                yield [np.random.random(4)]
                if gates:
                    resume.wait(30)
                yield [np.random.random(4)]
                drawn.set()

            np.random.seed(2020)
            for earlier, stolen in gates:
                earlier.set(), stolen.wait(30)
            if create is make:
                np.random.random(run)  # our thread has been stopped, so steal the draws in its place
            else:
                gates[:] = [(resume, drawn)]
            loaders.append(create().set_batch_generator(reader))
            for batch in loaders[-1]:
                seen.add(batch[0].numpy().tobytes())
                break
        resume.set()
        return seen, loaders

    assert len(first_batches(make, 20)[0]) == 1
    assert not leftovers()
    seen, loaders = first_batches(
        lambda: paddle.base.reader.DataLoader.from_generator(capacity=4, use_double_buffer=False), 2
    )
    for loader in loaders:
        loader._wait_thread_ends()
    assert len(seen) == 2


@MODES
@pytest.mark.parametrize("setter", SETTERS)
def test_every_setter_gives_the_same_advancing_epochs(setter, process):
    before, loader = global_state(), setter(make(use_multiprocess=process))
    assert [digests(arrays(loader())), digests(arrays(loader))] == EXPECTED
    assert EXPECTED[0] != EXPECTED[1] != digests(arrays(setter(make(seed=2))))
    assert global_state() == before


@contextlib.contextmanager
def static():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()):
            yield paddle.static.data("x", [-1, 3], "float64")
    finally:
        paddle.disable_static()


@MODES
@pytest.mark.parametrize("setter", SETTERS)
def test_static_mode_gives_the_same_data(setter, process):
    with static() as x:
        loader = setter(make(feed_list=[x], use_multiprocess=process), paddle.CPUPlace())
        doubled, executor = x * 2, paddle.static.Executor(paddle.CPUPlace())
        assert [
            digests(executor.run(feed=feed, fetch_list=[doubled])[0] / 2 for feed in loader) for _ in range(2)
        ] == EXPECTED


def test_a_loader_that_is_not_iterable_gives_the_same_data_and_its_error():
    run_python(
        """
        import pytest, reprodata as rd
        from tests.frameworks.paddle.test_generator_loader import EXPECTED, SETTERS, batches, digests, make
        from tests.frameworks.paddle.test_generator_loader import paddle, static
        def epoch(seen):
            loader.start()
            try:
                while True: seen.append(executor.run(fetch_list=[doubled])[0] / 2)
            except paddle.base.core.EOFException:
                loader.reset()
            return digests(seen)
        def failing():
            yield from batches()
            raise OSError("disk")
        for setter in [*SETTERS, None]:
            with static() as x:
                loader = make(feed_list=[x], iterable=False)
                doubled, executor = x * 2, paddle.static.Executor(paddle.CPUPlace())
                executor.run(paddle.static.default_startup_program())
                if setter:
                    setter(loader)
                    loader.start(); executor.run(fetch_list=[doubled]); loader.set_epoch(0)
                    assert [epoch([]), epoch([])] == EXPECTED
                else:
                    loader.set_batch_generator(failing)
                    with pytest.raises(rd.SampleError, match="disk"): epoch(seen := [])
                    assert len(seen) == 4
        """,
        env={**os.environ, "FLAGS_enable_pir_api": "0"},
    )


def endless():
    while True:
        yield [np.random.random(4)]


@MODES
def test_leaving_the_loop_stops_the_thread_and_the_child(process, leftovers):
    loader = make(use_multiprocess=process).set_batch_generator(endless)
    for _ in range(3):
        for _ in loader:
            assert len(leftovers()) == 1 + process
            break
        assert not leftovers()


def test_the_process_exits_cleanly_with_readers_running():
    run_python("""
        import numpy as np
        from reprodata.paddle import DataLoader
        def reader():
            while True: yield [np.random.random(4)]
        loops = [
            iter(DataLoader.from_generator(capacity=10**5, seed=1, use_multiprocess=each).set_batch_generator(reader))
            for each in (True, False)
        ]
        assert len({next(loop)[0].numpy().tobytes() for loop in loops}) == 1
    """)


@MODES
def test_an_error_arrives_whole_after_all_earlier_batches(process):
    def reader():
        yield from batches()
        raise OSError("disk on fire")

    seen = []
    with pytest.raises(rd.SampleError, match="OSError: disk on fire") as caught:
        seen.extend(make(use_multiprocess=process).set_batch_generator(reader))
    assert len(seen) == 4
    assert "Replay it with set_epoch(0)" in str(caught.value)
    assert 'raise OSError("disk on fire")' in "".join(traceback.format_exception(caught.value))
    with pytest.raises(rd.UsageError, match="For dicts"):
        list(make(use_multiprocess=process).set_batch_generator(lambda: [{"x": 1}]))


@MODES
def test_a_reused_buffer_corrupts_no_batch(process):
    def reader():
        buffer = np.zeros(1)
        for buffer[0] in range(6):
            yield (buffer,)

    assert [row[0] for batch in paddle.batch(reader, 2)() for (row,) in batch] == [1, 1, 3, 3, 5, 5]
    assert ids(arrays(make(use_multiprocess=process).set_sample_generator(reader, 2))) == list(range(6))
    stock = paddle.batch(paddle.reader.shuffle(reader, 4), 2)
    assert sorted(ids(arrays(make(use_multiprocess=process).set_sample_list_generator(stock)))) == list(
        range(6)
    )


@pytest.mark.parametrize("between", [lambda reader: reader, lambda reader: paddle.reader.buffered(reader, 3)])
def test_stock_decorators_work_under_the_loader_and_under_wrap(between):
    reader = paddle.batch(between(paddle.reader.shuffle(samples, 500)), 4)
    assert digests(reader()) != digests(reader())
    wrapped = [np.array(batch)[:, 0] for batch in rd.wrap(reader, seed=1)]
    assert sorted(ids(wrapped)) == list(range(8)) != ids(wrapped)
    for process in (False, True):
        assert digests(arrays(make(use_multiprocess=process).set_sample_list_generator(reader))) == digests(
            wrapped
        )


def test_the_state_counts_what_was_received_and_survives_paddle_save(tmp_path):
    loader = SETTERS[0](make())
    arrays(itertools.islice(loader, 1))
    paddle.save({"data": loader.state_dict()}, str(tmp_path / "checkpoint"))
    loader = SETTERS[0](make(use_multiprocess=True))
    loader.load_state_dict(paddle.load(str(tmp_path / "checkpoint"))["data"])
    assert [digests(arrays(loader)), digests(arrays(loader))] == [EXPECTED[0][1:], EXPECTED[1]]


def test_a_reader_needs_no_seed_and_anything_else_does():
    reader = rd.wrap(samples, seed=1)
    reader.set_epoch(1)
    assert digests(arrays(make(seed=None).set_sample_generator(reader, 2))) == EXPECTED[1]
    with pytest.raises(rd.UsageError, match="seed must be"):
        make(seed=None).set_batch_generator(batches)
    with pytest.raises(rd.UsageError, match="Leave out seed"):
        make(seed=2).set_batch_generator(reader)


def test_paddles_generator_warns_on_the_thread_and_repeats_in_a_process():
    def reader():
        for _ in range(2):
            yield [paddle.rand([2]).numpy()]

    with pytest.warns(rd.ReproducibilityWarning, match="use_multiprocess"):
        list(make().set_batch_generator(reader))
    first, again = (make(use_multiprocess=True).set_batch_generator(reader) for _ in range(2))
    seen = digests(arrays(first))
    paddle.seed(9)
    assert seen == digests(arrays(again)) and len({*seen, *digests(arrays(first))}) == 4


def noisy(sample):
    return sample + np.random.rand()


DECORATORS = [
    lambda reader, **seed: buffered(reader, 3, **seed),
    lambda reader, **seed: xmap_readers(noisy, reader, 3, 8, **seed),
    lambda reader, **seed: multiprocess_reader([reader, reader], **seed),
]


@pytest.mark.parametrize("decorate", DECORATORS)
def test_decorators_are_ordered_and_repeatable(decorate, leftovers):
    def unseeded(seed):
        np.random.seed(seed)
        return decorate(stream())

    ways = (
        lambda seed: decorate(stream(), seed=seed),
        lambda seed: rd.wrap(decorate(stream()), seed=seed),
        unseeded,
    )
    for way in ways:
        reader = way(1)
        first, second = list(reader()), list(reader())
        assert digests(first) == digests(way(1)()) != digests(way(2)())
        assert len({*digests(first), *digests(second)}) == 2 * len(first)
        assert ids(first) == sorted(ids(first))
    assert not leftovers()


@pytest.mark.parametrize("decorate", DECORATORS)
def test_decorators_raise_and_do_not_hang(decorate, leftovers):
    with pytest.raises(rd.SampleError, match="ZeroDivisionError"):
        list(decorate(lambda: (1 / number for number in (1, 0)))())
    assert not leftovers()
