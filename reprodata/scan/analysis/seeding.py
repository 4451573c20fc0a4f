"""Find where a file seeds something, and what those seeds are computed from."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from reprodata.scan.analysis import layout, libraries
from reprodata.scan.analysis.module import Module
from reprodata.scan.analysis.nodes import (
    Function,
    argument,
    is_constant,
    last_name,
    split_words,
    start,
    vocabulary,
    words,
)

COUNTERS = vocabulary("epoch worker rank")
_QUALIFIERS = vocabulary("id idx index no num number get local global cur current last")
_SWITCHES = vocabulary("use fix set has is no with without need needs should enable reset same diff")
_SEEDING_VERBS = vocabulary("set setup manual fix init everything all reset")
_PURE_PACKAGES = vocabulary(
    "int float abs round str repr bytes sum ord tuple list hash hashlib zlib binascii struct math numpy time"
)
_ENTROPY_SEEDERS = libraries.GENERATORS | libraries.names("", "random.seed numpy.random.seed")


@lru_cache(maxsize=8192)
def is_seed_name(name: str) -> bool:
    """Return True for `seed`, `base_seed` or `random_state`, and False for `use_seed` or `seed_mask`."""
    if "seed" not in name.lower():
        return name == "random_state"
    pieces = split_words(name)
    named = pieces[-1] == "seed" or pieces[-2:] in (("seed", "value"), ("seed", "base"), ("seed", "val"))
    return named and pieces[0] not in _SWITCHES


def is_seed(module: Module, node: ast.AST) -> bool:
    """Return whether `node` is a variable, attribute or option that holds a seed, or a copy of one."""
    if isinstance(node, ast.Call) and last_name(node) == "int" and node.args:
        return is_seed(module, node.args[0])
    return any(is_seed_name(last_name(piece)) for piece in (node, *module.origins(node)))


def seeders(module: Module) -> dict[ast.Call, str]:
    """Return the calls that take the system's entropy when their seed is None."""
    found = module.calls_to(_ENTROPY_SEEDERS)
    for call in module.calls_named("seed"):
        if any(name.removesuffix("().seed") in libraries.GENERATORS for name in module.dotted(call.func)):
            found.setdefault(call, "seed")
    return found


def seed_of(call: ast.Call) -> ast.expr | None:
    """Return the argument that seeds a generator, under any of the names that libraries give it."""
    return argument(call, 0, *libraries.SEED_KEYWORDS, "a", "x", "key", "bit_generator")


def is_helper_name(name: str) -> bool:
    """Return whether a function's name says that it seeds, as `set_seed` and `seed_everything` do."""
    return "seed" in name and not _SEEDING_VERBS.isdisjoint(split_words(name))


def _helper_calls(module: Module) -> list[ast.Call]:
    return module.calls_named(*filter(is_helper_name, module.calls_by_name))


def global_seeds(module: Module) -> dict[ast.Call, str]:
    """Return the calls that seed a global generator, directly or through a helper."""
    helpers = {
        call: last_name(call)
        for call in _helper_calls(module)
        if isinstance(call.func, ast.Name) or any("(" not in name for name in module.dotted(call.func))
    }
    return helpers | module.calls_to(libraries.GLOBAL_SEEDERS)


def seeding_calls(module: Module) -> Iterator[tuple[ast.Call, ast.expr]]:
    """Yield each call that builds or seeds a generator, with its seed."""
    calls = [
        *module.calls_to(libraries.GENERATORS | libraries.GLOBAL_SEEDERS),
        *module.calls_named("seed", "PRNGKey", "Seed"),
        *_helper_calls(module),
    ]
    for call in dict.fromkeys(calls):
        seed = seed_of(call)
        if seed is not None and not module.is_call_to(seed, libraries.GENERATORS):
            yield call, seed


def seed_values(module: Module) -> Iterator[ast.expr]:
    """Yield every expression that is used as a seed, passed as one, or stored under a seed's name."""
    yield from (seed for _, seed in seeding_calls(module))
    yield from (given.value for given in module.all(ast.keyword) if given.arg and is_seed_name(given.arg))
    for call in module.calls_named("add_argument"):
        if _declares(call, "seed") and (default := argument(call, None, "default")):
            yield default
    named = [
        node for name, nodes in module.tree.binders.items() if name and is_seed_name(name) for node in nodes
    ]
    named += [node for name, nodes in module.tree.attributes.items() if is_seed_name(name) for node in nodes]
    for key in module.all(ast.Constant):
        if isinstance(key.value, str) and key.value.isidentifier() and is_seed_name(key.value):
            holder = module.parent[key]
            named.append(holder)
            if isinstance(holder, ast.Dict) and key in holder.keys:
                yield holder.values[holder.keys.index(key)]
    for node in named:
        value = (
            module.default(node) if isinstance(node, ast.arg) else _is_store(node) and module.assigned(node)
        )
        if value:
            yield value


