import itertools
import multiprocessing
import os
import platform
import random
import signal
import subprocess
import sys
import textwrap
import threading
import traceback

import numpy as np
import psutil
import pytest

import reprodata as rd
from tests.data import ENGINES, Noisy, digests, global_state, ids, jitter, stream
from tests.support import run_python


def large(index):
    return np.full(30_000, index + np.random.rand()), index


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_every_start_method_gives_the_same_data_with_lambdas(method):
    run_python(
        """
        import sys, random as module
        from random import random, choice
        from numpy.random import rand
        import numpy as np, scipy.stats, reprodata as rd
        from reprodata.digest import digest
        held, python, frozen = np.random.RandomState(1), module.Random(1), scipy.stats.norm()
        draws = lambda x: np.array([rand(), random(), choice(range(9)), held.rand(), python.random(), frozen.rvs()])
        def run(**options):
            numbers = (number for number in range(4))
            pipeline = rd.interleave([range(5), lambda: rand(5), numbers]).map(draws).batch(2)
            return digest(list(pipeline.reader(1, **options)))
        assert run() == run(workers=1, start_method=sys.argv[1])
        """,
        method,
    )


@pytest.mark.parametrize("backend", ["process", "thread"])
def test_maps_on_a_stream_and_children_of_interleave_run_side_by_side(backend):
    both = multiprocessing.get_context("fork").Barrier(2)

    def meet(value=None):
        both.wait(30)
        return [value]

    assert list(rd.Pipeline(lambda: range(2)).map(meet).reader(1, workers=2, backend=backend)) == [[0], [1]]
    assert list(rd.interleave([meet, meet]).reader(1, workers=2, backend=backend)) == [None, None]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_a_worker_keeps_the_memory_of_one_sample_for_the_next():
    run_python(
        """
        import resource, numpy as np, reprodata as rd
        def faults(index):
            buffers = [np.ones(1 << 20, np.uint8) for _ in range(8)]
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        ((_, second, *_, last),) = rd.Pipeline(range(20)).map(faults).batch(20).reader(1, workers=1)
        assert last - second < 2048, last - second  # the pages of a single sample
        """
    )


def test_prefetch_is_bounded():
    calls = []
    reader = (
        rd.Pipeline(range(1000)).map(calls.append).batch(2).reader(1, workers=2, backend="thread", prefetch=3)
    )
    assert len(list(itertools.islice(reader, 5))) == 5
    assert len(calls) <= (5 + 2 * 3) * 2


@pytest.mark.parametrize("source", [range(500), lambda: range(500)])
def test_kept_batches_are_never_overwritten_and_hold_few_descriptors(source):
    pipeline, before = rd.Pipeline(source).map(large).batch(2), psutil.Process().num_fds()
    kept = [images[1, 5:9] for images, _ in pipeline.reader(1, workers=2)]
    assert digests(kept) == digests(images[1, 5:9] for images, _ in pipeline.reader(1))
    assert psutil.Process().num_fds() - before < 200
    kept[0][:] = 0  # and they are the consumer's to write to


def test_large_batches_arrive_in_a_few_reused_segments():
    reader = rd.Pipeline(range(200)).map(large).batch(2).reader(1, workers=2)
    seen = {(images.flags.owndata, images.ctypes.data) for images, _ in reader}
    assert len(seen) <= 16 and not any(owns for owns, _ in seen)


def test_a_small_dev_shm_is_enough():
    code = """
        import numpy as np, reprodata as rd
        pipeline = rd.Pipeline(range(8)).map(lambda i: np.full(40 << 20, i, "u1")).batch(1)
        assert [batch[0, -1] for batch in pipeline.reader(1, workers=2)] == list(range(8))
    """
    prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"', "-"]
    if sys.platform != "linux" or subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("cannot make a mount namespace")
    assert subprocess.run([*prefix, sys.executable, "-c", textwrap.dedent(code)], timeout=100).returncode == 0


class Staged:
    epoch, size = None, 4

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.epoch, os.getpid()


def test_fresh_workers_see_changes_and_persistent_ones_are_told_the_epoch(leftovers):
    data = Staged()
    fresh = rd.wrap(data, seed=1, workers=1)
    for epoch in (5, 9):
        data.set_epoch(epoch)
        assert {told for told, _ in fresh} == {epoch}
    with rd.wrap(data, seed=1, workers=1, persistent=True) as kept, pytest.warns(match="which changes it"):
        (first,), (second,) = set(kept), set(kept)
        assert (first[0], second[0]) == (0, 1) and first[1] == second[1]
        data.size = 6
        assert len(list(kept)) == 6
    assert not leftovers()


