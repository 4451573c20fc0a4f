"""The search for held generators finds each one, at the path that keys its stream, and names little else."""

import collections
import dataclasses
import functools
import gc
import os
import random
import sys
import types

import numpy as np
import pytest

import reprodata as rd
from reprodata.scope import reach
from reprodata.scope.reach import bulk, walk
from tests.support import run_python

KINDS = np.random.Generator | np.random.RandomState | random.Random


@dataclasses.dataclass
class Record:
    value: object


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


class Listing(list):
    """Lists what it does not store."""

    def __init__(self, value):
        self.get = lambda: value

    def __iter__(self):
        yield self.get()


class Unhashable(type):
    __hash__ = None


WRAPPERS = [
    lambda value: [0, value],
    lambda value: (value, "a"),
    lambda value: {"key": value},
    lambda value: {(1, 2): 0, 2.5: value},
    lambda value: collections.deque([value]),
    lambda value: collections.OrderedDict(key=value),
    lambda value: lambda: value,
    lambda value: functools.partial(print, value),
    lambda value: type("Shared", (), {"value": value, "__slots__": ()})(),
    lambda value: Unhashable("Odd", (), {"value": value})(),
    lambda value: (item for item in [0] if value),
    lambda value: types.MethodType(print, Record(value)),
    Record,
    Slotted,
    Listing,
]


def paths(root):
    return [".".join(path) for path, _ in reach.search(root, KINDS)]


def records(count):
    return [{"file": "a.jpg", "box": [number, 2]} for number in range(count)]


def graph(seed):
    """Objects that hold each other in every way, with long containers and cycles, and the generators among them."""
    choose = random.Random(seed)
    generators = [random.Random(0), np.random.default_rng(0), np.random.RandomState(0)]
    things, lists = [*generators, 0, "a", records(3)], []
    for _ in range(40):
        if choose.random() < 0.3:
            lists.append(choose.choice([[0] * 300, records(300), [0] * 5]))
            things.append(lists[-1])
        else:
            things.append(choose.choice(WRAPPERS)(choose.choice(things)))
    for items in lists * 2:
        items[choose.randrange(choose.choice([5, len(items)]))] = choose.choice(things)
    return types.SimpleNamespace(**{f"a{n}": choose.choice(things[6:]) for n in range(4)})


def found_by(reached):
    return [(path, id(thing)) for path, thing in reached if isinstance(thing, KINDS)]


def test_skipping_data_changes_no_path_and_hides_no_generator(monkeypatch):
    beyond = 0
    for seed in range(60):
        root = graph(seed)
        found = found_by(reach.search(root, KINDS))
        near = found_by(reach.reachable(root, lambda thing: isinstance(thing, KINDS)))
        assert found[: len(near)] == near == found_by(reach.search(root, KINDS, expected=()))
        assert found_by(reach.search(root, KINDS, expected=dict(found))) == found
        with monkeypatch.context() as patch:
            patch.setattr(walk, "LONG", 10**9)
            every = found_by(reach.reachable(root, lambda thing: isinstance(thing, KINDS)))
        assert sorted(key for _, key in found) == sorted(key for _, key in every)
        beyond += len(found) - len(near)
    assert beyond > 5


def test_the_path_is_the_shortest_and_first_that_avoids_a_long_container_of_data():
    rng = random.Random(0)
    assert paths(types.SimpleNamespace(a=[[rng]], c=[rng], b={"k": rng})) == ["b.[k]"]
    assert paths([0, 0, rng, *[0] * 7, rng]) == ["[10]"]
    assert paths(types.SimpleNamespace(a=[0] * 7 + [rng] + [0] * 300, b=[[rng]])) == ["a.[7]"]
    assert paths(types.SimpleNamespace(a=[0] * 8 + [rng] + [0] * 300, b=[[rng]])) == ["b.[0].[0]"]
    assert paths(types.SimpleNamespace(a=[0] * 9000 + [{"rng": rng}])) == ["a.[9000].[rng]"]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_generator_is_found_behind_anything_deep_in_the_data(wrap):
    data = records(5000)
    data[4321]["box"].append(wrap(rng := np.random.default_rng(0)))
    gc.collect(0)
    assert [thing for _, thing in reach.search({"group": data}, KINDS)] == [rng]


