"""Helpers that the test modules share."""

import importlib
import importlib.util
import os
import subprocess
import sys
import textwrap

import pytest

# What `pytest --quick` treats as missing.
LEFT_OUT = set()


def installed(name):
    """Skip the test or module when `name` is missing, or fail if REPRODATA_REQUIRE lists it."""
    if name in LEFT_OUT:
        pytest.skip(f"--quick leaves {name} out", allow_module_level=True)
    if importlib.util.find_spec(name) is None:
        if name in os.environ.get("REPRODATA_REQUIRE", "").split(","):
            pytest.fail(f"{name} is required here and is not installed")
        pytest.skip(f"{name} is not installed", allow_module_level=True)


def framework(name):
    """Import "paddle" or "mindspore" into the test process, in the order in which both can load."""
    installed(name)
    if importlib.util.find_spec("mindspore"):
        importlib.import_module("mindspore")
    return importlib.import_module(name)


def run_python(code, *args, timeout=100, check=True, **options):
    """Run `code` in a new interpreter and return the completed process."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def quick_environment(tmp_path_factory):
    """Where Python may not write bytecode, compiling takes most of a subprocess's time. Keep it aside."""
    if not sys.dont_write_bytecode:
        return dict(os.environ)
    cache = str(tmp_path_factory.getbasetemp() / "bytecode")
    return os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
