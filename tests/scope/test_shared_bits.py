"""Generators that share one bit generator, and threads that draw while it first follows scopes."""

import gc
import threading
import types

import numpy as np
import pytest

import reprodata as rd
from reprodata.scope import locks
from tests.support import run_python


def test_every_held_generator_on_one_bit_generator_follows_the_reader():
    first = np.random.default_rng(0)
    held = types.SimpleNamespace(first=first, second=np.random.Generator(first.bit_generator))
    pipeline = rd.Pipeline(range(4)).map(lambda _: held.second.random())
    assert list(pipeline.reader(seed=0)) == list(pipeline.reader(seed=0)) != list(pipeline.reader(seed=1))


def test_a_generator_that_the_reader_cannot_reach_goes_on_with_the_shared_stream():
    held = np.random.default_rng(1)
    sibling = np.random.Generator(held.bit_generator)
    list(rd.wrap(lambda: [held.random()], seed=1))
    assert [sibling.random(), held.random()] == np.random.default_rng(1).random(2).tolist()


def test_a_random_state_made_later_from_followed_bits_keeps_its_cached_normal_to_itself():
    first = np.random.default_rng(1)
    list(rd.wrap(lambda: [first.random()], seed=1))
    later, untouched = np.random.RandomState(first.bit_generator), np.random.RandomState(np.random.PCG64(1))
    assert later.randn() == untouched.randn()
    pipeline = rd.Pipeline(range(3)).map(lambda _: later.randn())
    assert list(pipeline.reader(seed=0)) == list(pipeline.reader(seed=0))
    assert later.randn() == untouched.randn()


def test_frozen_generators_are_found_and_the_freeze_is_left_as_it_was():
    run_python("""
        import gc
        import numpy as np
        import reprodata as rd

        def main():
            held = np.random.default_rng(1)
            sibling = np.random.Generator(held.bit_generator)
            frozen = [sibling.__class__]
            gc.freeze()
            young = []
            list(rd.wrap(lambda: [held.random()], seed=1))
            collectable = set(map(id, gc.get_objects()))
            assert id(young) in collectable and id(frozen) not in collectable
            assert [sibling.random(), held.random()] == np.random.default_rng(1).random(2).tolist()

        main()
    """)


def test_a_generator_that_shares_nothing_needs_no_search(monkeypatch):
    list(rd.wrap(range(1), seed=1))
    monkeypatch.setattr(gc, "get_referrers", lambda *_: pytest.fail("searched the heap"))
    held = np.random.default_rng(1)
    assert list(rd.wrap(lambda: [held.random()], seed=1)) != [held.random()]


def test_a_draw_that_waits_for_the_old_lock_gets_the_programs_numbers(monkeypatch):
    list(rd.wrap(range(1), seed=1))
    held, drawn, waited_for = np.random.RandomState(1), [], threading.Event()
    old = held._bit_generator.lock
    when_freed = locks._when_freed
    monkeypatch.setattr(locks, "_when_freed", lambda method: (when_freed(method), waited_for.set())[0])

    def read():
        drawn.append(list(rd.wrap(lambda: [held.rand()], seed=1)))

    late, reader = threading.Thread(target=lambda: drawn.append(held.rand())), threading.Thread(target=read)
    old.acquire()
    try:
        late.start()
        while not any(map(locks._is_exit_method, gc.get_referrers(old))):
            assert late.is_alive()
        reader.start()
        assert waited_for.wait(30)
    finally:
        old.release()
        late.join(), reader.join()
    read()
    first, second = np.random.RandomState(1).rand(2)
    assert first in drawn
    drawn.remove(first)
    assert drawn[0] == drawn[1] and held.rand() == second
