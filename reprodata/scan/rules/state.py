"""RD3xx: random state that is reset too often, or kept too long."""

import ast
from collections.abc import Iterator

from reprodata.scan import keys
from reprodata.scan.analysis import libraries, seeding
from reprodata.scan.analysis.module import Module
from reprodata.scan.analysis.nodes import Function, argument, is_constant, last_name, words
from reprodata.scan.analysis.source import is_notebook
from reprodata.scan.rules.base import Hits, rule


def _is_script(module: Module) -> bool:
    """Return whether the file does its work as it is loaded, so that nobody would import it."""
    parses = any(module.function(call) is None for call in module.calls_named("parse_args"))
    loops = any(isinstance(n, ast.For) and words(n.target) & {"epoch", "step"} for n in module.tree.root.body)
    return is_notebook(module.tree.path) or parses or loops


@rule(
    keys.IMPORT_TIME_SEED,
    why="""A global generator is seeded as the module is imported. That overrides the program's own seed or
    not, depending on the order of imports, and a spawned worker that imports the module starts from the
    same state as every other.""",
    fix="""Seed once, in `main()` or under `if __name__ == "__main__":`.""",
)
def import_time_seed(module: Module) -> Hits:
    """Report each global seeding at the top level of a module that others import."""
    for call, name in seeding.global_seeds(module).items():
        at_import = module.function(call) is None and not module.under_main_guard(call)
        starts_program = name not in libraries.GLOBAL_SEEDERS and not module.in_data_file(call)
        if at_import and not (starts_program or module.tree.is_test or _is_script(module)):
            yield call, f"{name}() reseeds the global generator on import"


@rule(
    keys.DATA_CODE_RESEED,
    why="""A dataset, a reader or an epoch loop reseeds a global generator. Everything else that uses the
    generator is rewound with it. With a fixed seed in `__getitem__`, `__iter__` or a `worker_init_fn`,
    every sample, epoch or worker also gets the same draws.""",
    fix="""Leave the global generator alone and build a private one:
    `rd.Seed(seed).child(epoch, index).generator()`.""",
)
def data_code_reseed(module: Module) -> Hits:
    """Report each global seeding in a dataset, a reader, a worker or an epoch loop."""
    for call, name in seeding.global_seeds(module).items():
        function, fixed = module.function(call), _is_fixed(module, seeding.seed_of(call) or call)
        # A helper's seeding is reported in the helper if its caller is in the same file, else at the call.
        if any(map(module.is_here, module.callees(call))) or seeding.restores_state(module, call):
            continue
        if seeding.is_helper_name(last_name(function)) and not _reseeds_here(module, call):
            continue
        if module.wrapped(call) and not fixed:
            continue
        if fixed and module.starts_worker(call):
            yield call, f"{name}() gives every worker the same seed"
        elif (module.per_sample(call) and "worker" not in words(function)) or (
            fixed and _repeats(module, call)
        ):
            yield call, f"{name}() reseeds the global generator for each sample or epoch"
        elif function and module.in_dataset(call) and not words(function) & {"worker", "seed"}:
            yield call, f"{name}() in a dataset reseeds the global generator for the whole program"


def _reseeds_here(module: Module, call: ast.Call) -> bool:
    """Return whether the seeding helper around `call` is a worker's set-up, or has a caller in its own file."""
    return module.starts_worker(call) or any(map(module.is_here, list(module.callers(call))[1:]))


def _is_fixed(module: Module, seed: ast.expr) -> bool:
    """Return whether the seed is the same on every call: literals, and attributes that only set-up assigns."""

    def fixed(leaf: ast.AST) -> bool:
        if isinstance(leaf, ast.Attribute) and last_name(leaf.value) == "self":
            stores = module.members(leaf)
            return all(map(module.only_in_set_up, stores)) if stores else seeding.is_seed_name(leaf.attr)
        return isinstance(leaf, ast.Constant) and leaf.value is not None

    leaves = seeding.leaves(module, seed)
    return all(map(fixed, leaves)) and not any(words(leaf) & {"epoch", "step"} for leaf in leaves)


def _repeats(module: Module, call: ast.Call) -> bool:
    """Return whether `call` is in a loop over the data or the epochs, or in a function that one calls."""
    function = module.function(call)
    for site in (call, *(module.call_sites(function) if function else ())):
        for outer in module.loops(site):
            if isinstance(outer, ast.For) and (module.in_data_code(site) or "epoch" in words(outer.target)):
                return True
    return False


def _built_once(module: Module, call: ast.Call) -> bool:
    """Return whether the generator is built on first use and kept, or feeds a stream that never ends."""
    statement, function = module.statement(call), module.function(call)
    if isinstance(statement, ast.Assign) and isinstance(module.parent[statement], ast.If):
        return any(isinstance(target, ast.Attribute) for target in statement.targets)
    endless = (loop for loop in module.all(ast.While) if is_constant(loop.test, True, 1))
    return function in module.tree.generator_functions and any(
        module.function(loop) is function and not module.inside(call, loop) for loop in endless
    )


