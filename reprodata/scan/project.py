"""What the project around a file says about it. The answers do not depend on how its path was typed."""

import os
from collections.abc import Iterator
from pathlib import Path


def _folders(path: Path) -> Iterator[tuple[Path, bool]]:
    """The folders above an absolute path, up to the project's root, and whether each is that root."""
    for folder in path.parents:
        is_root = any(os.path.exists(folder / mark) for mark in (".git", "pyproject.toml", "setup.py"))
        yield folder, is_root
        if is_root:
            break


def place(path: Path) -> list[str]:
    """A file's packages and folder, then its name. A project that lies under /data is not all data code."""
    parts = [path.stem]
    for depth, (folder, is_root) in enumerate(_folders(path)):
        if is_root or (depth and not os.path.exists(folder / "__init__.py")):
            break
        parts.insert(0, folder.name)
    return parts


def conftests(path: Path) -> list[Path]:
    """The conftest.py files that pytest loads for the test file at `path`."""
    files = (folder / "conftest.py" for folder, _ in _folders(path))
    return [file for file in files if os.path.isfile(file)]
