"""Which definition a name or an attribute refers to, and who refers to a definition, across files."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from reprodata.scan.analysis.nodes import Function, Nesting, argument, is_read, spelling, start
from reprodata.scan.analysis.project import Project
from reprodata.scan.analysis.tree import Node, Tree, bound_name


class Launch(NamedTuple):
    """A call that has a thread, a process or a pool run a function, and the arguments that it passes on."""

    call: ast.Call
    arguments: list[ast.expr]


class Definitions(Nesting):
    """Starts from one file, `tree`. A method that takes a node takes one from any file of the project."""

    def __init__(self, tree: Tree, project: Project) -> None:
        """Each answer is worked out on first use, and kept."""
        super().__init__(project.parent)
        self.tree, self.project, self.tree_of = tree, project, project.tree_of
        self._lineages: dict[ast.ClassDef, list[ast.ClassDef]] = {}
        self._heirs: dict[tuple[ast.ClassDef, bool], list[ast.ClassDef]] = {}
        self._references: dict[tuple[ast.AST, bool], list[ast.expr]] = {}
        self._owned: dict[tuple[Tree, str], dict[ast.AST | None, list[ast.AST]]] = {}

    def all(self, kind: type[Node]) -> list[Node]:
        """Every node of exactly this type in this file."""
        return self.tree.all(kind)

    def is_here(self, node: ast.AST) -> bool:
        """Whether `node` is in this file."""
        return self.tree_of(node) is self.tree

    def bindings(self, use: ast.Name) -> list[ast.AST]:
        """The binders in its own file whose value `use` may see."""
        return self.tree_of(use).bindings(use)

    def definitions(self, use: ast.AST) -> list[ast.AST]:
        """The binders behind a name or a module's attribute, past the imports that lead into the project."""
        binders = self.bindings(use) if isinstance(use, ast.Name) else []
        defined = [b for b in (*binders, *self.project.imported(use)) if not isinstance(b, ast.alias)]
        return defined or binders

    def assigned(self, target: ast.AST) -> ast.expr | None:
        """The expression that a plain assignment stores in `target`."""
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
        """The default value of a parameter."""
        signature = self.parent[parameter]
        assert isinstance(signature, ast.arguments)
        positional = reversed(signature.posonlyargs + signature.args)
        defaults: dict[ast.arg, ast.expr | None] = dict(
            zip(positional, reversed(signature.defaults), strict=False)
        )
        defaults.update(zip(signature.kwonlyargs, signature.kw_defaults, strict=True))
        return defaults.get(parameter)

    def parameters(self, function: Function) -> list[ast.arg]:
        """Those that a caller fills, so without `self`."""
        found = function.args.posonlyargs + function.args.args + function.args.kwonlyargs
        return found[1:] if found and found[0].arg in ("self", "cls") else found

    def given(self, call: ast.Call, function: Function, parameter: ast.arg) -> ast.expr | None:
        """The argument that `call` gives for a parameter of `function`."""
        position = self.parameters(function).index(parameter)
        if spelling(call) == "__init__" and call.args and spelling(call.args[0]) == "self":
            position += 1  # `Base.__init__(self, ...)`
        return argument(call, None if parameter in function.args.kwonlyargs else position, parameter.arg)

    def classes(self, node: ast.AST) -> list[ast.ClassDef]:
        """The classes of the project that `node` names."""
        return [binder for binder in self.definitions(node) if isinstance(binder, ast.ClassDef)]

    def lineage(self, owner: ast.ClassDef) -> list[ast.ClassDef]:
        """A class and those of its bases that are in the project, nearest first."""
        if owner not in self._lineages:
            found = self._lineages[owner] = [owner]
            for known in found:
                found += [base for named in known.bases for base in self.classes(named) if base not in found]
        return self._lineages[owner]

    def heirs(self, owner: ast.ClassDef, afar: bool = True) -> list[ast.ClassDef]:
        """A class and all that inherit from it."""
        if (owner, afar) not in self._heirs:
            found = self._heirs[owner, afar] = [owner]
            for known in found:
                holders = (self.parent[use] for use in self.references(known, afar))
                found += [heir for heir in holders if isinstance(heir, ast.ClassDef) and heir not in found]
        return self._heirs[owner, afar]

    def attribute(self, owner: ast.ClassDef, name: str, skip: int = 0) -> list[ast.AST]:
        """The method or class attribute that a class has or inherits. `super()` skips one class."""
        bound = (self.tree_of(known).bound_in(known, name) for known in self.lineage(owner)[skip:])
        return next(filter(None, bound), [])

    def class_of(self, node: ast.AST) -> ast.ClassDef | None:
        """The class that `node` is, or is plainly an instance of."""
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
        """The assignments and definitions that `instance.name` may see, if it is an instance of `owner`."""
        if spelling(node.value) == "super" and (heir := self.owner(node)):
            return self.attribute(heir, node.attr, skip=1)
        owner = owner or self.class_of(node.value)
        if owner is None:
            return []
        stores = [store for known in self.lineage(owner) for store in self._stored_in(known, node.attr)]
        nearby = self.reaching([s for s in stores if self.same_body(s, node)], node, start(node))
        if nearby and self.always_before(nearby[-1], node):
            return nearby
        return stores + self.attribute(owner, node.attr)

    def same_body(self, first: ast.AST, second: ast.AST) -> bool:
        """Whether two nodes are in one function, or at the top level of one file."""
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

    def references(self, binder: ast.AST, afar: bool = True) -> list[ast.expr]:
        """The expressions that read a variable, an attribute or a definition, file by file and in order.

        Without `afar`, only this file and the binder's own are searched, which is much quicker.
        """
        if (binder, afar) not in self._references:
            tree, name = self.tree_of(binder), spelling(binder)
            scope = (
                self.class_of(binder.value)
                if isinstance(binder, ast.Attribute)
                else next(self.scopes(binder))
            )
            found: list[ast.expr] = [n for n in tree.names.get(name, ()) if binder in tree.bindings(n)]
            if isinstance(scope, ast.ClassDef):
                found += self._member_uses(binder, scope, afar)
            elif scope is tree.root:
                found += self._imported_uses(binder, afar)
            reads = [n for n in dict.fromkeys(found) if is_read(n) or type(self.parent[n]) is ast.AugAssign]
            self._references[binder, afar] = sorted(reads, key=lambda n: (self.tree_of(n).path, start(n)))
        return self._references[binder, afar]

    def _member_uses(self, binder: ast.AST, owner: ast.ClassDef, afar: bool) -> Iterator[ast.expr]:
        name, bases = spelling(binder), self.lineage(owner)
        users = self.project.mentioning(name, *(heir.name for heir in self.heirs(owner))) if afar else []
        for tree in dict.fromkeys([self.tree, *map(self.tree_of, bases), *users]):
            for use in tree.attributes.get(name, ()):
                # In a base class, `self` may be an instance of this one.
                inherited = spelling(use.value) == "self" and self.owner(use) in bases
                if binder in self.members(use, owner if inherited else None):
                    yield use

    def _imported_uses(self, binder: ast.AST, afar: bool) -> Iterator[ast.expr]:
        names = [spelling(binder)]
        for name in names:
            for tree in dict.fromkeys([self.tree, *(self.project.mentioning(name) if afar else ())]):
                yield from (use for use in tree.spelled(name) if binder in self.project.imported(use))
                for alias in tree.renamings.get(name, ()):
                    if bound_name(alias) not in names and binder in self.project.imported(alias):
                        names.append(bound_name(alias))

    def call_sites(self, function: Function, afar: bool = True) -> list[ast.Call]:
        """The calls of a function. Those of `__init__` include the calls of each class that has it."""
        uses = [*self.references(function, afar)]
        if spelling(function) == "__init__" and (owner := self.owner(function)):
            heirs = (heir for heir in self.heirs(owner, afar) if function in self.attribute(heir, "__init__"))
            uses += [use for heir in heirs for use in self.references(heir, afar)]
        return [call for use in uses if (call := self.call_of(use))]

    def call_of(self, node: ast.AST) -> ast.Call | None:
        """The call in which `node` is what is called."""
        holder = self.parent[node]
        return holder if isinstance(holder, ast.Call) and holder.func is node else None

    def launches(self, function: Function, afar: bool = True) -> Iterator[Launch]:
        """Where `function` is handed to a thread, a process or a pool."""
        for use in self.references(function, afar):
            holder = self.parent[use]
            match self.parent[holder] if isinstance(holder, ast.keyword) else holder:
                case ast.Call(func=ast.Attribute(attr="submit"), args=[task, *rest]) as call if task is use:
                    yield Launch(call, rest)
                case ast.Call() as call if (
                    use is argument(call, None, "target") or spelling(call) == "apply_async"
                ):
                    yield Launch(call, getattr(argument(call, 1, "args"), "elts", []))
