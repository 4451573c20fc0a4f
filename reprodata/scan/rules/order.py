"""RD4xx: an order that nobody chose decides the data."""

import ast
import itertools
from collections.abc import Iterator

from reprodata.scan import keys
from reprodata.scan.analysis import libraries
from reprodata.scan.analysis.module import Module
from reprodata.scan.analysis.nodes import (
    Function,
    argument,
    is_constant,
    last_name,
    split_words,
    start,
    vocabulary,
)
from reprodata.scan.analysis.ordering import GROWS, CollectionKind, OrderUse, growth_use, order_use, sorts
from reprodata.scan.rules.base import Hits, rule

_NUMBER_WORDS = vocabulary(
    """id ids idx idxs index indexes indices inds rank ranks size sizes len lens length lengths shape shapes
    dim dims axis axes number numbers nums count counts int ints seeds steps epochs years range arange
    randint integers permutation nonzero where argsort argmax ord round float flatten ravel"""
)
_DATA_WORDS = vocabulary(
    """word words token tokens chars text texts file files filenames tag tags label labels classes category
    categories vocab speaker speakers listdir"""
)
_TEXT_WORDS = vocabulary("name names path paths split strip lower str")


def _listings(module: Module) -> Iterator[tuple[ast.Call, str]]:
    yield from module.calls_to(libraries.LISTINGS).items()
    for call in module.calls_named("iterdir", "rglob", "glob", "walk"):
        # A path is most often a parameter or `root / name`, whose type is out of sight.
        if not isinstance(call.func, ast.Attribute) or module.is_call_to(call, libraries.LISTINGS):
            continue
        is_path = any(name.startswith("pathlib.") for name in module.dotted(call.func))
        if is_path or (
            call.func.attr not in ("walk", last_name(call.func.value)) and not module.callees(call)
        ):
            yield call, f"Path.{call.func.attr}"


def _walk_use(module: Module, walk: ast.Call) -> OrderUse:
    """Return the strongest use of a walk's two orders: that of the folders, and that of the names in each."""
    holder = module.parent[walk]
    loop = module.parent[holder] if last_name(holder) == "sorted" else holder
    match loop:
        case ast.For(target=ast.Tuple(elts=[_, folders, files])):
            pinned = any(sorts(module, use) for use in module.references(folders))
            uses = module.references(files)
            names = [] if any(sorts(module, use) for use in uses) else uses
            return max(
                (order_use(module, n) for n in (names if pinned else [walk, *names])), default=OrderUse.NONE
            )
    return order_use(module, walk)


@rule(
    keys.LISTING_ORDER,
    why="""`listdir`, `scandir`, `walk`, `glob` and `iterdir` list files in the file system's order, which
    differs between machines and between copies of a folder. Here that order is used, so it can decide
    the samples' order, the label numbers or a split, even after a seeded shuffle.""",
    fix="""Wrap the listing in `sorted(...)`, or use `rd.files(pattern)`. With `os.walk`, sort the collected
    paths. `reprodata run train.py` sorts every listing of a script that you cannot edit.""",
)
def listing_order(module: Module) -> Hits:
    """Report each unsorted listing whose order is used."""
    for call, name in _listings(module):
        if module.activated:
            return
        use = _walk_use(module, call) if name.endswith("walk") else order_use(module, call)
        if (
            not use
            or module.in_infrastructure(call)
            or (use < OrderUse.DECIDES and module.is_not_data_code(call))
        ):
            continue
        if use > OrderUse.FIRST or module.in_data_code(call):
            yield call, f"the order of {name}() is used, and it differs between file systems"


