"""RD1xx: draws that no seed of the caller's controls."""

import ast
from collections.abc import Iterator

from reprodata.scan import keys
from reprodata.scan.analysis import libraries, seeding
from reprodata.scan.analysis.module import Module
from reprodata.scan.analysis.nodes import (
    argument,
    is_constant,
    last_name,
    split_words,
    start,
    vocabulary,
    words,
)
from reprodata.scan.rules.base import Hits, rule

_REORDERS = ("shuffle", "permutation", "sample")
_DATA_VERBS = vocabulary("load read mask mix resize scale pad")
_FIXED_STEPS = vocabulary("resize size pad center normalize gray float tensor params")
_RANDOM_STEPS = vocabulary("random jitter augment cut mix")
_TOLERANT = vocabulary(
    """allclose isclose approx assert_allclose assert_close assert_almost_equal assert_array_almost_equal
    assert_approx_equal assertAlmostEqual assertAllClose"""
)


def _has_seed(call: ast.Call) -> bool:
    seed = argument(call, None, *libraries.SEED_KEYWORDS)
    return seed is not None and not is_constant(seed, None)


def global_draws(module: Module) -> dict[ast.Call, str]:
    """Return the calls that draw from numpy's or Python's global generator, each with its name."""
    found = module.calls_to(libraries.GLOBAL_DRAWS | {"paddle.reader.shuffle"})
    for call in module.calls_named("rvs"):
        ours = module.callees(call) or not (module.dotted(call.func) or "scipy" in module.imports)
        if not (
            ours or _has_seed(call) or any(last_name(given) in libraries.SEED_KEYWORDS for given in call.args)
        ):
            found[call] = "rvs"
    for call in module.calls_named("sample"):
        keywords = {keyword.arg for keyword in call.keywords}
        from_pandas = any(name.startswith("pandas.") for name in module.dotted(call.func))
        looks_it = "frac" in keywords or ("n" in keywords and "pandas" in module.imports)
        if (from_pandas or looks_it) and not module.callees(call) and not _has_seed(call):
            found[call] = "DataFrame.sample"
    return found


def _seeded_script(module: Module, call: ast.Call, name: str) -> bool:
    """Return whether a script seeds this generator and then draws on its main thread, which is repeatable."""
    if module.per_sample(call) or module.owner(call):
        return False
    seeder = "random.seed" if name.startswith("random.") else "numpy.random.seed"
    function = module.function(call)
    if function and last_name(function) == "main":
        return seeder in module.calls_to(libraries.GLOBAL_SEEDERS).values()
    seeds = seeding.global_seeds(module).items()
    return any(
        kind in (seeder, last_name(seed)) and module.function(seed) is function and start(seed) < start(call)
        for seed, kind in seeds
    )


@rule(
    keys.GLOBAL_DRAW,
    why="""Data code draws from the generator that the whole process shares: `np.random.x`, `random.x`,
    scipy's `.rvs()` or pandas' `.sample()`, under any name. Each draw then depends on every draw before
    it, so the data changes with the number of workers, with prefetching, and with whatever else the
    program draws.""",
    fix="""Run the code under `rd.wrap(reader, seed=...)` or in an `rd.Pipeline`, or start the script with
    `reprodata run train.py`. Neither needs another edit. Or pass in a generator and draw from that.""",
)
def global_draw(module: Module) -> Hits:
    """Report each draw from a global generator that is in data code and outside a scope."""
    for call, name in global_draws(module).items():
        if module.is_not_data_code(call) or module.wrapped(call) or _seeded_script(module, call, name):
            continue
        function = module.function(call)
        hinted = (
            name.endswith(_REORDERS) or last_name(function) == "__call__" or words(function) & _DATA_VERBS
        )
        if module.in_data_code(call) or (hinted and not module.in_infrastructure(call)):
            yield call, f"{name}() draws from the global generator in data code"


def _unseeded_generators(module: Module) -> Iterator[tuple[ast.Call, str]]:
    for call, name in seeding.seeders(module).items():
        seed = seeding.seed_of(call)
        if (seed is None or is_constant(seed, None)) and not seeding.seeded_later(module, call):
            yield call, name
    yield from module.calls_to(libraries.names("", "random.SystemRandom torch.seed")).items()


