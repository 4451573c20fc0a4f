"""The hooks of a run with a root seed, and of a sweep over several.

A test must see the same numbers alone, in any order and under xdist. So each test, each wider fixture and each import
of a test module runs in a scope of its own. The frameworks' generators cannot be scoped, and are seeded and put back.

The invariant: when one of those ends, every generator is where it was when that began.
"""

import contextlib
import os
import shlex
import unittest
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from reprodata import registry
from reprodata.keys import Plugin
from reprodata.patching.imports import when_imported
from reprodata.pytest_plugin import private
from reprodata.pytest_plugin.ids import id_of
from reprodata.scope.blocks import scope
from reprodata.seed import Seed

Wrapper = Generator[None, Any, None]
_FRAMEWORKS = [name for name, facts in registry.facts().items() if facts.seeded_in_tests]
_ROOTDIR_FILES = ("*pytest.ini", "*pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg", "setup.py")


class _GlobalGenerators:
    """Makes the global generators follow a seed, also those of a framework that is imported late."""

    def __init__(self, config: pytest.Config) -> None:
        self.seed: Seed | None = None
        for name in _FRAMEWORKS:
            # What the import draws would shift only the test that happens to come first.
            cancel = when_imported(
                name, lambda module: self.seed_framework(module.__name__), around=lambda: scope(0)
            )
            config.add_cleanup(cancel)

    @contextlib.contextmanager
    def following(self, seed: Seed) -> Iterator[None]:
        """Seed every global generator from `seed` for the block, and restore them all afterwards."""
        outer, loaded = self.seed, registry.imported(_FRAMEWORKS)
        saved = {each: each.get_state() for framework in loaded.values() for each in framework.GENERATORS}
        try:
            with scope(seed):
                self.seed = seed
                for name in loaded:
                    self.seed_framework(name)
                yield
        finally:
            self.seed = outer
            for generator, state in saved.items():
                generator.set_state(state)
            for name in registry.imported(_FRAMEWORKS).keys() - loaded:
                self.seed_framework(name)

    def seed_framework(self, name: str) -> None:
        if self.seed is not None:
            seed = self.seed.child(name)
            for generator in registry.generators(name).GENERATORS:
                bits = Plugin.SEED_BITS.get(generator.word)
                generator.seed(seed.integer(bits) if bits else generator.seed_of(seed.path))


