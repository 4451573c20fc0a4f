"""An index of one syntax tree: parents, scopes, and which binding a name refers to."""

import ast
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import TypeVar, cast

MAX_DEPTH = 500

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_Scope = Function | Comprehension | ast.ClassDef | ast.Module
_Node = TypeVar("_Node", bound=ast.AST)

# Operators and contexts are a third of all nodes, and no rule needs to find one.
_NOT_CHILDREN = {"ctx", "op", "ops", "id", "attr", "arg", "type_comment", "kind", "level"}
_CHILDREN = {
    kind: () if kind is ast.Constant else tuple(f for f in kind._fields if f not in _NOT_CHILDREN)
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
}


_NAME_FIELDS: dict[type, str] = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}
_NAME_FIELDS |= dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef), "name")


def spelling(node: ast.AST | None) -> str:
    """The last name in `a.b.name`, `config["name"]`, `config.get("name")`, `name()` or a definition."""
    if field := _NAME_FIELDS.get(type(node)):
        return str(getattr(node, field))
    if type(node) is not ast.Call and type(node) is not ast.Subscript:
        return ""
    match node:
        case (
            ast.Subscript(slice=ast.Constant(value=str(key)))
            | ast.Call(func=ast.Attribute(attr="get" | "pop"), args=[ast.Constant(value=str(key)), *_])
            | ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(value=str(key)), *_])
        ):
            return key if key.isidentifier() else ""
    return spelling(node.func if isinstance(node, ast.Call) else node.value)


@lru_cache(maxsize=8192)
def split_words(name: str) -> tuple[str, ...]:
    """`RandomCrop2D` and `random_crop_2d` both give random, crop, d."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


def words(node: ast.AST | None) -> set[str]:
    """The words in the spelling of `node`."""
    return set(split_words(spelling(node)))


def argument(call: ast.Call, position: int | None, *keywords: str) -> ast.expr | None:
    """The argument given by position or by one of the keywords, or the `*` or `**` that may hold it."""
    for keyword in call.keywords:
        if keyword.arg in keywords:
            return keyword.value
    if position is not None:
        for index, given in enumerate(call.args):
            if index == position or isinstance(given, ast.Starred):
                return given
    return next((keyword.value for keyword in call.keywords if keyword.arg is None), None)


def is_constant(node: ast.AST | None, *values: object) -> bool:
    """Whether `node` is a literal with one of these values. 0 is not False here."""
    return isinstance(node, ast.Constant) and any(repr(node.value) == repr(value) for value in values)


# The line and column at which a node starts, and ends.
start: Callable[[ast.AST], tuple[int, int]] = attrgetter("lineno", "col_offset")
end: Callable[[ast.AST], tuple[int, int]] = attrgetter("end_lineno", "end_col_offset")


class Tree:
    """One pass records every node's parent and type. The rest is worked out when a rule asks."""

    def __init__(self, root: ast.Module) -> None:
        """Raises `RecursionError` for a tree that is deeper than MAX_DEPTH."""
        self.root = root
        parent: dict[ast.AST, ast.AST] = {}
        by_type: dict[type, list[ast.AST]] = defaultdict(list)
        level: list[ast.AST] = [root]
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
        self.parent, self._by_type = parent, by_type
        self._scoped: dict[str, dict[ast.AST, list[ast.AST]]] = {}

    def all(self, kind: type[_Node]) -> list[_Node]:
        """Every node of exactly this type."""
        return cast("list[_Node]", self._by_type.get(kind, []))

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """The nodes around `node`, innermost first."""
        while node is not self.root:
            node = self.parent[node]
            yield node

    def inside(self, node: ast.AST, outer: ast.AST) -> bool:
        """Whether `node` is `outer` or a part of it."""
        return node is outer or outer in self.ancestors(node)

    def statement(self, node: ast.AST) -> ast.AST:
        """The innermost statement that `node` is, or is in."""
        return next((n for n in (node, *self.ancestors(node)) if isinstance(n, ast.stmt)), node)

    def scopes(self, node: ast.AST) -> Iterator[ast.AST]:
        """The scopes that `node` runs in, innermost first. Defaults and decorators run outside theirs."""
        previous, child = node, node
        for outer in self.ancestors(node):
            if isinstance(outer, _Scope):
                if isinstance(outer, Comprehension):
                    runs_inside = previous is not outer.generators[0].iter
                elif isinstance(outer, ast.Lambda):
                    runs_inside = child is outer.body or isinstance(node, ast.arg)
                elif isinstance(outer, ast.Module):
                    runs_inside = True
                else:
                    runs_inside = isinstance(child, ast.stmt) or isinstance(node, ast.arg)
                if runs_inside:
                    yield outer
            previous, child = child, outer

    def function(self, node: ast.AST) -> Function | None:
        """The innermost function that `node` runs in."""
        return next((scope for scope in self.scopes(node) if isinstance(scope, Function)), None)

    def owner(self, node: ast.AST) -> ast.ClassDef | None:
        """The innermost class that `node` is in."""
        return next((outer for outer in self.ancestors(node) if isinstance(outer, ast.ClassDef)), None)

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
        found = defaultdict(list)
        for node in self.all(ast.Name):
            found[node.id].append(node)
        return dict(found)

    @cached_property
    def attributes(self) -> dict[str, list[ast.Attribute]]:
        """Every attribute, read or written, by name."""
        found = defaultdict(list)
        for node in self.all(ast.Attribute):
            found[node.attr].append(node)
        return dict(found)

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
            found[alias.asname or alias.name.partition(".")[0]].append(alias)
        for kind in (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs):
            for node in self._by_type.get(kind, ()):
                found[vars(node)["name"]].append(node)
        return dict(found)

    def bound_in(self, scope: ast.AST, name: str) -> list[ast.AST]:
        """The binders of `name` that belong to `scope`, in the order in which they take effect."""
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

    def takes_effect(self, binder: ast.AST) -> tuple[int, int]:
        """In `x = f(x)` the new `x` comes into being after the old one is read."""
        holder = self.parent[binder]
        while isinstance(holder, ast.Tuple | ast.List | ast.Starred):
            holder = self.parent[holder]
        if isinstance(holder, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
            return end(holder)
        return end(holder.iter) if isinstance(holder, ast.For) and binder is holder.target else start(binder)

    def bindings(self, use: ast.Name) -> list[ast.AST]:
        """The binders whose value `use` may see. A builtin has none."""
        if use.id not in self.binders:
            return []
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

    def reaching(self, binders: list[ast.AST], use: ast.AST, position: tuple[int, int]) -> list[ast.AST]:
        """Those of the ordered `binders` before `position` that no later one is sure to overwrite."""
        found = []
        for index in reversed(range(bisect_right(binders, position, key=self.takes_effect))):
            found.append(binders[index])
            if self.always_before(binders[index], use):
                break
        return found

    def always_before(self, first: ast.AST, then: ast.AST) -> bool:
        """Whether `first`, which is earlier in the file, lies on every path to `then`."""
        statement = self.statement(first)
        path = {then, *self.ancestors(then)}
        if statement in path:
            return True
        while isinstance(block := self.parent[statement], ast.With):
            statement = block
        if not isinstance(block, ast.If | ast.Try):
            return block in path
        branches = (block.body, block.orelse, getattr(block, "finalbody", []))
        return block in path and any(statement in b and not path.isdisjoint(b) for b in branches)