def _is_store(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _declares(add_argument: ast.Call, option: str) -> bool:
    return any(
        is_constant(flag, f"--{option}", f"--{option.replace('_', '-')}") for flag in add_argument.args
    )


def restores_state(module: Module, call: ast.Call) -> bool:
    """Return whether the function that seeds a global generator also puts a saved state back."""
    restores = module.calls_named("set_state", "setstate", "set_rng_state")
    return any(module.same_body(call, restore) for restore in restores)


def is_counter(module: Module, node: ast.AST) -> bool:
    """Return whether `node` is the epoch, the rank, the worker's id or a sample's index."""
    if is_seed(module, node):
        return False
    if isinstance(node, ast.Attribute) and node.attr == "id":
        return any("worker" in words(piece) for piece in (node.value, *module.origins(node.value)))
    if isinstance(node, ast.arg) and (
        module.starts_worker(node) or last_name(module.function(node)) == "set_epoch"
    ):
        return True
    named = words(node)
    return bool(named & COUNTERS and named <= COUNTERS | _QUALIFIERS) or last_name(node) in ("idx", "index")


def seed_dependencies(module: Module, seed: ast.expr) -> list[ast.AST]:
    """Return what a seed is computed from, up to other seeds: those are judged where they are made."""

    def follow(piece: ast.AST) -> bool:
        if isinstance(piece, ast.Name | ast.Attribute) and is_seed_name(last_name(piece)):
            return not _is_store(piece)
        if isinstance(piece, ast.Call) and isinstance(piece.func, ast.Name) and not module.callees(piece):
            return any(name.partition(".")[0] in _PURE_PACKAGES for name in module.dotted(piece.func))
        return not module.is_call_to(piece, libraries.GENERATORS)

    return list(module.dependencies(seed, follow))


def leaves(module: Module, seed: ast.AST) -> list[ast.AST]:
    """Return the constants, parameters, attributes and opaque calls that a seed is computed from."""
    found: list[ast.AST] = []
    seen, pending = set(), [seed]
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        match node:
            case ast.BinOp():
                pending += [node.left, node.right]
            case ast.Tuple() | ast.List():
                pending += node.elts
            case ast.Call(func=ast.Name(id="int" | "abs"), args=[inner]):
                pending.append(inner)
            case ast.Name(ctx=ast.Load()):
                binders = module.definitions(node)
                pending += [module.assigned(binder) or binder for binder in binders]
                found += [] if binders else [node]
            case _:
                found.append(node)
    return found


def seeded_later(module: Module, call: ast.Call) -> bool:
    """Return whether the new generator is given a seed or a saved state afterwards."""
    setters = ("seed", "set_state", "setstate", "set_random_seed", "seed_", "reseed", "state")
    while module.is_call_to(holder := module.parent[call], libraries.GENERATORS) and isinstance(
        holder, ast.Call
    ):
        call = holder
    holders = (module.parent[use] for target in module.targets(call) for use in module.references(target))
    elsewhere = [holder for holder in holders if isinstance(holder, ast.Attribute) and holder.attr in setters]
    for use in (*elsewhere, *(use for setter in setters for use in module.tree.attributes.get(setter, ()))):
        target = use.value
        if isinstance(target, ast.Attribute) and target.attr == "bit_generator":
            target = target.value
        if call in module.origins(target) and (use.attr != "state" or _is_store(use)):
            return True
    return False


def may_be_none(module: Module, seed: ast.AST) -> bool:
    """Return whether None reaches `seed` as a default, with no test on the way that could stop it."""
    path, seen = [seed], {seed}
    for node in path:
        if _is_tested(module, node):
            continue
        match node:
            case ast.Constant(value=None) | ast.Call(func=ast.Attribute(attr="get"), args=[_], keywords=[]):
                return True
            case ast.Call(func=ast.Attribute(attr="get" | "pop") | ast.Name(id="getattr"), args=[*_, last]):
                behind: list[ast.AST] = [last]
            case ast.Attribute(attr=option) if not _is_store(node) and not module.members(node):
                declared = [call for call in module.calls_named("add_argument") if _declares(call, option)]
                optional = [call for call in declared if not argument(call, None, "required")]
                behind = [argument(call, None, "default") or ast.Constant(None) for call in optional]
            case ast.BoolOp():
                behind = [node.values[-1]]
            case ast.Call() | ast.IfExp():
                behind = []
            case _:
                behind = module.sources(node)
        path += [step for step in behind if step not in seen]
        seen.update(behind)
    return False


def _is_tested(module: Module, node: ast.AST) -> bool:
    if not isinstance(node, ast.Name | ast.Attribute) or _is_store(node):
        return False
    name, function = last_name(node), module.function(node)
    for other in module.tree_of(node).uses_of_name(name):
        holder = module.parent[other]
        tests = isinstance(holder, ast.Compare | ast.If | ast.IfExp | ast.UnaryOp | ast.Assert)
        earlier = start(other) < start(node) or module.statement(other) is module.statement(node)
        if (tests or last_name(holder) == "isinstance") and earlier and module.function(other) is function:
            return other is not node
    return False


def test_is_seeded(module: Module, node: ast.AST) -> bool:
    """Return whether the test around `node`, its class, its file or a fixture seeds the global generators."""
    callers: list[Function | None] = [*module.callers(node)]
    for test in filter(None, callers):
        if any("seed" in words(n) for n in (*getattr(test, "decorator_list", ()), *test.args.args)):
            return True
    for call in global_seeds(module):
        function = module.function(call)
        is_another_test = last_name(function).startswith("test") and function not in callers
        if not is_another_test and module.owner(call) in (None, *_lineage(module, node)):
            return True
    return any(
        _seeds_every_test(module.view(tree))
        for tree in module.project.readable(layout.conftests(module.tree.path))
    )


def _seeds_every_test(conftest: Module) -> bool:
    for call in global_seeds(conftest):
        function = conftest.function(call)
        decorators = [d for caller in conftest.callers(call) for d in getattr(caller, "decorator_list", ())]
        autouse = any(
            isinstance(d, ast.Call) and is_constant(argument(d, None, "autouse"), True) for d in decorators
        )
        if function is None or autouse or last_name(function).startswith("pytest_"):
            return True
    return False


def _lineage(module: Module, node: ast.AST) -> list[ast.ClassDef]:
    owner = module.owner(node)
    return module.lineage(owner) if owner else []