class SeededRun:
    """The hooks of a run with a root seed."""

    def __init__(self, config: pytest.Config, root: int) -> None:
        self.config, self.root, self.generators = config, root, _GlobalGenerators(config)
        self.failed = False
        self.replays: dict[str, str] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["reprodata_seed"] = self.root

    def pytest_report_header(self) -> str:
        if self.config.getoption("reprodata_sweep"):
            return f"reprodata: sweeping from seed {self.root}"
        return f"reprodata: --reprodata-seed {self.root}"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        # Not from the root: a sweep imports a module once, and each of its seeds must still replay.
        with self.generators.following(Seed(0).child(Plugin.COLLECT, collector.nodeid)):
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        with self.testing(item):
            yield

    @contextlib.contextmanager
    def testing(self, item: pytest.Item) -> Iterator[None]:
        """Give the block the test's own streams."""
        with self.generators.following(Seed(self.root).child(Plugin.GLOBALS, id_of(item))):
            if isinstance(getattr(item, "instance", None), unittest.IsolatedAsyncioTestCase):
                # Such a test case runs in the context in which it was created, so create it again in this one.
                private.renew_instance(item)
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: "pytest.FixtureDef[object]", request: Any) -> Wrapper:
        """Give a shared fixture streams of its own, since it runs during whichever test needs it first."""
        if request.scope == "function":
            yield
            return
        # pytest shares a fixture between equal parameters, wherever they stand in their lists.
        param = getattr(request, "param", None)
        which = repr(param) if isinstance(param, str | int | float | None) else request.param_index
        module = fixturedef.func.__module__.rpartition(".")[2]
        own = Seed(self.root).child(Plugin.FIXTURE, id_of(request.node), module, fixturedef.argname, which)
        teardown = contextlib.ExitStack()
        request.addfinalizer(teardown.close)
        with self.generators.following(own):
            yield
        request.addfinalizer(
            lambda: teardown.enter_context(self.generators.following(own.child(Plugin.TEARDOWN)))
        )

    # The outermost wrapper sees what xfail made of the outcome.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Wrapper:
        report = (yield).get_result()
        if report.failed:
            self.failed = True
            # An attribute of the report reaches the controller from xdist's workers.
            report.reprodata_replay = self.command(item, self.root)
            if hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection("replay", report.reprodata_replay)

    def command(self, item: pytest.Item, root: int) -> str:
        """Return the command that runs just this test under `root`."""
        config, here = self.config, self.config.invocation_params.dir
        arguments = ["pytest", f"{os.path.relpath(item.path, here)}::{id_of(item).partition('::')[2]}"]
        if config.option.inifilename:
            arguments += ["-c", str(config.option.inifilename)]
        # Ids are relative to the rootdir, which pytest might place elsewhere when given just this test.
        below = [folder for folder in item.path.parents if here in folder.parents]
        nested = any(any(folder.glob(name)) for folder in below for name in _ROOTDIR_FILES)
        if nested or config.option.rootdir or config.rootpath != here:
            arguments.append(f"--rootdir={os.path.relpath(config.rootpath, here)}")
        return shlex.join([*arguments, "--reprodata-seed", str(root)])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if replay := getattr(report, "reprodata_replay", None):
            self.replays[report.nodeid] = replay

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if self.replays:
            terminalreporter.section("reprodata: replay the failures")
            for test in sorted(self.replays):
                terminalreporter.line(self.replays[test])


class Sweep:
    """Runs each test under every root seed, and reports it once: by its first failure, if it has one."""

    def __init__(self, run: SeededRun, roots: range) -> None:
        self.run, self.roots = run, roots
        self.timer: dict[str, Any] = {}

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> None:
        self.timer = {} if settings.func_only else {"item": item, "settings": settings}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> bool:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        shown: list[pytest.TestReport] = []
        failing: list[int] = []
        # Hypothesis fails a method that it sees on a second instance.
        given = hasattr(getattr(item, "obj", None), "is_hypothesis_test")
        kept = getattr(item, "instance", None) if given else None
        for root in self.roots:
            if root != self.roots[0]:
                private.forget_output(item)
                private.renew_instance(item, kept)
            reports = self.run_once(item, root)
            if not failing and (self.run.failed or not shown or any(report.skipped for report in shown)):
                shown = reports
            if self.run.failed:
                failing.append(root)
        if failing:
            count = f"{len(failing)} of {len(self.roots)} seeds failed"
            vars(shown[-1])["reprodata_replay"] = f"{count}: {self.run.command(item, failing[0])}"
        for report in shown:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def run_once(self, item: pytest.Item, root: int) -> list[pytest.TestReport]:
        """Run a test under `root`, and return the reports of its setup, call and teardown."""
        self.run.root, self.run.failed = root, False
        # Restart the timer, since pytest-timeout's limit is meant for one run.
        if self.timer.get("item") is item:
            item.ihook.pytest_timeout_cancel_timer(item=item)
            item.ihook.pytest_timeout_set_timer(**self.timer)
        names = item.dtest.globs if isinstance(item, pytest.DoctestItem) else {}
        before = names.copy()
        with self.run.testing(item):
            reports = private.run_unreported(item)
        # doctest empties a test's globals when it ends.
        names.update(before)
        return reports

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        first, last, failed = self.roots[0], self.roots[-1], len(self.run.replays)
        terminalreporter.line(f"reprodata: swept seeds {first} to {last}; tests with a failure: {failed}")
