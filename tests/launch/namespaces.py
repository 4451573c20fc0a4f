"""Stand on either side of a system's choice to allow a private view."""

import ctypes
import errno
import functools
import platform
import struct
import tempfile

import pytest

from reprodata.launch.private_view import PrivateView

_UNSHARE = {"x86_64": 272, "aarch64": 97}


@functools.cache
def refusal():
    with tempfile.TemporaryDirectory() as results:
        return PrivateView.for_command([], results).refusal()


def require_private_view():
    if refusal():
        pytest.skip(f"this system allows no private view: {refusal()}")


def refuse_namespaces():
    """Make `unshare` fail in this process and its children, with a seccomp filter as Docker's default profile does."""
    if refusal():
        return
    load_call_number, jump_if_equal, answer = 0x20, 0x15, 0x06
    instructions = [
        (load_call_number, 0, 0, 0),
        (jump_if_equal, 0, 1, _UNSHARE[platform.machine()]),
        (answer, 0, 0, 0x00050000 | errno.EPERM),
        (answer, 0, 0, 0x7FFF0000),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    prctl, no_new_privileges, set_seccomp, with_filter = ctypes.CDLL(None).prctl, 38, 22, 2
    assert prctl(no_new_privileges, 1, 0, 0, 0) == 0 and prctl(set_seccomp, with_filter, program, 0, 0) == 0
