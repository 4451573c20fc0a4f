"""An index of one file: its nodes by type and by name, and which binding a name refers to."""

import ast
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import TypeVar, cast

from reprodata.scan.analysis import layout
from reprodata.scan.analysis.nodes import Comprehension, Function, Nesting, split_words, start
from reprodata.scan.analysis.source import SourceFile

MAX_DEPTH = 500

Node = TypeVar("Node", bound=ast.AST)

# Operators and contexts are a third of all nodes, and no rule needs to find one.
_NOT_CHILDREN = {"ctx", "op", "ops", "id", "attr", "arg", "type_comment", "kind", "level"}
_CHILDREN = {
    kind: () if kind is ast.Constant else tuple(f for f in kind._fields if f not in _NOT_CHILDREN)
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
}


def _grouped(nodes: list[Node], field: str) -> dict[str, list[Node]]:
    found = defaultdict(list)
    for node in nodes:
        found[getattr(node, field)].append(node)
    return dict(found)


def bound_name(alias: ast.alias) -> str:
    """Return the name that an import gives a value."""
    return alias.asname or alias.name.partition(".")[0]


class Tree(Nesting):
    """One parsed file. A single pass records every node's parent and type, and the rest is computed on demand."""

    def __init__(self, path: Path, source: SourceFile, parent: dict[ast.AST, ast.AST]) -> None:
        """`path` is absolute. Raises `RecursionError` for a tree that is deeper than MAX_DEPTH."""
        super().__init__(parent)
        self.path, self.source, self.root = path, source, source.tree
        self.folder, self.is_test = path.parent, layout.is_test(path)
        by_type: dict[type, list[ast.AST]] = defaultdict(list)
        level: list[ast.AST] = [self.root]
        for _ in range(MAX_DEPTH):
            below = []
            for node in level:
                kind = type(node)
                by_type[kind].append(node)
                for field in _CHILDREN[kind]:
                    value = getattr(node, field)
                    if type(value) is list:
                        for child in value:
                            if type(child) in _CHILDREN:
                                parent[child] = node
                                below.append(child)
                    elif type(value) in _CHILDREN:
                        parent[value] = node
                        below.append(value)
            level = below
            if not level:
                break
        else:
            raise RecursionError
        self._by_type = by_type
        self._bindings: dict[ast.Name, list[ast.AST]] = {}
        self._scoped: dict[str, dict[ast.AST, list[ast.AST]]] = {}

    def all(self, kind: type[Node]) -> list[Node]:
        """Return every node of exactly this type."""
        return cast("list[Node]", self._by_type.get(kind, []))

    @cached_property
    def path_words(self) -> set[str]:
        """The words in the names of the file and its packages."""
        return {word for piece in layout.package_path(self.path) for word in split_words(piece)}

    @cached_property
    def generator_functions(self) -> set[Function | None]:
        """The functions that yield."""
        return {self.function(node) for node in (*self.all(ast.Yield), *self.all(ast.YieldFrom))}

    @cached_property
    def returns(self) -> dict[Function | None, list[ast.expr]]:
        """The expressions that each function returns."""
        found: dict[Function | None, list[ast.expr]] = {node: [node.body] for node in self.all(ast.Lambda)}
        for node in self.all(ast.Return):
            if node.value:
                found.setdefault(self.function(node), []).append(node.value)
        return found

    @cached_property
    def names(self) -> dict[str, list[ast.Name]]:
        """Every variable, read or written, by name."""
        return _grouped(self.all(ast.Name), "id")

    @cached_property
    def attributes(self) -> dict[str, list[ast.Attribute]]:
        """Every attribute, read or written, by name."""
        return _grouped(self.all(ast.Attribute), "attr")

    @cached_property
    def stores(self) -> dict[str, list[ast.Attribute]]:
        """Every attribute that is assigned to, by name."""
        return _grouped([node for node in self.all(ast.Attribute) if type(node.ctx) is ast.Store], "attr")

    @cached_property
    def renamings(self) -> dict[str, list[ast.alias]]:
        """Every `import ... as`, by the name that it replaces."""
        return _grouped([alias for alias in self.all(ast.alias) if alias.asname], "name")

    def uses_of_name(self, name: str) -> list[ast.Name | ast.Attribute]:
        """Return the variables and attributes that have this name."""
        return [*self.names.get(name, ()), *self.attributes.get(name, ())]

    @cached_property
    def binders(self) -> dict[str, list[ast.AST]]:
        """Every node that gives a name a value, by name."""
        found: dict[str, list[ast.AST]] = defaultdict(list)
        for name in self.all(ast.Name):
            if type(name.ctx) is ast.Store:
                found[name.id].append(name)
        for parameter in self.all(ast.arg):
            found[parameter.arg].append(parameter)
        for alias in self.all(ast.alias):
            found[bound_name(alias)].append(alias)
        for kind in (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs):
            for node in self._by_type.get(kind, ()):
                found[vars(node)["name"]].append(node)
        return dict(found)

    def bound_in(self, scope: ast.AST, name: str) -> list[ast.AST]:
        """Return the binders of `name` that belong to `scope`, in the order in which they take effect."""
        if name not in self._scoped:
            self._scoped[name] = {}
            for binder in sorted(self.binders.get(name, ()), key=self.takes_effect):
                self._scoped[name].setdefault(self._home(binder, name), []).append(binder)
        return self._scoped[name].get(scope, [])

    def _home(self, binder: ast.AST, name: str) -> ast.AST:
        scopes = self.scopes(binder)
        if isinstance(self.parent[binder], ast.NamedExpr):
            scopes = (scope for scope in scopes if not isinstance(scope, Comprehension))
        scope = next(scopes)
        if any(name in n.names and self.function(n) is scope for n in self.all(ast.Global)):
            return self.root
        if any(name in n.names and self.function(n) is scope for n in self.all(ast.Nonlocal)):
            return next(scopes)
        return scope

    def bindings(self, use: ast.Name) -> list[ast.AST]:
        """Return the binders whose value `use` may see. A builtin has none."""
        if use not in self._bindings:
            self._bindings[use] = self._look_up(use) if use.id in self.binders else []
        return self._bindings[use]

    def _look_up(self, use: ast.Name) -> list[ast.AST]:
        deferred = False
        for depth, scope in enumerate(self.scopes(use)):
            binders = [] if depth and isinstance(scope, ast.ClassDef) else self.bound_in(scope, use.id)
            if binders and isinstance(scope, Comprehension):
                return binders
            if binders and deferred:
                # A function runs later than it is defined, so it sees what its outer scope ends up with.
                return self.reaching(binders, scope, self.takes_effect(binders[-1]))
            earlier = self.reaching(binders, use, start(use))
            if earlier or (binders and isinstance(scope, Function)):
                return earlier or binders
            deferred = deferred or isinstance(scope, Function)
        return []
