"""The command line and the environment that run a program as `python` would, with a session in each process."""

import importlib.util
import os
import shutil
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder

from reprodata.errors import UsageError
from reprodata.launch.options import VARIABLE, Options

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def of(target: str, arguments: Sequence[str], *, module: bool = False) -> list[str]:
    """The command for a script, a module, or a program such as msrun. It is a UsageError if there is no such thing."""
    if module:
        if not _module_exists(target):
            raise UsageError(f"No module is named {target!r}. Check the spelling, and that it is installed.")
        return [sys.executable, "-m", target, *arguments]
    # As under `python`, a file here comes before a program of that name on the PATH.
    program = shutil.which(os.path.abspath(target) if os.path.isfile(target) else target)
    if program and not target.endswith(".py") and _is_program(program):
        return [program, *arguments]
    if not os.path.exists(target):
        raise UsageError(f"There is no script {target!r}. Check the path, or pass -m for a module.")
    return [sys.executable, target, *arguments]


def _is_program(path: str) -> bool:
    """Whether the system can run it. On some mounts every file is executable, a Python script with no #! too."""
    with open(path, "rb") as file:
        start = file.read(128)
    return start.startswith(b"#!") or b"\0" in start


def _module_exists(name: str) -> bool:
    """Found without importing its packages, which for Paddle's launcher would take seconds."""
    top, *below = name.split(".")
    spec = top and (PathFinder.find_spec(top, [os.getcwd()]) or importlib.util.find_spec(top))
    for part in below:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return bool(spec)


def environment(options: Options) -> dict[str, str]:
    """This process's variables, changed so that each Python that gets them starts a session with `options`."""
    variables = {**os.environ, VARIABLE: options.encoded()}
    search_path = variables.get("PYTHONPATH", "")
    if _STARTUP not in search_path.split(os.pathsep):
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, (_STARTUP, search_path)))
    if options.protect and not hash_seed_is_pinned():
        variables["PYTHONHASHSEED"] = "0"
    return variables


def hash_seed_is_pinned() -> bool:
    """Whether the environment fixes the order of sets of strings."""
    return os.environ.get("PYTHONHASHSEED", "").isdigit()
