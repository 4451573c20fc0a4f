"""A worker behaves as the caller would, and what comes back does not show where it was made."""

import contextvars
import decimal
import multiprocessing
import textwrap
import threading
import warnings

import numpy as np
import pytest

import reprodata as rd
from tests.support import run_python

ENGINES = [{"workers": 1, "backend": "thread"}, {"workers": 1, "start_method": "fork"}]
MODE = contextvars.ContextVar("mode", default="unset")


def settings(_):
    return np.geterr()["divide"], str(decimal.Decimal(1) / 3), str(np.array([1 / 3])), MODE.get()


@pytest.mark.parametrize("engine", [*ENGINES, {"workers": 1, "start_method": "spawn"}])
def test_the_callers_settings_hold_in_each_epoch_of_a_kept_worker(engine):
    def read(digits):
        MODE.set(digits)
        with (
            np.errstate(divide="raise"),
            np.printoptions(digits),
            decimal.localcontext(decimal.Context(digits)),
        ):
            return list(reader)

    with rd.Pipeline([0]).map(settings).reader(0, persistent=True, **engine) as reader:
        assert contextvars.copy_context().run(read, 2) == [("raise", "0.33", "[0.33]", 2)]
        assert contextvars.copy_context().run(read, 3) == [("raise", "0.333", "[0.333]", 3)]


@pytest.mark.parametrize("engine", ENGINES)
def test_local_classes_come_back_as_themselves(engine):
    class Row:
        def __init__(self, value):
            self.value = value

    class Corrupt(Exception):
        def __init__(self, path, *, lock):
            super().__init__(f"{path} is corrupt")
            self.path, self.lock = path, lock

    def decode(row):
        assert type(row) is Row
        if row.value:
            raise Corrupt("a.jpg", lock=threading.Lock())
        return row

    rows, method = [], Row.__init__
    with pytest.raises(rd.SampleError) as caught:
        rows.extend(rd.Pipeline(iter([Row(0), Row(1)])).map(decode).reader(0, **engine))
    assert [type(row) for row in rows] == [Row] and Row.__init__ is method
    cause = caught.value.__cause__
    assert (type(cause), str(cause), cause.path) == (Corrupt, "a.jpg is corrupt", "a.jpg")


def test_a_class_that_only_the_worker_has_still_travels():
    (row,) = rd.Pipeline([3]).map(lambda n: type("Made", (), {"size": n})()).reader(0, workers=1)
    assert (type(row).__name__, row.size) == ("Made", 3)


LIBRARY = """
    import argparse, os, random
    import numpy as np
    RNG, SIZE, CONFIG = np.random.default_rng(0), 1, argparse.Namespace(scale=1)
    opened, handle = False, None

    def jitter(rng=RNG):
        global opened, handle
        if not opened:
            opened, handle = True, open(__file__)
        return rng.random(), RNG.random(), SIZE, CONFIG.scale, bool(handle.name), os.environ.get("STAGE")

    class Data:
        python, offset = random.Random(1), 0
        def __init__(self):
            self.rng, self.same = RNG, Data.python
        def __len__(self):
            return 2
        def __getitem__(self, index):
            return self.rng.random(), self.same.random(), self.python.random(), self.offset, jitter()
"""
SCRIPT = """
    import dataclasses, os, sys, warnings
    import library, reprodata as rd
    SCALE = 1

    @dataclasses.dataclass
    class Sample:
        row: tuple
        threshold = 0.5
        def scale(self):
            return SCALE

    class Corrupt(Exception):
        pass

    def check(sample):
        assert isinstance(sample, Sample)
        if sample.row is None:
            raise Corrupt
        return sample

    def wary(_):
        warnings.warn("odd", FutureWarning)

    if __name__ == "__main__":
        warnings.simplefilter("error")
        options = {"workers": 1, "start_method": sys.argv[1]}
        assert list(rd.Pipeline([0]).map(wary, on_error="skip").reader(0, **options)) == []

        library.SIZE, library.CONFIG.scale, library.Data.offset, os.environ["STAGE"] = 2, 3, 4, "late"
        data = rd.Pipeline(library.Data()).map(Sample)
        expected = list(data.reader(0))
        Sample.threshold = 0.9
        assert list(data.reader(0, **options)) == expected
        SCALE = 10
        assert (expected[0].scale(), Sample.threshold) == (10, 0.9)
        try:
            list(rd.Pipeline(iter([Sample(1), Sample(None)])).map(check).reader(0, **options))
        except rd.SampleError as error:
            print(type(error.__cause__) is Corrupt)
        library.handle.close()
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_script_and_its_modules_are_the_same_under_every_start_method(method, tmp_path):
    (tmp_path / "library.py").write_text(textwrap.dedent(LIBRARY))
    (tmp_path / "train.py").write_text(
        textwrap.dedent(SCRIPT.replace('("error")', '("error", FutureWarning)'))
    )
    launch = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, 'train.py', sys.argv[1]]))"
    done = run_python(launch, method, cwd=tmp_path)
    assert done.stdout == "True\n" and "ReproducibilityWarning" not in done.stderr


LATE = None


def draw_late(_):
    return LATE and LATE.random()


class Locked:
    def __init__(self):
        self.lock, self.rng = threading.Lock(), np.random.default_rng(0)

    def random(self):
        return self.rng.random()


def test_a_generator_that_a_spawned_worker_lacks_warns(monkeypatch):
    monkeypatch.setitem(globals(), "LATE", Locked())
    with pytest.warns(rd.ReproducibilityWarning) as said:
        list(rd.Pipeline([0]).map(draw_late).reader(0, workers=1, start_method="spawn"))
    generator, variable = (str(each.message) for each in said)
    assert "generator rng" in generator and "LATE was set after its module was imported" in variable


SETTINGS = """
    import dataclasses, sqlite3, threading
    import numpy as np

    @dataclasses.dataclass
    class Config:
        crop: int = 1

    class Kind:
        pass

    FLIP, MEAN, NAMES, RNG, CONFIG, UNSET = False, None, [], None, Config(), object()
    OPTIONS = {"lock": threading.Lock(), "blur": False}
    OAK, ELM = Kind(), Kind()
    CODES, WEIGHTS = {OAK: 0}, {ELM: 0.5}
    _database, FAVOURITE = None, OAK

    class Data:
        _strength = 0
        def __len__(self):
            return 2
        def __getitem__(self, index, option=UNSET):
            global _database
            _database = _database or sqlite3.connect(":memory:")
            return (
                *(FLIP, MEAN.tolist(), len(NAMES), RNG.random(), CONFIG.crop, OPTIONS["blur"], self._strength),
                *(CODES[OAK], WEIGHTS[ELM], ELM.height, option is UNSET),
                *(FAVOURITE is ELM, FAVOURITE is OAK),
            )
