"""Read a Python file or a notebook into one syntax tree. Nothing that is read is ever run."""

import ast
import io
import json
import re
import stat
import sys
import tokenize
import warnings
from bisect import bisect_right
from importlib.util import decode_source
from pathlib import Path

import attrs

MAX_SOURCE_BYTES = 2 * 2**20
MAX_NOTEBOOK_BYTES = 100 * 2**20  # Most of a notebook is its outputs.

_MAGIC = re.compile(r"(\s*)(?:([\w.]+(?:\s*,\s*\w+)*\s*=\s*)?(?:%{1,2}[A-Za-z]|!(?!=))|\?|[\w.*]+\?\??\s*$)")
_BARE_MAGIC = re.compile(r"(\s*)(?:pip|conda|cd|ls|cat|mkdir|rm|cp|mv)\s+[^\s=(,]")
_PYTHON_CELL_MAGICS = ("time", "timeit", "capture", "prun", "python", "python3")
_IGNORE = re.compile(r"#\s*reprodata:\s*ignore(?![\w-])\s*(?:\[([^\]]*)\]?)?")


class Unreadable(Exception):
    """The file cannot be scanned. The message says why."""


@attrs.define
class Source:
    """A notebook's code cells are laid end to end. `cells` has each one's first line and its number."""

    tree: ast.Module = attrs.Factory(lambda: ast.Module([], []))
    lines: list[str] = attrs.Factory(list)
    cells: list[tuple[int, int]] = attrs.Factory(list)
    problems: list[str] = attrs.Factory(list)

    def locate(self, node: ast.expr | ast.stmt) -> tuple[int | None, int, int]:
        """The cell, line and column, each counted from 1. The parser counts columns in UTF-8 bytes."""
        column = len(self.lines[node.lineno - 1].encode()[: node.col_offset].decode(errors="ignore")) + 1
        if not self.cells:
            return None, node.lineno, column
        first, number = self.cells[bisect_right(self.cells, node.lineno, key=lambda cell: cell[0]) - 1]
        return number, node.lineno - first + 1, column

    def ignore_comments(self) -> dict[int, list[str]]:
        """The rules that each line's comment names. A comment that names none covers them all."""
        text = "\n".join(self.lines) + "\n"
        if not _IGNORE.search(text):
            return {}
        found = {}
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT and (match := _IGNORE.search(token.string)):
                found[token.start[0]] = ["RD"] if match[1] is None else re.findall(r"[\w-]+", match[1])
        return found


def read(path: Path) -> Source:
    notebook = path.suffix.lower() == ".ipynb"
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable("it is not a regular file")
        _check_size(status.st_size, MAX_NOTEBOOK_BYTES if notebook else MAX_SOURCE_BYTES)
        content = path.read_bytes()
    except OSError as error:
        raise Unreadable(error.strerror) from error
    if notebook:
        return _notebook(content)
    try:
        text = decode_source(content)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise Unreadable(
            f"it cannot be decoded ({error}); save it as UTF-8 or give it a coding line"
        ) from error
    return Source(_parse(text), text.split("\n"))


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Unreadable(f"it is past the size limit of {limit // 2**20} MiB")


def _parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A bad escape in somebody's string is not our finding.
            return ast.parse(text)
    except (SyntaxError, ValueError) as error:
        where = f"line {error.lineno}: " if isinstance(error, SyntaxError) and error.lineno else ""
        python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
        raise Unreadable(f"{python} cannot parse it: {where}{getattr(error, 'msg', error)}") from error
    except MemoryError as error:  # How the parser says that its own stack is full.
        raise RecursionError from error


def _code_cells(content: bytes) -> list[tuple[int, str]]:
    try:
        notebook = json.loads(content)
        metadata = notebook.get("metadata") or {}
        language = (metadata.get("kernelspec") or {}).get("language") or "python"
        cells = enumerate(notebook["cells"], 1)
        code = [(number, "".join(cell["source"])) for number, cell in cells if cell["cell_type"] == "code"]
        return code if language.lower().startswith(("python", "ipython")) else []
    except ValueError as error:
        raise Unreadable(f"it is not valid JSON ({error}); save it again from Jupyter") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise Unreadable("it is not a version 4 notebook; save it again from Jupyter") from error


def _notebook(content: bytes) -> Source:
    source, cells = Source(), _code_cells(content)
    _check_size(sum(len(text) for _, text in cells), MAX_SOURCE_BYTES)
    for number, text in cells:
        cell_magic = re.match(r"\s*%%(\w+)", text)
        if cell_magic and cell_magic[1] not in _PYTHON_CELL_MAGICS:
            continue
        lines = re.split(r"\r\n?|\n", text)
        try:
            try:
                tree = _parse("\n".join(lines))
            except Unreadable:
                lines = _without_magics(lines)
                tree = _parse("\n".join(lines))
        except Unreadable as error:
            source.problems.append(f"cell {number}: {error}")
            continue
        source.cells.append((len(source.lines) + 1, number))
        source.tree.body += ast.increment_lineno(tree, len(source.lines)).body
        source.lines += lines
    return source


def _without_magics(lines: list[str]) -> list[str]:
    """Turn IPython's own lines into `pass`, and drop the first line's indentation as IPython does."""
    margin = next((line[: -len(line.lstrip())] for line in lines if line.strip()), "")
    result, continued = [], False
    for line in (line.removeprefix(margin) for line in lines):
        magic = _MAGIC.match(line) or _BARE_MAGIC.match(line)
        result.append("" if continued else f"{magic[1]}pass" if magic else line)
        continued = bool(continued or magic) and line.endswith("\\")
    return result
