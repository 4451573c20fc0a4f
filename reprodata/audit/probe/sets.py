"""Find the lines whose result follows the hash seed: those that take a set's order, and those that call `hash()`.

Python has no hook for iterating over a set. So the user's code is compiled again, with a call of ours round whatever
it loops over, unpacks, or hands to a function such as `list`. That call sorts a set, or reverses it on the lines that
the trial varies. This is done only in the trials that look for the line, after other hash seeds have shown an effect.

The invariant: line numbers stay as they are, and anything but a set goes through untouched.
"""

import ast
import builtins
import contextlib
import functools
import gc
import numbers
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from reprodata import nested
from reprodata.audit.probe.trace import Trace, caller, is_user

_ORDERED, _POPPED = "__audit_ordered__", "__audit_popped__"
# Functions and methods that loop over an argument, and take a list as well as a set.
_TAKE_ORDER = frozenset(
    {"list", "tuple", "iter", "enumerate", "zip", "map", "filter", "dict", "sorted", "min", "max", "sum"}
    | {"join", "extend", "fromkeys", "fromiter", "chain", "cycle", "islice", "product", "combinations"}
    | {"deque", "Counter", "OrderedDict", "Index", "Series", "sample", "imap", "tqdm"}
)


def _through(name: str, value: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), [value], []), value)


def _rewrite(tree: ast.Module) -> ast.Module:
    for node in list(ast.walk(tree)):
        match node:
            case ast.For() | ast.comprehension():
                node.iter = _through(_ORDERED, node.iter)
            case (
                ast.YieldFrom() | ast.Starred(ctx=ast.Load()) | ast.Assign(targets=[ast.Tuple() | ast.List()])
            ):
                node.value = _through(_ORDERED, node.value)
            case ast.Call(func=ast.Attribute(attr="pop") as method, args=[], keywords=[]):
                method.value = _through(_POPPED, method.value)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in _TAKE_ORDER:
                # These three depend on the order only through ties, which need a `key`.
                if name not in ("sorted", "min", "max") or node.keywords:
                    node.args = [
                        each if isinstance(each, ast.Starred) else _through(_ORDERED, each)
                        for each in node.args
                    ]
    return ast.fix_missing_locations(tree)


def compiled(path: str) -> CodeType:
    """Compile a file from its source, since cached bytecode misses an edit made within the same second."""
    tree = ast.parse(Path(path).read_bytes(), path)
    return compile(_rewrite(tree) if hasattr(builtins, _ORDERED) else tree, path, "exec", dont_inherit=True)


def _hashes_by_value(value: object) -> bool:
    return any("__hash__" in vars(kind) for kind in type(value).__mro__[:-1])


def _follows_hash_seed(value: object) -> bool:
    """Return True if the value's hash depends on PYTHONHASHSEED.

    Numbers hash alike in each process, and objects that hash by their address cannot be sorted.
    """
    return any(
        leaf is not None and not isinstance(leaf, numbers.Number) and _hashes_by_value(leaf)
        for leaf in nested.leaves(value, lambda each: isinstance(each, tuple))
    )


def install(trace: Trace) -> None:
    """From now on, compile the user's modules so that they report to `trace`."""
    stock_hash, stock_get_code = hash, SourceFileLoader.get_code

    def is_varied(where: str | None) -> bool:
        trace.log("hash", where)
        return trace.conditions.sets == "reversed" and trace.varies(where)

    def order_of(value: Any, where: str | None) -> list[Any] | None:
        if type(value) in (set, frozenset) and len(value) > 1 and any(map(_follows_hash_seed, value)):
            return sorted(value, key=repr, reverse=is_varied(where))
        return None

    def ordered(value: object) -> object:
        return order_of(value, caller()) or value

    def popped(value: Any) -> object:
        if type(value) is not set or (order := order_of(value, caller())) is None:
            return value
        value.remove(order[0])
        return order[:1]

    @functools.wraps(stock_hash)
    def varied_hash(value: object) -> int:
        where = caller()
        return (
            ~stock_hash(value)
            if where and _follows_hash_seed(value) and is_varied(where)
            else stock_hash(value)
        )

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        path = loader.get_filename(fullname)
        return compiled(path) if is_user(path) else stock_get_code(loader, fullname)

    vars(builtins).update({_ORDERED: ordered, _POPPED: popped, "hash": varied_hash})
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def recompile_unpickled() -> None:
    """Recompile the user's functions that came in a pickle, and so were never imported from their files."""
    functions = [thing for thing in gc.get_objects() if type(thing) is FunctionType]
    for function in functions:
        old = function.__code__
        if is_user(old.co_filename):
            matches = [new for new in _codes_in(old.co_filename) if _identity(new) == _identity(old)]
            if len(matches) == 1:
                function.__code__ = matches[0]


def _identity(code: CodeType) -> object:
    return code.co_name, code.co_firstlineno, code.co_freevars, code.co_varnames


def codes_below(code: CodeType) -> Iterator[CodeType]:
    """Yield the code of the functions, classes and comprehensions inside `code`, at any depth."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from codes_below(constant)


@functools.cache
def _codes_in(path: str) -> list[CodeType]:
    # A notebook's cell has no file.
    with contextlib.suppress(OSError, SyntaxError):
        return list(codes_below(compiled(path)))
    return []
