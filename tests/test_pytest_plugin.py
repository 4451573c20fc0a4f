"""The plugin, run as users run it: by a real pytest in its own process."""

import ast
import re
import shlex
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import reprodata as rd
from tests.support import installed, quick_environment
from tests.test_docs import CODE

NOTES = """
import os, random
import numpy as np

def note(name, value):
    with open(os.environ["NOTES"], "a") as file:
        file.write(repr((name, value)) + "\\n")

def draws():
    unseeded = np.random.default_rng().random(), random.Random().random()
    return np.random.rand(), np.random.randn(), random.random(), *unseeded
"""


class Project:
    """A folder of tests, which tell what they saw with `note(name, value)`."""

    def __init__(self, folder, environment):
        self.folder, self.environment = folder, environment
        self.write("notes.py", NOTES)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def run(self, *args, status=0, cwd="."):
        notes = self.folder / "notes.txt"
        notes.write_text("")
        # Loading only the plugins that a test names halves the cost of a run.
        env = {"NOTES": str(notes), "PYTHONPATH": str(self.folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-p", "reprodata", f"--basetemp={self.folder / 'tmp'}", *args],
            cwd=self.folder / cwd,
            env=self.environment | env,
            capture_output=True,
            text=True,
            timeout=110,
        )
        self.output = done.stdout + done.stderr
        assert done.returncode == status, self.output
        self.notes = [ast.literal_eval(line) for line in notes.read_text().splitlines()]
        return dict(self.notes)

    def replay(self, test):
        """The arguments of the last command that was printed for `test`."""
        return shlex.split(
            re.findall(rf"pytest (\S*{re.escape(test)}.* --reprodata-seed \d+)", self.output)[-1]
        )


@pytest.fixture
def project(tmp_path, tmp_path_factory):
    return Project(tmp_path, quick_environment(tmp_path_factory))


def all_differ(one, other):
    return one.keys() == other.keys() and all(np.all(np.not_equal(one[name], other[name])) for name in one)


def test_the_plugin_is_installed_with_the_package(pytestconfig):
    assert pytestconfig.pluginmanager.get_plugin("reprodata").__name__ == "reprodata.pytest_plugin"


def test_nothing_changes_until_asked(project):
    project.write(
        "test_it.py",
        """
        import random, sys
        import numpy as np
        from notes import *

        np.random.seed(5)

        def test_it(rng, random_state, seed):
            note("numpy", np.random.rand())
            kinds = type(random._inst), type(np.random.get_bit_generator())
            note("plain", kinds == (random.Random, np.random.MT19937))
            note("hooks", [hook for hook in map(repr, sys.meta_path) if "reprodata." in hook])
            assert False
        """,
    )
    seen = project.run(status=1)
    assert seen == {"numpy": np.random.RandomState(5).rand(), "plain": True, "hooks": []}
    assert "--reprodata" not in project.output


def test_a_suite_that_does_not_use_the_plugin_imports_no_numpy(project):
    project.write("test_it.py", "import sys\ndef test_it():\n    assert 'numpy' not in sys.modules")
    project.run()


def test_the_tests_in_the_docs_pass(project):
    project.write("test_docs.py", CODE["testing.md"])
    for options in ([], ["--reprodata-sweep", "3"]):
        project.run(*options)
        assert "2 passed" in project.output


def test_streams_are_a_stored_format(project):
    project.write(
        "test_it.py",
        """
        import pytest
        from notes import *

        note("import", np.random.randint(10**9))

        @pytest.fixture(scope="module")
        def shared():
            note("shared", np.random.randint(10**9))

        def test_it(rng, random_state, seed, shared):
            note("seed", repr(seed))
            note("fixtures", (rng.bit_generator.random_raw(), random_state.randint(10**9)))
            note("globals", (np.random.randint(10**9), random.getrandbits(32)))

        @pytest.mark.parametrize("seed", [3])
        def test_own_seed(seed, rng):
            assert seed == 3 and 0 <= rng.random() < 1
        """,
    )
    assert project.run("--reprodata-seed", "7") == {
        "seed": "Seed(7).child('test', 'test_it.py::test_it')",
        "fixtures": (7271063351484948932, 160345475),
        "globals": (520166568, 460274487),
        "shared": 770612064,
        "import": 735887177,
    }
    seed = rd.Seed(0).child("test", "test_it.py::test_it")
    expected = seed.generator().bit_generator.random_raw(), seed.random_state().randint(10**9)
    assert project.run()["fixtures"] == expected


SUITE = """
import threading, unittest
import pytest
from notes import *

@pytest.fixture(scope="session")
def session():
    return draws()

@pytest.fixture(scope="module", params=["a", "b"])
def module(request):
    yield draws()
    draws()

@pytest.fixture
def function():
    return draws()

@pytest.mark.xdist_group("group")
def test_first(request, session, module, function):
    note(request.node.name, draws() + function)
    note(request.node.name + " module", module)

def test_last(request, function):
    before = draws()
    note("session", request.getfixturevalue("session"))
    note("last", before + draws() + function)

def test_thread():
    thread = threading.Thread(target=lambda: note("thread", draws()))
    thread.start()
    thread.join()

class Case(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        note("setUpClass", draws())

    def setUp(self):
        self.data = draws()

    def test_one(self):
        note("one", self.data + draws())

    def test_two(self):
        note("two", self.data + draws())

class Async(unittest.IsolatedAsyncioTestCase):
    async def test_one(self):
        note("async one", draws())

    async def test_two(self):
        note("async two", draws())
"""

REVERSIBLE = """
def pytest_addoption(parser):
    parser.addoption("--reverse", action="store_true")

def pytest_collection_finish(session):
    if session.config.option.reverse:
        session.items.reverse()
"""


def test_a_test_sees_the_same_numbers_alone_in_any_order_and_under_xdist(project):
    project.write("test_it.py", SUITE)
    project.write("conftest.py", REVERSIBLE)
    assert all_differ(project.run(), project.run())
    seen = project.run("--reprodata-seed", "1")
    numbers = [number for numbers in seen.values() for number in numbers]
    assert len(seen) == 12 and len(set(numbers)) == len(numbers)
    assert all_differ(seen, project.run("--reprodata-seed", "2"))
    assert project.run("--reprodata-seed", "1", "--reverse") == seen
    assert project.run("--reprodata-seed", "1", "-p", "xdist", "-n", "2", "--dist", "loadgroup") == seen
    alone = project.run("--reprodata-seed", "1", "test_it.py::test_last")
    assert alone == {name: seen[name] for name in ("session", "last")}


def test_a_thread_left_by_an_earlier_test_steals_no_draws(project):
    project.write(
        "test_it.py",
        """
        import threading
        from notes import *

        go = threading.Event()
        stale = threading.Thread(target=lambda: go.wait() and draws(), daemon=True)

        def test_leaves_a_thread():
            stale.start()

        def test_seeds_itself():
            np.random.seed(5)
            go.set()
            stale.join()
            note("drawn", np.random.rand())
        """,
    )
    expected = {"drawn": np.random.RandomState(5).rand()}
    assert project.run() != expected
    assert project.run("--reprodata-seed", "1") == expected


FAILING = """
import sys
import pytest
from notes import *

DATA = draws()

@pytest.mark.parametrize("words", ["it's two"])
def test_fails(words, rng):
    note("fails", (*DATA, *draws(), rng.random()))
    note("frameworks", [name for name in ("paddle", "mindspore") if name in sys.modules])
    assert False

@pytest.mark.xfail
def test_expected():
    assert False
"""


def test_a_failure_under_xdist_and_a_random_seed_prints_its_replay(project):
    project.write("test_it.py", FAILING)
    project.write("pytest.ini", "[pytest]\nreprodata_seed = random")
    seen = project.run("-p", "xdist", "-n", "1", "--tb=no", status=1)
    replay = project.replay("test_fails")
    assert f"reprodata: --reprodata-seed {replay[-1]}\n" in project.output
    assert "pytest test_it.py::test_expected" not in project.output
    assert seen["frameworks"] == []
    assert project.run(*replay, status=1) == seen
    assert project.run(status=1) != seen


@pytest.mark.parametrize(("cwd", "args"), [(".", ()), ("other", ("..",))])
def test_a_replay_keeps_the_rootdir_that_ids_depend_on(project, cwd, args):
    project.write("part/test_it.py", FAILING)
    project.write("part/pytest.ini", "")
    project.write("other/empty.txt", "")
    seen = project.run("--reprodata-seed", "3", *args, cwd=cwd, status=1)
    assert project.run(*project.replay("test_fails"), cwd=cwd, status=1) == seen


SWEPT = '''
import unittest
import pytest
from notes import *

@pytest.fixture(scope="session")
def session():
    return np.random.rand()

@pytest.fixture
def fragile():
    assert np.random.rand() < 0.5

def test_flaky(session, rng):
    value = session + np.random.rand() + rng.random()
    note("flaky", value)
    print("drew", value)
    assert value < 1.5

def test_setup(fragile):
    note("setup", True)

class TestSteady:
    def test_steady(self):
        """
        >>> np.random.rand() < 1
        True
        """
        assert not vars(self)
        self.used = True

class Case(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.base = np.random.rand()

    def test_case(self):
        value = self.base + np.random.rand()
        note("case", value)
        self.assertLess(value, 1)

    def test_parts(self):
        with self.subTest():
            note("parts", value := np.random.rand())
            self.assertLess(value, 0.5)
'''


def test_a_sweep_counts_each_tests_failures_and_names_a_seed_that_replays_one(project):
    project.write("test_it.py", SWEPT)
    project.run("--reprodata-sweep", "20", "--tb=short", "--doctest-modules", status=1)
    output, notes = project.output, project.notes
    counts = {
        test: int(n) for n, test in re.findall(r"(\d+) of 20 seeds failed: \S+ \S+::test_(\w+)", output)
    }
    failures = {
        test: [value for name, value in notes if name == test and value >= limit]
        for test, limit in {"flaky": 1.5, "case": 1, "parts": 0.5}.items()
    }
    expected = {test: len(values) for test, values in failures.items()}
    assert counts == expected | {"setup": 20 - notes.count(("setup", True))}
    assert all(0 < count < 20 for count in counts.values())
    assert re.findall(r"^drew (.*)", output, re.MULTILINE) == [str(failures["flaky"][0])]
    for test, replay in {test: project.replay(f"test_{test}") for test in ("flaky", "case")}.items():
        assert project.run(*replay, status=1) == {test: failures[test][0]}

    project.run("--reprodata-sweep", "20", "--tb=short", "-p", "xdist", "-n", "1", status=1)
    assert re.findall(r".* seeds failed: .*", project.output) == re.findall(r".* seeds failed: .*", output)


def test_a_sweep_counts_up_from_the_seed_and_gives_each_run_its_own_time_limit(project):
    project.write("test_it.py", "from notes import *\ndef test_it(seed): note('seed', repr(seed))")
    project.write(
        "conftest.py",
        """
        import pytest
        from notes import *

        @pytest.hookimpl(tryfirst=True)
        def pytest_timeout_set_timer(item, settings):
            note("timer", settings.timeout)
        """,
    )
    project.run("--reprodata-sweep", "2", "--reprodata-seed", "10", "-p", "timeout", "--timeout", "90")
    seeds = [("seed", f"Seed({root}).child('test', 'test_it.py::test_it')") for root in (10, 11)]
    assert project.notes[-4:] == [("timer", 90), seeds[0], ("timer", 90), seeds[1]]
    assert "swept seeds 10 to 11" in project.output and "1 passed" in project.output


def test_a_sweep_does_not_trip_the_health_checks_of_hypothesis(project):
    project.write(
        "test_it.py",
        """
        import unittest
        from hypothesis import given, strategies

        class TestPlain:
            @given(strategies.booleans())
            def test_it(self, flag):
                assert flag in (True, False)

        class Case(unittest.TestCase):
            @given(strategies.booleans())
            def test_it(self, flag):
                self.assertIn(flag, (True, False))
        """,
    )
    project.run("--reprodata-sweep", "3")
    assert "2 passed" in project.output


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--reprodata-seed=-1", "--reprodata-seed takes an integer of at least 0, or 'random', not '-1'"),
        ("--override-ini=reprodata_seed=any", "reprodata_seed takes an integer"),
        ("--reprodata-sweep=0", "--reprodata-sweep takes a number of seeds"),
    ],
)
def test_bad_options_are_refused(project, argument, message):
    project.run(argument, status=4)
    assert message in project.output


