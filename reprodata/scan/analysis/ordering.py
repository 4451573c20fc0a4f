"""Decide whether the order of an unordered collection is used, by following it until it is sorted or dropped."""

import ast
from collections.abc import Iterable, Iterator
from enum import Enum, IntEnum, auto

from reprodata.scan.analysis.libraries import DRAW_METHODS
from reprodata.scan.analysis.module import Module
from reprodata.scan.analysis.nodes import (
    Comprehension,
    Function,
    end,
    is_constant,
    last_name,
    start,
    vocabulary,
    words,
)


class OrderUse(IntEnum):
    """How much the order of a collection matters, from least to most."""

    NONE = 0
    # The first element is taken, which is often the only one.
    FIRST = 1
    # It is stored, or passed as a sequence to code that the scan cannot see.
    ESCAPES = 2
    # It is indexed, numbered, paired, shuffled, yielded or written out.
    DECIDES = 3


class CollectionKind(Enum):
    """What holds the elements. A sequence that escapes promises an order, and a set or a dict does not."""

    SEQUENCE = auto()
    SET = auto()
    DICT = auto()


# After this many steps, a value is no longer followed into other files.
_MAX_STEPS = 300

_KEEPS_ORDER = vocabulary(
    """list tuple iter reversed map filter array asarray chain from_iterable tqdm track deque copy deepcopy
    tolist fromkeys concatenate concat stack vstack hstack imap starmap series dataframe"""
)
_DECIDES = vocabulary("zip islice array_split train_test_split random_split index pop") | DRAW_METHODS
_FORGETS_ORDER = vocabulary(
    """len set frozenset min max sum any all bool isinstance unique isin counter mean median print pprint
    format repr str log debug info warn warning error exception critical echo remove rmtree unlink update
    union intersection difference issubset issuperset isdisjoint sort sorted natsorted count"""
)
GROWS = vocabulary("append extend insert appendleft put")
_SET_METHODS = vocabulary("union difference intersection")
_WRITES = vocabulary("write writelines writerow writerows")

# Either a value to follow with its kind of collection, or a use that ends the trail.
_Step = tuple[ast.AST, CollectionKind] | OrderUse


def order_use(
    module: Module, value: ast.AST, kind: CollectionKind = CollectionKind.SEQUENCE, across_files: bool = True
) -> OrderUse:
    """Return the strongest use of the order of `value`. Without `across_files`, stop at the edge of the file."""
    return _Flow(module).strongest([(value, kind)], across_files)


def growth_use(module: Module, collection: ast.expr, moment: ast.AST) -> OrderUse:
    """Return the strongest use that is made of the order in which a list grows at `moment`."""
    flow = _Flow(module)
    return flow.strongest(flow.grown(collection, moment))


def sorts(module: Module, use: ast.AST) -> bool:
    """Return whether `use` is the `x` of `x.sort()`, of `sort_nicely(x)` as a statement, or of `x[:] = sorted()`."""
    holder = module.parent[use]
    if isinstance(holder, ast.Subscript) and isinstance(holder.ctx, ast.Store):
        return "sorted" in last_name(module.assigned(holder))
    statement = module.statement(use)
    in_place = isinstance(statement, ast.Expr) and module.parent[holder] in (statement, statement.value)
    return in_place and "sort" in words(holder)


