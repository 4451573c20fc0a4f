"""Tests that need a Ray cluster. test_ray.py runs them where nothing but loopback can be reached.

They share the cluster and run in this order, since the last ones take it apart.
"""

import itertools
import os
import pathlib
import signal
import sys
import threading
import time
import types

import numpy as np
import psutil
import pytest

import reprodata as rd
from tests import differential
from tests.data import Noisy, digests, global_state, jitter, stream
from tests.loopback_ray import cluster
from tests.shards.files import write_jsonl
from tests.support import run_python

NOISY = rd.Pipeline(Noisy(80)).shuffle().map(jitter)


@pytest.fixture(scope="module", autouse=True)
def nodes():
    with cluster(head_cpus=2, other_cpus=2) as started:
        yield started


@pytest.fixture
def ray(nodes):
    return sys.modules["ray"]


def on_ray(pipeline, workers=1, **options):
    return pipeline.reader(seed=1, workers=workers, backend="ray", **options)


def where(_):
    return sys.modules["ray"].get_runtime_context().get_node_id(), os.getpid()


class Augment:
    def __init__(self):
        self.rng = np.random.default_rng()

    def __call__(self, sample):
        return self.rng.random((100, 100)) + sample


class Unreadable(Exception):
    pass


def once(marker, action):
    """A stage that does `action` at sample 40, in the first worker that gets there."""

    def stage(sample):
        if sample[0] == 40 and not marker.exists():
            marker.touch()
            action()
        return sample

    return stage


def test_the_bytes_are_those_of_the_other_back_ends_and_each_lane_has_one_actor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the parts have relative paths
    write_jsonl(pathlib.Path("parts"), [12] * 6)
    images = rd.blocks("parts/*", rd.read_jsonl).shuffle(window=2).lanes(3, run=4).map(Augment()).batch(4)
    before = global_state()
    with on_ray(images.map(lambda batch: (batch, where(batch))), 3, persistent=True) as reader:
        batches, places = zip(*reader, *reader, strict=True)
        rows = [batch[0] for batch, _ in reader]  # a view alone has to keep its memory from being used again
    assert global_state() == before
    assert "memfd:reprodata" in pathlib.Path("/proc/self/maps").read_text()  # from an actor on our node
    for workers in (0, 3):
        other = images.reader(seed=1, workers=workers)
        assert digests(batches) == digests([*other, *other])
        assert digests(rows) == digests(batch[0] for batch in other)
    assert len(set(digests(batches))) == 36
    assert all(batch.flags.writeable for batch in batches)
    assert places == places[:3] * 12 and len(set(places)) == 3 and len({node for node, _ in places}) == 2
    assert (
        psutil.wait_procs([psutil.Process(pid) for _, pid in places[:3] if psutil.pid_exists(pid)], 30)[1]
        == []
    )


@pytest.mark.parametrize(("case", "node"), [(1004, "other"), (1010, "node:__internal_head__")])
def test_awkward_rows_and_draws_come_back_as_from_the_caller(monkeypatch, case, node):
    def reader(pipeline, *arguments, stock=rd.Pipeline.reader, **options):
        if options.get("workers"):
            options |= {
                "backend": "ray",
                "start_method": None,
                "ray_options": {"num_cpus": 0, "resources": {node: 0.01}},
            }
        return stock(pipeline, *arguments, **options)

    monkeypatch.setattr(rd.Pipeline, "reader", reader)
    assert differential.compare(case)


def test_an_actor_is_placed_and_set_up_by_rays_options(nodes):
    (other,) = nodes.worker_nodes
    probe = rd.Pipeline([0]).map(lambda _: (where(0)[0], os.environ["GREETING"]))
    labels, environment = {"ray.io/node-id": other.node_id}, {"env_vars": {"GREETING": "hello"}}
    for room in ({"memory": 10**6}, {"num_cpus": 0}):
        options = {"label_selector": labels, "runtime_env": environment, **room}
        assert list(on_ray(probe, ray_options=options)) == [(other.node_id, "hello")]


def test_an_actor_has_the_callers_settings_and_sends_back_its_errors_and_warnings(monkeypatch):
    def fragile(logarithm):
        if logarithm == 0:
            raise Unreadable("no header")
        return logarithm

    monkeypatch.setattr(np, "__version__", "1.0")
    pipeline = rd.Pipeline([2, 0, 1]).map(np.log, on_error="skip").map(fragile)
    with np.errstate(divide="raise"), pytest.warns(rd.ReproducibilityWarning, match="this program has 1.0"):
        reader = on_ray(pipeline)
        with pytest.raises(rd.SampleError, match="sample 2") as caught:
            list(reader)
    assert type(caught.value.__cause__) is Unreadable and reader.skipped == 1


