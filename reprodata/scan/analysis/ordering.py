"""Whether the order of an unordered collection is used: follow it forward until it is sorted or dropped."""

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
    spelling,
    start,
    vocabulary,
    words,
)


class Use(IntEnum):
    """How much the order of a collection matters, from least to most."""

    NONE = 0
    FIRST = 1  # The first element is taken, which is often the only one.
    ESCAPES = 2  # It is kept, or handed as a sequence to code that is out of sight.
    DECIDES = 3  # It is indexed, numbered, paired, shuffled, yielded or written out.


class Kind(Enum):
    """What holds the elements. A sequence that escapes promises an order, and a set or a dict does not."""

    SEQUENCE = auto()
    SET = auto()
    DICT = auto()


_MAX_STEPS = 300  # A trail that is longer counts as out of sight in other files.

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

# A value to follow and what it is by now, or a use that ends the trail.
_Step = tuple[ast.AST, Kind] | Use


def order_use(module: Module, value: ast.AST, kind: Kind = Kind.SEQUENCE, afar: bool = True) -> Use:
    """The strongest use that is made of the order of `value`. Without `afar`, it stops at the file's edge."""
    return _Flow(module).strongest([(value, kind)], afar)


def growth_use(module: Module, collection: ast.expr, moment: ast.AST) -> Use:
    """The strongest use that is made of the order in which a list grows at `moment`."""
    flow = _Flow(module)
    return flow.strongest(flow.grown(collection, moment))


def sorts(module: Module, use: ast.AST) -> bool:
    """Whether `use` is the `x` of `x.sort()`, of `sort_nicely(x)` as a statement, or of `x[:] = sorted()`."""
    holder = module.parent[use]
    if isinstance(holder, ast.Subscript) and isinstance(holder.ctx, ast.Store):
        return "sorted" in spelling(module.assigned(holder))
    statement = module.statement(use)
    in_place = isinstance(statement, ast.Expr) and module.parent[holder] in (statement, statement.value)
    return in_place and "sort" in words(holder)


