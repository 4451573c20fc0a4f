"""What an expression may be: follow it through imports, variables, attributes, calls and parameters."""

import ast
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache, cached_property

from reprodata.scan.tree import Function, Tree, argument, spelling, start

# Bounds on the work for one value. Real code stays far below them.
_MAX_STEPS = 80
_MAX_ORIGINS = 32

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
    for part in dotted.split("."):
        prefix = f"{prefix}.{part}" if prefix else part
        prefix = _SYNONYMS.get(prefix, prefix)
    return prefix


@cache
def _last_parts(functions: frozenset[str]) -> set[str]:
    return {name.rpartition(".")[2] for name in functions}


class Values(Tree):
    """A tree whose expressions can be traced to where their values come from."""

    def __init__(self, root: ast.Module) -> None:
        """Each answer is worked out on first use, and kept."""
        super().__init__(root)
        self._origins: dict[ast.AST, list[ast.AST]] = {}
        self._dotted: dict[ast.AST, set[str]] = {}
        self._references: dict[ast.AST, list[ast.expr]] = {}
        self._owned: dict[str, dict[ast.AST | None, list[ast.AST]]] = {}
        self._steps = 0

    def origins(self, node: ast.AST) -> list[ast.AST]:
        """Where the value comes from: expressions, imports, definitions, parameters and loop variables."""
        if node not in self._origins:
            self._origins[node] = [node]  # What a cycle, or too long a chain, ends in.
            if self._steps < _MAX_STEPS:
                self._steps += 1
                found = [o for n in self.sources(node) for o in ([n] if n is node else self.origins(n))]
                self._steps -= 1
                self._origins[node] = list(dict.fromkeys(found))[:_MAX_ORIGINS]
        return self._origins[node]

    def sources(self, node: ast.AST) -> list[ast.AST]:
        """One step back from `node`. It is among its own sources when it is an origin."""
        match node:
            case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                return [self.assigned(node) or node]
            case ast.Name():
                return self.bindings(node) or [node]
            case ast.Attribute():
                return self.members(node) or [node]
            case ast.arg():
                return [node, *self._passed(node)]
            case ast.IfExp():
                return [node.body, node.orelse]
            case ast.BoolOp():
                return [*node.values]
            case ast.NamedExpr():
                return [node.value]
            case ast.Call():
                return [node, *(value for f in self.callees(node) for value in self.returns.get(f, ()))]
        return [node]

    def assigned(self, target: ast.AST) -> ast.expr | None:
        """The expression that a plain assignment stores in `target`."""
        match holder := self.parent[target]:
            case ast.Assign() | ast.AnnAssign() | ast.NamedExpr():
                return holder.value
            case ast.withitem():
                return holder.context_expr
            case ast.Tuple(elts=targets):
                values = self.assigned(holder)
                if isinstance(values, ast.Tuple) and len(values.elts) == len(targets):
                    return next(v for t, v in zip(targets, values.elts, strict=True) if t is target)
        return None

    def default(self, parameter: ast.arg) -> ast.expr | None:
        """The default value of a parameter."""
        signature = self.parent[parameter]
        assert isinstance(signature, ast.arguments)
        positional = reversed(signature.posonlyargs + signature.args)
        defaults: dict[ast.arg, ast.expr | None] = dict(
            zip(positional, reversed(signature.defaults), strict=False)
        )
        defaults.update(zip(signature.kwonlyargs, signature.kw_defaults, strict=True))
        return defaults.get(parameter)

    def parameters(self, function: Function) -> list[ast.arg]:
        """Those that a caller fills, so without `self`."""
        found = function.args.posonlyargs + function.args.args + function.args.kwonlyargs
        return found[1:] if found and found[0].arg in ("self", "cls") else found

    def given(self, call: ast.Call, function: Function, parameter: ast.arg) -> ast.expr | None:
        """The argument that `call` gives for a parameter of `function`."""
        return argument(call, self.parameters(function).index(parameter), parameter.arg)

    def _passed(self, parameter: ast.arg) -> list[ast.expr]:
        function = self.function(parameter)
        if function is None or parameter not in self.parameters(function):
            return []
        given = [self.given(call, function, parameter) for call in self.call_sites(function)]
        for fixture in (
            self.bound_in(self.root, parameter.arg) if spelling(function).startswith("test") else ()
        ):
            given += self.returns.get(fixture, ()) if isinstance(fixture, Function) else ()
        return [value for value in (self.default(parameter), *given) if value]

    def lineage(self, owner: ast.ClassDef) -> list[ast.ClassDef]:
        """A class and those of its bases that are in this file."""
        found = [owner]
        for known in found:
            bases = (b for base in known.bases if isinstance(base, ast.Name) for b in self.bindings(base))
            found += [base for base in bases if isinstance(base, ast.ClassDef) and base not in found]
        return found

    def class_of(self, node: ast.expr) -> ast.ClassDef | None:
        """The class of this file that `node` is, or is an instance of."""
        if isinstance(node, ast.Call):
            node = node.func
        if not isinstance(node, ast.Name):
            return None
        if node.id in ("self", "cls"):
            return self.owner(node)
        for binder in self.bindings(node):
            value = self.assigned(binder) if isinstance(binder, ast.Name) else None
            built = isinstance(value, ast.Call) and isinstance(value.func, ast.Name) and value.func
            for candidate in self.bindings(built) if built else [binder]:
                if isinstance(candidate, ast.ClassDef):
                    return candidate
        return None

    def members(self, node: ast.Attribute) -> list[ast.AST]:
        """The assignments and definitions that `instance.name` may see."""
        if node.attr not in self._stores and node.attr not in self.binders:
            return []
        owner = self.class_of(node.value)
        if owner is None:
            return []
        lineage, function = self.lineage(owner), self.function(node)
        stores = [s for known in lineage for s in self._stored_in(known, node.attr)]
        nearby = self.reaching([s for s in stores if self.function(s) is function], node, start(node))
        if nearby and self.always_before(nearby[-1], node):
            return nearby
        return stores + next(filter(None, (self.bound_in(known, node.attr) for known in lineage)), [])

    @cached_property
    def _stores(self) -> dict[str, list[ast.Attribute]]:
        found = defaultdict(list)
        for node in self.all(ast.Attribute):
            if type(node.ctx) is ast.Store:
                found[node.attr].append(node)
        return dict(found)

    def _stored_in(self, owner: ast.ClassDef, name: str) -> list[ast.AST]:
        if name not in self._owned:
            self._owned[name] = {}
            for store in sorted(self._stores.get(name, ()), key=start):
                self._owned[name].setdefault(self.class_of(store.value), []).append(store)
        return self._owned[name].get(owner, [])

    def references(self, binder: ast.AST) -> list[ast.expr]:
        """The expressions that read a variable, an attribute or a definition, in the order of the file."""
        if binder not in self._references:
            name = spelling(binder)
            found: list[ast.expr] = [
                *(n for n in self.names.get(name, ()) if self._reads(n) and binder in self.bindings(n)),
                *(n for n in self.attributes.get(name, ()) if self._reads(n) and binder in self.members(n)),
            ]
            self._references[binder] = sorted(found, key=start)
        return self._references[binder]

    def _reads(self, node: ast.Name | ast.Attribute) -> bool:
        return isinstance(node.ctx, ast.Load) or isinstance(self.parent[node], ast.AugAssign)

    def call_sites(self, function: Function) -> list[ast.Call]:
        """The calls of a function. Those of `__init__` are the calls of its class."""
        called = self.parent[function] if spelling(function) == "__init__" else function
        sites = ((self.parent[reference], reference) for reference in self.references(called))
        return [call for call, reference in sites if isinstance(call, ast.Call) and call.func is reference]

    def callees(self, call: ast.Call) -> list[Function]:
        """The functions of this file that `call` may run."""
        return [origin for origin in self.origins(call.func) if isinstance(origin, Function)]

    def dotted(self, node: ast.AST) -> set[str]:
        """The full names that `node` may have, such as `os.listdir` or `random.Random().shuffle`."""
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
                starred = [self._package(star) for star in self.binders.get("*", ())]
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
        """Calls under the last part of each name that the function may have, so that few need resolving."""
        assignments = [n for owner in self.all(ast.ClassDef) for n in owner.body if isinstance(n, ast.Assign)]
        class_level = {spelling(target) for assignment in assignments for target in assignment.targets}
        renamed = {alias.asname for alias in self.all(ast.alias)}
        renamed |= {
            name
            for name, binders in self.binders.items()
            if any(type(binder) is ast.Name or type(binder) is ast.arg for binder in binders)
        }
        found = defaultdict(list)
        for call in self.all(ast.Call):
            function = call.func
            if type(function) is ast.Attribute:
                name = function.attr
                stored = name in self._stores or name in class_level
                resolve = stored and spelling(function.value) in ("self", "cls")
            else:
                name = spelling(function)
                resolve = name in renamed or type(function) is not ast.Name
            found[name].append(call)
            if resolve:
                for other in sorted({full.rpartition(".")[2] for full in self.dotted(function)} - {name}):
                    found[other].append(call)
        return dict(found)

    def calls_named(self, *names: str) -> list[ast.Call]:
        """The calls of whatever has one of these names as its last part."""
        return [call for name in names for call in self.calls_by_name.get(name, ())]

    def calls_to(self, functions: frozenset[str]) -> dict[ast.Call, str]:
        """The calls of the functions with these full names, each with its name."""
        return {
            call: name
            for call in self.calls_named(*sorted(_last_parts(functions) & self.calls_by_name.keys()))
            for name in sorted(self.dotted(call.func))
            if name in functions
        }

    def is_call_to(self, node: ast.AST, functions: Collection[str]) -> bool:
        """Whether `node` calls a function with one of these full names."""
        return isinstance(node, ast.Call) and any(name in functions for name in self.dotted(node.func))

    def ingredients(self, node: ast.AST, follow: Callable[[ast.AST], bool] = bool) -> Iterator[ast.AST]:
        """Every node that the value is computed from, looking only behind those that `follow` accepts."""
        found, seen = [node], {node}
        for part in found:
            yield part
            if isinstance(part, ast.expr | ast.arg | ast.keyword | ast.comprehension) and follow(part):
                behind = [*self.sources(part), *ast.iter_child_nodes(part)]
                if isinstance(holder := self.parent[part], ast.AugAssign):
                    behind.append(holder.value)
                fresh = [n for n in behind if n not in seen and n in self.parent]
                seen.update(fresh)
                found += fresh
