"""RD205 to RD207: the run's seed does not reach the data, or reaches every rank alike."""

import ast
from collections.abc import Iterator

from reprodata.scan import keys
from reprodata.scan.analysis import libraries, seeding
from reprodata.scan.analysis.module import Module
from reprodata.scan.analysis.nodes import (
    Function,
    argument,
    is_constant,
    is_read,
    last_name,
    start,
    vocabulary,
    words,
)
from reprodata.scan.analysis.source import is_notebook
from reprodata.scan.rules.base import Hits, rule
from reprodata.scan.rules.draws import global_draws

_RANDOMNESS = vocabulary("random rand rng shuffle permutation")
_OBJECTS_WITH_SEEDS = vocabulary("dataset ds source sampler loader config cfg")
_RUN_SEED = vocabulary("seed random rand rng state base global manual data value")
_RANK_OWNERS = vocabulary("trainer device shard process proc gpu replica")


def _is_rank(node: ast.AST) -> bool:
    named = words(node)
    return "rank" in named or bool(named & _RANK_OWNERS and named & {"id", "idx", "index"})


def _is_program(module: Module) -> bool:
    """Return whether the file is run by itself, so that the seeds of the project's other files are not its own."""
    guards = module.tree.names.get("__name__", ())
    return is_notebook(module.tree.path) or any(isinstance(module.parent[g], ast.Compare) for g in guards)


def _seed_options(module: Module) -> dict[ast.Call, str]:
    """Return the `add_argument` calls that declare a seed, each with the attribute that then holds it."""
    found = {}
    for call in module.calls_named("add_argument"):
        for flag in (*call.args, argument(call, None, "dest")):
            if isinstance(flag, ast.Constant) and str(flag.value)[1:2] not in ("", "_"):
                found[call] = str(flag.value).lstrip("-").replace("-", "_")
    return {call: name for call, name in found.items() if seeding.is_seed_name(name)}


def _is_literal(module: Module, seed: ast.expr) -> bool:
    """Return whether the seed is a literal number, with at most a term that has the rank added to it."""
    for value in module.origins(seed):
        match value:
            case ast.Constant(value=int()) if module.same_body(value, seed):
                pass
            case ast.BinOp(op=ast.Add()) if ast.Constant in (type(value.left), type(value.right)):
                leaves = [leaf for leaf in seeding.leaves(module, value) if type(leaf) is not ast.Constant]
                if not any(map(_is_rank, leaves)) or any(seeding.is_seed(module, leaf) for leaf in leaves):
                    return False
                if all(seeding.is_counter(module, leaf) for leaf in leaves):
                    # RD203 reports that.
                    return False
            case _:
                return False
    return True


def _takes_a_seed(module: Module) -> bool:
    """Return whether this file lets the user choose the seed of a global generator."""
    for seed in filter(None, map(seeding.seed_of, seeding.global_seeds(module))):
        for origin in (o for leaf in seeding.leaves(module, seed) for o in module.origins(leaf)):
            function = module.function(origin) if isinstance(origin, ast.arg) else None
            if seeding.is_seed_name(last_name(origin)) and not (function and module.call_sites(function)):
                return True
    return bool(_seed_options(module))


@rule(
    keys.HARD_CODED_SEED,
    why="""The project lets its user choose a seed, and here a global generator is seeded with a number
    that is written in the code. From this line on the chosen seed has no effect on that generator, so a
    sweep over seeds repeats the same draws.""",
    fix="""Pass the run's seed to this code. If the draws are meant to be fixed, take them from a private
    generator, such as `rd.Seed(0).generator()`, and leave the global one alone.""",
)
def hard_coded_seed(module: Module) -> Hits:
    """Report each global seeding with a literal that overrides a seed of the user's."""
    for call, name in seeding.global_seeds(module).items():
        seed = seeding.seed_of(call)
        if seed is None or not _is_literal(module, seed) or seeding.restores_state(module, call):
            continue
        # Seeding on import and in data code have rules of their own.
        if module.function(call) is None and not (module.under_main_guard(call) or _seed_options(module)):
            continue
        if module.per_sample(call) or module.in_dataset(call) or module.starts_worker(call):
            continue
        if module.in_test(call) or module.is_incidental(call) or module.in_incidental_file(call):
            continue
        others = [module] if _is_program(module) else module.neighbours("seed")
        if not _is_fallback(module, call) and any(map(_takes_a_seed, others)):
            yield call, f"{name}() has a seed that is written in the code, and overrides the run's own"


