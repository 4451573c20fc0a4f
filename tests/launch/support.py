"""Run scripts under `reprodata run`, as a user would or, more quickly, in forks of one interpreter."""

import atexit
import functools
import json
import os
import runpy
import shutil
import subprocess
import sys
import textwrap
import threading
import traceback
import types

import pytest

from reprodata.record.recording import Recording

RUN = [sys.executable, "-m", "reprodata", "run"]


def write(folder, code, name="train.py"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(textwrap.dedent(code))
    return name


def call(folder, *command, status=0, env=None, timeout=150, **options):
    """Run a command in `folder`. Its `shown` has the JSON of each line of output that starts with `=`."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"} | (env or {})
    command = list(map(str, command))
    done = subprocess.run(
        command, cwd=folder, env=env, capture_output=True, text=True, timeout=timeout, **options
    )
    return _checked(done, status)


def recorded(path):
    """The digests of each batch in a recording."""
    return [step.data for step in Recording(path).steps()]


def _checked(done, status):
    assert status is None or done.returncode == status, done.stdout + done.stderr
    done.shown = [json.loads(line[1:]) for line in done.stdout.splitlines() if line.startswith("= ")]
    return done


@functools.cache
def _can_isolate():
    tools = shutil.which("unshare") and shutil.which("ip")
    return tools and not subprocess.run(["unshare", "-rn", "ip", "link", "set", "lo", "up"]).returncode


def offline():
    """The start of a command that gets a network of its own, with only loopback, where one can be made."""
    return ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"] if _can_isolate() else []


def loopback_only():
    """The same, or the test is skipped. Launchers listen on every interface that they have."""
    return offline() or pytest.skip("no network namespace can be made here")


class Forks:
    """An interpreter that has imported `framework` once, and runs each script in a fork of itself."""

    def __init__(self, framework, also="sys"):
        code = f"import {framework}, reprodata.{framework}, {also}; from {__name__} import _serve; _serve()"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.server = subprocess.Popen(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "0"}, **pipes
        )

    def __call__(self, folder, *argv, status=0, env=None, bare=False, **options):
        """Like `call(folder, *RUN, ...)`, with `Options` as keywords. `bare` leaves reprodata out."""
        request = [str(folder), list(map(str, argv)), env or {}, None if bare else options]
        print(json.dumps(request), file=self.server.stdin, flush=True)
        # A library may print as it is imported.
        returncode = next(int(line[1:]) for line in self.server.stdout if line.startswith("#"))
        out, err = ((folder / name).read_text() for name in ("stdout", "stderr"))
        return _checked(types.SimpleNamespace(returncode=returncode, stdout=out, stderr=err), status)

    def close(self):
        self.server.communicate(timeout=30)


def _serve():
    import signal

    # These are imported once here, and not in each fork.
    import reprodata.execution.processes.backend
    import reprodata.launch.resume.saving
    import reprodata.launch.seeding.keying  # noqa: F401
    from reprodata.launch import session
    from reprodata.launch.options import Options

    for line in sys.stdin:
        if child := os.fork():
            print(f"\n#{os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])}", flush=True)
            continue
        signal.alarm(100)
        folder, sys.argv, variables, options = json.loads(line)
        os.chdir(folder)
        os.environ.update(variables)
        for number, name in enumerate(("stdout", "stderr"), 1):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
        if options is not None:
            session.start(Options(**options, first_pid=os.getpid()))
        os._exit(_run_to_the_end(sys.argv[0]))


def _run_to_the_end(path):
    """Run a script and what Python does at its exit, but for taking the framework apart, which takes longest."""
    status = 0
    try:
        runpy.run_path(path, run_name="__main__")
    except SystemExit as leaving:
        status = leaving.code or 0
    except BaseException as error:
        traceback.print_exc()
        sys.last_value, status = error, 1
    if not isinstance(status, int):
        print(status, file=sys.stderr)
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush(), sys.stderr.flush()
    return status if isinstance(status, int) else 1
