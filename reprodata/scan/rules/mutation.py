"""RD308: reading a sample writes to the stored data. Follow each stored row forward to its first write."""

import ast
from collections.abc import Iterator

from reprodata.scan import keys
from reprodata.scan.analysis import libraries
from reprodata.scan.analysis.module import Module
from reprodata.scan.analysis.nodes import is_read, last_name, start, vocabulary, words
from reprodata.scan.rules.base import Hits, rule
from reprodata.scan.rules.history import BOOKKEEPING, MUTATORS, is_guarded, serves_items, starts_afresh

# Indexing these reads or builds a new object, so what comes out is the caller's own.
_LAZY = vocabulary("dataset datasets ds reader loader h hdf file files db store env df frame table")
_ARRAYS = vocabulary(
    """img im image mask box boxes bbox bboxes points pts keypoints kps joints coords x feat feats feature
    features signal audio wav waveform spec arr array volume tokens"""
)
_VIEWS = vocabulary("asarray from_numpy reshape ravel squeeze transpose view get")
_POSITIONS = vocabulary("indices indexes inds idxs ids mask keep choice order perm")
_TRANSFORMS = vocabulary("transform transforms augment aug flip")
_WRITERS = MUTATORS | vocabulary("add_ sub_ mul_ div_")


def _rows(module: Module) -> Iterator[ast.Subscript]:
    """Yield each `self.rows[i]` of a dataset that keeps its rows in memory."""
    for row in module.all(ast.Subscript):
        rows = row.value
        if (
            type(rows) is not ast.Attribute
            or last_name(rows.value) != "self"
            or words(rows) & (_LAZY | BOOKKEEPING)
        ):
            continue
        owner = module.owner(row)
        if not (owner and module.defines(owner, "__getitem__") and serves_items(module, row)):
            continue
        made_by = (
            name for piece in module.dependencies(rows, module.is_here) for name in module.dotted(piece)
        )
        lazy = module.class_of(rows) or any(name in ("h5py", "zarr") for name in made_by)
        if not (lazy or _copies(row) or starts_afresh(module, rows)):
            yield row


def _copies(subscript: ast.Subscript) -> bool:
    """Return whether the subscript makes a copy, as indexing with a list of positions or a mask does."""
    pieces = (
        getattr(subscript.slice, "elts", []) if isinstance(subscript.slice, ast.Tuple) else [subscript.slice]
    )
    return any(isinstance(piece, ast.List | ast.Compare) or words(piece) & _POSITIONS for piece in pieces)


def _builds_up(module: Module, target: ast.Subscript) -> bool:
    """Return whether a second write gives another result than the first. Storing a decoded image does not."""
    value = module.assigned(target)
    if value is None or is_guarded(module, target, last_name(target.value)):
        return isinstance(module.parent[target], ast.AugAssign)

    def nearby(piece: ast.AST) -> bool:
        return module.same_body(piece, target) and not isinstance(piece, ast.arg)

    pieces = list(module.dependencies(value, nearby))
    if any(
        module.is_call_to(p, libraries.GLOBAL_DRAWS)
        for p in (*pieces, *module.dependencies(target.slice, nearby))
    ):
        return True
    # Otherwise a field has to be computed from itself, or a part of an array from any of its parts.
    is_field = isinstance(getattr(target.slice, "value", None), str)
    reads = [piece for piece in pieces if isinstance(piece, ast.Subscript)]
    if is_field:
        circular = ast.unparse(target) in map(ast.unparse, reads)
    else:
        circular = ast.unparse(target.value) in (ast.unparse(read.value) for read in reads)
    return circular and any(
        isinstance(piece, ast.BinOp | ast.Slice) or words(piece) & _TRANSFORMS for piece in pieces
    )


def _is_array(module: Module, name: ast.Name) -> bool:
    """Return whether the variable seems to be an array. `x *= 2` changes an array, but only rebinds a number."""
    holders = (
        module.parent[use] for use in module.tree_of(name).names[name.id] if module.same_body(use, name)
    )
    shaped = any(
        isinstance(holder, ast.Attribute) and holder.attr in ("shape", "astype", "mean") for holder in holders
    )
    return shaped or (bool(words(name)) and words(name) <= _ARRAYS | {"gt"})