FRAMEWORK_DRAWS = {
    "paddle": """
def framework_draws():
    import paddle
    seed = paddle.framework.core.default_cpu_generator().initial_seed()
    return paddle.randn([1]).item(), paddle.nn.Linear(1, 1).weight.item(), seed
""",
    "mindspore": """
def framework_draws():
    import mindspore as ms
    ms.set_device("CPU")  # raises if seeding has started the runtime
    return ms.ops.randn(1).item(), ms.nn.Dense(1, 1).weight.item(), ms.get_seed(), int(ms.initial_seed())
""",
}

FRAMEWORK_SUITE = """
import sys
import pytest
from notes import *

@pytest.fixture(scope="module")
def shared():
    return framework_draws()

def test_imports(request):
    note("imported", [name for name in ("paddle", "mindspore") if name in sys.modules])
    before = draws() + framework_draws()
    note("shared", request.getfixturevalue("shared"))
    note("imports", before + draws() + framework_draws())

def test_shares(shared):
    note("shares", framework_draws())
"""

FRAMEWORK_GOLDEN = {"paddle": (13685080859573316135,), "mindspore": (1102239169, 7569284527170214180)}


@pytest.mark.parametrize("name", ["paddle", "mindspore"])
def test_a_framework_is_seeded_whichever_test_or_fixture_imports_it(project, name):
    installed(name)
    project.write("test_it.py", FRAMEWORK_SUITE + FRAMEWORK_DRAWS[name])
    project.write("conftest.py", REVERSIBLE)
    project.run("--reprodata-seed", "7", "--reprodata-sweep", "2")
    assert [value for key, value in project.notes if key == "imported"] == [[], [name]]
    notes = [note for note in project.notes if note[0] != "imported"]
    seven, eight = dict(reversed(notes)), dict(notes)
    assert all_differ(seven, eight)
    assert project.run("--reprodata-seed", "7", "--reverse") == seven | {"imported": [name]}
    assert seven["shares"][2:] == FRAMEWORK_GOLDEN[name]
