"""Workers do not move one another's place in a file, and say so when they run out of descriptors."""

import contextlib
import logging
import multiprocessing
import os
import pathlib
import sys
import tempfile

import numpy as np
import pytest

import reprodata as rd
from reprodata.execution.processes import child
from tests.support import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these look into /proc")
SIZE = 20_000  # of a record, which is more than Python buffers
RECORDS = b"".join(bytes([number]) * SIZE for number in range(4))


class Records:
    """Both workers seek before either reads."""

    def __init__(self, file):
        self.file, self.both = file, multiprocessing.get_context("fork").Barrier(2)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        descriptor = self.file if isinstance(self.file, int) else self.file.fileno()
        os.lseek(descriptor, index * SIZE, os.SEEK_SET)
        if multiprocessing.current_process().name.startswith("reprodata-worker") and index < 2:
            self.both.wait(30)
        return os.read(descriptor, 1)[0]


def read(file):
    pipeline = rd.Pipeline(Records(file)).batch(1)
    return [int(batch[0]) for batch in pipeline.reader(0, workers=2, start_method="fork")]


@contextlib.contextmanager
def opened(how, path):
    path.write_bytes(RECORDS)
    if how == "temporary":
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(RECORDS)
            yield file
        return
    with path.open(how if how.endswith("b") else "rb") as file:
        if how == "deleted":
            path.unlink()
        yield file.fileno() if how == "descriptor" else file


@pytest.mark.parametrize("how", ["rb", "r+b", "a+b", "temporary", "deleted", "descriptor"])
def test_each_forked_worker_has_its_own_offset(how, tmp_path):
    with opened(how, tmp_path / "records") as file:
        descriptor = file if how == "descriptor" else file.fileno()
        os.lseek(descriptor, 5, os.SEEK_SET)
        assert read(file) == [0, 1, 2, 3] and os.lseek(descriptor, 0, os.SEEK_CUR) == 5


def test_a_shared_offset_would_give_other_records(tmp_path, monkeypatch):
    monkeypatch.setattr(child, "separate_offsets", lambda *_: None)
    with opened("rb", tmp_path / "records") as file:
        assert read(file) != [0, 1, 2, 3]


@pytest.mark.parametrize("mode", ["w", "w+", "a+"])
def test_workers_do_not_overwrite_one_another_in_a_log(mode, tmp_path):
    logger = logging.Logger("samples")
    logger.addHandler(handler := logging.FileHandler(tmp_path / "log", mode))
    with contextlib.closing(handler):
        list(rd.Pipeline(range(8)).map(logger.warning).batch(1).reader(0, workers=2, start_method="fork"))
    assert set((tmp_path / "log").read_text().split()) == set("01234567")


class Lines:
    """Finds each line by its offset in bytes."""

    def __init__(self, file, starts):
        self.file, self.starts = file, starts

    def __len__(self):
        return len(self.starts)

    def __getitem__(self, index):
        self.file.seek(self.starts[index])
        return self.file.readline()


def test_a_spawned_worker_opens_the_datasets_files_again(tmp_path):
    (path := tmp_path / "lines").write_bytes("été\nhiver\n".encode())
    with path.open(encoding="utf-8") as text, path.open("rb") as binary:
        both = rd.zip([Lines(text, [6, 0]), Lines(binary, [6, 6])])
        assert list(both.reader(0, workers=1, start_method="spawn")) == [
            ("hiver\n", b"hiver\n"),
            ("été\n", b"hiver\n"),
        ]
    path.write_bytes(b"a\r\nb\r\n")
    with path.open(newline="") as text, pytest.raises(rd.UsageError, match="Open it as bytes"):
        list(rd.wrap(Lines(text, [3]), seed=0, workers=1, start_method="spawn"))


def test_running_out_of_descriptors_says_so_wherever_it_happens():
    script = """
        import gc, os, resource, warnings
        import numpy as np, reprodata as rd
        warnings.simplefilter("ignore")
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]

        def allow(spare):
            resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + spare, most))

        def fail(pipeline):
            try:
                list(pipeline.reader(seed=0, workers=2))
            except rd.WorkerError as error:
                print(error)

        def exhaust(value):
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, most))
            return value

        large = rd.Pipeline(range(200)).map(lambda n: np.zeros(10_000))
        list(large.take(1).reader(seed=0, workers=1))
        fail(large.batch(1).map(exhaust).map(np.copy))
        for spare in (40, 41, 2):
            gc.collect()
            allow(spare)
            fail(large.batch(1))
    """
    said = run_python(script).stdout.splitlines()
    assert len(said) == 4 and all("ran out of open files" in each and "ulimit -n" in each for each in said)


def test_batches_lie_in_memory_on_a_python_without_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    (batch,) = rd.Pipeline(np.ones((2, 10_000))).batch(2).reader(0, workers=1, start_method="fork")
    lines = pathlib.Path("/proc/self/maps").read_text().splitlines()
    (line,) = (each for each in lines if int(each.partition("-")[0], 16) == batch.ctypes.data)
    assert "memfd:reprodata" in line and batch.all()
