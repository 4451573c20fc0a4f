"""Choose the files that a scan reads."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from reprodata.scan.settings import SettingsByFolder

_SUFFIXES = (".py", ".pyw", ".ipynb")
_NEVER = {
    ".git",
    ".hg",
    ".svn",
    ".ipynb_checkpoints",
    ".tox",
    ".nox",
    ".venv",
    "node_modules",
    "site-packages",
}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta", "bin/activate", "Scripts/activate")


class _IgnoreFile(NamedTuple):
    folder: Path
    patterns: GitIgnoreSpec


_Ignores = list[_IgnoreFile]


def absolute(path: Path) -> Path:
    """Return the absolute path with links unresolved, so that a linked file keeps its project's settings."""
    return Path(os.path.abspath(path))


def walk(
    root: Path,
    settings: SettingsByFolder,
    failed: Callable[[Path, str], None],
    enters: Callable[[Path], bool] = bool,
) -> Iterator[Path]:
    """Yield the files below `root`, in the folders that `enters` accepts. `root` is read even if git ignores it."""
    pending = [(root, _ignores_above(absolute(root)))]
    while pending:
        folder, ignores = pending.pop()
        full = absolute(folder)
        ignores = ignores + _ignore_file(full, ".gitignore")
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            failed(folder, str(error.strerror))
            continue
        for entry in entries:
            path, is_folder = full / entry.name, entry.is_dir(follow_symlinks=False)
            wanted = (
                enters(path) and not _is_foreign(path)
                if is_folder
                else entry.name.lower().endswith(_SUFFIXES)
            )
            if not wanted or _ignored(path, is_folder, ignores) or settings[full].excludes(path, is_folder):
                continue
            if is_folder:
                pending.append((folder / entry.name, ignores))
            else:
                yield folder / entry.name


def _is_foreign(folder: Path) -> bool:
    return folder.name in _NEVER or any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _ignore_file(folder: Path, name: str) -> _Ignores:
    try:
        lines = (folder / name).read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    except OSError:
        return []
    spec = GitIgnoreSpec.from_lines([])
    for line in lines:
        # Git, too, passes over a pattern that makes no sense.
        with contextlib.suppress(ValueError):
            spec += GitIgnoreSpec.from_lines([line])
    return [_IgnoreFile(folder, spec)]


def _ignores_above(root: Path) -> _Ignores:
    """Return the patterns that reach `root` from the folders above it, up to the root of its repository."""
    folders = [root, *root.parents]
    top = next((n for n, folder in enumerate(folders) if os.path.exists(folder / ".git")), None)
    if top is None:
        top = folders.index(Path.cwd()) if Path.cwd() in folders else 0
    ignores = _ignore_file(folders[top], ".git/info/exclude")
    for index in range(top, 0, -1):
        ignores += _ignore_file(folders[index], ".gitignore")
        if _ignored(folders[index - 1], True, ignores):
            ignores = []
    return ignores


def _ignored(path: Path, is_folder: bool, ignores: _Ignores) -> bool:
    for folder, spec in reversed(ignores):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + ("/" if is_folder else "")).include
        if verdict is not None:
            return verdict
    return False
