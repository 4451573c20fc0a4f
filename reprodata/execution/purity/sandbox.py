"""Run user code in a fork that is thrown away, and of which nothing but its answer reaches the program.

A fork has its own memory, but shares four things with its parent. Before the code runs, each is cut off:

- An open file shares its offset. It is opened anew, for reading only. What goes to a log or the terminal is dropped.
- Pipes, sockets, devices and files that are open for updates cannot be copied. To use one ends the fork.
- Shared memory holds queues, locks and mapped files. It is made read-only, so a write ends the fork.
- The file system, the network and other processes are behind system calls, of which `system_calls` allows few.

The invariant: the code runs only once all of that has worked. In any other case there is no answer.
"""

import contextlib
import ctypes
import gc
import mmap
import os
import pickle
import select
import signal
import stat
import sys
import time
from collections.abc import Callable
from contextvars import Context
from typing import NoReturn, TypeVar

from reprodata.execution.purity import system_calls

T = TypeVar("T")
_POLL_SECONDS = 0.05
_STANDARD_OUTPUTS = (1, 2)


def ask(question: Callable[[], T], seconds: float, heartbeat: Callable[[], None] = lambda: None) -> T | None:
    """`question()` in such a fork. None if it raises, reaches outside, takes over `seconds` or cannot be confined."""
    if not system_calls.is_supported():
        return None
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError), contextlib.ExitStack() as cleanup:
        reading, writing = os.pipe()
        cleanup.callback(os.close, reading)
        try:
            # Outside any scope, so that the fork is counted as no sample's.
            if not (child := Context().run(_fork)):
                _answer(question, writing, seconds)
        finally:
            os.close(writing)
        cleanup.callback(_end, child)
        poll, deadline = select.poll(), time.monotonic() + seconds
        poll.register(reading, select.POLLIN)
        while time.monotonic() < deadline:
            if poll.poll(_POLL_SECONDS * 1000):
                return pickle.loads(os.read(reading, select.PIPE_BUF))  # type: ignore[no-any-return]
            heartbeat()
    return None


def _fork() -> int:
    """A fork that runs neither the program's signal handlers, which may save a checkpoint, nor its finalizers."""
    mask, collecting = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()), gc.isenabled()
    gc.disable()
    child = -1
    try:
        return (child := os.fork())
    finally:
        if child:
            if collecting:
                gc.enable()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _end(child: int) -> None:
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


def _answer(question: Callable[[], object], pipe: int, seconds: float) -> NoReturn:
    try:
        _confine(pipe, seconds)
        os.write(pipe, pickle.dumps(question()))
    finally:
        os._exit(0)


def _confine(pipe: int, seconds: float) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    # These end the fork with no core dump or crash report. The alarm does so even if the parent is gone.
    endings = (signal.SIGSYS, signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGALRM)
    for number in endings:
        libc.signal(number, libc["_exit"])
    signal.pthread_sigmask(signal.SIG_UNBLOCK, endings)
    signal.alarm(int(seconds) + 1)
    sys.dont_write_bytecode = True
    forbidden = _replace_descriptors(pipe)
    _protect_shared_memory(libc)
    sys.addaudithook(_refuse_named_pipes)
    system_calls.restrict(forbidden)


def _replace_descriptors(kept: int) -> list[int]:
    """Make each descriptor but `kept` this process's own. Returns those that must not be used at all."""
    null, forbidden = os.open(os.devnull, os.O_RDWR), []
    for number in map(int, os.listdir("/proc/self/fd")):
        link = f"/proc/self/fd/{number}"
        if number in (kept, null) or not os.path.lexists(link):
            continue
        mode, access = os.fstat(number).st_mode, os.lstat(link).st_mode
        is_file, readable, writable = stat.S_ISREG(mode), access & stat.S_IRUSR, access & stat.S_IWUSR
        if number in _STANDARD_OUTPUTS or (is_file and not readable):
            os.dup2(null, number)
        elif stat.S_ISDIR(mode) or (is_file and not writable):
            own = os.open(link, os.O_RDONLY)
            if is_file:
                os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(own, number)
            os.close(own)
        else:
            os.dup2(null, number)
            forbidden.append(number)
    return forbidden


def _protect_shared_memory(libc: ctypes.CDLL) -> None:
    with open("/proc/self/maps", "rb") as maps:
        regions = [line.split()[:2] for line in maps]
    for addresses, access in regions:
        if access[1:2] == b"w" and access.endswith(b"s"):
            start, end = (int(each, 16) for each in addresses.split(b"-"))
            if libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ):
                raise OSError(ctypes.get_errno(), "Shared memory cannot be protected")


def _refuse_named_pipes(event: str, arguments: tuple[object, ...]) -> None:
    """To read a named pipe or a device takes its data away, and a filter of system calls cannot see a path."""
    path = arguments[0] if event == "open" else None
    if (
        isinstance(path, str | bytes | os.PathLike)
        and os.path.exists(path)
        and not (os.path.isfile(path) or os.path.isdir(path))
    ):
        os._exit(0)
