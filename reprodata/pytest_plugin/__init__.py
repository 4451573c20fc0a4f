"""Give each test its own random streams, and find the tests that fail under some seeds.

pytest loads this module wherever reprodata is installed. So it only offers options and fixtures, and imports numpy
and the rest when one of them is used. The paths below a root seed are a stored format: see docs/testing.md.
"""

from __future__ import annotations

import secrets
from typing import TYPE_CHECKING, Any

import pytest

import reprodata
from reprodata.keys import Plugin
from reprodata.pytest_plugin.ids import id_of

if TYPE_CHECKING:
    import numpy as np

__all__ = ["random_state", "rng", "seed"]

_RUN = "reprodata-run"


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the two command-line options and the ini setting."""
    group = parser.getgroup("reprodata")
    group.addoption(
        "--reprodata-seed",
        metavar="N|random",
        help="Give each test its own numpy, random, Paddle and MindSpore streams, derived from N and its id.",
    )
    group.addoption(
        "--reprodata-sweep",
        metavar="N",
        help="Run each test under N seeds, counting up from --reprodata-seed or 0, and report the failures.",
    )
    # TOML has numbers of its own, and only newer pytest can accept either type.
    kind: Any = int | str if getattr(pytest, "version_tuple", ()) >= (9, 2) else "string"
    parser.addini("reprodata_seed", "The default for --reprodata-seed.", kind, default="")


def pytest_configure(config: pytest.Config) -> None:
    """Add the hooks of a seeded run or a sweep, if one is asked for."""
    root, sweep = _root(config), config.getoption("reprodata_sweep")
    if root is None and sweep is None:
        return
    from reprodata.pytest_plugin.seeded import SeededRun, Sweep

    run = SeededRun(config, root or 0)
    config.pluginmanager.register(run, _RUN)
    if sweep is not None:
        if not sweep.isdecimal() or int(sweep) < 1:
            raise pytest.UsageError(f"--reprodata-sweep takes a number of seeds, such as 50, not {sweep!r}.")
        config.pluginmanager.register(Sweep(run, range(run.root, run.root + int(sweep))))


def _root(config: pytest.Config) -> int | None:
    """Return the root seed from the command line or the ini file, or None if neither gives one."""
    name, value = "--reprodata-seed", config.getoption("reprodata_seed")
    if value is None:
        name, value = "reprodata_seed", config.getini("reprodata_seed")
        if value == "":
            return None
    # xdist's workers take the seed that the controller chose.
    if value == "random":
        return int(getattr(config, "workerinput", {}).get("reprodata_seed", secrets.randbits(32)))
    if not str(value).isdecimal():
        raise pytest.UsageError(f"{name} takes an integer of at least 0, or 'random', not {value!r}.")
    return int(value)


@pytest.fixture
def seed(request: pytest.FixtureRequest) -> reprodata.Seed:
    """This test's reprodata.Seed, derived from --reprodata-seed (or 0) and the test's id.

    Example:
        >>> def test_shuffle_keeps_every_sample(seed):
        ...     assert sorted(rd.Pipeline(range(4)).shuffle().reader(seed)) == [0, 1, 2, 3]
        >>> test_shuffle_keeps_every_sample(rd.Seed(0))
    """
    return _test_seed(request)


@pytest.fixture
def rng(request: pytest.FixtureRequest) -> np.random.Generator:
    """This test's numpy Generator: the `generator()` of its `seed`.

    Example:
        >>> def test_sorting(rng):
        ...     assert (np.diff(np.sort(rng.random(9))) >= 0).all()
        >>> test_sorting(rd.Seed(0).generator())
    """
    # This does not use the `seed` fixture, since many suites parametrize that name.
    return _test_seed(request).generator()


@pytest.fixture
def random_state(request: pytest.FixtureRequest) -> np.random.RandomState:
    """This test's numpy RandomState: the `random_state()` of its `seed`.

    Example:
        >>> def test_squares(random_state):
        ...     assert (random_state.randn(9) ** 2 >= 0).all()
        >>> test_squares(rd.Seed(0).random_state())
    """
    return _test_seed(request).random_state()


def _test_seed(request: pytest.FixtureRequest) -> reprodata.Seed:
    run = request.config.pluginmanager.get_plugin(_RUN)
    return reprodata.Seed(run.root if run else 0).child(Plugin.TEST, id_of(request.node))