def _holders(module: Module, binder: ast.AST) -> Iterator[ast.expr]:
    """Yield the uses of a variable, except those before which it may have been replaced by a copy."""
    for use in module.references(binder):
        others = module.bindings(use) if isinstance(use, ast.Name) else []
        if not any("copy" in last_name(module.assigned(other)) for other in others):
            yield use


def _is_replaced(module: Module, field: ast.Subscript) -> bool:
    """Return whether `row["key"]` was given a new value earlier in the function."""
    stores = (s for s in module.tree_of(field).all(ast.Subscript) if not is_read(s) and module.assigned(s))
    return isinstance(field.slice, ast.Constant) and any(
        module.takes_effect(s) <= start(field)
        and module.same_body(s, field)
        and ast.unparse(s) == ast.unparse(field)
        for s in stores
    )


def _same_memory(module: Module, value: ast.AST) -> Iterator[ast.AST]:
    """Yield the next expressions that are the stored object, or a part of it."""
    match holder := module.parent[value]:
        case ast.Subscript(ctx=ast.Load()) if holder.value is value:
            if not (_copies(holder) or _is_replaced(module, holder)):
                yield holder
        case ast.Assign(targets=[target]) | ast.For(target=target) if target is not value:
            for name in getattr(target, "elts", [target]):
                yield from _holders(module, name) if isinstance(name, ast.Name) else ()
        case ast.Tuple(ctx=ast.Load()) if isinstance(assignment := module.parent[holder], ast.Assign):
            for name in getattr(assignment.targets[0], "elts", ()):
                yield from _holders(module, name) if module.assigned(name) is value else ()
        case ast.Attribute(attr=method) if method in _VIEWS and (call := module.call_of(holder)):
            yield call
        case ast.Call() if (
            last_name(holder) in ("asarray", "from_numpy") and len(holder.args + holder.keywords) == 1
        ):
            yield holder
        case ast.Call() | ast.keyword():
            receiver = module.parent[holder] if isinstance(holder, ast.keyword) else holder
            assert isinstance(receiver, ast.Call)
            for parameter in module.receiving(receiver, value) if not module.class_of(receiver) else ():
                yield from _holders(module, parameter)
        case ast.Return() if (function := module.function(holder)) and module.owner(holder):
            yield from module.call_sites(function)


def _is_written(module: Module, value: ast.AST) -> bool:
    match holder := module.parent[value]:
        case ast.Subscript(ctx=ast.Store()) if holder.value is value:
            return _builds_up(module, holder) and not _is_replaced(module, holder)
        case ast.AugAssign(target=ast.Name() as name) if name is value:
            return _is_array(module, name)
        case ast.Attribute(attr=method) if module.call_of(holder):
            return method in _WRITERS
        case ast.keyword(arg="out" | "dst"):
            return True
        case ast.Call() if last_name(holder) == "shuffle":
            # RD305 reports those in this file.
            return not module.is_here(value)
    return False


@rule(
    keys.SOURCE_MUTATED,
    why="""`__getitem__` writes to a row that the dataset keeps, itself or through a function that it hands
    the row to. The next read of that row starts from the changed one, so augmentations pile up from epoch
    to epoch without workers, and are lost with them.""",
    fix="Copy the row before changing it: `self.images[i].copy()`, or `copy.deepcopy(self.records[i])`.",
)
def source_mutated(module: Module) -> Hits:
    """Report the first write to each stored row. One in another file is reported where the row leaves this one."""
    for row in _rows(module):
        kept = f"`{last_name(row.value)}`, which the dataset keeps"
        if not is_read(row) and _builds_up(module, row) and not is_guarded(module, row):
            yield row, f"this changes {kept}"
        # Each expression that the row reaches, with the last one on its way that is in this file.
        trail: dict[ast.AST, ast.expr] = {row: row}
        for value in (pending := list(trail) if is_read(row) else []):
            if _is_written(module, value):
                writer = "this" if module.is_here(value) else f"{last_name(module.function(value))}()"
                yield trail[value], f"{writer} changes a row of {kept}"
                break
            for step in (step for step in _same_memory(module, value) if step not in trail):
                trail[step] = step if isinstance(step, ast.expr) and module.is_here(step) else trail[value]
                pending.append(step)
