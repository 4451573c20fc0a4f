"""Read a Python file or a notebook into one syntax tree. Nothing that is read is ever run."""

import ast
import contextlib
import io
import json
import re
import stat
import symtable
import sys
import tokenize
import warnings
from bisect import bisect_right
from pathlib import Path
from typing import NamedTuple

import attrs

from reprodata.scan.analysis.nodes import Located

MAX_SOURCE_BYTES = 2 * 2**20
# Most of a notebook is its outputs.
MAX_NOTEBOOK_BYTES = 100 * 2**20

_MAGIC = re.compile(r"(\s*)(?:([\w.]+(?:\s*,\s*\w+)*\s*=\s*)?(?:%{1,2}[A-Za-z]|!(?!=))|\?|[\w.*]+\?\??\s*$)")
_BARE_MAGIC = re.compile(r"(\s*)(?:pip|conda|cd|ls|cat|mkdir|rm|cp|mv)\s+[^\s=(,]")
_IDENTIFIER_BYTES = re.sub(rb"[^\w\x80-\xff]", b" ", bytes(range(256)))
_PYTHON_CELL_MAGICS = ("time", "timeit", "capture", "prun", "python", "python3")


class Unreadable(Exception):
    """The file cannot be scanned. The message says why."""


class SourcePosition(NamedTuple):
    """A position as people count it, from 1. `cell` is None outside notebooks."""

    cell: int | None
    line: int
    column: int


class _Cell(NamedTuple):
    first_line: int
    number: int
    # The indentation that was dropped from its lines.
    margin: int


@attrs.define
class SourceFile:
    """A parsed file. A notebook's code cells are laid end to end, and `problems` names those left out."""

    tree: ast.Module = attrs.Factory(lambda: ast.Module([], []))
    lines: list[str] = attrs.Factory(list)
    cells: list[_Cell] = attrs.Factory(list)
    problems: list[str] = attrs.Factory(list)

    def locate(self, node: Located) -> SourcePosition:
        """Return where `node` starts, in characters. The parser counts columns in UTF-8 bytes."""
        column = len(self.lines[node.lineno - 1].encode()[: node.col_offset].decode(errors="ignore")) + 1
        if not self.cells:
            return SourcePosition(None, node.lineno, column)
        cell = self.cells[bisect_right(self.cells, node.lineno, key=lambda cell: cell.first_line) - 1]
        return SourcePosition(cell.number, node.lineno - cell.first_line + 1, column + cell.margin)

    def comments(self) -> dict[int, str]:
        """Return the comment on each line that has one, by line number."""
        tokens = tokenize.generate_tokens(io.StringIO("\n".join(self.lines) + "\n").readline)
        found = {}
        # Before Python 3.12 `tokenize` is not the parser's tokenizer, and rejects a few valid files.
        with contextlib.suppress(tokenize.TokenError, SyntaxError):
            for token in tokens:
                if token.type == tokenize.COMMENT:
                    found[token.start[0]] = token.string
        return found


def is_notebook(path: Path) -> bool:
    """Return whether the file is a Jupyter notebook, going by its suffix in any case."""
    return path.suffix.lower() == ".ipynb"


def _content(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable("it is not a regular file")
        _check_size(status.st_size, MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_SOURCE_BYTES)
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(error.strerror) from error


def identifiers(path: Path) -> set[bytes]:
    """Return every run of letters, digits and underscores in a file's code, found without parsing it."""
    content = _content(path)
    if is_notebook(path):
        content = "\n".join(text for _, text in _code_cells(content)).encode(errors="replace")
    return set(content.translate(_IDENTIFIER_BYTES).split())


def read(path: Path) -> SourceFile:
    """Parse a file. Raises `Unreadable`, or `RecursionError` for code that is nested too deeply."""
    content = _content(path)
    if is_notebook(path):
        return _notebook(content)
    try:
        text = _decode(content)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise Unreadable(
            f"it cannot be decoded ({error}); save it as UTF-8 or give it a coding line"
        ) from error
    return SourceFile(_parse(text), text.split("\n"))


def _decode(content: bytes) -> str:
    # `detect_encoding` wants the first two lines in UTF-8. Python does not, if one is a coding line.
    head = (line.decode(errors="ignore").encode() for line in content[:4096].splitlines(keepends=True))
    encoding, _ = tokenize.detect_encoding(head.__next__)
    return re.sub(r"\r\n?", "\n", content.decode(encoding))


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Unreadable(f"it is past the size limit of {limit // 2**20} MiB")


def _parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            # A bad escape in somebody's string is not our finding.
            warnings.simplefilter("ignore")
            if sys.version_info < (3, 11) and len(text) > 100_000:
                # This `ast.parse` crashes on a very long chain of operators. `symtable` raises first.
                with contextlib.suppress(SyntaxError):
                    symtable.symtable(text, "<source>", "exec")
            return ast.parse(text)
    except (SyntaxError, ValueError) as error:
        where = f"line {error.lineno}: " if isinstance(error, SyntaxError) and error.lineno else ""
        python = f"Python {sys.version_info.major}.{sys.version_info.minor}"
        raise Unreadable(f"{python} cannot parse it: {where}{getattr(error, 'msg', error)}") from error
    # The parser raises MemoryError when its own stack is full.
    except MemoryError as error:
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


def _notebook(content: bytes) -> SourceFile:
    source, cells = SourceFile(), _code_cells(content)
    _check_size(sum(len(text) for _, text in cells), MAX_SOURCE_BYTES)
    for number, text in cells:
        cell_magic = re.match(r"\s*%%(\w+)", text)
        if cell_magic and cell_magic[1] not in _PYTHON_CELL_MAGICS:
            continue
        lines = re.split(r"\r\n?|\n", text)
        # IPython drops the first line's indentation from the whole cell.
        margin = next((line[: -len(line.lstrip())] for line in lines if line.strip()), "")
        lines = [line.removeprefix(margin) for line in lines]
        try:
            try:
                tree = _parse("\n".join(lines))
            except Unreadable:
                lines = _without_magics(lines)
                tree = _parse("\n".join(lines))
        except Unreadable as error:
            source.problems.append(f"cell {number}: {error}")
            continue
        source.cells.append(_Cell(len(source.lines) + 1, number, len(margin)))
        source.tree.body += ast.increment_lineno(tree, len(source.lines)).body
        source.lines += lines
    return source


def _without_magics(lines: list[str]) -> list[str]:
    """Turn IPython's own lines into `pass`, so that every other line keeps its place."""
    result, continued = [], False
    for line in lines:
        magic = _MAGIC.match(line) or _BARE_MAGIC.match(line)
        result.append("" if continued else f"{magic[1]}pass" if magic else line)
        continued = bool(continued or magic) and line.endswith("\\")
    return result