@pytest.mark.parametrize("engine", ENGINES)
def test_break_and_close_leave_nothing_and_run_the_readers_finally(engine, leftovers, tmp_path):
    def endless():
        try:
            yield from itertools.count()
        finally:
            (tmp_path / "closed").touch()

    reader, descriptors = rd.Pipeline(endless).map(large).reader(1, **engine), psutil.Process().num_fds()
    assert len(list(itertools.islice(reader, 3))) == 3
    assert not leftovers() and (tmp_path / "closed").exists()
    assert psutil.Process().num_fds() <= descriptors
    held = iter(reader)
    next(held)
    reader.close()
    assert not leftovers()
    with pytest.raises(rd.UsageError, match="closed"):
        next(held)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_their_parent(how):
    code = """
        import signal, time, reprodata as rd
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for _ in rd.Pipeline(range(99)).map(lambda i: time.sleep(999 * bool(i))).reader(1, workers=2, persistent=True):
            print(flush=True)
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as parent:
        parent.stdout.readline()
        workers = psutil.Process(parent.pid).children()
        for process in [parent, *workers] if how == signal.SIGINT else [parent]:
            process.send_signal(how)
        _, errors = parent.communicate(timeout=60)  # the pipes end only when the workers have, too
    assert len(workers) == 2
    assert errors.count("KeyboardInterrupt") == (how == signal.SIGINT)


def once(marker, action):
    """A stage that does `action` the first time that it meets sample 7."""

    def stage(sample):
        if sample[0] == 7 and not marker.exists():
            marker.touch()
            sample += 1
            action()
        return sample

    return stage


@pytest.mark.parametrize("where", ["indexed", "map on a stream", "stream"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_silent_worker_is_replaced_and_the_data_is_unchanged(where, how, tmp_path, leftovers):
    stage = once(tmp_path / "done", lambda: os.kill(os.getpid(), how))
    pipeline = {
        "indexed": rd.Pipeline(Noisy()).map(stage),
        "map on a stream": rd.Pipeline(stream()).map(stage),
        "stream": rd.Pipeline(lambda: map(stage, stream()())),
    }[where].batch(2)
    with pytest.warns(rd.ReproducibilityWarning, match="SIGKILL" if how == signal.SIGKILL else "silent"):
        survived = digests(pipeline.reader(1, workers=2, timeout=None if how == signal.SIGKILL else 1))
    assert survived == digests(pipeline.reader(1))
    assert not leftovers()


def test_a_silent_thread_is_replaced(tmp_path):
    release = threading.Event()
    pipeline = rd.Pipeline(stream()).map(once(tmp_path / "done", release.wait)).batch(2)
    with pytest.warns(rd.ReproducibilityWarning, match="silent"):
        survived = digests(pipeline.reader(1, workers=2, backend="thread", timeout=1))
    release.set()
    assert survived == digests(pipeline.reader(1))


def test_a_task_that_keeps_killing_workers_names_its_samples(leftovers):
    pipeline = rd.Pipeline(Noisy()).shuffle().map(lambda row: os._exit(3) if row[0] == 7 else row).batch(2)
    order, seen = ids(rd.Pipeline(Noisy()).shuffle().reader(1)), []
    step = order.index(7) // 2
    with pytest.warns(rd.ReproducibilityWarning), pytest.raises(rd.WorkerError, match="status 3") as caught:
        seen.extend(pipeline.reader(1, workers=2))
    assert str(order[2 * step : 2 * step + 2]) in str(caught.value) and len(seen) == step
    assert not leftovers()


def test_a_workers_traceback_and_an_unpicklable_result_are_reported():
    def failing_line(_):
        return 1 / 0

    with pytest.raises(rd.SampleError) as caught:
        list(rd.Pipeline([1]).map(failing_line).reader(1, workers=1))
    assert "return 1 / 0" in "".join(traceback.format_exception(caught.value))
    with pytest.raises(rd.UsageError, match='backend="thread"'):
        list(rd.Pipeline([1]).map(lambda _: threading.Lock()).reader(1, workers=1))


@pytest.mark.parametrize("source", [Noisy(), stream()])
def test_reseed_gives_each_sample_an_integer_and_moves_no_other_stream(source):
    process_wide = []

    def reseed(value):
        process_wide[:] = [value]
        np.random.seed(value), random.seed(value)

    pipeline = rd.Pipeline(source).map(jitter).map(lambda row: (row, process_wide[:]))
    before = global_state()
    inline = list(pipeline.reader(1, reseed=[reseed]))
    assert global_state() == before
    assert len({value for _, (value,) in inline}) == 20
    assert digests(row for row, _ in inline) == digests(row for row, _ in pipeline.reader(1))
    assert digests(pipeline.reader(1, reseed=[reseed], workers=2)) == digests(inline)
    with pytest.warns(rd.ReproducibilityWarning, match="processes are used"):
        assert digests(pipeline.reader(1, reseed=[reseed], workers=2, backend="thread")) == digests(inline)


def test_albumentations_and_opencv_give_the_same_bytes_on_any_workers():
    run_python(
        """
        import albumentations as A, cv2, numpy as np, reprodata as rd
        from reprodata.digest import digest
        image = np.random.RandomState(0).randint(0, 255, (32, 32, 3), "u1")
        def run(epoch=0, **options):
            augment = A.Compose([A.RandomCrop(16, 16), A.OneOf([A.HorizontalFlip(), A.Rotate()]), A.GaussNoise(p=1)])
            pipeline = rd.Pipeline([image] * 8).map(lambda x: (cv2.randu(np.zeros(2), 0, 1), augment(image=x)["image"]))
            return [digest(each) for each in pipeline.reader(1, **{"reseed": [cv2.setRNGSeed], **options}).epoch(epoch)]
        assert run() == run(workers=1) == run(workers=3)
        assert len({*run(), *run(1)}) == 16
        assert run(adopt=False) != run(adopt=False) and run(reseed=[]) == run(reseed=[], workers=3) != run()
        """,
        env={**os.environ, "NO_ALBUMENTATIONS_UPDATE": "1"},
    )
