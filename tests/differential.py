"""Random pipelines over awkward rows and awkward ways to draw, each read in several ways that must agree.

The ways differ in their workers, ranks and resumes, in the loop's timing, and in what else refers to the rows.

Everything follows from a case's number. tests/execution/test_differential.py runs a few, and benchmarks/differential.py
as many as you like.
"""

import collections
import contextlib
import dataclasses
import decimal
import functools
import itertools
import json
import logging
import os
import random
import tempfile
import threading
import time
import warnings
from random import getrandbits
from random import random as uniform

import numpy as np
import pandas as pd
from numpy.random import rand
from PIL import Image

import reprodata as rd
from reprodata.pipeline.copying import members

SHARED = np.random.default_rng(0)
Pair = collections.namedtuple("Pair", "x tag")


@dataclasses.dataclass
class Record:
    x: np.ndarray
    notes: list


class Slotted:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


class Holder:
    """One generator under two names, and twins."""

    def __init__(self):
        self.alias, self.python = SHARED, random.Random(1)
        self.image, self.mask = np.random.RandomState(2), np.random.RandomState(2)

    def __call__(self):
        return (
            self.alias.random()
            + SHARED.random()
            + self.python.random()
            + self.image.rand() * self.mask.rand()
        )


def on_a_thread():
    drawn = []
    thread = threading.Thread(target=lambda: drawn.append(rand()))
    thread.start()
    thread.join()
    return drawn[0]


DRAWS = [
    lambda: np.random.randn(),
    lambda: rand(700)[-1],
    lambda: uniform() + getrandbits(5),
    lambda: random.gauss(0, 1),
    lambda: np.random.default_rng().random(),
    lambda: random.Random().random(),
    lambda: rd.current_rng().random(),
    lambda: float(decimal.Decimal(uniform()) / 3),
    lambda: 0.5,
    Holder(),
    on_a_thread,
]


def object_array(x):
    cells = np.empty(2, object)
    cells[:] = x, np.zeros(1)
    return cells


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


# Each makes a row of an array.
ROWS = [
    lambda x: x,
    lambda x: (x, 3, "text"),
    lambda x: (x, x),
    lambda x: {"x": x, "meta": {"ids": [1, 2]}},
    lambda x: collections.OrderedDict(x=x),
    lambda x: Pair(x, b"tag"),
    lambda x: Record(x, [x[0]]),
    Slotted,
    object_array,
    lambda x: (x, Image.fromarray(x.astype("uint8"))),
    lambda x: [x, np.float32(1), np.array(2), np.array(["a", "bc"]), np.zeros(2, "i2,f4")],
    lambda x: (x, np.ma.masked_less(x, 1), np.zeros((0, 3)), np.array(["2020"], "M8[D]")),
]
LAYOUTS = [
    lambda x: x,
    np.asfortranarray,
    lambda x: x[::-1],
    lambda x: x.astype(">f4"),
    lambda x: x.astype(">f8")[:, ::-1],
    read_only,
    lambda x: np.broadcast_to(x[:1], x.shape),
]


def array_in(row):
    """The array that the row was made of."""
    while not isinstance(row, np.ndarray) or row.dtype == object:
        row = row["x"] if isinstance(row, dict) else row.x if hasattr(row, "x") else row[0]
    return row


def write(draw, row):
    x = array_in(row)
    if x.flags.writeable:
        x += draw()
    return row


def remake(make, layout, draw, row):
    return make(layout(array_in(row) + draw()))


def fail_at_times(row):
    np.log(np.array(float(uniform() < 0.8)))  # raises only under the caller's np.errstate
    return row


class Reusing:
    """Fills one buffer for every row."""

    def __init__(self, size, shape, make, draw):
        self.size, self.buffer, self.make, self.draw = size, np.zeros(shape), make, draw

    def row(self, index):
        self.buffer[:] = np.arange(self.buffer.shape[1]) + index + self.draw()
        return self.make(self.buffer)

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return self.row(index)

    def rows(self):
        return map(self.row, range(self.size))