def test_a_script_that_joins_by_ray_address_keeps_its_classes_and_signal_handlers(nodes):
    script = """
        import collections, random, signal
        import reprodata as rd

        Given = collections.namedtuple("Given", "number")  # the pipeline does not refer to it

        class Made:
            def __init__(self, given):
                self.given, self.draw = given, random.random()

        def read(**options):
            return list(rd.Pipeline(map(Given, range(9))).map(Made).reader(seed=0, **options))

        saved = []
        signal.signal(signal.SIGTERM, lambda *_: saved.append("checkpoint"))
        before, method = random.getstate(), Made.__init__
        made = read(workers=1, backend="ray", ray_options={"num_cpus": 0.5, "resources": {"other": 1}})
        assert {(type(each), type(each.given)) for each in made} == {(Made, Given)} and Made.__init__ is method
        assert list(map(vars, made)) == list(map(vars, read())) and random.getstate() == before
        signal.raise_signal(signal.SIGTERM)
        assert saved == ["checkpoint"]
    """
    run_python(script, env=os.environ | {"RAY_ADDRESS": nodes.address})


def test_a_killed_actor_and_a_stuck_one_change_no_byte(tmp_path):
    kill = once(tmp_path / "killed", lambda: os.kill(os.getpid(), signal.SIGKILL))
    stall = once(tmp_path / "stalled", lambda: threading.Event().wait())
    with pytest.warns(rd.ReproducibilityWarning) as caught:
        seen = digests(on_ray(NOISY.map(kill).map(stall).batch(4), timeout=3))
    assert seen == digests(NOISY.batch(4).reader(seed=1))
    reasons = [str(each.message) for each in caught if each.category is rd.ReproducibilityWarning]
    assert len(reasons) == 2 and "was lost" in reasons[0] and "silent for 3 s" in reasons[1]


def test_a_long_replay_is_not_taken_for_a_stuck_actor_and_a_stream_is_closed(tmp_path):
    killed, closed = tmp_path / "killed", tmp_path / "closed"
    kill = once(killed, lambda: os.kill(os.getpid(), signal.SIGKILL))

    def slow_to_replay():
        try:
            for sample in stream(10**6)():
                time.sleep(0.1 if killed.exists() and sample[0] < 35 else 0)  # the work that a replay does
                yield kill(sample)
        finally:
            closed.touch()

    with (
        pytest.warns(rd.ReproducibilityWarning) as caught,
        on_ray(rd.Pipeline(slow_to_replay), timeout=2.5) as reader,
    ):
        seen = digests(itertools.islice(reader, 50))
    assert seen == digests(rd.wrap(stream(50), seed=1)) and closed.exists()
    assert not [each for each in caught if "silent" in str(each.message)]


def test_code_that_a_node_lacks_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", module := types.ModuleType("only_here"))
    module.__file__ = "only_here.py"
    exec("def decode(sample): return sample", vars(module))
    with pytest.raises(rd.UsageError, match=r"only_here.*working_dir"):
        list(on_ray(NOISY.map(module.decode)))
    with pytest.raises(rd.UsageError, match="Ray refuses"):
        list(on_ray(NOISY, ray_options={"num_cpus": "all"}))


@pytest.mark.parametrize(("workers", "options"), [(3, {"num_cpus": 2}), (1, {"resources": {"missing": 1}})])
def test_more_workers_than_the_cluster_can_hold_is_an_error(ray, monkeypatch, workers, options):
    monkeypatch.setattr("reprodata.execution.ray.backend.PATIENCE", 1.0)
    with pytest.raises(rd.UsageError, match=r"no room.*'CPU': 4.*fewer workers"):
        list(on_ray(NOISY.batch(4), workers, ray_options=options))
    assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}


@pytest.mark.parametrize("cpus", [0, 1])
def test_a_label_that_no_node_has_is_an_error(monkeypatch, cpus):
    monkeypatch.setattr("reprodata.execution.ray.backend.PATIENCE", 1.0)
    with pytest.raises(rd.UsageError, match=r"labels \{'zone': 'moon'\}.*label_selector"):
        list(on_ray(NOISY, ray_options={"num_cpus": cpus, "label_selector": {"zone": "moon"}}))


def test_a_lost_node_changes_no_byte(nodes, ray):
    (other,) = nodes.worker_nodes
    head_is_full = ray.util.placement_group([{"CPU": 2, "node:__internal_head__": 0.1}])
    assert head_is_full.wait(60)
    large = NOISY.map(lambda sample: np.tile(sample, 10_000)).batch(
        2
    )  # its answers wait in that node's store
    loop = iter(on_ray(large.map(lambda batch: (batch, where(batch)[0])), 2))
    seen = list(itertools.islice(loop, 10))
    ray.util.remove_placement_group(head_is_full)
    nodes.remove_node(other, allow_graceful=False)
    with pytest.warns(rd.ReproducibilityWarning, match="was lost"):
        seen += loop
    batches, places = zip(*seen, strict=True)
    assert digests(batches) == digests(large.reader(seed=1))
    assert set(places[:10]) == {other.node_id} and places[-1] == nodes.head_node.node_id


def test_with_no_cluster_none_is_started(ray):
    reader = on_ray(NOISY)
    next(loop := iter(reader))
    ray.shutdown()
    with pytest.raises(rd.UsageError, match="Ray was shut down"):
        list(loop)
    with pytest.raises(rd.UsageError, match=r"ray\.init\(\) first, or set RAY_ADDRESS"):
        list(reader)
    assert not ray.is_initialized()
