"""The files of one project, and the imports that lead from one to another.

What is found in a file must not depend on which others were named with it, because pre-commit names only
the changed ones. So the project reads any of its files when a question leads there. For the way back, from
a definition to its users, it indexes the identifiers in each file, which is far cheaper than parsing them all.
"""

import ast
import builtins
import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

from reprodata.scan.analysis import layout, source
from reprodata.scan.analysis.nodes import last_name
from reprodata.scan.analysis.tree import Tree, bound_name


def _components_of(alias: ast.alias, statement: ast.AST) -> list[str]:
    """Return the components of the dotted name that is imported."""
    return f"{getattr(statement, 'module', '')}.{alias.name}".split(".")


class Project:
    """The files of one project. Each is parsed when it is first needed, and then kept."""

    def __init__(self, folder: Path, list_files: Callable[[], Iterable[Path]]) -> None:
        """`list_files` gives the absolute paths of the files that may use each other's definitions."""
        self.folder, self._list_files = folder, list_files
        self.parent: dict[ast.AST, ast.AST] = {}
        self._trees: dict[Path, Tree] = {}
        self._unreadable: set[Path] = set()
        self._by_root: dict[ast.AST, Tree] = {}
        self._modules: dict[tuple[Path, int, str], Tree | None] = {}
        self._imported: dict[ast.AST, list[ast.AST]] = {}
        self._bases: dict[Path, list[str]] = {}
        self._loads: dict[Tree, list[Tree]] = {}

    def tree(self, path: Path) -> Tree:
        """Return the parsed file at an absolute path. Raises as `source.read` does."""
        if path not in self._trees:
            # A folder without an `__init__.py` is a package too, as if it had an empty one.
            implied = path.name == "__init__.py" and not os.path.lexists(path)
            parsed = source.SourceFile() if implied else source.read(path)
            self._trees[path] = self._by_root[parsed.tree] = Tree(path, parsed, self.parent)
        return self._trees[path]

    def readable(self, paths: Iterable[Path]) -> Iterator[Tree]:
        """Yield the files that can be parsed. The others are reported when they are scanned themselves."""
        for path in (path for path in paths if path not in self._unreadable):
            try:
                yield self.tree(path)
            except (source.Unreadable, RecursionError):
                self._unreadable.add(path)

    def tree_of(self, node: ast.AST) -> Tree:
        """Return the file that `node` is in."""
        while (outer := self.parent.get(node)) is not None:
            node = outer
        return self._by_root[node]

    @cached_property
    def _files(self) -> list[Path]:
        return sorted(path for path in self._list_files() if not layout.is_test(path))

    @cached_property
    def _index(self) -> dict[bytes, list[int]]:
        """For each identifier, the positions in `_files` of the files that contain it."""
        found = defaultdict(list)
        for position, path in enumerate(self._files):
            with contextlib.suppress(source.Unreadable, RecursionError):
                for identifier in source.identifiers(path):
                    found[identifier].append(position)
        return dict(found)

    def mentioning(self, identifier: str, *others: str) -> list[Tree]:
        """Return the files, tests aside, that contain this identifier and, if `others` are given, one of those."""
        positions = set(self._index.get(identifier.encode(), ()))
        if others:
            positions &= {position for other in others for position in self._index.get(other.encode(), ())}
        return list(self.readable(self._files[position] for position in sorted(positions)))

    @cached_property
    def aliases(self) -> set[str]:
        """The names under which a file may offer a draw to others, as in `coin = random.random`."""
        names, found = ["random"], set[str]()
        for name in names:
            for tree in self.mentioning(name):
                given = (alias for aliases in tree.renamings.values() for alias in aliases)
                fresh = {
                    bound_name(alias) for alias in given if name in _components_of(alias, self.parent[alias])
                }
                top_level = (use for use in tree.uses_of_name(name) if tree.function(use) is None)
                fresh.update(last_name(target) for use in top_level for target in tree.targets(use))
                names += sorted(fresh - found)
                found |= fresh
        return found

    def imported(self, node: ast.AST) -> list[ast.AST]:
        """Return the binders and modules that an import, or a name that goes through one, leads to step by step."""
        if node not in self._imported:
            self._imported[node] = self._follow(node, frozenset())
        return self._imported[node]

    def _follow(self, node: ast.AST, trail: frozenset[ast.AST]) -> list[ast.AST]:
        """Follow one import. `trail` has the imports that led here, so that circular imports end."""
        steps: list[ast.AST] = []
        match node:
            case ast.Name(id=name):
                tree = self.tree_of(node)
                if binders := tree.bindings(node):
                    steps += [binder for binder in binders if isinstance(binder, ast.alias)]
                elif not hasattr(builtins, name):
                    steps += self._starred(tree, name, set())
            case ast.Attribute(value=ast.Name() | ast.Attribute() as value, attr=name):
                for root in self.imported(value):
                    steps += self._member(self._by_root[root], name, trail) if root in self._by_root else []
            case ast.alias(name=name) if module := self._module_of(node):
                trail |= {node}
                if isinstance(self.parent[node], ast.ImportFrom):
                    steps += self._member(module, name, trail)
                elif bound := module if node.asname else self._find(node, 0, name.partition(".")[0]):
                    steps.append(bound.root)
        onward = (step for step in steps if isinstance(step, ast.alias) and step not in trail)
        return steps + [further for step in onward for further in self._follow(step, trail)]

    def _member(self, module: Tree, name: str, trail: frozenset[ast.AST]) -> list[ast.AST]:
        if binders := [binder for binder in module.bound_in(module.root, name) if binder not in trail]:
            return binders
        is_package = module.path.stem == "__init__"
        submodule = self._find(module.root, 1, name) if is_package else None
        return [submodule.root] if submodule else self._starred(module, name, set())

    def _starred(self, tree: Tree, name: str, seen: set[Tree]) -> list[ast.AST]:
        """Return the binders that `from ... import *` brings into a file. The last such import wins."""
        seen.add(tree)
        for module in map(self._module_of, reversed(tree.binders.get("*", ()))):
            if module is None or module in seen:
                continue
            if found := module.bound_in(module.root, name) or self._starred(module, name, seen):
                return found
        return []

    def _module_of(self, alias: ast.AST) -> Tree | None:
        match statement := self.parent[alias]:
            case ast.ImportFrom():
                return self._find(alias, statement.level, statement.module or "")
        return self._find(alias, 0, vars(alias)["name"])

    def _find(self, importer: ast.AST, level: int, name: str) -> Tree | None:
        """Return the project's module with this name, as seen from `importer`. `level` counts the leading dots."""
        folder = self.tree_of(importer).folder
        if (key := (folder, level, name)) not in self._modules:
            stems = ["/".join((base, *name.split("."))) for base in self._search_path(folder, level, name)]
            endings = ("/__init__.py", ".py") if name else ("/__init__.py",)
            found = [file for stem in stems for ending in endings if os.path.isfile(file := stem + ending)]
            found = found or [f"{stem}/__init__.py" for stem in stems if os.path.isdir(stem)]
            self._modules[key] = next(self.readable(map(Path, found[:1])), None)
        return self._modules[key]

    def _search_path(self, folder: Path, level: int, name: str) -> list[str]:
        if level:
            return [str(above) for above in (folder, *folder.parents)[level - 1 : level]]
        package = name.partition(".")[0]
        if package in sys.stdlib_module_names:
            return []
        if folder not in self._bases:
            # Scripts put the folders above them on `sys.path`, or are run from one.
            top = layout.import_root(folder)
            above = [base for base in (top, *top.parents) if self.folder in base.parents]
            self._bases[folder] = [*map(str, (*above, self.folder, self.folder / "src"))]
        return self._bases[folder] + ([str(self.folder.parent)] if package == self.folder.name else [])

    def loaded_by(self, script: Tree) -> list[Tree]:
        """Return a file, and all of the project's files that it imports, directly or not."""
        found, seen = [script], {script}
        for tree in found:
            if tree not in self._loads:
                aliases = tree.all(ast.alias)
                modules = [*map(self._module_of, aliases), self._find(tree.root, 1, "")]
                modules += [self.tree_of(step) for alias in aliases for step in self.imported(alias)]
                self._loads[tree] = list(dict.fromkeys(filter(None, modules)))
            fresh = [module for module in self._loads[tree] if module not in seen]
            seen.update(fresh)
            found += fresh
        return found
