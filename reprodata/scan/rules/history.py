"""RD307: a dataset or a transform remembers the samples that it has served."""

import ast
from collections.abc import Iterator

from reprodata.scan import keys
from reprodata.scan.analysis.module import Module
from reprodata.scan.analysis.nodes import Function, is_read, last_name, start, vocabulary, words
from reprodata.scan.rules.base import Hits, rule

MUTATORS = vocabulary("append appendleft extend insert pop popleft remove reverse")
BOOKKEEPING = vocabulary(
    """cache cached caches lru memo hits misses time times timer stats errors failed failures warned
    warnings handles envs pid lock"""
)
_MEMORIES = vocabulary("last prev previous recent memory history buffer partner")


def serves_items(module: Module, node: ast.AST) -> bool:
    """Return whether `node` runs for single samples, in whichever order and worker they are asked for."""
    owner = module.owner(node)

    def is_entry(function: Function) -> bool:
        entered = module.owner(function)
        if entered is None or not (
            owner is None or owner in module.lineage(entered) or entered in module.lineage(owner)
        ):
            return False
        if last_name(function) == "__getitem__":
            return module.in_data_class(function)
        return last_name(function) in ("__call__", "apply") and module.is_transform(entered)

    # An iterator is meant to move on with each call.
    if last_name(module.function(node)) in ("", "__iter__", "__next__") or module.is_not_data_code(node):
        return False
    return any(map(is_entry, module.callers(node)))


def is_guarded(module: Module, node: ast.AST, name: str | None = None) -> bool:
    """Return whether `node` runs only if `name`, or anything, is found unset, as in lazy set-up and caches."""
    for outer in module.ancestors(node):
        for test in ast.walk(outer.test) if isinstance(outer, ast.If) else ():
            unset = isinstance(test, ast.UnaryOp) or last_name(test) in ("isinstance", "hasattr")
            unset |= isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Is | ast.NotIn)
            mentioned = (
                word for piece in ast.walk(test) for word in (last_name(piece), getattr(piece, "value", ""))
            )
            if unset and (name is None or name in mentioned):
                return True
    return False


def starts_afresh(module: Module, use: ast.Attribute) -> bool:
    """Return whether each call gives the attribute a new value before it comes to `use`."""
    callers = list(module.callers(use))
    for store in module.members(use):
        value, function = module.assigned(store), module.function(store)
        if value is None or store is use or function not in callers or module.is_set_up(function):
            continue
        if function is callers[0]:
            first = start(store) < start(use) and module.always_before(store, use)
        else:
            first = module.parent[module.statement(store)] is function
        if first and use.attr not in map(last_name, ast.walk(value)):
            return True
    return False


def _builds_on_itself(module: Module, store: ast.Attribute) -> bool:
    """Return whether a stored value depends on its last one, as in `self.n = self.n + 1` or a running maximum.

    `self.last = sample` counts too, after the last sample has been read.
    """
    match module.assigned(store):
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mod()) as value:
            return store.attr in map(last_name, ast.walk(value))
        case ast.Constant() | None:
            return False
    match module.parent[module.statement(store)]:
        case ast.If(test=ast.Compare(ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()]) as test):
            sizes = [
                arg
                for piece in ast.walk(test)
                if last_name(piece) == "len"
                for arg in getattr(piece, "args", ())
            ]
            return any(last_name(piece) == store.attr and piece not in sizes for piece in ast.walk(test))
    reads = (use for use in module.tree.attributes[store.attr] if is_read(use) and start(use) < start(store))
    return bool(words(store) & _MEMORIES) and any(module.same_body(use, store) for use in reads)


def _changes(module: Module) -> Iterator[ast.Name | ast.Attribute]:
    """Yield the attributes of `self` and the globals whose new value depends on their last one."""
    declared = {name for statement in module.all(ast.Global) for name in statement.names}
    changed: list[ast.expr] = [step.target for step in module.all(ast.AugAssign)]
    changed += [call.args[0] for call in module.calls_named("next") if call.args]
    changed += [call.value for name in MUTATORS for call in module.tree.attributes.get(name, ())]
    changed += [s for stores in module.tree.stores.values() for s in stores if _builds_on_itself(module, s)]
    for node in sorted(changed, key=start):
        match node:
            case ast.Attribute(value=ast.Name(id="self")) if owner := module.owner(node):
                if module.defines(owner, "__getitem__", "__call__"):
                    yield node
            case ast.Name(id=name, ctx=ast.Store()) if name in declared:
                yield node


def _shapes_sample(module: Module, use: ast.expr) -> bool:
    """Return whether this read of a changing value is for more than updating it, logging or cleaning up."""
    name = last_name(use)

    def matters(statement: ast.AST) -> bool:
        match statement:
            case ast.If():
                return any(map(matters, (*statement.body, *statement.orelse)))
            case ast.Expr(value=ast.Call(func=function)):
                own = last_name(getattr(function, "value", None)) == name
                return not (
                    own or module.is_reported(function) or words(function) & {"pop", "close", "collect"}
                )
            case ast.AugAssign(target=target) | ast.Assign(targets=[target]):
                return last_name(target) != name
        return not isinstance(statement, ast.Delete | ast.Assert | ast.Raise | ast.Pass)

    return is_read(use) and matters(module.statement(use)) and serves_items(module, use)


@rule(
    keys.SAMPLE_HISTORY,
    why="""A dataset or a transform counts its calls, or keeps recent samples, and what it returns depends
    on that. Each worker has its own count and sees other samples, so the data changes with the number of
    workers and after a resume.""",
    fix="""Compute the sample from its index and the epoch, which `set_epoch` can give the dataset. Pick
    partners for a mosaic or a mixup by index, from the whole dataset.""",
)
def sample_history(module: Module) -> Hits:
    """Report the first change of each value that one sample leaves behind for the next."""
    reported = set()
    for node in _changes(module):
        name, owner = last_name(node), module.owner(node)
        if (owner, name) in reported or words(node) & BOOKKEEPING or is_guarded(module, node, name):
            continue
        if not serves_items(module, node):
            continue
        if isinstance(node, ast.Name):
            uses: list[ast.expr] = [*module.tree.names[name]]
        elif starts_afresh(module, node):
            continue
        else:
            uses = [use for store in module.members(node) for use in module.references(store)]
        if any(_shapes_sample(module, use) for use in uses):
            reported.add((owner, name))
            yield node, f"`{name}` changes with each sample that is read, and later samples depend on it"