def _elements(module: Module, node: ast.AST, hops: int = 6) -> Iterator[ast.AST]:
    """Yield expressions that show what a collection holds: its elements where they are visible, else its names."""
    yield node
    behind: list[ast.AST] = []
    match node:
        case ast.Set() | ast.List() | ast.Tuple():
            behind += node.elts
        case ast.SetComp() | ast.ListComp() | ast.GeneratorExp():
            behind.append(node.elt)
        case ast.BinOp():
            behind += [node.left, node.right]
        case ast.Call(func=ast.Name(id="set" | "frozenset" | "list" | "tuple" | "sorted" | "map")):
            behind += node.args[:1]
        case ast.Call(func=ast.Attribute(value=inner, attr="tolist" | "values" | "keys" | "numpy" | "cpu")):
            behind.append(inner)
        case ast.arg(annotation=ast.expr() as annotation):
            behind += ast.walk(annotation)
        case ast.Name() | ast.Attribute():
            behind += [source for source in module.sources(node) if source is not node]
            if isinstance(loop := module.parent[node], ast.For | ast.comprehension):
                behind.append(loop.iter)
    for target in getattr(module.parent.get(node), "targets", ()):
        yield target
        for use in module.references(target):
            call = module.parent[module.parent[use]]
            if isinstance(call, ast.Call) and last_name(call) in ("add", "update", "append"):
                behind += call.args
    for piece in behind if hops else ():
        if piece in module.parent:
            yield from _elements(module, piece, hops - 1)


def _holds(module: Module, collection: ast.AST) -> str:
    """Guess what a collection holds: "numbers", else "data" (labels, words, files), else "text", else ""."""
    kinds = set()
    for piece in _elements(module, collection):
        last = (split_words(last_name(piece)) or ("",))[-1]
        if isinstance(piece, ast.Constant):
            kinds.add("text" if isinstance(piece.value, str | bytes) else "numbers")
        elif last in _NUMBER_WORDS or last_name(piece).startswith("num_"):
            kinds.add("numbers")
        elif last in _DATA_WORDS:
            kinds.add("data")
        elif last in _TEXT_WORDS or isinstance(piece, ast.JoinedStr):
            kinds.add("text")
    return next((kind for kind in ("numbers", "data", "text") if kind in kinds), "")


@rule(
    keys.SET_ORDER,
    why="""A set of strings iterates in an order that changes with `PYTHONHASHSEED`, so with every run. Here
    that order is used: `list(set(names))` and `enumerate(set(labels))` give other label numbers,
    vocabularies and splits each time.""",
    fix="Use `sorted(set(items))`, or `dict.fromkeys(items)` to keep the first-seen order.",
)
def set_order(module: Module) -> Hits:
    """Report each set that may hold strings and whose order is used."""
    sets: list[ast.expr] = [*module.calls_to(libraries.names("", "set frozenset")), *module.all(ast.SetComp)]
    sets += [literal for literal in module.all(ast.Set) if len(literal.elts) > 1]
    for view in module.calls_named("keys"):
        holder = module.parent[view]
        if isinstance(holder, ast.BinOp) and isinstance(holder.op, ast.BitAnd | ast.BitOr | ast.Sub):
            sets.append(holder)
    reported = set()
    for value in sorted(sets, key=start):
        if (
            module.statement(value) in reported
            or module.in_infrastructure(value)
            or module.is_not_data_code(value)
        ):
            continue
        whole = module.parent[value] if isinstance(module.parent[value], ast.BinOp) else value
        if (holds := _holds(module, whole)) == "numbers":
            continue
        # Unless the set surely holds data, its use has to be in this file as well.
        use = (
            OrderUse.DECIDES
            if holds == "data"
            else order_use(module, value, CollectionKind.SET, across_files=False)
        )
        if use > OrderUse.FIRST:
            use = min(use, order_use(module, value, CollectionKind.SET))
        # With nothing that suggests data, a set is reported only if its order is used on the spot.
        at_once = isinstance(module.parent[whole], ast.Call | ast.Starred | ast.For | ast.comprehension)
        plain = at_once and (holds == "text" or use == OrderUse.DECIDES)
        if use > OrderUse.FIRST and (plain or holds == "data" or module.in_data_code(value)):
            reported.add(module.statement(value))
            yield value, "the order of a set is used, and it changes with PYTHONHASHSEED"


def _unordered_calls(module: Module) -> Iterator[ast.Call]:
    completed = libraries.names("", "concurrent.futures.as_completed asyncio.as_completed")
    for call in (*module.calls_to(completed), *module.calls_named("imap_unordered", "uimap")):
        if not module.callees(call) and order_use(module, call):
            yield call
    for call in module.calls_named("xmap_readers", "multiprocess_reader"):
        order = argument(call, 4, "order")
        from_paddle = any(name.startswith("paddle.") for name in module.dotted(call.func))
        if from_paddle and (order is None or is_constant(order, False)):
            yield call
    for call in module.calls_to(libraries.names("torch.utils.data", "DataLoader")):
        if is_constant(argument(call, None, "in_order"), False):
            yield call


