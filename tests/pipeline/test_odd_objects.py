"""Datasets, samplers and functions whose `__getattr__` answers for names that they do not have."""

import pytest

import reprodata as rd
from tests.support import framework


def look_up(_, name):
    raise KeyError(name)


@pytest.fixture(
    params=[look_up, lambda *_: None, lambda self, _: type(self)()], ids=["raises", "none", "grows"]
)
def odd(request):
    return lambda **methods: type("Odd", (), {"__getattr__": request.param, **methods})()


def test_they_work_as_sources_and_as_stages(odd):
    dataset = odd(__len__=lambda _: 4, __getitem__=lambda _, index: index)
    stream = odd(__iter__=lambda _: iter(range(4)))
    for source in (dataset, stream):
        pipeline = rd.Pipeline(source).map(odd(__call__=lambda _, n: -n)).batch(2, collate=list)
        for workers in (0, 2):
            assert list(pipeline.reader(seed=0, workers=workers)) == [[0, -1], [-2, -3]]


def test_they_work_as_a_batch_sampler(odd):
    framework("paddle")
    from reprodata.paddle import DataLoader

    sampler = odd(__len__=lambda _: 2, __iter__=lambda _: iter([[3, 1], [0, 2]]))
    loader = DataLoader(range(4), batch_sampler=sampler, seed=0)
    assert [batch.tolist() for batch in loader] == [[3, 1], [0, 2]]
    assert loader.state_dict()["epoch"] == 1


def test_a_dataset_may_hold_objects_that_refuse_to_be_looked_into():
    def refuse(_):
        raise RuntimeError("not bound yet")

    held = [
        type("Proxy", (), {"__dict__": property(refuse)})(),
        type("Lazy", (list,), {"__iter__": refuse})(),
    ]
    dataset = type("Data", (), {"__len__": lambda _: 3, "__getitem__": lambda _, index: index})()
    dataset.held = held
    assert list(rd.wrap(dataset, seed=0)) == [0, 1, 2]