@rule(
    keys.CONSTANT_GENERATOR,
    why="""A generator is built from the same seed on every call of code that runs for each sample or epoch.
    Every sample gets the same "random" crop, or every epoch the same order.""",
    fix="""Put what changes into the seed: `rd.Seed(seed).child(epoch, index).generator()`. If the repeat is
    meant, as in validation, mark the line with an ignore comment.""",
)
def constant_generator(module: Module) -> Hits:
    """Report each generator that repeated code builds from a fixed seed."""
    shared = seeding.global_seeds(module)
    for call, seed in seeding.seeding_calls(module):
        if call in shared or module.in_test(call) or not _is_fixed(module, seed):
            continue
        derives = last_name(call) in ("Seed", "SeedSequence", "PRNGKey")
        if not (derives or _built_once(module, call)) and (module.per_sample(call) or _repeats(module, call)):
            yield call, f"{last_name(call)}() starts from the same seed on every call, so its draws repeat"


def _kept_generators(module: Module) -> dict[ast.expr, list[ast.expr]]:
    """Return the generators that are built or passed in once, each with its uses for a dataset's samples."""
    built = module.calls_to(
        libraries.GENERATORS | libraries.names("torch", "Generator Generator().manual_seed")
    )
    kept: dict[ast.expr, list[ast.expr]] = {call: [] for call in built if not module.per_sample(call)}
    uses: list[ast.expr] = [*module.all(ast.Attribute), *module.all(ast.Name)] if kept else []
    uses += [use for call in kept for target in module.targets(call) for use in module.references(target)]
    for use in dict.fromkeys(uses):
        for origin in kept.keys() & module.origins(use):
            kept[origin].append(use)
    for draw in module.calls_named(*sorted(libraries.DRAW_METHODS)):
        match draw.func:
            case ast.Attribute(value=ast.Attribute() as held) if words(held) & {"rng", "state", "generator"}:
                if all(isinstance(origin, ast.arg) for origin in module.origins(held)):
                    stores = [store for store in module.members(held) if isinstance(store, ast.expr)]
                    kept.setdefault(stores[0], []).append(held)
    return {
        place: [u for u in uses if module.in_dataset(u) and module.per_sample(u)]
        for place, uses in kept.items()
    }


@rule(
    keys.HELD_GENERATOR,
    why="""A dataset or transform keeps one generator and draws from it for each sample. Every worker gets
    a copy in the same state, so workers repeat each other's draws, and fresh workers repeat the last
    epoch's.""",
    fix="""Read the dataset through `rd.Pipeline` or a reprodata loader, where held generators follow the
    sample, or build a generator for each sample from the seed, the epoch and the index.""",
)
def held_generator(module: Module) -> Hits:
    """Report each generator that is built once and drawn from for each sample."""
    reseeds = [call for call, _ in seeding.seeding_calls(module) if "worker" in words(module.function(call))]
    for place, uses in _kept_generators(module).items():
        if not uses:
            continue
        reseeded = any(last_name(module.parent[use]) in ("seed", "manual_seed", "set_state") for use in uses)
        per_worker = any(last_name(uses[0]) in map(last_name, ast.walk(module.statement(c))) for c in reseeds)
        if not (reseeded or per_worker or all(map(module.wrapped, uses))):
            yield (
                place,
                f"`{last_name(uses[0])}` is held by a dataset, so each worker gets a copy of its state",
            )


def _outlives_the_call(module: Module, node: ast.AST, function: Function, hops: int = 3) -> bool:
    """Return whether `node` is a list that the next call will see again, and not a fresh one or a copy."""
    if isinstance(node, ast.Subscript):
        return not isinstance(node.slice, ast.Slice) and _outlives_the_call(
            module, node.value, function, hops
        )
    if isinstance(node, ast.Attribute) and last_name(node.value) in ("self", "cls"):
        callers = [caller for caller in module.callers(node) if last_name(caller) != "__init__"]
        return not any(module.function(store) in callers for store in module.members(node))
    if isinstance(node, ast.Name) and hops:
        for binder in module.bindings(node):
            if module.function(binder) is not function:
                return module.per_sample(node)
            if (value := module.assigned(binder)) and _outlives_the_call(module, value, function, hops - 1):
                return True
    return False


@rule(
    keys.IN_PLACE_SHUFFLE,
    why="""A list that outlives the call is shuffled in place, so each epoch's order builds on the last.
    Epoch 5 cannot be had without running epochs 0 to 4, and a resumed run differs from an unbroken one.""",
    fix="Shuffle a copy, or index through `rng.permutation(len(items))`.",
)
def in_place_shuffle(module: Module) -> Hits:
    """Report each repeated shuffle of a list that outlives the call."""
    for call in module.calls_named("shuffle"):
        function = module.function(call)
        if not (function and len(call.args) == 1 and isinstance(module.parent[call], ast.Expr)):
            continue
        once = module.only_in_set_up(call) or module.callees(call) or module.in_test(call)
        if not (once or module.in_infrastructure(call)) and _outlives_the_call(
            module, call.args[0], function
        ):
            yield (
                call,
                f"`{last_name(call.args[0])}` is shuffled in place, so its order builds on the last one",
            )