def _is_fallback(module: Module, call: ast.Call) -> bool:
    """Return whether the call runs only after a test of the user's seed, or that seed replaces it afterwards."""
    tests = (outer.test for outer in module.ancestors(call) if isinstance(outer, ast.If))
    later = (c for c in seeding.global_seeds(module) if module.same_body(c, call) and start(c) > start(call))
    seeds = [seed for seed in map(seeding.seed_of, later) if seed and not _is_literal(module, seed)]
    return any(
        seeding.is_seed_name(last_name(piece)) for node in (*tests, *seeds) for piece in ast.walk(node)
    )


def _unread_options(module: Module) -> Hits:
    for call, name in _seed_options(module).items():
        readers = [m for m in module.neighbours(name) if not _is_program(module) or m.tree in module.program]
        texts = [text for m in readers for text in m.all(ast.Constant) if is_constant(text, name)]
        uses = [use for m in readers for use in m.tree.uses_of_name(name) if is_read(use)]
        # The options may be handed whole to another package, which reads the seed itself.
        whole = module.calls_named("vars", "parse_known_args") or module.tree.uses_of_name("__dict__")
        if not (uses or whole or any(not module.inside(text, call) for text in texts)):
            yield call, f"the option `{name}` is never read, so it changes nothing"


def _unread_parameters(module: Module) -> Hits:
    for name in filter(seeding.is_seed_name, filter(None, module.tree.binders)):
        for parameter in (binder for binder in module.tree.binders[name] if isinstance(binder, ast.arg)):
            function = module.function(parameter)
            if function is None or name.startswith("_") or module.is_not_data_code(parameter):
                continue
            scope = module.owner(function) if module.is_set_up(function) else None
            if _has_use_for_a_seed(scope or function) and not _is_used(module, parameter):
                yield parameter, f"`{name}` is accepted and never used, so it does not reach the draws"


def _has_use_for_a_seed(code: ast.AST) -> bool:
    """Return whether the code draws or shuffles, and does not hand all its variables on at once."""
    calls = [call for call in ast.walk(code) if isinstance(call, ast.Call)]
    named = {word for call in calls for piece in ast.walk(call.func) for word in words(piece)}
    shuffles = any(given.arg == "shuffle" for call in calls for given in call.keywords)
    return bool(shuffles or named & _RANDOMNESS) and not named & {"locals", "hyperparameters"}


def _is_used(module: Module, parameter: ast.arg) -> bool:
    """Return whether a parameter is read, and by more than an assignment to an attribute that nothing reads."""
    for use in module.references(parameter):
        match module.parent[use]:
            case ast.Assign(targets=[ast.Attribute(value=ast.Name(id="self")) as kept]):
                if module.references(kept) or _may_be_read_outside(module, kept):
                    return True
            case _:
                return True
    return False


def _may_be_read_outside(module: Module, kept: ast.Attribute) -> bool:
    """Return a base class from another package may read an attribute, and so may code that has an instance."""
    owner = module.owner(kept)
    bases = [base for known in module.lineage(owner) for base in known.bases] if owner else []
    if any(not module.classes(base) and not words(base) & {"object", "dataset"} for base in bases):
        return True
    reads = (read for m in module.neighbours(kept.attr) for read in m.tree.attributes.get(kept.attr, ()))
    return any(words(read.value) & _OBJECTS_WITH_SEEDS for read in reads)


def _seed_at_hand(module: Module) -> dict[Function | None, str]:
    """Return the functions that read a seed of the user's, each with that seed's name."""
    found: dict[Function | None, str] = {}
    for name in filter(seeding.is_seed_name, [*module.tree.names, *module.tree.attributes]):
        for use in module.tree.uses_of_name(name):
            given = isinstance(use, ast.Attribute) or any(type(b) is ast.arg for b in module.bindings(use))
            if given and words(use) <= _RUN_SEED and is_read(use) and not module.call_of(use):
                found.setdefault(module.function(use), name)
    return found


def _default_seeds(module: Module, call: ast.Call) -> Iterator[ast.arg]:
    """Yield the seed parameters that `call` leaves at a default with which a generator is then built."""
    for function in module.callees(call):
        for parameter in module.parameters(function):
            default = module.default(parameter) if seeding.is_seed_name(parameter.arg) else None
            if isinstance(default, ast.Constant) and not module.given(call, function, parameter):
                callee = module.view(module.tree_of(function))
                seeds = [
                    seed
                    for _, seed in seeding.seeding_calls(callee)
                    if parameter in callee.dependencies(seed)
                ]
                if any(default.value is not None or seeding.may_be_none(callee, seed) for seed in seeds):
                    yield parameter