"""


def test_what_a_program_sets_in_its_modules_reaches_a_spawned_worker(tmp_path):
    (tmp_path / "data.py").write_text(textwrap.dedent(SETTINGS))
    script = """
        import warnings
        import data, numpy as np, reprodata as rd
        warnings.simplefilter("error", rd.ReproducibilityWarning)
        data.FLIP, data.MEAN, data.NAMES, data.RNG = True, np.ones(2), ["name"] * 999, np.random.default_rng(1)
        data.CONFIG.crop, data.OPTIONS["blur"], data.Data._strength = 2, True, 3
        data.CODES[data.OAK], data.ELM.height, data.FAVOURITE = 7, 30, data.ELM
        expected = list(rd.wrap(data.Data(), seed=0))
        assert list(rd.wrap(data.Data(), seed=0, workers=1, start_method="spawn")) == expected
    """
    run_python(script, cwd=tmp_path)


NAMED_LIKE_DECIMALS = contextvars.ContextVar("current_context", default="unset")


def test_a_context_variable_travels_whatever_its_name():
    def read():
        NAMED_LIKE_DECIMALS.set("set")
        return list(rd.Pipeline([0]).map(lambda _: NAMED_LIKE_DECIMALS.get()).reader(0, **ENGINES[0]))

    assert contextvars.copy_context().run(read) == ["set"]


def test_a_workers_warning_is_the_consumers_and_comes_once():
    from concurrent.futures import ThreadPoolExecutor

    def pooled(_):
        both = threading.Barrier(2)
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(lambda _: (both.wait(20), np.random.rand()), range(2)))

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", rd.ReproducibilityWarning)
        list(rd.Pipeline(range(4)).map(pooled).reader(0, workers=2))
    assert sum("thread pool" in str(each.message) for each in said) == 1


@pytest.mark.parametrize("engine", [{}, *ENGINES])
@pytest.mark.parametrize("size", [3, 30_000])
def test_arrays_arrive_separate_writable_and_in_c_order(engine, size):
    def awkward(_):
        array = np.ones((2, size), ">f4")
        return array, array, array.T, array[:, ::2], np.frombuffer(array.tobytes(), ">f4")

    for first, *others in rd.Pipeline(range(5)).map(awkward).reader(0, **engine):
        first += 1
        for array in others:
            assert (
                array.flags.c_contiguous
                and array.flags.writeable
                and array.dtype == ">f4"
                and (array == 1).all()
            )


def test_a_forked_helper_and_the_loop_each_keep_their_own_batch():
    context = multiprocessing.get_context("fork")
    go, seen = context.Event(), context.SimpleQueue()

    def helper(kept, dropped):
        go.wait(60)
        seen.put((kept[0, 0], dropped[0, 0]))
        kept[:] = -2

    batches = iter(
        rd.Pipeline(range(60)).map(lambda n: np.full(10_000, float(n))).batch(2).reader(0, workers=1)
    )
    kept = next(batches)
    process = context.Process(target=helper, args=(kept, next(batches)))
    process.start()
    kept[0, 0] = -1
    assert [batch[0, 0] for batch in batches] == list(range(4, 60, 2))
    go.set()
    assert seen.get() == (0, 2)
    process.join()
    assert (kept[0, 0], kept[1, 0]) == (-1, 1)