@rule(
    keys.MISSING_SET_EPOCH,
    why="""A sampler shuffles by its epoch number, and nothing in the project tells it the epoch. PyTorch's
    then gives the same order in every epoch. Paddle's counts passes by itself, so it starts again from
    epoch 0 after a resume.""",
    fix="""Call `sampler.set_epoch(epoch)` at the start of each epoch, or use a reprodata loader, which
    counts the epochs for the sampler and saves the count with its state.""",
)
def missing_set_epoch(module: Module) -> Hits:
    """Report each shuffling sampler that nothing calls `set_epoch` on."""
    for call in _shuffling_samplers(module):
        # A function that hands the loader back leaves the epochs to a caller, who may be in another file.
        handed_on = module.function(call) in module.tree.returns or module.owner(call) is not None
        if any(_runs_epochs(module, loop, call) for loop in module.all(ast.For)):
            handed_on = False
        elif module.calls_named("fit") or (handed_on and not _trains(module)):
            continue
        users = module.neighbours("set_epoch")
        receivers = [use.value for user in users for use in user.tree.attributes.get("set_epoch", ())]
        is_set = any(
            _may_be(module, value, call, unseen=handed_on or module.is_here(value)) for value in receivers
        )
        if not (is_set or module.handed_over(call)):
            yield call, f"{last_name(call)} never gets set_epoch(), so its order ignores the epoch"


def _shuffling_samplers(module: Module) -> Iterator[ast.Call]:
    for call, name in module.calls_to(libraries.DISTRIBUTED_SAMPLERS).items():
        shuffle = argument(call, 3 if name.startswith("torch") else 4, "shuffle")
        if not is_constant(shuffle, False) and (shuffle or name.startswith("torch")):
            yield call
    for call in module.calls_named(*(name for name in module.calls_by_name if name.endswith("Sampler"))):
        owner = module.class_of(call)
        if owner is None or module.is_call_to(call, libraries.DISTRIBUTED_SAMPLERS):
            continue
        tried_out = module.is_here(owner) and module.under_main_guard(call) and module.in_data_file(call)
        if _has_epoch(module, owner) and not (tried_out or module.in_test(call)):
            options = [
                (f, p) for f in module.callees(call) for p in module.parameters(f) if p.arg == "shuffle"
            ]
            given = [module.given(call, f, p) or module.default(p) for f, p in options]
            if not any(is_constant(value, False) for value in (*given, argument(call, None, "shuffle"))):
                yield call


def _has_epoch(module: Module, sampler: ast.ClassDef) -> bool:
    """Return whether the order of one of the project's own samplers follows what `set_epoch` gives it."""
    stock = (module.dotted(base) for known in module.lineage(sampler) for base in known.bases)
    settable = module.defines(sampler, "set_epoch") or any(
        names & libraries.DISTRIBUTED_SAMPLERS for names in stock
    )
    code = [piece for method in module.attribute(sampler, "__iter__") for piece in ast.walk(method)]
    return settable and any("epoch" in words(piece) for piece in code)


def _may_be(module: Module, receiver: ast.expr, sampler: ast.Call, unseen: bool) -> bool:
    """Return whether `receiver.set_epoch()` may reach the sampler, or `unseen` if its value cannot be traced."""
    if words(receiver) & {"dataset", "model"} and "sampler" not in words(receiver):
        return False
    pieces = set(module.dependencies(receiver))
    return sampler in pieces or (
        unseen and not any(module.is_call_to(p, libraries.DISTRIBUTED_SAMPLERS) for p in pieces)
    )


def _trains(module: Module) -> bool:
    """Return whether the project itself goes through the epochs, with a program that loads this file."""
    for trainer in module.neighbours("epoch", "epochs", "epoch_id", "epoch_size"):
        counts = [given for call in trainer.calls_named("train") for given in (*call.args, *call.keywords)]
        headers = [*counts, *(piece for loop in trainer.all(ast.For) for piece in (loop.target, loop.iter))]
        if any(map(_speaks_of_epochs, headers)) and module.tree in trainer.program:
            return True
    return False


def _speaks_of_epochs(node: ast.AST) -> bool:
    """Return whether a name in `node` has the word "epoch" or "epochs"."""
    return any(words(piece) & {"epoch", "epochs"} for piece in ast.walk(node))


def _runs_epochs(module: Module, loop: ast.For, sampler: ast.Call) -> bool:
    nested = any(isinstance(outer, ast.For | ast.While) for outer in module.ancestors(loop))
    named = _speaks_of_epochs(loop.target) or _speaks_of_epochs(loop.iter)
    return named or (nested and sampler in module.dependencies(loop.iter))
