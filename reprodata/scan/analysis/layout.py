"""What a file's location says about it. The answers do not depend on how its path was typed."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_ROOT_MARKS = (".git", "pyproject.toml", "setup.py")


def _is_root(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _ROOT_MARKS)


def is_package(folder: Path) -> bool:
    """Return whether the folder has an `__init__.py`."""
    return os.path.exists(folder / "__init__.py")


def is_test(path: Path) -> bool:
    """Return whether the file's name is that of a test or a conftest."""
    return bool(re.fullmatch(r"test_.*|.*(?<!train)_test|conftest", path.stem))


def _folders(path: Path) -> Iterator[Path]:
    """Yield the folders above an absolute path, up to its project's root."""
    for folder in path.parents:
        yield folder
        if _is_root(folder):
            break


def import_root(folder: Path) -> Path:
    """Return the first folder from this one upwards that is not a package. Its modules have top-level names."""
    return next((above for above in (folder, *folder.parents) if not is_package(above)), folder)


def project_root(folder: Path) -> Path | None:
    """Return the nearest folder that is marked as a project's root. An installed package is a project by itself."""
    for above in (folder, *folder.parents):
        if _is_root(above) or any(above.parent.glob("*.dist-info")):
            return above
    return None


def package_path(path: Path) -> list[str]:
    """Return the names of a file's packages and folder, then its own.

    Folders further up are left out, so that a project under /data is not all taken for data code.
    """
    names = [path.stem]
    for depth, folder in enumerate(path.parents):
        if _is_root(folder) or (depth and not is_package(folder)):
            break
        names.insert(0, folder.name)
    return names


def conftests(path: Path) -> list[Path]:
    """Return the conftest.py files that pytest loads for the test file at `path`."""
    files = (folder / "conftest.py" for folder in _folders(path))
    return [file for file in files if os.path.isfile(file)]
