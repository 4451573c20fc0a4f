"""Forbid this process, for good, every Linux system call that could change anything outside it.

A seccomp filter lists the calls that are allowed: those that read files, manage memory and threads, and tell the
time. Any other raises SIGSYS. Refusing with an error would not do, since the code might catch that and go on with
other data. This guards against ordinary code, and is no defence against code that tries to escape.
"""

import ctypes
import errno
import os
import platform
import struct
from collections.abc import Iterable

# Each call's number on x86-64 and on ARM64, which lacks the older ones.
# fmt: off
_HARMLESS = {
    "access": (21, None), "brk": (12, 214), "clock_getres": (229, 114), "clock_gettime": (228, 113),
    "clock_nanosleep": (230, 115), "close": (3, 57), "dup": (32, 23), "exit": (60, 93),
    "exit_group": (231, 94), "faccessat": (269, 48), "faccessat2": (439, 439), "fadvise64": (221, 223),
    "fstat": (5, 80), "fstatfs": (138, 44), "futex": (202, 98), "getcpu": (309, 168), "getcwd": (79, 17),
    "getdents64": (217, 61), "getegid": (108, 177), "geteuid": (107, 175), "getgid": (104, 176),
    "getpid": (39, 172), "getppid": (110, 173), "getrandom": (318, 278), "getrusage": (98, 165),
    "gettid": (186, 178), "gettimeofday": (96, 169), "getuid": (102, 174), "lstat": (6, None),
    "madvise": (28, 233), "mmap": (9, 222), "mprotect": (10, 226), "mremap": (25, 216), "munmap": (11, 215),
    "nanosleep": (35, 101), "newfstatat": (262, 79),
    "prlimit64": (302, 261), "pselect6": (270, 72), "readlink": (89, None), "readlinkat": (267, 78),
    "rseq": (334, 293), "rt_sigaction": (13, 134), "rt_sigprocmask": (14, 135), "rt_sigreturn": (15, 139),
    "sched_getaffinity": (204, 123), "sched_yield": (24, 124), "select": (23, None),
    "set_robust_list": (273, 99), "stat": (4, None), "statfs": (137, 43), "statx": (332, 291),
    "sysinfo": (99, 179), "uname": (63, 160), "mbind": (237, 235), "epoll_create1": (291, 20),
    "poll": (7, None), "ppoll": (271, 73), "prctl": (157, 167),
}
_CONDITIONAL = {
    "clone": (56, 220), "clone3": (435, 435), "fcntl": (72, 25), "ioctl": (16, 29), "openat": (257, 56),
    "read": (0, 63), "readv": (19, 65), "write": (1, 64), "writev": (20, 66),
    "lseek": (8, 62), "pread64": (17, 67), "preadv": (295, 69),
}
# fmt: on
# The column of each machine in those tables, and its AUDIT_ARCH value.
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}

_LOAD, _JUMP, _JUMP_IF_EQUAL, _JUMP_IF_ANY_BIT, _RETURN = 0x20, 0x05, 0x15, 0x45, 0x06
_ALLOW, _TRAP, _ERROR = 0x7FFF0000, 0x00030000, 0x00050000
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in the kernel's seccomp_data
_SET_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER_MODE = 38, 22, 2
_CLONE_THREAD = 0x10000
_DESCRIPTOR_COMMANDS = (0, 1, 2, 3, 1030)  # fcntl's copies and flags. Its locks would reach other processes.

Program = list[bytes]


def is_supported() -> bool:
    """Whether this is a 64-bit Linux whose system calls are listed here."""
    return platform.system() == "Linux" and platform.machine() in _MACHINES and struct.calcsize("P") == 8


def _step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def _verdict_if(test: int, argument: int, values: Iterable[int], verdict: int, otherwise: int) -> Program:
    """Return `verdict` if the call's `argument` passes `test` for one of `values`."""
    program = [_step(_LOAD, _ARGUMENTS + 8 * argument)]
    for value in values:
        program += [_step(test, value, 0, 1), _step(_RETURN, verdict)]
    return [*program, _step(_RETURN, otherwise)]


def _program(forbidden: list[int]) -> Program:
    column, architecture = _MACHINES[platform.machine()]
    writing = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
    rules = {
        "openat": _verdict_if(_JUMP_IF_ANY_BIT, 2, [writing], _TRAP, _ALLOW),
        "fcntl": _verdict_if(_JUMP_IF_EQUAL, 1, _DESCRIPTOR_COMMANDS, _ALLOW, _TRAP),
        "clone": _verdict_if(_JUMP_IF_ANY_BIT, 0, [_CLONE_THREAD], _ALLOW, _TRAP),
        # The C library then uses clone, whose flags a filter can see.
        "clone3": [_step(_RETURN, _ERROR | errno.ENOSYS)],
        # Python asks of each file that it opens whether it is a terminal.
        "ioctl": [_step(_RETURN, _ERROR | errno.ENOTTY)],
    }
    program = [
        _step(_LOAD, _ARCHITECTURE),
        _step(_JUMP_IF_EQUAL, architecture, 1, 0),
        _step(_RETURN, _TRAP),
        _step(_LOAD, _NUMBER),
    ]
    for name, numbers in (_HARMLESS | _CONDITIONAL).items():
        if name in _HARMLESS:
            rule = [_step(_RETURN, _ALLOW)]
        else:
            rule = rules.get(name) or _verdict_if(_JUMP_IF_EQUAL, 0, forbidden, _TRAP, _ALLOW)
        if (number := numbers[column]) is not None:
            # A conditional jump reaches only 255 steps, so a plain one passes over the rule.
            program += [_step(_JUMP_IF_EQUAL, number, 1, 0), _step(_JUMP, len(rule)), *rule]
    return [*program, _step(_RETURN, _TRAP)]


def restrict(forbidden: list[int]) -> None:
    """Install the filter. To read or write one of the `forbidden` descriptors raises SIGSYS too."""
    program = _program(forbidden)
    steps = ctypes.create_string_buffer(b"".join(program))
    header = ctypes.create_string_buffer(struct.pack("HP", len(program), ctypes.addressof(steps)))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    if prctl(_SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0) or prctl(
        _SET_SECCOMP, _FILTER_MODE, ctypes.addressof(header), 0, 0
    ):
        raise OSError(ctypes.get_errno(), "The system refuses a seccomp filter")
