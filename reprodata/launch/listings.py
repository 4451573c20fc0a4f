"""Sort directory listings, whose order is otherwise the file system's, and keep position files out of them.

`os.walk`, `glob` and `pathlib` all go through `os.listdir` and `os.scandir`, so only those two are replaced, for as
long as the process lasts. Scripts list a folder to find their latest checkpoint or to prune old ones, and would trip
over a file that they did not write. The invariant: a script sees its folders as it would under `python`. So `os.rmdir`
takes a folder with nothing but position files for empty. Only what copies or deletes whole folders is shown them.
"""

import errno
import functools
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from reprodata.launch import swap
from reprodata.launch.resume.files import is_position_file

# Takes the names in a directory, and returns those to show, in the order to show them.
Order = Callable[[list[Any]], list[Any]]

_SEE_EVERYTHING = {"shutil", "tarfile", "reprodata"}
# Where Python 3.10 and 3.13 keep references of their own, if they were imported before us.
_HOLDERS = (("pathlib", "_NormalAccessor"), ("glob", "_StringGlobber"))


class _Entries(Iterator[Any]):
    """What `os.scandir` returns."""

    def __init__(self, entries: list[Any]) -> None:
        self.entries = iter(entries)

    def __next__(self) -> Any:
        return next(self.entries)

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self.entries = iter(())


def _is_hidden(name: str | bytes) -> bool:
    if not is_position_file(os.fsdecode(name)):
        return False
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if (module := str(frame.f_globals.get("__name__"))) != __name__:
            package = module.partition(".")[0]
            if package in _SEE_EVERYTHING or package not in sys.stdlib_module_names:
                return package not in _SEE_EVERYTHING
    return True


def _sorted_and_visible(names: list[Any]) -> list[Any]:
    return sorted(name for name in names if not _is_hidden(name))


def _listdir(order: Order, stock: Callable[..., Any], /, path: Any = None) -> list[Any]:
    return order(stock(path))


def _scandir(order: Order, stock: Callable[..., Any], /, path: Any = None) -> _Entries:
    with stock(path) as entries:
        by_name = {entry.name: entry for entry in entries}
    return _Entries([by_name[name] for name in order(list(by_name))])


def _rmdir(stock: Callable[..., Any], /, path: Any, *, dir_fd: int | None = None) -> None:
    try:
        return stock(path, dir_fd=dir_fd)  # type: ignore[no-any-return]
    except OSError as error:
        if error.errno != errno.ENOTEMPTY or dir_fd is not None:
            raise
        folder = os.fsdecode(path)
        left = inspect.unwrap(os.listdir)(folder)
        if not all(map(is_position_file, left)):
            raise
    for name in left:
        os.unlink(os.path.join(folder, name))
    stock(path)


def sort() -> None:
    """From now on, list each directory in the order of its names."""
    arrange(_sorted_and_visible)
    replace_in_os("rmdir", _rmdir)


def arrange(order: Order) -> None:
    """From now on, list each directory as `order` says."""
    replace_in_os("listdir", _listdir, order)
    replace_in_os("scandir", _scandir, order)


def replace_in_os(name: str, function: Callable[..., Any], *arguments: object) -> None:
    """Make `os.name(...)` call `function(*arguments, stock, ...)`, also from where the standard library keeps it."""
    stock = getattr(os, name)
    ours = swap.replace_builtin(os, name, functools.partial(function, *arguments))
    # shutil.rmtree looks its functions up in these sets.
    for supported in (os.supports_fd, os.supports_dir_fd):
        if stock in supported:
            supported.add(ours)
    for module, attribute in _HOLDERS:
        holder = getattr(sys.modules.get(module), attribute, None)
        if getattr(holder, name, None) is stock:
            setattr(holder, name, staticmethod(ours))
