"""Trace what an expression may be, through imports, variables, attributes, calls and parameters."""

import ast
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache, cached_property

from reprodata.scan.analysis.definitions import Definitions
from reprodata.scan.analysis.nodes import Function, last_name, vocabulary, words
from reprodata.scan.analysis.project import Project
from reprodata.scan.analysis.tree import Tree

# Bounds on the work for one value. Real code stays far below them.
_MAX_STEPS = 80
_MAX_ORIGINS = 32
_MAX_FOREIGN_DEPENDENCIES = 150

_PASSED_ALONG = vocabulary("rng random generator seed queue q sampler loader dataloader transform")
_COMPUTED = ast.expr | ast.arg | ast.keyword | ast.comprehension | ast.alias

_SYNONYMS = {
    "np": "numpy",
    "numpy.random.mtrand": "numpy.random",
    "numpy.random._rand": "numpy.random",
    "scipy.random": "numpy.random",
    "random._inst": "random",
    "paddle.fluid.io": "paddle.reader",
    "paddle.reader.decorator": "paddle.reader",
    "paddle.tensor": "paddle",
    "paddle.random": "paddle",
    "torch.random": "torch",
    "torch.utils.data.distributed": "torch.utils.data",
    "torch.utils.data.dataset": "torch.utils.data",
}


def _join(prefix: str, dotted: str) -> str:
    for piece in dotted.split("."):
        prefix = f"{prefix}.{piece}" if prefix else piece
        prefix = _SYNONYMS.get(prefix, prefix)
    return prefix


@cache
def _last_components(functions: frozenset[str]) -> set[str]:
    return {name.rpartition(".")[2] for name in functions}


