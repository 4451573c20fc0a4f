"""Build a private view out of Linux mounts. This file also runs as a script, so it imports only the standard library.

The process takes a mount namespace of its own. An ordinary user needs a user namespace for that, which brings two
restrictions. The kernel will not overlay a folder that has a mount below it, so such a folder is rebuilt entry by
entry. And an overlay cannot copy up what has another owner or group, so those entries are copied ahead.

The invariant: every mount is made read-only first. After that, only `results`, the overlays and /proc become writable.
"""

import contextlib
import ctypes
import json
import os
import re
import shutil
import struct
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

_CLONE_FS, _CLONE_NEWNS, _CLONE_NEWUSER = 0x200, 0x20000, 0x10000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_SYS_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _MOUNT_ATTR_RDONLY = 442, -100, 0x8000, 1
# The most bytes that are copied ahead, of one file and of all.
_COPIED_OF_EACH, _COPIED_IN_ALL = 2**22, 2**26


def is_foreign(status: os.stat_result) -> bool:
    """Whether a file's owner or group is not this process's, and so has no number in its user namespace."""
    return sys.platform == "linux" and (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())


def prepare() -> None:
    """Gain the right to mount. The kernel grants it only to a process with one thread, so call this first of all."""
    try:
        # Root does without a user namespace, in which it could not read other users' files.
        _call("unshare", _CLONE_NEWNS)
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        _call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def fork(writable: Sequence[str], results: str) -> int:
    """Fork a child into a new view.

    This thread enters the view for the fork and then goes back. If the child entered by itself, the threads that
    libraries start in their fork handlers would stay outside.
    """
    paths = "/proc/thread-self/ns/mnt", "/", "."
    namespace, root, working_folder = descriptors = [
        os.open(path, os.O_PATH if os.path.isdir(path) else os.O_RDONLY) for path in paths
    ]
    pid = None
    try:
        _enter(writable, results)
        pid = os.fork()
        return pid
    finally:
        if pid != 0:
            _call("unshare", _CLONE_FS)
            # This also resets the root and the working folder.
            _call("setns", namespace, _CLONE_NEWNS)
            os.fchdir(root)
            os.chroot(".")
            os.fchdir(working_folder)
        for descriptor in descriptors:
            os.close(descriptor)


def _enter(writable: Sequence[str], results: str) -> None:
    """Move this thread into a view in which writes to `writable` are thrown away, and those to `results` kept."""
    working_folder = os.getcwd()
    _call("unshare", _CLONE_NEWNS)
    _mount("none", "/", flags=_MS_REC | _MS_PRIVATE)
    mount_points = _mount_points()
    _set_read_only("/", True, _AT_RECURSIVE)
    # GPU drivers name their threads through /proc, which stores no file.
    _set_read_only("/proc", False)
    _mount(results, results, flags=_MS_BIND)
    _set_read_only(results, False)
    with contextlib.ExitStack() as handles:
        builder = _Builder(handles, writable, mount_points, results)
        for folder in _outermost(writable):
            builder.cover(builder.hold(folder), folder)
        _mount(builder.results, results, flags=_MS_BIND)
    # The old working folder is the one beneath the overlay.
    os.chdir(working_folder)
    if working_folder in builder.failures:
        raise builder.failures[working_folder]


