"""Run the rules over files."""

import ast
import gc
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import attrs

from reprodata.errors import UsageError
from reprodata.scan import files
from reprodata.scan.analysis import layout, source
from reprodata.scan.analysis.module import Module
from reprodata.scan.analysis.nodes import Located
from reprodata.scan.analysis.project import Project
from reprodata.scan.analysis.tree import MAX_DEPTH, Tree
from reprodata.scan.rules import RULES, matching
from reprodata.scan.rules.base import Rule
from reprodata.scan.settings import SettingsByFolder


@attrs.frozen
class Finding:
    """One hazard. Cells, lines and columns count from 1, and `cell` is None outside notebooks."""

    path: Path
    cell: int | None
    line: int
    column: int
    rule: Rule
    message: str
    # The line without its comment and white space, which identifies the finding in a baseline.
    text: str


class Skipped(NamedTuple):
    """A file, folder or notebook cell that could not be read."""

    path: Path
    reason: str


@attrs.frozen
class Scanned:
    """A file that was read, the rules that ran on it, and the baseline that its settings name."""

    codes: frozenset[str]
    baseline: Path | None


@attrs.define
class Result:
    """The outcome of a scan. `notes` are remarks for standard error, which do not make it fail."""

    findings: list[Finding] = attrs.Factory(list)
    scanned: dict[Path, Scanned] = attrs.Factory(dict)
    skipped: list[Skipped] = attrs.Factory(list)
    notes: list[str] = attrs.Factory(list)


def scan(
    paths: Sequence[Path], select: frozenset[str] | None = None, ignore: frozenset[str] = frozenset()
) -> Result:
    """Scan files and folders. `select` replaces pyproject.toml's choice of rules, and `ignore` adds to it."""
    result, settings = Result(), SettingsByFolder()

    def choose(path: Path) -> Scanned:
        own = settings[files.absolute(path).parent]
        if codes := (own.select - own.ignore if select is None else select) - ignore:
            return Scanned(codes, own.baseline)
        raise UsageError(f"No rule is left to run on {path}: every selected rule is also ignored.")

    for root, members in _by_project(_files(paths, settings, result)).items():
        listing = partial(files.walk, root.folder, settings, lambda *failure: None, root.enters)
        with _collector_paused():
            _scan_project(Project(root.folder, listing), {path: choose(path) for path in members}, result)
    result.findings.sort(key=lambda finding: finding.path)
    return result


def _scan_project(project: Project, members: dict[Path, Scanned], result: Result) -> None:
    consulted: dict[Tree, Module] = {}
    for path, chosen in members.items():
        try:
            module = Module(project.tree(files.absolute(path)), project, consulted)
            _scan_file(path, module, chosen.codes, result)
            result.scanned[path] = chosen
        except source.Unreadable as error:
            result.skipped.append(Skipped(path, str(error)))
        except RecursionError:
            result.skipped.append(Skipped(path, f"it is past the nesting limit of {MAX_DEPTH} levels"))
    # The modules refer back to this dict, and the cycle would keep every syntax tree alive.
    consulted.clear()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector. Searching the syntax trees for cycles would take a sixth of the scan's time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _files(paths: Sequence[Path], settings: SettingsByFolder, result: Result) -> dict[Path, Path | None]:
    """Return the files to scan, each with the folder from `paths` in which it was found."""
    found: dict[Path, tuple[Path, Path | None]] = {}
    for given in paths:
        if not given.exists():
            raise UsageError(f"{given} does not exist. Give the path of a file or a folder.")
        full, is_folder = files.absolute(given), given.is_dir()
        # pre-commit names every changed file, so `exclude` has to hold for named files as well.
        if settings[full.parent].excludes(full, is_folder):
            result.notes.append(f"{given}: left out by `exclude` in pyproject.toml")
            continue
        below = files.walk(given, settings, lambda *failure: result.skipped.append(Skipped(*failure)))
        for path in below if is_folder else [given]:
            found.setdefault(files.absolute(path), (path, full if is_folder else None))
    return dict(sorted(found.values()))


class _Root(NamedTuple):
    folder: Path
    # Which of the folders below belong to the project.
    enters: Callable[[Path], bool] = bool


def _by_project(found: dict[Path, Path | None]) -> dict[_Root, list[Path]]:
    """Group the files by project. Where nothing marks a root, the named folder or the file's package is taken."""
    members = defaultdict(list)
    marked_root = cache(layout.project_root)
    for path, named in found.items():
        folder = files.absolute(path).parent
        root = marked_root(folder) or (named if named and not layout.is_package(named) else None)
        # A loose script may lie in a home folder, where only the packages beside it belong to its project.
        members[_Root(root) if root else _Root(layout.import_root(folder), layout.is_package)].append(path)
    return members


def _scan_file(path: Path, module: Module, codes: frozenset[str], result: Result) -> None:
    code = module.tree.source
    result.skipped += [Skipped(path, problem) for problem in code.problems]
    hits = [(RULES[name], *hit) for name in sorted(codes) for hit in RULES[name].check(module)]
    hits = [hit for hit in hits if module.is_here(hit[1])]
    # Finding the comments takes longer than parsing, and they seldom matter.
    commented = any("#" in code.lines[node.lineno - 1] for _, node, _ in hits)
    comments = code.comments() if commented or (hits and any("reprodata:" in s for s in code.lines)) else {}
    ignored = {line: _ignored_rules(comment) for line, comment in comments.items()}
    for label in sorted({label for labels in ignored.values() for label in labels if not matching(label)}):
        result.notes.append(f"{path}: an ignore comment names {label}, which is no rule")
    found = {}
    for rule, node, message in hits:
        labels = [label for line in _comment_lines(module, node) for label in ignored.get(line, ())]
        if not any(rule.code in matching(label) for label in labels):
            text = "".join(code.lines[node.lineno - 1].removesuffix(comments.get(node.lineno, "")).split())
            finding = Finding(path, *code.locate(node), rule, message, text)
            found[node.lineno, node.col_offset, rule.code] = finding
    result.findings += [found[key] for key in sorted(found)]


def _ignored_rules(comment: str) -> list[str]:
    """Return the labels that an ignore comment names. One without brackets covers every rule."""
    match = re.search(r"#\s*reprodata:\s*ignore(?![\w-])\s*(?:\[([^\]]*)\]?)?", comment)
    if match is None:
        return []
    return list(RULES) if match[1] is None else re.findall(r"[\w-]+", match[1])


def _comment_lines(module: Module, node: Located) -> set[int]:
    """Return the lines on which an ignore comment covers `node`.

    A formatter may move a comment to either end of a statement that it spreads over several lines.
    """
    lines = set(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    statement = module.statement(node)
    if isinstance(statement, ast.stmt):
        lines.add(statement.lineno)
        if not hasattr(statement, "body") and statement.end_lineno:
            lines.add(statement.end_lineno)
    return lines