@rule(
    keys.UNSEEDED_GENERATOR,
    why="""`default_rng()`, `RandomState()`, `random.Random()` and `seed(None)` take their state from the
    operating system. Every run differs, whatever the program seeded at its start.""",
    fix="""Pass a seed, such as `rd.Seed(seed).child("augment").generator()`.""",
)
def unseeded_generator(module: Module) -> Hits:
    """Report each generator that is built or reseeded from entropy."""
    for call, name in _unseeded_generators(module):
        for_secrets = name == "random.SystemRandom" and not module.in_data_code(call)
        if not (for_secrets or module.wrapped(call) or module.is_incidental(call)):
            yield call, f"{name}() has no seed, so every run differs"
    for field in module.calls_named("field"):
        factory = argument(field, None, "default_factory", "factory")
        for name in sorted(module.dotted(factory) & libraries.GENERATORS) if factory else ():
            yield field, f"{name}() has no seed, so every run differs"


@rule(
    keys.OPTIONAL_SEED,
    why="""A seed that defaults to `None` reaches a generator. A caller who leaves it out gets different
    data on every run, and is not told.""",
    fix="Make the seed required, or give it a number as its default.",
)
def optional_seed(module: Module) -> Hits:
    """Report each generator whose seed may be a default of None."""
    seeds = {call: seeding.seed_of(call) for call in seeding.seeders(module)}
    for call in module.calls_to(libraries.SEEDABLE | libraries.SEEDABLE_IF_SHUFFLED):
        seeds[call] = argument(call, None, *libraries.SEED_KEYWORDS)
    for call, seed in seeds.items():
        if seed is None or not last_name(seed) or module.wrapped(call):
            continue
        if seeding.may_be_none(module, seed):
            yield call, f"`{last_name(seed)}` defaults to None, which leaves {last_name(call)}() unseeded"


def _augmenters(module: Module) -> Iterator[tuple[ast.Call, str]]:
    """Yield the outermost augmenter of each pipeline, which is the one that takes the seed."""
    found = {}
    if module.imports & {"albumentations", "imgaug"}:
        seeders = (
            name
            for m in module.neighbours("imgaug")
            for name in m.calls_to(libraries.GLOBAL_SEEDERS).values()
        )
        seeded = {name.partition(".")[0] for name in seeders}
        for call in module.all(ast.Call):
            for name in sorted(name for name in module.dotted(call.func) if "(" not in name):
                composes = name.startswith("albumentations.") and name.endswith("Compose")
                if composes or (name.startswith("imgaug.augmenters.") and "imgaug" not in seeded):
                    found[call] = name
    inner = {piece for call in found for piece in module.dependencies(call) if piece is not call}
    for call, name in found.items():
        # A list of steps that is built elsewhere may have grown since.
        listed = call.args[0] if call.args and isinstance(call.args[0], ast.Name) else call
        pieces = [piece for piece in ast.walk(listed) if isinstance(piece, ast.Call) and piece is not call]
        fixed = pieces and all(
            words(piece) & _FIXED_STEPS and "random" not in words(piece) for piece in pieces
        )
        if call not in inner and not fixed and not seeding.seeded_later(module, call):
            yield call, name


def _is_random_transform(name: str) -> bool:
    package, _, last = name.rpartition(".")
    named = set(split_words(last))
    if name.startswith("albumentations."):
        return "random" in named or not named & (_FIXED_STEPS | {"compose"})
    draws = bool(named & _RANDOM_STEPS) and "sampler" not in named and last[0].isupper()
    return draws and name.startswith(libraries.TRANSFORM_PACKAGES) and "(" not in package


def _has_no_range(transform: ast.AST) -> bool:
    """Return whether each range is one value. `RandomRotation(degrees=(d, d))` is MindSpore's fixed rotation."""
    ranges = [piece.elts for piece in ast.walk(transform) if isinstance(piece, ast.Tuple) and piece.elts[1:]]
    sized = bool(words(transform) & {"crop", "resize", "resized", "erasing"})
    return bool(ranges) and not sized and all(ast.dump(ends[-2]) == ast.dump(ends[-1]) for ends in ranges)


def _transforms(module: Module, called: bool) -> dict[ast.Call, str]:
    """Return the calls that build random transforms, or with `called`, those that apply one outside a pipeline."""
    found = {}
    for last in module.calls_by_name:
        likely = _RANDOM_STEPS.intersection(split_words(last)) or "albumentations" in module.imports
        if likely and last.endswith("()") == called:
            for call in module.calls_named(last):
                for name in sorted(filter(_is_random_transform, module.dotted(call.func))):
                    built = module.origins(call.func) if called else [call]
                    if name.endswith("()") == called and not any(map(_has_no_range, built)):
                        found[call] = name.removesuffix("()")
    return found