class DataFlow(Definitions):
    """Traces an expression back to where its value comes from."""

    def __init__(self, tree: Tree, project: Project, across_files: bool = True) -> None:
        """The answers are kept here and not in the project, so that one file's scan cannot affect another's."""
        super().__init__(tree, project)
        # Whether to look for a parameter's arguments in other files.
        self._afar = across_files
        self._origins: dict[ast.AST, list[ast.AST]] = {}
        self._dotted: dict[ast.AST, set[str]] = {}
        self._steps = 0

    def origins(self, node: ast.AST) -> list[ast.AST]:
        """Return where the value comes from: expressions, imports, definitions, parameters and loop variables."""
        if node not in self._origins:
            # A cycle, or too long a chain, ends in the node itself.
            self._origins[node] = [node]
            if self._steps < _MAX_STEPS:
                self._steps += 1
                found = [o for n in self.sources(node) for o in ([n] if n is node else self.origins(n))]
                self._steps -= 1
                self._origins[node] = list(dict.fromkeys(found))[:_MAX_ORIGINS]
        return self._origins[node]

    def sources(self, node: ast.AST) -> list[ast.AST]:
        """Return the nodes one step back from `node`. An origin is among its own sources."""
        match node:
            case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                return [self.assigned(node) or node]
            case ast.Name():
                return self.bindings(node) or [node, *self.project.imported(node)]
            case ast.Attribute():
                return self.members(node) or [node, *self.project.imported(node)]
            case ast.alias():
                return [node, *self.project.imported(node)]
            case ast.arg():
                return [node, *self._passed(node)]
            case ast.IfExp():
                return [node.body, node.orelse]
            case ast.BoolOp():
                return [*node.values]
            case ast.NamedExpr():
                return [node.value]
            case ast.Call():
                # Another file's `check_random_state(seed)` falls back on the global one only without a seed.
                converts = node.args and words(node) & {"state", "rng"}
                callees = [f for f in self.callees(node) if not converts or self.is_here(f)]
                return [node, *(value for function in callees for value in self.returns(function))]
        return [node]

    def returns(self, function: Function) -> list[ast.expr]:
        """Return the expressions that a function returns."""
        return self.tree_of(function).returns.get(function, [])

    def _passed(self, parameter: ast.arg) -> list[ast.expr]:
        function = self.function(parameter)
        if function is None or parameter not in self.parameters(function):
            return []
        # To follow every argument of every caller in turn would take in most of a project.
        across_files = self._afar and (
            self.is_here(parameter) or not _PASSED_ALONG.isdisjoint(words(parameter))
        )
        given = [self.given(call, function, parameter) for call in self.call_sites(function, across_files)]
        position = self.parameters(function).index(parameter)
        given += [
            value
            for launch in self.launches(function, across_files)
            for value in launch.arguments[position:][:1]
        ]
        tree = self.tree_of(function)
        for fixture in (
            tree.bound_in(tree.root, parameter.arg) if last_name(function).startswith("test") else ()
        ):
            given += self.returns(fixture) if isinstance(fixture, Function) else ()
        return [value for value in (self.default(parameter), *given) if value]

    def callees(self, call: ast.Call) -> list[Function]:
        """Return the functions of the project that `call` may run, an `__init__` or a `__call__` among them."""
        found: list[ast.AST] = []
        for origin in self.origins(call.func):
            if isinstance(origin, ast.ClassDef):
                found += self.attribute(origin, "__init__")
            elif isinstance(origin, ast.Call) and (owner := self.class_of(origin)):
                found += self.attribute(owner, "__call__")
            else:
                found.append(origin)
        return [function for function in found if isinstance(function, Function)]

    def receiving(self, call: ast.Call, value: ast.AST) -> list[ast.arg]:
        """Return the parameters that one argument of `call` goes to."""
        return [p for f in self.callees(call) for p in self.parameters(f) if self.given(call, f, p) is value]

    def dotted(self, node: ast.AST) -> set[str]:
        """Return the full names that `node` may have, such as `os.listdir` or `random.Random().shuffle`."""
        if node not in self._dotted:
            self._dotted[node] = set()
            if self._steps < _MAX_STEPS:
                self._steps += 1
                found = {name for origin in self.origins(node) for name in self._name(origin)}
                self._steps -= 1
                self._dotted[node] = set(sorted(found, key=lambda name: (len(name), name))[:_MAX_ORIGINS])
        return self._dotted[node]

    def _name(self, origin: ast.AST) -> set[str]:
        match origin:
            case ast.alias(name=name):
                package = self._package(origin)
                return {_join(package, name if package or origin.asname else name.partition(".")[0])}
            case ast.Name(id=name, ctx=ast.Load()) if not self.bindings(origin):
                starred = [self._package(star) for star in self.tree_of(origin).binders.get("*", ())]
                return {_join(package, name) for package in ("", *starred)}
            case (
                ast.Attribute(value=value, attr=name)
                | ast.Call(func=ast.Name(id="getattr"), args=[value, ast.Constant(value=str(name)), *_])
            ):
                return {_join(prefix, name) for prefix in self.dotted(value)}
            case ast.Call(func=function, args=arguments):
                called = self.dotted(function)
                if arguments and called & {"functools.partial", "staticmethod"}:
                    return self.dotted(arguments[0])
                if arguments and called & {"importlib.import_module", "__import__"}:
                    return {_join("", str(getattr(arguments[0], "value", "?")))}
                return {f"{name}()" for name in called}
        return set()

    def _package(self, alias: ast.AST) -> str:
        statement = self.parent[alias]
        if not isinstance(statement, ast.ImportFrom):
            return ""
        return _join("<relative>" if statement.level else "", statement.module or "")

    @cached_property
    def imports(self) -> set[str]:
        """The top-level packages that the file imports."""
        return {(self._package(alias) or alias.name).partition(".")[0] for alias in self.all(ast.alias)}

    @cached_property
    def calls_by_name(self) -> dict[str, list[ast.Call]]:
        """The calls, keyed by the last component of each name that the callee may have, so that few need resolving."""
        assignments = [n for owner in self.all(ast.ClassDef) for n in owner.body if isinstance(n, ast.Assign)]
        stored = {last_name(target) for n in assignments for target in n.targets} | self.tree.stores.keys()
        renamed = {alias.asname for alias in self.all(ast.alias)}
        renamed |= {
            name
            for name, binders in self.tree.binders.items()
            if any(type(binder) is ast.Name or type(binder) is ast.arg for binder in binders)
        }
        aliases, near = self.project.aliases, DataFlow(self.tree, self.project, across_files=False)
        found = defaultdict(list)
        for call in self.all(ast.Call):
            function = call.func
            if type(function) is ast.Attribute:
                name = function.attr
                resolve = name in stored and last_name(function.value) in ("self", "cls")
            else:
                name = last_name(function)
                resolve = name in renamed or type(function) is not ast.Name
            found[name].append(call)
            if resolve or name in aliases:
                for other in sorted({full.rpartition(".")[2] for full in near.dotted(function)} - {name}):
                    found[other].append(call)
        return dict(found)

    def calls_named(self, *names: str) -> list[ast.Call]:
        """Return the calls whose callee's name ends in one of these."""
        return [call for name in names for call in self.calls_by_name.get(name, ())]

    def calls_to(self, functions: frozenset[str]) -> dict[ast.Call, str]:
        """Return the calls of the functions with these full names, each with its name."""
        return {
            call: name
            for call in self.calls_named(*sorted(_last_components(functions) & self.calls_by_name.keys()))
            for name in sorted(self.dotted(call.func))
            if name in functions
        }

    def is_call_to(self, node: ast.AST, functions: Collection[str]) -> bool:
        """Return whether `node` calls a function with one of these full names."""
        return isinstance(node, ast.Call) and any(name in functions for name in self.dotted(node.func))

    def dependencies(self, node: ast.AST, follow: Callable[[ast.AST], bool] = bool) -> Iterator[ast.AST]:
        """Yield what the value is computed from, nearest first. Look only behind the nodes that `follow` accepts."""
        found, seen, foreign = [node], {node}, 0
        for piece in found:
            yield piece
            if not isinstance(piece, _COMPUTED):
                continue
            here = self.is_here(piece)
            if not here:
                foreign += 1
            if (here or foreign < _MAX_FOREIGN_DEPENDENCIES) and follow(piece):
                behind = [*self.sources(piece), *ast.iter_child_nodes(piece)]
                if isinstance(holder := self.parent[piece], ast.AugAssign):
                    behind.append(holder.value)
                fresh = [n for n in behind if n not in seen and n in self.parent]
                seen.update(fresh)
                found += fresh