def _starters(module: Module, function: Function) -> list[ast.Call]:
    """Return the calls that each start a worker which runs `function`."""
    if last_name(function) == "run" and (owner := module.owner(function)):
        return [call for use in module.references(owner) if (call := module.call_of(use))]
    return [launch.call for launch in module.launches(function)]


def _queues(module: Module, *values: ast.AST) -> list[ast.Call]:
    """Return the calls that made the queues among these values."""
    made = (origin for value in values for origin in module.origins(value) if isinstance(origin, ast.Call))
    return [call for call in made if last_name(call) in ("Queue", "SimpleQueue", "JoinableQueue")]


def _has_several_producers(module: Module, queue: ast.Call) -> bool:
    starters: set[ast.Call] = set()
    for neighbour in module.neighbours("put", "put_nowait"):
        for put in neighbour.calls_named("put", "put_nowait"):
            if isinstance(put.func, ast.Attribute) and queue in module.origins(put.func.value):
                starters.update(call for f in module.callers(put) for call in _starters(module, f))
    # One function may serve several queues, and then a starter counts for the one that it passes.
    starters = {call for call in starters if queue in (_queues(module, *ast.walk(call)) or [queue])}
    in_loop = any(not module.inside(queue, loop) for call in starters for loop in module.loops(call))
    # Two starters on different branches, or in different functions, may never run together.
    pairs = itertools.permutations(starters, 2)
    return in_loop or any(module.same_body(a, b) and module.always_before(a, b) for a, b in pairs)


def _keeps_arrival_order(module: Module, get: ast.Call) -> bool:
    """Return whether what comes off a queue is passed on in turn, and not put back in order by a tag."""
    function = module.function(get)
    body = list(ast.walk(function or module.tree.root))

    def holds_item(value: ast.AST) -> bool:
        return get in module.dependencies(
            value, lambda piece: piece is not get and module.same_body(piece, get)
        )

    tagged = (n.slice for n in body if isinstance(n, ast.Subscript) and isinstance(n.ctx, ast.Store))
    if any(map(holds_item, tagged)) or any(last_name(node) == "heappush" for node in body):
        return False
    for node in body:
        match node:
            case ast.Yield(value=ast.expr() as item) | ast.YieldFrom(value=item) if holds_item(item):
                return True
            case ast.Return(value=ast.expr() as item) if (
                holds_item(item) and last_name(function) == "__next__"
            ):
                return True
            case ast.ListComp() if holds_item(node.elt) and order_use(module, node):
                return True
            case ast.Call(func=ast.Attribute(value=grown, attr=method), args=[item]) if method in GROWS:
                if holds_item(item) and growth_use(module, grown, next(module.loops(node), node)):
                    return True
    return False


def _shared_queue_reads(module: Module) -> Iterator[ast.Call]:
    for get in module.calls_named("get", "get_nowait"):
        match get:
            # A dict's `get` has a key, and a queue's at most a flag and a timeout.
            case ast.Call(func=ast.Attribute(value=source), args=[] | [ast.Constant(value=bool()), *_]):
                queues = _queues(module, source)
                in_turn = queues and _keeps_arrival_order(module, get)
                if in_turn and any(_has_several_producers(module, queue) for queue in queues):
                    yield get


@rule(
    keys.ARRIVAL_ORDER,
    why="""Results are taken as the workers finish them, so timing decides their order: Paddle's
    `xmap_readers` without `order=True`, its `multiprocess_reader`, `imap_unordered`, `as_completed`, and
    a queue that several processes or threads fill.""",
    fix="""Use the ordered form (`imap`, `executor.map`, `order=True`), sort the results, or import
    `xmap_readers` and `multiprocess_reader` from `reprodata.paddle`. With a queue, send each result with its
    index and put them back in order, or let `rd.Pipeline` run the workers.""",
)
def arrival_order(module: Module) -> Hits:
    """Report each place that takes results as they finish and uses their order."""
    for call in _unordered_calls(module):
        yield call, f"{last_name(call)}() gives results in the order in which workers finish"
    for get in _shared_queue_reads(module):
        if not (module.in_test(get) or module.in_infrastructure(get)):
            yield get, "several workers fill this queue, so timing decides the order of its items"