class Computed(Reusing):
    def row(self, index):
        return self.make(np.zeros(self.buffer.shape) + index + self.draw())


class Seeking(Reusing):
    """Reads its rows from a file that it opened once."""

    def __init__(self, stored, make, draw, files):
        super().__init__(len(stored), stored.shape[1:], make, draw)
        with open(
            path := os.path.join(files.enter_context(tempfile.TemporaryDirectory()), "rows"), "wb"
        ) as file:
            stored.tofile(file)
        self.file = files.enter_context(open(path, "rb", buffering=0))  # noqa: SIM115

    def row(self, index):
        self.file.seek(index * self.buffer.nbytes)
        # This lets another worker seek in between.
        os.sched_yield()
        self.file.readinto(self.buffer)
        return self.make(self.buffer + self.draw())


def make_source(pick, make, shape, files):
    size, draw = pick.choice([0, 1, 7, 12, 23]), pick.choice(DRAWS)
    stored = np.arange(size * np.prod(shape), dtype=float).reshape(size, *shape)
    return pick.choice(
        [
            lambda: [make(x) for x in stored],
            lambda: [make(stored[index // 3]) for index in range(size)] * 2,
            lambda: list(map(make, list(stored[:3]) * (size // 3))),
            lambda: Seeking(stored, make, draw, files),
            lambda: pick.choice([stored, np.asfortranarray(stored), stored.astype(">f4"), read_only(stored)]),
            lambda: rd.zip([stored, np.arange(size)]),
            lambda: pd.DataFrame({"x": list(stored), "n": range(size)}),
            lambda: Computed(size, shape, make, draw),
            lambda: rd.blocks(
                range(4),
                lambda part: map(make, stored[part::4]),
                counts=[len(stored[part::4]) for part in range(4)],
            ).shuffle(window=2),
            lambda: Reusing(size, shape, make, draw),
            lambda: Reusing(size, shape, make, draw).rows,
        ]
    )()


def make_pipeline(number, files):
    """The pipeline of this case, and whether its code may be shared by threads. `files` closes what it opens."""
    pick = random.Random(number)
    make, shape = pick.choice(ROWS), pick.choice([(2, 3), (2, 3), (3, 3000)])
    sources = [make_source(pick, make, shape, files) for _ in range(pick.choice([1, 1, 2]))]
    thread_safe = not any(type(each) in (Reusing, Seeking) for each in sources)
    data = (
        pick.choice([rd.chain, rd.interleave, rd.mix])(sources)
        if len(sources) > 1
        else rd.Pipeline(sources[0])
    )
    if len(sources) > 1 or pick.random() < 0.3:
        data = data.map(functools.partial(remake, make, pick.choice(LAYOUTS), pick.choice(DRAWS)))
    for _ in range(pick.randrange(4)):
        data = pick.choice(
            [
                lambda data: data.map(functools.partial(write, pick.choice(DRAWS))),
                lambda data: data.map(
                    functools.partial(remake, make, pick.choice(LAYOUTS), pick.choice(DRAWS))
                ),
                lambda data: data.map(fail_at_times, on_error="skip"),
                lambda data: data.filter(lambda _: uniform() < 0.8),
                lambda data: data.flat_map(lambda row: [row] * np.random.randint(3)),
                lambda data: data.shuffle(None if data.root.indexed else 5),
                lambda data: data.repeat(2),
                lambda data: data.take(9),
                lambda data: data.lanes(2, run=3) if data.root.indexed else data,
            ]
        )(data)
    size = pick.choice([1, 3, 4])
    return pick.choice(
        [
            data,
            data.batch(size),
            data.batch(size, drop_last=True).map(lambda batch: (batch, batch, rand(2, 2).T)),
            data.batch(size, collate=lambda rows: [array_in(row).T for row in rows]),
        ]
    ), thread_safe


def look(value, arrays):
    """All that a consumer can tell of a value. Its arrays are added to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        flags = value.flags.c_contiguous, value.flags.writeable, value.flags.aligned
        cells = [look(each, arrays) for each in value.flat] if value.dtype == object else value.tobytes()
        return type(value), value.dtype.descr, value.shape, flags, cells
    if isinstance(value, dict):
        return type(value), [(key, look(each, arrays)) for key, each in value.items()]
    if isinstance(value, tuple | list):
        return type(value), [look(each, arrays) for each in value]
    if isinstance(value, Record | Slotted):
        return type(value), look(value.x, arrays), look(getattr(value, "notes", None), arrays)
    return type(value), value.tobytes() if isinstance(value, Image.Image) else value


def observe(batches):
    """What each batch looks like, once all have arrived. No two arrays may share memory."""
    arrays = []
    seen = [look(batch, arrays) for batch in list(batches)]
    spans = sorted((each.ctypes.data, each.nbytes) for each in arrays if each.size)
    assert all(start + size <= after for (start, size), (after, _) in itertools.pairwise(spans)), (
        "arrays overlap"
    )
    return seen


def outside_references(pipeline):
    """An index, as a program might keep, with many references to everything that the stored rows hold."""
    rows = [each for node in pipeline.root.walk() if type(code := node.user_code()) is list for each in code]
    for each in rows:
        rows += members(each)
    return rows * 50


def unevenly(batches, pick):
    """A loop that is slow at some steps, so that workers get ahead, and that draws in between."""
    for batch in batches:
        time.sleep(pick.choice([0, 0, 0, 0.004]))
        rand(), uniform()
        yield batch


def compare(number, *, start_methods=("fork",)):
    """Check one case. Returns how many batches it has."""
    pick, files = random.Random(-number), contextlib.ExitStack()
    pipeline, thread_safe = make_pipeline(number, files)

    def anywhere():
        backend = pick.choice(["process", "thread"] if thread_safe else ["process"])
        options = {
            "workers": pick.randint(1, 3),
            "prefetch": pick.randint(1, 3),
            "persistent": pick.random() < 0.3,
        }
        return {"backend": backend, "start_method": pick.choice(start_methods), **options}

    logging.disable()
    try:
        with (
            files,
            warnings.catch_warnings(),
            np.errstate(divide="raise"),
            decimal.localcontext(decimal.Context(5)),
        ):
            warnings.simplefilter("error", rd.ReproducibilityWarning)
            warnings.filterwarnings(
                "ignore", ".*(lanes|a whole shard file)"
            )  # they say that more is read than need be
            reference = pipeline.reader(number)
            first, second = observe(reference), observe(reference)
            files.callback(outside_references(pipeline).clear)
            assert observe(unevenly(reference.epoch(0), pick)) == first, "epoch 0 has changed"

            with pipeline.reader(number, **(options := anywhere())) as reader:
                assert [observe(reader), observe(unevenly(reader, pick))] == [first, second], options

            with pipeline.reader(number, **(options := anywhere())) as reader:
                done = observe(itertools.islice(reader, pick.randint(0, len(first))))
                state = json.loads(json.dumps(reader.state_dict()))
            world, shares = pick.randint(1, 3), []
            for rank in range(world):
                how = anywhere() if rank == world - 1 else {}
                with pipeline.reader(number, shard=rd.Shard(rank, world, "keep"), **how) as reader:
                    reader.load_state_dict(state)
                    shares.append(observe(reader))
            rest = [batch for step in itertools.zip_longest(*shares) for batch in step if batch is not None]
            if "fail_at_times" in repr(
                pipeline
            ):  # a rank whose batch was skipped is a step ahead of the others
                rest.sort(key=first[len(done) :].index)
                first[len(done) :] = sorted(first[len(done) :], key=first[len(done) :].index)
            assert done + rest == first, (options, how, state)
    except BaseException as error:
        raise AssertionError(f"case {number}: {pipeline!r}") from error
    finally:
        logging.disable(logging.NOTSET)
    return len(first)