def _is_unseeded_sampler(module: Module, call: ast.Call) -> bool:
    """PyTorch's distributed sampler shuffles by seed 0 unless told otherwise. Paddle's takes no seed."""
    if not module.is_call_to(call, {"torch.utils.data.DistributedSampler"}) or module.handed_over(call):
        return False
    return not argument(call, 4, "seed") and not is_constant(argument(call, 3, "shuffle"), False)


def _calls_without_the_seed(module: Module) -> Hits:
    for function, name in _seed_at_hand(module).items():
        calls = (node for node in ast.walk(function or module.tree.root) if isinstance(node, ast.Call))
        for call in (
            call for call in calls if module.function(call) is function and not module.in_test(call)
        ):
            if _is_unseeded_sampler(module, call) or any(_default_seeds(module, call)):
                yield call, f"`{name}` is not passed on to {last_name(call)}(), which uses its own default"


@rule(
    keys.SEED_NOT_PASSED,
    why="""The user's seed stops on its way to the generator: an option or a parameter is never read, or
    code that has the seed calls something that takes one and leaves it at its default. Another seed
    then gives the same draws, or no seed repeats them.""",
    fix="""Pass the seed on, best with a name for each use: `rd.Seed(seed).child("split").integer()`.""",
)
def seed_not_passed(module: Module) -> Hits:
    """Report each place where a seed is dropped."""
    yield from _unread_options(module)
    yield from _unread_parameters(module)
    yield from _calls_without_the_seed(module)


def _is_distributed(module: Module, seeder: ast.Call) -> bool:
    """Return whether the program or the function that seeds also makes the process one rank of several."""
    for neighbour in module.neighbours("init_parallel_env", "init_process_group", "fleet", "communication"):
        for join in neighbour.calls_to(libraries.JOINS_RANKS):
            sites = [join, *(use for f in neighbour.callers(join) for use in neighbour.references(f))]
            if any(
                module.same_body(site, seeder) or (module.is_here(site) and _is_program(module))
                for site in sites
            ):
                return True
    return False


def _seeds_by_rank(module: Module) -> bool:
    seeds = (given for call in seeding.global_seeds(module) for given in (*call.args, *call.keywords))
    return any(
        _is_rank(piece) or module.is_call_to(piece, libraries.VOLATILE)
        for seed in seeds
        for piece in module.dependencies(seed)
    )


def _sample_draws(module: Module, loaded: list[Module]) -> Iterator[ast.Call]:
    """Yield the program's global draws for samples. If it builds its own loaders, only those that go into one."""
    loaders = module.calls_named("DataLoader", "GeneratorDataset")
    used = {piece for loader in loaders for piece in module.dependencies(loader)}
    used.update(
        base for piece in list(used) if isinstance(piece, ast.ClassDef) for base in module.lineage(piece)
    )
    for other in loaded:
        for draw in global_draws(other):
            if not (other.in_dataset(draw) and other.per_sample(draw)) or module.wrapped(draw):
                continue
            if not loaders or any(other.owner(function) in used for function in other.callers(draw)):
                yield draw


@rule(
    keys.SAME_ACROSS_RANKS,
    why="""A distributed program seeds the global generators alike on every rank, and its samples are
    augmented with draws from them. Each rank then gives its own samples the same crops and flips in the
    same order, so a global batch has far fewer distinct augmentations than it seems to.""",
    fix="""Seed the weights alike, and then the data by rank: `np.random.seed([seed, rank])`. Or start the
    script with `reprodata run`, or use a reprodata loader, where each sample has its own stream.""",
)
def same_across_ranks(module: Module) -> Hits:
    """Report the first global seeding of a distributed program in which no seed depends on the rank."""
    calls = [c for c in seeding.global_seeds(module) if (c.args or c.keywords) and not module.in_test(c)]
    calls = [c for c in calls if not seeding.is_helper_name(last_name(module.function(c)))]
    calls = [c for c in calls if not (module.per_sample(c) or module.in_model(c) or module.in_dataset(c))]
    for call in sorted(calls, key=start):
        if _is_distributed(module, call):
            loaded = [m for m in module.neighbours("random", "seed", "set_seed") if m.tree in module.program]
            if not any(map(_seeds_by_rank, loaded)) and any(_sample_draws(module, loaded)):
                yield call, f"{last_name(call)}() gives every rank the same seed, so they augment alike"
            return
