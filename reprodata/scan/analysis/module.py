"""One file as the rules see it, with the project's other files and with what reprodata already covers."""

import ast
from collections.abc import Iterable
from functools import cached_property

from reprodata.scan.analysis.context import Context
from reprodata.scan.analysis.libraries import ACTIVATORS, GENERATORS, SCOPING
from reprodata.scan.analysis.nodes import Function
from reprodata.scan.analysis.project import Project
from reprodata.scan.analysis.tree import Tree


class Module(Context):
    """The file that a rule checks, or a neighbour that it consults."""

    def __init__(self, tree: Tree, project: Project, consulted: dict[Tree, "Module"]) -> None:
        """`consulted` is shared within a project, so that what a neighbour has worked out is kept."""
        super().__init__(tree, project)
        self._consulted = consulted

    def view(self, tree: Tree) -> "Module":
        """Return the Module for any file of the project."""
        if tree is not self.tree and tree not in self._consulted:
            self._consulted[tree] = Module(tree, self.project, self._consulted)
        return self if tree is self.tree else self._consulted[tree]

    def neighbours(self, *words: str) -> list["Module"]:
        """Return this file, then the project's other files that contain one of these identifiers."""
        trees = (tree for word in words for tree in self.project.mentioning(word))
        return [self.view(tree) for tree in dict.fromkeys([self.tree, *trees])]

    @cached_property
    def program(self) -> set[Tree]:
        """The files that are loaded when this one is run."""
        return set(self.project.loaded_by(self.tree))

    @cached_property
    def _users_of_reprodata(self) -> list["Module"]:
        return [module for module in self.neighbours("reprodata") if "reprodata" in module.imports]

    @cached_property
    def activated(self) -> bool:
        """Whether this file is part of a program that calls `reprodata.activate()`."""
        return any(m.calls_to(ACTIVATORS) and self.tree in m.program for m in self._users_of_reprodata)

    def wrapped(self, node: ast.AST) -> bool:
        """Return whether `node` runs in a reprodata scope, where global and unseeded generators are private."""
        if self.activated or not self._users_of_reprodata:
            return self.activated
        if self._in_scope([node]):
            # A constructor runs before any scope exists. Only a generator that it keeps is adopted later.
            return not self.is_set_up(self.function(node)) or self.is_call_to(node, GENERATORS)
        return self._in_scope(use for function in self.callers(node) for use in self.references(function))

    def _in_scope(self, nodes: Iterable[ast.AST]) -> bool:
        around = {outer for node in nodes for outer in self.ancestors(node)}
        return any(around & module.scoped_code for module in self._users_of_reprodata)

    def handed_over(self, value: ast.AST) -> bool:
        """Return whether an object goes into a reprodata loader, which then seeds it and counts its epochs."""
        return self.activated or any(
            value in module.given_to_reprodata for module in self._users_of_reprodata
        )

    @cached_property
    def scoped_code(self) -> set[ast.AST]:
        """The blocks, functions and classes, of any file, that this one runs in a scope."""
        found: set[ast.AST] = set()
        for block in self.all(ast.With):
            if any(self._is_reprodata(item.context_expr) for item in block.items):
                found.add(block)
        for function in self.all(ast.FunctionDef):
            if any(map(self._is_reprodata, function.decorator_list)):
                found.add(function)
        found.update(piece for piece in self.given_to_reprodata if isinstance(piece, Function | ast.ClassDef))
        # Indexing or looping over an object runs its class's code, though no method is named.
        uses = [use for code in found for use in ast.walk(code) if isinstance(use, ast.Name | ast.Attribute)]
        classes = {piece for use in uses for piece in self.dependencies(use)} | found
        return found.union(*(self.lineage(piece) for piece in classes if isinstance(piece, ast.ClassDef)))

    @cached_property
    def given_to_reprodata(self) -> set[ast.AST]:
        """Everything that goes into the arguments of a pipeline, a wrapped reader or a reprodata loader."""
        calls = [call for call in self.all(ast.Call) if self._is_reprodata(call.func)]
        given = [value for call in calls for value in (*call.args, *call.keywords)]
        return {piece for value in given for piece in self.dependencies(value)}

    def _is_reprodata(self, node: ast.AST) -> bool:
        return any(name.startswith(SCOPING) for name in self.dotted(node))