class _Builder:
    """Lays overlays over folders. It reaches what they hide through open descriptors."""

    def __init__(
        self, handles: contextlib.ExitStack, writable: Sequence[str], mount_points: set[str], results: str
    ) -> None:
        self._handles, self._writable, self._mount_points = handles, writable, mount_points
        self._room = _COPIED_IN_ALL
        self.results = self.hold(results)
        # The error for each writable path that had to stay read-only.
        self.failures: dict[str, OSError] = {}
        layers = tempfile.mkdtemp(prefix="layers-", dir=results)
        _mount("tmpfs", layers, "tmpfs")
        self._is_privileged = _takes_attribute(layers, "trusted.overlay")
        # Overlays need extended attributes. Before Linux 6.6, only root can set those on a tmpfs.
        if not self._is_privileged and not _takes_attribute(layers, "user.overlay"):
            _call("umount", os.fsencode(layers))
        self._layers = self.hold(layers)

    def hold(self, path: str) -> str:
        """A name for what is at `path` now. Later mounts do not hide it, and mount options need not escape it."""
        descriptor = os.open(path, os.O_PATH)
        self._handles.callback(os.close, descriptor)
        return f"/proc/self/fd/{descriptor}"

    def cover(self, source: str, place: str) -> None:
        """Show the real `source` at `place`, and throw writes away. What cannot be overlaid stays read-only."""
        below = [point for point in self._mount_points if _is_below(point, place)]
        if not os.path.isdir(source):
            _mount(source, place, flags=_MS_BIND)
            return
        try:
            self._overlay(source, place)
        except OSError as error:
            if below and os.access(source, os.R_OK):
                self._rebuild(source, place)
            else:
                _mount(source, place, flags=_MS_BIND | _MS_REC)
                self.failures |= {path: error for path in self._writable if Path(path).is_relative_to(place)}
            return
        for point in below:
            if not any(_is_below(point, other) for other in below):
                self._cover_entry(source, place, os.path.relpath(point, place))

    def _cover_entry(self, source: str, place: str, name: str) -> None:
        # A mount may be hidden by a later one, dead, or another user's.
        if os.path.exists(f"{source}/{name}"):
            self.cover(f"{source}/{name}", f"{place}/{name}")

    def _overlay(self, source: str, place: str) -> None:
        layer = Path(tempfile.mkdtemp(dir=self._layers))
        (layer / "work").mkdir()
        self._copy(Path(source), layer / "upper")
        if not self._is_privileged:
            self._copy_foreign(Path(source), place, layer / "upper")
        lower = os.open(source, os.O_PATH)
        # Redirects let a folder be renamed. Only root may have them.
        features = "redirect_dir=on,index=off" if self._is_privileged else "userxattr"
        options = f"lowerdir=/proc/self/fd/{lower},upperdir={layer}/upper,workdir={layer}/work,{features}"
        try:
            _mount("overlay", place, "overlay", options=options)
        finally:
            os.close(lower)

    def _copy_foreign(self, source: Path, place: str, upper: Path) -> None:
        """Copy each writable path below `place`, and the folders above it, if any of them is foreign."""
        for path in self._writable:
            if _is_below(path, place):
                relative = Path(path).relative_to(place)
                steps = [*reversed(relative.parents[:-1]), relative]
                with contextlib.suppress(OSError):
                    if any(is_foreign((source / step).stat()) for step in steps):
                        for step in steps:
                            if not (upper / step).exists():
                                self._copy(source / step, upper / step)

    def _rebuild(self, source: str, place: str) -> None:
        """Replace the folder with a new one, which has a copy of each small file and a mount for all else."""
        folder = Path(tempfile.mkdtemp(dir=self._layers), "folder")
        self._copy(Path(source), folder)
        mounted = []
        for entry in Path(source).iterdir():
            with contextlib.suppress(OSError):
                if entry.is_symlink():
                    (folder / entry.name).symlink_to(entry.readlink())
                elif not self._copy(entry, folder / entry.name):
                    (folder / entry.name).touch()
                    mounted.append(entry.name)
                elif entry.is_dir():
                    mounted.append(entry.name)
        _mount(str(folder), place, flags=_MS_BIND)
        for name in mounted:
            self._cover_entry(source, place, name)

    def _copy(self, source: Path, copy: Path) -> bool:
        """Copy a small file, or a folder without its entries. Return False for anything else."""
        status = source.stat()
        if source.is_dir():
            copy.mkdir()
        elif source.is_file() and status.st_size <= min(_COPIED_OF_EACH, self._room):
            shutil.copyfile(source, copy)
            self._room -= status.st_size
        else:
            return False
        # The copy is ours, so it gives its owner what the original may have given its group.
        copy.chmod(status.st_mode | (0o700 if source.is_dir() else 0o600))
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        return True


def _outermost(paths: Iterable[str]) -> list[str]:
    """The folders that are below no other. The root cannot be mounted over, so its folders stand for it."""
    folders = set(paths)
    if "/" in folders:
        folders |= {entry.path for entry in os.scandir("/") if not entry.is_symlink()}
    stored = {path for path in folders if os.path.isdir(path) and not _is_kernels(path)}
    return sorted(path for path in stored if stored.isdisjoint(map(str, Path(path).parents)))


def _is_kernels(path: str) -> bool:
    return path == "/" or re.match(r"/(proc|sys|dev(?!/shm(/|$)))(/|$)", path) is not None


def _is_below(path: str, folder: str) -> bool:
    return path.startswith(folder + "/")


def _mount_points() -> set[str]:
    lines = Path("/proc/thread-self/mountinfo").read_bytes().splitlines()
    # Spaces and backslashes are written in octal.
    points = (
        re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4]) for line in lines
    )
    return set(map(os.fsdecode, points))


def _takes_attribute(folder: str, name: str) -> bool:
    try:
        os.setxattr(folder, name, b"")
    except OSError:
        return False
    return True


def _mount(source: str, place: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = map(os.fsencode, (source, place, kind))
    _call("mount", *names, ctypes.c_ulong(flags), os.fsencode(options), what=f"mounting on {place}")


def _set_read_only(place: str, read_only: bool, flags: int = 0) -> None:
    to_set, to_clear = (_MOUNT_ATTR_RDONLY, 0) if read_only else (0, _MOUNT_ATTR_RDONLY)
    request = struct.pack("4Q", to_set, to_clear, 0, 0)
    arguments = _AT_FDCWD, os.fsencode(place), flags, request, ctypes.c_size_t(len(request))
    _call("syscall", _SYS_MOUNT_SETATTR, *arguments, what="mount_setattr")


def _call(function: str, *arguments: object, what: str = "") -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{what or function}: {os.strerror(number)}")


if __name__ == "__main__":
    plan, *program = sys.argv[1:]
    try:
        prepare()
        _enter(*json.loads(Path(plan).read_text()))
        if program:
            os.execvp(program[0], program)
    except OSError as failure:
        sys.exit(str(failure))
