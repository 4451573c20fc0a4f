"""Give each child process a path of its own, so that siblings do not draw alike.

A path is a text such as `/process main 0`, and enters every seed that the script does not give. A Python parent
numbers its children by the function that starts them. A shell cannot, so the Pythons that it starts number themselves,
by their script, in a folder that `reprodata run` makes. Ranks keep their parent's path: they have to agree on what they
draw while they build the dataset.
"""

import contextlib
import functools
import hashlib
import inspect
import itertools
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from reprodata.launch import frames, swap
from reprodata.launch.keys import Derived
from reprodata.launch.options import VARIABLE, Options
from reprodata.patching.imports import when_imported
from reprodata.topology import Topology, launcher_variables


class Children:
    """Numbers the children of this process. `number` counts the calls with the same words."""

    def __init__(
        self, options: Callable[[], Options], number: Callable[..., str], on_fork: Callable[[str], None]
    ) -> None:
        self._options, self._number = options, number
        self._forking = ""  # the path of the fork that is being made
        self._ranks = [os.environ.get(name) for name in launcher_variables()]
        when_imported("multiprocessing.process", self._patch_multiprocessing)
        when_imported("subprocess", lambda module: swap.wrap(module.Popen, "__init__", self._popen))
        swap.replace_builtin(os, "system", self._system)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(before=self._before_fork, after_in_child=lambda: on_fork(self._forking))

    def _path(self, kind: str) -> str:
        # A reader's workers are not counted, or their number would shift the program's own children.
        step = kind if frames.starting_a_worker() else self._number(kind, frames.origin().chain)
        return f"{self._options().process}/{step}"

    def _variable(self, kind: str) -> str:
        return self._options()._replace(process=self._path(kind)).encoded()

    @contextlib.contextmanager
    def _starting(self, kind: str) -> Iterator[None]:
        """A child reads its options before it imports the script, whose own seeding then wins."""
        os.environ[VARIABLE] = self._variable(kind)
        try:
            yield
        finally:
            os.environ[VARIABLE] = self._options().encoded()

    def _before_fork(self) -> None:
        self._forking = self._path(Derived.FORK)

    def _patch_multiprocessing(self, module: ModuleType) -> None:
        stock = module.BaseProcess.start

        @functools.wraps(stock)
        def start(process: Any) -> None:
            with self._starting(Derived.PROCESS):
                stock(process)

        module.BaseProcess.start = start

    def _is_numbered(self, variables: Any) -> bool:
        """Return True for a command of the script's own that is covered and is no rank."""
        is_rank = [variables.get(name) for name in launcher_variables()] != self._ranks
        return VARIABLE in variables and not is_rank and not frames.in_reader() and not frames.in_framework()

    def _popen(self, stock: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(stock).bind(*args, **kwargs)
        variables = os.environ if call.arguments.get("env") is None else call.arguments["env"]
        if self._is_numbered(variables) and variables[VARIABLE] == os.environ.get(VARIABLE):
            call.arguments["env"] = {**variables, VARIABLE: self._variable(Derived.COMMAND)}
        stock(*call.args, **call.kwargs)

    def _system(self, stock: Callable[[Any], int], /, command: Any) -> int:
        with self._starting(Derived.COMMAND) if self._is_numbered(os.environ) else contextlib.nullcontext():
            return stock(command)


class Registration(NamedTuple):
    """The result of `register`."""

    options: Options
    raced: bool = False  # whether timing may have decided the number


def register(options: Options, script: str) -> Registration:
    """In a Python that a shell or a launcher has started: say that it is covered, and take the script's next number."""
    if options.registry is None:
        return Registration(options)
    folder, options = Path(options.registry), options._replace(registry=None)
    name = hashlib.sha256(os.fsencode(script)).hexdigest()
    # The folder is gone if the program has ended and left this process running.
    with contextlib.suppress(FileNotFoundError):
        for number in itertools.count():
            with contextlib.suppress(FileExistsError):
                (folder / f"{name} {number}").symlink_to(str(os.getpid()))
                break
        if number and Topology.from_env().process_count == 1:
            previous = int(os.readlink(folder / f"{name} {number - 1}"))
            numbered = options._replace(process=f"{options.process}/{Derived.COMMAND} {number}")
            return Registration(numbered, _is_running(previous))
    return Registration(options)


def _is_running(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except ProcessLookupError:
        return False
    return True
