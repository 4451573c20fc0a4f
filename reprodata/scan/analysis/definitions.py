"""Resolve names and attributes to their definitions, and find the uses of a definition, across files."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from reprodata.scan.analysis.nodes import Function, Nesting, argument, is_read, last_name, start
from reprodata.scan.analysis.project import Project
from reprodata.scan.analysis.tree import Node, Tree, bound_name


class WorkerLaunch(NamedTuple):
    """A call that makes a thread, a process or a pool run a function, and the arguments that it passes on."""

    call: ast.Call
    arguments: list[ast.expr]


class Definitions(Nesting):
    """Resolves names for one file, `tree`. Its methods accept nodes from any file of the project."""

    def __init__(self, tree: Tree, project: Project) -> None:
        """Each answer is worked out on first use, and kept."""
        super().__init__(project.parent)
        self.tree, self.project, self.tree_of = tree, project, project.tree_of
        self._lineages: dict[ast.ClassDef, list[ast.ClassDef]] = {}
        self._subclasses: dict[tuple[ast.ClassDef, bool], list[ast.ClassDef]] = {}
        self._references: dict[tuple[ast.AST, bool], list[ast.expr]] = {}
        self._owned: dict[tuple[Tree, str], dict[ast.AST | None, list[ast.AST]]] = {}

    def all(self, kind: type[Node]) -> list[Node]:
        """Return every node of exactly this type in this file."""
        return self.tree.all(kind)

    def is_here(self, node: ast.AST) -> bool:
        """Return whether `node` is in this file."""
        return self.tree_of(node) is self.tree

    def bindings(self, use: ast.Name) -> list[ast.AST]:
        """Return the binders in its own file whose value `use` may see."""
        return self.tree_of(use).bindings(use)

    def definitions(self, use: ast.AST) -> list[ast.AST]:
        """Return the binders behind a name or a module's attribute, following imports into the project."""
        binders = self.bindings(use) if isinstance(use, ast.Name) else []
        defined = [b for b in (*binders, *self.project.imported(use)) if not isinstance(b, ast.alias)]
        return defined or binders

    def assigned(self, target: ast.AST) -> ast.expr | None:
        """Return the expression that a plain assignment stores in `target`."""
        match holder := self.parent.get(target):
            case ast.Assign() | ast.AnnAssign() | ast.NamedExpr():
                return holder.value
            case ast.withitem():
                return holder.context_expr
            case ast.Tuple(elts=targets):
                values = self.assigned(holder)
                if isinstance(values, ast.Tuple) and len(values.elts) == len(targets):
                    return next(v for t, v in zip(targets, values.elts, strict=True) if t is target)
        return None

    def default(self, parameter: ast.arg) -> ast.expr | None:
        """Return the default value of a parameter."""
        signature = self.parent[parameter]
        assert isinstance(signature, ast.arguments)
        positional = reversed(signature.posonlyargs + signature.args)
        defaults: dict[ast.arg, ast.expr | None] = dict(
            zip(positional, reversed(signature.defaults), strict=False)
        )
        defaults.update(zip(signature.kwonlyargs, signature.kw_defaults, strict=True))
        return defaults.get(parameter)

    def parameters(self, function: Function) -> list[ast.arg]:
        """Return the parameters that a caller fills, which leaves out `self` and `cls`."""
        found = function.args.posonlyargs + function.args.args + function.args.kwonlyargs
        return found[1:] if found and found[0].arg in ("self", "cls") else found

    def given(self, call: ast.Call, function: Function, parameter: ast.arg) -> ast.expr | None:
        """Return the argument that `call` gives for a parameter of `function`."""
        position = self.parameters(function).index(parameter)
        if last_name(call) == "__init__" and call.args and last_name(call.args[0]) == "self":
            # In `Base.__init__(self, ...)`, the first argument is `self`.
            position += 1
        return argument(call, None if parameter in function.args.kwonlyargs else position, parameter.arg)

    def classes(self, node: ast.AST) -> list[ast.ClassDef]:
        """Return the classes of the project that `node` names."""
        return [binder for binder in self.definitions(node) if isinstance(binder, ast.ClassDef)]

    def lineage(self, owner: ast.ClassDef) -> list[ast.ClassDef]:
        """Return a class and those of its bases that are in the project, nearest first."""
        if owner not in self._lineages:
            found = self._lineages[owner] = [owner]
            for known in found:
                found += [base for named in known.bases for base in self.classes(named) if base not in found]
        return self._lineages[owner]

    def subclasses(self, owner: ast.ClassDef, across_files: bool = True) -> list[ast.ClassDef]:
        """Return a class and all that inherit from it."""
        if (owner, across_files) not in self._subclasses:
            found = self._subclasses[owner, across_files] = [owner]
            for known in found:
                holders = (self.parent[use] for use in self.references(known, across_files))
                found += [
                    subclass
                    for subclass in holders
                    if isinstance(subclass, ast.ClassDef) and subclass not in found
                ]
        return self._subclasses[owner, across_files]

    def attribute(self, owner: ast.ClassDef, name: str, skip: int = 0) -> list[ast.AST]:
        """Return the method or class attribute that a class has or inherits. `super()` passes `skip=1`."""
        bound = (self.tree_of(known).bound_in(known, name) for known in self.lineage(owner)[skip:])
        return next(filter(None, bound), [])

    def class_of(self, node: ast.AST) -> ast.ClassDef | None:
        """Return the class that `node` is, or is plainly an instance of."""
        match node:
            case ast.Name(id="self" | "cls"):
                return self.owner(node)
            case ast.Call():
                return next(iter(self.classes(node.func)), None)
            case ast.Attribute(value=ast.Name(id="self")):
                binders = self.members(node)
            case _:
                binders = self.definitions(node)
        for binder in binders:
            value = self.assigned(binder) if isinstance(binder, ast.expr) else None
            owner = self.class_of(value) if isinstance(value, ast.Call) else binder
            if isinstance(owner, ast.ClassDef):
                return owner
        return None

    def members(self, node: ast.Attribute, owner: ast.ClassDef | None = None) -> list[ast.AST]:
        """Return the assignments and definitions that `instance.name` may see, if it is an instance of `owner`."""
        if last_name(node.value) == "super" and (subclass := self.owner(node)):
            return self.attribute(subclass, node.attr, skip=1)
        owner = owner or self.class_of(node.value)
        if owner is None:
            return []
        stores = [store for known in self.lineage(owner) for store in self._stored_in(known, node.attr)]
        nearby = self.reaching([s for s in stores if self.same_body(s, node)], node, start(node))
        if nearby and self.always_before(nearby[-1], node):
            return nearby
        return stores + self.attribute(owner, node.attr)

    def same_body(self, first: ast.AST, second: ast.AST) -> bool:
        """Return whether two nodes are in one function, or at the top level of one file."""
        function = self.function(first)
        return function is self.function(second) and bool(
            function or self.tree_of(first) is self.tree_of(second)
        )

    def _stored_in(self, owner: ast.ClassDef, name: str) -> list[ast.AST]:
        tree = self.tree_of(owner)
        if (tree, name) not in self._owned:
            by_class = self._owned[tree, name] = {}
            for store in sorted(tree.stores.get(name, ()), key=start):
                by_class.setdefault(self.class_of(store.value), []).append(store)
        return self._owned[tree, name].get(owner, [])

    def references(self, binder: ast.AST, across_files: bool = True) -> list[ast.expr]:
        """Return the expressions that read a variable, an attribute or a definition, file by file and in order.

        Without `across_files`, only this file and the binder's own are searched, which is much quicker.
        """
        if (binder, across_files) not in self._references:
            tree, name = self.tree_of(binder), last_name(binder)
            scope = (
                self.class_of(binder.value)
                if isinstance(binder, ast.Attribute)
                else next(self.scopes(binder))
            )
            found: list[ast.expr] = [n for n in tree.names.get(name, ()) if binder in tree.bindings(n)]
            if isinstance(scope, ast.ClassDef):
                found += self._member_uses(binder, scope, across_files)
            elif scope is tree.root:
                found += self._imported_uses(binder, across_files)
            reads = [n for n in dict.fromkeys(found) if is_read(n) or type(self.parent[n]) is ast.AugAssign]
            self._references[binder, across_files] = sorted(
                reads, key=lambda n: (self.tree_of(n).path, start(n))
            )
        return self._references[binder, across_files]

    def _member_uses(self, binder: ast.AST, owner: ast.ClassDef, across_files: bool) -> Iterator[ast.expr]:
        name, bases = last_name(binder), self.lineage(owner)
        users = (
            self.project.mentioning(name, *(subclass.name for subclass in self.subclasses(owner)))
            if across_files
            else []
        )
        for tree in dict.fromkeys([self.tree, *map(self.tree_of, bases), *users]):
            for use in tree.attributes.get(name, ()):
                # In a base class, `self` may be an instance of this one.
                inherited = last_name(use.value) == "self" and self.owner(use) in bases
                if binder in self.members(use, owner if inherited else None):
                    yield use

    def _imported_uses(self, binder: ast.AST, across_files: bool) -> Iterator[ast.expr]:
        names = [last_name(binder)]
        for name in names:
            for tree in dict.fromkeys([self.tree, *(self.project.mentioning(name) if across_files else ())]):
                yield from (use for use in tree.uses_of_name(name) if binder in self.project.imported(use))
                for alias in tree.renamings.get(name, ()):
                    if bound_name(alias) not in names and binder in self.project.imported(alias):
                        names.append(bound_name(alias))

    def call_sites(self, function: Function, across_files: bool = True) -> list[ast.Call]:
        """Return the calls of a function. For `__init__`, include the calls of each class that has it."""
        uses = [*self.references(function, across_files)]
        if last_name(function) == "__init__" and (owner := self.owner(function)):
            subclasses = (
                subclass
                for subclass in self.subclasses(owner, across_files)
                if function in self.attribute(subclass, "__init__")
            )
            uses += [use for subclass in subclasses for use in self.references(subclass, across_files)]
        return [call for use in uses if (call := self.call_of(use))]

    def call_of(self, node: ast.AST) -> ast.Call | None:
        """Return the call whose callee is `node`, or None."""
        holder = self.parent[node]
        return holder if isinstance(holder, ast.Call) and holder.func is node else None

    def launches(self, function: Function, across_files: bool = True) -> Iterator[WorkerLaunch]:
        """Yield each call that hands `function` to a thread, a process or a pool."""
        for use in self.references(function, across_files):
            holder = self.parent[use]
            match self.parent[holder] if isinstance(holder, ast.keyword) else holder:
                case ast.Call(func=ast.Attribute(attr="submit"), args=[task, *rest]) as call if task is use:
                    yield WorkerLaunch(call, rest)
                case ast.Call() as call if (
                    use is argument(call, None, "target") or last_name(call) == "apply_async"
                ):
                    yield WorkerLaunch(call, getattr(argument(call, 1, "args"), "elts", []))