def _library_draws(module: Module) -> Iterator[tuple[ast.Call, str]]:
    yield from _augmenters(module)
    seeded = "numpy.random.seed" in seeding.global_seeds(module).values()
    for call, name in module.calls_to(libraries.SEEDABLE | libraries.SEEDABLE_IF_SHUFFLED).items():
        shuffle = argument(call, None, "shuffle")
        draws = not is_constant(shuffle, False) if shuffle else name in libraries.SEEDABLE
        if draws and (not seeded or module.per_sample(call)):
            yield call, name
    for call, name in module.calls_to(libraries.names("torch.utils.data", "random_split")).items():
        if len(call.args) < 3 and not seeding.global_seeds(module):
            yield call, name
    reported: set[ast.AST] = set()
    for call, name in (module.calls_to(libraries.FRAMEWORK_DRAWS) | _transforms(module, called=True)).items():
        if module.is_not_data_code(call):
            continue
        repeated = module.per_sample(call) or module.in_dataset(call) or name.endswith("randperm")
        if repeated and module.in_data_code(call):
            reported.update(map(module.statement, module.origins(call.func)))
            yield call, name
    # A list of transforms needs one fix, so it gets one finding. An albumentations one has it at its Compose.
    for call, name in sorted(_transforms(module, called=False).items(), key=lambda item: start(item[0])):
        if not (module.statement(call) in reported or name.startswith("albu") or module.handed_over(call)):
            reported.add(module.statement(call))
            yield call, name


@rule(
    keys.UNSEEDED_LIBRARY,
    why="""A library draws for the data with a generator that was given no seed: an albumentations or imgaug
    pipeline, a scikit-learn split, a random transform of Paddle, MindSpore or torchvision, or a random op of
    a framework or OpenCV in data code. Seeding numpy at the start does not reach all of these. Workers copy
    or share them, so even after the framework is seeded the data changes with the number of workers.""",
    fix="""Pass `seed=`, `random_state=` or `generator=`. For a framework's transforms and ops, load the data
    with `reprodata.paddle` or `reprodata.mindspore`, or start the script with `reprodata run`.""",
)
def unseeded_library(module: Module) -> Hits:
    """Report each random operation of a library that has no seed."""
    for call, name in _library_draws(module):
        if not (_has_seed(call) or module.wrapped(call) or module.is_not_data_code(call)):
            yield call, f"{name}() draws from a generator that was given no seed"


def _tolerant_checks(module: Module) -> Iterator[ast.expr]:
    for call in module.calls_named(*sorted(_TOLERANT)):
        holder = module.parent[call]
        yield holder if isinstance(holder, ast.Compare) else call
    for statement in module.all(ast.Assert):
        match statement.test:
            case ast.Compare(ops=[ast.Lt() | ast.LtE(), *more]) as test:
                pieces = {last_name(piece) for piece in ast.walk(test)}
                if pieces & ({"mean", "std", "var"} if more else {"abs", "fabs", "norm"}):
                    yield test


@rule(
    keys.FLAKY_TOLERANCE,
    why="""A test compares within a tolerance, and its input is random and unseeded. It fails on the rare
    input that exceeds the tolerance, and that input is then lost.""",
    fix="Draw the input from a seeded generator, or run the tests with `pytest --reprodata-seed N`.",
)
def flaky_tolerance(module: Module) -> Hits:
    """Report the first tolerant comparison of unseeded draws in each test."""
    checks = [
        c for c in _tolerant_checks(module) if any(last_name(f).startswith("test") for f in module.callers(c))
    ]
    if not checks:
        return
    own = {call for call, _ in _unseeded_generators(module)}
    shared = {
        c for c in global_draws(module) | module.calls_to(libraries.FRAMEWORK_DRAWS) if not _has_seed(c)
    }
    reported = set()
    for check in sorted(checks, key=start):
        test, inputs = module.function(check), set(module.dependencies(check))
        if test in reported or module.wrapped(check):
            continue
        if inputs & own or (inputs & shared and not seeding.test_is_seeded(module, check)):
            reported.add(test)
            yield check, "the test compares within a tolerance on unseeded random input"
