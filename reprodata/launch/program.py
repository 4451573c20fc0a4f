"""Run a program that starts Python, such as a shell script or a launcher, and see whether any Python was covered.

A Python script replaces `reprodata run`. A program cannot, since nobody would be left to look. So this process waits
for it, passes signals on, and ends as the program did.
"""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from reprodata.launch import command, report
from reprodata.launch.options import Options
from reprodata.topology import Topology

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_PR_SET_PDEATHSIG = 1
_UNCOVERED = (
    "Not covered: no Python that {} started was covered. One is not if PYTHONPATH is replaced, or with -I, -E or -S. "
    "Write PYTHONPATH=.:$PYTHONPATH, or put `reprodata run` in place of `python` there."
)


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _terminal_sends(number: int) -> bool:
    """Return True if this signal, as from Ctrl-C, reaches the program without us."""
    try:
        with open(os.ctermid()) as terminal:
            is_foreground = os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
    return is_foreground and number in (signal.SIGINT, signal.SIGQUIT)


def run(line: Sequence[str], options: Options) -> int:
    """Run the program, and return its exit status. If a signal ended it, that signal ends this process too."""
    with tempfile.TemporaryDirectory(prefix="reprodata-", ignore_cleanup_errors=True) as registry:
        program = subprocess.Popen(
            line,
            env=command.environment(options._replace(registry=registry)),
            close_fds=False,
            preexec_fn=_die_with_parent if sys.platform == "linux" else None,
        )

        def pass_on(number: int, frame: object) -> None:
            if not _terminal_sends(number):
                program.send_signal(number)

        for name in _PASSED_ON:
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), pass_on)
        status, covered = program.wait(), bool(os.listdir(registry))
    if not covered:
        report.write([_UNCOVERED.format(os.path.basename(line[0]))], Topology.from_env())
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status or int(options.strict and not covered)
