"""Questions about a syntax node that need only the node and those around it."""

import ast
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import attrgetter

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
# The nodes that a finding can point at.
Located = ast.expr | ast.stmt | ast.arg
_Scope = Function | Comprehension | ast.ClassDef | ast.Module

_NAME_FIELDS: dict[type, str] = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}
_NAME_FIELDS |= dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef), "name")


def last_name(node: ast.AST | None) -> str:
    """Return the last name in `a.b.name`, `config["name"]`, `config.get("name")`, `name()` or a definition."""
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
    return last_name(node.func if isinstance(node, ast.Call) else node.value)


@lru_cache(maxsize=8192)
def split_words(name: str) -> tuple[str, ...]:
    """Split a name into lower-case words. `RandomCrop2D` and `random_crop_2d` both give random, crop, d."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


def words(node: ast.AST | None) -> set[str]:
    """Return the words in the last name of `node`."""
    return set(split_words(last_name(node)))


def argument(call: ast.Call, position: int | None, *keywords: str) -> ast.expr | None:
    """Return the argument given by position or by one of the keywords, or the `*` or `**` that may hold it."""
    for keyword in call.keywords:
        if keyword.arg in keywords:
            return keyword.value
    if position is not None:
        for index, given in enumerate(call.args):
            if index == position or isinstance(given, ast.Starred):
                return given
    return next((keyword.value for keyword in call.keywords if keyword.arg is None), None)


def is_constant(node: ast.AST | None, *values: object) -> bool:
    """Return whether `node` is a literal with one of these values. 0 is not False here."""
    return isinstance(node, ast.Constant) and any(repr(node.value) == repr(value) for value in values)


# The line and column at which a node starts, and ends.
start: Callable[[ast.AST], tuple[int, int]] = attrgetter("lineno", "col_offset")
end: Callable[[ast.AST], tuple[int, int]] = attrgetter("end_lineno", "end_col_offset")


def is_read(node: ast.AST) -> bool:
    """Return whether a name, an attribute or a subscript is read, as opposed to assigned to or deleted."""
    return isinstance(getattr(node, "ctx", None), ast.Load)


def vocabulary(text: str) -> frozenset[str]:
    """Return the space-separated words of `text`."""
    return frozenset(text.split())


class Nesting:
    """How nodes lie inside each other, and which of them run first."""

    def __init__(self, parent: dict[ast.AST, ast.AST]) -> None:
        """All the files of a project share `parent`, so any of their nodes may be asked about."""
        self.parent = parent

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the nodes around `node`, innermost first."""
        outer = self.parent.get(node)
        while outer is not None:
            yield outer
            outer = self.parent.get(outer)

    def inside(self, node: ast.AST, outer: ast.AST) -> bool:
        """Return whether `node` is `outer` or a part of it."""
        return node is outer or outer in self.ancestors(node)

    def statement(self, node: ast.AST) -> ast.AST:
        """Return the innermost statement that `node` is, or is in."""
        return next((n for n in (node, *self.ancestors(node)) if isinstance(n, ast.stmt)), node)

    def scopes(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the scopes that `node` runs in, innermost first. Defaults and decorators run outside theirs."""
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
        """Return the innermost function that `node` runs in."""
        return next((scope for scope in self.scopes(node) if isinstance(scope, Function)), None)

    def owner(self, node: ast.AST) -> ast.ClassDef | None:
        """Return the innermost class that `node` is in."""
        return next((outer for outer in self.ancestors(node) if isinstance(outer, ast.ClassDef)), None)

    def loops(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the loops and comprehensions around `node` in its own function, innermost first."""
        for outer in self.ancestors(node):
            if isinstance(outer, Function):
                break
            if isinstance(outer, ast.For | ast.While | Comprehension):
                yield outer

    def targets(self, value: ast.AST) -> list[ast.expr]:
        """Return the targets of the assignment that `value` is part of."""
        match statement := self.statement(value):
            case ast.Assign():
                return statement.targets
            case ast.AnnAssign():
                return [statement.target]
        return []

    def takes_effect(self, binder: ast.AST) -> tuple[int, int]:
        """Return the position from which a binder's value holds. In `x = f(x)`, that is after the old `x` is read."""
        holder = self.parent[binder]
        while isinstance(holder, ast.Tuple | ast.List | ast.Starred):
            holder = self.parent[holder]
        if isinstance(holder, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
            return end(holder)
        return end(holder.iter) if isinstance(holder, ast.For) and binder is holder.target else start(binder)

    def reaching(self, binders: list[ast.AST], use: ast.AST, position: tuple[int, int]) -> list[ast.AST]:
        """Return the ordered `binders` before `position`, less those that a later one is sure to overwrite."""
        found = []
        for index in reversed(range(bisect_right(binders, position, key=self.takes_effect))):
            found.append(binders[index])
            if self.always_before(binders[index], use):
                break
        return found

    def always_before(self, first: ast.AST, then: ast.AST) -> bool:
        """Return whether `first`, which is earlier in the file, lies on every path to `then`."""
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