def test_a_module_of_the_program_is_walked_even_if_python_has_one_of_that_name(tmp_path):
    (tmp_path / "wave.py").write_text(
        "import random\nRNG = random.Random()\ndef noise(_): return RNG.random()"
    )
    code = """
        import wave, reprodata as rd
        pipeline = rd.Pipeline(range(3)).map(wave.noise)
        assert list(pipeline.reader(seed=0)) == list(pipeline.reader(seed=0)) != list(pipeline.reader(seed=1))
    """
    run_python(code, cwd=tmp_path)


def test_a_generator_or_its_method_late_in_a_long_list_follows_the_reader():
    rng = random.Random(0)
    held = [None] * 999 + [np.random.default_rng(0).random, rng.random]
    pipeline = rd.Pipeline(range(3)).map(lambda _: (held[-2](), held[-1](), rng.random()))
    assert list(pipeline.reader(seed=0)) == list(pipeline.reader(seed=0, workers=2))
    assert list(pipeline.reader(seed=0)) != list(pipeline.reader(seed=1))


def chain(length):
    return functools.reduce(lambda inner, _: [inner], range(length), random.Random(0))


def with_shared_parts(count):
    data, names = [], [[n] for n in range(count)]
    data += [Record([data, names]) for _ in range(count)]
    return data


def steps_taken(root, monkeypatch, expected=None):
    """How many objects the search lists in bulk, and how many it opens one by one."""
    listed, opened = [], []
    referents, members_of = gc.get_referents, walk.members_of
    with monkeypatch.context() as patch:
        patch.setattr(
            bulk.gc, "get_referents", lambda *things: listed.append(len(things)) or referents(*things)
        )
        patch.setattr(walk, "members_of", lambda *args: opened.append(1) or members_of(*args))
        reach.search(root, KINDS, expected)
    return sum(listed), len(opened)


@pytest.mark.parametrize("make", [records, chain, with_shared_parts])
def test_the_work_grows_no_faster_than_the_data(make, monkeypatch):
    assert sum(steps_taken(make(4000), monkeypatch)) < 15 * sum(steps_taken(make(400), monkeypatch))


def test_records_are_not_opened_one_by_one(monkeypatch):
    grouped = {group: {inner: records(20) for inner in range(20)} for group in range(20)}
    root = types.SimpleNamespace(
        grouped=grouped, flat=list(map(Record, records(999))), rng=[random.Random(0)]
    )
    assert steps_taken(root, monkeypatch)[1] < 20


def test_a_worker_finds_what_was_added_in_it_and_leaves_the_records_unread(monkeypatch):
    parts = [types.SimpleNamespace(records=records(20_000), rng=None) for _ in range(2)]
    assert paths(root := Record(parts)) == []
    assert sum(steps_taken(root, monkeypatch, expected=())) < 200
    parts[1].rng = random.Random(0)
    assert [path for path, _ in reach.search(root, KINDS, expected=())] == [("value", "[1]", "rng")]


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_worker_does_not_search_the_records_again(monkeypatch):
    searches, stock, data = [], walk._search, records(2000)
    monkeypatch.setattr(
        walk, "_search", lambda *args, thorough: searches.append(thorough) or stock(*args, thorough=thorough)
    )
    os.register_at_fork(after_in_child=searches.clear)
    pipeline = rd.Pipeline([0]).map(lambda _: (len(data), list(searches)))
    ((_, in_worker),) = pipeline.reader(seed=0, workers=1, start_method="fork")
    assert any(searches) and in_worker and not any(in_worker)
