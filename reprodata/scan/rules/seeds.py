"""RD2xx: seeds that are made badly."""

import ast
from collections.abc import Iterator

from reprodata.scan import keys
from reprodata.scan.analysis import libraries, seeding
from reprodata.scan.analysis.module import Module
from reprodata.scan.analysis.nodes import is_constant, last_name, vocabulary, words
from reprodata.scan.rules.base import Hits, rule

_INTEGERS = seeding.COUNTERS | vocabulary("seed idx index i step")
_MIXING = ast.Add | ast.Sub | ast.Mult | ast.BitXor


def _hashes_numbers(module: Module, call: ast.Call) -> bool:
    """Return whether only numbers are hashed. Their hash, unlike a string's, is the same in every process."""
    leaves = [leaf for given in call.args for leaf in seeding.leaves(module, given)]
    return all(type(getattr(n, "value", None)) is int or words(n) & _INTEGERS for n in leaves)


@rule(
    keys.VOLATILE_SEED,
    why="""The seed comes from the clock, a process or thread id, a uuid, the system's entropy, `id()`, or
    `hash()`, which changes with `PYTHONHASHSEED`. The next run gets another one.""",
    fix="""Take the seed from the configuration. To tell streams apart, use `rd.Seed(seed).child(name)`,
    which accepts strings and integers.""",
)
def volatile_seed(module: Module) -> Hits:
    """Report each seed that is computed from something volatile."""
    for seed in seeding.seed_values(module):
        for call in (
            piece for piece in seeding.seed_dependencies(module, seed) if isinstance(piece, ast.Call)
        ):
            name = min(module.dotted(call.func) & libraries.VOLATILE, default=None)
            if name and (name != "hash" or not _hashes_numbers(module, call)):
                yield seed, f"the seed comes from {name}(), which differs from run to run"
                break


def _mixes_a_seed(module: Module, node: ast.AST) -> bool:
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, _MIXING):
        return False
    sides = (node.left, node.right)
    if any(
        isinstance(side, ast.List | ast.Tuple | ast.JoinedStr) or last_name(side) == "str" for side in sides
    ):
        return False
    return any(seeding.is_seed(module, side) for side in sides)


def _seed_sums(module: Module) -> Iterator[ast.expr | ast.AugAssign]:
    for seed in seeding.seed_values(module):
        mixed = [piece for piece in seeding.seed_dependencies(module, seed) if _mixes_a_seed(module, piece)]
        if mixed and isinstance(mixed[0], ast.expr) and module.is_here(mixed[0]):
            yield mixed[0]
        elif mixed and not any(seeding.is_seed_name(last_name(piece)) for piece in ast.walk(seed)):
            # Under a seed's name, the sum is reported in the file that makes it.
            yield seed
    for _, seed in seeding.seeding_calls(module):
        if isinstance(seed, ast.BinOp) and isinstance(seed.op, ast.Add):
            variables = [
                leaf for leaf in seeding.leaves(module, seed) if isinstance(leaf, ast.arg | ast.Attribute)
            ]
            if {seeding.is_counter(module, variable) for variable in variables} == {True, False}:
                yield seed
    for step in module.all(ast.AugAssign):
        if isinstance(step.op, _MIXING) and seeding.is_seed_name(last_name(step.target)):
            yield step


@rule(
    keys.SEED_ARITHMETIC,
    why="""`seed + rank` and `seed + epoch` make different runs share streams: seed 1 at epoch 0 is seed 0
    at epoch 1. Runs that were meant to be independent then see the same shuffles and augmentations.""",
    fix="""Keep the parts apart: `rd.Seed(seed).child("epoch", epoch)`, or
    `np.random.default_rng([seed, epoch])`.""",
)
def seed_arithmetic(module: Module) -> Hits:
    """Report each sum or product that has a seed in it, outside tests."""
    for node in _seed_sums(module):
        if not module.in_test(node):
            yield node, "arithmetic on a seed makes different seeds share streams"


@rule(
    keys.COUNTER_SEED,
    why="""The seed is the epoch, the rank, the worker id or the sample's index, and nothing that the user
    chose. Every experiment then gets the same stream, whatever its own seed is.""",
    fix="""Derive from the run's seed as well: `rd.Seed(seed).child("epoch", epoch)`.""",
)
def counter_seed(module: Module) -> Hits:
    """Report each generator that is seeded by counters and literals alone."""
    for call, seed in seeding.seeding_calls(module):
        leaves = seeding.leaves(module, seed)
        variables = [leaf for leaf in leaves if not isinstance(leaf, ast.Constant)]
        pieces = [piece for piece in seeding.seed_dependencies(module, seed) if isinstance(piece, ast.Name)]
        has_base = len(variables) < len(leaves) and any(seeding.is_seed_name(piece.id) for piece in pieces)
        if (
            variables
            and all(seeding.is_counter(module, v) for v in variables)
            and not (has_base or module.in_test(call))
        ):
            yield call, f"the seed is made from `{last_name(variables[0])}` alone, without the run's seed"


def _truth_tested(module: Module) -> Iterator[ast.expr]:
    yield from (branch.test for branch in module.all(ast.If))
    yield from (choice.test for choice in module.all(ast.IfExp))
    for comparison in module.all(ast.Compare):
        is_branch = not isinstance(module.statement(comparison), ast.Assert)
        if is_branch and isinstance(comparison.ops[0], ast.Gt) and is_constant(comparison.comparators[0], 0):
            yield comparison.left
    for negation in module.all(ast.UnaryOp):
        if isinstance(negation.op, ast.Not):
            yield negation.operand
    for choice in module.all(ast.BoolOp):
        if isinstance(module.parent[choice], ast.If | ast.BoolOp | ast.UnaryOp):
            yield from choice.values
        elif not is_constant(choice.values[-1], 0):
            yield from choice.values[:-1]


@rule(
    keys.ZERO_SEED_DROPPED,
    why="""`if seed:`, `if seed > 0:` and `seed or ...` treat seed 0 as no seed. A run that asks for it is
    then unseeded, or gets another seed, in silence.""",
    fix="Test `seed is not None`.",
)
def zero_seed_dropped(module: Module) -> Hits:
    """Report each test of a seed for truth."""
    for test in _truth_tested(module):
        name = last_name(test)
        if not seeding.is_seed_name(name) or (isinstance(test, ast.Call) and last_name(test.func) == name):
            continue
        origins = module.origins(test)
        is_switch = any(
            is_constant(origin, True, False)
            or isinstance(origin, ast.Compare | ast.List)
            or last_name(getattr(origin, "annotation", None)) in ("bool", "str")
            for origin in origins
        )
        if not is_switch:
            yield test, f"`{name}` is tested in a way that takes seed 0 for no seed"