class _Flow:
    def __init__(self, module: Module) -> None:
        self.module = module

    def strongest(self, first: Iterable[_Step], across_files: bool = True) -> OrderUse:
        """Follow every trail from these steps on, and return the strongest use that is found."""
        strongest, pending, seen = OrderUse.NONE, list(first), set()
        while pending and strongest < OrderUse.DECIDES:
            if isinstance(step := pending.pop(), OrderUse):
                strongest = max(strongest, step)
            elif step not in seen:
                seen.add(step)
                node, kind = step
                if self.module.is_here(node) or (across_files and len(seen) < _MAX_STEPS):
                    pending += self._after(node, kind)
                elif kind is CollectionKind.SEQUENCE:
                    pending.append(OrderUse.ESCAPES)
        return strongest

    def _after(self, node: ast.AST, kind: CollectionKind) -> Iterator[_Step]:
        """Yield where the value of `node` goes next."""
        module = self.module
        match holder := module.parent[node]:
            case ast.Call() if holder.func is not node:
                yield from self._argument(holder, node, kind)
            case ast.keyword():
                yield from self._argument(module.parent[holder], node, kind)
            case ast.Attribute(attr="items" | "keys" | "values" | "copy") if kind is CollectionKind.DICT:
                yield module.parent[holder], kind
            case ast.Attribute() | ast.Subscript() if kind is CollectionKind.DICT:
                # Looking up a key does not depend on the order.
                pass
            case ast.Attribute(attr=method) if method in _DECIDES:
                yield OrderUse.DECIDES
            case ast.Attribute(attr=method) if method in _KEEPS_ORDER | _SET_METHODS:
                yield module.parent[holder], kind
            case ast.Subscript(ctx=ast.Load()) if holder.value is node:
                yield from self._indexed(holder)
            case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if holder.value is node:
                for target in holder.targets if isinstance(holder, ast.Assign) else [holder.target]:
                    yield from self._stored(target, holder, kind)
            case ast.AugAssign():
                yield from self._stored(node, holder, kind)
            case ast.withitem(optional_vars=ast.expr() as target):
                yield from self._stored(target, node, kind)
            case ast.For() | ast.AsyncFor() if holder.iter is node:
                yield from self._loop(holder)
            case ast.comprehension() if holder.iter is node:
                if isinstance(built := module.parent[holder], ast.ListComp | ast.GeneratorExp):
                    yield built, CollectionKind.SEQUENCE
                elif isinstance(built, ast.DictComp):
                    yield built, CollectionKind.DICT
            case ast.ListComp() | ast.GeneratorExp() if kind is CollectionKind.SEQUENCE:
                yield holder, CollectionKind.SEQUENCE
            case ast.DictComp() if kind is CollectionKind.SEQUENCE:
                yield OrderUse.ESCAPES
            case ast.Starred():
                yield module.parent[holder], CollectionKind.SEQUENCE
            case ast.IfExp() if holder.test is node:
                pass
            case ast.BinOp(op=ast.Mod()):
                pass
            case ast.BinOp() | ast.BoolOp() | ast.IfExp() | ast.Await():
                yield holder, kind
            case ast.Tuple() | ast.List() | ast.Dict() | ast.Yield() if kind is CollectionKind.SEQUENCE:
                if not any(isinstance(n, ast.Raise | ast.Assert | ast.BinOp) for n in module.ancestors(node)):
                    yield OrderUse.ESCAPES
            case ast.YieldFrom():
                yield from self._yielded(holder)
            case ast.Return() | ast.Lambda():
                yield from self._returned(module.function(node), kind, OrderUse.ESCAPES)

    def _argument(self, call: ast.AST, node: ast.AST, kind: CollectionKind) -> Iterator[_Step]:
        module = self.module
        if not isinstance(call, ast.Call) or isinstance(module.statement(call), ast.Raise | ast.Assert):
            return
        name = last_name(call.func)
        # A well-known name such as `logger.info` or `tqdm` is better evidence than the code behind it.
        forgets = bool(words(call.func) & _FORGETS_ORDER)
        known = forgets or name.lower() in _KEEPS_ORDER
        parameters = [p for p in module.receiving(call, node) if not known or module.is_here(p)]
        if parameters:
            for parameter in parameters:
                yield from self._later_uses(parameter, parameter, kind)
        elif name == "enumerate":
            yield OrderUse.DECIDES if self._number_matters(call) else (call, CollectionKind.SEQUENCE)
        elif name == "next":
            yield OrderUse.NONE if isinstance(module.parent[call], ast.Compare) else OrderUse.FIRST
        elif name in _DECIDES or name in _WRITES:
            yield OrderUse.DECIDES
        elif name.lower() in _KEEPS_ORDER or name == "join":
            yield call, kind if name.endswith("copy") else CollectionKind.SEQUENCE
        elif name in GROWS and isinstance(call.func, ast.Attribute):
            if name == "extend" or kind is CollectionKind.SEQUENCE:
                yield from self.grown(call.func.value, call)
        elif kind is CollectionKind.SEQUENCE and not forgets:
            yield OrderUse.ESCAPES

    def _indexed(self, subscript: ast.Subscript) -> Iterator[_Step]:
        """Follow a subscript. Taking the only element, or each element in turn, does not depend on the order."""
        index, name = subscript.slice, last_name(subscript.value)
        if isinstance(index, ast.Slice) and not (index.lower or index.upper or index.step):
            yield subscript, CollectionKind.SEQUENCE
        elif is_constant(index, 0):
            checks = (
                c
                for c in self.module.tree_of(index).all(ast.Compare)
                if self.module.function(c) is self.module.function(index)
            )
            if not any(_counts_to_one(check, name) for check in checks):
                yield OrderUse.FIRST
        elif loop := self._loop_over_positions(index, name):
            yield from self._loop(loop)
        elif not self.module.is_reported(subscript):
            yield OrderUse.DECIDES

    def _loop_over_positions(self, index: ast.expr, name: str) -> ast.For | None:
        for origin in self.module.origins(index):
            match loop := self.module.parent[origin]:
                case ast.For(iter=ast.Call(args=[ast.Call(args=[counted])])) if last_name(counted) == name:
                    return loop
        return None

    def _number_matters(self, enumerated: ast.Call) -> bool:
        """Return whether the number from `enumerate` is for more than showing progress."""
        module, loop = self.module, self.module.parent[enumerated]
        if not (isinstance(loop, ast.For | ast.comprehension) and isinstance(loop.target, ast.Tuple)):
            return True
        return any(
            not self.module.is_reported(use)
            and not isinstance(getattr(module.parent[use], "op", None), ast.Mod)
            for number in loop.target.elts[:1]
            for use in module.references(number)
        )

    def _stored(self, target: ast.AST, moment: ast.AST, kind: CollectionKind) -> Iterator[_Step]:
        if isinstance(target, ast.Name | ast.Attribute):
            yield from self._later_uses(target, moment, kind)
        elif isinstance(target, ast.Tuple | ast.List):
            yield OrderUse.DECIDES if len(target.elts) > 1 else OrderUse.NONE
        elif kind is CollectionKind.SEQUENCE:
            yield OrderUse.ESCAPES

    def _later_uses(self, binder: ast.AST, moment: ast.AST, kind: CollectionKind) -> Iterator[_Step]:
        """Yield the uses of a variable from `moment` on, up to where it is sorted."""
        module = self.module
        uses = module.references(binder)
        here = [use for use in uses if module.same_body(use, moment) and start(use) >= end(moment)]
        for use in here:
            if sorts(module, use) or self._replaced_by_sorted(use):
                return
            yield use, kind
        elsewhere = [use for use in uses if not module.same_body(use, moment)]
        if any(sorts(module, use) or self._replaced_by_sorted(use) for use in elsewhere):
            return
        yield from ((use, kind) for use in elsewhere)
        kept = isinstance(binder, ast.Attribute) or isinstance(next(module.scopes(binder)), ast.Module)
        if kept and not uses and kind is CollectionKind.SEQUENCE:
            yield OrderUse.ESCAPES

    def _replaced_by_sorted(self, use: ast.AST) -> bool:
        match self.module.statement(use):
            case ast.Assign(targets=[target], value=ast.Call() as call) if "sorted" in last_name(call):
                return last_name(target) == last_name(use)
        return False

    def grown(self, collection: ast.expr, moment: ast.AST) -> Iterator[_Step]:
        """Follow a list that takes elements in the order being traced, since it has that order from then on."""
        module = self.module
        if not isinstance(collection, ast.Name | ast.Attribute):
            root = next((n for n in ast.walk(collection) if isinstance(n, ast.Name)), None)
            later = [
                n
                for n in module.view(module.tree_of(moment)).calls_named("sort", "sorted")
                if start(n) > start(moment)
            ]
            if root and not any(module.function(n) is module.function(moment) for n in later):
                yield OrderUse.ESCAPES
            return
        for binder in module.sources(collection):
            if binder is collection or not module.inside(binder, moment):
                steps = list(self._later_uses(binder, moment, CollectionKind.SEQUENCE))
                shared = isinstance(binder, ast.Attribute | ast.arg)
                yield from steps
                uses = (
                    use for use in module.references(binder) if module.tree_of(use) is module.tree_of(moment)
                )
                if shared and not any(start(use) >= end(moment) for use in uses):
                    yield OrderUse.ESCAPES
            elif isinstance(other := module.assigned(binder), ast.Name) and start(other) < start(collection):
                yield from self.grown(other, moment)

    def _filled(self, mapping: ast.expr, loop: ast.AST) -> Iterator[_Step]:
        """Follow a dict that `loop` fills, since it keeps its keys in the order of insertion."""
        module = self.module
        for binder in module.sources(mapping):
            made = module.assigned(binder)
            is_dict = isinstance(made, ast.Dict) or last_name(made) in ("dict", "defaultdict", "OrderedDict")
            if is_dict and not module.inside(binder, loop):
                yield from self._later_uses(binder, loop, CollectionKind.DICT)

    def _loop(self, loop: ast.For | ast.AsyncFor) -> Iterator[_Step]:
        """Follow a loop's body. Treating each element by itself is harmless, and building something in turn is not."""
        module = self.module
        for node in (node for statement in loop.body for node in ast.walk(statement)):
            match node:
                case ast.Yield() | ast.YieldFrom() if module.function(node) is module.function(loop):
                    yield from self._yielded(node)
                case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in GROWS:
                    yield from self.grown(target, loop)
                case ast.Call(func=ast.Attribute(value=ast.Name() as target, attr=method)) if (
                    method in _WRITES
                ):
                    if not any(module.inside(binder, loop) for binder in module.bindings(target)):
                        yield OrderUse.ESCAPES
                case ast.Call(func=ast.Attribute(value=source, attr=method)) if self._draws(
                    source, method, loop
                ):
                    yield OrderUse.DECIDES
                case ast.If(test=ast.Compare(left=left), body=[ast.Break()]) if self._is_loop_counter(
                    left, loop
                ):
                    yield OrderUse.DECIDES
                case ast.AugAssign(target=target, value=value) if self._is_sequence(value):
                    yield from self._later_uses(target, loop, CollectionKind.SEQUENCE)
                case (
                    ast.Assign(targets=[ast.Subscript(value=mapping)], value=value)
                    | ast.Call(func=ast.Attribute(value=mapping, attr="setdefault"), args=[_, value])
                ) if self._is_running_number(value, mapping, loop):
                    yield OrderUse.DECIDES
                case (
                    ast.Subscript(ctx=ast.Store(), value=mapping, slice=key)
                    | ast.Call(func=ast.Attribute(value=mapping, attr="setdefault"), args=[key, _])
                ):
                    if self._is_running_number(key, mapping, loop):
                        yield OrderUse.DECIDES
                    elif not isinstance(key, ast.Constant):
                        yield from self._filled(mapping, loop)

    def _draws(self, source: ast.expr, method: str, loop: ast.AST) -> bool:
        """Return whether the loop draws from one generator throughout, so that order decides who gets which draw."""
        if method not in DRAW_METHODS or not words(source) & {"random", "rng"}:
            return False
        return not any(
            isinstance(o, ast.Call) and self.module.inside(o, loop) for o in self.module.origins(source)
        )

    def _is_loop_counter(self, value: ast.expr, loop: ast.AST) -> bool:
        steps = (node for node in ast.walk(loop) if isinstance(node, ast.AugAssign))
        return any(
            last_name(step.target) == last_name(value) and is_constant(step.value, 1) for step in steps
        )

    def _is_sequence(self, value: ast.AST) -> bool:
        return any(
            isinstance(origin, ast.List | Comprehension) or last_name(origin) in ("list", "glob", "listdir")
            for origin in self.module.origins(value)
        )

    def _is_running_number(self, value: ast.expr, mapping: ast.expr, loop: ast.AST) -> bool:
        """Return whether `value` numbers the elements, as in `ids[name] = len(ids)`, or `= n` with `n += 1`."""
        if isinstance(value, ast.Name):
            return self._is_loop_counter(value, loop)
        lengths = (n for n in ast.walk(value) if isinstance(n, ast.Call) and last_name(n) == "len" and n.args)
        return any(last_name(length.args[0]) == last_name(mapping) for length in lengths)

    def _yielded(self, node: ast.AST) -> Iterator[_Step]:
        return self._returned(self.module.function(node), CollectionKind.SEQUENCE, OrderUse.DECIDES)

    def _returned(self, function: Function | None, kind: CollectionKind, unseen: OrderUse) -> Iterator[_Step]:
        """Follow a returned value to the project's callers. With none, a sequence has the use `unseen`."""
        calls = self.module.call_sites(function) if function else []
        yield from ((call, kind) for call in calls)
        if not calls and kind is CollectionKind.SEQUENCE:
            yield unseen


def _counts_to_one(check: ast.Compare, name: str) -> bool:
    match check:
        case ast.Compare(left=ast.Call(func=ast.Name(id="len"), args=[counted]), comparators=[limit]):
            return last_name(counted) == name and is_constant(limit, 1)
    return False