class _Flow:
    def __init__(self, module: Module) -> None:
        self.module = module

    def strongest(self, first: Iterable[_Step], afar: bool = True) -> Use:
        """Follow every trail from these steps on."""
        strongest, pending, seen = Use.NONE, list(first), set()
        while pending and strongest < Use.DECIDES:
            if isinstance(step := pending.pop(), Use):
                strongest = max(strongest, step)
            elif step not in seen:
                seen.add(step)
                node, kind = step
                if self.module.is_here(node) or (afar and len(seen) < _MAX_STEPS):
                    pending += self._after(node, kind)
                elif kind is Kind.SEQUENCE:
                    pending.append(Use.ESCAPES)
        return strongest

    def _after(self, node: ast.AST, kind: Kind) -> Iterator[_Step]:
        """Where the value of `node` goes next."""
        module = self.module
        match holder := module.parent[node]:
            case ast.Call() if holder.func is not node:
                yield from self._argument(holder, node, kind)
            case ast.keyword():
                yield from self._argument(module.parent[holder], node, kind)
            case ast.Attribute(attr="items" | "keys" | "values" | "copy") if kind is Kind.DICT:
                yield module.parent[holder], kind
            case ast.Attribute() | ast.Subscript() if kind is Kind.DICT:
                pass  # Looking up a key does not depend on the order.
            case ast.Attribute(attr=method) if method in _DECIDES:
                yield Use.DECIDES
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
                    yield built, Kind.SEQUENCE
                elif isinstance(built, ast.DictComp):
                    yield built, Kind.DICT
            case ast.ListComp() | ast.GeneratorExp() if kind is Kind.SEQUENCE:
                yield holder, Kind.SEQUENCE
            case ast.DictComp() if kind is Kind.SEQUENCE:
                yield Use.ESCAPES
            case ast.Starred():
                yield module.parent[holder], Kind.SEQUENCE
            case ast.IfExp() if holder.test is node:
                pass
            case ast.BinOp(op=ast.Mod()):
                pass
            case ast.BinOp() | ast.BoolOp() | ast.IfExp() | ast.Await():
                yield holder, kind
            case ast.Tuple() | ast.List() | ast.Dict() | ast.Yield() if kind is Kind.SEQUENCE:
                if not any(isinstance(n, ast.Raise | ast.Assert | ast.BinOp) for n in module.ancestors(node)):
                    yield Use.ESCAPES
            case ast.YieldFrom():
                yield from self._yielded(holder)
            case ast.Return() | ast.Lambda():
                yield from self._returned(module.function(node), kind, Use.ESCAPES)

    def _argument(self, call: ast.AST, node: ast.AST, kind: Kind) -> Iterator[_Step]:
        module = self.module
        if not isinstance(call, ast.Call) or isinstance(module.statement(call), ast.Raise | ast.Assert):
            return
        name = spelling(call.func)
        # What a name such as `logger.info` or `tqdm` says is surer than a trail through the code behind it.
        forgets = bool(words(call.func) & _FORGETS_ORDER)
        known = forgets or name.lower() in _KEEPS_ORDER
        parameters = [p for p in module.receiving(call, node) if not known or module.is_here(p)]
        if parameters:
            for parameter in parameters:
                yield from self._later_uses(parameter, parameter, kind)
        elif name == "enumerate":
            yield Use.DECIDES if self._number_matters(call) else (call, Kind.SEQUENCE)
        elif name == "next":
            yield Use.NONE if isinstance(module.parent[call], ast.Compare) else Use.FIRST
        elif name in _DECIDES or name in _WRITES:
            yield Use.DECIDES
        elif name.lower() in _KEEPS_ORDER or name == "join":
            yield call, kind if name.endswith("copy") else Kind.SEQUENCE
        elif name in GROWS and isinstance(call.func, ast.Attribute):
            if name == "extend" or kind is Kind.SEQUENCE:
                yield from self.grown(call.func.value, call)
        elif kind is Kind.SEQUENCE and not forgets:
            yield Use.ESCAPES

    def _indexed(self, subscript: ast.Subscript) -> Iterator[_Step]:
        """Taking the only element, or each element in turn, does not depend on the order."""
        index, name = subscript.slice, spelling(subscript.value)
        if isinstance(index, ast.Slice) and not (index.lower or index.upper or index.step):
            yield subscript, Kind.SEQUENCE
        elif is_constant(index, 0):
            checks = (
                c
                for c in self.module.tree_of(index).all(ast.Compare)
                if self.module.function(c) is self.module.function(index)
            )
            if not any(_counts_to_one(check, name) for check in checks):
                yield Use.FIRST
        elif loop := self._loop_over_positions(index, name):
            yield from self._loop(loop)
        elif not self.module.is_reported(subscript):
            yield Use.DECIDES

    def _loop_over_positions(self, index: ast.expr, name: str) -> ast.For | None:
        for origin in self.module.origins(index):
            match loop := self.module.parent[origin]:
                case ast.For(iter=ast.Call(args=[ast.Call(args=[counted])])) if spelling(counted) == name:
                    return loop
        return None

    def _number_matters(self, enumerated: ast.Call) -> bool:
        """Whether the number from `enumerate` is for more than showing progress."""
        module, loop = self.module, self.module.parent[enumerated]
        if not (isinstance(loop, ast.For | ast.comprehension) and isinstance(loop.target, ast.Tuple)):
            return True
        return any(
            not self.module.is_reported(use)
            and not isinstance(getattr(module.parent[use], "op", None), ast.Mod)
            for number in loop.target.elts[:1]
            for use in module.references(number)
        )

    def _stored(self, target: ast.AST, moment: ast.AST, kind: Kind) -> Iterator[_Step]:
        if isinstance(target, ast.Name | ast.Attribute):
            yield from self._later_uses(target, moment, kind)
        elif isinstance(target, ast.Tuple | ast.List):
            yield Use.DECIDES if len(target.elts) > 1 else Use.NONE
        elif kind is Kind.SEQUENCE:
            yield Use.ESCAPES

    def _later_uses(self, binder: ast.AST, moment: ast.AST, kind: Kind) -> Iterator[_Step]:
        """The uses of a variable from `moment` on, up to where it is sorted."""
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
        if kept and not uses and kind is Kind.SEQUENCE:
            yield Use.ESCAPES

    def _replaced_by_sorted(self, use: ast.AST) -> bool:
        match self.module.statement(use):
            case ast.Assign(targets=[target], value=ast.Call() as call) if "sorted" in spelling(call):
                return spelling(target) == spelling(use)
        return False

    def grown(self, collection: ast.expr, moment: ast.AST) -> Iterator[_Step]:
        """A list that takes elements in the order that is being followed has that order from then on."""
        module = self.module
        if not isinstance(collection, ast.Name | ast.Attribute):
            root = next((n for n in ast.walk(collection) if isinstance(n, ast.Name)), None)
            later = [
                n
                for n in module.view(module.tree_of(moment)).calls_named("sort", "sorted")
                if start(n) > start(moment)
            ]
            if root and not any(module.function(n) is module.function(moment) for n in later):
                yield Use.ESCAPES
            return
        for binder in module.sources(collection):
            if binder is collection or not module.inside(binder, moment):
                steps = list(self._later_uses(binder, moment, Kind.SEQUENCE))
                shared = isinstance(binder, ast.Attribute | ast.arg)
                yield from steps
                uses = (
                    use for use in module.references(binder) if module.tree_of(use) is module.tree_of(moment)
                )
                if shared and not any(start(use) >= end(moment) for use in uses):
                    yield Use.ESCAPES
            elif isinstance(other := module.assigned(binder), ast.Name) and start(other) < start(collection):
                yield from self.grown(other, moment)

    def _filled(self, table: ast.expr, loop: ast.AST) -> Iterator[_Step]:
        """A dict keeps its keys in the order in which a loop adds them."""
        module = self.module
        for binder in module.sources(table):
            made = module.assigned(binder)
            is_dict = isinstance(made, ast.Dict) or spelling(made) in ("dict", "defaultdict", "OrderedDict")
            if is_dict and not module.inside(binder, loop):
                yield from self._later_uses(binder, loop, Kind.DICT)

    def _loop(self, loop: ast.For | ast.AsyncFor) -> Iterator[_Step]:
        """A loop that treats each element by itself is harmless. One that builds something in turn is not."""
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
                        yield Use.ESCAPES
                case ast.Call(func=ast.Attribute(value=source, attr=method)) if self._draws(
                    source, method, loop
                ):
                    yield Use.DECIDES
                case ast.If(test=ast.Compare(left=left), body=[ast.Break()]) if self._is_tally(left, loop):
                    yield Use.DECIDES
                case ast.AugAssign(target=target, value=value) if self._is_sequence(value):
                    yield from self._later_uses(target, loop, Kind.SEQUENCE)
                case (
                    ast.Assign(targets=[ast.Subscript(value=table)], value=value)
                    | ast.Call(func=ast.Attribute(value=table, attr="setdefault"), args=[_, value])
                ) if self._is_running_number(value, table, loop):
                    yield Use.DECIDES
                case (
                    ast.Subscript(ctx=ast.Store(), value=table, slice=key)
                    | ast.Call(func=ast.Attribute(value=table, attr="setdefault"), args=[key, _])
                ):
                    if self._is_running_number(key, table, loop):
                        yield Use.DECIDES
                    elif not isinstance(key, ast.Constant):
                        yield from self._filled(table, loop)

    def _draws(self, source: ast.expr, method: str, loop: ast.AST) -> bool:
        """With one generator for the whole loop, the order decides which element gets which draw."""
        if method not in DRAW_METHODS or not words(source) & {"random", "rng"}:
            return False
        return not any(
            isinstance(o, ast.Call) and self.module.inside(o, loop) for o in self.module.origins(source)
        )

    def _is_tally(self, value: ast.expr, loop: ast.AST) -> bool:
        steps = (node for node in ast.walk(loop) if isinstance(node, ast.AugAssign))
        return any(spelling(step.target) == spelling(value) and is_constant(step.value, 1) for step in steps)

    def _is_sequence(self, value: ast.AST) -> bool:
        return any(
            isinstance(origin, ast.List | Comprehension) or spelling(origin) in ("list", "glob", "listdir")
            for origin in self.module.origins(value)
        )

    def _is_running_number(self, value: ast.expr, table: ast.expr, loop: ast.AST) -> bool:
        """`ids[name] = len(ids)`, or `ids[name] = n` where the loop does `n += 1`."""
        if isinstance(value, ast.Name):
            return self._is_tally(value, loop)
        lengths = (n for n in ast.walk(value) if isinstance(n, ast.Call) and spelling(n) == "len" and n.args)
        return any(spelling(length.args[0]) == spelling(table) for length in lengths)

    def _yielded(self, node: ast.AST) -> Iterator[_Step]:
        return self._returned(self.module.function(node), Kind.SEQUENCE, Use.DECIDES)

    def _returned(self, function: Function | None, kind: Kind, unseen: Use) -> Iterator[_Step]:
        """Follow the callers in the project. Without any, the order goes to code that is out of sight."""
        calls = self.module.call_sites(function) if function else []
        yield from ((call, kind) for call in calls)
        if not calls and kind is Kind.SEQUENCE:
            yield unseen


def _counts_to_one(check: ast.Compare, name: str) -> bool:
    match check:
        case ast.Compare(left=ast.Call(func=ast.Name(id="len"), args=[counted]), comparators=[limit]):
            return spelling(counted) == name and is_constant(limit, 1)
    return False
